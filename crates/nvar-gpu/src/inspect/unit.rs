use nvar_formats::inventory::Holder;
use nvar_input::{Location, path_bytes};

/// A file, or a member of an archive.
pub struct ListedObject<'b> {
    pub location: Location,
    pub holder: Holder<'b>,
}

impl ListedObject<'_> {
    /// The member's name or the file's path. `None` for a linked file, whose name is no module's.
    pub(crate) fn object_name(&self) -> Option<&[u8]> {
        (!self.holder.is_linked)
            .then(|| self.location.member.as_ref().map_or(path_bytes(&self.location.file), |name| name))
    }
}
