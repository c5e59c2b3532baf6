//! A log's lines as the tools wrote them: without colours, and joined again where something broke them.

use std::io::{self, BufRead, Read};

use bstr::ByteSlice;

/// A longer line is read in pieces. Only a command is ever so long.
const MAX_LINE: usize = 4 << 20;
/// A symbol is joined across lines only so far, since each part costs a look at all before it.
const LONGEST_BROKEN_MESSAGE: usize = 16 << 10;
/// Spack numbers the lines that it quotes, and indents the rest of a long one by this much.
const SPACK_MARGIN: &[u8] = b"            ";

/// Why a line may go on in the next.
#[derive(Clone, Copy)]
enum Break {
    Backslash,
    Spack,
    InSymbol,
}

/// `take` gets each with the number of its first part.
pub(super) fn for_each(mut text: impl BufRead, mut take: impl FnMut(u64, &[u8])) -> io::Result<()> {
    let (mut buffer, mut number) = (Vec::new(), 1);
    let mut held: Option<(u64, Vec<u8>, Break)> = None;
    while text.by_ref().take(MAX_LINE as u64).read_until(b'\n', &mut buffer)? > 0 {
        // A progress line is written over after a carriage return.
        for part in buffer.trim_ascii_end().split(|&byte| byte == b'\r') {
            let plain = part.contains(&0x1b).then(|| anstream::adapter::strip_bytes(part).into_vec());
            let line = plain.as_deref().unwrap_or(part).trim_ascii_end();
            if let Some((first, mut start, kind)) = held.take() {
                let rest = kind.rest(&start, line).filter(|_| start.len() < MAX_LINE);
                start.truncate(start.len() - usize::from(rest.is_some() && matches!(kind, Break::Backslash)));
                start.extend_from_slice(rest.unwrap_or_default());
                let next = if let Break::Spack = kind { Some(kind) } else { Break::after_joined(&start, line) };
                match next.filter(|_| rest.is_some()) {
                    Some(next) => held = Some((first, start, next)),
                    None => take(first, &start),
                }
                if rest.is_some() {
                    continue;
                }
            }
            match Break::after(line) {
                Some(kind) => held = Some((number, line.to_vec(), kind)),
                None => take(number, line),
            }
        }
        number += u64::from(buffer.ends_with(b"\n"));
        buffer.clear();
    }
    held.into_iter().for_each(|(first, line, _)| take(first, &line));
    Ok(())
}

impl Break {
    fn after(line: &[u8]) -> Option<Self> {
        let is_numbered = |rest: &[u8]| rest.first().is_some_and(u8::is_ascii_digit) && rest.get(6) == Some(&b' ');
        if line.strip_prefix(b"  >> ").or(line.strip_prefix(b"     ")).is_some_and(is_numbered)
            && !line.contains_str(" | ")
        {
            return Some(Self::Spack);
        }
        Self::after_joined(line, line)
    }

    /// `last` is the end of `line`. A compiler quotes source lines behind a bar.
    fn after_joined(line: &[u8], last: &[u8]) -> Option<Self> {
        if last.ends_with(b"\\") {
            return (!last.contains_str(" | ")).then_some(Self::Backslash);
        }
        let tail = &line[line.len().saturating_sub(1024)..];
        let (_, symbol) = tail.rsplit_once_str("eference to ")?;
        let is_open = symbol.chars().next().is_some_and(is_quote) && !symbol.chars().skip(1).any(is_quote);
        is_open.then_some(Self::InSymbol)
    }

    /// What `line` adds to `start`, if it goes on from there.
    fn rest<'l>(self, start: &[u8], line: &'l [u8]) -> Option<&'l [u8]> {
        match self {
            Self::Backslash => Some(line),
            Self::Spack => line.strip_prefix(SPACK_MARGIN),
            Self::InSymbol if start.len() > LONGEST_BROKEN_MESSAGE => None,
            Self::InSymbol => {
                let rest = line.trim_ascii_start();
                let mut name = rest.chars().take_while(|&letter| !is_quote(letter));
                let is_mangled = name.all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
                let ends_parameters =
                    start.contains(&b'(') && rest.chars().next_back().is_some_and(is_quote) && !rest.contains_str(": ");
                (!rest.is_empty() && (is_mangled || ends_parameters)).then_some(rest)
            }
        }
    }
}

/// Tools quote by the locale, and editors and chat programs by taste.
pub(super) fn is_quote(letter: char) -> bool {
    "'`\"´‘’‚“”„«»".contains(letter)
}
