use bstr::{BStr, ByteSlice};

use crate::{Error, Result};

/// Splits a script into words, quoted strings (with their quotes) and single punctuation marks.
pub(super) struct Tokens<'text> {
    rest: &'text [u8],
    marks: &'static [u8],
}

impl<'text> Tokens<'text> {
    pub(super) fn new(text: &'text [u8], marks: &'static [u8]) -> Self {
        Self { rest: text, marks }
    }

    pub(super) fn next(&mut self) -> Option<&'text [u8]> {
        self.skip_comments();
        let length = match self.rest {
            [] => return None,
            [b'"', quoted @ ..] => quoted.find_byte(b'"').map_or(self.rest.len(), |end| end + 2),
            [mark, ..] if self.marks.contains(mark) => 1,
            _ => (1..self.rest.len()).find(|&end| self.ends_word(end)).unwrap_or(self.rest.len()),
        };
        let token;
        (token, self.rest) = self.rest.split_at(length);
        Some(token)
    }

    pub(super) fn required(&mut self) -> Result<&'text [u8]> {
        self.next().ok_or_else(|| Error::truncated("the script"))
    }

    /// Consumes the next token if it equals `token`, and returns whether it did.
    pub(super) fn accept(&mut self, token: &str) -> bool {
        let before = self.rest;
        let is_next = self.next() == Some(token.as_bytes());
        if !is_next {
            self.rest = before;
        }
        is_next
    }

    pub(super) fn expect(&mut self, token: &str) -> Result<()> {
        self.accept(token).then_some(()).ok_or_else(|| Error::unsupported(format!("the script lacks a `{token}`")))
    }

    pub(super) fn word(&self, token: &'text [u8]) -> Result<&'text BStr> {
        match token {
            [b'"', text @ .., b'"'] => Ok(text.as_bstr()),
            [mark] if self.marks.contains(mark) => Err(Error::unsupported(format!("a stray `{}`", token.as_bstr()))),
            _ => Ok(token.as_bstr()),
        }
    }

    /// Whether a word ends at this offset. `::` does not end one, since it is part of a C++ name.
    fn ends_word(&self, end: usize) -> bool {
        match self.rest[end - 1..] {
            [b':', b':', ..] | [_, b':', b':', ..] => false,
            [_, byte, ..] => byte.is_ascii_whitespace() || self.marks.contains(&byte),
            _ => true,
        }
    }

    fn skip_comments(&mut self) {
        loop {
            self.rest = self.rest.trim_ascii_start();
            let end = match self.rest {
                [b'/', b'*', ..] => "*/",
                [b'#', ..] => "\n",
                _ => return,
            };
            self.rest = self.rest[1..].split_once_str(end).map_or(&[], |(_, rest)| rest);
        }
    }
}
