//! `nvar libs`: the libraries that fix a device link of some objects alone.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, anyhow, ensure};
use bstr::BString;
use nvar_check::{FixSearch, Outcome, Verdict, diagnose_device_link};
use nvar_formats::cuda::CudaVersion;
use nvar_link::{Command, DeviceLinker, Edit, HipSimulator, NvlinkSimulator};

use crate::disk::Disk;
use crate::options::Searching;
use crate::render::{self, ReportFormat};

/// Print the -L and -l flags that complete the device link of these objects
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  nvcc -dlink -arch=sm_80 fit.cu.o $(nvar libs fit.cu.o --search /opt/release) -o dlink.o"
)]
pub(crate) struct Arguments {
    /// The objects of the device link
    #[arg(value_name = "OBJ", required = true)]
    inputs: Vec<PathBuf>,
    /// The link's other flags, where they matter: -arch or --offload-arch, -G, -L, -l.
    /// By default it is for the objects' own targets
    #[arg(value_name = "FLAG", last = true)]
    flags: Vec<OsString>,
    /// Predict for this toolkit, not for the one that compiled the objects
    #[arg(long, value_name = "VERSION")]
    cuda_version: Option<CudaVersion>,
    #[command(flatten)]
    searching: Searching,
    /// How to print the result
    #[arg(long, default_value = "human")]
    format: ReportFormat,
}

pub(crate) fn run(arguments: &Arguments) -> Result<ExitCode> {
    let checker = arguments.searching.checker()?;
    arguments.inputs.iter().try_for_each(|input| Disk::input(input).map(drop))?;
    let system = Disk::opened_once();
    let is_hip = HipSimulator::from_inputs(system).has_code_in(&arguments.inputs);
    let driver: &[&str] = if is_hip { &["hipcc", "-fgpu-rdc", "--hip-link"] } else { &["nvcc", "-dlink"] };
    let words =
        arguments.inputs.iter().map(|input| input.as_os_str()).chain(arguments.flags.iter().map(OsString::as_os_str));
    let words: Vec<BString> =
        driver.iter().map(|&word| word.into()).chain(words.map(|word| word.as_bytes().into())).collect();
    let mut command = Command::read(&words, system).map_err(|program| anyhow!("cannot read a command of {program}"))?;
    let simulator: &dyn DeviceLinker = match is_hip {
        true => &HipSimulator::from_inputs(system),
        false => &NvlinkSimulator::from_inputs(system, &command, arguments.cuda_version),
    };
    if !command.names_targets() && simulator.has_modules(&command) {
        let targets = simulator.common_targets(&command);
        let example = if is_hip { "--offload-arch=gfx90a" } else { "-arch=sm_80" };
        ensure!(!targets.is_empty(), "the objects have no target in common; name one, as in `-- {example}`");
        command = command.edited(&[Edit::SetTargets { kept: Vec::new(), added: targets }], system);
    }
    let link = simulator.simulate(&command);

    let search_path = checker.path_of(&command, &link.inputs, &link.own_directories);
    let fix_search = FixSearch::new(simulator, &search_path, &command, &link).only_adding();
    let fix = fix_search.fix();
    let first_search = fix_search.search(&Outcome::of_device_link(&link, system));
    // What is left to say concerns the link with all that could be added to it.
    let link = simulator.simulate(&fix.as_ref().map_or_else(|| fix_search.furthest(), |fix| fix.command.clone()));
    let outcome = Outcome::of_device_link(&link, system);
    let mut found = nvar_check::search(system, &search_path, std::slice::from_ref(&outcome));
    if found.skipped.is_empty() {
        found.skipped.clone_from(&first_search.skipped);
    }
    let mut report =
        checker.worded(diagnose_device_link(&link, &outcome, &found, &search_path.areas, None), &search_path);
    report.files.clone_from(&arguments.inputs);
    render::print_flags(fix.as_ref().map(|fix| &fix.flags[..]), &report, arguments.format)?;
    Ok(ExitCode::from(u8::from(report.verdict() == Verdict::Fail)))
}
