//! What a user can say about a CSV or TSV file, instead of having it guessed.

use crate::query::without_values;
use crate::values::{self, Column};
use anyhow::Result;
use bytes::Bytes;
use clap::{Args, ValueEnum};
use rangebase_client::internal::RawTable;
use rangebase_proto::{KeyRange, Scan, Selection};
use std::collections::BTreeSet;

/// How much of the table is read to learn how it spells its columns.
const KNOWN_ROWS: u32 = 100;
const KNOWN_BYTES: u32 = 64 << 10;

#[derive(Args, Default, PartialEq)]
pub struct ImportOptions {
    /// The field that holds the row key; several, as a,b or repeated, are joined [default: the first]
    #[arg(long, value_name = "FIELD")]
    pub key: Vec<String>,
    /// What joins the fields of a key [default: #]
    #[arg(long, value_name = "BYTES", value_parser = values::bytes)]
    pub key_separator: Option<Bytes>,
    /// The family of every column [default: the only one, or else headers are FAMILY:QUALIFIER]
    #[arg(long)]
    pub family: Option<String>,
    /// One character, or `tab` [default: whichever of , ; tab and | fits]
    #[arg(long, value_name = "C", value_parser = crate::file_format::delimiter)]
    pub delimiter: Option<u8>,
    /// The line that holds the header [default: the first below any title]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    pub header_line: Option<u64>,
    /// The fields' names, for a file without a header
    #[arg(long, value_name = "A,B,C", value_delimiter = ',', conflicts_with = "header_line")]
    pub fields: Vec<String>,
    /// The letter case of qualifiers [default: the table's, if it has the column, or else the file's]
    #[arg(long, value_name = "CASE")]
    pub header_case: Option<HeaderCase>,
    /// Whether double quotes wrap fields [default: in CSV, and in a TSV whose header is quoted]
    #[arg(long)]
    pub quotes: Option<Switch>,
    /// Drop the spaces around fields [default: only if a space follows every delimiter]
    #[arg(long, num_args = 0..=1, default_missing_value = "on")]
    pub trim: Option<Switch>,
    /// Take a line with too few fields as ending in empty ones
    #[arg(long)]
    pub short_lines: bool,
    /// Store fields that are not UTF-8 as the bytes that they are
    #[arg(long)]
    pub binary: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum HeaderCase {
    Keep,
    Lower,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Switch {
    On,
    Off,
}

impl Switch {
    pub fn is_on(self) -> bool {
        self == Self::On
    }
}

impl ImportOptions {
    /// The columns of the table's first rows, if the header is to follow their spelling.
    pub async fn known_columns(&self, table: &RawTable) -> Result<Vec<Column>> {
        if let Some(family) = &self.family {
            table.schema().family(family.as_bytes())?;
        }
        if self.header_case.is_some() {
            return Ok(Vec::new());
        }
        let scan = Scan {
            ranges: vec![KeyRange::default()],
            selection: Some(without_values(Selection::default(), false)),
            page_rows: KNOWN_ROWS,
            page_bytes: KNOWN_BYTES,
            ..Default::default()
        };
        let cells = table.scan_page(&scan).await?.rows.into_iter().flat_map(|row| row.cells);
        let columns: BTreeSet<_> =
            cells.map(|cell| Column { family: cell.family, qualifier: cell.qualifier }).collect();
        Ok(columns.into_iter().collect())
    }
}
