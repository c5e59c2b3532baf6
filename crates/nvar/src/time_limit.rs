//! Runs a program that may hang, and takes what it prints.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Pid, Signal, kill_process_group};

const MAX_BYTES_PRINTED: u64 = 256 << 20;
const LONGEST_PAUSE: Duration = Duration::from_millis(20);

pub(crate) struct Printed {
    /// The kernel keeps no status for a process that ignores SIGCHLD.
    pub(crate) status: Option<ExitStatus>,
    pub(crate) stdout: Vec<u8>,
    pub(crate) stderr: Vec<u8>,
}

/// At the limit it kills the program and all that it started, and fails with `ErrorKind::TimedOut`.
pub(crate) fn run(command: &mut Command, limit: Duration) -> io::Result<Printed> {
    // Pipes would stay open for as long as a daemon lives that the program has started, such as a compiler cache's.
    let file = || memfd_create("output", MemfdFlags::CLOEXEC).map(File::from);
    let (stdout, stderr) = (file()?, file()?);
    let command = command.stdin(Stdio::null()).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
    let (mut child, start) = (command.process_group(0).spawn()?, Instant::now());
    let status = loop {
        match child.try_wait() {
            Ok(None) => {}
            ended => break ended.ok().flatten(),
        }
        if start.elapsed() > limit || stdout.metadata()?.len() + stderr.metadata()?.len() > MAX_BYTES_PRINTED {
            kill_process_group(Pid::from_child(&child), Signal::KILL)?;
            return Err(ErrorKind::TimedOut.into());
        }
        std::thread::sleep((start.elapsed() / 16).min(LONGEST_PAUSE));
    };
    Ok(Printed { status, stdout: contents(stdout)?, stderr: contents(stderr)? })
}

fn contents(mut file: File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.take(MAX_BYTES_PRINTED).read_to_end(&mut bytes)?;
    Ok(bytes)
}
