//! Parses the text files that host linkers read: implicit linker scripts such as `libc.so`, which only name other
//! inputs, and version scripts and dynamic lists.

mod stub;
mod tokens;
mod versions;

pub use stub::{ScriptInput, StubCommand, parse_stub};
pub use versions::{SymbolPattern, VersionNode, parse_versions};
