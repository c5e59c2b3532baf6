//! `nvar check`: read the command or the binary, simulate, search, mend, diagnose, render.

use std::env;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use bstr::BString;
use nvar_diagnose::{
    HostMender, Mender, Report, SymbolFilter, Verdict, diagnose, diagnose_device_link, diagnose_host_link,
    diagnose_other_program, relink_with_hip,
};
use nvar_formats::cuda::CudaVersion;
use nvar_link::{
    Command, DeviceLink, DeviceLinker, HipSimulator, HostSimulator, Input, Outcome, SearchPath, Shelf, Simulator, Tool,
    load, search,
};

use crate::disk::Disk;
use crate::options::{Launching, Loading, Reporting, Searching};

const EXAMPLES: &str = "Examples:
  nvar check -- nvcc -dlink -arch=sm_80 fit.cu.o -Lstatic -lTrack_nv -o dlink.o
  nvar check -- g++ main.o fit.cu.o dlink.o -Llib -lTrack -lcudart -o fit
  nvar check -- hipcc -fgpu-rdc --hip-link --offload-arch=gfx90a main.o fit.hip.o -Lstatic -lTrack_rocm -o fit
  nvar check fit --dlopen lib/pluginTrack.so --gpu sm_90 --driver 13.0";

/// Tell whether a link, a load or a kernel launch would fail, why, and what mends it, without running it
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, override_usage = "nvar check [OPTIONS] -- <COMMAND>...\n       nvar check [OPTIONS] <FILE>")]
pub(crate) struct Arguments {
    /// A program or a shared library to load, and whose kernels to launch; or HIP code objects
    #[arg(required_unless_present = "words", conflicts_with_all = ["words", "cuda_version"])]
    file: Option<PathBuf>,
    /// A command of nvcc, nvlink, hipcc, GCC, clang or a linker, with any launcher in front
    #[arg(value_name = "COMMAND", last = true, conflicts_with_all = Loading::OPTIONS)]
    words: Vec<OsString>,
    /// Predict for this toolkit, not for the command's own
    #[arg(long, value_name = "VERSION")]
    cuda_version: Option<CudaVersion>,
    #[command(flatten)]
    loading: Loading,
    #[command(flatten)]
    launching: Launching,
    #[command(flatten)]
    searching: Searching,
    #[command(flatten)]
    reporting: Reporting,
}

pub(crate) fn run(arguments: &Arguments) -> Result<ExitCode> {
    arguments.searching.check()?;
    match &arguments.file {
        Some(file) => {
            let report = check_load(file, arguments)?;
            let has_warnings = report.verdict() == Verdict::Pass && !report.findings.is_empty();
            let stops = if has_warnings { "is certain to stop" } else { "stops" };
            arguments.reporting.finish(&report, &format!("nothing {stops} this load or a launch"))
        }
        None => arguments.reporting.finish(&check_command(arguments), "nothing stops this link"),
    }
}

fn check_load(file: &Path, arguments: &Arguments) -> Result<Report> {
    let plugins = &arguments.loading.plugins.0;
    let outcomes = [load(&Disk, file, plugins, &arguments.loading.site()?, &arguments.launching.hardware())?];
    let inputs = Vec::from_iter([file.to_owned()].into_iter().chain(plugins.iter().map(|plugin| plugin.name.clone())));
    let search_path = arguments.searching.path(&inputs, |name| env::var_os(name));
    Ok(diagnose(&outcomes, &search(&Disk, &search_path, &outcomes), &search_path.areas, &SymbolFilter::new(&[])))
}

fn check_command(arguments: &Arguments) -> Report {
    let words: Vec<BString> = arguments.words.iter().map(|word| word.as_bytes().into()).collect();
    let command = match Command::read(&words, &Disk) {
        Ok(command) => command,
        Err(program) => return diagnose_other_program(program),
    };
    let mut report = check(&command, arguments);
    if report.mend.is_none() {
        report.mend = relink_with_hip(&command, &report, &Disk, |relink| check(relink, arguments));
    }
    report
}

fn check(command: &Command, arguments: &Arguments) -> Report {
    let shelf = Shelf::default();
    let host = HostSimulator::new(&Disk, &shelf);
    let simulator: &dyn DeviceLinker = match command.tool {
        Tool::Nvcc | Tool::Nvlink => &Simulator::new(&Disk, command, arguments.cuda_version),
        Tool::Hip => &HipSimulator::new(&Disk),
        Tool::Compiler | Tool::Linker => return check_host_link(command, &host, None, arguments),
    };
    let link = simulator.simulate(command);

    let path = search_path(&arguments.searching, command, &link.inputs, &link.own_folders);
    let mender = Mender::new(simulator, &path, command, &link);
    let outcome = Outcome::of_device_link(&link, &Disk);
    let found = mender.search(&outcome);
    let mut mend = link.fails().then(|| mender.mend()).flatten();
    if command.links_host() {
        mend = mend.and_then(|mend| HostMender { host: &host, device: Some(simulator), path: &path }.complete(mend));
    }
    let report = diagnose_device_link(&link, &outcome, &found, &path.areas, mend);
    if !command.links_host() || link.fails() || !link.doubts.is_empty() {
        return report;
    }
    report.followed_by(check_host_link(command, &host, Some((simulator, &link)), arguments))
}

fn check_host_link(
    command: &Command,
    host: &HostSimulator,
    device: Option<(&dyn DeviceLinker, &DeviceLink)>,
    arguments: &Arguments,
) -> Report {
    let (device, device_link) = device.unzip();
    let link = host.simulate(command, device_link, Some(&arguments.launching.hardware()));
    let path = search_path(&arguments.searching, command, &link.inputs, &link.folders).without(link.output.as_deref());
    let mender = HostMender { host, device, path: &path };
    let outcome = Outcome::of_host_link(&link, &Disk);
    let found = mender.search(&outcome);
    let mend = link.fails().then(|| mender.mend(command, &link, &found)).flatten();
    diagnose_host_link(&link, &outcome, &found, &path.areas, mend)
}

pub(super) fn search_path(
    searching: &Searching,
    command: &Command,
    inputs: &[Input],
    folders: &[PathBuf],
) -> SearchPath {
    let typed = Vec::from_iter(inputs.iter().filter(|input| input.argument.is_some()).map(|input| input.path.clone()));
    searching.path(&typed, |name| command.variable(&Disk, name)).with_library_folders(folders)
}
