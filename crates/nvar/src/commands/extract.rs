//! `nvar extract` writes device-only objects and archives.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use nvar_check::{extraction_warning, new_driver_notice};
use nvar_edit::{SectionPatterns, extract};
use nvar_formats::hip::OFFLOADING_SECTION;
use nvar_formats::{FileKind, Platform};
use nvar_gpu::{HostObject, device_archive};
use nvar_input::{AtLocation, Bytes, CachedFs, FileSystem, InputError, Location, try_map_in_order};

use crate::disk::Disk;
use crate::output::{StagedFile, read_and_lock};
use crate::terminal;

/// Keep only the device code of CUDA or HIP objects, for other libraries' device links
#[derive(clap::Args)]
#[command(after_help = "Example:\n  nvar extract --archive libTrack_nv.a fit.cu.o seed.cu.o")]
pub(crate) struct Arguments {
    /// Objects, or with --archive also archives. By default x.o is written to x_nv.o (CUDA) or x.rocm_o (HIP)
    #[arg(value_name = "OBJ", required_unless_present = "archive")]
    inputs: Vec<PathBuf>,
    /// Write the device-only object to this file (one input only)
    #[arg(short, long, value_name = "OUT", conflicts_with = "archive")]
    output: Option<PathBuf>,
    /// Write the device-only objects into this archive, replacing its contents
    #[arg(long, value_name = "LIB.a")]
    archive: Option<PathBuf>,
    /// Keep the sections that match this pattern, instead of the default ones
    #[arg(short = 'j', long = "only-section", value_name = "PATTERN")]
    patterns: Vec<String>,
}

pub(crate) fn run(arguments: &Arguments) -> Result<()> {
    ensure!(
        arguments.output.is_none() || arguments.inputs.len() == 1,
        "-o takes one object; use --archive for several"
    );
    if let Some(output) = arguments.output.as_ref().or(arguments.archive.as_ref()) {
        ensure!(
            !is_among(output, &arguments.inputs),
            "{}: the output is also an input, whose host code would be lost",
            output.display()
        );
    }
    let objects = try_map_in_order(&arguments.inputs, |path| read(path, arguments.archive.is_some()))?;
    let objects: Vec<_> = objects.into_iter().flatten().collect();
    let staged = match &arguments.archive {
        Some(path) => vec![stage_archive(path, &objects, &arguments.patterns)?],
        None => try_map_in_order(&objects, |object| stage_object(object, arguments))?,
    };
    for object in &objects {
        if let Some(warning) = extraction_warning(object.code) {
            terminal::warning(format_args!("{}: {warning}", object.location));
        }
    }
    let patterns = &arguments.patterns;
    let is_kept = patterns.is_empty() || SectionPatterns::new(patterns).matches(OFFLOADING_SECTION.as_bytes());
    match new_driver_notice(objects.iter().map(|object| (object.location.clone(), &object.bytes[..])), is_kept) {
        Some(notice) if is_kept => terminal::note(notice),
        Some(notice) => terminal::warning(notice),
        None => {}
    }
    let _lock = arguments.archive.as_ref().map(|path| read_and_lock(path, &|| Ok(()))).transpose()?;
    staged.into_iter().try_for_each(StagedFile::commit)
}

fn is_among(path: &Path, others: &[PathBuf]) -> bool {
    Disk.identity(path).is_ok_and(|id| others.iter().any(|other| Disk.identity(other).ok() == Some(id)))
}

fn read(path: &Path, takes_archives: bool) -> Result<Vec<HostObject>, InputError> {
    let bytes = Disk::input(path)?;
    if FileKind::of(&bytes) == FileKind::Archive && !takes_archives {
        return Err("an archive, whose device code can only be extracted into another archive: add --archive LIB.a")
            .at(&Location::file(path));
    }
    HostObject::all_in(&CachedFs::new(&Disk), path, bytes)
}

fn stage_object(object: &HostObject, arguments: &Arguments) -> Result<StagedFile> {
    let contents =
        extract(&object.bytes, object.code, &arguments.patterns).and_then(|new| new.write()).at(&object.location)?;
    let suffix = if object.code.platform() == Some(Platform::Hip) { ".rocm_o" } else { "_nv.o" };
    let beside_input =
        || object.location.file.with_file_name(OsStr::from_bytes(&[object.stem(), suffix.as_bytes()].concat()));
    StagedFile::new(&arguments.output.clone().unwrap_or_else(beside_input), &contents)
}

fn stage_archive(path: &Path, objects: &[HostObject], patterns: &[String]) -> Result<StagedFile> {
    // If the archive's name is forgotten, as in `--archive *.o`, the first object would be overwritten.
    let is_object = |bytes: Bytes| FileKind::of(&bytes) == FileKind::Elf;
    ensure!(
        path.extension() != Some("o".as_ref()) || !Disk::input(path).is_ok_and(is_object),
        "{}: an object, not an archive; --archive takes the archive's name first",
        path.display()
    );

    StagedFile::new(path, &device_archive(path, objects, patterns)?)
}
