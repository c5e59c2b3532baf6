//! Finds the files among the arguments of a link, without knowing its program.

use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};
use nvar_check::log::LinkFiles;
use nvar_formats::IndexSet;
use nvar_formats::archive::base_name;
use nvar_formats::cuda::Target;
use nvar_input::{Dialect, FileSystem, LibraryPath, ResponseFiles, System, as_path, library_file_names};
use nvar_link::{Command, Purpose, Tool};

use crate::freshness::is_compile_option;
use crate::names::{is_library, is_object};
use crate::operation::is_file_tool;

/// The parts of a link's arguments. `-Wl,A,B` and `-Xlinker=A` have several.
struct Words<'a>(Vec<&'a [u8]>);

impl<'a> Words<'a> {
    fn of(args: &'a [BString]) -> Self {
        let parts = |arg: &'a BString| arg.split(|byte| arg.starts_with(b"-") && b",=".contains(byte));
        Self(args.iter().flat_map(parts).collect())
    }

    /// Returns the value of the word at `position`, if that is this one-letter option.
    fn value(&self, position: usize, option: &str) -> Option<&'a [u8]> {
        match self.0[position].strip_prefix(option.as_bytes())? {
            [] => self.0.get(position + 1).copied(),
            attached => Some(attached),
        }
    }

    fn values(&self, option: &str) -> IndexSet<&'a [u8]> {
        (0..self.0.len()).filter_map(|position| self.value(position, option)).collect()
    }

    fn directories(&self) -> Vec<PathBuf> {
        self.values("-L").into_iter().map(|name| as_path(name).to_owned()).collect()
    }
}

/// Returns the paths that a link may open, directly or through `-l`, among those whose file names `is_wanted` accepts.
pub(crate) fn candidates(args: &[BString], files: &dyn FileSystem, is_wanted: impl Fn(&Path) -> bool) -> Vec<PathBuf> {
    let words = Words::of(args);
    let directories = words.directories();
    let path = LibraryPath::new(files, &directories);
    let names = words.values("-l").into_iter().flat_map(|name| library_file_names(name, &["so", "a"]));
    let by_flag = names.filter(|name| is_wanted(as_path(name))).flat_map(|name| path.possible(vec![name]));
    let by_path = words.0.iter().filter(|word| !word.starts_with(b"-") && is_wanted(as_path(base_name(word))));
    by_flag.chain(by_path.map(|word| as_path(word).to_owned())).collect()
}

/// Returns the arguments that a command passes on to its tool, with its response files expanded.
pub(crate) fn expanded(args: &[BString], system: &dyn System) -> Vec<BString> {
    let args = Command::read(args, system).map_or_else(|_| args.to_vec(), |command| command.tool_args());
    let mut response_files = ResponseFiles::default();
    let expand = |(position, arg): (usize, &BString)| {
        let is_named = args[..position].last().is_some_and(|before| before == "--options-file" || before == "-optf");
        let name = arg.strip_prefix(b"@").or(arg.strip_prefix(b"--options-file=")).or(is_named.then_some(arg));
        let contents = name.and_then(|name| response_files.read(Dialect::Gnu, || system.read(as_path(name))).ok());
        contents.unwrap_or_else(|| vec![arg.clone()])
    };
    args.iter().enumerate().flat_map(expand).collect()
}

/// Returns the files that exist among the `expanded` arguments of a link.
pub(crate) fn existing(args: &[BString], system: &dyn System) -> LinkFiles {
    let (words, output) = (Words::of(args), Command::named_output(args));
    let directories = words.directories();
    let path = LibraryPath::new(system, &directories);
    let exists = |path: &PathBuf| system.identity(path).is_ok();
    let sources = IndexSet::<&[u8]>::from_iter(Command::sources(args).map(|name| name.as_bytes()));
    let input = |position: usize| match (words.0[position], words.value(position, "-l")) {
        (_, Some(library)) => path.find(library, &["so", "a"]),
        (word, _) if Some(word) != output && (is_object(word) || is_library(word) || sources.contains(word)) => {
            Some(as_path(word).to_owned()).filter(exists)
        }
        _ => None,
    };
    let target = |word: &&[u8]| Target::parse(word.to_str().ok()?.trim_matches(['[', ']', '"'])).map(Into::into);
    let targets = IndexSet::from_iter(words.0.iter().filter_map(target));
    let inputs = (0..words.0.len()).filter_map(input).collect();
    let sources = sources.iter().map(|name| as_path(name).to_owned()).filter(exists).collect();
    LinkFiles {
        inputs,
        targets: Vec::from_iter(targets),
        directories,
        sources,
        output: output.map(|name| as_path(name).to_owned()),
    }
}

/// Whether a command may link, even if nvar does not know its program. This opens no file.
pub fn may_link(args: &[BString]) -> bool {
    match Command::after_launchers(args) {
        [] => false,
        [program, ..] if Tool::named_by(program).is_some() => Command::purpose(args) != Purpose::Other,
        [program, rest @ ..] => {
            let builds =
                matches!(base_name(program), b"make" | b"gmake" | b"ninja") || rest.iter().any(|arg| arg == "--build");
            let compiles = rest.iter().any(|arg| is_compile_option(arg)) && Command::sources(rest).next().is_some();
            builds || !is_file_tool(program) && !compiles
        }
    }
}
