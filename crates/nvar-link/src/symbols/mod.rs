//! Symbols, the needs for them, and the names that come without being asked for.

mod call_chains;
mod needs;
mod patterns;
pub(crate) mod supplied;
mod symbol;

pub(crate) use self::call_chains::{CallChains, longest_of};
pub use self::needs::{DeviceNeed, HostNeed, Kept, Reference};
pub(crate) use self::patterns::Patterns;
pub use self::patterns::occurs_in;
pub use self::symbol::Symbol;
