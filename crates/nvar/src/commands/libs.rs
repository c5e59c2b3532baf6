//! `nvar libs`: finds the libraries that a device link of some objects needs.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, anyhow, ensure};
use bstr::BString;
use nvar_check::{FixSearch, Outcome, Verdict, diagnose_device_link};
use nvar_formats::OffloadKind;
use nvar_formats::cuda::CudaVersion;
use nvar_link::{
    BytesArena, ClangSimulator, Command, DeviceLinker, Edit, GccSimulator, HostSimulator, NvlinkSimulator,
};

use crate::disk::Disk;
use crate::options::Searching;
use crate::render::ReportStyle;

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
    /// By default, the link is for the objects' own targets
    #[arg(value_name = "FLAG", last = true)]
    flags: Vec<OsString>,
    /// Predict for this toolkit, instead of the one that compiled the objects
    #[arg(long, value_name = "VERSION")]
    cuda_version: Option<CudaVersion>,
    #[command(flatten)]
    searching: Searching,
    #[command(flatten)]
    style: ReportStyle,
}

pub(crate) fn run(arguments: &Arguments) -> Result<ExitCode> {
    let checker = arguments.searching.checker()?;
    arguments.inputs.iter().try_for_each(|input| Disk::input(input).map(drop))?;
    let system = Disk::opened_once();
    let kind = ClangSimulator::from_inputs(system).kind_of(&arguments.inputs);
    let driver: &[&str] = match kind {
        None => &["nvcc", "-dlink"],
        Some(OffloadKind::Hip) => &["hipcc", "-fgpu-rdc", "--hip-link"],
        Some(OffloadKind::Cuda) => &["clang++", "--offload-link"],
        Some(OffloadKind::OpenMp) => &["clang", "-fopenmp", "--offload-link"],
        // With -shared, the symbols that only the host lacks do not fail the link.
        Some(OffloadKind::GccOpenMp) => &["gcc", "-fopenmp", "-shared"],
        Some(OffloadKind::GccOpenAcc) => &["gcc", "-fopenacc", "-shared"],
    };
    let args =
        arguments.inputs.iter().map(|input| input.as_os_str()).chain(arguments.flags.iter().map(OsString::as_os_str));
    let args: Vec<BString> =
        driver.iter().map(|&arg| arg.into()).chain(args.map(|arg| arg.as_bytes().into())).collect();
    let mut command = Command::read(&args, system).map_err(|_| anyhow!("cannot read a command of {}", driver[0]))?;
    let arena = BytesArena::default();
    let host = HostSimulator::new(system, &arena);
    let simulator: &dyn DeviceLinker = match kind {
        None => &NvlinkSimulator::from_inputs(system, &command, arguments.cuda_version),
        Some(kind) if kind.is_gcc() => &GccSimulator::new(&host),
        Some(_) => &ClangSimulator::from_inputs(system),
    };
    if !command.names_targets() && simulator.has_modules(&command) {
        let targets = simulator.common_targets(&command);
        let example = if kind.is_some() { "--offload-arch=TARGET" } else { "-arch=sm_80" };
        ensure!(!targets.is_empty(), "the objects have no target in common; name one, as in `-- {example}`");
        command = command.edited(&[Edit::SetTargets { kept: Vec::new(), added: targets }], system);
    }
    let link = simulator.simulate(&command);

    let search_path = checker.path_of(&command, &link.inputs, &link.own_directories);
    let fix_search = FixSearch::new(simulator, &search_path, &command, &link).only_adding();
    let fix = fix_search.fix();
    let first_search = fix_search.search(&Outcome::of_device_link(&link, system));
    // The report is about the link with every library that could be added, so it has only the remaining errors.
    let link = simulator.simulate(&fix.as_ref().map_or_else(|| fix_search.furthest(), |fix| fix.command.clone()));
    let outcome = Outcome::of_device_link(&link, system);
    let mut found = nvar_check::search(system, &search_path, std::slice::from_ref(&outcome));
    if found.skipped.is_empty() {
        found.skipped.clone_from(&first_search.skipped);
    }
    let mut report = checker.with_scram_fixes(
        diagnose_device_link(&link, &outcome, &found, &search_path.areas, None),
        &search_path,
        None,
    );
    report.files.clone_from(&arguments.inputs);
    arguments.style.print_flags(fix.as_ref().map(|fix| &fix.flags[..]), &report)?;
    Ok(ExitCode::from(u8::from(report.verdict() == Verdict::Fail)))
}
