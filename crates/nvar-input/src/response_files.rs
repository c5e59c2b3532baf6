//! Reads response files (`@FILE`, or nvcc's `--options-file`), and splits the lists in nvcc's options.

use std::io;
use std::ops::Deref;

use bstr::BString;

/// A limit on files, unlike one on depth, also stops files that each name the next one twice.
const MAX_FILES: usize = 2000;

/// The quoting rules of a response file.
#[derive(Clone, Copy)]
pub enum Dialect {
    /// GCC, clang and binutils accept single and double quotes.
    Gnu,
    /// nvcc and nvlink accept only double quotes.
    Nvidia,
}

/// Reads the response files of one command, and enforces the limits that all of them share.
#[derive(Clone)]
pub struct ResponseFiles {
    max_args: usize,
    files: usize,
    bytes: usize,
    args: usize,
}

/// Why a response file was not read.
#[derive(Debug, thiserror::Error)]
pub enum ResponseFileError {
    #[error("over {MAX_FILES} response files; does one name itself?")]
    TooMany,
    #[error("the response files are over the limit of 64 MiB or {0} arguments; does one name itself?")]
    TooLarge(usize),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Default for ResponseFiles {
    /// The default limit on arguments suits a link command, whose every argument nvar may look up.
    fn default() -> Self {
        Self::with_max_args(500_000)
    }
}

impl ResponseFiles {
    /// The limit on the size of all the files of one command. The real tools may accept more.
    pub const MAX_BYTES: usize = 64 << 20;

    pub fn with_max_args(max_args: usize) -> Self {
        Self { max_args, files: 0, bytes: 0, args: 0 }
    }

    /// Returns the arguments in the text that `open` gives. Once a limit is reached, `open` is not called again.
    pub fn read<Text: Deref<Target = [u8]>>(
        &mut self,
        dialect: Dialect,
        open: impl FnOnce() -> io::Result<Text>,
    ) -> Result<Vec<BString>, ResponseFileError> {
        self.check_size()?;
        self.files += 1;
        if self.files > MAX_FILES {
            return Err(ResponseFileError::TooMany);
        }
        let text = open()?;
        self.bytes += text.len();
        self.check_size()?;
        self.args += max_args_in(&text);
        self.check_size()?;
        Ok(split(
            &text,
            match dialect {
                Dialect::Gnu => b"'\"",
                Dialect::Nvidia => b"\"",
            },
        ))
    }

    fn check_size(&self) -> Result<(), ResponseFileError> {
        if self.bytes > Self::MAX_BYTES || self.args > self.max_args {
            return Err(ResponseFileError::TooLarge(self.max_args));
        }
        Ok(())
    }
}

/// Unlike in a shell, a backslash escapes inside quotes too, and `#` is plain text.
fn split(text: &[u8], quotes: &[u8]) -> Vec<BString> {
    let mut args = Vec::new();
    let mut arg: Option<BString> = None;
    let mut quote = None;
    let mut bytes = text.iter().copied();
    while let Some(byte) = bytes.next() {
        if quote.is_none() && is_space(byte) {
            args.extend(arg.take());
            continue;
        }
        let arg = arg.get_or_insert_default();
        match byte {
            b'\\' => arg.extend(bytes.next()),
            _ if quote == Some(byte) => quote = None,
            _ if quote.is_none() && quotes.contains(&byte) => quote = Some(byte),
            _ => arg.push(byte),
        }
    }
    args.extend(arg);
    args
}

/// Splits an option's value at the commas outside double quotes and `[...]`, and removes those quotes and brackets.
pub fn split_list(value: &[u8]) -> Vec<BString> {
    let mut items = Vec::new();
    let mut item = BString::default();
    let (mut is_quoted, mut is_bracketed) = (false, false);
    for &byte in value {
        match byte {
            b'"' => is_quoted = !is_quoted,
            b'[' if item.ends_with(b"=") => is_bracketed = true,
            b']' if is_bracketed => is_bracketed = false,
            b',' if !is_quoted && !is_bracketed => items.push(std::mem::take(&mut item)),
            _ => item.push(byte),
        }
    }
    items.push(item);
    items.retain(|item| !item.is_empty());
    items
}

/// Splits the value of `-Xcompiler` or a similar option into items, and each item into arguments as a shell would. A
/// comma after a backslash or inside double quotes does not end an item.
pub fn shell_items(list: &[u8]) -> Vec<Vec<BString>> {
    let (mut is_quoted, mut is_escaped) = (false, false);
    let ends_item = |&byte: &u8| {
        let is_plain = !std::mem::replace(&mut is_escaped, byte == b'\\');
        is_quoted ^= is_plain && byte == b'"';
        is_plain && byte == b',' && !is_quoted
    };
    let items = list.split(ends_item).filter_map(shlex::bytes::split).filter(|args| !args.is_empty());
    items.map(|args| args.into_iter().map(Into::into).collect()).collect()
}

/// Returns an upper bound on the arguments and list items in a text, without allocating.
pub fn max_args_in(text: &[u8]) -> usize {
    text.split(|&byte| is_space(byte) || byte == b',').filter(|part| !part.is_empty()).count()
}

fn is_space(byte: u8) -> bool {
    byte.is_ascii_whitespace() || byte == 0x0b
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(files: &mut ResponseFiles, dialect: Dialect, text: &str) -> Result<Vec<BString>, ResponseFileError> {
        files.read(dialect, || Ok(text.as_bytes()))
    }

    #[test]
    fn only_the_gnu_tools_accept_single_quotes() {
        let (files, text) = (&mut ResponseFiles::default(), "'a b' \"c d\" e\\ f #g\r\n");
        assert_eq!(read(files, Dialect::Gnu, text).unwrap(), ["a b", "c d", "e f", "#g"]);
        assert_eq!(read(files, Dialect::Nvidia, text).unwrap(), ["'a", "b'", "c d", "e f", "#g"]);
    }

    #[test]
    fn the_files_of_one_command_share_the_limits() {
        let files = &mut ResponseFiles::with_max_args(3);
        assert!(read(files, Dialect::Gnu, "a b").is_ok());
        assert!(matches!(read(files, Dialect::Gnu, "c d"), Err(ResponseFileError::TooLarge(3))));
        let files = &mut ResponseFiles::default();
        assert_eq!((0..=MAX_FILES).filter(|_| read(files, Dialect::Gnu, "").is_ok()).count(), MAX_FILES);
    }
}
