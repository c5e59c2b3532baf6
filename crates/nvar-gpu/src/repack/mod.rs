//! Files with fewer, other or differently compressed GPU images: what to keep, and the unpacked directory.

mod manifest;
mod pack;
mod prune;
mod recompress;
mod rewrite;
mod unpack;

pub use self::manifest::{MANIFEST, ORIGINAL};
pub use self::pack::{Changes, Directory};
pub use self::prune::{Pruning, Request, Wanted};
pub use self::recompress::{Recompression, recompress};
pub use self::rewrite::{Rewritten, rewrite};
pub use self::unpack::unpack;
