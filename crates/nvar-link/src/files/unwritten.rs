//! Stand-ins for the files that a build has yet to write. Each is an input like any other.

use std::path::{Path, PathBuf};

use nvar_edit::archive::{self, NewMember, Style};
use nvar_formats::GpuTarget;
use nvar_formats::archive::base_name;

use super::archive_members::PlannedMembers;
use super::bytes::{Bytes, Unwritten};
use super::paths::as_word;
use super::place::{AtPlace, InputError, Place};
use super::system::FileSystem;

/// Those that a device link will have code for.
pub(crate) struct PlannedTargets(pub(crate) Vec<GpuTarget>);

impl Unwritten for PlannedTargets {}

impl Bytes {
    /// Empty unless it stands for a device link.
    pub(crate) fn planned_targets(&self) -> &[GpuTarget] {
        self.unwritten().map_or(&[], |PlannedTargets(targets)| targets)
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
    Ok(Bytes::standing_for(thin.at(&Place::file(archive))?.into_bytes(), PlannedMembers(members.to_vec())))
}
