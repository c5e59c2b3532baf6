//! New objects and archives from old ones, with the bytes that GNU binutils would write.
//!
//! What is kept is copied verbatim. Internal to nvar: no item here is a stable interface.
#![doc(hidden)]

pub mod archive;
mod error;
mod extract;
pub mod member_list;
mod new_object;
mod object_writer;
mod output;
mod patterns;
mod section_filter;
mod stand_in;
mod string_table;

pub use error::Error;
pub use extract::extract;
pub use new_object::NewObject;
pub use output::Output;
pub use patterns::SectionPatterns;
pub use section_filter::keep_sections;
pub use stand_in::{device_link_stand_in, hip_link_stand_in};
