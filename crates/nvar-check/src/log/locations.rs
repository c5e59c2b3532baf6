//! The files that a message names.

use std::path::Path;

use bstr::ByteSlice;
use nvar_input::{FileSystem, Location, as_path};

/// Among fields with colons between them, the first that is an object, a member or a shared library.
pub(super) fn object_in(text: &[u8]) -> Option<&[u8]> {
    text.split_str(":").find(|field| {
        [".o", ".obj", ".so"].iter().any(|ending| field.ends_with_str(ending))
            || field.contains_str(".so.")
            || field.contains_str(".a(") && field.ends_with(b")")
    })
}

/// `text` ends in `FILE`, `ARCHIVE(MEMBER)` or `ARCHIVE:MEMBER`, and may start with a time stamp.
pub(super) fn location_in(text: &[u8], directory: &Path, files: &dyn FileSystem) -> Location {
    let in_brackets = text.strip_suffix(b")").and_then(|rest| rest.rsplit_once_str("("));
    let (text, member) =
        in_brackets.or(text.rsplit_once_str(":")).map_or((text, None), |(file, member)| (file, Some(member)));
    let text = text.trim_ascii();
    let starts = (0..text.len()).filter(|&start| start == 0 || text[start - 1].is_ascii_whitespace());
    let names = Vec::from_iter(starts.rev().take(8).map(|start| as_path(&text[start..])));
    let exists = |name: &&&Path| names.len() > 1 && files.identity(&directory.join(name)).is_ok();
    let name = names.iter().rfind(exists).or(names.iter().find(|name| name.is_absolute())).or(names.first());
    Location { file: name.map(|name| name.to_path_buf()).unwrap_or_default(), member: member.map(Into::into) }
}
