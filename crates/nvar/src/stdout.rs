//! Standard output. A reader that stops early changes no exit status, and any other failure to write is an error.

use std::io::{self, BufWriter, Write};

use anyhow::{Context, Result};
use bstr::ByteSlice;
use serde::Serialize;

/// Of all JSON that nvar prints.
pub(crate) const SCHEMA: u32 = 1;

pub(crate) fn bytes(parts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Result<()> {
    let mut stdout = BufWriter::new(io::stdout().lock());
    finish(parts.into_iter().try_for_each(|part| stdout.write_all(part.as_ref())).and_then(|()| stdout.flush()))
}

/// `body` goes beside the version of the schema.
pub(crate) fn json(body: &impl Serialize) -> Result<()> {
    #[derive(Serialize)]
    struct Versioned<T> {
        schema: u32,
        #[serde(flatten)]
        body: T,
    }
    let mut stdout = BufWriter::new(io::stdout().lock());
    let written = serde_json::to_writer_pretty(&mut stdout, &Versioned { schema: SCHEMA, body });
    finish(written.map_err(io::Error::from).and_then(|()| stdout.write_all(b"\n")).and_then(|()| stdout.flush()))
}

/// Its styles show only on a terminal that wants them.
pub(crate) fn text(text: &str) -> Result<()> {
    texts([text].into_iter())
}

pub(crate) fn texts<'t>(mut parts: impl Iterator<Item = &'t str>) -> Result<()> {
    let mut styled = anstream::stdout();
    let mut write = |part: &[u8]| {
        // Taking out styles is slow, and a long table has them only in its first line.
        let last = part.rfind_byte(0x1b).map_or(0, |at| at + part[at..].lines().next().map_or(0, <[u8]>::len));
        styled.write_all(&part[..last]).and_then(|()| io::stdout().write_all(&part[last..]))
    };
    finish(parts.try_for_each(|part| write(part.as_bytes())).and_then(|()| io::stdout().flush()))
}

pub(crate) fn finish(written: io::Result<()>) -> Result<()> {
    match written {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write to standard output"),
    }
}
