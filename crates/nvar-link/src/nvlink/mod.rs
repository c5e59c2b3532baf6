//! Simulates the device link of `nvcc -dlink` and `nvlink`. docs/reference/device-link.md states the rules.
//!
//! The planner (`plan/`) turns a command into a `link::Job`:
//!
//! 1. It resolves the targets, and checks the options.
//! 2. It reads the files and then the `-l` libraries, and lists their objects. nvlink links every archive member.
//!
//! The back end (`link/`) runs that job once for each real target, as nvcc runs nvlink. It knows nothing of commands
//! or files, so another driver's planner can use it too.
//!
//! 3. It selects one image from each module.
//! 4. It merges the images' symbols in link order, and stops at the first module with a conflict.
//! 5. It marks the code that is reachable from the kernels that host code refers to.
//! 6. It reports undefined symbols, and checks the limits on registers, shared memory and constant memory.
//!
//! Finally, if nvcc writes a device-link object, `plan/registration.rs` lists the modules that this object registers.
//!
//! Several parts of nvar find undefined device symbols, and they are separate because they answer different questions.
//! This module predicts what nvlink does. `clang_link/` and `gcc_link/` predict links with other rules for archives,
//! weak symbols and liveness. `unresolved/` in nvar-check finds what is undefined in any link order, with no command.

pub(crate) mod link;
mod plan;
#[cfg(test)]
mod tests;

use std::cell::Cell;
use std::collections::BTreeSet;
use std::path::PathBuf;

use hashbrown::{HashMap, HashSet};
use nvar_formats::cuda::{CudaVersion, DeviceSymbol, Linkage, Target};
use nvar_formats::{GpuTarget, IndexMap};
use nvar_gpu::images::{self, MAX_TARGETS};
use nvar_input::{LibraryPath, Symbol, System, consume_if_large};

use self::link::{Checkpoint, HostUse, Job, LinkInput, Linker, Options};
use self::plan::{Plan, Planner, registration};
use crate::command::files_for_host_linker;
use crate::{Command, DeviceLink, DeviceLinker, Tool};

const MIN_MODULES_FOR_THREADS: usize = 64;

/// Simulates nvcc and nvlink commands for one toolkit, and caches the files that they read.
pub struct NvlinkSimulator<'a> {
    planner: Planner<'a>,
    is_in_build: bool,
    /// The last job, with its checkpoint for each target. A fix that only appends libraries continues from those.
    last_link: Cell<Option<(Job, HashMap<Target, Checkpoint>)>>,
}

impl<'a> NvlinkSimulator<'a> {
    /// Uses the toolkit that the command runs. `version` overrides that toolkit's version.
    pub fn new(system: &'a dyn System, command: &Command, version: Option<CudaVersion>) -> Self {
        Self { planner: Planner::new(system, command, version, true), is_in_build: false, last_link: Cell::default() }
    }

    /// Ignores any installed toolkit, for a command that nvar made up and that names no particular nvcc.
    pub fn from_inputs(system: &'a dyn System, command: &Command, version: Option<CudaVersion>) -> Self {
        Self { planner: Planner::new(system, command, version, false), is_in_build: false, last_link: Cell::default() }
    }

    /// Makes a command of nvlink list its modules as nvcc does. A build that runs nvlink itself, as CMake and Bazel do for
    /// clang, goes on to compile `link.stub` with that list.
    pub fn in_build(self) -> Self {
        Self { is_in_build: true, ..self }
    }

    /// Runs the back end for each target of a plan, and merges the results into `link`.
    fn run(&self, plan: Plan, link: &mut DeviceLink) {
        let linker = Linker::new(&plan.job);
        for input in linker.already_linked() {
            link.add_skipped(input, None);
        }
        if let Some(target) = plan.virtual_target {
            link.add_diagnostics(linker.check_virtual(target), target.into());
        }
        let is_large = plan.job.entries.len() >= MIN_MODULES_FOR_THREADS;
        let earlier = self.last_link.take().filter(|(job, _)| plan.job.extends(job));
        let mut checkpoints = earlier.map(|(_, checkpoints)| checkpoints).unwrap_or_default();
        let starts = Vec::from_iter(plan.targets.iter().map(|&target| (checkpoints.remove(&target), target)));
        let (outputs, checkpoints): (Vec<_>, Vec<_>) =
            consume_if_large(starts, is_large, |(checkpoint, target)| linker.link_from(checkpoint, target))
                .into_iter()
                .unzip();
        // nvcc registers the modules that the last run of nvlink lists.
        let links_runtime = outputs.last().is_some_and(|output| output.links_runtime);
        let mut undefined = IndexMap::default();
        for (&target, output) in plan.targets.iter().zip(outputs) {
            link.add_diagnostics(output.diagnostics, target.into());
            link.runtime_lacks.extend(output.runtime_lacks);
            link.has_lto |= output.has_lto;
            for (symbol, kept) in output.undefined {
                if let Some(kept) = kept {
                    link.kept_because.insert(symbol.symbol.clone(), kept);
                }
                symbol.add_to(&mut undefined);
            }
        }
        link.undefined = undefined.into_values().collect();
        if plan.registers_modules && !link.fails() {
            registration::register(&plan, &linker, links_runtime, link);
        }
        drop(linker);
        let checkpoints =
            plan.targets.into_iter().zip(checkpoints).filter_map(|(target, checkpoint)| Some((target, checkpoint?)));
        self.last_link.set(Some((plan.job, checkpoints.collect())));
    }

    /// Returns the definitions for the command's targets. A module without an image for any of them contributes the
    /// definitions for its own targets.
    fn definitions_where(
        &self,
        command: &Command,
        is_wanted: impl Fn(&LinkInput, &DeviceSymbol) -> bool,
    ) -> HashSet<Symbol> {
        let selector = |target| self.planner.selector(command, target);
        let requested = command.request.targets.resolve(command.tool, &self.planner.release).real;
        let mut defined = HashSet::new();
        for input in self.planner.inputs_of(command).modules() {
            let mut targets = Vec::from_iter(requested.iter().map(|&(target, _)| target));
            targets.retain(|&target| selector(target).has_image(input));
            if targets.is_empty() {
                targets = images::own_targets(input.labels());
            }
            for target in targets.into_iter().take(MAX_TARGETS) {
                let symbols = selector(target).select(input).symbols().iter();
                let wanted = symbols.filter(|symbol| symbol.is_defined() && is_wanted(input, symbol));
                defined.extend(wanted.map(|symbol| Symbol::new(&symbol.name)));
            }
        }
        defined
    }
}

impl DeviceLinker for NvlinkSimulator<'_> {
    fn system(&self) -> &dyn System {
        self.planner.system
    }

    fn simulate(&self, command: &Command) -> DeviceLink {
        let mut link = self.planner.empty_link(command);
        if let Some(mut plan) = self.planner.plan(command, &mut link) {
            if self.is_in_build && command.tool == Tool::Nvlink && !plan.job.options.relocatable {
                (plan.registers_modules, link.registered) = (plan.job.options.lists_modules, Some(Vec::new()));
            }
            self.run(plan, &mut link);
        }
        if !link.undefined.is_empty() {
            link.for_host_linker = files_for_host_linker(command);
        }
        link
    }

    fn has_modules(&self, command: &Command) -> bool {
        self.planner.inputs_of(command).modules().next().is_some()
    }

    fn common_targets(&self, command: &Command) -> Vec<GpuTarget> {
        let inputs = self.planner.inputs_of(command);
        let compiled: BTreeSet<_> = inputs.modules().flat_map(|input| images::own_targets(input.labels())).collect();
        compiled
            .into_iter()
            .filter(|&target| self.planner.release.may_know(target))
            .take(MAX_TARGETS)
            .filter(|&target| inputs.modules().all(|input| self.planner.selector(command, target).has_image(input)))
            .map(Into::into)
            .collect()
    }

    fn definitions(&self, command: &Command) -> HashSet<Symbol> {
        self.definitions_where(command, |_, _| true)
    }

    fn essential_definitions(&self, command: &Command) -> HashSet<Symbol> {
        let host = HostUse::new(&Options::default(), &self.planner.inputs_of(command).entries);
        self.definitions_where(command, |input, symbol| {
            let is_strong_in_object =
                input.location.member.is_none() && symbol.linkage == Linkage::Exported && !symbol.is_weak;
            is_strong_in_object || host.kernels.matches(&symbol.name) || host.variables.matches(&symbol.name)
        })
    }

    fn find_library(&self, name: &[u8], path: &LibraryPath) -> Option<PathBuf> {
        plan::search_library(&self.planner, name, None, path).0.linked().cloned()
    }

    fn toolkit_directories(&self) -> &[PathBuf] {
        self.planner.toolkit_directories()
    }
}
