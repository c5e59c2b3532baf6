//! Defines the error that all writers return.

use bstr::BString;

/// Why a file cannot be written or rewritten. Callers add the file and the archive member.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Format(#[from] nvar_formats::Error),
    #[error("an executable or shared library; sections can be copied only from relocatable objects")]
    NotRelocatable,
    #[error("symbol `{symbol}' required but not present: section {section} refers to it, and it is in no kept section")]
    DroppedSymbol { symbol: BString, section: BString },
    #[error("section {0} depends on a section that is not kept")]
    DroppedLink(BString),
    #[error("{0} is too large for its format")]
    TooLarge(String),
    #[error("{0} cannot go into {1}")]
    UnsupportedInContainer(&'static str, &'static str),
    #[error("its GPU target is unknown; put the target in the file name, as in 3.gfx90a.bc")]
    NoTarget,
    #[error(
        "{new} bytes of GPU code do not fit in the {room} bytes at {offset:#x}, and cannot move, since host code \
         refers to that address"
    )]
    NoRoom { offset: u64, room: u64, new: u64 },
    #[error("no room for another program header, since {0} follows the program headers")]
    NoRoomForSegments(BString),
}
