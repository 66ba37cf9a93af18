//! Prints rows as they arrive.

use super::{Format, printable, visible};
use anyhow::Result;
use clap::Args;
use rangebase_proto::{Cell, Row};
use rangebase_tools::json::RowObject;
use rangebase_tools::notation::Notation;
use rangebase_tools::values::usage;
use std::io::{IsTerminal, Write};

/// One long key does not push every other line's cells this far to the right.
const WIDEST_PADDING: usize = 48;

/// How cells are shown.
#[derive(Args, Clone, Copy)]
pub struct Spelling {
    /// How keys, columns and values are printed [default: escaped]
    #[arg(long, value_name = "NOTATION", ignore_case = true)]
    bytes: Option<Notation>,
    /// Show values of 8 bytes as the numbers that counters hold
    #[arg(long)]
    i64: bool,
}

impl Spelling {
    /// Refuses flags that contradict each other.
    fn notation(self) -> Result<Notation> {
        if self.i64 && self.bytes == Some(Notation::Base64) {
            return Err(usage("--i64 cannot go with --bytes base64, where a number could be taken for base64"));
        }
        Ok(self.bytes.unwrap_or_default())
    }
}

pub struct RowPrinter {
    format: Format,
    keys_only: bool,
    counters: bool,
    notation: Notation,
    is_terminal: bool,
    /// The widths of row, column and timestamp. They only grow, and are `None` until the header is out.
    widths: Option<[usize; 3]>,
    /// The row that the next piece continues.
    open: Option<RowObject>,
}

impl RowPrinter {
    pub fn new(format: Format, keys_only: bool, spelling: Spelling) -> Result<Self> {
        let (notation, is_terminal) = (spelling.notation()?, std::io::stdout().is_terminal());
        Ok(Self { format, keys_only, counters: spelling.i64, notation, is_terminal, widths: None, open: None })
    }

    /// The rows before one that cannot be shown are printed, and then it fails.
    pub fn print(&mut self, mut rows: Vec<Row>, stale: bool) -> Result<()> {
        if self.keys_only {
            rows.retain(|row| !row.partial);
            rows.iter_mut().for_each(|row| row.cells.clear());
        }
        if self.counters {
            rows.iter_mut().flat_map(|row| &mut row.cells).for_each(show_as_number);
        }
        let check = |(place, row): (usize, &Row)| Some((place, self.notation.check(&row.key, &row.cells).err()?));
        let refused = rows.iter().enumerate().find_map(check);
        rows.truncate(refused.as_ref().map_or(usize::MAX, |(place, _)| *place));
        let mut out = Vec::new();
        match self.format {
            Format::Json => rows.iter().for_each(|row| self.object(&mut out, row, stale)),
            Format::Table if self.keys_only => {
                rows.iter().try_for_each(|row| writeln!(out, "{}", self.shown(&row.key)))?
            }
            Format::Table => self.lines(&mut out, &rows)?,
        }
        std::io::stdout().write_all(&out)?;
        refused.map_or(Ok(()), |(_, refusal)| Err(refusal))
    }

    /// Bytes for a table. A terminal gets no control character in any notation.
    fn shown(&self, bytes: &[u8]) -> String {
        match self.notation {
            Notation::Escaped => visible(bytes),
            Notation::Utf8 if self.is_terminal => printable(&self.notation.text(bytes)),
            Notation::Utf8 | Notation::Base64 => self.notation.text(bytes),
        }
    }

    fn object(&mut self, out: &mut Vec<u8>, row: &Row, stale: bool) {
        let mut object = self.open.take().unwrap_or_else(|| RowObject::open_in(self.notation, out, &row.key));
        row.cells.iter().for_each(|cell| object.cell(out, cell));
        if row.partial {
            self.open = Some(object);
        } else {
            object.close(out, stale.then_some("stale"));
        }
    }

    fn lines(&mut self, out: &mut Vec<u8>, rows: &[Row]) -> Result<()> {
        let line = |row: &Row, cell: &Cell| {
            let column = self.shown(&[&cell.family, &b":"[..], &cell.qualifier].concat());
            [self.shown(&row.key), column, cell.timestamp.to_string(), self.shown(&cell.value)]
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
