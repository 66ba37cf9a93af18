//! Rows as CSV or TSV. The header needs every column, so the table is read twice.

use super::{Render, TableRead};
use crate::Context;
use crate::file_format::{FIELDS, FileFormat};
use crate::query::without_values;
use crate::scanner::{PARALLEL_REGIONS, RowScanner};
use crate::values::{Column, Columns};
use anyhow::{Context as _, Result, ensure};
use bytes::Bytes;
use clap::Args;
use futures::{StreamExt, stream};
use rangebase_proto::{Row, text};
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

#[derive(Args, Default, PartialEq)]
pub struct ExportOptions {
    /// The header of the row key [default: row]
    #[arg(long, value_name = "FIELD")]
    pub key: Option<String>,
    /// One character, or `tab`
    #[arg(long, value_name = "C", value_parser = crate::file_format::delimiter)]
    pub delimiter: Option<u8>,
    /// Write for a spreadsheet: a value that would run as a formula gets an apostrophe in front
    #[arg(long)]
    pub spreadsheet: bool,
}

#[derive(Clone)]
pub struct DelimitedRenderer {
    names: Arc<Vec<Bytes>>,
    /// Each column's place among the fields.
    places: Arc<BTreeMap<Column, usize>>,
    delimiter: u8,
    quoting: Quoting,
    spreadsheet: bool,
    /// The row in progress.
    fields: Vec<Bytes>,
}

#[derive(Clone, Copy, PartialEq)]
enum Quoting {
    Never,
    WhereNeeded,
    Always,
}

/// What the first pass finds.
#[derive(Default)]
struct ColumnScan {
    columns: BTreeSet<Column>,
    /// A key or value has a tab or a line break.
    has_breaks: bool,
}

impl DelimitedRenderer {
    pub async fn survey(
        context: &Context,
        source: &TableRead,
        format: FileFormat,
        asked: &[Columns],
        options: &ExportOptions,
    ) -> Result<Self> {
        let delimiter = options.delimiter.unwrap_or(format.delimiter());
        let is_tsv = delimiter == b'\t';
        let mut first_pass = source.clone();
        if !is_tsv {
            first_pass.scan.selection = first_pass.scan.selection.map(|selection| without_values(selection, false));
        }
        let mut found = ColumnScan::default();
        let mut surveys = stream::iter(first_pass.scanners()).map(ColumnScan::of).buffer_unordered(PARALLEL_REGIONS);
        while let Some(survey) = surveys.next().await.transpose()? {
            found.has_breaks |= survey.has_breaks;
            survey.columns.into_iter().try_for_each(|column| found.add(column))?;
        }

        let named = asked
            .iter()
            .cloned()
            .filter_map(|Columns { family, qualifier }| Some(Column { family, qualifier: qualifier? }));
        let several_families = source.table.schema().families.len() > 1;
        let (mut names, mut places) = (vec![options.key.clone().unwrap_or("row".to_owned()).into()], BTreeMap::new());
        for column in named.chain(found.columns) {
            if let Entry::Vacant(place) = places.entry(column) {
                names.push(name(place.key(), several_families)?);
                place.insert(names.len() - 1);
            }
        }
        let quoting = if options.spreadsheet {
            Quoting::Always
        } else if !is_tsv {
            Quoting::WhereNeeded
        } else if found.has_breaks || names.iter().any(|name| has_break(name)) {
            context
                .observer
                .note("note: plain TSV cannot hold this table's tabs or line breaks, so every field is quoted");
            Quoting::Always
        } else {
            Quoting::Never
        };
        let (fields, spreadsheet) = (vec![Bytes::new(); names.len()], options.spreadsheet);
        Ok(Self { names: names.into(), places: places.into(), delimiter, quoting, spreadsheet, fields })
    }

    pub fn header(&self) -> Result<Vec<u8>> {
        // Without the mark, Excel reads UTF-8 as the local code page.
        let mut out = if self.spreadsheet { "\u{feff}".into() } else { Vec::new() };
        self.record(&self.names, &mut out)?;
        Ok(out)
    }

    fn record(&self, fields: &[Bytes], out: &mut Vec<u8>) -> Result<()> {
        for (index, field) in fields.iter().enumerate() {
            if index > 0 {
                out.push(self.delimiter);
            }
            let is_special = field.iter().any(|byte| *byte == self.delimiter || b"\"\r\n".contains(byte));
            if self.quoting == Quoting::Always || (self.quoting == Quoting::WhereNeeded && is_special) {
                self.quoted(field, out);
                continue;
            }
            ensure!(
                self.quoting != Quoting::Never || !has_break(field),
                "row '{}' gained a tab or a line break during the export: repeat it",
                text::excerpt(&fields[0])
            );
            out.extend_from_slice(field);
        }
        out.extend_from_slice(if self.spreadsheet { b"\r\n" } else { b"\n" });
        Ok(())
    }

    fn quoted(&self, field: &[u8], out: &mut Vec<u8>) {
        out.push(b'"');
        if self.spreadsheet && is_formula(field) {
            out.push(b'\'');
        }
        for &byte in field {
            if byte == b'"' {
                out.push(b'"');
            }
            out.push(byte);
        }
        out.push(b'"');
    }
}

/// The header that `import` reads as this column.
fn name(column: &Column, several_families: bool) -> Result<Bytes> {
    let Column { family, qualifier } = column;
    let is_plain = str::from_utf8(qualifier).is_ok_and(|name| name.trim() == name && !name.contains('\0'));
    ensure!(is_plain, "a header cannot hold the column '{column}': export to .jsonl, or choose with --column");
    let with_family = several_families || qualifier.is_empty();
    Ok(if with_family { [family, &b":"[..], qualifier].concat().into() } else { qualifier.clone() })
}

fn has_break(field: &[u8]) -> bool {
    field.iter().any(|byte| b"\t\r\n".contains(byte))
}

impl ColumnScan {
    async fn of(mut scanner: RowScanner) -> Result<Self> {
        let mut survey = Self::default();
        while let Some(rows) = scanner.next().await? {
            for Row { key, cells, .. } in rows {
                survey.has_breaks = survey.has_breaks || has_break(&key) || cells.iter().any(|c| has_break(&c.value));
                for cell in cells {
                    survey.add(Column { family: cell.family, qualifier: cell.qualifier })?;
                }
            }
        }
        Ok(survey)
    }

    fn add(&mut self, column: Column) -> Result<()> {
        if !self.columns.contains(&column) {
            let limit = FIELDS - 1;
            ensure!(self.columns.len() < limit, "CSV and TSV hold {limit} columns at most: export to .jsonl");
            // A copy, or it would keep its whole page in memory.
            let [family, qualifier] = [column.family, column.qualifier].map(|bytes| Bytes::copy_from_slice(&bytes));
            self.columns.insert(Column { family, qualifier });
        }
        Ok(())
    }
}

impl Render for DelimitedRenderer {
    fn row(&mut self, row: Row, out: &mut Vec<u8>) -> Result<()> {
        for cell in row.cells {
            let column = Column { family: cell.family, qualifier: cell.qualifier };
            let place = self.places.get(&column).with_context(|| {
                format!("column {column} appeared during the export: repeat it, choose with --column, or use .jsonl")
            })?;
            self.fields[*place] = cell.value;
        }
        if !row.partial {
            self.fields[0] = row.key;
            self.record(&self.fields, out)?;
            self.fields.fill(Bytes::new());
        }
        Ok(())
    }
}

/// Spreadsheets pass over leading blanks, and some take the full-width signs too. A plain number is harmless.
fn is_formula(field: &[u8]) -> bool {
    let field = String::from_utf8_lossy(field);
    let visible = field.trim_start_matches(|character: char| character.is_whitespace() || character.is_control());
    let is_number = visible.parse::<f64>().is_ok_and(f64::is_finite);
    visible.starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']) && !is_number
}
