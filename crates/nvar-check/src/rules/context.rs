//! What the rules read, and the questions that several of them ask.

use std::path::{Path, PathBuf};

use nvar_formats::cuda::{ModuleId, ModuleSymbol};
use nvar_input::{Symbol, UndefinedHostSymbol, conventions};
use nvar_link::{DeviceLink, HostLink};

use crate::outcome::Outcome;
use crate::search::{Found, HostDefinition, ModuleHolder, ReleaseArea, Source};
use crate::wording::source_file;
use crate::{Code, Finding, FixedCommand, Subject, file_name};

/// An unresolved `__cudaRegisterLinkedBinary` or `__fatbinwrap`, with its module.
pub(super) type ModuleNeed<'a> = (&'a UndefinedHostSymbol, ModuleId);

pub(crate) struct Context<'a> {
    pub(crate) outcome: &'a Outcome,
    pub(super) found: &'a Found,
    pub(super) areas: &'a [ReleaseArea],
    /// If a command was checked.
    pub(super) link: Option<&'a DeviceLink>,
    pub(super) host_link: Option<&'a HostLink>,
    pub(super) fix: Option<&'a FixedCommand>,
}

impl<'a> Context<'a> {
    pub(crate) fn bare(outcome: &'a Outcome, found: &'a Found) -> Self {
        Self { outcome, found, areas: &[], link: None, host_link: None, fix: None }
    }

    /// Whether a file that defines the symbol would also make the module's kernels work. A device-only copy has no
    /// constructor, and a library with its own copy of a module is a rival to the one at hand, not its device link.
    pub(crate) fn is_cure(&self, need: &UndefinedHostSymbol, file: &Path) -> bool {
        let Some(symbol) = need.symbol.as_module_symbol() else {
            // What another binary exports under that name is its own device code.
            return !need.symbol.is_of_hip_device_link();
        };
        let mut hosts = self
            .holders(symbol.id())
            .filter(|holder| holder.source.location.file == file && holder.hosted.contains(symbol.id()));
        match symbol {
            ModuleSymbol::Register(_) => !hosts.any(|holder| holder.source.role.is_linked()),
            ModuleSymbol::Wrapper(_) => hosts.next().is_some(),
        }
    }

    pub(super) fn host_definitions(&self, symbol: &Symbol) -> impl Iterator<Item = &'a HostDefinition> + use<'a> {
        let outcome = self.outcome;
        self.found.host.get(symbol).into_iter().flatten().filter(move |definition| definition.source.fits(outcome))
    }

    /// The definitions that would resolve the need if they were linked.
    pub(crate) fn usable_definitions(
        &self,
        need: &'a UndefinedHostSymbol,
    ) -> impl Iterator<Item = &'a HostDefinition> + use<'a> {
        self.host_definitions(&need.symbol).filter(|definition| definition.serves.contains(&need.version))
    }

    pub(super) fn holders(&self, id: &ModuleId) -> impl Iterator<Item = &'a ModuleHolder> + use<'a> {
        let outcome = self.outcome;
        self.found.holders_of(id).filter(move |holder| holder.source.fits(outcome))
    }

    /// The inputs that hide the symbol. Only a module's symbols and kernels count, since any other local symbol of
    /// that name may be a mere namesake.
    pub(crate) fn hiding_inputs(&self, need: &UndefinedHostSymbol) -> Vec<&'a Source> {
        let is_unique =
            |definition: &HostDefinition| definition.stands_for_device || need.symbol.as_module_symbol().is_some();
        let hidden =
            self.host_definitions(&need.symbol).filter(|definition| !definition.is_exported && is_unique(definition));
        hidden.map(|definition| &definition.source).filter(|source| source.is_part_of(self.outcome)).collect()
    }

    /// Whether a file has the module's host code, and not just a copy of its device code.
    pub(super) fn hosts(&self, real_path: &Path, id: &ModuleId) -> bool {
        self.holders(id).any(|holder| holder.source.real_path == real_path && holder.hosted.contains(id))
    }

    pub(super) fn subject(&self, need: &'a UndefinedHostSymbol) -> Subject {
        let wrapped = need.symbol.as_module_symbol().and_then(ModuleSymbol::wrapped);
        // A device-only copy defines `__fatbinwrap` too, but to link it is no cure.
        let is_cure = |definition: &&HostDefinition| {
            wrapped.as_ref().is_none_or(|id| self.hosts(&definition.source.real_path, id))
        };
        let locations =
            self.host_definitions(&need.symbol).filter(is_cure).map(|definition| definition.source.location.clone());
        Subject::of_host(need, source_file(need), locations.collect())
    }

    pub(super) fn finding(
        &self,
        code: Code,
        cause: String,
        needs: impl IntoIterator<Item = &'a UndefinedHostSymbol>,
    ) -> Finding {
        Finding::new(code, self.outcome.stage, cause, needs.into_iter().map(|need| self.subject(need)).collect())
    }

    /// The input or loaded library that stands where this file should.
    pub(crate) fn namesake(&self, source: &Source) -> Option<&'a PathBuf> {
        first_of_its_name(self.outcome.files.values(), &source.location.file)
            .filter(|_| !source.is_part_of(self.outcome))
    }

    /// What to know of a file that a fix names: its SCRAM area, and a namesake that `-l` would find first.
    pub(super) fn provider_notes(&self, file: &Path) -> Vec<String> {
        let name = file_name(file);
        let first = first_of_its_name(&self.found.files, file).filter(|&first| first != file);
        let shadow = first.map(|first| {
            format!("{} comes earlier in the search order, and will not do: rebuild it or remove it", first.display())
        });
        let area = self.areas.iter().find(|area| file.starts_with(&area.root)).map(|area| match area.variable {
            conventions::FULL_RELEASE_VARIABLE if first.is_none() => {
                format!("only the full release has {name}; the patch release did not rebuild it")
            }
            variable => format!("this {name} is in ${variable}"),
        });
        area.into_iter().chain(shadow).collect()
    }
}

/// Libraries are found by name, so one can displace another. Objects are given by path, and many
/// directories have a `util.o`.
fn first_of_its_name<'a>(files: impl IntoIterator<Item = &'a PathBuf>, file: &Path) -> Option<&'a PathBuf> {
    let is_library =
        file.extension().is_some_and(|ending| ending == "a" || ending == "so") || file_name(file).contains(".so.");
    files.into_iter().find(|other| is_library && other.file_name() == file.file_name())
}

/// Takes the needs for which `select` gives a module.
pub(super) fn take_module_needs<'a>(
    needs: &mut Vec<&'a UndefinedHostSymbol>,
    select: impl Fn(&'a UndefinedHostSymbol, ModuleSymbol) -> Option<ModuleId>,
) -> Vec<ModuleNeed<'a>> {
    let mut taken = Vec::new();
    needs.retain(|&need| {
        let id = need.symbol.as_module_symbol().and_then(|symbol| select(need, symbol));
        id.map(|id| taken.push((need, id))).is_none()
    });
    taken
}
