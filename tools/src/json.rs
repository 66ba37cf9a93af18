//! A row as a JSON object, written a cell at a time so that its size does not matter.

use crate::notation::Notation;
use rangebase_proto::Cell;
use std::io::Write;

/// Writes the rows that `get`, `scan` and `export` print and `import` reads.
#[derive(Clone, Default)]
pub struct RowObject {
    notation: Notation,
    has_cells: bool,
}

impl RowObject {
    pub fn open(out: &mut Vec<u8>, key: &[u8]) -> Self {
        Self::open_in(Notation::Escaped, out, key)
    }

    pub fn open_in(notation: Notation, out: &mut Vec<u8>, key: &[u8]) -> Self {
        out.extend_from_slice(b"{\"row\":");
        string(out, &notation.text(key));
        out.extend_from_slice(b",\"cells\":[");
        Self { notation, has_cells: false }
    }

    pub fn cell(&mut self, out: &mut Vec<u8>, cell: &Cell) {
        if std::mem::replace(&mut self.has_cells, true) {
            out.push(b',');
        }
        out.extend_from_slice(b"{\"column\":");
        string(out, &self.notation.column(cell));
        let _ = write!(out, ",\"timestamp\":{},\"value\":", cell.timestamp);
        string(out, &self.notation.text(&cell.value));
        if let Some(ttl_ms) = cell.ttl_ms {
            let _ = write!(out, ",\"ttl_ms\":{ttl_ms}");
        }
        out.push(b'}');
    }

    /// Ends the line, with `flag` as a further field that is true.
    pub fn close(self, out: &mut Vec<u8>, flag: Option<&str>) {
        out.push(b']');
        if let Some(flag) = flag {
            let _ = write!(out, ",\"{flag}\":true");
        }
        out.extend_from_slice(b"}\n");
    }
}

fn string(out: &mut Vec<u8>, text: &str) {
    serde_json::to_writer(out, text).expect("a Vec takes any string");
}
