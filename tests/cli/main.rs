//! Tests of the `nvar` program. Those that need a compiler or binutils are ignored by default;
//! `cargo test -- --ignored` runs them, and installs what they need.
#![expect(clippy::unwrap_used, reason = "a failed step fails the test")]

mod ar;
mod bad_input;
mod bitcode;
mod check_causes;
mod check_commands;
mod check_fixes;
mod device_symbols;
mod docs;
mod extract;
mod gnu_cases;
mod hip_launches;
mod hip_links;
mod host_links;
mod host_symbols;
mod inspection;
mod launches;
mod loads;
mod real_binutils;
mod real_device_links;
mod real_hip_links;
mod real_host_links;
mod real_launches;
mod real_loader;
mod real_nvlink;
mod real_repackaging;
mod recorded_links;
mod repackaging;
mod safe_output;
mod support;
mod unpacking;
