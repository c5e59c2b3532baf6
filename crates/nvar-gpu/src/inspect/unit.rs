use nvar_formats::inventory::HostFile;
use nvar_input::{Bytes, Location, path_bytes};

/// A file, or a member of an archive.
pub struct ListedObject<'b> {
    pub location: Location,
    pub bytes: &'b Bytes,
    pub host_file: HostFile<'b>,
}

impl ListedObject<'_> {
    /// The member's name or the file's path. `None` for a linked file, whose name is no module's.
    pub(crate) fn object_name(&self) -> Option<&[u8]> {
        (!self.host_file.is_linked)
            .then(|| self.location.member.as_ref().map_or(path_bytes(&self.location.file), |name| name))
    }
}
