//! Rows as JSON Lines.

use super::Render;
use crate::file_format::LINE_BYTES;
use crate::json::RowObject;
use anyhow::Result;
use rangebase_proto::Row;

/// A longer row goes on in a further line. With the largest cell on top, fully escaped, `import` can still read it.
const LINE_BREAK_BYTES: usize = LINE_BYTES / 2;

#[derive(Clone, Default)]
pub struct JsonLinesRenderer {
    /// The line in progress, and its object if a row is open.
    line: Vec<u8>,
    open: Option<RowObject>,
    continued: bool,
}

impl JsonLinesRenderer {
    fn end_line(&mut self, object: RowObject, out: &mut Vec<u8>) {
        object.close(&mut self.line, self.continued.then_some("continued"));
        out.append(&mut self.line);
    }
}

impl Render for JsonLinesRenderer {
    fn row(&mut self, row: Row, out: &mut Vec<u8>) -> Result<()> {
        let mut object = self.open.take().unwrap_or_else(|| RowObject::open(&mut self.line, &row.key));
        for cell in &row.cells {
            if self.line.len() >= LINE_BREAK_BYTES {
                self.end_line(object, out);
                self.continued = true;
                object = RowObject::open(&mut self.line, &row.key);
            }
            object.cell(&mut self.line, cell);
        }
        if row.partial {
            self.open = Some(object);
        } else {
            self.end_line(object, out);
            self.continued = false;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rangebase_proto::Cell;

    #[test]
    fn a_very_long_row_goes_on_in_a_marked_line() {
        let piece = |key: &'static str, partial| Row { key: key.into(), cells: vec![Cell::default()], partial };
        let (mut render, mut out) = (JsonLinesRenderer::default(), Vec::new());
        render.row(piece("long", true), &mut out).unwrap();
        assert!(out.is_empty());
        render.line.extend(vec![b' '; LINE_BREAK_BYTES]);
        render.row(piece("long", false), &mut out).unwrap();
        render.row(piece("next", false), &mut out).unwrap();
        let cells = r#""cells":[{"column":":","timestamp":0,"value":""}]"#;
        let end = format!(" ]}}\n{{\"row\":\"long\",{cells},\"continued\":true}}\n{{\"row\":\"next\",{cells}}}\n");
        assert!(out.ends_with(end.as_bytes()));
    }
}
