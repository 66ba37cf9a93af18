//! Prints rows as they arrive.

use super::{Format, visible};
use anyhow::Result;
use rangebase_proto::{Cell, Row};
use rangebase_tools::json::RowObject;
use std::io::Write;

/// One long key does not push every other line's cells this far to the right.
const WIDEST_PADDING: usize = 48;

pub struct RowPrinter {
    format: Format,
    keys_only: bool,
    counters: bool,
    /// The widths of row, column and timestamp. They only grow, and are `None` until the header is out.
    widths: Option<[usize; 3]>,
    /// The row that the next piece continues.
    open: Option<RowObject>,
}

impl RowPrinter {
    /// With `counters`, values of 8 bytes are shown as numbers.
    pub fn new(format: Format, keys_only: bool, counters: bool) -> Self {
        Self { format, keys_only, counters, widths: None, open: None }
    }

    pub fn print(&mut self, mut rows: Vec<Row>, stale: bool) -> Result<()> {
        if self.keys_only {
            rows.retain(|row| !row.partial);
            rows.iter_mut().for_each(|row| row.cells.clear());
        }
        if self.counters {
            rows.iter_mut().flat_map(|row| &mut row.cells).for_each(show_as_number);
        }
        let mut out = Vec::new();
        match self.format {
            Format::Json => rows.iter().for_each(|row| self.object(&mut out, row, stale)),
            Format::Table if self.keys_only => {
                rows.iter().try_for_each(|row| writeln!(out, "{}", visible(&row.key)))?
            }
            Format::Table => self.lines(&mut out, &rows)?,
        }
        Ok(std::io::stdout().write_all(&out)?)
    }

    fn object(&mut self, out: &mut Vec<u8>, row: &Row, stale: bool) {
        let mut object = self.open.take().unwrap_or_else(|| RowObject::open(out, &row.key));
        row.cells.iter().for_each(|cell| object.cell(out, cell));
        if row.partial {
            self.open = Some(object);
        } else {
            object.close(out, stale.then_some("stale"));
        }
    }

    fn lines(&mut self, out: &mut Vec<u8>, rows: &[Row]) -> Result<()> {
        let line = |row: &Row, cell: &Cell| {
            let column = visible(&[&cell.family, &b":"[..], &cell.qualifier].concat());
            [visible(&row.key), column, cell.timestamp.to_string(), visible(&cell.value)]
        };
        let mut lines: Vec<_> = rows.iter().flat_map(|row| row.cells.iter().map(|cell| line(row, cell))).collect();
        if lines.is_empty() {
            return Ok(());
        }
        if self.widths.is_none() {
            lines.insert(0, ["ROW", "COLUMN", "TIMESTAMP", "VALUE"].map(str::to_owned));
        }
        let widths = self.widths.get_or_insert_default();
        for (width, index) in widths.iter_mut().zip(0..) {
            let widest = lines.iter().map(|line| line[index].chars().count()).max().unwrap_or(0);
            *width = widest.clamp(*width, WIDEST_PADDING);
        }
        let [row_width, column_width, time_width] = *widths;
        for [row, column, time, value] in lines {
            writeln!(out, "{row:row_width$}  {column:column_width$}  {time:time_width$}  {value}")?;
        }
        Ok(())
    }
}

fn show_as_number(cell: &mut Cell) {
    if let Ok(bytes) = cell.value[..].try_into() {
        cell.value = i64::from_be_bytes(bytes).to_string().into();
    }
}
