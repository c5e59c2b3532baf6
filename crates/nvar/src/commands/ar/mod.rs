//! `nvar ar`: GNU's `ar`, byte for byte in deterministic mode.

mod change;
mod options;
mod read;
mod stored;
mod write;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;

pub(crate) use self::options::HELP;
use self::options::{Operation, Options, Request};
use self::stored::StoredArchive;
use crate::staged_file::StagedFile;

pub(crate) fn run(words: &[OsString]) -> Result<()> {
    match options::parse(words)? {
        Request::Help => Ok(io::stdout().write_all(HELP.as_bytes())?),
        Request::Version => Ok(writeln!(io::stdout(), "nvar-ar {}", env!("CARGO_PKG_VERSION"))?),
        Request::Run(operation, options) => match operation {
            Operation::Replace | Operation::Append => change::insert(&options, operation == Operation::Replace),
            Operation::Delete => change::delete(&options),
            Operation::Move => change::move_members(&options),
            Operation::List => read::list(&options),
            Operation::Print => read::print(&options),
            Operation::Extract => read::extract(&options),
            Operation::Index => stage_index(&options)?.commit(),
        },
    }
}

pub(crate) fn write_indexes(archives: &[PathBuf], is_dated: bool) -> Result<()> {
    let stage = |archive: &PathBuf| stage_index(&Options { archive: archive.clone(), is_dated, ..Options::default() });
    archives.iter().map(stage).collect::<Result<Vec<_>>>()?.into_iter().try_for_each(StagedFile::commit)
}

fn stage_index(options: &Options) -> Result<StagedFile> {
    let archive = StoredArchive::open(&options.archive)?;
    write::stage(options, archive.is_thin, &archive.members)
}
