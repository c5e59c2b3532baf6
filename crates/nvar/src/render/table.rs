//! Tables without borders. The last column is for a name, and is never padded or wrapped, so that `grep` works.

use comfy_table::{CellAlignment, presets};

use crate::terminal::{STRONG, printable};

pub(crate) struct Table {
    columns: comfy_table::Table,
    names: Vec<String>,
    is_number: Vec<bool>,
}

impl Table {
    /// A heading that starts with `>` is for a column of numbers.
    pub(crate) fn new(headings: &[&str]) -> Self {
        let is_number = headings.iter().map(|heading| heading.starts_with('>')).collect();
        let mut this = Self { columns: comfy_table::Table::new(), names: Vec::new(), is_number };
        this.add(headings.iter().map(|heading| heading.trim_start_matches('>').to_owned()));
        this
    }

    pub(crate) fn add(&mut self, cells: impl IntoIterator<Item = String>) {
        let mut cells = Vec::from_iter(cells.into_iter().map(printable));
        self.names.extend(cells.pop());
        self.columns.add_row(cells);
    }

    pub(crate) fn render(mut self) -> String {
        for (column, &is_number) in self.columns.column_iter_mut().zip(&self.is_number) {
            column.set_padding((2, 0));
            column.set_cell_alignment(if is_number { CellAlignment::Right } else { CellAlignment::Left });
        }
        let mut text = String::new();
        for (position, (cells, name)) in self.columns.load_style(presets::NOTHING).lines().zip(&self.names).enumerate()
        {
            let line = format!("{cells}  {name}");
            text += &if position == 0 {
                format!("{STRONG}{}{STRONG:#}\n", line.trim_end())
            } else {
                format!("{}\n", line.trim_end())
            };
        }
        text
    }
}

/// A cell for what may be unknown.
pub(crate) fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}
