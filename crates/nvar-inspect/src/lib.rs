//! What GPU code a file holds, where its bytes go, and how two files differ.
//!
//! Knows no byte layout and no terminal. Internal to nvar: no item here is a stable interface.
#![doc(hidden)]

mod binary;

pub mod diff;
mod filter;
mod module;
pub mod size;
mod unit;

pub use binary::{Binary, Contents};

pub use filter::{Filter, Patterns};
pub use module::Module;
pub use unit::Unit;
