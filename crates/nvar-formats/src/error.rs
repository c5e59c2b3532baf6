//! Defines the error that all readers return.

use std::fmt::Display;

/// The result of reading a binary format.
pub type Result<T> = std::result::Result<T, Error>;

/// Why some bytes cannot be read. Callers add the file and the archive member.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    #[error("truncated or damaged: {0} is cut short")]
    Truncated(String),
    #[error("damaged: {0}")]
    Damaged(String),
    #[error("{0}")]
    Unsupported(String),
    /// `ld -r` concatenated the bitcode sections of several objects.
    #[error("`ld -r` has joined the bitcode of several objects, which no linker can read")]
    JoinedBitcode,
}

impl Error {
    #[cold]
    pub(crate) fn truncated(what: impl Display) -> Self {
        Self::Truncated(what.to_string())
    }

    pub fn damaged(how: impl Display) -> Self {
        Self::Damaged(how.to_string())
    }

    pub fn unsupported(what: impl Display) -> Self {
        Self::Unsupported(what.to_string())
    }
}

impl From<object::Error> for Error {
    fn from(error: object::Error) -> Self {
        Self::damaged(error)
    }
}
