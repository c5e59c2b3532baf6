//! Writes results to standard output and messages to standard error, and escapes the names that appear in them.

use std::fmt::Display;
use std::io::{self, Write};

use anstream::AutoStream;
use anstyle::{AnsiColor, Style};

pub(crate) const ERROR: Style = AnsiColor::Red.on_default().bold();
pub(crate) const WARNING: Style = AnsiColor::Yellow.on_default().bold();
pub(crate) const FIX: Style = AnsiColor::Green.on_default().bold();
pub(crate) const STRONG: Style = Style::new().bold();

pub(crate) fn error(message: impl Display) {
    message_line(ERROR, "error", &message);
}

pub(crate) fn warning(message: impl Display) {
    message_line(WARNING, "warning", &message);
}

pub(crate) fn note(message: impl Display) {
    message_line(STRONG, "note", &message);
}

fn message_line(style: Style, label: &str, message: &dyn Display) {
    write(&format!("nvar: {style}{label}{style:#}: {}\n", printable(message)));
}

/// Writes to standard error in one call, so that the text is not interleaved with other output of a parallel build. A
/// failure is ignored, since there is nowhere to report it.
pub(crate) fn write(text: &str) {
    let mut stream = AutoStream::new(Vec::new(), AutoStream::choice(&io::stderr()));
    let _ = stream.write_all(text.as_bytes()).and_then(|()| io::stderr().write_all(&stream.into_inner()));
}

/// Escapes control characters and bidirectional overrides. Names come from input files, and must not be able to control
/// the terminal or start a new line.
pub(crate) fn printable(text: impl Display) -> String {
    let mut safe = String::new();
    push_printable(&mut safe, &text.to_string());
    safe
}

/// Appends `text` to `safe`, escaped as by `printable`.
pub(crate) fn push_printable(safe: &mut String, text: &str) {
    // Unlike `all`, this fold has no branch for each byte, so the compiler vectorises it.
    if text.bytes().fold(true, |is_plain, byte| is_plain & matches!(byte, b' '..=b'~')) {
        return safe.push_str(text);
    }
    for character in text.chars() {
        if character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            safe.extend(character.escape_default());
        } else {
            safe.push(character);
        }
    }
}

/// Writes to standard output. A closed pipe does not change the exit status, but any other write failure is an error.
pub(crate) mod stdout {
    use std::io::{self, BufWriter, Write};

    use anyhow::{Context, Result};
    use bstr::ByteSlice;
    use serde::Serialize;

    /// The version of the schema of all JSON that nvar prints.
    pub(crate) const SCHEMA: u32 = 1;

    /// Prints the parts byte for byte.
    pub(crate) fn bytes(parts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Result<()> {
        let mut stdout = BufWriter::new(io::stdout().lock());
        finish(parts.into_iter().try_for_each(|part| stdout.write_all(part.as_ref())).and_then(|()| stdout.flush()))
    }

    /// Prints a JSON object with the fields of `body` and the schema version.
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

    /// Prints styled text. The styles are stripped unless colour is enabled.
    pub(crate) fn text(text: &str) -> Result<()> {
        texts([text].into_iter())
    }

    /// Prints the parts in order, as `text` does.
    pub(crate) fn texts<'t>(mut parts: impl Iterator<Item = &'t str>) -> Result<()> {
        let mut styled = anstream::stdout();
        let mut write = |part: &[u8]| {
            // Stripping styles is slow, and a long table has them only in its heading, so what follows the last styled
            // line is written directly.
            let last = part.rfind_byte(0x1b).map_or(0, |at| at + part[at..].lines().next().map_or(0, <[u8]>::len));
            styled.write_all(&part[..last]).and_then(|()| io::stdout().write_all(&part[last..]))
        };
        finish(parts.try_for_each(|part| write(part.as_bytes())).and_then(|()| io::stdout().flush()))
    }

    /// Turns the result of a write into the command's result.
    pub(crate) fn finish(written: io::Result<()>) -> Result<()> {
        match written {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            result => result.context("cannot write to standard output"),
        }
    }
}
