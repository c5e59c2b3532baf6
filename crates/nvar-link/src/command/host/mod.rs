//! Finds out what a command asks of the host linker.
//!
//! A compiler driver is not modelled but probed: `driver_args` separates its options from its inputs, and `driver` runs
//! it with `-###` to get the linker's arguments. `ld` parses those into a `HostRequest`.

mod driver;
mod driver_args;
mod ld;
mod ld_options;
mod request;

pub(crate) use self::driver::{CommandLine, DriverProbes, ProbeOutput, linker_line};
pub(crate) use self::driver_args::DriverArgs;
pub(super) use self::driver_args::{does_other_job, is_source, takes_value};
pub(crate) use self::ld::read_linker_line;
pub use self::request::OutputKind;
pub(crate) use self::request::{HostRequest, Item, PositionalFlags, Source, Symbolic};
