use std::fmt::Display;

pub type Result<T> = std::result::Result<T, Error>;

/// What is wrong with some bytes. Callers add the file and the member.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    #[error("truncated or damaged: {0} is cut short")]
    Truncated(String),
    #[error("damaged: {0}")]
    Damaged(String),
    #[error("{0}")]
    Unsupported(String),
    /// It appends one object's section to another's.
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
