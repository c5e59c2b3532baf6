//! Tests that the manual, the help and the install routes match the program.

pub(crate) mod docs;
pub(crate) mod help;
mod installs;
mod real_recipes;
