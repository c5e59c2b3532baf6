//! Tests of the commands that write objects, archives and binaries.

mod ar;
mod extract;
mod gnu_cases;
mod prune_and_repack;
mod unpack_and_pack;
