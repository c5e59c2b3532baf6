//! Lists the magic bytes that start each kind of file.

pub const ARCHIVE: &[u8] = b"!<arch>\n";
pub const THIN_ARCHIVE: &[u8] = b"!<thin>\n";
pub(crate) const BITCODE: &[u8] = b"BC\xc0\xde";
pub const BUNDLE: &[u8] = b"__CLANG_OFFLOAD_BUNDLE__";
pub const COMPRESSED_BUNDLE: &[u8] = b"CCOB";
pub const OFFLOAD_BINARY: &[u8] = b"\x10\xff\x10\xad";
pub(crate) const FATBIN: &[u8] = b"\x50\xed\x55\xba";
