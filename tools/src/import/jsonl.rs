//! Reads the rows that `export` and `scan --format json` write.

use super::{Line, Lines};
use crate::file_format::LINE_BYTES;
use crate::values;
use anyhow::{Result, ensure};
use rangebase_proto::{Edit, TableSchema};
use serde::Deserialize;
use serde_json::error::Category;
use std::borrow::Cow;
use std::io::{BufRead, Read};

/// Unknown fields are refused: a misspelt `timestamp` would otherwise be lost in silence.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "one object a line, with \"row\" and \"cells\"")]
struct Row<'a> {
    #[serde(borrow)]
    row: Cow<'a, str>,
    #[serde(borrow)]
    cells: Vec<Cell<'a>>,
    #[serde(default)]
    continued: bool,
    #[serde(default, rename = "stale")]
    _stale: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with \"column\" and \"value\"")]
struct Cell<'a> {
    #[serde(borrow)]
    column: Cow<'a, str>,
    timestamp: Option<i64>,
    #[serde(borrow)]
    value: Cow<'a, str>,
    ttl_ms: Option<u64>,
}

/// An array of objects counts, so that it is refused as one. A CSV header such as `[id],[name]` does not.
pub fn looks_like_json(start: &[u8]) -> bool {
    let start = start.trim_ascii_start();
    start.is_empty() || start.strip_prefix(b"[").unwrap_or(start).trim_ascii_start().starts_with(b"{")
}

pub struct JsonLinesParser {
    input: Box<dyn BufRead>,
    schema: TableSchema,
    number: u64,
    line: Vec<u8>,
}

impl JsonLinesParser {
    pub fn new(input: Box<dyn BufRead>, schema: TableSchema) -> Self {
        Self { input, schema, number: 0, line: Vec::new() }
    }

    fn parse(&self, line: &[u8]) -> Result<Line, String> {
        if line.starts_with(b"[") {
            return Err("this is a JSON array, and not one object a line: convert it with `jq -c '.[]'`".to_owned());
        }
        let row: Row = serde_json::from_slice(line).map_err(|error| {
            let cause = error.to_string().replace(" at line 1 column ", " at column ");
            match error.classify() {
                Category::Eof => format!("{cause}; each row must be whole on one line"),
                Category::Syntax => format!("it is not one JSON object: {cause}"),
                Category::Data | Category::Io => cause,
            }
        })?;
        let edits = row.cells.iter().map(|cell| self.edit(cell)).collect::<Result<Vec<_>, _>>()?;
        if edits.is_empty() {
            return Ok(Line::Skipped("the row has no cells".to_owned()));
        }
        Ok(Line::Row { key: values::bytes(&row.row)?, edits, continued: row.continued })
    }

    fn edit(&self, cell: &Cell) -> Result<Edit, String> {
        let values::Column { family, qualifier } = values::column(&cell.column)?;
        self.schema.family(&family).map_err(|error| error.message)?;
        cell.timestamp.map(rangebase_proto::validate::given_timestamp).transpose().map_err(|error| error.message)?;
        let value = values::bytes(&cell.value)?;
        Ok(Edit { family, qualifier, value, timestamp: cell.timestamp, ttl_ms: cell.ttl_ms, ..Default::default() })
    }
}

impl Lines for JsonLinesParser {
    fn next(&mut self) -> Result<Option<(u64, Line)>> {
        loop {
            self.line.clear();
            if self.input.by_ref().take(LINE_BYTES as u64 + 1).read_until(b'\n', &mut self.line)? == 0 {
                return Ok(None);
            }
            self.number += 1;
            ensure!(self.line.len() <= LINE_BYTES, "line {}: the limit for a line is {LINE_BYTES} bytes", self.number);
            // Files that were joined keep their byte-order marks.
            let line = self.line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.line).trim_ascii();
            if !line.is_empty() {
                return Ok(Some((self.number, self.parse(line).unwrap_or_else(Line::Bad))));
            }
        }
    }
}
