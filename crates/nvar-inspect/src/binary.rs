//! A file that the user named, and the units in it: itself, or an archive's members.

use std::path::{Path, PathBuf};

use nvar_formats::archive::Archive;
use nvar_formats::inventory::Holder;
use nvar_formats::{Error, FileKind, GpuCode, check_total_size};
use nvar_link::{
    ArchiveMember, AtPlace, Bytes, FileSystem, InputError, Place, archive_members, map_in_order, try_map_in_order,
};
use nvar_link::{Coverage, PlacedContainer};

use crate::{Module, Unit};

pub struct Binary {
    pub path: PathBuf,
    pub bytes: Bytes,
    /// If it is an archive.
    pub members: Option<Vec<ArchiveMember>>,
    pub is_thin: bool,
}

pub struct Contents<'b> {
    pub binary: &'b Binary,
    pub units: Vec<Unit<'b>>,
}

impl Binary {
    pub fn open(files: &dyn FileSystem, path: &Path) -> Result<Self, InputError> {
        let bytes = files.read(path).at(&Place::file(path))?;
        let archive = (FileKind::of(&bytes) == FileKind::Archive).then(|| Archive::parse(&bytes));
        let archive = archive.transpose().at(&Place::file(path))?;
        let members = archive.as_ref().map(|archive| archive_members(files, path, &bytes, archive)).transpose()?;
        let is_thin = archive.is_some_and(|archive| archive.is_thin);
        Ok(Self { path: path.to_owned(), bytes, members, is_thin })
    }

    /// With the files that a thin archive names.
    pub fn size(&self) -> u64 {
        let outside = self.members.iter().flatten().filter(|_| self.is_thin).map(|member| member.bytes.len());
        (self.bytes.len() + outside.sum::<usize>()) as u64
    }

    pub fn contents(&self) -> Result<Contents<'_>, InputError> {
        let units = match &self.members {
            None => {
                let place = Place::file(&self.path);
                vec![Unit { holder: Holder::parse(&self.bytes).at(&place)?, place }]
            }
            Some(members) => try_map_in_order(members, |member| {
                let place = Place::member(&self.path, &member.name);
                Ok(Unit { holder: of_member(&member.bytes).at(&place)?, place })
            })?,
        };
        let containers = Vec::from_iter(units.iter().flat_map(|unit| &unit.holder.containers));
        let costs = map_in_order(&containers, |container| container.promised_size());
        check_total_size(costs.into_iter(), self.size()).at(&Place::file(&self.path))?;
        Ok(Contents { binary: self, units })
    }
}

/// Unmapping a large file takes a fifth of a listing's time, and would be left to one thread.
impl Drop for Binary {
    fn drop(&mut self) {
        self.bytes.set_aside();
    }
}

/// An archive may hold anything beside its objects.
fn of_member(bytes: &[u8]) -> nvar_formats::Result<Holder<'_>> {
    let has_containers = matches!(FileKind::of(bytes), FileKind::Fatbin | FileKind::OffloadBundle);
    let is_read = nvar_formats::elf::Elf::machine_of(bytes).is_ok() || has_containers;
    match Holder::parse(bytes) {
        Err(Error::Unsupported(_)) if !is_read => Ok(Holder::opaque(bytes)),
        holder => holder,
    }
}

impl<'b> Contents<'b> {
    /// In the order of the file, and numbered from 1.
    pub fn modules(&self) -> Vec<Module<'_, 'b>> {
        let containers = self.units.iter().flat_map(|unit| unit.holder.containers.iter().map(move |each| (unit, each)));
        containers.zip(1..).map(|((unit, container), number)| Module { number, unit, container }).collect()
    }

    pub fn containers(&self) -> Vec<PlacedContainer<'_>> {
        self.units.iter().flat_map(|unit| unit.holder.containers.iter().map(|each| (&unit.place, each))).collect()
    }

    pub fn coverage(&self) -> Result<Coverage, InputError> {
        nvar_link::coverage(&Place::file(&self.binary.path), &self.binary.bytes, &self.containers())
    }

    pub fn is_linked(&self) -> bool {
        self.binary.members.is_none() && self.units.iter().any(|unit| unit.holder.is_linked)
    }

    /// The units whose GPU code is out of sight.
    pub fn hiding(&self) -> impl Iterator<Item = &Unit<'b>> {
        let kpacked = self.units.iter().filter(|unit| unit.holder.is_kpacked);
        self.with_host_lto().filter(|unit| unit.holder.containers.is_empty()).chain(kpacked)
    }

    /// The units that have GPU code in the host compiler's intermediate code, be it a second copy.
    pub fn with_host_lto(&self) -> impl Iterator<Item = &Unit<'b>> {
        let has_gpu_code = |unit: &&Unit| GpuCode::of(unit.holder.bytes).is_ok_and(|code| code != GpuCode::None);
        self.units.iter().filter(|unit| unit.holder.has_host_lto).filter(has_gpu_code)
    }
}
