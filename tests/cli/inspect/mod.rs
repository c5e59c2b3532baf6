//! Tests of the commands that show what GPU code a file holds.

mod bitcode;
mod commands;
