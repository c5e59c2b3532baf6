//! Opens a log or a list of commands, in any of the encodings that people save one in.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::Path;

use anyhow::{Result, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;

/// The magic numbers of gzip, zstd, xz, bzip2, LZ4, zip and ELF. Reporting no error in such a file would mislead.
const NOT_TEXT: [&[u8]; 7] =
    [b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ", b"BZh", b"\x04\x22\x4d\x18", b"PK\x03\x04", b"\x7fELF"];

/// Opens `file`, or standard input if there is none.
pub(crate) fn open_text(file: Option<&Path>) -> Result<impl BufRead + use<>> {
    let source: Box<dyn Read> = match file {
        Some(path) => Box::new(File::open(path)?),
        None => Box::new(io::stdin().lock()),
    };
    let decoded = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source);
    let mut text = BufReader::with_capacity(1 << 16, decoded);
    let mut start = Vec::new();
    text.by_ref().take(8).read_until(b'\n', &mut start)?;
    ensure!(
        !NOT_TEXT.iter().any(|magic| start.starts_with(magic)),
        "not text; a compressed log can be decompressed into a pipe, which nvar reads as -"
    );
    Ok(Cursor::new(start).chain(text))
}
