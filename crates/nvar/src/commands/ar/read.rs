//! Implements the operations that only read an archive: `t`, `p` and `x`.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::io::{self, IsTerminal};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use bstr::ByteSlice;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use nvar_input::{ArchiveMember, Location};

use super::options::Options;
use super::{StoredArchive, listed_name};
use crate::output::StagedFile;
use crate::terminal::{self, stdout};

pub(super) fn list(options: &Options) -> Result<()> {
    let archive = StoredArchive::open(&options.archive)?;
    let prefix = |member| if options.is_verbose { long_form(member) } else { String::new() };
    stdout::bytes(chosen(&archive, options).into_iter().map(|member| name_line(&prefix(member), listed_name(member))))
}

pub(super) fn print(options: &Options) -> Result<()> {
    let archive = StoredArchive::open(&options.archive)?;
    let mut parts = Vec::new();
    for member in chosen(&archive, options) {
        if options.is_verbose {
            parts.push(Cow::Owned(
                format!("\n<{}>\n\n", terminal::printable(listed_name(member).as_bstr())).into_bytes(),
            ));
        }
        parts.push(Cow::Borrowed(&member.bytes[..]));
    }
    stdout::bytes(parts)
}

pub(super) fn extract(options: &Options) -> Result<()> {
    let archive = StoredArchive::open(&options.archive)?;
    ensure!(!archive.is_thin, "{}: a thin archive holds no data to extract", options.archive.display());
    let (mut log, mut staged) = (Vec::new(), Vec::new());
    for member in chosen(&archive, options) {
        let path = options.output_directory.join(safe_name(member, &options.archive)?);
        let date = if options.keeps_dates { u64::try_from(member.stamp.date()).ok() } else { None };
        let modified = date.map(|seconds| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds));
        let mode = member.stamp.mode() & 0o777;
        staged.push(StagedFile::with_attributes(&path, &(*member.bytes).into(), mode, modified)?);
        options.log(&mut log, "x - ", path.as_os_str().as_bytes());
    }
    staged.into_iter().try_for_each(StagedFile::commit)?;
    stdout::bytes([log])
}

/// Formats a line of output that ends in a name. The name is escaped for a terminal, but scripts get its exact bytes.
pub(super) fn name_line(prefix: &str, name: &[u8]) -> Vec<u8> {
    static IS_TERMINAL: LazyLock<bool> = LazyLock::new(|| io::stdout().is_terminal());
    if *IS_TERMINAL {
        return format!("{prefix}{}\n", terminal::printable(name.as_bstr())).into_bytes();
    }
    [prefix.as_bytes(), name, b"\n"].concat()
}

/// Returns the members that the command line names, or all if it names none. As in GNU ar, a name that matches no
/// member is not an error.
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

/// Returns the path to which a member is extracted. A name that would escape the output directory is reduced to its
/// last component.
fn safe_name<'a>(member: &'a ArchiveMember, archive: &Path) -> Result<&'a Path> {
    let name = Path::new(OsStr::from_bytes(&member.name));
    let location = || Location::member(archive, &member.name);
    let last_part = Path::new(name.file_name().with_context(|| format!("{}: not a valid file name", location()))?);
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

/// Formats the mode, owner, size and date that `tv` prints before a name.
fn long_form(member: &ArchiveMember) -> String {
    let stamp = member.stamp;
    let granted = |(bit, letter): (usize, char)| {
        if stamp.mode() & (0o400_u32 >> bit) == 0 { '-' } else { letter }
    };
    let mode: String = "rwxrwxrwx".chars().enumerate().map(granted).collect();
    let date = Timestamp::from_second(stamp.date()).unwrap_or_default().to_zoned_datetime(TimeZone::system());
    format!("{mode} {}/{} {:6} {} ", stamp.owner(), stamp.group(), member.size, date.strftime("%b %e %H:%M %Y"))
}
