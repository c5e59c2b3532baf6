//! Writes binary files: objects and archives as GNU binutils would write them, stubs of link outputs, and copies of a
//! file with different GPU images.
//!
//! Whatever is kept from an input is copied verbatim. The crate is internal to nvar, and no item in it is a stable
//! interface.
#![doc(hidden)]

pub mod archive;
mod binary_stub;
mod container;
mod device_link_stub;
mod error;
mod extract;
pub mod member_list;
mod new_object;
mod object_writer;
mod output;
mod partial_link;
mod replace;
mod section_filter;
mod strip;

pub use binary_stub::{BinaryStub, DynamicSymbol};
pub use container::{Part, Rebuilt, rebuild};
pub use device_link_stub::{clang_link_stub, device_link_stub};
pub use error::Error;
pub use extract::extract;
pub use new_object::NewObject;
pub use output::{BLOCK_SIZE, Output, WRITE_SIZE};
pub use partial_link::partial_link;
pub use replace::replace_containers;
pub use section_filter::{SectionPatterns, keep_sections};
pub use strip::{Stripped, strip_debug};
