//! Runs the command of `nvar run` transparently: its streams, signals and exit status behave as they would without
//! nvar.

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

use crate::relay::Relay;
use crate::terminal;

/// The signals that nvar forwards to the child.
const FORWARDED: [i32; 7] = [SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];

/// A command to run, as the user gave it.
pub(crate) struct Child<'a> {
    pub(crate) program: &'a OsString,
    pub(crate) arguments: &'a [OsString],
}

impl Child<'_> {
    /// Replaces nvar's process with the command. Returns only if the command cannot be started.
    pub(crate) fn replace_nvar(&self) -> ExitCode {
        let mut error = self.command().exec();
        if is_script_without_interpreter(&error) {
            error = self.shell_command().exec();
        }
        self.cannot_start(&error)
    }

    fn command(&self) -> Command {
        let mut command = Command::new(self.program);
        command.args(self.arguments);
        command
    }

    fn shell_command(&self) -> Command {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", r#"exec "$0" "$@""#]).arg(self.program).args(self.arguments);
        shell
    }

    /// Runs the command and waits for it. Also returns what it has printed, or `None` if it was not started.
    pub(crate) fn run(&self) -> Option<(io::Result<ExitStatus>, Vec<u8>)> {
        // A signal that is ignored, as under nohup, gets no handler. With one, the child would not inherit `SIG_IGN`.
        let ignored = ignored_signals();
        let mut signals = Signals::new(FORWARDED.into_iter().filter(|signal| ignored >> (signal - 1) & 1 == 0)).ok()?;
        // Without a relay the command inherits nvar's streams, and only its messages are lost to the diagnosis.
        let relay = Relay::start().ok();
        let spawn = |mut command: Command| {
            relay.iter().try_for_each(|relay| relay.connect(&mut command))?;
            command.spawn()
        };
        let mut child = match spawn(self.command()) {
            Err(error) if is_script_without_interpreter(&error) => spawn(self.shell_command()).ok()?,
            child => child.ok()?,
        };
        let (id, has_ended) = (Pid::from_child(&child), Arc::new(AtomicBool::new(false)));
        let child_has_ended = Arc::clone(&has_ended);
        // If no thread can be started, the command still runs, but signals are not forwarded.
        let _ = std::thread::Builder::new().spawn(move || {
            for signal in signals.forever() {
                if !child_has_ended.load(Ordering::SeqCst)
                    && let Some(signal) = Signal::from_named_raw(signal)
                {
                    let _ = kill_process(id, signal);
                } else {
                    let _ = emulate_default_handler(signal);
                }
            }
        });
        let status = child.wait();
        has_ended.store(true, Ordering::SeqCst);
        Some((status, relay.map(Relay::finish).unwrap_or_default()))
    }

    /// Reports that the command could not be started, and returns the status that a shell would: 127 or 126.
    pub(crate) fn cannot_start(&self, error: &io::Error) -> ExitCode {
        terminal::error(format_args!("cannot run {}: {error}", self.program.display()));
        ExitCode::from(if error.kind() == ErrorKind::NotFound { 127 } else { 126 })
    }
}

/// Tells whether `exec` failed because the file has no `#!` line. A shell runs such a file as a shell script.
fn is_script_without_interpreter(error: &io::Error) -> bool {
    Errno::from_io_error(error) == Some(Errno::NOEXEC)
}

/// Installs a SIGCHLD handler. If nvar inherited SIGCHLD as ignored, the kernel would discard its children's exit
/// statuses.
pub(crate) fn keep_statuses() -> io::Result<()> {
    signal_hook::flag::register(SIGCHLD, Arc::default()).map(drop)
}

/// Prevents nvar from writing a core file, which could overwrite the child's.
pub(crate) fn forgo_core_file() {
    let _ = setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
}

/// Ends nvar as the child ended: by the same signal, or with the same exit status.
pub(crate) fn end_as(status: ExitStatus) -> ExitCode {
    if let Some(signal) = status.signal() {
        forgo_core_file();
        let _ = emulate_default_handler(signal);
    }
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    ExitCode::from(code.and_then(|code| u8::try_from(code).ok()).unwrap_or(1))
}

/// Returns the mask of ignored signals, in which bit 0 stands for signal 1.
fn ignored_signals() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok()).unwrap_or(0)
}
