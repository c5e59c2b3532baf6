//! Resolves `-arch`, `-code` and `-gencode` into the targets for which nvlink is run.

use bstr::{BString, ByteSlice};
use nvar_formats::cuda::{Suffix, Target};
use nvar_gpu::Release;
use nvar_input::split_list;

use super::arguments::ArgumentId;
use super::invocation::Tool;
use super::request::{Rejection, TargetError};

/// The values of the three options, as they were written.
#[derive(Clone, Default)]
pub(crate) struct TargetOptions {
    architecture: Option<(BString, ArgumentId)>,
    /// The earlier values of `-arch`, which nvcc checks and then ignores.
    overridden: Vec<(BString, ArgumentId)>,
    codes: Vec<(BString, ArgumentId)>,
    gencodes: Vec<(BString, ArgumentId)>,
}

/// The targets that the options select in one CUDA release.
#[derive(Default)]
pub(crate) struct Targets {
    /// The real targets, each with the argument that requests it. The default target has no argument.
    pub(crate) real: Vec<(Target, Option<ArgumentId>)>,
    /// The first virtual target, which counts only if there is no real one.
    pub(crate) first_virtual: Option<Target>,
    pub(crate) is_native: bool,
    pub(crate) rejections: Vec<Rejection>,
}

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Real,
    Virtual,
    Lto,
}

impl TargetOptions {
    pub(super) fn set_architecture(&mut self, value: &BString, id: ArgumentId) {
        self.overridden.extend(self.architecture.replace((value.clone(), id)));
    }

    pub(super) fn add_code(&mut self, value: &BString, id: ArgumentId) {
        self.codes.extend(split_list(value).into_iter().map(|code| (code, id)));
    }

    pub(super) fn add_gencode(&mut self, value: &BString, id: ArgumentId) {
        self.gencodes.push((value.clone(), id));
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.architecture.is_none() && self.codes.is_empty() && self.gencodes.is_empty()
    }

    pub(crate) fn resolve(&self, tool: Tool, release: &Release) -> Targets {
        let mut resolver = TargetResolver { release, targets: Targets::default(), lto: None };
        let architecture = self.architecture.as_ref().map(|(name, id)| (name.as_slice(), *id));
        let named = |list: &[u32], id| Vec::from_iter(list.iter().map(|&number| (Target::plain(number), id)));
        let rules = release.rules;
        let has_groups = tool == Tool::Nvcc && (rules.has_target_groups || !release.is_tested());
        for (name, id) in self.overridden.iter().filter(|(name, _)| tool == Tool::Nvcc && name.contains(&b'_')) {
            resolver.parse(name, *id);
        }
        match architecture {
            _ if !self.codes.is_empty() => {
                self.codes.iter().for_each(|(code, id)| resolver.pair(architecture.map(|(name, _)| name), code, *id))
            }
            None if self.gencodes.is_empty() && tool == Tool::Nvcc => {
                resolver.targets.real = named(&[rules.default_target], None)
            }
            None => {}
            Some((b"all", id)) if has_groups => resolver.targets.real = named(rules.targets, Some(id)),
            Some((b"all-major", id)) if has_groups => {
                let first_of_each = rules.targets.chunk_by(|a, b| a / 10 == b / 10).map(|family| family[0]);
                resolver.targets.real = named(&Vec::from_iter(first_of_each), Some(id));
            }
            Some((b"native", id)) if has_groups => {
                (resolver.targets.real, resolver.targets.is_native) = (named(&[rules.default_target], Some(id)), true);
            }
            Some((name, id)) => {
                if let Some((form, target)) = resolver.parse(name, id) {
                    resolver.add(form, target, name, id);
                }
            }
        }
        self.gencodes.iter().for_each(|(value, id)| resolver.gencode(value, *id));
        let TargetResolver { mut targets, lto, .. } = resolver;
        if targets.real.is_empty() && targets.first_virtual.is_none() {
            targets.rejections.extend(lto);
        }
        if tool == Tool::Nvcc && !rules.nvcc_passes_a_suffix {
            targets.real.iter_mut().for_each(|(target, _)| target.suffix = Suffix::None);
        }
        targets
    }
}

struct TargetResolver<'a> {
    release: &'a Release,
    targets: Targets,
    /// The error for an `lto_` target, which nvlink reports only if there is no other target.
    lto: Option<Rejection>,
}

impl TargetResolver<'_> {
    fn gencode(&mut self, value: &BString, id: ArgumentId) {
        let parts = split_list(value);
        let field = |key: &[u8]| parts.iter().find_map(|part| part.trim_ascii().strip_prefix(key));
        match (field(b"arch="), field(b"code=")) {
            (Some(architecture), Some(codes)) if parts.len() == 2 && !codes.is_empty() => {
                split_list(codes).iter().for_each(|code| self.pair(Some(architecture), code, id));
            }
            _ => self.reject(value, TargetError::Malformed, id),
        }
    }

    fn pair(&mut self, architecture: Option<&[u8]>, code: &[u8], id: ArgumentId) {
        let Some(architecture) = architecture else {
            return self.reject(code, TargetError::NeedsVirtualArchitecture, id);
        };
        let Some((source_form, source)) = self.parse(architecture, id) else { return };
        let Some((form, mut target)) = self.parse(code, id) else { return };
        let is_compatible = match source.suffix {
            _ if form == Form::Virtual => target == source,
            Suffix::Family if form == Form::Lto && target.suffix != Suffix::Family => false,
            Suffix::None => target.number >= source.number,
            Suffix::Family => target.number >= source.number && target.major() == source.major(),
            Suffix::Architecture => target.number >= source.number && target.suffix == Suffix::Architecture,
        };
        if source_form == Form::Real {
            return self.reject(code, TargetError::NeedsVirtualArchitecture, id);
        } else if !is_compatible {
            return self.reject(code, TargetError::Incompatible, id);
        }
        // The `f` comes from the virtual architecture.
        if target.suffix != Suffix::Architecture {
            target.suffix = source.suffix;
        }
        self.add(form, target, code, id);
    }

    fn parse(&mut self, name: &[u8], id: ArgumentId) -> Option<(Form, Target)> {
        let forms = [("sm_", Form::Real), ("compute_", Form::Virtual), ("lto_", Form::Lto)];
        let parsed = forms
            .into_iter()
            .find_map(|(prefix, form)| Some((form, Target::parse_after(prefix, name.to_str().ok()?)?)));
        let known = parsed.filter(|&(_, target)| self.release.may_know(target));
        if known.is_none() {
            self.reject(name, TargetError::Unsupported, id);
        }
        known
    }

    fn add(&mut self, form: Form, target: Target, name: &[u8], id: ArgumentId) {
        match form {
            Form::Real => self.targets.real.push((target, Some(id))),
            Form::Virtual => {
                self.targets.first_virtual.get_or_insert(target);
            }
            Form::Lto => {
                self.lto.get_or_insert(Rejection::Target(name.into(), TargetError::NotLinkable, id));
            }
        }
    }

    fn reject(&mut self, name: &[u8], error: TargetError, id: ArgumentId) {
        self.targets.rejections.push(Rejection::Target(name.into(), error, id));
    }
}
