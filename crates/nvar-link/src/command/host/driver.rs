//! Probes a compiler driver for the linker's command line. With `-###`, a driver prints its jobs and runs none.

use std::cell::RefCell;
use std::path::{Path, PathBuf};

use bstr::{BStr, BString, ByteSlice};
use hashbrown::HashMap;
use nvar_formats::archive::base_name;
use nvar_input::{System, Unknown, as_path, path_bytes};

use super::driver_args::DriverArgs;
use crate::command::Arg;
use crate::command::launchers::Environment;
use crate::problem::{HostLinkError, Problem, Refusal};

/// A program and its arguments, with response files expanded.
#[derive(Clone)]
pub(crate) struct CommandLine {
    pub(crate) program: BString,
    pub(crate) args: Vec<Arg>,
}

/// The output of a driver's probes so far, by their arguments.
#[derive(Default)]
pub(crate) struct DriverProbes(RefCell<HashMap<Vec<BString>, Option<BString>>>);

/// What a driver printed for `-###`.
pub(crate) struct ProbeOutput {
    pub(crate) text: BString,
}

impl DriverProbes {
    /// Returns `None` if the driver is not installed, or does not run.
    pub(crate) fn probe(
        &self,
        program: &[u8],
        probe_args: &[BString],
        environment: &Environment,
        system: &dyn System,
    ) -> Option<ProbeOutput> {
        let driver = environment.programs(system, program).into_iter().next()?;
        let probe = |probe_args: &Vec<BString>| system.probe(&driver, probe_args, &environment.variables(system));
        let text = self.0.borrow_mut().entry(probe_args.to_vec()).or_insert_with_key(probe).clone()?;
        Some(ProbeOutput { text })
    }
}

impl ProbeOutput {
    pub(crate) fn error(&self) -> Option<&BStr> {
        self.text.lines().find_map(|line| Some(line.split_once_str(" error: ")?.1.as_bstr()))
    }

    /// Returns an error that the real command would have too, whatever its inputs.
    pub(crate) fn refusal(&self) -> Option<Refusal> {
        let refusals = ["unrecognized command", "unknown argument", "unsupported option '", "invalid linker name"];
        self.error()
            .filter(|error| refusals.iter().any(|start| error.starts_with_str(start)))
            .map(|error| Refusal::ByDriver(error.to_string()))
    }

    /// Returns each job as a program and its arguments. clang and flang quote their jobs, unlike the
    /// scripts that may wrap them.
    pub(crate) fn jobs(&self) -> Option<Vec<Vec<BString>>> {
        let start = if self.text.contains_str("lang version ") { " \"" } else { " " };
        let jobs = self.text.lines().filter(|line| line.starts_with_str(start) && !line.starts_with(b" ("));
        jobs.map(|job| Some(shlex::bytes::split(job)?.into_iter().map(BString::from).collect())).collect()
    }
}

/// Returns the linker's command line for a driver's. The linker is given by its path.
pub(crate) fn linker_line(
    line: &CommandLine,
    environment: &Environment,
    system: &dyn System,
    probes: &DriverProbes,
) -> Result<CommandLine, Problem> {
    let split = DriverArgs::of(&line.args, system)?;
    let no_plan = || Unknown::NoPlan(line.program.clone());
    let output = probes.probe(&line.program, &split.probe_args, environment, system).ok_or_else(no_plan)?;
    if output.error().is_some() {
        return Err(output.refusal().map_or_else(|| no_plan().into(), |cause| HostLinkError::Rejected(cause).into()));
    }
    let jobs = output.jobs();
    let Some([job]) = jobs.as_deref() else { return Err(no_plan().into()) };
    let (program, planned) = job.split_first().ok_or_else(no_plan)?;
    let args = split.fill(planned).ok_or_else(no_plan)?;
    let program = match base_name(program) {
        b"collect2" => {
            let chosen = planned.iter().rev().find_map(|arg| arg.strip_prefix(b"-fuse-ld="));
            path_bytes(&run_by_collect2(chosen, &output.text, environment, system)?).into()
        }
        _ => program.clone(),
    };
    Ok(CommandLine { program, args })
}

/// Finds the linker that GCC's collect2 would run. `chosen` is the value of `-fuse-ld`.
fn run_by_collect2(
    chosen: Option<&[u8]>,
    plan: &[u8],
    environment: &Environment,
    system: &dyn System,
) -> Result<PathBuf, Problem> {
    let name = BString::from(chosen.map_or(b"ld".to_vec(), |chosen| [b"ld.", chosen].concat()));
    let own_directories = plan.lines().find_map(|line| line.strip_prefix(b"COMPILER_PATH=")).unwrap_or_default();
    let own = own_directories.split_str(":").map(|directory| as_path(directory).join(as_path(&name)));
    let exists = |path: &Path| system.identity(path).is_ok();
    own.filter(|path| exists(path)).chain(environment.programs(system, &name)).next().ok_or_else(|| match chosen {
        Some(_) => HostLinkError::Rejected(Refusal::NoLinker(name.clone())).into(),
        // GCC can be built to run a linker from anywhere.
        None => Unknown::Linker(name).into(),
    })
}
