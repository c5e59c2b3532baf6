//! The operations that change an archive: `r`, `q`, `d` and `m`.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use nvar_edit::member_list::{Anchor, MemberList};
use nvar_formats::FileKind;
use nvar_formats::archive::Stamp;
use nvar_input::{ArchiveMember, AtLocation, Location, Origin, try_map_in_order};

use super::options::Options;
use super::read::print_names;
use super::stored::{StoredArchive, listed_name};
use super::write;
use crate::disk::Disk;
use crate::output::in_turn;
use crate::terminal;

/// Thin archives can name each other in a circle.
const MAX_NESTING: usize = 16;
/// Or each other many times over.
const MAX_NESTED_MEMBERS: usize = 200_000;

pub(super) fn insert(options: &Options, replaces: bool) -> Result<()> {
    let path = &options.archive;
    let open = || path.try_exists().at(&Location::file(path))?.then(|| StoredArchive::open(path)).transpose();
    let (archive, _turn) = in_turn(path, open)?;
    let (is_new, archive) = (archive.is_none(), archive.unwrap_or_default());
    let (is_now, is_asked) = if archive.is_thin { ("thin", "without") } else { ("not thin", "with") };
    ensure!(
        archive.members.is_empty() || archive.is_thin == options.is_thin,
        "{}: the archive is {is_now}, and cannot be changed {is_asked} T",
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
    let (mut done, mut nested_count) = (Vec::new(), 0);
    for (member, &(_, position)) in new_members.into_iter().zip(&work) {
        match position {
            Some(position) => {
                done.extend(options.is_verbose.then(|| ("r - ", listed_name(&member).to_vec())));
                list.replace(position, member);
            }
            None => {
                let members =
                    if options.is_thin { flatten(member, MAX_NESTING, &mut nested_count)? } else { vec![member] };
                done.extend(
                    members.iter().filter(|_| options.is_verbose).map(|member| ("a - ", listed_name(member).to_vec())),
                );
                list.add(members);
            }
        }
    }
    if is_new || !work.is_empty() {
        // The end of the process frees them faster.
        let staged = write::stage(options, is_thin, list.finish().leak())?;
        if !is_new {
            staged.commit()?;
        } else if !staged.commit_new()? {
            return insert(options, replaces);
        }
    }
    if is_new && !options.creates_quietly {
        terminal::note(format_args!("creating {}", path.display()));
    }
    print_names(done.iter().map(|(prefix, name)| (prefix, &name[..])))
}

pub(super) fn delete(options: &Options) -> Result<()> {
    let (archive, _turn) = in_turn(&options.archive, || StoredArchive::open(&options.archive))?;
    let (is_thin, positions) = (archive.is_thin, archive.find_named(options));
    let mut list = member_list(archive, options);
    if positions.iter().flatten().filter_map(|&position| list.remove(position)).count() > 0 {
        write::stage(options, is_thin, &list.finish())?.commit()?;
    }
    let line = |(file, position): (&std::path::PathBuf, &Option<usize>)| match (file.as_os_str().as_bytes(), position) {
        (name, Some(_)) => ("d - ", name.to_vec()),
        (name, None) => ("No member named `", [name, b"'"].concat()),
    };
    let done: Vec<_> = options.files.iter().zip(&positions).filter(|_| options.is_verbose).map(line).collect();
    print_names(done.iter().map(|(prefix, name)| (prefix, &name[..])))
}

pub(super) fn move_members(options: &Options) -> Result<()> {
    let (archive, _turn) = in_turn(&options.archive, || StoredArchive::open(&options.archive))?;
    let (is_thin, positions) = (archive.is_thin, archive.find_named(options));
    let mut list = member_list(archive, options);
    for (file, position) in options.files.iter().zip(positions) {
        let member = position.and_then(|position| list.remove(position));
        list.add(vec![
            member.with_context(|| format!("{}: no entry {} in archive", options.archive.display(), file.display()))?,
        ]);
    }
    write::stage(options, is_thin, &list.finish())?.commit()?;
    print_names(options.files.iter().filter(|_| options.is_verbose).map(|file| ("m - ", file.as_os_str().as_bytes())))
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

/// A thin archive takes another archive's members in place of that archive.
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
