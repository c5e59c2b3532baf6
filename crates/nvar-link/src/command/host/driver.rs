//! Learns from a compiler driver which line it would give the linker.

use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};
use nvar_formats::archive::base_name;
use nvar_input::{System, Unknown, as_path, path_bytes};

use super::line::Line;
use super::plans::Plans;
use super::sorted::Sorted;
use crate::command::launchers::Environment;
use crate::problem::{HostLinkError, Problem, Refusal};

/// The program of the result is a path.
pub(crate) fn linker_line(
    line: &Line,
    environment: &Environment,
    system: &dyn System,
    plans: &Plans,
) -> Result<Line, Problem> {
    let sorted = Sorted::of(&line.args, system)?;
    let no_plan = || Unknown::NoPlan(line.program.clone());
    let answer = plans.probe(&line.program, &sorted.probe_args, environment, system).ok_or_else(no_plan)?;
    if answer.error().is_some() {
        return Err(answer.refusal().map_or_else(|| no_plan().into(), |cause| HostLinkError::Rejected(cause).into()));
    }
    let jobs = answer.jobs();
    let Some([job]) = jobs.as_deref() else { return Err(no_plan().into()) };
    let (program, planned) = job.split_first().ok_or_else(no_plan)?;
    let args = sorted.fill(planned).ok_or_else(no_plan)?;
    let program = match base_name(program) {
        b"collect2" => {
            let chosen = planned.iter().rev().find_map(|arg| arg.strip_prefix(b"-fuse-ld="));
            path_bytes(&run_by_collect2(chosen, &answer.text, environment, system)?).into()
        }
        _ => program.clone(),
    };
    Ok(Line { program, args })
}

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
