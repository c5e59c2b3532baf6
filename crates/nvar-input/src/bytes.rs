//! The contents of a file, shared between threads, with a cache of what has been decoded from them.

use std::io;
use std::ops::{Deref, Range};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bstr::BString;
use hashbrown::{HashMap, HashSet};
use nvar_formats::cuda::{DeviceCode, Layout, ModuleId};
use nvar_formats::{GpuTarget, OffloadKind};

use crate::{FileId, FileSystem, InputCause, Memo, Unit, parallel};

/// `release_pages` gives each thread a range of this many bytes.
const RELEASED_AT_ONCE: usize = 16 << 20;

/// The memory that holds a file: a mapping or a vector.
pub trait Backing: AsRef<[u8]> + Send + Sync + 'static {
    /// Drops the pages of a range that can be read from the file again, as `MADV_DONTNEED` does.
    fn release_pages(&self, _: Range<usize>) {}

    /// Returns the file that is mapped, if one is.
    fn mapped_file(&self) -> Option<FileId> {
        None
    }
}

impl Backing for Vec<u8> {}

/// All or part of a file's contents. A clone shares the memory and the cache.
#[derive(Clone)]
pub struct Bytes {
    file: Arc<File<dyn Backing>>,
    range: Range<usize>,
    stub: Option<Arc<Stub>>,
}

struct File<B: ?Sized> {
    serial: u64,
    cache: FileCache,
    backing: B,
}

/// Marks a file as a stub for an output that a build has yet to write, and holds what the stub's bytes leave out.
pub enum Stub {
    /// The stub is a thin archive, so that no member is copied.
    Archive(Vec<StubMember>),
    /// The stub has the symbols of a device link and no images. The real object will have code for these targets.
    DeviceLink(Vec<GpuTarget>),
    /// The same for a device link by clang or GCC, whose code registers itself.
    OffloadLink(OffloadKind, Vec<GpuTarget>),
    /// The stub has only dynamic symbols. The real binary will contain these objects with GPU code.
    Binary(Vec<Unit>),
}

/// A member of an archive that a build has yet to write.
#[derive(Clone)]
pub struct StubMember {
    /// The absolute path of the file that is added.
    pub path: PathBuf,
    /// The contents, if the build may remove or overwrite that file. Keeping those of every member would keep more files
    /// mapped than Linux allows.
    pub kept: Option<Bytes>,
}

impl StubMember {
    pub fn read(&self, files: &dyn FileSystem) -> io::Result<Bytes> {
        self.kept.clone().map_or_else(|| files.read(&self.path), Ok)
    }
}

/// The results that several links, searches and loads would otherwise each compute from one file.
///
/// Errors are kept without a location, because the next caller may know the file by another path.
#[derive(Default)]
pub struct FileCache {
    /// The decoded symbols of each cubin or PTX image, by its container and its position in that.
    pub device_code: Memo<(CacheKey, usize), Result<Option<DeviceCode>, InputCause>>,
    /// The modules whose `__cudaRegisterLinkedBinary` symbol each object or binary refers to.
    pub called_modules: Memo<CacheKey, Result<Arc<HashSet<ModuleId>>, InputCause>>,
    /// The positions of the CUDA modules and device links in each object or binary.
    pub cuda_layouts: Memo<CacheKey, Result<Arc<Layout>, InputCause>>,
    /// The symbols that each binary leaves for the loader to bind.
    pub imports: Memo<CacheKey, Result<Arc<Imports>, InputCause>>,
}

/// The undefined dynamic symbols of a binary, each with the version that it requires.
pub type Imports = HashMap<BString, Option<BString>>;

/// Identifies an offset in one file. An address would not do, since a file that is mapped later may reuse it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct CacheKey {
    serial: u64,
    offset: usize,
}

impl Bytes {
    pub fn new(backing: impl Backing) -> Self {
        static FILES: AtomicU64 = AtomicU64::new(0);
        let (range, serial) = (0..backing.as_ref().len(), FILES.fetch_add(1, Ordering::Relaxed));
        Self { file: Arc::new(File { serial, cache: FileCache::default(), backing }), range, stub: None }
    }

    pub fn of_stub(bytes: Vec<u8>, stub: Stub) -> Self {
        Self { stub: Some(Arc::new(stub)), ..Self::new(bytes) }
    }

    pub fn stub(&self) -> Option<&Stub> {
        self.stub.as_deref()
    }

    pub fn is_stub(&self) -> bool {
        self.stub.is_some()
    }

    /// Returns the targets of nvcc's device link that these bytes are a stub for. Any other file has none.
    pub fn stub_targets(&self) -> &[GpuTarget] {
        if let Some(Stub::DeviceLink(targets)) = self.stub() { targets } else { &[] }
    }

    /// Returns the kind and the targets of the link by clang or GCC that these bytes are a stub for.
    pub fn stub_offload_link(&self) -> Option<(OffloadKind, &[GpuTarget])> {
        if let Some(Stub::OffloadLink(kind, targets)) = self.stub() { Some((*kind, targets)) } else { None }
    }

    /// Returns a member, if these bytes are a stub for an archive.
    pub fn stub_member(&self, position: usize) -> Option<&StubMember> {
        let Some(Stub::Archive(members)) = self.stub() else { return None };
        members.get(position)
    }

    pub fn part(&self, range: &Range<usize>) -> Self {
        let range = self.range.start + range.start..self.range.start + range.end;
        Self { file: Arc::clone(&self.file), range, stub: None }
    }

    /// Returns the part that `slice` covers. A slice that does not borrow from these bytes is copied.
    pub fn share(&self, slice: &[u8]) -> Self {
        match offset_in(self, slice) {
            Some(start) => self.part(&(start..start + slice.len())),
            None => Self::new(slice.to_vec()),
        }
    }

    pub fn mapped_file(&self) -> Option<FileId> {
        self.file.backing.mapped_file()
    }

    /// Returns where `slice` starts in the entire file, if it borrows from that.
    pub fn offset_in_file(&self, slice: &[u8]) -> Option<usize> {
        offset_in(self.file.backing.as_ref(), slice)
    }

    pub fn cache(&self) -> &FileCache {
        &self.file.cache
    }

    /// Returns the key for the start of these bytes.
    pub fn cache_key(&self) -> CacheKey {
        CacheKey { serial: self.file.serial, offset: self.range.start }
    }

    /// Drops the pages of the entire file, which will not be read again soon.
    pub fn release_pages(&self) {
        let (backing, size) = (&self.file.backing, self.file.backing.as_ref().len());
        parallel::for_each_position(size.div_ceil(RELEASED_AT_ONCE), parallel::has_threads(), &|position| {
            let start = position * RELEASED_AT_ONCE;
            backing.release_pages(start..size.min(start + RELEASED_AT_ONCE));
        });
    }
}

fn offset_in(whole: &[u8], part: &[u8]) -> Option<usize> {
    part.as_ptr().addr().checked_sub(whole.as_ptr().addr()).filter(|start| start + part.len() <= whole.len())
}

impl AsRef<[u8]> for Bytes {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.file.backing.as_ref()[self.range.clone()]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cache_key_identifies_one_file_and_one_offset() {
        let (file, other) = (Bytes::new(vec![0; 8]), Bytes::new(vec![0; 8]));
        assert!(file.cache_key() == file.clone().cache_key() && file.cache_key() != other.cache_key());
        assert!(file.part(&(2..6)).part(&(1..2)).cache_key() == file.share(&file[3..4]).cache_key());
        assert!(file.part(&(2..6)).cache_key() != file.cache_key());
    }

    #[test]
    fn sharing_a_foreign_slice_copies_it() {
        assert_eq!(*Bytes::new(vec![0; 8]).share(&[1, 2]), [1, 2]);
    }
}
