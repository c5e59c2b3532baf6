//! Learns from a compiler driver which line it would give the linker.

use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};
use nvar_formats::archive::base_name;

use super::line::Line;
use super::plans::Plans;
use super::sorted::Sorted;
use crate::Refusal;
use crate::command::launchers::Environment;
use crate::obstacles::Obstacle;
use crate::{HostDoubt, HostFault, System, as_path, as_word};

/// The program of the result is a path.
pub(crate) fn linker_line(
    line: &Line,
    environment: &Environment,
    system: &dyn System,
    plans: &Plans,
) -> Result<Line, Obstacle> {
    let sorted = Sorted::of(&line.words, system)?;
    let no_plan = || HostDoubt::NoPlan(line.program.clone());
    let answer = plans.ask(&line.program, &sorted.question, environment, system).ok_or_else(no_plan)?;
    if answer.error().is_some() {
        return Err(answer.refusal().map_or_else(|| no_plan().into(), |cause| HostFault::Rejected(cause).into()));
    }
    let jobs = answer.jobs();
    let Some([job]) = jobs.as_deref() else { return Err(no_plan().into()) };
    let (program, planned) = job.split_first().ok_or_else(no_plan)?;
    let words = sorted.fill(planned).ok_or_else(no_plan)?;
    let program = match base_name(program) {
        b"collect2" => {
            let chosen = planned.iter().rev().find_map(|word| word.strip_prefix(b"-fuse-ld="));
            as_word(&run_by_collect2(chosen, &answer.text, environment, system)?).into()
        }
        _ => program.clone(),
    };
    Ok(Line { program, words })
}

fn run_by_collect2(
    chosen: Option<&[u8]>,
    plan: &[u8],
    environment: &Environment,
    system: &dyn System,
) -> Result<PathBuf, Obstacle> {
    let name = BString::from(chosen.map_or(b"ld".to_vec(), |chosen| [b"ld.", chosen].concat()));
    let own_directories = plan.lines().find_map(|line| line.strip_prefix(b"COMPILER_PATH=")).unwrap_or_default();
    let own = own_directories.split_str(":").map(|directory| as_path(directory).join(as_path(&name)));
    let exists = |path: &Path| system.identity(path).is_ok();
    own.filter(|path| exists(path)).chain(environment.programs(system, &name)).next().ok_or_else(|| match chosen {
        Some(_) => HostFault::Rejected(Refusal::new("no-linker", &name, format!("{name} is not on the PATH"))).into(),
        // GCC can be built to run a linker from anywhere.
        None => HostDoubt::Linker(name).into(),
    })
}
