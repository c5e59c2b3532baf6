//! The GPU code of a file: its modules, and which image serves which target.

mod breadth;
mod held_modules;
pub(crate) mod images;
pub mod models;
mod modules;
pub mod serving;

pub(crate) use self::breadth::{Breadth, Tally};
pub(crate) use self::held_modules::{HeldModules, called_modules, has_hidden_module};
pub use self::modules::Unseen;
pub(crate) use self::modules::{Module, Symbols};
