//! `nvar ar` writes the same bytes as GNU ar does in deterministic mode.

mod options;
mod read;
mod write;

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::Result;
use nvar_edit::member_list::Finder;
use nvar_formats::archive::Archive;
use nvar_input::{ArchiveMember, AtLocation, InputFile, Location, Origin};

pub(crate) use self::options::HELP;
use self::options::{Operation, Options, Request};
pub(crate) use self::write::write_indexes;
use crate::disk::Disk;
use crate::terminal::stdout;

pub(crate) fn run(args: &[OsString]) -> Result<()> {
    match options::parse(args)? {
        Request::Help => stdout::text(HELP),
        Request::Version => stdout::text(concat!("nvar-ar ", env!("CARGO_PKG_VERSION"), "\n")),
        Request::Run(operation, options) => match operation {
            Operation::Replace | Operation::Append => write::insert(&options, operation == Operation::Replace),
            Operation::Delete => write::delete(&options),
            Operation::Move => write::move_members(&options),
            Operation::List => read::list(&options),
            Operation::Print => read::print(&options),
            Operation::Extract => read::extract(&options),
            Operation::Index => write::write_index(&options),
        },
    }
}

/// An existing archive, read from disk.
#[derive(Default)]
struct StoredArchive {
    is_thin: bool,
    members: Vec<ArchiveMember>,
}

impl StoredArchive {
    fn open(path: &Path) -> Result<Self> {
        let bytes = Disk::input(path)?;
        let archive = Archive::parse(&bytes).at(&Location::file(path))?;
        let file = InputFile::of_archive(Disk::opened_once(), path, &bytes, &archive)?;
        Ok(Self { is_thin: file.is_thin, members: file.members.unwrap_or_default() })
    }

    /// Returns the index of the member that matches each file on the command line. No member is matched twice.
    fn find_named(&self, options: &Options) -> Vec<Option<usize>> {
        let mut finder = Finder::new(self.members.iter().map(|member| options.member_name(listed_name(member))));
        options
            .files
            .iter()
            .map(|file| finder.take(options.member_name(file.as_os_str().as_bytes()), options.skip))
            .collect()
    }
}

/// Returns the name that ar prints for a member. In a thin archive, that is its path from the working directory.
fn listed_name(member: &ArchiveMember) -> &[u8] {
    match &member.origin {
        Origin::File(path) => path.as_os_str().as_bytes(),
        Origin::Archive { .. } => &member.name,
    }
}
