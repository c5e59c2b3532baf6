//! Text that host linkers read: scripts that stand in for a library, and version scripts.

mod stub;
mod tokens;
mod versions;

pub use stub::{ScriptInput, StubCommand, parse_stub};
pub use versions::{SymbolPattern, VersionNode, parse_versions};
