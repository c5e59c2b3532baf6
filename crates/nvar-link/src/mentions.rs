//! Limits how often a link may name one file. A few nested linker scripts or response files can name a file a million
//! times, and simulating that would never finish.

use std::path::Path;

use hashbrown::HashMap;
use nvar_input::{AtLocation, FileId, FileSystem, InputCause, InputError, Location};

/// The limit for an object is low, because each mention adds all its symbols to the link again.
const MAX_OBJECT_MENTIONS: usize = 16;
/// The limit for a library is high, because build tools repeat a library for each of its users.
const MAX_LIBRARY_MENTIONS: usize = 10_000;

/// Counts the mentions of each file, separately for its uses as an object and as a library.
#[derive(Default)]
pub(crate) struct Mentions(HashMap<(FileId, bool), usize>);

impl Mentions {
    /// Counts one mention, and fails if that exceeds the limit. An archive under `--whole-archive` counts as an object.
    pub(crate) fn count(&mut self, files: &dyn FileSystem, path: &Path, is_object: bool) -> Result<(), InputError> {
        let Ok(identity) = files.identity(path) else { return Ok(()) };
        let count = self.0.entry((identity, is_object)).or_default();
        *count += 1;
        let limit = if is_object { MAX_OBJECT_MENTIONS } else { MAX_LIBRARY_MENTIONS };
        if *count > limit { Err(InputCause::NamedTooOften(limit)).at(&Location::file(path)) } else { Ok(()) }
    }
}
