//! Simulates the device link of `hipcc -fgpu-rdc`, and of clang with either of its offload drivers.
//! docs/reference/hip.md states the rules.
//!
//! The planner (`plan/`) turns a command into a list of bitcode modules for each target:
//!
//! 1. It probes the driver with `-###`, to learn its release, its targets and its host link.
//! 2. It lists the inputs in which that driver looks for device code. The driver silently skips the others.
//! 3. It sorts the images of those inputs by target.
//!
//! The back end (`link/`) models one run of lld for each target. It knows nothing of commands or files.
//!
//! 4. It resolves the symbols, extracts archive members, and reports duplicate definitions.
//! 5. It marks the live definitions, and collects the undefined symbols that they refer to.
//! 6. It estimates which of those references survive link-time optimisation.
//!
//! Finally, `plan/host_link.rs` prepares the host link that the driver runs next, with a stub for the device code.
//!
//! Three parts of nvar find undefined device symbols, and they are separate because they answer different questions.
//! This module predicts what lld does with LTO. `nvlink/` predicts what nvlink does, under other rules for archives,
//! weak symbols and liveness. `unresolved/` in nvar-check finds what is undefined in any link order, with no command.

mod link;
mod plan;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};
use hashbrown::HashSet;
use indexmap::IndexMap;
use nvar_formats::archive::base_name;
use nvar_formats::bitcode::{Global, Strength};
use nvar_formats::hip::{self, TargetId};
use nvar_formats::{GpuTarget, Machine, Platform, host_machine};
use nvar_input::{InputCause, Symbol, System, Unknown, directory_of, has_ending, path_bytes};

use self::link::{Certainty, Options, Undefined};
use self::plan::{HipFile, InputsByTarget, Object, Planner, host_link, inputs, targets};
use crate::{Command, DeviceLink, DeviceLinker, Toolchain};

/// Simulates HIP link commands, and caches the files that they read and the output of the driver's probes.
pub struct HipSimulator<'a> {
    planner: Planner<'a>,
}

impl<'a> HipSimulator<'a> {
    pub fn new(system: &'a dyn System) -> Self {
        Self { planner: Planner::new(system, true) }
    }

    /// Never probes a driver, for a command that nvar made up and that names no particular compiler.
    pub fn from_inputs(system: &'a dyn System) -> Self {
        Self { planner: Planner::new(system, false) }
    }

    /// Whether any of these files has HIP device code.
    pub fn has_code_in(&self, files: &[PathBuf]) -> bool {
        let is_hip = |file: &HipFile| file.objects().iter().any(|object| object.code.platform() == Some(Platform::Hip));
        files.iter().any(|path| is_hip(&self.planner.read(path)))
    }

    /// Runs the back end for each target, and merges the results into `link`.
    fn link_targets(&self, options: Options, targets: &InputsByTarget, link: &mut DeviceLink) {
        let is_old_driver = !options.clang.has_new_driver;
        let (mut undefined, mut unlikely, mut certain) = (IndexMap::new(), IndexMap::new(), HashSet::new());
        for (&target, inputs) in targets {
            let output = link::link(options, target, inputs);
            link.add_diagnostics(output.diagnostics, target.into());
            for Undefined { symbol, kept, certainty } in output.undefined {
                if let Some(kept) = kept {
                    link.kept_because.insert(symbol.symbol.clone(), kept);
                }
                if certainty == Certainty::Certain {
                    certain.insert(symbol.symbol.clone());
                }
                symbol.add_to(if certainty == Certainty::Unlikely { &mut unlikely } else { &mut undefined });
            }
            if is_old_driver && (link.fails() || !undefined.is_empty()) {
                link.stops_at.get_or_insert(target.into());
            }
        }
        if is_old_driver
            && !undefined.is_empty()
            && let Some(library) = self.planner.bitcode_library(link)
        {
            return link.add_unknown(library.error(InputCause::BitcodeLibrary));
        }
        unlikely.retain(|symbol, _| !undefined.contains_key(symbol));
        if !unlikely.is_empty() {
            link.unknowns.insert(Unknown::Folding);
        }
        link.foldable = undefined.keys().filter(|&symbol| !certain.contains(symbol)).cloned().collect();
        link.undefined = undefined.into_values().collect();
        link.likely_folded = unlikely.into_values().collect();
    }
}

impl DeviceLinker for HipSimulator<'_> {
    fn system(&self) -> &dyn System {
        self.planner.system
    }

    fn simulate(&self, command: &Command) -> DeviceLink {
        let driver = match self.planner.driver_plan(command) {
            Ok(driver) => driver,
            Err(error) => return self.planner.failed_link(command, error),
        };
        let clang = driver.options.clang;
        let mut link = DeviceLink::new(Toolchain::Hip(clang), None);
        let inputs = inputs::list(&self.planner, command, &driver, &mut link);
        link.machine = inputs.all().find_map(|object| host_machine(&object.bytes).ok()).or(Machine::native());
        if link.fails() {
            return link;
        }
        if driver.links_device() && (clang.has_new_driver || inputs.has_object) {
            let targets = targets::sort(clang, &driver.targets, &inputs, &mut link);
            let argument = command.offload_targets().next().map(|(argument, _)| argument);
            link.targets = targets.keys().map(|&target| (target.into(), argument)).collect();
            if link.unknowns.is_empty() {
                self.link_targets(driver.options, &targets, &mut link);
            }
        }
        link.host_line = Some(match driver.host.as_ref().zip(link.machine) {
            Some((line, machine)) => host_link::prepare(clang, line, &inputs, link.real_targets(), machine),
            None => Err(Unknown::NoPlan(command.program().clone())),
        });
        link
    }

    fn has_modules(&self, command: &Command) -> bool {
        self.planner.named_objects(command).iter().any(|object| object.targets().next().is_some())
    }

    fn common_targets(&self, command: &Command) -> Vec<GpuTarget> {
        let (named, inputs) = (self.planner.named_objects(command), self.planner.inputs_of(command));
        let objects = named.iter().map(|object| &**object).chain(inputs.all());
        let modules = objects.filter(|object| object.targets().next().is_some());
        let compiled: BTreeSet<_> = modules.clone().flat_map(Object::targets).collect();
        let is_common = |&target: &TargetId| modules.clone().all(|object| object.targets().any(|own| own.fits(target)));
        compiled.into_iter().filter(is_common).map(Into::into).collect()
    }

    fn definitions(&self, command: &Command) -> HashSet<Symbol> {
        definitions_where(self.planner.inputs_of(command).all(), |_| true)
    }

    fn essential_definitions(&self, command: &Command) -> HashSet<Symbol> {
        let inputs = self.planner.inputs_of(command);
        definitions_where(inputs.all().filter(|object| object.location.member.is_none()), |global| {
            global.strength == Strength::Strong && !hip::is_compilation_id(&global.name)
        })
    }

    fn find_library(&self, name: &[u8], directories: &[PathBuf]) -> Option<PathBuf> {
        let found = self.planner.find_library(name.as_bstr(), &["so", "a"], directories);
        found.filter(|found| has_ending(path_bytes(found), &["a"]))
    }

    fn args_for(&self, file: &Path, link: &DeviceLink) -> Option<Vec<BString>> {
        let Toolchain::Hip(clang) = link.toolchain else { return None };
        let by_path = vec![path_bytes(file).into()];
        match &*self.planner.read(file) {
            _ if clang.has_new_driver => Some(by_path),
            HipFile::Archive { .. } if clang.reads_archives_by_path() && !clang.has_perl_hipcc => Some(by_path),
            HipFile::Archive { .. } => {
                let name = base_name(path_bytes(file)).strip_prefix(b"lib")?.strip_suffix(b".a")?;
                let flag = |option: &str, value: &[u8]| BString::from([option.as_bytes(), value].concat());
                let identity = |path: &Path| self.planner.system.identity(path).ok();
                match self.planner.find_library(name.as_bstr(), &["a"], &link.directories) {
                    None => Some(vec![flag("-L", path_bytes(directory_of(file))), flag("-l", name)]),
                    Some(found) if identity(&found) == identity(file) => Some(vec![flag("-l", name)]),
                    Some(_) => clang.has_perl_hipcc.then_some(by_path),
                }
            }
            _ => has_ending(path_bytes(file), &["o", "obj"]).then_some(by_path),
        }
    }
}

/// Returns the global symbols that these objects define for any target.
fn definitions_where<'a>(
    objects: impl Iterator<Item = &'a Object>,
    is_wanted: impl Fn(&Global) -> bool,
) -> HashSet<Symbol> {
    let modules = objects.flat_map(|object| &object.images).filter_map(|image| image.bitcode(false).ok());
    let globals = modules.flat_map(|code| &code.globals);
    let wanted = globals.filter(|global| global.is_defined && global.is_shared() && is_wanted(global));
    wanted.map(|global| Symbol::new(&global.name)).collect()
}
