//! Counts how often a link names each file. A few nested scripts or response files can name one a million times.

use std::path::Path;

use hashbrown::HashMap;
use nvar_input::{AtLocation, FileId, FileSystem, InputCause, InputError, Location};

/// Each time, all its symbols enter the link again.
const MAX_OF_AN_OBJECT: usize = 16;
/// Build tools repeat a library for each of its users.
const MAX_OF_A_LIBRARY: usize = 10_000;

#[derive(Default)]
pub(crate) struct Mentions(HashMap<(FileId, bool), usize>);

impl Mentions {
    /// `is_taken_whole` holds for an object, and for an archive under `--whole-archive`.
    pub(crate) fn count(
        &mut self,
        files: &dyn FileSystem,
        path: &Path,
        is_taken_whole: bool,
    ) -> Result<(), InputError> {
        let Ok(identity) = files.identity(path) else { return Ok(()) };
        let count = self.0.entry((identity, is_taken_whole)).or_default();
        *count += 1;
        let most = if is_taken_whole { MAX_OF_AN_OBJECT } else { MAX_OF_A_LIBRARY };
        if *count > most { Err(InputCause::NamedTooOften(most)).at(&Location::file(path)) } else { Ok(()) }
    }
}
