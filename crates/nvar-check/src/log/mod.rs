//! The link and load errors in a build log, read as a stream in bounded memory.

mod commands;
mod follow_ons;
mod guess;
mod index;
mod lines;
mod locations;
mod logged;
mod messages;
mod reader;
mod unexplained;

pub use self::commands::LoggedCommand;
pub use self::guess::guess;
pub use self::index::Index;
pub use self::logged::{Log, LoggedError};
pub use self::messages::NOT_RUN_MARK;
