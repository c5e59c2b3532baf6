//! Tables without borders. The last column is for a name, and is never padded or wrapped, so that `grep` works.

use std::iter::repeat_n;

use crate::terminal::{STRONG, push_printable};

#[derive(Default)]
pub(crate) struct Table {
    columns: Vec<Column>,
    /// All cells, one after another, and where each ends.
    text: String,
    ends: Vec<usize>,
}

struct Column {
    is_number: bool,
    width: usize,
}

impl Table {
    /// A heading that starts with `>` is for a column of numbers.
    pub(crate) fn new(headings: &[&str]) -> Self {
        let columns = headings.iter().map(|heading| Column { is_number: heading.starts_with('>'), width: 1 }).collect();
        let mut this = Self { columns, ..Self::default() };
        this.add(headings.iter().map(|heading| heading.trim_start_matches('>')));
        this
    }

    /// A cell for each column.
    pub(crate) fn add(&mut self, cells: impl IntoIterator<Item = impl AsRef<str>>) {
        for (cell, column) in cells.into_iter().zip(&mut self.columns) {
            let start = self.text.len();
            push_printable(&mut self.text, cell.as_ref());
            column.width = column.width.max(self.text[start..].chars().count());
            self.ends.push(self.text.len());
        }
    }

    pub(crate) fn render(self) -> String {
        let (mut text, mut start) = (String::with_capacity(self.text.len() + 8 * self.ends.len()), 0);
        for row in self.ends.chunks(self.columns.len()) {
            let is_heading = text.is_empty();
            text.extend(is_heading.then(|| STRONG.to_string()));
            for (position, (&end, column)) in row.iter().zip(&self.columns).enumerate() {
                let cell = &self.text[std::mem::replace(&mut start, end)..end];
                let gap = if position + 1 == row.len() { 0 } else { column.width - cell.chars().count() };
                let (before, after) = if column.is_number { (gap, 0) } else { (0, gap) };
                text.extend(repeat_n(' ', 2 + before));
                text.push_str(cell);
                text.extend(repeat_n(' ', after));
            }
            text.truncate(text.trim_end_matches(' ').len());
            text.extend(is_heading.then(|| format!("{STRONG:#}")));
            text.push('\n');
        }
        text
    }
}

/// A cell for what may be unknown.
pub(crate) fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}
