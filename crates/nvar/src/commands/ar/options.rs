//! Parses GNU ar's command line: key letters, with or without a dash, and then operands.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use bstr::ByteSlice;
use nvar_formats::archive::base_name;

use super::read::name_line;

/// The help text. Build tools search it for `[D]`, `[T]` and `@<file>` to learn what the archiver supports.
pub(crate) const HELP: &str = "\
Create, change and read archives, as GNU ar does

Usage: nvar ar [-]OPERATION[MODIFIERS] [POSITION] [COUNT] ARCHIVE [FILE]...

Operations:
  r    insert files, replacing members of the same name
  q    append files
  d    delete members
  m    move members
  t    list members
  p    print members
  x    extract members
  s    write the symbol index, as ranlib does

Modifiers:
  [c]  do not report that the archive is created
  [s]  write a symbol index (the default)
  [S]  write no symbol index
  [D]  write zero for dates and owners (the default)
  [U]  write the real dates, owners and modes
  [u]  replace only members that are older than their file
  [T]  make a thin archive, which stores only the paths of its members (also --thin)
  [v]  be verbose
  [P]  match and store full paths
  [a]  put members after the one named POSITION; [b] or [i], before it
  [N]  use the COUNTth member with that name
  [o]  keep dates when extracting

Options:
  @<file>         read arguments from <file>
  --output DIR    extract into DIR
  --plugin FILE   ignored; LTO objects are read without a plugin
  --target NAME   ignored; formats are detected from the contents
  -h, --help      print help
  -V, --version   print version

Example:
  nvar ar crs libTrack.a fit.o seed.o
";

/// What a command line asks for.
pub(super) enum Request {
    Help,
    Version,
    Run(Operation, Options),
}

/// The operation that a key letter selects.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Operation {
    Replace,
    Append,
    Delete,
    Move,
    List,
    Print,
    Extract,
    Index,
}

/// The modifiers and operands of a command line.
#[derive(Default)]
pub(super) struct Options {
    pub(super) archive: PathBuf,
    pub(super) files: Vec<PathBuf>,
    pub(super) creates_quietly: bool,
    /// Whether to write a symbol index, if `s` or `S` was given.
    pub(super) index: Option<bool>,
    pub(super) is_dated: bool,
    pub(super) only_newer: bool,
    pub(super) is_thin: bool,
    pub(super) is_verbose: bool,
    pub(super) full_paths: bool,
    pub(super) keeps_dates: bool,
    pub(super) position: Option<Position>,
    /// How many members with the same name to skip (`N`).
    pub(super) skip: usize,
    pub(super) output_directory: PathBuf,
}

/// Where the modifiers `a`, `b` and `i` put members.
pub(super) struct Position {
    pub(super) is_after: bool,
    pub(super) member: OsString,
}

impl Options {
    /// Returns the part of a path that is used as the member's name.
    pub(super) fn member_name<'a>(&self, path: &'a [u8]) -> &'a [u8] {
        if self.full_paths { path } else { base_name(path) }
    }

    /// Adds a line to `log` if `v` was given. The log is printed only after the operation has succeeded.
    pub(super) fn log(&self, log: &mut Vec<u8>, prefix: &str, name: &[u8]) {
        if self.is_verbose {
            log.extend(name_line(prefix, name));
        }
    }
}

pub(super) fn parse(args: &[OsString]) -> Result<Request> {
    let mut options = Options::default();
    let (mut letters, mut operands) = separate(args, &mut options)?;
    let has_key = letters.iter().any(|letter| b"rqdmtpxshV".contains(letter));
    if !has_key || args.first().is_some_and(|first| !first.as_bytes().starts_with(b"-")) {
        letters.splice(0..0, operands.next().unwrap_or_default().as_bytes().iter().copied());
    }
    if letters.contains(&b'h') {
        return Ok(Request::Help);
    } else if letters.contains(&b'V') {
        return Ok(Request::Version);
    }
    let operation = apply(&letters, &mut options)?;

    if let Some(&letter) = letters.iter().rfind(|letter| b"abi".contains(letter)) {
        options.position = Some(Position {
            is_after: letter == b'a',
            member: operands.next().context("a, b and i need a member's name")?,
        });
    }
    if letters.contains(&b'N') {
        ensure!(matches!(operation, Operation::Extract | Operation::Delete), "N is only valid with x and d");
        let count = operands.next().and_then(|count| count.to_str()?.parse::<usize>().ok());
        options.skip = count.and_then(|count| count.checked_sub(1)).context("N needs a positive count")?;
    }
    options.archive = operands.next().context("no archive is given; see `nvar ar --help`")?.into();
    options.files = operands.map(PathBuf::from).collect();
    Ok(Request::Run(operation, options))
}

/// Separates options, which may appear anywhere, from operands. Returns the options' key letters and the operands.
fn separate(args: &[OsString], options: &mut Options) -> Result<(Vec<u8>, std::vec::IntoIter<OsString>)> {
    let (mut letters, mut operands) = (Vec::new(), Vec::new());
    let mut args = args.iter();
    while let Some(arg) = args.next() {
        match arg.as_bytes() {
            b"--" => operands.extend(args.by_ref().cloned()),
            b"--help" => letters.push(b'h'),
            b"--version" => letters.push(b'V'),
            b"--thin" => letters.push(b'T'),
            // This is ignored, as in GNU ar, for makefiles that were written for AIX.
            b"-X32_64" => {}
            [b'-', b'-', long @ ..] => {
                let (name, attached) =
                    long.split_once_str("=").map_or((long, None), |(name, value)| (name, Some(value)));
                ensure!(
                    matches!(name, b"plugin" | b"target" | b"output"),
                    "ar has no option {}; see `nvar ar --help`",
                    arg.display()
                );
                let value = attached.or_else(|| args.next().map(|value| value.as_bytes()));
                let value = value.with_context(|| format!("{} needs a value", arg.display()))?;
                if name == b"output" {
                    options.output_directory = std::ffi::OsStr::from_bytes(value).into();
                }
            }
            [b'-', short @ ..] if !short.is_empty() => letters.extend_from_slice(short),
            _ => operands.push(arg.clone()),
        }
    }
    Ok((letters, operands.into_iter()))
}

fn apply(letters: &[u8], options: &mut Options) -> Result<Operation> {
    let mut operations = Vec::new();
    for &letter in letters {
        match letter {
            b'r' => operations.push(Operation::Replace),
            b'q' => operations.push(Operation::Append),
            b'd' => operations.push(Operation::Delete),
            b'm' => operations.push(Operation::Move),
            b't' => operations.push(Operation::List),
            b'p' => operations.push(Operation::Print),
            b'x' => operations.push(Operation::Extract),
            b'c' => options.creates_quietly = true,
            b's' | b'S' => options.index = Some(letter == b's'),
            b'D' | b'U' => options.is_dated = letter == b'U',
            b'u' => options.only_newer = true,
            b'T' => options.is_thin = true,
            b'v' => options.is_verbose = true,
            b'P' => options.full_paths = true,
            b'o' => options.keeps_dates = true,
            b'a' | b'b' | b'i' | b'N' => {}
            _ => bail!("ar's key letter `{}` is not supported; see `nvar ar --help`", letter.escape_ascii()),
        }
    }
    let operation = match (&operations[..], options.index) {
        // These two cases follow GNU ar: `qs` and `qS` replace members, and `ts` lists nothing.
        ([Operation::Append], Some(_)) => Operation::Replace,
        ([] | [Operation::List], Some(true)) => Operation::Index,
        ([operation], _) => *operation,
        ([], _) => bail!("no operation is given; see `nvar ar --help`"),
        _ => bail!("two operations are given"),
    };
    if options.only_newer && operation != Operation::Index {
        ensure!(operation == Operation::Replace, "u is only valid with r");
        ensure!(options.is_dated || !letters.contains(&b'D'), "u cannot be combined with D, which stores no dates");
    }
    Ok(operation)
}
