//! The GPU code of a file: its modules, and which image serves which target.

mod breadth;
mod held_modules;
pub(crate) mod images;
mod modules;
pub mod serving;

pub use self::breadth::Breadth;
pub(crate) use self::held_modules::{HeldModules, called_modules, has_hidden_module};
pub use self::modules::Unseen;
pub(crate) use self::modules::{Module, Symbols};
