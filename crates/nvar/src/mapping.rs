//! Maps files into memory. This is the only module that may use `unsafe`.
#![expect(unsafe_code)]

use std::fs::File;
use std::io;
use std::ops::Range;

use memmap2::{Mmap, UncheckedAdvice};
use nvar_input::{Backing, FileId};

/// A read-only memory mapping of a file.
pub(crate) struct Mapping(Mmap, FileId);

impl Mapping {
    pub(crate) fn of(file: &File, identity: FileId) -> io::Result<Self> {
        // SAFETY: the mapping is only read. As with any linker, a file must not be changed in place meanwhile.
        unsafe { Mmap::map(file) }.map(|map| Self(map, identity))
    }
}

impl AsRef<[u8]> for Mapping {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Backing for Mapping {
    fn release_pages(&self, range: Range<usize>) {
        // SAFETY: the mapping is shared and read-only, so a page that is touched again has the same bytes.
        let _ = unsafe { self.0.unchecked_advise_range(UncheckedAdvice::DontNeed, range.start, range.len()) };
    }

    fn mapped_file(&self) -> Option<FileId> {
        Some(self.1)
    }
}
