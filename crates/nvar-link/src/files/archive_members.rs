//! Gets at the members of an archive, following a thin one to the files that it names.

use std::path::{Path, PathBuf};

use bstr::BString;
use hashbrown::HashMap;
use hashbrown::hash_map::Entry;
use nvar_formats::archive::{Archive, Member, Stamp, Storage};

use super::bytes::{Bytes, Unwritten};
use super::paths::as_path;
use super::place::{AtPlace, InputError, Place};
use super::system::FileSystem;

#[derive(Clone)]
pub struct ArchiveMember {
    /// As the archive that holds its data stores it, or else as the thin archive does.
    pub name: BString,
    pub stamp: Stamp,
    /// What its header says. The file behind a thin member may have changed since.
    pub size: u64,
    pub bytes: Bytes,
    pub origin: Origin,
}

/// Where a member's data lies. Paths are valid from the working directory.
#[derive(Clone)]
pub enum Origin {
    File(PathBuf),
    Archive { path: PathBuf, header_offset: u64 },
}

/// The absolute paths of what an archive will hold. Its stand-in is a thin one, so that no member is copied.
pub(super) struct PlannedMembers(pub(super) Vec<PathBuf>);

impl Unwritten for PlannedMembers {}

impl Bytes {
    pub(crate) fn unwritten_member(&self, position: usize) -> Option<&Path> {
        self.unwritten::<PlannedMembers>()?.0.get(position).map(PathBuf::as_path)
    }
}

pub fn archive_members(
    files: &dyn FileSystem,
    path: &Path,
    bytes: &Bytes,
    archive: &Archive,
) -> Result<Vec<ArchiveMember>, InputError> {
    // A few bytes of header can name a large file once more.
    let (mut named_files, mut nested_archives) = (HashMap::new(), HashMap::new());
    let mut members = Vec::with_capacity(archive.members.len());
    for (position, member) in archive.members.iter().enumerate() {
        let named_file = || {
            bytes.unwritten_member(position).map_or_else(|| path.with_file_name(as_path(member.name)), Path::to_owned)
        };
        let place = || Place::member(path, member.name);
        members.push(match member.storage {
            Storage::Inline(ref range) => stored_in(path, member, bytes.part(range)),
            Storage::File => {
                let bytes = match named_files.entry(named_file()) {
                    Entry::Occupied(entry) => Bytes::clone(entry.get()),
                    Entry::Vacant(entry) => entry.insert(files.read(&named_file()).at(&place())?).clone(),
                };
                ArchiveMember { origin: Origin::File(named_file()), ..stored_in(path, member, bytes) }
            }
            Storage::Nested(offset) => {
                let nested = match nested_archives.entry(member.name) {
                    Entry::Occupied(entry) => entry.into_mut(),
                    Entry::Vacant(entry) => entry.insert(stored_members(files, &named_file(), &place())?),
                };
                nested.get(&offset).cloned().ok_or("it has changed since the thin archive was written").at(&place())?
            }
        });
    }
    Ok(members)
}

/// The members whose data is in the archive itself, by the offset of their headers.
fn stored_members(
    files: &dyn FileSystem,
    path: &Path,
    place: &Place,
) -> Result<HashMap<u64, ArchiveMember>, InputError> {
    let bytes = files.read(path).at(place)?;
    let stored = |member: &Member| match &member.storage {
        Storage::Inline(range) => Some((member.header_offset, stored_in(path, member, bytes.part(range)))),
        Storage::File | Storage::Nested(_) => None,
    };
    Ok(Archive::parse(&bytes).at(place)?.members.iter().filter_map(stored).collect())
}

fn stored_in(archive: &Path, member: &Member, bytes: Bytes) -> ArchiveMember {
    let origin = Origin::Archive { path: archive.to_owned(), header_offset: member.header_offset };
    ArchiveMember { name: member.name.to_owned(), stamp: member.stamp, size: member.size, bytes, origin }
}
