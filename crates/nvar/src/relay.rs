//! Passes the output of `nvar run`'s command on as it comes, and keeps a copy for the diagnosis.
//!
//! The command must not notice. Where nvar's stream is a terminal, the command gets a pseudoterminal, so that it still
//! prints colours. Where both streams are one file, they stay one, so that their lines keep their order.

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, PipeWriter, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::process::{Command, Stdio};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{FileType, Mode, OFlags, fstat, open};
use rustix::io::Errno;
use rustix::pty::{OpenptFlags, openpt, ptsname, unlockpt};
use rustix::termios::{OptionalActions, OutputModes, tcgetattr, tcgetwinsize, tcsetattr, tcsetwinsize};

/// How much of the output is kept. The first errors are the ones that matter.
const MAX_KEPT: usize = 64 << 20;
/// Once the command has ended, a process that it has left behind gets this long to close the streams.
const GRACE: Duration = Duration::from_millis(10);

/// The copying of a command's output, in a thread of its own.
pub(crate) struct Relay {
    /// The command's ends of its standard output and standard error. A stream without one is nvar's own.
    ends: [Option<OwnedFd>; 2],
    /// Closing this tells the thread that the command has ended.
    running: PipeWriter,
    thread: JoinHandle<Vec<u8>>,
}

/// Output that comes from the command and goes to one of nvar's streams.
struct Channel {
    from: File,
    to: OwnedFd,
}

impl Relay {
    pub(crate) fn start() -> io::Result<Self> {
        let (stdout, stderr) = (io::stdout(), io::stderr());
        let (of_stdout, of_stderr) = (fstat(&stdout)?, fstat(&stderr)?);
        let (errors, error_end) = Channel::open(stderr.as_fd())?;
        let mut channels = vec![errors];
        let output_end = if (of_stdout.st_dev, of_stdout.st_ino) == (of_stderr.st_dev, of_stderr.st_ino) {
            Some(error_end.try_clone()?)
        } else if FileType::from_raw_mode(of_stdout.st_mode) == FileType::RegularFile {
            // The command may seek in such a file, as a linker does for `-o /dev/stdout`.
            None
        } else {
            let (output, end) = Channel::open(stdout.as_fd())?;
            channels.push(output);
            Some(end)
        };
        let (ended, running) = io::pipe()?;
        let thread = std::thread::Builder::new().spawn(move || copy(channels, ended.as_fd()))?;
        Ok(Self { ends: [output_end, Some(error_end)], running, thread })
    }

    pub(crate) fn connect(&self, command: &mut Command) -> io::Result<()> {
        let [stdout, stderr] = self.ends.each_ref().map(|end| end.as_ref().map(OwnedFd::try_clone).transpose());
        command.stdout(stdout?.map_or_else(Stdio::inherit, Stdio::from));
        command.stderr(stderr?.map_or_else(Stdio::inherit, Stdio::from));
        Ok(())
    }

    /// Passes on the rest, once the command has ended. Returns what it has printed.
    pub(crate) fn finish(self) -> Vec<u8> {
        drop(self.ends);
        drop(self.running);
        self.thread.join().unwrap_or_default()
    }
}

impl Channel {
    /// Returns a channel to `stream`, and the end that the command writes to.
    fn open(stream: BorrowedFd) -> io::Result<(Self, OwnedFd)> {
        let (from, end) = if stream.is_terminal() {
            pseudoterminal_like(stream)?
        } else {
            io::pipe().map(|(reader, writer)| (reader.into(), writer.into()))?
        };
        Ok((Self { from: from.into(), to: stream.try_clone_to_owned()? }, end))
    }

    /// Passes on what there is to read. Returns `false` at the end, or if nvar's stream is closed. The command then gets
    /// the SIGPIPE that it would have got without nvar.
    fn pass_on(&mut self, buffer: &mut [u8], kept: &mut Vec<u8>) -> bool {
        let mut rest = match self.from.read(buffer) {
            Ok(count @ 1..) => &buffer[..count],
            // A pseudoterminal ends with an error, and a pipe with no bytes.
            other => return other.is_err_and(|error| error.kind() == ErrorKind::Interrupted),
        };
        kept.extend(rest.iter().take(MAX_KEPT - kept.len()));
        while !rest.is_empty() {
            match rustix::io::write(&self.to, rest) {
                Ok(count) => rest = &rest[count..],
                Err(Errno::AGAIN | Errno::INTR) => drop(poll(&mut [PollFd::new(&self.to, PollFlags::OUT)], None)),
                Err(_) => return false,
            }
        }
        true
    }
}

fn pseudoterminal_like(terminal: BorrowedFd) -> io::Result<(OwnedFd, OwnedFd)> {
    let controller = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?;
    unlockpt(&controller)?;
    let end = open(ptsname(&controller, Vec::new())?, OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty())?;
    // The real terminal translates newlines, so this one must not.
    let mut settings = tcgetattr(terminal)?;
    settings.output_modes.remove(OutputModes::OPOST);
    tcsetattr(&end, OptionalActions::Now, &settings)?;
    tcsetwinsize(&end, tcgetwinsize(terminal)?)?;
    Ok((controller, end))
}

/// Copies until the channels end. If a process that outlives the command keeps one open, as the server of a compiler
/// cache does, `cat` takes over, so that nvar neither waits for that process nor loses its output.
fn copy(mut channels: Vec<Channel>, ended: BorrowedFd) -> Vec<u8> {
    let (mut kept, mut buffer, mut deadline) = (Vec::new(), vec![0; 64 << 10], None::<Instant>);
    // What the command itself wrote fits a pipe's buffer, which a few reads empty even after the deadline.
    let mut late_reads = 0..16;
    while !channels.is_empty() {
        let sources = channels.iter().map(|channel| channel.from.as_fd()).chain(deadline.is_none().then_some(ended));
        let mut sources = Vec::from_iter(sources.map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN)));
        let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        match poll(&mut sources, left.and_then(|left| Timespec::try_from(left).ok()).as_ref()) {
            Err(Errno::INTR) => continue,
            Ok(1..) if left != Some(Duration::ZERO) || late_reads.next().is_some() => {}
            _ => break,
        }
        let is_ready = Vec::from_iter(sources.iter().map(|source| !source.revents().is_empty()));
        let mut is_ready = is_ready.into_iter();
        channels.retain_mut(|channel| is_ready.next() != Some(true) || channel.pass_on(&mut buffer, &mut kept));
        if is_ready.next() == Some(true) {
            deadline = Some(Instant::now() + GRACE);
        }
    }
    for Channel { from, to } in channels {
        let _ = Command::new("/bin/cat").stdin(from).stdout(to).stderr(Stdio::null()).spawn();
    }
    kept
}
