//! `nvar ar`: GNU's `ar`, byte for byte in deterministic mode.

mod change;
mod options;
mod read;
mod stored;
mod write;

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;

pub(crate) use self::options::HELP;
use self::options::{Operation, Options, Request};
use self::stored::StoredArchive;
use crate::output::in_turn;
use crate::stdout;

pub(crate) fn run(words: &[OsString]) -> Result<()> {
    match options::parse(words)? {
        Request::Help => stdout::text(HELP),
        Request::Version => stdout::text(concat!("nvar-ar ", env!("CARGO_PKG_VERSION"), "\n")),
        Request::Run(operation, options) => match operation {
            Operation::Replace | Operation::Append => change::insert(&options, operation == Operation::Replace),
            Operation::Delete => change::delete(&options),
            Operation::Move => change::move_members(&options),
            Operation::List => read::list(&options),
            Operation::Print => read::print(&options),
            Operation::Extract => read::extract(&options),
            Operation::Index => write_index(&options),
        },
    }
}

/// One that cannot be indexed stops all.
pub(crate) fn write_indexes(archives: &[PathBuf], is_dated: bool) -> Result<()> {
    let all =
        Vec::from_iter(archives.iter().map(|path| Options { archive: path.clone(), is_dated, ..Options::default() }));
    for options in all.iter().skip(1) {
        write::check_indexable(options, &StoredArchive::open(&options.archive)?)?;
    }
    all.iter().try_for_each(write_index)
}

fn write_index(options: &Options) -> Result<()> {
    let (archive, _turn) = in_turn(&options.archive, || StoredArchive::open(&options.archive))?;
    write::stage(options, archive.is_thin, &archive.members)?.commit()
}
