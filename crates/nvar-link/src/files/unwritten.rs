//! Stand-ins for the files that a build has yet to write. Each is an input like any other.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use nvar_edit::archive::{self, NewMember, Style};
use nvar_formats::GpuTarget;
use nvar_formats::archive::base_name;

use super::bytes::Bytes;
use super::paths::as_word;
use super::place::{AtPlace, InputError, Place};
use super::system::FileSystem;
use super::unit::Unit;

/// What a stand-in's bytes leave out.
pub(crate) enum Unwritten {
    /// The bytes are a thin archive's, so that no member is copied. These are the members' absolute paths.
    Archive(Vec<PathBuf>),
    /// It will have code for these targets.
    DeviceLink(Vec<GpuTarget>),
    /// The bytes have the symbols alone. These are the objects with GPU code that it will hold.
    Binary(Vec<Unit>),
}

impl Bytes {
    pub(crate) fn standing_for(bytes: Vec<u8>, unwritten: Unwritten) -> Self {
        let mut this = Self::new(bytes);
        this.unwritten = Some(Arc::new(unwritten));
        this
    }

    pub(crate) fn unwritten_member(&self, position: usize) -> Option<&Path> {
        let Unwritten::Archive(paths) = self.unwritten.as_deref()? else { return None };
        paths.get(position).map(PathBuf::as_path)
    }

    /// Empty unless it stands for a device link.
    pub(crate) fn planned_targets(&self) -> &[GpuTarget] {
        if let Some(Unwritten::DeviceLink(targets)) = self.unwritten.as_deref() { targets } else { &[] }
    }
}

impl Unit {
    /// The units that have its GPU code: itself, or the objects of a binary that is not yet linked.
    pub(crate) fn parts(&self) -> &[Self] {
        match self.bytes.unwritten.as_deref() {
            Some(Unwritten::Binary(objects)) => objects,
            _ => std::slice::from_ref(self),
        }
    }
}

/// For what `ar` makes of these files, whose paths are absolute.
pub fn archive_stand_in(files: &dyn FileSystem, archive: &Path, members: &[PathBuf]) -> Result<Bytes, InputError> {
    let read = |path: &PathBuf| files.read(path).at(&Place::file(path));
    let contents = members.iter().map(read).collect::<Result<Vec<_>, _>>()?;
    let indexed = members
        .iter()
        .zip(&contents)
        .map(|(path, bytes)| NewMember::from_bytes(base_name(as_word(path)).into(), bytes).at(&Place::file(path)));
    let thin = archive::write(indexed.collect::<Result<_, _>>()?, Style { is_thin: true, ..Style::INDEXED });
    Ok(Bytes::standing_for(thin.at(&Place::file(archive))?.into_bytes(), Unwritten::Archive(members.to_vec())))
}
