//! `nvar check`: a link command, a binary or a build tree.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use bstr::BString;
use nvar_build::Tree;
use nvar_check::{Checker, Verdict, diagnose_other_program};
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

/// Tell whether a link, a load or a kernel launch would fail, why, and what fixes it, without running it
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, override_usage = "nvar check [OPTIONS] -- <COMMAND>...\n       nvar check [OPTIONS] <FILE>\n       nvar check [OPTIONS] --build <DIR>")]
pub(crate) struct Arguments {
    /// A program or a shared library to load, and whose kernels to launch; or HIP code objects
    #[arg(required_unless_present_any = ["words", "build"], conflicts_with_all = ["words", "build", "cuda_version"])]
    file: Option<PathBuf>,
    /// A command of nvcc, nvlink, hipcc, GCC, clang or a linker, with any launcher in front
    #[arg(value_name = "COMMAND", last = true, conflicts_with_all = Loading::OPTIONS)]
    words: Vec<OsString>,
    /// Every link, load and launch of this CMake or Ninja build tree, of which only the objects need exist
    #[arg(long, value_name = "DIR", conflicts_with = "words", conflicts_with_all = Loading::OPTIONS)]
    build: Option<PathBuf>,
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
    let (reporting, launcher) = (&arguments.reporting, LaunchSimulator::new(arguments.launching.hardware()));
    let checker =
        Checker { cuda_version: arguments.cuda_version, launcher: &launcher, ..arguments.searching.checker()? };
    if let Some(directory) = &arguments.build {
        return reporting.finish(
            Tree::read(checker.system, directory)?.check(checker),
            "nothing is certain to stop this build or its kernels",
        );
    }
    if let Some(file) = &arguments.file {
        let report = checker.load(file, &arguments.loading.plugins.0, &arguments.loading.loader_env()?)?;
        let has_warnings = report.verdict() == Verdict::Pass && !report.findings.is_empty();
        let stops = if has_warnings { "is certain to stop" } else { "stops" };
        return reporting.finish(report, &format!("nothing {stops} this load or a launch"));
    }
    let words: Vec<BString> = arguments.words.iter().map(|word| word.as_bytes().into()).collect();
    let mut report =
        Command::read(&words, checker.system).map_or_else(diagnose_other_program, |command| checker.link(&command));
    if report.files.is_empty() {
        report.files = words.iter().skip(1).map(|word| as_path(word).to_owned()).collect();
    }
    reporting.finish(report, "nothing stops this link")
}
