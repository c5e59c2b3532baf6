//! Writes a new version of a file. Blocks of zeros become holes, and the kernel copies the ranges that are kept.

use std::fs::File;
use std::io::{self, BufWriter, ErrorKind, Read, Seek, SeekFrom, Write};
use std::path::Path;

use nvar_edit::{BLOCK_SIZE, Output, WRITE_SIZE};
use nvar_input::Bytes;

use crate::disk;

/// A shorter range costs less to copy through the buffer than the system calls do.
const MIN_KERNEL_COPY: usize = 64 << 10;

/// The file that an output is made from.
#[derive(Clone, Copy)]
pub(crate) struct Original<'a> {
    pub(crate) path: &'a Path,
    /// The contents, if the output borrows from them.
    pub(crate) bytes: Option<&'a Bytes>,
}

impl Original<'_> {
    /// Opens the file, unless its path now leads to another than the one that was mapped.
    fn reopen(&self) -> Option<(File, &Bytes)> {
        let bytes = self.bytes?;
        let (mapped, file) = (bytes.mapped_file()?, disk::open(self.path).ok()?);
        (disk::identity_of(&file.metadata().ok()?) == mapped).then_some((file, bytes))
    }
}

/// `io::copy` between files uses `copy_file_range`, with which some file systems share the blocks or copy on the server.
pub(crate) fn write(contents: &Output, original: Original, file: &mut File) -> io::Result<()> {
    let (source, mut sink, mut end) = (original.reopen(), BufWriter::with_capacity(WRITE_SIZE, &mut *file), 0);
    for (offset, data) in contents.extents() {
        if offset - end < BLOCK_SIZE as u64 {
            io::copy(&mut io::repeat(0).take(offset - end), &mut sink)?;
        } else {
            sink.seek(SeekFrom::Start(offset))?;
        }
        let size = data.len() as u64;
        if let Some((source, bytes)) = source.as_ref().filter(|_| data.len() >= MIN_KERNEL_COPY)
            && let Some(start) = bytes.offset_in_file(data)
        {
            let mut source = source;
            source.seek(SeekFrom::Start(start as u64))?;
            if io::copy(&mut source.take(size), &mut sink)? < size {
                return Err(io::Error::new(ErrorKind::UnexpectedEof, "its input was truncated while nvar read it"));
            }
        } else {
            sink.write_all(data)?;
        }
        end = offset + size;
    }
    sink.flush()?;
    drop(sink);
    // The file may end in a hole.
    file.set_len(contents.size())
}
