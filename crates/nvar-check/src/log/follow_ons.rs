//! The errors that only follow from earlier ones.

use std::path::Path;

use bstr::{BString, ByteSlice};
use hashbrown::HashSet;
use nvar_input::{as_path, path_bytes};

use super::logged::LoggedError;
use crate::outcome::Stage;
use crate::wording::library_name;
use crate::{Code, file_name};

/// How many lines of other jobs may come between two of one error.
pub(super) const REACH: u64 = 200;

/// Whether it only tells that an earlier step wrote nothing, or that a missing library defines nothing.
pub(super) fn is_follow_on(error: &LoggedError, earlier: &[LoggedError], failed_outputs: &HashSet<String>) -> bool {
    let is_failed_library = |flag: &BString| {
        let name = flag.strip_prefix(b"-l").map_or_else(|| library_name(as_path(flag)), |name| name.to_str().ok());
        failed_outputs
            .iter()
            .any(|output| *flag == *output || name.is_some() && library_name(Path::new(output)) == name)
    };
    let is_unwritten = |file: &Path| {
        let is_device_link = ["dlink.o", "device_link.o"].iter().any(|ending| path_bytes(file).ends_with_str(ending));
        failed_outputs.contains(&file_name(file))
            || is_device_link && earlier.iter().any(|each| each.stage == Stage::DeviceLink)
    };
    let lacks_library = |each: &LoggedError| each.text.ends_with("=> not found") && error.line - each.line <= REACH;
    !earlier.is_empty()
        && match error.code {
            Code::UnusableInput => error.location.as_ref().is_some_and(|location| is_unwritten(&location.file)),
            Code::MissingLibrary | Code::MissingSharedLibrary => error.library.as_ref().is_some_and(is_failed_library),
            Code::UndefinedHostSymbol => {
                error.stage == Stage::Load && error.text.ends_with(')') && earlier.iter().any(lacks_library)
            }
            _ => false,
        }
}
