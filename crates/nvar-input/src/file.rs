//! An input file, and the members of one that is an archive. Thin archives are followed to the files that they name.

use std::path::{Path, PathBuf};

use bstr::BString;
use hashbrown::HashMap;
use hashbrown::hash_map::Entry;
use nvar_edit::archive::{self, NewMember, Style};
use nvar_formats::FileKind;
use nvar_formats::archive::{Archive, Member, Stamp, Storage, base_name};

use crate::{AtLocation, Bytes, FileSystem, InputError, Location, Stub, StubMember, as_path, path_bytes};

/// A file that a command names. Every command that reads archives gets their members from here.
pub struct InputFile {
    pub path: PathBuf,
    pub bytes: Bytes,
    /// The members, if the file is an archive.
    pub members: Option<Vec<ArchiveMember>>,
    pub is_thin: bool,
}

/// One member of an archive, with its data.
#[derive(Clone)]
pub struct ArchiveMember {
    /// The name in the archive that holds the data, or the path in a thin archive that names a plain file.
    pub name: BString,
    pub stamp: Stamp,
    /// The size in the member's header. The file behind a thin member may have changed since.
    pub size: u64,
    pub bytes: Bytes,
    pub origin: Origin,
}

/// Where a member's data is stored. The paths are valid from the working directory.
#[derive(Clone)]
pub enum Origin {
    File(PathBuf),
    Archive { path: PathBuf, header_offset: u64 },
}

impl InputFile {
    pub fn open(files: &dyn FileSystem, path: &Path) -> Result<Self, InputError> {
        Self::new(files, path, files.read(path).at(&Location::file(path))?)
    }

    pub fn new(files: &dyn FileSystem, path: &Path, bytes: Bytes) -> Result<Self, InputError> {
        if FileKind::of(&bytes) != FileKind::Archive {
            return Ok(Self { path: path.to_owned(), bytes, members: None, is_thin: false });
        }
        Self::of_archive(files, path, &bytes, &Archive::parse(&bytes).at(&Location::file(path))?)
    }

    /// Takes an archive that the caller has already parsed from `bytes`, to read its index or to check its kind.
    pub fn of_archive(
        files: &dyn FileSystem,
        path: &Path,
        bytes: &Bytes,
        archive: &Archive,
    ) -> Result<Self, InputError> {
        let members = Some(read_members(files, path, bytes, archive)?);
        Ok(Self { path: path.to_owned(), bytes: bytes.clone(), members, is_thin: archive.is_thin })
    }

    pub fn is_archive(&self) -> bool {
        self.members.is_some()
    }

    /// Returns the members of an archive, or the file itself if it is no archive.
    pub fn objects(&self) -> Vec<(Location, &Bytes)> {
        match &self.members {
            Some(members) => {
                members.iter().map(|each| (Location::member(&self.path, &each.name), &each.bytes)).collect()
            }
            None => vec![(Location::file(&self.path), &self.bytes)],
        }
    }

    /// Returns the file's size, including the files that a thin archive names.
    pub fn size(&self) -> u64 {
        let mut size = self.bytes.len();
        if self.is_thin {
            size += self.members.iter().flatten().map(|member| member.bytes.len()).sum::<usize>();
        }
        size as u64
    }
}

fn read_members(
    files: &dyn FileSystem,
    path: &Path,
    bytes: &Bytes,
    archive: &Archive,
) -> Result<Vec<ArchiveMember>, InputError> {
    // A thin archive may list one large file many times, so each file is read once and cached by its path.
    let (mut named_files, mut nested_archives) = (HashMap::new(), HashMap::new());
    let mut members = Vec::with_capacity(archive.members.len());
    for (position, member) in archive.members.iter().enumerate() {
        let of_stub = bytes.stub_member(position);
        let named_file = || of_stub.map_or_else(|| path.with_file_name(as_path(member.name)), |stub| stub.path.clone());
        let location = || Location::member(path, member.name);
        members.push(match member.storage {
            Storage::Inline(ref range) => stored_in(path, member, bytes.part(range)),
            Storage::File if let Some(StubMember { kept: Some(bytes), .. }) = of_stub => {
                ArchiveMember { origin: Origin::File(named_file()), ..stored_in(path, member, bytes.clone()) }
            }
            Storage::File => {
                let bytes = match named_files.entry(named_file()) {
                    Entry::Occupied(entry) => Bytes::clone(entry.get()),
                    Entry::Vacant(entry) => entry.insert(files.read(&named_file()).at(&location())?).clone(),
                };
                ArchiveMember { origin: Origin::File(named_file()), ..stored_in(path, member, bytes) }
            }
            Storage::Nested(offset) => {
                let nested = match nested_archives.entry(member.name) {
                    Entry::Occupied(entry) => entry.into_mut(),
                    Entry::Vacant(entry) => entry.insert(stored_members(files, &named_file(), &location())?),
                };
                nested
                    .get(&offset)
                    .cloned()
                    .ok_or("it has changed since the thin archive was written")
                    .at(&location())?
            }
        });
    }
    Ok(members)
}

/// Returns the members whose data is in the archive itself, by the offset of their headers.
fn stored_members(
    files: &dyn FileSystem,
    path: &Path,
    location: &Location,
) -> Result<HashMap<u64, ArchiveMember>, InputError> {
    let bytes = files.read(path).at(location)?;
    let stored = |member: &Member| match &member.storage {
        Storage::Inline(range) => Some((member.header_offset, stored_in(path, member, bytes.part(range)))),
        Storage::File | Storage::Nested(_) => None,
    };
    Ok(Archive::parse(&bytes).at(location)?.members.iter().filter_map(stored).collect())
}

fn stored_in(archive: &Path, member: &Member, bytes: Bytes) -> ArchiveMember {
    let origin = Origin::Archive { path: archive.to_owned(), header_offset: member.header_offset };
    ArchiveMember { name: member.name.to_owned(), stamp: member.stamp, size: member.size, bytes, origin }
}

/// Returns a stub for the archive that `ar` will make of these files.
pub fn archive_stub(files: &dyn FileSystem, archive: &Path, members: Vec<StubMember>) -> Result<Bytes, InputError> {
    let read = |member: &StubMember| member.read(files).at(&Location::file(&member.path));
    let contents = members.iter().map(read).collect::<Result<Vec<_>, _>>()?;
    let indexed = members.iter().zip(&contents).map(|(StubMember { path, .. }, bytes)| {
        NewMember::from_bytes(base_name(path_bytes(path)).into(), bytes).at(&Location::file(path))
    });
    let thin = archive::write(indexed.collect::<Result<_, _>>()?, Style { is_thin: true, ..Style::INDEXED });
    Ok(Bytes::of_stub(thin.at(&Location::file(archive))?.into_bytes(), Stub::Archive(members)))
}
