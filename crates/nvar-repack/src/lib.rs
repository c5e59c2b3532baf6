//! Files with fewer, other or differently compressed GPU images: what to keep, and the unpacked directory.
//!
//! Knows no byte layout and no terminal. Internal to nvar: no item here is a stable interface.
#![doc(hidden)]

mod manifest;
mod pack;
mod prune;
mod recompress;
mod rewrite;
mod unpack;

pub use manifest::{MANIFEST, ORIGINAL};
pub use pack::{Changes, Directory};
pub use prune::{Pruning, Request, Wanted};
pub use recompress::{Recompression, recompress};
pub use rewrite::{Rewritten, rewrite};
pub use unpack::unpack;
