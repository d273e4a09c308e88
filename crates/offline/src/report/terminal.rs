//! Lines and tables for a terminal.

use std::fmt::Display;
use std::io::{self, Write};

use comfy_table::{CellAlignment, Table, presets};

use crate::printable;

/// Writes one line. All text for a terminal goes through here or [`table`], and so cannot drive it.
pub fn line(out: &mut impl Write, text: impl Display) -> io::Result<()> {
    writeln!(out, "{}", printable(&text.to_string()))
}

/// Writes the first `most` rows and an empty line, or nothing if there are no rows. A heading that begins with `>` is
/// for numbers.
pub fn table(
    out: &mut impl Write,
    headings: &[&str],
    rows: impl ExactSizeIterator<Item = Vec<String>>,
    most: usize,
) -> io::Result<()> {
    let count = rows.len();
    if count == 0 {
        return Ok(());
    }
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(headings.iter().map(|it| printable(it.trim_start_matches('>'))));
    table.add_rows(rows.take(most).map(|row| row.into_iter().map(|cell| printable(&cell))));
    for (column, heading) in table.column_iter_mut().zip(headings) {
        column.set_padding((0, 2));
        if heading.starts_with('>') {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    writeln!(out, "{}", table.trim_fmt())?;
    if count > most {
        writeln!(out, "and {} more: see -o json", count - most)?;
    }
    writeln!(out)
}
