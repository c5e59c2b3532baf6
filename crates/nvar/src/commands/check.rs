//! `nvar check`: checks a link command, the load and launch of a binary, or a build tree.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use bstr::BString;
use nvar_build::Tree;
use nvar_check::{Checker, diagnose_other_program};
use nvar_formats::cuda::CudaVersion;
use nvar_input::as_path;
use nvar_link::{Command, LaunchSimulator};

use crate::options::{Launching, Loading, Searching};
use crate::reporting::Reporting;

const EXAMPLES: &str = "Examples:
  nvar check -- nvcc -dlink -arch=sm_80 fit.cu.o -Lstatic -lTrack_nv -o dlink.o
  nvar check -- g++ main.o fit.cu.o dlink.o -Llib -lTrack -lcudart -o fit
  nvar check -- hipcc -fgpu-rdc --hip-link --offload-arch=gfx90a main.o fit.hip.o -Lstatic -lTrack_rocm -o fit
  nvar check fit --dlopen lib/pluginTrack.so --gpu sm_90 --driver 13.0
  nvar check --build build --gpu sm_90";

/// Predict whether a link, a load or a kernel launch will fail, and show the cause and the fix
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, override_usage = "nvar check [OPTIONS] -- <COMMAND>...\n       nvar check [OPTIONS] <FILE>\n       nvar check [OPTIONS] --build <DIR>")]
pub(crate) struct Arguments {
    /// A program or shared library whose load and kernels to check, or a file of HIP code objects
    #[arg(required_unless_present_any = ["command", "build"], conflicts_with_all = ["command", "build", "cuda_version"])]
    file: Option<PathBuf>,
    /// A command of nvcc, nvlink, hipcc, GCC, clang or a linker, which may start with a launcher such as ccache
    #[arg(value_name = "COMMAND", last = true, conflicts_with_all = Loading::OPTIONS)]
    command: Vec<OsString>,
    /// Check every link, load and launch of this CMake or Ninja build tree; only the objects must exist
    #[arg(long, value_name = "DIR", conflicts_with = "command", conflicts_with_all = Loading::OPTIONS)]
    build: Option<PathBuf>,
    /// Predict for this toolkit, instead of the one that the command uses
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
    let (reporting, launcher) = (&arguments.reporting, LaunchSimulator::new(arguments.launching.hardware()));
    let checker =
        Checker { cuda_version: arguments.cuda_version, launcher: &launcher, ..arguments.searching.checker()? };
    if let Some(directory) = &arguments.build {
        return reporting.finish(
            Tree::read(checker.system, directory)?.check(checker),
            "no errors found in this build or its kernels",
        );
    }
    if let Some(file) = &arguments.file {
        let report = checker.load(file, &arguments.loading.plugins.0, &arguments.loading.loader_env()?)?;
        return reporting.finish(report, "no errors found in this load or its launches");
    }
    let args: Vec<BString> = arguments.command.iter().map(|arg| arg.as_bytes().into()).collect();
    let mut report =
        Command::read(&args, checker.system).map_or_else(diagnose_other_program, |command| checker.link(&command));
    if report.files.is_empty() {
        report.files = args.iter().skip(1).map(|arg| as_path(arg).to_owned()).collect();
    }
    reporting.finish(report, "the link will succeed")
}
