//! Holds one module for each command, with the command's options and its `run` function.

pub(crate) mod ar;
pub(crate) mod audit;
pub(crate) mod check;
pub(crate) mod completions;
pub(crate) mod diff;
pub(crate) mod explain;
pub(crate) mod extract;
pub(crate) mod graph;
pub(crate) mod install_data;
pub(crate) mod libs;
pub(crate) mod list;
pub(crate) mod objcopy;
pub(crate) mod pack;
pub(crate) mod prune;
pub(crate) mod ranlib;
pub(crate) mod repack;
pub(crate) mod run;
pub(crate) mod size;
pub(crate) mod symbols;
pub(crate) mod unpack;
pub(crate) mod why_undefined;
