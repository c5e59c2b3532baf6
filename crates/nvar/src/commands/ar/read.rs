//! The operations that leave the archive as it is: `t`, `p` and `x`.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::io::{self, IsTerminal};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use bstr::ByteSlice;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use nvar_input::{ArchiveMember, Location};

use super::options::Options;
use super::stored::{StoredArchive, listed_name};
use crate::output::StagedFile;
use crate::{stdout, terminal};

pub(super) fn list(options: &Options) -> Result<()> {
    let archive = StoredArchive::open(&options.archive)?;
    let line = |member| (if options.is_verbose { long_form(member) } else { String::new() }, listed_name(member));
    print_names(chosen(&archive, options).into_iter().map(line))
}

pub(super) fn print(options: &Options) -> Result<()> {
    let archive = StoredArchive::open(&options.archive)?;
    let heading =
        |member| options.is_verbose.then(|| format!("\n<{}>\n\n", terminal::printable(listed_name(member).as_bstr())));
    let parts =
        |member| [Cow::Owned(heading(member).unwrap_or_default().into_bytes()), Cow::Borrowed(&member.bytes[..])];
    stdout::bytes(chosen(&archive, options).into_iter().flat_map(parts))
}

pub(super) fn extract(options: &Options) -> Result<()> {
    let archive = StoredArchive::open(&options.archive)?;
    ensure!(!archive.is_thin, "{}: a thin archive holds no data to extract", options.archive.display());
    let (mut paths, mut staged) = (Vec::new(), Vec::new());
    for member in chosen(&archive, options) {
        let path = options.output_directory.join(safe_name(member, &options.archive)?);
        let date = u64::try_from(member.stamp.date()).ok().filter(|_| options.keeps_dates);
        let modified = date.map(|seconds| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds));
        staged.push(StagedFile::with_attributes(
            &path,
            &(*member.bytes).into(),
            member.stamp.mode() & 0o777,
            modified,
        )?);
        paths.push(path);
    }
    staged.into_iter().try_for_each(StagedFile::commit)?;
    print_names(paths.iter().filter(|_| options.is_verbose).map(|path| ("x - ", path.as_os_str().as_bytes())))
}

/// Prints a line for each name, after its prefix. Scripts get the name's own bytes, and a terminal only text.
pub(super) fn print_names<'a>(lines: impl IntoIterator<Item = (impl AsRef<str>, &'a [u8])>) -> Result<()> {
    let is_terminal = io::stdout().is_terminal();
    stdout::bytes(lines.into_iter().map(|(prefix, name)| {
        let escaped = is_terminal.then(|| terminal::printable(name.as_bstr()));
        [prefix.as_ref().as_bytes(), escaped.as_ref().map_or(name, String::as_bytes), b"\n"].concat()
    }))
}

/// The members named, or all. As in GNU ar, a name without a member is no error.
fn chosen<'a>(archive: &'a StoredArchive, options: &Options) -> Vec<&'a ArchiveMember> {
    if options.files.is_empty() {
        return archive.members.iter().collect();
    }
    let positions = archive.find_named(options);
    for (file, _) in options.files.iter().zip(&positions).filter(|(_, position)| position.is_none()) {
        terminal::warning(format_args!("{}: no entry {} in archive", options.archive.display(), file.display()));
    }
    positions.into_iter().flatten().map(|position| &archive.members[position]).collect()
}

/// A name that would lead out of the directory is cut to its last part.
fn safe_name<'a>(member: &'a ArchiveMember, archive: &Path) -> Result<&'a Path> {
    let name = Path::new(OsStr::from_bytes(&member.name));
    let location = || Location::member(archive, &member.name);
    let last_part = Path::new(name.file_name().with_context(|| format!("{}: this name is no file's", location()))?);
    if name.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
        return Ok(name);
    }
    terminal::warning(format_args!(
        "{}: this name leads out of the directory; extracted as {}",
        location(),
        last_part.display()
    ));
    Ok(last_part)
}

fn long_form(member: &ArchiveMember) -> String {
    let stamp = member.stamp;
    let granted = |(location, letter): (usize, char)| {
        if stamp.mode() & (0o400_u32 >> location) == 0 { '-' } else { letter }
    };
    let mode: String = "rwxrwxrwx".chars().enumerate().map(granted).collect();
    let date = Timestamp::from_second(stamp.date()).unwrap_or_default().to_zoned_datetime(TimeZone::system());
    format!("{mode} {}/{} {:6} {} ", stamp.owner(), stamp.group(), member.size, date.strftime("%b %e %H:%M %Y"))
}
