//! The way from a command to what it asks of a host linker: through nvcc, a compiler driver, or neither.

mod driver;
mod ld;
mod ld_options;
mod line;
mod plans;
mod request;
mod sorted;

pub(crate) use self::driver::linker_line;
pub(crate) use self::ld::read_linker_line;
pub(crate) use self::line::Line;
pub(crate) use self::plans::{Answer, Plans};
pub use self::request::OutputKind;
pub(crate) use self::request::{HostRequest, Item, Mode, Source, Symbolic};
pub(crate) use self::sorted::Sorted;
pub(super) use self::sorted::{does_other_job, is_source, takes_value};
