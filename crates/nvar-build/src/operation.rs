//! Works out what one shell command does to the files of a build.

use std::path::PathBuf;

use bstr::{BString, ByteSlice};
use nvar_formats::archive::base_name;
use nvar_input::{Dialect, FileSystem, ResponseFiles, as_path, max_args_in};
use nvar_link::{Command, Purpose, Tool};

use crate::budget::Budget;
use crate::freshness::is_compile_option;
use crate::names::{is_binary, is_library, is_link_input, is_object};
use crate::overlay::{View, resolve};
use crate::rules::shell::ShellCommand;
use crate::step::{Action, Addition, Link};

/// The programs that change nothing that a link depends on, and the parts of compilers that a verbose log shows.
const HARMLESS: &str = "\
    : [ test true false exit set export unset trap source . echo printf cat ls touch chmod chown ranlib nm size objdump \
    readelf cuobjdump nvdisasm ldd file make gmake ninja ctest sed awk grep sort tee head tail tr wc cmp diff which \
    find dirname basename sleep date sync patchelf chrpath dwz as cc1 cc1plus collect2 lto1 ptxas cicc fatbinary";
/// The programs other than compilers and linkers whose effect on the files is modelled.
const FILE_TOOLS: &str = "ar objcopy strip cp mv ln install rm mkdir cmake nvar";
/// The options of objcopy and strip that leave the global symbols and the GPU code as they are.
const ONLY_STRIPS: &str = "\
    -g -S -x -X -p -D --strip-debug --strip-unneeded --discard-all --discard-locals --preserve-dates \
    --enable-deterministic-archives --compress-debug-sections --decompress-debug-sections --add-gnu-debuglink";

/// One thing that a command does. The paths are resolved.
pub(crate) enum Operation {
    Step {
        output: PathBuf,
        inputs: Vec<PathBuf>,
        action: Action,
    },
    Compile(PathBuf),
    WriteText(PathBuf, Vec<u8>),
    Symlink {
        link: PathBuf,
        target: PathBuf,
    },
    Remove(PathBuf),
    MakeDirectory(PathBuf),
    /// A program that nvar does not know, or that it cannot follow, gets these arguments. It may write anything.
    Unknown(Vec<PathBuf>),
}

/// Reads one command.
pub(crate) struct CommandReader<'a> {
    pub(crate) command: &'a ShellCommand,
    /// The files as the command sees them.
    pub(crate) files: &'a View<'a>,
    /// Whether the build tool says that the command belongs to a link, whatever its program is called.
    pub(crate) is_declared_link: bool,
    pub(crate) budget: &'a Budget,
}

impl CommandReader<'_> {
    pub(crate) fn operations(&self) -> Result<Vec<Operation>, &'static str> {
        let (unknown_launcher, args) = self.split_launcher();
        let (program, rest) = match args {
            [] => return Ok(Vec::new()),
            [nvar, tool, rest @ ..] if base_name(nvar) == b"nvar" => (&tool[..], rest),
            [cmake, option, tool, rest @ ..] if base_name(cmake) == b"cmake" && option == "-E" => (&tool[..], rest),
            [program, rest @ ..] => (base_name(program), rest),
        };
        self.budget.spend_on_args(args.len())?;
        let mut operations = match short_name(program) {
            b"mkdir" | b"make_directory" => {
                Some(operands(rest).map(|name| Operation::MakeDirectory(self.path(name))).collect())
            }
            _ if let Some(step) = self.wrapping_of_device_links(program, args) => Some(vec![step]),
            _ if args.iter().any(|arg| is_compile_option(arg)) && Command::sources(rest).next().is_some() => {
                Some(self.compilation(args))
            }
            _ if Tool::named_by(program).is_some() => self.of_driver(unknown_launcher, args)?,
            b"echo" if self.command.is_literal => self.echo(rest),
            name if is_among(HARMLESS, name) => Some(Vec::new()),
            _ if !self.command.is_literal => None,
            b"ar" => archiving(&self.expand_response_files(rest)?).map(|found| self.archive(found)),
            b"extract" if let [option, archive, objects @ ..] = &self.expand_response_files(rest)?[..] => {
                let is_plain = option == "--archive" && operands(objects).count() == objects.len();
                is_plain.then(|| vec![self.step(archive, objects, Action::DeviceArchive)])
            }
            name @ (b"objcopy" | b"strip") => self.objcopy(rest, name == b"strip"),
            name => self.file_tool(name, rest),
        }
        .unwrap_or_else(|| self.unknown(args));
        if let Some((file, _)) = &self.command.redirection
            && !operations.iter().any(|operation| matches!(operation, Operation::WriteText(..)))
            && !file.starts_with(b"/dev/")
        {
            operations.push(self.step(file, &[], Action::Unmodelled));
        }
        Ok(operations)
    }

    /// Returns an unknown launcher, and the arguments from the tool on. Such a launcher may have the name of a compiler
    /// among its own arguments, so the tool is the last of the programs in a row.
    fn split_launcher(&self) -> (Option<&BString>, &[BString]) {
        let args = Command::after_launchers(&self.command.args);
        let is_program = |arg: &BString| {
            let is_file_tool = matches!(short_name(base_name(arg)), b"ar" | b"ranlib" | b"cmake" | b"nvar");
            !arg.starts_with(b"-") && (is_file_tool || Tool::named_by(arg).is_some())
        };
        match args.iter().position(is_program) {
            Some(first @ 1..) if self.is_declared_link && !is_file_tool(&args[0]) => {
                let last = first + args[first + 1..].iter().take_while(|arg| is_program(arg)).count();
                (args.first(), &args[last..])
            }
            _ => (None, args),
        }
    }

    fn path(&self, name: &[u8]) -> PathBuf {
        resolve(self.files, &self.command.directory.join(as_path(name)))
    }

    fn step(&self, output: &[u8], inputs: &[BString], action: Action) -> Operation {
        let inputs = inputs.iter().map(|input| self.path(input)).collect();
        Operation::Step { output: self.path(output), inputs, action }
    }

    /// Without `-o`, each object has the name of its source, and goes to the working directory.
    fn compilation(&self, args: &[BString]) -> Vec<Operation> {
        if let Some(output) = Command::named_output(args) {
            return vec![Operation::Compile(self.path(output))];
        }
        let object = |source: &BString| Operation::Compile(self.path(base_name(source)).with_extension("o"));
        Command::sources(args).map(object).collect()
    }

    /// Reads the two steps that follow nvlink if the build runs that itself. The second includes the first's header.
    fn wrapping_of_device_links(&self, program: &[u8], args: &[BString]) -> Option<Operation> {
        let value = |option: &str| args.iter().find_map(|arg| arg.strip_prefix(option.as_bytes()));
        let (output, inputs) = if program == b"fatbinary" && args.iter().any(|arg| arg == "-link" || arg == "--link") {
            let cubins = args.iter().filter_map(|arg| Some(arg.split_once_str(",file=")?.1.into()));
            (value("--embedded-fatbin=")?, cubins.collect())
        } else {
            let by_macro = value("-DFATBINFILE=").or_else(|| value("FATBINFILE="));
            let header = match by_macro {
                Some(header) => header.trim_with(|letter| letter == '"').into(),
                None => args.iter().find_map(|arg| header_of_bazel_stub(arg))?,
            };
            (Command::named_output(args)?, vec![header])
        };
        self.command.is_literal.then(|| self.step(output, &inputs, Action::WrapDeviceLinks))
    }

    /// Reads a command of a compiler driver or a linker, other than a compilation.
    fn of_driver(
        &self,
        unknown_launcher: Option<&BString>,
        args: &[BString],
    ) -> Result<Option<Vec<Operation>>, &'static str> {
        // A log has lines such as `nvlink error : ...` and `gcc version 12`.
        if args
            .get(1)
            .is_some_and(|word| matches!(&word[..], b"error" | b"warning" | b"fatal" | b"info" | b"version" | b"-"))
        {
            return Ok(Some(Vec::new()));
        }
        let args = self.expand_response_files(args)?;
        let has = |options: [&str; 2]| args.iter().any(|arg| options.iter().any(|option| arg == option));
        let output = Command::named_output(&args);
        if has(["-lib", "--lib"]) {
            let members = Vec::from_iter(
                args.array_windows()
                    .filter(|[before, arg]| is_object(arg) && before != "-o")
                    .map(|[_, arg]| arg.clone()),
            );
            let only_archives = self.command.is_literal
                && !has(["-dlink", "--device-link"])
                && Command::sources(&args).next().is_none();
            let addition = Addition { count: members.len(), replaces: true, is_thin: false };
            return Ok(output
                .filter(|_| only_archives)
                .map(|output| vec![self.step(output, &members, Action::Archive(vec![addition]))]));
        }
        if Command::purpose(&args) == Purpose::Other {
            let compiles = output.is_some_and(is_link_input) || args.iter().any(|arg| is_compile_option(arg));
            return Ok(Some(if compiles { self.compilation(&args) } else { Vec::new() }));
        }
        let default: &[u8] = if has(["-dlink", "--device-link"]) { b"a_dlink.o" } else { b"a.out" };
        let output = self.path(output.unwrap_or(default));
        let action = match unknown_launcher {
            _ if !self.command.is_literal => Action::UnknownLink(args[0].clone()),
            Some(launcher) => {
                Action::Link(Link { command: args.clone(), args, unknown_launcher: Some(launcher.clone()) })
            }
            None => Action::Link(Link { command: self.command.args.clone(), args, unknown_launcher: None }),
        };
        Ok(Some(vec![Operation::Step { output, inputs: Vec::new(), action }]))
    }

    fn archive(&self, (archive, members, addition): (&BString, &[BString], Option<Addition>)) -> Vec<Operation> {
        Vec::from_iter(addition.map(|addition| self.step(archive, members, Action::Archive(vec![addition]))))
    }

    /// `echo WORDS >FILE` is how Makefiles write response files and lists of objects.
    fn echo(&self, words: &[BString]) -> Option<Vec<Operation>> {
        let Some((file, appends)) = &self.command.redirection else { return Some(Vec::new()) };
        let path = self.path(file);
        let is_plain = !words.iter().any(|word| word.contains(&b'\\'))
            && words.first().is_none_or(|first| first != "-n" && first != "-e");
        let start = if *appends { self.files.read(&path).ok().map(|text| text.to_vec()) } else { Some(Vec::new()) };
        let text = start.filter(|start| is_plain && self.budget.spend_on_text(start).is_ok());
        Some(Vec::from_iter(
            text.map(|start| Operation::WriteText(path, [start, bstr::join(" ", words), vec![b'\n']].concat())),
        ))
    }

    /// Reads a command of objcopy or strip.
    fn objcopy(&self, args: &[BString], is_strip: bool) -> Option<Vec<Operation>> {
        let (mut patterns, mut files, mut output, mut only_strips) = (Vec::new(), Vec::new(), None, true);
        let mut rest = args.iter();
        while let Some(arg) = rest.next() {
            match &arg[..] {
                b"-j" | b"--only-section" => patterns.push(rest.next()?.to_string()),
                _ if let Some(pattern) = arg.strip_prefix(b"--only-section=").or(arg.strip_prefix(b"-j")) => {
                    patterns.push(pattern.as_bstr().to_string())
                }
                b"-o" if is_strip => output = Some(rest.next()?),
                [b'-', ..] => only_strips &= is_among(ONLY_STRIPS, arg.split_str("=").next()?),
                _ => files.push(arg),
            }
        }
        // Without an option, strip removes all the symbols of an object.
        only_strips &= !is_strip || args.iter().any(|arg| arg.starts_with(b"-") && arg != "-o");
        let pairs = match (&files[..], is_strip) {
            (_, true) => Vec::from_iter(files.iter().map(|&file| (file, output.unwrap_or(file)))),
            (&[.., input, output], _) if only_strips || is_link_input(input) || self.is_output(input) => {
                vec![(input, output)]
            }
            (&[.., file], _) => vec![(file, file)],
            ([], _) => return None,
        };
        let operation = |(input, output): (&BString, &BString)| {
            // What a linked file exports is in its dynamic symbol table, which neither tool changes.
            let is_linked =
                !is_object(input) && !input.ends_with(b".a") && !args.iter().any(|arg| arg == "--only-keep-debug");
            let action = match (only_strips, patterns.is_empty()) {
                (true, false) => Action::KeepSections(patterns.clone()),
                (_, true) if (only_strips || is_linked) && input == output => return None,
                (_, true) if only_strips || is_linked && !is_object(output) => Action::Copy { is_move: false },
                _ => Action::Unmodelled,
            };
            Some(self.step(output, std::slice::from_ref(input), action))
        };
        Some(pairs.into_iter().filter_map(operation).collect())
    }

    fn is_output(&self, name: &[u8]) -> bool {
        self.files.maker(as_path(name)).is_some()
    }

    /// Reads a command that copies, links or removes files, in the words of coreutils or of `cmake -E`.
    fn file_tool(&self, name: &[u8], args: &[BString]) -> Option<Vec<Operation>> {
        let has_letter =
            |letter| args.iter().any(|arg| !arg.starts_with(b"--") && arg.starts_with(b"-") && arg.contains(&letter));
        let (mut names, mut directory, mut rest) = (Vec::new(), None, args.iter());
        while let Some(arg) = rest.next() {
            match &arg[..] {
                b"-t" => directory = rest.next(),
                b"-m" | b"-o" | b"-g" if name == b"install" => drop(rest.next()),
                [b'-', ..] => {}
                _ => names.push(arg),
            }
        }
        let (is_move, is_symbolic) = match name {
            b"rm" | b"remove" => return Some(names.iter().map(|name| Operation::Remove(self.path(name))).collect()),
            b"install" if has_letter(b'd') => {
                return Some(names.iter().map(|name| Operation::MakeDirectory(self.path(name))).collect());
            }
            b"cmake_symlink_library" | b"cmake_symlink_executable" => {
                let (file, links) = names.split_first()?;
                let symlink = |link: &&BString| Operation::Symlink {
                    link: self.path(link),
                    target: as_path(base_name(file)).into(),
                };
                return Some(links.iter().filter(|link| *link != file).map(symlink).collect());
            }
            // The other commands of CMake print, or write stamps and lists of headers.
            b"cmake"
            | b"cmake_echo_color"
            | b"cmake_depends"
            | b"cmake_progress_start"
            | b"cmake_transform_depfile"
            | b"touch_nocreate" => {
                return Some(Vec::new());
            }
            b"cp" | b"install" | b"copy" | b"copy_if_different" | b"create_hardlink" => (false, false),
            b"mv" | b"rename" => (true, false),
            b"ln" => (false, has_letter(b's') && !has_letter(b'r')),
            b"create_symlink" => (false, true),
            _ => return None,
        };
        let here = BString::from(".");
        let destination = if directory.is_some() {
            directory
        } else if names.len() == 1 {
            Some(&here)
        } else {
            names.pop()
        }?;
        let is_into_directory =
            names.len() > 1 || destination.ends_with(b"/") || self.files.is_directory(as_path(destination));
        let mut operations = Vec::new();
        for source in names {
            let output = if is_into_directory {
                [destination, &b"/"[..], base_name(source)].concat()
            } else {
                destination.to_vec()
            };
            if self.files.is_directory(as_path(source)) {
                return None;
            } else if !is_link_input(source) && !is_link_input(&output) && !self.is_output(source) && !is_binary(source)
            {
                continue;
            } else if is_symbolic {
                operations.push(Operation::Symlink { link: self.path(&output), target: as_path(source).into() });
                continue;
            }
            operations.push(self.step(&output, std::slice::from_ref(source), Action::Copy { is_move }));
            operations.extend(is_move.then(|| Operation::Remove(self.path(source))));
        }
        Some(operations)
    }

    /// Guesses the output of any other command, and whether it is a link.
    fn unknown(&self, args: &[BString]) -> Vec<Operation> {
        let (program, named) = (&args[0], Command::named_output(args));
        let files = || operands(&args[1..]).filter(|&arg| Some(&arg[..]) != named);
        let is_driver =
            ["cc", "cxx", "++", "CC", "fort", "f90", "ftn"].iter().any(|ending| program.ends_with_str(ending));
        let writes_files_only = is_file_tool(program);
        let may_link =
            !writes_files_only && (files().any(|file| is_object(file)) || is_driver && named.is_some_and(is_binary));
        let is_new = |file: &&BString| !self.is_output(file);
        let outputs = match named {
            Some(output) => vec![output],
            None if short_name(base_name(program)) == b"ar" => {
                Vec::from_iter(files().find(|file| is_library(file)).map(|file| &file[..]))
            }
            None => files()
                .filter(is_new)
                .filter(|file| is_library(file) || may_link && is_binary(file))
                .map(|file| &file[..])
                .collect(),
        };
        let last_object = || files().rfind(|file| is_object(file) && may_link).map(|file| vec![&file[..]]);
        let outputs = if outputs.is_empty() { last_object().unwrap_or_default() } else { outputs };
        let step = |(position, output)| {
            let action =
                if may_link && position == 0 { Action::UnknownLink(program.clone()) } else { Action::Unmodelled };
            self.step(output, &[], action)
        };
        let mut operations = Vec::from_iter(outputs.into_iter().enumerate().map(step));
        if operations.is_empty() && self.command.redirection.is_none() && !writes_files_only
            || matches!(base_name(program), b"cp" | b"mv" | b"ln")
        {
            operations.push(Operation::Unknown(files().map(|file| self.path(file)).collect()));
        }
        operations
    }

    /// Expands the response files among `args`. One level is enough, since build tools do not nest them.
    fn expand_response_files(&self, args: &[BString]) -> Result<Vec<BString>, &'static str> {
        let (mut all, mut response_files, mut rest) = (Vec::new(), ResponseFiles::default(), args.iter());
        while let Some(arg) = rest.next() {
            let (name, dialect) = match (arg.strip_prefix(b"@"), arg.strip_prefix(b"--options-file=")) {
                (Some(name), _) => (name, Dialect::Gnu),
                (_, Some(name)) => (name, Dialect::Nvidia),
                _ if (arg == "--options-file" || arg == "-optf")
                    && let Some(name) = rest.next() =>
                {
                    (&name[..], Dialect::Nvidia)
                }
                _ => {
                    all.push(arg.clone());
                    continue;
                }
            };
            let unread = || {
                vec![[if let Dialect::Gnu = dialect { &b"@"[..] } else { b"--options-file=" }, name].concat().into()]
            };
            let Ok(text) = self.files.read(as_path(name)) else {
                all.extend(unread());
                continue;
            };
            self.budget.spend_on_text(&text)?;
            self.budget.spend_on_args(max_args_in(&text))?;
            // A file that exceeds the limits of one command is left for the check of the link to report.
            all.extend(response_files.read(dialect, || Ok(text)).unwrap_or_else(|_| unread()));
        }
        Ok(all)
    }
}

/// Whether a program is known to link nothing.
pub(crate) fn is_file_tool(program: &[u8]) -> bool {
    [FILE_TOOLS, HARMLESS].iter().any(|names| is_among(names, short_name(base_name(program))))
}

fn is_among(names: &str, name: &[u8]) -> bool {
    names.split_whitespace().any(|listed| listed.as_bytes() == name)
}

/// Returns the name of a tool of binutils without its prefix and its version, so `ar` for `x86_64-linux-gnu-gcc-ar-12`.
fn short_name(name: &[u8]) -> &[u8] {
    name.split_str("-").find(|part| matches!(*part, b"ar" | b"ranlib" | b"objcopy" | b"strip" | b"nm")).unwrap_or(name)
}

fn operands(args: &[BString]) -> impl DoubleEndedIterator<Item = &BString> {
    args.iter().filter(|arg| !arg.starts_with(b"-"))
}

/// Splits the arguments of `ar` into the archive, the members, and how those are added, unless the command only reads or
/// indexes the archive. Returns `None` for anything else, such as a deletion.
fn archiving(mut args: &[BString]) -> Option<(&BString, &[BString], Option<Addition>)> {
    let mut letters = Vec::new();
    while let [option, rest @ ..] = args {
        match &option[..] {
            b"--plugin" => args = rest.get(1..)?,
            b"--thin" => (letters, args) = ([&letters[..], b"T"].concat(), rest),
            [b'-', b'-', ..] => args = rest,
            [b'-', more @ ..] => (letters, args) = ([&letters[..], more].concat(), rest),
            key if !letters.iter().any(|letter| b"qrtpsdmx".contains(letter)) => {
                (letters, args) = ([&letters[..], key].concat(), rest)
            }
            _ => break,
        }
    }
    let (archive, members) = args.split_first()?;
    if !letters.iter().all(|letter| b"qrtpcsuvDUTP".contains(letter))
        || operands(members).count() < members.len()
        || members.iter().any(|name| name.starts_with(b"@"))
    {
        return None;
    }
    let addition =
        Addition { count: members.len(), replaces: letters.contains(&b'r'), is_thin: letters.contains(&b'T') };
    Some((archive, members, letters.iter().any(|letter| b"qr".contains(letter)).then_some(addition)))
}

/// Bazel's rules_cuda copies `link.stub` to `_dlink/NAME/NAME.cu`, and has that include `NAME_fatbin.h` beside it.
fn header_of_bazel_stub(source: &[u8]) -> Option<BString> {
    let stem = source.strip_suffix(b".cu")?;
    let mut parts = stem.rsplit_str("/");
    let is_stub = parts.next() == parts.next() && matches!(parts.next()?, b"_dlink" | b"_dlink_pic");
    is_stub.then(|| [stem, b"_fatbin.h"].concat().into())
}
