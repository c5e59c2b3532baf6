//! Splits a file of arguments into words.

use bstr::{BString, ByteSlice};

/// Unlike in a shell, a backslash escapes inside quotes too, and `#` is plain text.
/// The GNU tools have two kinds of `quotes`, and NVIDIA's only the double ones.
pub fn split_words(text: &[u8], quotes: &[u8]) -> Vec<BString> {
    let mut words = Vec::new();
    let mut word: Option<BString> = None;
    let mut quote = None;
    let mut bytes = text.iter().copied();
    while let Some(byte) = bytes.next() {
        if quote.is_none() && (byte.is_ascii_whitespace() || byte == 0x0b) {
            words.extend(word.take());
            continue;
        }
        let word = word.get_or_insert_default();
        match byte {
            b'\\' => word.extend(bytes.next()),
            _ if quote == Some(byte) => quote = None,
            _ if quote.is_none() && quotes.contains(&byte) => quote = Some(byte),
            _ => word.push(byte),
        }
    }
    words.extend(word);
    words
}

/// Splits an option's value at the commas that stand outside double quotes and `[...]`, and drops those marks.
pub(super) fn split_list(value: &[u8]) -> Vec<BString> {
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

/// The items of `-Xcompiler` and its like, each as the words that a shell makes of it. `\,` is a comma within one.
pub(super) fn shell_items(list: &[u8]) -> Vec<Vec<BString>> {
    let words = |item: &[u8]| shlex::bytes::split(&item.replace("\0", ",")).unwrap_or_default();
    let items = Vec::from_iter(list.replace("\\,", "\0").split_str(",").map(words));
    items
        .into_iter()
        .filter(|words| !words.is_empty())
        .map(|words| words.into_iter().map(Into::into).collect())
        .collect()
}
