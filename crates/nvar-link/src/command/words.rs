//! Splits a file of arguments into words.

use bstr::BString;

/// Unlike in a shell, a backslash escapes inside quotes too, and `#` is plain text.
/// The GNU tools have two kinds of `quotes`, and NVIDIA's only the double ones.
pub fn split_words(text: &[u8], quotes: &[u8]) -> Vec<BString> {
    let mut words = Vec::new();
    let mut word: Option<BString> = None;
    let mut quote = None;
    let mut bytes = text.iter().copied();
    while let Some(byte) = bytes.next() {
        if quote.is_none() && is_space(byte) {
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
            b',' if !is_quoted && !is_bracketed => items.extend((!item.is_empty()).then(|| std::mem::take(&mut item))),
            _ => item.push(byte),
        }
    }
    items.extend((!item.is_empty()).then_some(item));
    items
}

/// The items of `-Xcompiler` and its like, each as the words that a shell makes of it. A comma after a backslash or
/// inside double quotes stays within one.
pub(super) fn shell_items(list: &[u8]) -> Vec<Vec<BString>> {
    let (mut is_quoted, mut is_escaped) = (false, false);
    let ends_item = |&byte: &u8| {
        let is_plain = !std::mem::replace(&mut is_escaped, byte == b'\\');
        is_quoted ^= is_plain && byte == b'"';
        is_plain && byte == b',' && !is_quoted
    };
    let items = list.split(ends_item).filter_map(shlex::bytes::split).filter(|words| !words.is_empty());
    items.map(|words| words.into_iter().map(Into::into).collect()).collect()
}

/// No fewer than any splitting makes of it, into words and then into a list's items. Allocates nothing.
pub fn most_words_in(text: &[u8]) -> usize {
    text.split(|&byte| is_space(byte) || byte == b',').filter(|part| !part.is_empty()).count()
}

fn is_space(byte: u8) -> bool {
    byte.is_ascii_whitespace() || byte == 0x0b
}
