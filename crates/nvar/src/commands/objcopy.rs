//! `nvar objcopy` writes the same bytes as GNU `objcopy -j`.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use nvar_check::new_driver_notice;
use nvar_edit::archive::{self, NewMember, Style};
use nvar_edit::{Output, SectionPatterns, keep_sections};
use nvar_formats::FileKind;
use nvar_formats::archive::Archive;
use nvar_formats::elf::Elf;
use nvar_formats::hip::{BUNDLE_SECTION_PREFIX, OFFLOADING_SECTION};
use nvar_input::{ArchiveMember, AtLocation, Bytes, InputFile, Location, try_map_in_order};

use crate::disk::Disk;
use crate::output::StagedFile;
use crate::terminal;

/// Copy selected sections of an object or archive, as GNU objcopy does
#[derive(clap::Args)]
#[command(version, after_help = "Example:\n  nvar objcopy -j '.nv*' -j '__nv*' x.cu.o x.cu_nv.o")]
pub(crate) struct Arguments {
    /// Keep the sections that match this pattern; a leading ! excludes them
    #[arg(short = 'j', long = "only-section", value_name = "PATTERN", required = true)]
    patterns: Vec<String>,
    /// Use zero for timestamps and owners in archives (always on)
    #[arg(short = 'D', long)]
    enable_deterministic_archives: bool,
    /// A relocatable object, or an archive of them
    #[arg(value_name = "IN")]
    input: PathBuf,
    /// The file to write [default: replace IN]
    #[arg(value_name = "OUT")]
    output: Option<PathBuf>,
}

pub(crate) fn run(arguments: &Arguments) -> Result<()> {
    let patterns = SectionPatterns::new(&arguments.patterns);
    let input = &arguments.input;
    let output = arguments.output.as_ref().unwrap_or(input);
    let bytes = Disk::input(input)?;
    if FileKind::of(&bytes) == FileKind::Archive {
        return copy_archive(input, &bytes, &patterns, output);
    }
    let object = keep_sections(&bytes, &patterns).and_then(|object| object.write()).at(&Location::file(input))?;
    warn_about_dropped_code([(Location::file(input), &bytes[..])].into_iter(), &patterns);
    write(input, output, &object)
}

/// Warns if the patterns keep the HIP sections of clang's old offload driver, but drop the section in which the new
/// driver put these objects' code.
fn warn_about_dropped_code<'a>(objects: impl Iterator<Item = (Location, &'a [u8])>, patterns: &SectionPatterns) {
    let keeps_only_old_sections = patterns.matches(format!("{BUNDLE_SECTION_PREFIX}hip-amdgcn").as_bytes())
        && !patterns.matches(OFFLOADING_SECTION.as_bytes());
    if keeps_only_old_sections && let Some(notice) = new_driver_notice(objects, false) {
        terminal::warning(notice);
    }
}

fn copy_archive(input: &Path, bytes: &Bytes, patterns: &SectionPatterns, output: &Path) -> Result<()> {
    let archive = Archive::parse(bytes).at(&Location::file(input))?;
    ensure!(
        !archive.is_thin,
        "{}: objcopy does not copy thin archives; `nvar extract --archive` reads them",
        input.display()
    );
    let members = InputFile::of_archive(&Disk, input, bytes, &archive)?.members.unwrap_or_default();
    // GNU objcopy also copies cubins unchanged.
    let is_object = |member: &ArchiveMember| {
        FileKind::of(&member.bytes) == FileKind::Elf
            && !Elf::machine_of(&member.bytes).is_ok_and(|machine| !machine.is_host())
    };
    let copies = try_map_in_order(&members, |member| {
        let name = member.name.clone();
        let copy = if is_object(member) {
            keep_sections(&member.bytes, patterns).and_then(|object| NewMember::from_object(name, object))
        } else {
            NewMember::from_bytes(name, &member.bytes)
        };
        copy.at(&Location::member(input, &member.name))
    })?;
    for member in members.iter().filter(|member| !is_object(member)) {
        terminal::warning(format_args!(
            "{}: not a host object; copied unchanged",
            Location::member(input, &member.name)
        ));
    }
    warn_about_dropped_code(
        members.iter().map(|member| (Location::member(input, &member.name), &member.bytes[..])),
        patterns,
    );
    let style = Style { is_thin: false, index_date: archive.has_index.then_some(0) };
    write(input, output, &archive::write(copies, style).at(&Location::file(output))?)
}

/// Writes the output. As in GNU objcopy, a change counts as in place only if the two paths are spelled the same.
fn write(input: &Path, output: &Path, contents: &Output) -> Result<()> {
    let stage = if input.as_os_str() == output.as_os_str() { StagedFile::new } else { StagedFile::replacing };
    stage(output, contents)?.commit()
}
