//! Lays out tables without borders. Cells are never wrapped or truncated, and lines have no trailing spaces, so that
//! `grep` works on the output.

use std::iter::repeat_n;
use std::sync::atomic::{AtomicUsize, Ordering};

use comfy_table::{CellAlignment, presets};

use crate::terminal::{STRONG, push_printable};

/// The number of spaces before each column.
const GAP: u16 = 2;

/// How many characters comfy-table lays out in one process, which is about 800 rows and takes about 2 ms. The limit is
/// on the total because `nvar symbols` prints one table for each image, and these can add up to tens of megabytes.
const MAX_COMFY_CHARACTERS: usize = 100_000;

/// A table whose first row is its heading, and whose last column is left-aligned.
pub(crate) struct Table {
    columns: Vec<Column>,
    /// The text of all cells, row by row. One buffer saves an allocation for each cell.
    text: String,
    /// The offset in `text` at which each cell starts, followed by the length of `text`.
    offsets: Vec<usize>,
}

/// The alignment of a column, and the display width of its widest cell.
struct Column {
    is_number: bool,
    width: usize,
}

impl Table {
    /// Starts a table. A heading with the prefix `>` marks a column of numbers, which is right-aligned.
    pub(crate) fn new(headings: &[&str]) -> Self {
        let columns = headings.iter().map(|heading| Column { is_number: heading.starts_with('>'), width: 1 }).collect();
        let mut table = Self { columns, text: String::new(), offsets: vec![0] };
        table.add(&Vec::from_iter(headings.iter().map(|heading| heading.trim_start_matches('>'))));
        table
    }

    /// Adds a row, which must have a cell for each column. Control characters are escaped.
    pub(crate) fn add(&mut self, cells: &[&str]) {
        for (cell, column) in cells.iter().zip(&mut self.columns) {
            let start = self.text.len();
            push_printable(&mut self.text, cell);
            column.width = column.width.max(display_width(&self.text[start..]));
            self.offsets.push(self.text.len());
        }
    }

    pub(crate) fn render(&self) -> String {
        static RENDERED: AtomicUsize = AtomicUsize::new(0);
        let width: usize = self.columns.iter().map(|column| usize::from(GAP) + column.width).sum();
        let characters = width.saturating_mul(self.rows().len());
        let total = RENDERED.fetch_add(characters, Ordering::Relaxed).saturating_add(characters);
        // comfy-table keeps widths in a `u16`, and would wrap a wider cell.
        let is_small = total <= MAX_COMFY_CHARACTERS && width < usize::from(u16::MAX);
        let text = if is_small { self.lay_out() } else { self.lay_out_large() };
        let (heading, rows) = text.split_at(text.find('\n').unwrap_or(0));
        format!("{STRONG}{heading}{STRONG:#}{rows}")
    }

    fn lay_out(&self) -> String {
        let mut table = comfy_table::Table::new();
        table.load_style(presets::NOTHING).add_rows(self.rows());
        for (layout, column) in table.column_iter_mut().zip(&self.columns) {
            let alignment = if column.is_number { CellAlignment::Right } else { CellAlignment::Left };
            layout.set_padding((GAP, 0)).set_cell_alignment(alignment);
        }
        table.lines().map(|line| line.trim_end_matches(' ').to_owned() + "\n").collect()
    }

    /// Produces the same text as `lay_out`, for very large listings. comfy-table allocates several strings for each
    /// cell and pads every name to the longest, which would dominate their time and memory.
    fn lay_out_large(&self) -> String {
        let mut text = String::with_capacity(self.text.len() + 8 * self.offsets.len());
        for row in self.rows() {
            let mut pending = 0;
            for (cell, column) in row.zip(&self.columns) {
                let padding = column.width - display_width(cell);
                let (before, after) = if column.is_number { (padding, 0) } else { (0, padding) };
                text.extend(repeat_n(' ', pending + usize::from(GAP) + before));
                text.push_str(cell);
                pending = after;
            }
            text.truncate(text.trim_end_matches(' ').len());
            text.push('\n');
        }
        text
    }

    fn rows(&self) -> impl ExactSizeIterator<Item = impl Iterator<Item = &str>> {
        let rows = self.offsets.windows(self.columns.len() + 1).step_by(self.columns.len());
        rows.map(|offsets| offsets.array_windows().map(|&[start, end]| &self.text[start..end]))
    }
}

/// Returns the number of terminal columns that a cell occupies. comfy-table measures non-ASCII text, so that both
/// layouts agree on wide and combining characters.
fn display_width(cell: &str) -> usize {
    if cell.is_ascii() {
        cell.len()
    } else {
        comfy_table::Table::new().add_row([cell]).column_max_content_widths()[0].into()
    }
}

/// Formats a value, or a dash if it is unknown.
pub(crate) fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_layouts_align_numbers_and_wide_characters_and_escape_names() {
        let mut table = Table::new(&["kind", ">size", "", "name"]);
        table.add(&["cubin", "7", "", "fit(float*, int)"]);
        table.add(&["漢字", "123456", "", "a\nb\x1b"]);
        table.add(&["e\u{301}█", "", "", "核"]);
        table.add(&["ptx", "-", "", ""]);
        let expected = [
            "  kind     size     name\n",
            "  cubin       7     fit(float*, int)\n",
            "  漢字   123456     a\\nb\\u{1b}\n",
            "  e\u{301}█                核\n",
            "  ptx         -\n",
        ];
        assert_eq!(table.lay_out(), expected.concat());
        assert_eq!(table.lay_out_large(), expected.concat());
    }

    #[test]
    fn the_heading_is_styled_and_no_name_is_wrapped() {
        for length in [1, 500, 65_000, 70_000] {
            let name = "x".repeat(length);
            let mut table = Table::new(&[">#", "name"]);
            table.add(&["10", &name]);
            assert_eq!(table.render(), format!("{STRONG}   #  name{STRONG:#}\n  10  {name}\n"));
        }
    }
}
