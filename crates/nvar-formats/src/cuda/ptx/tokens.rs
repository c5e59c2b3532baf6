//! Splits PTX into tokens. Line breaks carry no meaning, and differ between compilers.

use bstr::ByteSlice;

const IS_IN_WORD: [bool; 256] = {
    let (mut table, mut byte) = ([false; 256], 0u8);
    while byte.is_ascii() {
        table[byte as usize] = byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | b'%' | b'.');
        byte += 1;
    }
    table
};

/// An iterator over words (`.func`, `name`, `ld.param.f32`, `%r1`, `16`) and single punctuation marks. It skips
/// comments and strings, and ends at a NUL.
#[derive(Clone)]
pub(super) struct Tokens<'text>(pub(super) &'text [u8]);

impl<'text> Tokens<'text> {
    pub(super) fn peek(&self) -> Option<&'text [u8]> {
        self.clone().next()
    }

    /// Skips ahead to the next brace, comment or string, which is far faster than reading token by token.
    pub(super) fn approach_brace(&mut self) {
        // The search is done in chunks. Otherwise, text with many strings and no brace would be searched again after
        // each string.
        for stretch in self.0.chunks(1024) {
            let plain = &stretch[..stretch.find_byteset(b"{}/").unwrap_or(stretch.len())];
            let skipped = plain.find_byteset(b"\"\0").unwrap_or(plain.len());
            self.0 = &self.0[skipped..];
            if skipped < stretch.len() {
                return;
            }
        }
    }

    fn skip_past(&mut self, from: usize, last: u8) {
        self.0 = self.0[from..].find_byte(last).map_or(&[], |found| &self.0[from + found + 1..]);
    }
}

impl<'text> Iterator for Tokens<'text> {
    type Item = &'text [u8];

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            self.0 = self.0.trim_ascii_start();
            let length = match self.0 {
                [] | [0, ..] => return None,
                [b'/', b'/', ..] => {
                    self.skip_past(2, b'\n');
                    continue;
                }
                [b'/', b'*', ..] => {
                    self.0 = self.0[2..].split_once_str("*/").map_or(&[], |(_, rest)| rest);
                    continue;
                }
                [b'"', ..] => {
                    self.skip_past(1, b'"');
                    continue;
                }
                text => text.iter().position(|&byte| !IS_IN_WORD[usize::from(byte)]).unwrap_or(text.len()),
            };
            let (token, rest) = self.0.split_at(length.max(1));
            self.0 = rest;
            return Some(token);
        }
    }
}

pub(super) fn is_name(token: &[u8]) -> bool {
    matches!(token, [b'a'..=b'z' | b'A'..=b'Z' | b'_' | b'$' | b'%', ..])
}
