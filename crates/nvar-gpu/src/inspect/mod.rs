//! What GPU code a file holds, where its bytes go, and how two files differ.

mod binary;

pub mod diff;
mod filter;
mod module;
pub mod size;
mod unit;

pub use self::binary::{Binary, Contents};

pub use self::filter::{Filter, NamePatterns};
pub use self::module::ListedModule;
pub use self::unit::ListedObject;
