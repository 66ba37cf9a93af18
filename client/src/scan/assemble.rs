//! From pages to rows. No I/O.
//!
//! A page may end inside a row. That row stays open until a later page closes, withdraws or restarts it.

use crate::{Cell, Error, ErrorKind, Result, Row};
use rangebase_proto::{ScanPage, text};

/// The memory that one row may take when its pieces are put together.
const WHOLE_ROW_BYTES: usize = 1 << 30;

pub(super) struct Assembler {
    rows_wanted: u64,
    in_pieces: bool,
    /// Holds no cells if the pieces are passed on.
    open: Option<Row>,
    open_bytes: usize,
}

impl Assembler {
    pub fn new(limit: Option<u64>, in_pieces: bool) -> Self {
        Self { rows_wanted: limit.unwrap_or(u64::MAX), in_pieces, open: None, open_bytes: 0 }
    }

    pub fn rows_wanted(&self) -> u64 {
        self.rows_wanted
    }

    /// What the caller gets to see of this page.
    pub fn take_page(&mut self, page: ScanPage) -> Result<Vec<Row>> {
        let mut rows = Vec::with_capacity(page.rows.len());
        if page.row_restarted || page.row_withdrawn {
            let dropped = self.open.take().filter(|_| self.in_pieces);
            rows.extend(dropped.map(|open| Row { retraction: true, partial: false, ..open }));
        }
        for piece in page.rows {
            if self.rows_wanted == 0 {
                break;
            }
            let mut row = Row { partial: piece.partial, ..Row::new(piece.key, piece.cells, page.stale) };
            match self.open.take() {
                Some(open) if open.key != row.key => return Err(cut_short(&open)),
                Some(open) if !self.in_pieces => row = self.join(open, row)?,
                Some(_) => {}
                None => self.open_bytes = 0,
            }
            if !row.partial {
                self.rows_wanted -= 1;
                rows.push(row);
            } else if self.in_pieces {
                self.open = Some(Row::new(row.key.clone(), Vec::new(), row.stale));
                rows.push(row);
            } else {
                self.open = Some(row);
            }
        }
        Ok(rows)
    }

    /// Fails rather than let the scan end with a part of a row missing.
    pub fn finish(&self) -> Result<()> {
        self.open.as_ref().map_or(Ok(()), |open| Err(cut_short(open)))
    }

    fn join(&mut self, mut open: Row, piece: Row) -> Result<Row> {
        let bytes = |cell: &Cell| size_of::<Cell>() + cell.qualifier().len() + cell.value().len();
        self.open_bytes += piece.cells.iter().map(bytes).sum::<usize>();
        if self.open_bytes > WHOLE_ROW_BYTES {
            let key = text::excerpt(&open.key);
            let message = format!("row '{key}' is past the limit of 1 GiB for a whole row: scan with partial rows");
            return Err(Error::new(ErrorKind::LimitExceeded, message));
        }
        open.cells.extend(piece.cells);
        Ok(Row { partial: piece.partial, stale: open.stale || piece.stale, ..open })
    }
}

fn cut_short(row: &Row) -> Error {
    Error::new(ErrorKind::Internal, format!("the server never finished row '{}'", text::excerpt(&row.key)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use rangebase_proto as wire;

    /// A row is its key and a character per cell, with `+` if more follows.
    fn page(rows: &[&'static str]) -> ScanPage {
        let cell = |name| wire::Cell { qualifier: vec![name].into(), ..Default::default() };
        let row = |text: &&'static str| wire::Row {
            key: text[..1].into(),
            cells: text[1..].trim_end_matches('+').bytes().map(cell).collect(),
            partial: text.ends_with('+'),
        };
        ScanPage { rows: rows.iter().map(row).collect(), ..Default::default() }
    }

    fn read(limit: Option<u64>, in_pieces: bool, pages: Vec<ScanPage>) -> Result<Vec<String>> {
        let mut assembler = Assembler::new(limit, in_pieces);
        let mut seen = Vec::new();
        for page in pages {
            for row in assembler.take_page(page)? {
                let mut text = row.key().to_vec();
                text.extend(row.cells().iter().flat_map(Cell::qualifier));
                text.extend(row.is_partial().then_some(b'+').or(row.is_retraction().then_some(b'!')));
                seen.push(String::from_utf8(text).unwrap());
            }
        }
        assembler.finish().map(|()| seen)
    }

    fn troubled_pages() -> Vec<ScanPage> {
        vec![
            page(&["a1", "b12+"]),
            ScanPage { row_restarted: true, ..page(&["b2+"]) },
            page(&[]),
            page(&["b3", "c1+"]),
            ScanPage { row_withdrawn: true, ..page(&["d1+"]) },
            page(&["d", "e1"]),
        ]
    }

    #[test]
    fn whole_rows_hide_restarts_and_withdrawals() {
        assert_eq!(read(None, false, troubled_pages()).unwrap(), ["a1", "b23", "d1", "e1"]);
        assert_eq!(read(Some(2), false, troubled_pages()).unwrap(), ["a1", "b23"]);
    }

    #[test]
    fn pieces_are_retracted_and_only_whole_rows_count() {
        let pieces = ["a1", "b12+", "b!", "b2+", "b3", "c1+", "c!", "d1+", "d"];
        assert_eq!(read(Some(3), true, troubled_pages()).unwrap(), pieces);
    }

    #[test]
    fn an_unfinished_row_is_an_error() {
        assert!(read(None, false, vec![page(&["a1+"])]).is_err());
        assert!(read(None, false, vec![page(&["a1+"]), page(&["b1"])]).is_err());
    }
}
