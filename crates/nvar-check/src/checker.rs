//! Checks one link or load from end to end: simulates it, searches for what is missing, tries fixes, and runs the
//! rules.

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use nvar_formats::cuda::CudaVersion;
use nvar_input::{Bytes, InputError, SymbolFilter, System, Unknown, as_path, directory_of};
use nvar_link::{
    BytesArena, ClangSimulator, Command, DeviceLinker, GccSimulator, HostLink, HostSimulator, Input, LaunchSimulator,
    LoaderEnv, NvlinkSimulator, Plugin, Tool, Toolchain,
};

use crate::fix::{HostFixSearch, keeping_device_code};
use crate::outcome::Outcome;
use crate::rules::{diagnose_host_link, name_likely_providers};
use crate::scram::Areas;
use crate::search::{Found, SearchPath, SharedSearch, search};
use crate::unresolved::load_named;
use crate::wording::is_prebuilt;
use crate::{Finding, FixSearch, Report, Verdict, diagnose, diagnose_device_link, executable_stack};

/// The settings that all checks of one run share.
#[derive(Clone, Copy)]
pub struct Checker<'a> {
    pub system: &'a dyn System,
    /// Directories to search recursively for missing symbols and libraries.
    pub trees: &'a [PathBuf],
    /// Directories to search without their subdirectories.
    pub directories: &'a [PathBuf],
    /// Further such directories, which all the links of a build search.
    pub shared: Option<&'a SharedSearch>,
    /// The CUDA release to predict for, in place of the one that the command would run.
    pub cuda_version: Option<CudaVersion>,
    pub launcher: &'a LaunchSimulator,
}

/// What the caller wants from a link besides its findings.
#[derive(Clone, Copy)]
enum Purpose<'p> {
    /// A corrected command, if the link fails.
    Fix,
    /// A stub of the output, for later links to read.
    Stub,
    /// The same, but a link that fails makes no search. It leaves its outcome here for a later one.
    StubWithoutSearch(&'p Cell<Option<Outcome>>),
}

impl<'p> Purpose<'p> {
    fn later_search(self) -> Option<&'p Cell<Option<Outcome>>> {
        if let Self::StubWithoutSearch(outcome) = self { Some(outcome) } else { None }
    }

    fn wants_stub(self) -> bool {
        !matches!(self, Self::Fix)
    }
}

impl Checker<'_> {
    /// Checks a link command, and searches for a corrected one if it fails.
    pub fn link(&self, command: &Command) -> Report {
        let (mut report, _) = self.device_and_host_link(command, Purpose::Fix);
        let check = |other: &Command| self.device_and_host_link(other, Purpose::Fix).0;
        report.fix = keeping_device_code(command, &mut report, self.system, &check);
        if let Some(fix) = &mut report.fix
            && let Some(wrapped) = fix.command.through_wrapper(self.system)
            && self.device_and_host_link(&wrapped, Purpose::Fix).0.verdict() == Verdict::Pass
        {
            fix.command = wrapped;
        }
        report.files = command.named_files();
        report
    }

    /// Checks one link of a build. Also returns a stub of its output, if the output can be predicted.
    pub fn step(&self, command: &Command) -> (Report, Option<Bytes>) {
        self.device_and_host_link(command, Purpose::Stub)
    }

    /// Works as `step` does, but does not search for what a failing link lacks, and returns that instead. The findings of
    /// such a link lack their causes, so the caller must check it again.
    pub fn step_without_search(&self, command: &Command) -> (Report, Option<Bytes>, Option<Outcome>) {
        let failure = Cell::new(None);
        let (report, stub) = self.device_and_host_link(command, Purpose::StubWithoutSearch(&failure));
        (report, stub, failure.into_inner())
    }

    /// Makes one search of `shared` for all the links that `step_without_search` has found to fail.
    pub fn search_for_all(&self, shared: &SharedSearch, outcomes: Vec<Outcome>) -> SharedSearch {
        shared.indexed(self.system, &self.path_around(&[]).with_shared(Some(shared)), outcomes)
    }

    /// Checks the load of a program or shared library, followed by a `dlopen` of each plugin.
    pub fn load(&self, file: &Path, plugins: &[Plugin], loader_env: &LoaderEnv) -> Result<Report, InputError> {
        let mut outcome = load_named(self.system, file, plugins, loader_env, self.launcher)?;
        let inputs = [file.to_owned()].into_iter().chain(plugins.iter().map(|plugin| plugin.name.clone()));
        let gpus = if outcome.launch.platforms.is_empty() { 0 } else { self.launcher.hardware.all_gpus().len() };
        let (inputs, mut with_stack) = (Vec::from_iter(inputs), std::mem::take(&mut outcome.with_executable_stack));
        // A library that others built and installed matters only if this machine's glibc refuses it, which is an error.
        with_stack.retain(|library| inputs.contains(library) || !is_prebuilt(library));
        let mut report = self.explain(&[outcome], &inputs, &SymbolFilter::new(&[])).with_gpus(gpus);
        report.has_no_code_for_gpus = gpus == 0 && !self.launcher.hardware.all_gpus().is_empty();
        if with_stack.is_empty() {
            return Ok(report);
        }
        let directories = Vec::from_iter(with_stack.iter().map(|library| directory_of(library).to_owned()));
        let path = self.path_around(&inputs).with_library_directories(&directories);
        let archives = || {
            let all = path.files(self.system, &mut Vec::new()).into_iter();
            all.filter(|file| file.extension().is_some_and(|ending| ending == "a")).collect()
        };
        executable_stack::add_findings(self.system, &with_stack, archives, &mut report.findings);
        Ok(self.with_scram_fixes(report, &path, None))
    }

    /// Finds the causes of `outcomes`, which come from `inputs` and hold only the symbols that `filter` admits.
    pub fn explain(&self, outcomes: &[Outcome], inputs: &[PathBuf], filter: &SymbolFilter) -> Report {
        let path = self.path_around(inputs);
        let mut found = search(self.system, &path, outcomes);
        for outcome in outcomes {
            found.add_near_misses(self.system, outcome);
            found.add_load_fixes(self.system, outcome);
        }
        let mut report = diagnose(outcomes, &found, &path.areas, filter);
        report.files = inputs.to_vec();
        self.with_scram_fixes(report, &path, None)
    }

    /// Returns the search path for files that were given without a command.
    pub fn path_around(&self, inputs: &[PathBuf]) -> SearchPath {
        SearchPath::new(inputs, self.trees, |name| self.system.variable(name))
            .with_directories(self.directories.to_vec())
            .with_shared(self.shared)
    }

    /// Returns the search path for a command with these inputs and `-L` directories.
    pub fn path_of(&self, command: &Command, inputs: &[Input], directories: &[PathBuf]) -> SearchPath {
        let typed = inputs.iter().filter(|input| input.argument.is_some()).map(|input| input.path.clone());
        SearchPath::new(&Vec::from_iter(typed), self.trees, |name| command.variable(self.system, name))
            .with_library_directories(directories)
            .with_directories(self.directories.to_vec())
            .with_shared(self.shared)
    }

    /// Restates the fixes for SCRAM, if the search path or the `output` of the link shows that it is in use.
    pub fn with_scram_fixes(&self, mut report: Report, path: &SearchPath, output: Option<&Path>) -> Report {
        Areas::on(self.system, path, output).restate(&mut report.findings, output);
        report
    }

    /// Restates the fixes of findings that come from no one link for SCRAM, if its variables are set.
    pub fn each_with_scram_fixes<T>(&self, findings: Vec<(T, Finding)>) -> Vec<(T, Finding)> {
        let (keys, mut findings): (Vec<_>, Vec<_>) = findings.into_iter().unzip();
        Areas::on(self.system, &self.path_around(&[]), None).restate(&mut findings, None);
        keys.into_iter().zip(findings).collect()
    }

    /// Checks the device link of a command and then its host link, as far as it has them.
    fn device_and_host_link(&self, command: &Command, purpose: Purpose) -> (Report, Option<Bytes>) {
        let arena = BytesArena::default();
        let host = HostSimulator::new(self.system, &arena);
        let host = if purpose.wants_stub() { host.writing_stubs() } else { host };
        let simulator: &dyn DeviceLinker = match command.tool {
            Tool::Nvlink if purpose.wants_stub() => {
                &NvlinkSimulator::new(self.system, command, self.cuda_version).in_build()
            }
            Tool::Nvcc | Tool::Nvlink => &NvlinkSimulator::new(self.system, command, self.cuda_version),
            Tool::OffloadDriver => &ClangSimulator::new(self.system),
            Tool::Compiler | Tool::Linker => {
                let link = host.simulate(command, None, Some(self.launcher));
                if link.gcc_offload_objects.is_empty() || command.tool == Tool::Linker && link.has_gcc_plugin {
                    return self.host_link(command, &host, (link, None), purpose);
                }
                &GccSimulator::new(&host)
            }
        };
        let link = simulator.simulate(command);

        let path = self.path_of(command, &link.inputs, &link.own_directories);
        let path = path.with_directories(link.for_host_linker.iter().map(|file| directory_of(file).to_owned()));
        let fix_search = FixSearch::new(simulator, &path, command, &link);
        let outcome = Outcome::of_device_link(&link, self.system);
        let later = purpose.later_search().filter(|_| link.fails());
        let found = if later.is_some() { Rc::default() } else { fix_search.search(&outcome) };
        let mut fix = if link.fails() && !purpose.wants_stub() { fix_search.fix() } else { None };
        if command.links_host() {
            fix = fix.and_then(|fix| HostFixSearch::new(&host, Some(simulator), &path).complete(fix));
        }
        let report = diagnose_device_link(&link, &outcome, &found, &path.areas, fix);
        if let Some(later) = later {
            later.set(Some(outcome));
        }
        let report = self.with_scram_fixes(report, &path, Command::named_output(&command.tool_args()).map(as_path));
        if !command.links_host() {
            // If the verdict is unknown, the list of modules that a stub would register may be a guess.
            let is_wanted = purpose.wants_stub() && link.unknowns.is_empty();
            return (report, if is_wanted { link.stub().ok().flatten() } else { None });
        }
        // GCC's device link is a part of the host link, which reports its own errors too.
        let passes = !link.fails() && link.unknowns.is_empty();
        if !passes && !matches!(link.toolchain, Toolchain::Gcc(_)) {
            return (report, None);
        }
        let mut of_host = host.simulate(command, Some(&link), Some(self.launcher));
        if matches!(link.toolchain, Toolchain::Gcc(_)) {
            of_host.gcc_offload_objects.clear();
        }
        let (of_host, stub) = self.host_link(command, &host, (of_host, Some(simulator)), purpose);
        (report.followed_by(of_host), stub.filter(|_| !link.fails()))
    }

    /// Reports a simulated host link. Its objects with the offload code of GCC are those whose device link was not checked.
    fn host_link(
        &self,
        command: &Command,
        host: &HostSimulator,
        (mut link, device): (HostLink, Option<&dyn DeviceLinker>),
        purpose: Purpose,
    ) -> (Report, Option<Bytes>) {
        if !link.gcc_offload_objects.is_empty() {
            let locations = link.gcc_offload_objects.iter().map(|object| object.location.clone());
            link.unknowns.insert(Unknown::GccOffload(locations.collect()));
        }
        let path = self.path_of(command, &link.inputs, &link.directories).without(link.output.as_deref());
        let path = path.with_directories(link.dependency_directories.iter().cloned());
        let fix_search = HostFixSearch::new(host, device, &path);
        let outcome = Outcome::of_host_link(&link, self.system);
        let later = purpose.later_search().filter(|_| link.fails());
        let mut found = Found::default();
        if later.is_none() {
            found = fix_search.search(&outcome);
            found.add_near_misses(self.system, &outcome);
        }
        let fix = if link.fails() && !purpose.wants_stub() { fix_search.fix(command, &link, &found) } else { None };
        let mut report = diagnose_host_link(&link, &outcome, &found, &path.areas, fix);
        report.has_offload_code |= device.is_none() && fix_search.has_met_offload_code.get();
        if let Some(likely) = Outcome::unless_lto_removes(&link, self.system) {
            name_likely_providers(&mut report, &likely, &fix_search.search(&likely));
        }
        if let Some(later) = later {
            later.set(Some(outcome));
        }
        let output = link.output.as_deref().or(Some(Path::new("a.out")));
        (self.with_scram_fixes(report, &path, output), link.stub)
    }
}
