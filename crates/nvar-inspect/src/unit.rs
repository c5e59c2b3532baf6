use nvar_formats::inventory::Holder;
use nvar_link::{Place, as_word};

/// A file, or a member of an archive.
pub struct Unit<'b> {
    pub place: Place,
    pub holder: Holder<'b>,
}

impl Unit<'_> {
    /// The member's name or the file's path. `None` for a linked file, whose name is no module's.
    pub(crate) fn object_name(&self) -> Option<&[u8]> {
        (!self.holder.is_linked).then(|| self.place.member.as_ref().map_or(as_word(&self.place.file), |name| name))
    }
}
