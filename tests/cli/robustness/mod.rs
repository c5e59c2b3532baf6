//! Tests that bad, huge or cyclic input and failed writes never cause a crash, a hang or a damaged output.

mod atomic_output;
mod bad_input;
mod file_limits;
mod link_limits;
mod mutations;
mod threads;
