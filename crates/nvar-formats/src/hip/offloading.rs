//! Reads `.llvm.offloading`, the new offload driver's section. It is a sequence of offload binaries, one for each
//! target.
//!
//! | record | fields; offsets count from the binary's magic |
//! |---|---|
//! | header | magic, `u32 version`, `u64 size`, `u64 entry offset`, `u64` entry size or count |
//! | entry | `u16 image kind`, `u16 producer`, `u32 flags`, `u64` place and size of strings, of image |
//! | string | `u64` offsets of a key and of its value; from version 2, `u64 value size` |

use std::ops::Range;

use crate::budget::Budget;
use crate::bytes::View;
use crate::{Error, Result, magic};

pub const ENTRY_SIZE: u64 = 40;
/// A bound on the key-value strings of an entry. clang writes two or three.
const MAX_STRINGS: u64 = 64;

/// One image of an offload binary, with its metadata.
#[derive(Clone)]
pub struct Entry<'data> {
    pub image_kind: u16,
    pub producer: u16,
    pub flags: u32,
    /// The key-value pairs, such as `triple` and `arch`.
    pub strings: Vec<(&'data [u8], &'data [u8])>,
    pub code: &'data [u8],
    /// The entire offload binary, if this is its only entry.
    pub binary: Option<&'data [u8]>,
}

impl<'data> Entry<'data> {
    fn parse(binary: View<'data>, entry: View, string_size: u64, budget: &Budget) -> Result<Self> {
        let table = binary.skip(entry.u64(8)?)?;
        let string = |index: u64| {
            let text = |field| Ok::<_, Error>(&**budget.c_string(binary, table.u64(index * string_size + field)?)?);
            Ok((text(0)?, text(8)?))
        };
        Ok(Self {
            image_kind: entry.u16(0)?,
            producer: entry.u16(2)?,
            flags: entry.u32(4)?,
            code: budget.take(binary.slice(entry.u64(24)?, entry.u64(32)?)?.bytes())?,
            strings: (0..entry.u64(16)?.min(MAX_STRINGS)).map(string).collect::<Result<_>>()?,
            binary: None,
        })
    }
}

/// One offload binary.
pub(crate) struct OffloadBinary<'data> {
    /// The binary's byte range in its section.
    pub(crate) range: Range<usize>,
    pub(crate) entries: Vec<Entry<'data>>,
}

pub(crate) fn binaries(section: &[u8]) -> Result<Vec<OffloadBinary<'_>>> {
    let mut rest = View::new(section, "an offload binary");
    let (mut binaries, budget) = (Vec::new(), Budget::for_file(section, "an offload binary"));
    while !rest.is_empty() {
        if !rest.bytes().starts_with(magic::OFFLOAD_BINARY) {
            return Err(Error::damaged("an offload binary has a bad magic number"));
        }
        let binary = rest.slice(0u64, rest.u64(8)?)?;
        let (count, string_size) = match binary.u32(4)? {
            1 => (1, 16),
            2 => (binary.u64(24)?, 24),
            version => return Err(Error::unsupported(format!("an offload binary of unknown version {version}"))),
        };
        let table = binary.skip(binary.u64(16)?)?;
        let entry = |index: u64| {
            let entry = Entry::parse(binary, table.skip(index * ENTRY_SIZE)?, string_size, &budget)?;
            Ok(Entry { binary: (count == 1).then_some(binary.bytes()), ..entry })
        };
        let start = section.len() - rest.bytes().len();
        let entries = (0..count).map(entry).collect::<Result<_>>()?;
        binaries.push(OffloadBinary { range: start..start + binary.bytes().len(), entries });
        rest = rest.skip(binary.len())?.skip_zeros();
    }
    Ok(binaries)
}
