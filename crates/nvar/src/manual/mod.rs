//! The parts of the manual that the program carries with it.

mod codes;
mod man_pages;

pub(crate) use codes::page;
pub(crate) use man_pages::man_pages;
