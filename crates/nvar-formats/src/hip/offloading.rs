//! The new offload driver's section: a run of binaries, one for each target.
//!
//! | record | fields; offsets count from the binary's magic |
//! |---|---|
//! | header | magic, `u32 version`, `u64 size`, `u64 entry offset`, `u64` entry size or count |
//! | entry | `u16 image kind`, `u16 producer`, `u32 flags`, `u64` place and size of strings, of image |
//! | string | `u64` offsets of a key and of its value; from version 2, `u64 value size` |

use bstr::BStr;

use crate::bytes::View;
use crate::{Error, Result};

const MAGIC: &[u8] = b"\x10\xff\x10\xad";

/// The triple of each binary's first entry.
pub(super) fn triples(section: &[u8]) -> Result<Vec<&BStr>> {
    let mut rest = View::new(section, "an offload binary");
    let mut triples = Vec::new();
    while !rest.is_empty() {
        if !rest.bytes().starts_with(MAGIC) {
            return Err(Error::damaged("an offload binary lacks its magic"));
        }
        let binary = rest.slice(0u64, rest.u64(8)?)?;
        let string_size = if binary.u32(4)? == 1 { 16 } else { 24 };
        let entry = binary.skip(binary.u64(16)?)?;
        binary.slice(entry.u64(24)?, entry.u64(32)?)?;
        let strings = binary.skip(entry.u64(8)?)?;
        for index in 0..entry.u64(16)? {
            let string = strings.skip(index * string_size)?;
            if binary.c_string(string.u64(0)?)? == "triple" {
                triples.push(binary.c_string(string.u64(8)?)?);
            }
        }
        rest = rest.skip(binary.len())?.skip_zeros();
    }
    Ok(triples)
}
