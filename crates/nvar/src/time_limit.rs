//! Runs a program that may hang, and captures its output.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Pid, Signal, kill_process_group};

const MAX_OUTPUT_BYTES: u64 = 256 << 20;
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// The exit status and output of a program that has ended.
pub(crate) struct CapturedOutput {
    /// The exit status, or `None` if the kernel discarded it because nvar ignores SIGCHLD.
    pub(crate) status: Option<ExitStatus>,
    pub(crate) stdout: Vec<u8>,
    pub(crate) stderr: Vec<u8>,
}

/// Runs `command` on `input`. If it exceeds `limit` or prints too much, kills its process group and fails with
/// `ErrorKind::TimedOut`.
pub(crate) fn run(command: &mut Command, input: &[u8], limit: Duration) -> io::Result<CapturedOutput> {
    // The output goes to in-memory files. A pipe would stay open as long as any daemon that the program starts, such as
    // a compiler cache's server.
    let file = || memfd_create("output", MemfdFlags::CLOEXEC).map(File::from);
    let (mut stdin, stdout, stderr) = (file()?, file()?, file()?);
    stdin.write_all(input)?;
    stdin.rewind()?;
    let command = command.stdin(stdin).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
    let (mut child, start) = (command.process_group(0).spawn()?, Instant::now());
    let status = loop {
        match child.try_wait() {
            Ok(None) => {}
            ended => break ended.ok().flatten(),
        }
        if start.elapsed() > limit || stdout.metadata()?.len() + stderr.metadata()?.len() > MAX_OUTPUT_BYTES {
            kill_process_group(Pid::from_child(&child), Signal::KILL)?;
            return Err(ErrorKind::TimedOut.into());
        }
        std::thread::sleep((start.elapsed() / 16).min(MAX_POLL_INTERVAL));
    };
    Ok(CapturedOutput { status, stdout: contents(stdout)?, stderr: contents(stderr)? })
}

fn contents(mut file: File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.take(MAX_OUTPUT_BYTES).read_to_end(&mut bytes)?;
    Ok(bytes)
}
