//! A file that the user named, and the units in it: itself, or an archive's members.

use std::ops::Deref;
use std::path::Path;

use nvar_formats::inventory::HostFile;
use nvar_formats::{Error, FileKind, GpuCode, check_total_size};
use nvar_input::{AtLocation, FileSystem, InputError, InputFile, Location, map_in_order, try_map_in_order};

use super::module::ListedModule;
use super::unit::ListedObject;
use crate::compat::{Coverage, LocatedContainer};

/// An input file whose GPU code is listed, measured or rewritten. Dropping it releases the file's pages.
pub struct Binary(InputFile);

impl Deref for Binary {
    type Target = InputFile;

    fn deref(&self) -> &InputFile {
        &self.0
    }
}

pub struct Contents<'b> {
    pub binary: &'b Binary,
    pub units: Vec<ListedObject<'b>>,
}

impl Binary {
    pub fn open(files: &dyn FileSystem, path: &Path) -> Result<Self, InputError> {
        InputFile::open(files, path).map(Self)
    }

    pub fn contents(&self) -> Result<Contents<'_>, InputError> {
        let units = try_map_in_order(&self.objects(), |&(ref location, bytes)| {
            let host_file = if self.is_archive() { of_member(bytes) } else { HostFile::parse(bytes) };
            Ok(ListedObject { host_file: host_file.at(location)?, location: location.clone(), bytes })
        })?;
        let containers = Vec::from_iter(units.iter().flat_map(|unit| &unit.host_file.containers));
        let costs = map_in_order(&containers, |container| container.declared_size());
        check_total_size(costs.into_iter(), self.size()).at(&Location::file(&self.path))?;
        Ok(Contents { binary: self, units })
    }
}

/// Unmapping a large file takes a fifth of a listing's time, and would be left to one thread.
impl Drop for Binary {
    fn drop(&mut self) {
        self.bytes.release_pages();
    }
}

/// An archive may hold anything beside its objects.
fn of_member(bytes: &[u8]) -> nvar_formats::Result<HostFile<'_>> {
    let has_containers = matches!(FileKind::of(bytes), FileKind::Fatbin | FileKind::OffloadBundle);
    let is_read = nvar_formats::elf::Elf::machine_of(bytes).is_ok() || has_containers;
    match HostFile::parse(bytes) {
        Err(Error::Unsupported(_)) if !is_read => Ok(HostFile::opaque(bytes)),
        host_file => host_file,
    }
}

impl<'b> Contents<'b> {
    /// In the order of the file, and numbered from 1.
    pub fn modules(&self) -> Vec<ListedModule<'_, 'b>> {
        let containers =
            self.units.iter().flat_map(|unit| unit.host_file.containers.iter().map(move |each| (unit, each)));
        containers.zip(1..).map(|((unit, container), number)| ListedModule { number, unit, container }).collect()
    }

    pub fn containers(&self) -> Vec<LocatedContainer<'_>> {
        self.units
            .iter()
            .flat_map(|unit| unit.host_file.containers.iter().map(|each| (&unit.location, unit.bytes, each)))
            .collect()
    }

    pub fn coverage(&self) -> Result<Coverage, InputError> {
        crate::coverage(&Location::file(&self.binary.path), &self.binary.bytes, &self.containers())
    }

    pub fn is_linked(&self) -> bool {
        self.binary.members.is_none() && self.units.iter().any(|unit| unit.host_file.is_linked)
    }

    /// The units whose GPU code is out of sight.
    pub fn hiding(&self) -> impl Iterator<Item = &ListedObject<'b>> {
        let kpacked = self.units.iter().filter(|unit| unit.host_file.is_kpacked);
        self.with_host_lto().filter(|unit| unit.host_file.containers.is_empty()).chain(kpacked)
    }

    /// The units that have GPU code in the host compiler's intermediate code, be it a second copy.
    pub fn with_host_lto(&self) -> impl Iterator<Item = &ListedObject<'b>> {
        let has_gpu_code =
            |unit: &&ListedObject| GpuCode::of(unit.host_file.bytes).is_ok_and(|code| code != GpuCode::None);
        self.units.iter().filter(|unit| unit.host_file.has_host_lto).filter(has_gpu_code)
    }
}
