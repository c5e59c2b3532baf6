//! Marks the parts of a message that a report may shorten: symbol names, lists, and the reason in a headline.
//!
//! A rule writes each message once and in full, and does not know how it will be shown. The marks are Unicode
//! noncharacters, which are reserved for such internal use. Every renderer removes them: [`plain`] does so for the
//! formats that programs read, and the human report also uses them to fit a terminal.

use std::fmt::Display;

use nvar_formats::IndexSet;
use nvar_input::{InputError, Symbol, demangle};

/// Separates a headline from its reason. It reads as a colon, or starts a note if the headline would be too wide.
pub const BECAUSE: char = '\u{fdd0}';
const NAME_START: char = '\u{fdd1}';
const NAME_END: char = '\u{fdd2}';
const LIST_START: char = '\u{fdd3}';
const NEXT_ITEM: char = '\u{fdd4}';
const LIST_END: char = '\u{fdd5}';
/// Starts another line of a note. A format without lines has a semicolon instead.
pub const NEXT_LINE: char = '\u{fdd6}';

/// A list in a sentence normally shows this many items. In a longer list, the last of them is "N more".
pub const MAX_ITEMS: usize = 6;
/// A list of this many items is never shortened.
pub const MIN_ITEMS: usize = 3;
/// Only a file name that contains the marks can nest lists more deeply.
const MAX_NESTING: usize = 4;

/// Returns a list for a finding's text, without repeats. It reads as "a, b and c".
pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    let items = distinct(items);
    if items.len() <= MIN_ITEMS {
        return join(items, MIN_ITEMS);
    }
    format!("{LIST_START}{}{LIST_END}", items.join(&NEXT_ITEM.to_string()))
}

/// Returns a symbol's demangled name for a finding's text. Commands that a user copies must not use it.
pub fn symbol_name(symbol: &Symbol) -> String {
    marked_name(&demangle(symbol))
}

pub(crate) fn marked_name(name: &str) -> String {
    format!("{NAME_START}{name}{NAME_END}")
}

/// Makes the first colon in a table's headline a [`BECAUSE`], since a constant cannot hold that in a readable way.
pub(crate) fn with_reason(headline: &str) -> String {
    headline.replacen(": ", &BECAUSE.to_string(), 1)
}

/// Returns a file and what is wrong with it, for the end of a headline.
pub(crate) fn file_and_reason(error: &InputError) -> String {
    format!("{}{BECAUSE}{}", error.location, error.cause)
}

/// Returns the text with complete names, and with lists of at most [`MAX_ITEMS`]. The JSON report repeats a message for
/// each symbol, so complete lists would make its size quadratic.
pub fn plain(text: &str) -> String {
    replace_names(&join_lists(text, MAX_ITEMS).0, str::to_owned)
}

/// Writes out each list with at most `max_items` items. Also returns whether any item was left out.
pub fn join_lists(text: &str, max_items: usize) -> (String, bool) {
    let (mut current, mut is_cut) = (String::new(), false);
    // Each list that has started and not ended: the text before it, and its complete items.
    let mut started: Vec<(String, Vec<String>)> = Vec::new();
    for letter in text.chars().chain([LIST_END; MAX_NESTING]) {
        match letter {
            LIST_START if started.len() < MAX_NESTING => started.push((std::mem::take(&mut current), Vec::new())),
            LIST_START => {}
            NEXT_ITEM => {
                if let Some((_, items)) = started.last_mut() {
                    items.push(std::mem::take(&mut current));
                }
            }
            LIST_END => {
                if let Some((before, mut items)) = started.pop() {
                    items.push(current);
                    is_cut |= items.len() > max_items;
                    current = before + &join(items, max_items);
                }
            }
            _ => current.push(letter),
        }
    }
    (current, is_cut)
}

/// Replaces each symbol name by what `show` returns for it, and [`BECAUSE`] by a colon. Call [`join_lists`] first.
pub fn replace_names(text: &str, mut show: impl FnMut(&str) -> String) -> String {
    let mut pieces = text.split(NAME_START);
    let mut result = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        match piece.split_once(NAME_END) {
            Some((name, rest)) => result.extend([&show(name), rest]),
            None => result.push_str(piece),
        }
    }
    result.replace(BECAUSE, ": ").replace(&format!(":{NEXT_LINE}"), ": ").replace(NEXT_LINE, "; ")
}

pub(crate) fn distinct(items: impl IntoIterator<Item = impl Display>) -> Vec<String> {
    Vec::from_iter(items.into_iter().map(|item| item.to_string()).collect::<IndexSet<_>>())
}

pub(crate) fn join(mut items: Vec<String>, max_items: usize) -> String {
    if items.len() > max_items {
        let rest = items.split_off(max_items.saturating_sub(1));
        items.push(format!("{} more", rest.len()));
    }
    match items.split_last() {
        Some((last, others)) if !others.is_empty() => format!("{} and {last}", others.join(", ")),
        _ => items.concat(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_is_cut_only_when_it_is_shown() {
        let text = format!("in {} alone", list(1..=8));
        assert_eq!(plain(&text), "in 1, 2, 3, 4, 5 and 3 more alone");
        assert_eq!(join_lists(&text, MIN_ITEMS), ("in 1, 2 and 6 more alone".to_owned(), true));
        assert_eq!(join_lists(&text, usize::MAX), ("in 1, 2, 3, 4, 5, 6, 7 and 8 alone".to_owned(), false));
    }

    #[test]
    fn lists_nest_and_hold_names() {
        let text = list([marked_name("f(int, int)"), list(1..=4), "x".to_owned(), "y".to_owned()]);
        assert_eq!(plain(&format!("a{BECAUSE}{text}")), "a: f(int, int), 1, 2, 3 and 4, x and y");
    }

    #[test]
    fn unbalanced_marks_lose_no_text() {
        assert_eq!(plain(&format!("a{LIST_END}b{NEXT_ITEM}c{LIST_START}d{NAME_START}e")), "abcde");
    }
}
