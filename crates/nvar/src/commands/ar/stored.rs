//! An archive as it is on disk, and the members that a command line names.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::Result;
use nvar_edit::member_list::Finder;
use nvar_formats::archive::Archive;
use nvar_input::{ArchiveMember, AtLocation, InputFile, Location, Origin};

use super::options::Options;
use crate::disk::Disk;

#[derive(Default)]
pub(super) struct StoredArchive {
    pub(super) is_thin: bool,
    pub(super) members: Vec<ArchiveMember>,
}

impl StoredArchive {
    pub(super) fn open(path: &Path) -> Result<Self> {
        let bytes = Disk::input(path)?;
        let archive = Archive::parse(&bytes).at(&Location::file(path))?;
        let file = InputFile::of_archive(Disk::opened_once(), path, &bytes, &archive)?;
        Ok(Self { is_thin: file.is_thin, members: file.members.unwrap_or_default() })
    }

    /// For each file of the command line, the position of its member. None is found twice.
    pub(super) fn find_named(&self, options: &Options) -> Vec<Option<usize>> {
        let mut finder = Finder::new(self.members.iter().map(|member| options.member_name(listed_name(member))));
        options
            .files
            .iter()
            .map(|file| finder.take(options.member_name(file.as_os_str().as_bytes()), options.skip))
            .collect()
    }
}

/// A thin archive's member goes by its path from the working directory.
pub(super) fn listed_name(member: &ArchiveMember) -> &[u8] {
    match &member.origin {
        Origin::File(path) => path.as_os_str().as_bytes(),
        Origin::Archive { .. } => &member.name,
    }
}
