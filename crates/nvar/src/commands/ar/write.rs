//! Implements the operations that write an archive: `r`, `q`, `d`, `m` and `s`.

use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result, anyhow, ensure};
use nvar_edit::archive::{self, NewMember, Style};
use nvar_edit::member_list::{Anchor, MemberList};
use nvar_formats::FileKind;
use nvar_formats::archive::Stamp;
use nvar_input::{ArchiveMember, AtLocation, Location, Origin, try_map_in_order};

use super::options::Options;
use super::{StoredArchive, listed_name};
use crate::disk::Disk;
use crate::output::{StagedFile, read_and_lock};
use crate::terminal::{self, stdout};

/// The limit on nesting, since thin archives can refer to each other in a cycle.
const MAX_NESTING: usize = 16;
/// The limit on nested members, since thin archives can list each other many times.
const MAX_NESTED_MEMBERS: usize = 200_000;

/// Implements `r` if `replaces` is set, and `q` otherwise.
pub(super) fn insert(options: &Options, replaces: bool) -> Result<()> {
    let path = &options.archive;
    let open = || path.try_exists().at(&Location::file(path))?.then(|| StoredArchive::open(path)).transpose();
    let (archive, _lock) = read_and_lock(path, &open)?;
    let (is_new, archive) = (archive.is_none(), archive.unwrap_or_default());
    let (state, modifier) = if archive.is_thin { ("thin", "without") } else { ("not thin", "with") };
    ensure!(
        archive.members.is_empty() || archive.is_thin == options.is_thin,
        "{}: the archive is {state}, and cannot be changed {modifier} T",
        path.display()
    );

    let positions = if replaces { archive.find_named(options) } else { vec![None; options.files.len()] };
    let is_current = |file: &Path, position: usize| {
        options.only_newer
            && fs::metadata(file).is_ok_and(|file| file.mtime() <= archive.members[position].stamp.date())
    };
    let work: Vec<_> = options
        .files
        .iter()
        .zip(positions)
        .filter(|(file, position)| !position.is_some_and(|position| is_current(file, position)))
        .collect();
    let new_members = try_map_in_order(&work, |(file, _)| member_from_file(file, options.is_dated))?;

    let is_thin = options.is_thin && !work.is_empty() || archive.is_thin;
    let mut list = member_list(archive, options);
    let (mut log, mut nested_count) = (Vec::new(), 0);
    for (member, &(_, position)) in new_members.into_iter().zip(&work) {
        match position {
            Some(position) => {
                options.log(&mut log, "r - ", listed_name(&member));
                list.replace(position, member);
            }
            None => {
                let members =
                    if options.is_thin { flatten(member, MAX_NESTING, &mut nested_count)? } else { vec![member] };
                for member in &members {
                    options.log(&mut log, "a - ", listed_name(member));
                }
                list.add(members);
            }
        }
    }
    if is_new || !work.is_empty() {
        // The members are leaked, because exiting frees them faster.
        let staged = stage(options, is_thin, list.finish().leak())?;
        if !is_new {
            staged.commit()?;
        } else if !staged.commit_new()? {
            return insert(options, replaces);
        }
    }
    if is_new && !options.creates_quietly {
        terminal::note(format_args!("creating {}", path.display()));
    }
    stdout::bytes([log])
}

pub(super) fn delete(options: &Options) -> Result<()> {
    let (archive, _lock) = read_and_lock(&options.archive, &|| StoredArchive::open(&options.archive))?;
    let (is_thin, positions) = (archive.is_thin, archive.find_named(options));
    let mut list = member_list(archive, options);
    if positions.iter().flatten().filter_map(|&position| list.remove(position)).count() > 0 {
        stage(options, is_thin, &list.finish())?.commit()?;
    }
    let mut log = Vec::new();
    for (file, position) in options.files.iter().zip(positions) {
        let name = file.as_os_str().as_bytes();
        match position {
            Some(_) => options.log(&mut log, "d - ", name),
            None => options.log(&mut log, "No member named `", &[name, b"'"].concat()),
        }
    }
    stdout::bytes([log])
}

pub(super) fn move_members(options: &Options) -> Result<()> {
    let (archive, _lock) = read_and_lock(&options.archive, &|| StoredArchive::open(&options.archive))?;
    let (is_thin, positions) = (archive.is_thin, archive.find_named(options));
    let (mut list, mut log) = (member_list(archive, options), Vec::new());
    for (file, position) in options.files.iter().zip(positions) {
        let member = position.and_then(|position| list.remove(position));
        list.add(vec![
            member.with_context(|| format!("{}: no entry {} in archive", options.archive.display(), file.display()))?,
        ]);
        options.log(&mut log, "m - ", file.as_os_str().as_bytes());
    }
    stage(options, is_thin, &list.finish())?.commit()?;
    stdout::bytes([log])
}

/// Writes the symbol index of each archive. If any of them cannot be indexed, none is changed.
pub(crate) fn write_indexes(archives: &[PathBuf], is_dated: bool) -> Result<()> {
    let all =
        Vec::from_iter(archives.iter().map(|path| Options { archive: path.clone(), is_dated, ..Options::default() }));
    for options in all.iter().skip(1) {
        let archive = StoredArchive::open(&options.archive)?;
        try_map_in_order(&archive.members, |member| new_member(member, options, archive.is_thin, true).map(drop))?;
    }
    all.iter().try_for_each(write_index)
}

pub(super) fn write_index(options: &Options) -> Result<()> {
    let (archive, _lock) = read_and_lock(&options.archive, &|| StoredArchive::open(&options.archive))?;
    stage(options, archive.is_thin, &archive.members)?.commit()
}

fn member_list(archive: StoredArchive, options: &Options) -> MemberList<ArchiveMember> {
    let anchor = options.position.as_ref().map(|position| {
        match archive.members.iter().position(|member| listed_name(member) == position.member.as_bytes()) {
            Some(found) if position.is_after => Anchor::After(found),
            Some(found) => Anchor::Before(found),
            None => Anchor::End,
        }
    });
    MemberList::new(archive.members, anchor)
}

fn member_from_file(path: &Path, is_dated: bool) -> Result<ArchiveMember> {
    let bytes = Disk::input(path)?;
    let stamp = if is_dated {
        let file = fs::metadata(path).at(&Location::file(path))?;
        Stamp::new(file.mtime(), file.uid(), file.gid(), file.mode())
    } else {
        Stamp::DETERMINISTIC
    };
    let name = path.as_os_str().as_bytes().into();
    Ok(ArchiveMember { name, stamp, size: bytes.len() as u64, bytes, origin: Origin::File(path.to_owned()) })
}

/// Replaces a member that is itself an archive with its members, as GNU ar does when it adds to a thin archive.
fn flatten(member: ArchiveMember, levels_left: usize, count: &mut usize) -> Result<Vec<ArchiveMember>> {
    let (Origin::File(path), FileKind::Archive) = (&member.origin, FileKind::of(&member.bytes)) else {
        return Ok(vec![member]);
    };
    ensure!(levels_left > 0, "{}: archives are nested over {MAX_NESTING} deep", path.display());
    let members = StoredArchive::open(path)?.members;
    *count += members.len();
    ensure!(*count <= MAX_NESTED_MEMBERS, "{}: nested archives have over {MAX_NESTED_MEMBERS} members", path.display());
    let nested = members.into_iter().map(|member| flatten(member, levels_left - 1, count));
    Ok(nested.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
}

/// Builds the new archive from `members` and stages it.
fn stage(options: &Options, is_thin: bool, members: &[ArchiveMember]) -> Result<StagedFile> {
    let has_index = options.index != Some(false);
    let new_members = try_map_in_order(members, |member| new_member(member, options, is_thin, has_index))?;
    for (member, _) in members.iter().zip(&new_members).filter(|(_, new)| has_index && new.symbols.is_none()) {
        warn_if_meant_as_object(member);
    }
    let date = if options.is_dated { jiff::Timestamp::now().as_second() } else { 0 };
    let style = Style { is_thin, index_date: has_index.then_some(date) };
    StagedFile::new(&options.archive, &archive::write(new_members, style).at(&Location::file(&options.archive))?)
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

/// Warns about a member that looks meant for the linker but has no symbols in the index. Other files are fine in an
/// archive.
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

/// Returns the path that a thin archive stores for a file: an absolute path as given, and any other relative to the
/// archive's directory.
fn path_from_archive(file: &Path, archive: &Path) -> io::Result<PathBuf> {
    if file.is_absolute() {
        return Ok(file.to_owned());
    }
    let directory = fs::canonicalize(archive.with_file_name("."))?;
    let real_file = fs::canonicalize(file)?;
    // If the archive's path is absolute, GNU ar stores every path as given. nvar does so only if that path finds the
    // same file.
    if archive.is_absolute() && fs::canonicalize(directory.join(file)).is_ok_and(|found| found == real_file) {
        return Ok(file.to_owned());
    }
    Ok(pathdiff::diff_paths(&real_file, directory).unwrap_or(real_file))
}
