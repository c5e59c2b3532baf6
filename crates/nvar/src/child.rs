//! Runs a command as if nvar were not in between.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitCode, ExitStatus};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::io::Errno;
use rustix::process::{Pid, Resource, Rlimit, Signal, kill_process, setrlimit};
use signal_hook::consts::{SIGALRM, SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;

use crate::terminal;

const PASSED_ON: [i32; 7] = [SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];

pub(crate) struct Child<'a> {
    pub(crate) program: &'a OsString,
    pub(crate) arguments: &'a [OsString],
}

impl Child<'_> {
    /// Returns only if it cannot be started.
    pub(crate) fn replace_nvar(&self) -> ExitCode {
        let mut error = self.command().exec();
        if is_script_without_interpreter(&error) {
            error = self.by_shell().exec();
        }
        self.cannot_start(&error)
    }

    fn command(&self) -> Command {
        let mut command = Command::new(self.program);
        command.args(self.arguments);
        command
    }

    fn by_shell(&self) -> Command {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", r#"exec "$0" "$@""#]).arg(self.program).args(self.arguments);
        shell
    }

    /// With nvar's own streams, so that a terminal stays one. Gives `None` if it was not started.
    pub(crate) fn run(&self) -> Option<io::Result<ExitStatus>> {
        // A handler would end the child's inherited deafness to a signal, as under nohup.
        let ignored = ignored_signals();
        let mut signals = Signals::new(PASSED_ON.into_iter().filter(|signal| ignored >> (signal - 1) & 1 == 0)).ok()?;
        let mut child = match self.command().spawn() {
            Err(error) if is_script_without_interpreter(&error) => self.by_shell().spawn().ok()?,
            child => child.ok()?,
        };
        let (id, has_ended) = (Pid::from_child(&child), Arc::new(AtomicBool::new(false)));
        let is_own = Arc::clone(&has_ended);
        // Without a thread the command still runs.
        let _ = std::thread::Builder::new().spawn(move || {
            for signal in signals.forever() {
                match Signal::from_named_raw(signal).filter(|_| !is_own.load(Ordering::SeqCst)) {
                    Some(signal) => drop(kill_process(id, signal)),
                    None => drop(emulate_default_handler(signal)),
                }
            }
        });
        let status = child.wait();
        has_ended.store(true, Ordering::SeqCst);
        Some(status)
    }

    /// With a shell's statuses.
    pub(crate) fn cannot_start(&self, error: &io::Error) -> ExitCode {
        terminal::error(format_args!("cannot run {}: {error}", self.program.display()));
        ExitCode::from(if error.kind() == ErrorKind::NotFound { 127 } else { 126 })
    }
}

/// A shell runs a file that has no `#!` line as a script of its own.
fn is_script_without_interpreter(error: &io::Error) -> bool {
    Errno::from_io_error(error) == Some(Errno::NOEXEC)
}

/// The kernel keeps no child's status for a process that has inherited SIGCHLD as ignored, so nvar handles it.
pub(crate) fn keep_statuses() -> io::Result<()> {
    signal_hook::flag::register(SIGCHLD, Arc::default()).map(drop)
}

/// Keeps a crash of nvar's from leaving a core file, which could take the place of the child's.
pub(crate) fn forgo_core_file() {
    let _ = setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
}

/// Ends as the child did, by its signal if it had one.
pub(crate) fn end_as(status: ExitStatus) -> ExitCode {
    if let Some(signal) = status.signal() {
        forgo_core_file();
        let _ = emulate_default_handler(signal);
    }
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    ExitCode::from(code.and_then(|code| u8::try_from(code).ok()).unwrap_or(1))
}

/// A bit for each, from signal 1 on.
fn ignored_signals() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok()).unwrap_or(0)
}
