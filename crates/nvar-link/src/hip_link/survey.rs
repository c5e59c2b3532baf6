//! The simulator's answers to a fix, most of which concern a command's inputs apart from linking them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};
use hashbrown::HashSet;
use nvar_formats::GpuTarget;
use nvar_formats::archive::base_name;
use nvar_formats::bitcode::{Global, Strength};
use nvar_formats::hip::{self, OffloadFormat, TargetId};
use nvar_input::{Symbol, System, directory_of, has_ending, path_bytes};

use super::inputs::{self, Inputs};
use super::plan::Plan;
use super::simulator::HipSimulator;
use super::store::{Content, Object};
use crate::command::host::{Sorted, Source};
use crate::toolchain::NEWEST_TRIED;
use crate::{Clang, Command, DeviceLink, DeviceLinker, Toolchain};

impl DeviceLinker for HipSimulator<'_> {
    fn system(&self) -> &dyn System {
        self.system
    }

    fn simulate(&self, command: &Command) -> DeviceLink {
        self.link(command)
    }

    fn has_modules(&self, command: &Command) -> bool {
        self.named_by_path(command)
            .iter()
            .flat_map(|content| content.objects())
            .any(|object| object.targets().next().is_some())
    }

    fn common_targets(&self, command: &Command) -> Vec<GpuTarget> {
        let (named, inputs) = (self.named_by_path(command), self.inputs_of(command));
        let objects = named.iter().flat_map(|content| content.objects()).map(|object| &**object).chain(inputs.all());
        let modules = objects.filter(|object| object.targets().next().is_some());
        let own: BTreeSet<_> = modules.clone().flat_map(Object::targets).collect();
        let serves_all =
            |&target: &TargetId| modules.clone().all(|object| object.targets().any(|own| own.fits(target)));
        own.into_iter().filter(serves_all).map(Into::into).collect()
    }

    fn definitions(&self, command: &Command) -> HashSet<Symbol> {
        defined(self.inputs_of(command).all(), |_| true)
    }

    fn essential_definitions(&self, command: &Command) -> HashSet<Symbol> {
        let inputs = self.inputs_of(command);
        let is_essential =
            |global: &Global| global.strength == Strength::Strong && !hip::is_compilation_id(&global.name);
        defined(inputs.all().filter(|object| object.location.member.is_none()), is_essential)
    }

    fn find_library(&self, name: &[u8], directories: &[PathBuf]) -> Option<PathBuf> {
        self.find(name.as_bstr(), &["so", "a"], directories).filter(|found| has_ending(path_bytes(found), &["a"]))
    }

    fn args_for(&self, file: &Path, link: &DeviceLink) -> Option<Vec<BString>> {
        let Toolchain::Hip(clang) = link.toolchain else { return None };
        let by_path = vec![path_bytes(file).into()];
        match &*self.read(file) {
            _ if clang.has_new_driver => Some(by_path),
            Content::Archive { .. } if clang.takes_any_archive() && !clang.unpacks_archives => Some(by_path),
            Content::Archive { .. } => {
                let name = base_name(path_bytes(file)).strip_prefix(b"lib")?.strip_suffix(b".a")?;
                let flag = |option: &str, value: &[u8]| BString::from([option.as_bytes(), value].concat());
                match self.find(name.as_bstr(), &["a"], &link.directories) {
                    None => Some(vec![flag("-L", path_bytes(directory_of(file))), flag("-l", name)]),
                    Some(found) if self.system.identity(&found).ok() == self.system.identity(file).ok() => {
                        Some(vec![flag("-l", name)])
                    }
                    Some(_) => clang.unpacks_archives.then_some(by_path),
                }
            }
            _ => has_ending(path_bytes(file), &["o", "obj"]).then_some(by_path),
        }
    }
}

impl HipSimulator<'_> {
    /// The newest clang that compiled an input which is named by its path.
    pub(super) fn compiler_of(&self, command: &Command) -> Clang {
        let named = self.named_by_path(command);
        let objects = || named.iter().flat_map(|content| content.objects());
        let version = objects().filter_map(|object| object.sample()?.producer).max().unwrap_or(NEWEST_TRIED);
        let is_offloading = objects()
            .flat_map(|object| &object.images)
            .any(|image| matches!(image.offload, Some((_, OffloadFormat::Offloading))));
        Clang {
            version,
            has_new_driver: command.has_arg("--offload-new-driver")
                || is_offloading && !command.has_arg("--no-offload-new-driver"),
            is_assumed: true,
            is_amds: false,
            unpacks_archives: version <= 15 && base_name(command.program()).starts_with(b"hipcc"),
        }
    }

    fn named_by_path(&self, command: &Command) -> Vec<std::sync::Arc<Content>> {
        let sorted = command.line().ok().and_then(|line| Sorted::of(&line.args, self.system).ok());
        let read = |source: &Source| if let Source::File(path) = source { Some(self.read(path)) } else { None };
        sorted.iter().flat_map(|sorted| &sorted.direct).filter_map(|input| read(&input.value)).collect()
    }

    fn inputs_of(&self, command: &Command) -> Inputs {
        let list =
            |plan: Plan| inputs::list(self, command, &plan, &mut DeviceLink::new(Toolchain::Hip(plan.clang), None));
        self.plan(command).map(list).unwrap_or_default()
    }
}

/// For any target.
fn defined<'a>(objects: impl Iterator<Item = &'a Object>, is_wanted: impl Fn(&Global) -> bool) -> HashSet<Symbol> {
    let images =
        objects.flat_map(|object| (0..object.images.len()).filter_map(|image| object.bitcode(image, false).ok()));
    let globals = images
        .flat_map(|code| &code.globals)
        .filter(|global| global.is_defined && global.is_shared() && is_wanted(global));
    globals.map(|global| Symbol::new(&global.name)).collect()
}
