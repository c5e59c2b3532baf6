//! Splits PTX into tokens. Where its lines break differs between producers and means nothing.

use bstr::ByteSlice;

/// Yields words (`.func`, `name`, `ld.param.f32`, `%r1`, `16`) and single marks.
/// Leaves out comments and strings, and ends at a NUL.
#[derive(Clone)]
pub(super) struct Tokens<'text>(pub(super) &'text [u8]);

impl<'text> Tokens<'text> {
    pub(super) fn peek(&self) -> Option<&'text [u8]> {
        self.clone().next()
    }

    fn skip_past(&mut self, from: usize, end: &str) {
        self.0 = self.0[from..].split_once_str(end).map_or(&[], |(_, rest)| rest);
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
                    self.skip_past(2, "\n");
                    continue;
                }
                [b'/', b'*', ..] => {
                    self.skip_past(2, "*/");
                    continue;
                }
                [b'"', ..] => {
                    self.skip_past(1, "\"");
                    continue;
                }
                text => {
                    text.iter().take_while(|&&byte| byte.is_ascii_alphanumeric() || b"_$%.".contains(&byte)).count()
                }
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
