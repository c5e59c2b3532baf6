//! Units: the pieces that a link or a load takes whole.

use std::path::Path;

use bstr::BString;
use nvar_formats::archive::Archive;
use nvar_formats::elf::{Dynamic, Elf};
use nvar_formats::{FileKind, LinkerSymbol, Machine, host_machine, linker_symbols};

use super::archive_members::archive_members;
use super::bytes::{Bytes, Unwritten};
use super::place::{AtPlace, InputError, Place};
use super::system::FileSystem;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    SharedLibrary,
    Member,
    Object,
    /// A bare cubin, fatbin or PTX file.
    DeviceImage,
    Program,
}

impl Role {
    pub fn is_linked(self) -> bool {
        matches!(self, Self::SharedLibrary | Self::Program)
    }
}

#[derive(Clone)]
pub(crate) struct Unit {
    pub(crate) place: Place,
    pub(crate) role: Role,
    /// A bare device image has none.
    pub(crate) machine: Option<Machine>,
    pub(crate) bytes: Bytes,
    /// The first member up to this one that is not ELF.
    pub(crate) foreign_member: Option<BString>,
}

/// The objects with GPU code that a binary will hold. Its stand-in has the symbols alone.
pub(crate) struct PlannedParts(pub(crate) Vec<Unit>);

impl Unwritten for PlannedParts {}

impl Unit {
    pub(crate) fn new(place: Place, role: Role, machine: Machine, bytes: Bytes) -> Self {
        Self { place, role, machine: Some(machine), bytes, foreign_member: None }
    }

    /// For a file that is no archive.
    pub(crate) fn of_file(path: &Path, bytes: Bytes) -> Result<Self, InputError> {
        let place = Place::file(path);
        let (role, machine) = identify(&bytes).at(&place)?;
        Ok(Self { place, role, machine, bytes, foreign_member: None })
    }

    /// The file as one unit, or an archive's objects.
    pub(crate) fn all_in(files: &dyn FileSystem, path: &Path, bytes: Bytes) -> Result<Vec<Self>, InputError> {
        let place = Place::file(path);
        if FileKind::of(&bytes) != FileKind::Archive {
            return Ok(vec![Self::of_file(path, bytes)?]);
        }
        let mut foreign_member = None;
        let mut units = Vec::new();
        for member in archive_members(files, path, &bytes, &Archive::parse(&bytes).at(&place)?)? {
            let place = Place::member(path, &member.name);
            let kind = FileKind::of(&member.bytes);
            if kind != FileKind::Elf {
                foreign_member.get_or_insert(member.name);
            }
            // Linkers pass over other members: text, cubins, archives.
            if matches!(kind, FileKind::Elf | FileKind::Bitcode | FileKind::OffloadBundle | FileKind::ForeignObject(_))
                && let (Role::Object, machine) = identify(&member.bytes).at(&place)?
            {
                units.push(Self {
                    place,
                    role: Role::Member,
                    machine,
                    bytes: member.bytes,
                    foreign_member: foreign_member.clone(),
                });
            }
        }
        Ok(units)
    }

    /// The units that have its GPU code: itself, or the objects of a binary that is not yet linked.
    pub(crate) fn parts(&self) -> &[Self] {
        self.bytes.unwritten().map_or(std::slice::from_ref(self), |PlannedParts(objects)| objects)
    }

    pub(crate) fn dynamic(&self) -> Result<Dynamic<'_>, InputError> {
        Dynamic::parse(&self.bytes).at(&self.place)
    }

    /// What an object or member shows to the host linker.
    pub(crate) fn linker_symbols(&self) -> Result<Vec<LinkerSymbol<'_>>, InputError> {
        if !matches!(self.role, Role::Object | Role::Member) {
            return Ok(Vec::new());
        }
        Ok(linker_symbols(&self.bytes).at(&self.place)?.unwrap_or_default())
    }

    /// Its sections, if it is ELF.
    pub(crate) fn elf(&self) -> Result<Option<Elf<'_>>, InputError> {
        (FileKind::of(&self.bytes) == FileKind::Elf).then(|| Elf::parse(&self.bytes)).transpose().at(&self.place)
    }
}

fn identify(data: &[u8]) -> nvar_formats::Result<(Role, Option<Machine>)> {
    match FileKind::of(data) {
        FileKind::Fatbin | FileKind::Ptx => Ok((Role::DeviceImage, None)),
        FileKind::Bitcode | FileKind::OffloadBundle => Ok((Role::Object, Some(host_machine(data)?))),
        FileKind::Elf => match Elf::parse(data)? {
            elf if elf.is_cubin() => Ok((Role::DeviceImage, None)),
            elf if elf.is_relocatable() => Ok((Role::Object, Some(elf.host_machine()?))),
            elf => Ok((linked_role(&Dynamic::parse(data)?), Some(elf.host_machine()?))),
        },
        kind => Err(nvar_formats::Error::unsupported(format!("not an ELF file or an archive, but {kind}"))),
    }
}

/// Sound ELF, of a class or for a processor that is no supported host.
pub(crate) fn is_foreign_elf(data: &[u8]) -> bool {
    let is_foreign = |error| matches!(error, nvar_formats::Error::Unsupported(_));
    FileKind::of(data) == FileKind::Elf && Elf::machine_of(data).map_or_else(is_foreign, |machine| !machine.is_host())
}

pub(crate) fn linked_role(binary: &Dynamic) -> Role {
    if binary.is_program() { Role::Program } else { Role::SharedLibrary }
}
