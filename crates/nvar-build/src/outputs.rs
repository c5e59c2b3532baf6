//! Predicts what the steps other than links write: archives, objects with only some of their sections, and the
//! objects around the cubins of nvlink.

use std::path::{Path, PathBuf};

use hashbrown::HashMap;
use nvar_edit::archive::{self, NewMember, Style};
use nvar_edit::{SectionPatterns, keep_sections};
use nvar_formats::FileKind;
use nvar_gpu::{HostObject, device_archive};
use nvar_input::{
    AtLocation, Bytes, FileSystem, InputError, InputFile, Location, Origin, Stub, StubMember, archive_stub, as_path,
};

use crate::overlay::{OverlayFs, View};
use crate::step::{Addition, Step};

/// Returns a stub of the archive that a step's commands of `ar` leave.
pub(crate) fn archive(
    step: &Step,
    additions: &[Addition],
    overlay: &OverlayFs,
    files: &View,
) -> Result<Bytes, InputError> {
    // `ar r` updates the archive of an earlier build. A build that uses `ar q` removes that first, in some way.
    let updates_old = additions.first().is_some_and(|first| first.replaces);
    let mut members = match files.read(&step.output) {
        Ok(bytes) if updates_old || bytes.is_stub() => members_of(&step.output, bytes, files)?,
        _ => Vec::new(),
    };
    let key = |path: &Path, is_thin| {
        if is_thin { path.to_owned() } else { PathBuf::from(path.file_name().unwrap_or_default()) }
    };
    let is_thin = additions.iter().any(|addition| addition.is_thin);
    let mut positions: HashMap<_, _> =
        members.iter().enumerate().rev().map(|(position, each)| (key(&each.path, is_thin), position)).collect();
    let mut inputs = step.inputs.iter();
    for addition in additions {
        let start = members.len();
        for path in inputs.by_ref().take(addition.count) {
            let bytes = files.read(path).at(&Location::file(path))?;
            if is_thin && FileKind::of(&bytes) == FileKind::Archive {
                members.extend(members_of(path, bytes, files)?);
                continue;
            }
            let may_change = path.file_name().is_some_and(|name| overlay.has_name(name));
            let member = StubMember { path: path.clone(), kept: may_change.then_some(bytes) };
            // One command may add several files of one name, and keeps them all.
            match *positions.entry(key(path, is_thin)).or_insert(members.len()) {
                old if addition.replaces && old < start => members[old] = member,
                _ => members.push(member),
            }
        }
    }
    archive_stub(files, &step.output, members)
}

fn members_of(path: &Path, bytes: Bytes, files: &View) -> Result<Vec<StubMember>, InputError> {
    let members = InputFile::new(files, path, bytes)?.members.unwrap_or_default();
    let keep = |member: nvar_input::ArchiveMember| {
        let path =
            if let Origin::File(file) = member.origin { file } else { path.with_file_name(as_path(&member.name)) };
        StubMember { path, kept: Some(member.bytes) }
    };
    Ok(members.into_iter().map(keep).collect())
}

/// Builds the device-only archive that `nvar extract --archive` would write.
pub(crate) fn extracted(step: &Step, files: &View) -> Result<Bytes, InputError> {
    let mut objects = Vec::new();
    for path in &step.inputs {
        objects.extend(HostObject::all_in(files, path, files.read(path).at(&Location::file(path))?)?);
    }
    Ok(Bytes::new(device_archive(&step.output, &objects, &[])?.into_bytes()))
}

/// Builds the object or the archive that `objcopy -j` would write.
pub(crate) fn with_sections(input: &Path, patterns: &[String], files: &View) -> Result<Bytes, InputError> {
    let (file, patterns) = (InputFile::open(files, input)?, SectionPatterns::new(patterns));
    let mut members = Vec::new();
    for (location, bytes) in file.objects() {
        if bytes.is_stub() {
            return Err("the sections of a device link are not known before it has run").at(&location);
        }
        let object = keep_sections(bytes, &patterns).at(&location)?;
        let Some(name) = location.member.clone() else {
            return Ok(Bytes::new(object.write().at(&location)?.into_bytes()));
        };
        members.push(NewMember::from_object(name, object).at(&location)?);
    }
    Ok(Bytes::new(archive::write(members, Style::INDEXED).at(&Location::file(input))?.into_bytes()))
}

/// Returns the stub of a device link for all the targets of these inputs, if each is the stub of one run of nvlink.
pub(crate) fn wrapped_device_links(step: &Step, files: &View) -> Option<Bytes> {
    let read = |path| files.read(path).ok().filter(|bytes| !bytes.stub_targets().is_empty());
    let links = step.inputs.iter().map(|path| read(path)).collect::<Option<Vec<_>>>()?;
    // Only one of the runs lists the modules.
    let with_modules = links.iter().max_by_key(|bytes| bytes.len())?;
    let targets = links.iter().flat_map(|bytes| bytes.stub_targets()).copied().collect();
    Some(Bytes::of_stub(with_modules.to_vec(), Stub::DeviceLink(targets)))
}
