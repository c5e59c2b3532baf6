//! Tests that the manual, the help and the installation methods match the program.

mod codes;
pub(crate) mod docs;
pub(crate) mod help;
mod installs;
mod real_examples;
pub(crate) mod recipes;
mod transcripts;
