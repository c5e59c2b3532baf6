//! Finds the command that a compiler wrapper would run, by asking the wrapper to show it.
//!
//! Only the programs in `WRAPPERS` are asked, since any other might ignore the option and run the link. A wrapper that
//! passes `-###` on to one compiler, as Cray's and Spack's do, needs no row: `Tool::named_by` takes it for that compiler.

use std::path::PathBuf;

use bstr::{BString, ByteSlice};
use nvar_formats::archive::base_name;
use nvar_input::{System, Unknown};

use super::launchers::{self, Environment};
use super::{Command, Purpose, Tool};

/// A program that runs a compiler with other arguments than its own.
pub(super) struct Wrapper {
    /// The program's names. As a compiler's, they may have a target in front, and a version or a variant behind.
    names: &'static str,
    protocol: Protocol,
}

/// How a wrapper's command is found.
#[derive(Clone, Copy, PartialEq)]
enum Protocol {
    /// With this option the wrapper prints its command, without quotes.
    Shows {
        option: &'static str,
        /// Whether an argument that has spaces stays one argument when the wrapper runs the command.
        keeps_spaces: bool,
        /// The tool whose options the wrapper takes.
        like: Tool,
    },
    /// `WRAPPER COMPILER CXX COMMAND...` runs the command. But if that is a command of `CXX`, and an argument ends in
    /// this mark, it runs `COMPILER` in the place of `CXX`.
    Redirects { mark: &'static str },
    /// `libtool OPTIONS... COMMAND...` prints the lines of a shell script for `--dry-run`.
    Libtool,
}

static WRAPPERS: [Wrapper; 4] = [
    Wrapper {
        names: "nvcc_wrapper",
        protocol: Protocol::Shows { option: "--show", keeps_spaces: false, like: Tool::Nvcc },
    },
    Wrapper { names: "kokkos_launch_compiler", protocol: Protocol::Redirects { mark: "KOKKOS_DEPENDENCE" } },
    // MPICH and the libraries that derive from it, and Open MPI.
    Wrapper {
        names: "mpicc mpicxx mpic++ mpiCC mpif77 mpif90 mpifort mpigcc mpigxx mpiicx mpiicpx oshcc oshcxx oshc++",
        protocol: Protocol::Shows { option: "-show", keeps_spaces: true, like: Tool::Compiler },
    },
    Wrapper { names: "libtool", protocol: Protocol::Libtool },
];

/// How many wrappers may call each other.
const MAX_CHAIN: usize = 8;
/// While a wrapper prints its command, each white space character of an argument is replaced with a control character.
const SPACES: [(u8, u8); 3] = [(b' ', 0x1c), (b'\t', 0x1d), (b'\n', 0x1e)];

/// A command without its wrappers.
pub(super) struct Unwrapped {
    /// The launchers, from all levels of the chain.
    pub(super) launchers: Vec<BString>,
    pub(super) environment: Environment,
    pub(super) tool: Tool,
    /// The tool and its arguments.
    pub(super) args: Vec<BString>,
    pub(super) has_wrapper: bool,
    pub(super) creates_output_directory: bool,
}

/// Follows a command through its launchers and wrappers to the tool that links.
pub(super) fn unwrap(written: &[BString], system: &dyn System) -> Result<Unwrapped, Unknown> {
    let (mut args, mut launchers, mut creates_output_directory) = (written.to_vec(), Vec::new(), false);
    for depth in 0..=MAX_CHAIN {
        // A shell only runs the wrapper, so it does not belong in front of the wrapper's command.
        launchers.extend(args.drain(..launchers::skip(&args).0).filter(|arg| !launchers::is_shell(arg)));
        let environment = launchers::skip(&launchers).1;
        let program = args.first().or(written.last()).cloned().unwrap_or_default();
        let tool = match args.first().and_then(|program| Wrapper::named_by(program)) {
            None => Tool::named_by(&program).filter(|_| !args.is_empty()).ok_or(Unknown::Program(program))?,
            Some(wrapper) => match (wrapper.inner(&args, &environment, system), wrapper.protocol) {
                (Some(inner), protocol) => {
                    creates_output_directory |= protocol == Protocol::Libtool;
                    args = inner;
                    continue;
                }
                // Whichever compiler such a wrapper runs, it passes `-###` on.
                (None, Protocol::Shows { like: Tool::Compiler, .. }) => Tool::Compiler,
                (None, _) => return Err(Unknown::NoPlan(program)),
            },
        };
        return Ok(Unwrapped { launchers, environment, tool, args, has_wrapper: depth > 0, creates_output_directory });
    }
    Err(Unknown::NoPlan(args.first().cloned().unwrap_or_default()))
}

impl Wrapper {
    pub(super) fn named_by(program: &[u8]) -> Option<&'static Self> {
        // Debian installs `mpicxx.mpich` and `mpicxx.openmpi`.
        let name = Tool::stem(program)?.split_str(".").next()?;
        WRAPPERS.iter().find(|wrapper| wrapper.names.split(' ').any(|own| own.as_bytes() == name))
    }

    /// Returns the tool whose options the wrapper takes, unless its arguments are a complete command.
    pub(super) fn is_like(&self) -> Option<Tool> {
        if let Protocol::Shows { like, .. } = self.protocol { Some(like) } else { None }
    }

    /// Counts the arguments, starting with the wrapper's name, that come before a complete command.
    pub(super) fn count_own_args(&self, args: &[BString]) -> usize {
        match self.protocol {
            Protocol::Shows { .. } => 0,
            Protocol::Redirects { .. } => args.len().min(3),
            Protocol::Libtool => {
                let is_own =
                    |[before, arg]: &&[BString; 2]| arg.starts_with(b"-") || before == "--tag" || before == "--mode";
                1 + args.array_windows().take_while(is_own).count()
            }
        }
    }

    /// Returns the command that `args` runs, or `None` if the wrapper does not tell.
    fn inner(&self, args: &[BString], environment: &Environment, system: &dyn System) -> Option<Vec<BString>> {
        match self.protocol {
            Protocol::Shows { .. } => self.ask(&args[..1], &args[1..], environment, system),
            Protocol::Redirects { mark } => {
                let [_, compiler, cxx, program, rest @ ..] = args else { return None };
                let path = |name| environment.programs(system, name).into_iter().next();
                let is_cxx = program == cxx || path(program).is_some() && path(program) == path(cxx);
                if !is_cxx || !rest.iter().any(|arg| arg.ends_with_str(mark)) {
                    return Some(args[3..].to_vec());
                }
                match Self::named_by(compiler) {
                    // The question goes through this launcher, because that chooses the wrapper's host compiler.
                    Some(wrapper) => wrapper.ask(&args[..4], rest, environment, system),
                    None => Some([std::slice::from_ref(compiler), rest].concat()),
                }
            }
            Protocol::Libtool => {
                // Any command before the link, other than `rm`, writes a file for it, such as a version script.
                let script = dry_run(args, environment, system)?;
                let mut commands = script.iter().filter(|line| !line.starts_with(b"rm "));
                let first = Vec::from_iter(shlex::bytes::split(commands.next()?)?.into_iter().map(BString::from));
                (Command::purpose(&first) != Purpose::Other).then_some(first)
            }
        }
    }

    /// Runs `start`, then the option that shows the command, then `rest`.
    fn ask(
        &self,
        start: &[BString],
        rest: &[BString],
        environment: &Environment,
        system: &dyn System,
    ) -> Option<Vec<BString>> {
        let Protocol::Shows { option, keeps_spaces, .. } = self.protocol else { return None };
        let replace = |arg: &[u8], table: [(u8, u8); 3]| {
            let replacement = |byte| table.iter().find(|&&(from, _)| keeps_spaces && from == byte).map(|&(_, to)| to);
            BString::from_iter(arg.iter().map(|&byte| replacement(byte).unwrap_or(byte)))
        };
        let question =
            start[1..].iter().cloned().chain([option.into()]).chain(rest.iter().map(|arg| replace(arg, SPACES)));
        let program = environment.programs(system, &start[0]).into_iter().next()?;
        let answer = system.probe(&program, &Vec::from_iter(question), &environment.variables(system))?;
        // Warnings may come first, and may start with the wrapper's own name.
        answer.lines().rev().find_map(|line| {
            let args = line.split(u8::is_ascii_whitespace).filter(|arg| !arg.is_empty());
            let args = Vec::from_iter(args.map(|arg| replace(arg, SPACES.map(|(from, to)| (to, from)))));
            let is_warning = args.get(1).is_some_and(|second| second == "-");
            (!is_warning && Command::purpose(&args) != Purpose::Other).then_some(args)
        })
    }
}

/// Returns the lines of the shell script that a command of libtool would run.
fn dry_run(args: &[BString], environment: &Environment, system: &dyn System) -> Option<Vec<BString>> {
    let question = args[1..].iter().filter(|&arg| arg != "--silent" && arg != "--quiet").cloned();
    let question = Vec::from_iter([BString::from("--dry-run")].into_iter().chain(question));
    let program = environment.programs(system, &args[0]).into_iter().next()?;
    let answer = system.probe(&program, &question, &environment.variables(system))?;
    let prefix = [base_name(&args[0]), b": link: "].concat();
    let lines = answer.lines().filter_map(|line| line.strip_prefix(&prefix[..]));
    let lines = Vec::from_iter(lines.map(BString::from));
    (!lines.is_empty() && !answer.contains_str(" error: ")).then_some(lines)
}

/// A command of libtool in link mode. It may write a shared library, an archive and symbolic links at once.
pub struct LibtoolLink<'a> {
    /// libtool's name and its arguments.
    pub args: &'a [BString],
    environment: Environment,
}

impl<'a> LibtoolLink<'a> {
    pub fn of(args: &'a [BString]) -> Option<Self> {
        let (start, environment) = launchers::skip(args);
        let args = &args[start..];
        let wrapper = Wrapper::named_by(args.first()?).filter(|wrapper| wrapper.protocol == Protocol::Libtool)?;
        let links = args[..wrapper.count_own_args(args)].iter().any(|arg| arg == "--mode=link" || arg == "link");
        links.then_some(Self { args, environment })
    }

    pub fn program(&self, system: &dyn System) -> Option<PathBuf> {
        self.environment.programs(system, &self.args[0]).into_iter().next()
    }

    /// Returns the lines of the shell script that this libtool would run for `args`, which start with its name.
    pub fn script_for(&self, args: &[BString], system: &dyn System) -> Option<Vec<BString>> {
        dry_run(args, &self.environment, system)
    }
}
