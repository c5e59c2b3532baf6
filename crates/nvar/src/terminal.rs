//! Messages on standard error, and the escaping of all text that a person reads.

use std::fmt::Display;
use std::io::{self, Write};

use anstream::AutoStream;
use anstyle::{AnsiColor, Style};

pub(crate) const ERROR: Style = AnsiColor::Red.on_default().bold();
pub(crate) const WARNING: Style = AnsiColor::Yellow.on_default().bold();
pub(crate) const FIX: Style = AnsiColor::Green.on_default().bold();
pub(crate) const STRONG: Style = Style::new().bold();

pub(crate) fn error(message: impl Display) {
    say(ERROR, "error", message);
}

pub(crate) fn warning(message: impl Display) {
    say(WARNING, "warning", message);
}

pub(crate) fn note(message: impl Display) {
    say(STRONG, "note", message);
}

fn say(style: Style, label: &str, message: impl Display) {
    write(&format!("nvar: {style}{label}{style:#}: {}\n", printable(message)));
}

/// One write keeps the text whole in a parallel build. A failure has nowhere to be reported.
pub(crate) fn write(text: &str) {
    let mut stream = AutoStream::new(Vec::new(), AutoStream::choice(&io::stderr()));
    let _ = stream.write_all(text.as_bytes()).and_then(|()| io::stderr().write_all(&stream.into_inner()));
}

/// Names come from input files, and must not steer the terminal or start a line of their own.
pub(crate) fn printable(text: impl Display) -> String {
    let mut safe = String::new();
    push_printable(&mut safe, &text.to_string());
    safe
}

pub(crate) fn push_printable(safe: &mut String, text: &str) {
    // Without a branch for each byte, this becomes vector instructions.
    if text.bytes().fold(true, |is_plain, byte| is_plain & matches!(byte, b' '..=b'~')) {
        return safe.push_str(text);
    }
    for letter in text.chars() {
        if letter.is_control() || matches!(letter, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            safe.extend(letter.escape_default());
        } else {
            safe.push(letter);
        }
    }
}
