//! Tells what a file of a build is from its name, since most of them do not exist yet.

use bstr::ByteSlice;
use nvar_formats::archive::base_name;
use nvar_input::has_ending;

/// The endings of what a link reads besides objects and libraries: scripts, lists of symbols, response files and images.
const OTHER_LINK_INPUTS: [&str; 14] =
    ["map", "ver", "version", "lds", "ld", "sym", "syms", "exp", "exports", "rsp", "params", "cubin", "fatbin", "ptx"];

pub(crate) fn is_object(path: &[u8]) -> bool {
    has_ending(path, &["o", "obj", "lo"])
}

pub(crate) fn is_library(path: &[u8]) -> bool {
    let is_version = |rest: &[u8]| rest.iter().all(|byte| byte.is_ascii_digit() || *byte == b'.');
    has_ending(path, &["a", "so", "la"])
        || base_name(path).rsplit_once_str(".so.").is_some_and(|(_, rest)| is_version(rest))
}

/// Whether a link may write a file of this name, other than an object.
pub(crate) fn is_binary(path: &[u8]) -> bool {
    !base_name(path).contains(&b'.')
        || has_ending(path, &["exe", "out", "x", "ex"])
        || is_library(path) && !has_ending(path, &["a"])
}

pub(crate) fn is_link_input(path: &[u8]) -> bool {
    is_object(path) || is_library(path) || has_ending(path, &OTHER_LINK_INPUTS)
}
