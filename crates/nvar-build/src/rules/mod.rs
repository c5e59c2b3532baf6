//! What a build tool would run, read from its own files. No build tool is run.

pub(crate) mod makefiles;
pub(crate) mod ninja;
pub(crate) mod rule;
pub(crate) mod shell;
