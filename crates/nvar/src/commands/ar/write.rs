//! Turns a list of members into a new archive file.

use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Result, anyhow, ensure};
use nvar_edit::archive::{self, NewMember, Style};
use nvar_formats::FileKind;
use nvar_input::{ArchiveMember, AtLocation, Location, Origin, try_map_in_order};

use super::options::Options;
use super::stored::{StoredArchive, listed_name};
use crate::output::StagedFile;
use crate::terminal;

pub(super) fn stage(options: &Options, is_thin: bool, members: &[ArchiveMember]) -> Result<StagedFile> {
    let has_index = options.index != Some(false);
    let new_members = try_map_in_order(members, |member| new_member(member, options, is_thin, has_index))?;
    for (member, _) in members.iter().zip(&new_members).filter(|(_, new)| has_index && new.symbols.is_none()) {
        warn_if_meant_as_object(member);
    }
    let date = if options.is_dated { jiff::Timestamp::now().as_second() } else { 0 };
    let style = Style { is_thin, index_date: has_index.then_some(date) };
    StagedFile::new(&options.archive, &archive::write(new_members, style).at(&Location::file(&options.archive))?)
}

pub(super) fn check_indexable(options: &Options, archive: &StoredArchive) -> Result<()> {
    try_map_in_order(&archive.members, |member| new_member(member, options, archive.is_thin, true).map(drop)).map(drop)
}

fn new_member<'a>(
    member: &'a ArchiveMember,
    options: &Options,
    is_thin: bool,
    has_index: bool,
) -> Result<NewMember<'a>> {
    let (name, nested) = match &member.origin {
        _ if !is_thin => (options.member_name(listed_name(member)).to_vec(), None),
        Origin::File(path) => (thin_name(path, &options.archive)?, None),
        Origin::Archive { path, header_offset } => {
            (thin_name(path, &options.archive)?, Some((*header_offset, member.name.clone())))
        }
    };
    ensure!(!name.is_empty() && !name.contains(&b'\n'), "{}: an archive cannot store this name", location(member));
    let new = if has_index {
        NewMember::from_bytes(name.into(), &member.bytes)
            .map_err(|error| anyhow!("{}: cannot be indexed: {error}", location(member)))?
    } else {
        NewMember::unindexed(name.into(), (*member.bytes).into())
    };
    Ok(NewMember { stamp: member.stamp, size: member.size, nested, ..new })
}

/// Archives may hold any file, but the linker will miss the symbols of these.
fn warn_if_meant_as_object(member: &ArchiveMember) {
    let kind = FileKind::of(&member.bytes);
    if member.name.ends_with(b".o") || matches!(kind, FileKind::Archive | FileKind::OffloadBundle) {
        terminal::warning(format_args!(
            "{}: not an object but {kind}; the index lists no symbols for it",
            location(member)
        ));
    }
}

fn location(member: &ArchiveMember) -> Location {
    match &member.origin {
        Origin::File(path) => Location::file(path),
        Origin::Archive { path, .. } => Location::member(path, &member.name),
    }
}

fn thin_name(file: &Path, archive: &Path) -> Result<Vec<u8>> {
    Ok(path_from_archive(file, archive).at(&Location::file(archive))?.into_os_string().into_vec())
}

/// How a thin archive names a file: by an absolute path as given, or else from the archive's directory.
fn path_from_archive(file: &Path, archive: &Path) -> io::Result<PathBuf> {
    if file.is_absolute() {
        return Ok(file.to_owned());
    }
    let directory = fs::canonicalize(archive.with_file_name("."))?;
    let real_file = fs::canonicalize(file)?;
    // Under an absolute archive path GNU ar stores any path as given, which is right only in this case.
    if archive.is_absolute() && fs::canonicalize(directory.join(file)).is_ok_and(|found| found == real_file) {
        return Ok(file.to_owned());
    }
    Ok(pathdiff::diff_paths(&real_file, directory).unwrap_or(real_file))
}
