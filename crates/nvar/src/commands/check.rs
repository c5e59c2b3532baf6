//! `nvar check`: read the command, simulate it, search, mend, diagnose, render.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use bstr::BString;
use nvar_diagnose::{Mender, diagnose_device_link, diagnose_other_program};
use nvar_formats::cuda::CudaVersion;
use nvar_link::{Command, DeviceLink, Outcome, SearchPath, Simulator};

use crate::disk::Disk;
use crate::options::{Reporting, Searching};

const ALL_CLEAR: &str = "nothing stops this link";

/// Tell whether a device link would fail, why, and which command mends it, without running it
#[derive(clap::Args)]
#[command(after_help = "Example:\n  nvar check -- nvcc -dlink -arch=sm_80 fit.cu.o -Lstatic -lTrack_nv -o dlink.o")]
pub(crate) struct Arguments {
    /// A command of nvcc or nvlink, with any launcher in front
    #[arg(value_name = "COMMAND", last = true, required = true)]
    words: Vec<OsString>,
    /// Predict for this toolkit, not for the command's own
    #[arg(long, value_name = "VERSION")]
    cuda_version: Option<CudaVersion>,
    #[command(flatten)]
    searching: Searching,
    #[command(flatten)]
    reporting: Reporting,
}

pub(crate) fn run(arguments: &Arguments) -> Result<ExitCode> {
    arguments.searching.check()?;
    let words: Vec<BString> = arguments.words.iter().map(|word| word.as_bytes().into()).collect();
    let command = match Command::read(&words, &Disk) {
        Ok(command) => command,
        Err(program) => return arguments.reporting.finish(&diagnose_other_program(program), ALL_CLEAR),
    };
    let simulator = Simulator::new(&Disk, &command, arguments.cuda_version);
    let link = simulator.simulate(&command);

    let search_path = search_path(&arguments.searching, &command, &link);
    let mender = Mender::new(&simulator, &search_path, &command, &link);
    let outcome = Outcome::of_device_link(&link, &Disk);
    let found = mender.search(&outcome);
    let mend = link.fails().then(|| mender.mend()).flatten();
    arguments.reporting.finish(&diagnose_device_link(&link, &outcome, &found, &search_path.areas, mend), ALL_CLEAR)
}

pub(super) fn search_path(searching: &Searching, command: &Command, link: &DeviceLink) -> SearchPath {
    let inputs: Vec<PathBuf> =
        link.inputs.iter().filter(|input| input.argument.is_some()).map(|input| input.path.clone()).collect();
    searching.path(&inputs, |name| command.variable(&Disk, name)).with_library_folders(command.folders())
}
