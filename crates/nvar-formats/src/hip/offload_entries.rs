//! Reads the offload entries of clang's new offload driver. Each tells the link to register a kernel or a variable.
//!
//! | entry | fields |
//! |---|---|
//! | from clang 20 | `u64 0`, `u16 version`, `u16 kind`, `u32 flags`, the host's address, the name's address, `u64 size`, 16 more bytes |
//! | before | the host's address, the name's address, `u64 size`, 8 more bytes. The section's name tells the kind |

use bstr::{BStr, ByteSlice};

use crate::elf::Elf;
use crate::{IndexSet, OffloadKind, Result};

/// The sections of entries, each with the kind of its entries if they do not record their own.
const SECTIONS: [(&str, Option<OffloadKind>); 4] = [
    ("llvm_offload_entries", None),
    ("hip_offloading_entries", Some(OffloadKind::Hip)),
    ("cuda_offloading_entries", Some(OffloadKind::Cuda)),
    ("omp_offloading_entries", Some(OffloadKind::OpenMp)),
];
/// The sections of a linked file in which the names may be.
const NAME_SECTIONS: [&str; 2] = [".llvm.rodata.offloading", ".rodata"];

/// One entry of a section.
struct Entry {
    kind: OffloadKind,
    /// The offset of the name's address in the section.
    name_field: u64,
    /// A variable has a size, and a kernel has none.
    is_kernel: bool,
}

fn entries(data: &[u8]) -> impl Iterator<Item = (bool, usize, &[u8])> {
    let is_versioned = data.starts_with(&[0, 0, 0, 0, 0, 0, 0, 0, 1, 0]);
    let size = if is_versioned { 56 } else { 32 };
    data.chunks_exact(size).enumerate().map(move |(index, entry)| (is_versioned, index * size, entry))
}

fn entries_in(elf: &Elf, (section, kind): (&str, Option<OffloadKind>)) -> Vec<Entry> {
    let read = |(is_versioned, start, entry): (bool, usize, &[u8])| {
        let name_field = if is_versioned { 24 } else { 8 };
        let recorded = match entry[10] {
            1 => OffloadKind::OpenMp,
            2 => OffloadKind::Cuda,
            _ => OffloadKind::Hip,
        };
        let is_kernel = entry[name_field + 8..name_field + 16] == [0; 8];
        Entry { kind: kind.unwrap_or(recorded), name_field: (start + name_field) as u64, is_kernel }
    };
    entries(elf.section_data(section).unwrap_or_default()).map(read).collect()
}

pub fn is_offload_entries(section: &[u8]) -> bool {
    SECTIONS.iter().any(|(name, _)| name.as_bytes() == section)
}

/// How a release of clang stores its entries. The registration code of one layout does not read those of another.
#[derive(Clone, Copy, PartialEq)]
pub enum EntryLayout {
    /// Up to clang 19, an entry has no version, and each kind has a section.
    Plain,
    Versioned,
    /// From clang 21, all kinds share one section.
    Unified,
}

impl EntryLayout {
    /// Returns `None` if the file has no entries.
    pub fn of(elf: &Elf) -> Option<Self> {
        SECTIONS.into_iter().find_map(|(section, kind)| {
            let (is_versioned, ..) = entries(elf.section_data(section)?).next()?;
            Some(match kind {
                None => Self::Unified,
                Some(_) if is_versioned => Self::Versioned,
                Some(_) => Self::Plain,
            })
        })
    }

    pub fn section(self, kind: OffloadKind) -> &'static str {
        let own = SECTIONS.into_iter().find(|&(_, own)| self != Self::Unified && own == Some(kind));
        own.unwrap_or(SECTIONS[0]).0
    }
}

/// Returns the kinds of the file's entries.
pub fn offload_entry_kinds(elf: &Elf) -> IndexSet<OffloadKind> {
    SECTIONS.into_iter().flat_map(|section| entries_in(elf, section)).map(|entry| entry.kind).collect()
}

/// Returns the device names of the kernels of one kind that a linked file's entries register.
pub fn offload_entry_kernels<'data>(elf: &Elf<'data>, kind: OffloadKind) -> Result<Vec<&'data BStr>> {
    let mut kernels = Vec::new();
    for section in SECTIONS {
        let mut entries = entries_in(elf, section);
        entries.retain(|entry| entry.kind == kind && entry.is_kernel);
        for names in NAME_SECTIONS.into_iter().filter(|_| !entries.is_empty()) {
            let (pointers, text) = (elf.pointers(section.0, names)?, elf.section_data(names).unwrap_or_default());
            let offsets = entries.iter().filter_map(|entry| usize::try_from(*pointers.get(&entry.name_field)?).ok());
            // Each name is read once, however many entries point at it or into it.
            let starts = offsets.filter(|&offset| offset == 0 || text.get(offset - 1) == Some(&0));
            let names = IndexSet::from_iter(starts).into_iter();
            kernels.extend(names.filter_map(|offset| text.get(offset..)?.split_str("\0").next()).map(BStr::new));
        }
    }
    Ok(kernels)
}
