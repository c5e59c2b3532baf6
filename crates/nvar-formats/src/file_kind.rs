//! Identifies a file's format from its contents.

use std::fmt;

use crate::cuda::ptx::is_ptx;
use crate::magic;

/// The format of a file, according to its first bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FileKind {
    Elf,
    Archive,
    Bitcode,
    OffloadBundle,
    Fatbin,
    Ptx,
    /// An object in a non-ELF format, with the name of that format.
    ForeignObject(&'static str),
    Empty,
    Other,
}

impl FileKind {
    pub fn of(data: &[u8]) -> Self {
        let starts = |magics: &[&[u8]]| magics.iter().any(|magic| data.starts_with(magic));
        match data {
            [] => Self::Empty,
            [0x7f, b'E', b'L', b'F', ..] => Self::Elf,
            _ if starts(&[magic::ARCHIVE, magic::THIN_ARCHIVE]) => Self::Archive,
            _ if starts(&[magic::BITCODE]) => Self::Bitcode,
            _ if starts(&[magic::BUNDLE, magic::COMPRESSED_BUNDLE]) => Self::OffloadBundle,
            _ if starts(&[magic::FATBIN]) => Self::Fatbin,
            [0xce | 0xcf, 0xfa, 0xed, 0xfe, ..] | [0xde, 0xc0, 0x17, 0x0b, ..] => Self::ForeignObject("Mach-O"),
            [0, b'a', b's', b'm', ..] => Self::ForeignObject("WebAssembly"),
            // COFF has no magic. It starts with a machine number, and an object has 0 as the optional header's size at
            // offset 16.
            [0x64, 0x86 | 0xaa, ..] | [0x4c, 0x01, ..] if data.get(16..18) == Some(&[0, 0]) => {
                Self::ForeignObject("COFF")
            }
            [0, 0, 0xff, 0xff, _, 0, 0x64, 0x86 | 0xaa, ..] => Self::ForeignObject("COFF"),
            _ if is_ptx(data) => Self::Ptx,
            _ => Self::Other,
        }
    }
}

impl fmt::Display for FileKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Elf => "an ELF file",
            Self::Archive => "an archive",
            Self::Bitcode => "LLVM bitcode",
            Self::OffloadBundle => "an offload bundle",
            Self::Fatbin => "a fatbin",
            Self::Ptx => "PTX text",
            Self::ForeignObject(format) => return write!(f, "a {format} object"),
            Self::Empty => "an empty file",
            Self::Other => "a file of unknown format",
        })
    }
}
