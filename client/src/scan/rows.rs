//! What the caller of a scan sees of its pages: whole rows, or pieces and their retractions. No I/O.

use crate::raw::RowAssembler;
use crate::{Cell, Error, ErrorKind, Result, Row};
use rangebase_proto::{self as wire, ScanPage, text};

/// The memory that one row may take when its pieces are put together.
const WHOLE_ROW_BYTES: usize = 1 << 30;

#[derive(Default)]
pub(super) struct RowBuilder {
    assembler: RowAssembler,
    rows_wanted: u64,
    in_pieces: bool,
    /// Of the unfinished row: its memory, and whether a stale page gave some of it.
    held_bytes: usize,
    is_held_stale: bool,
}

impl RowBuilder {
    pub fn new(limit: Option<u64>, in_pieces: bool) -> Self {
        Self { rows_wanted: limit.unwrap_or(u64::MAX), in_pieces, ..Self::default() }
    }

    pub fn rows_wanted(&self) -> u64 {
        self.rows_wanted
    }

    pub fn take_page(&mut self, mut page: ScanPage) -> Result<Vec<Row>> {
        let mut rows = Vec::with_capacity(page.rows.len());
        let taken_back = self.assembler.take_back(&page).filter(|_| self.in_pieces);
        rows.extend(
            taken_back.map(|row| Row { retraction: true, ..Row::from_wire(row.key, Vec::new(), self.is_held_stale) }),
        );
        if self.assembler.unfinished.is_none() || self.in_pieces {
            (self.held_bytes, self.is_held_stale) = (0, false);
        } else if let Some(piece) = page.rows.first() {
            self.count(piece)?;
        }
        self.assembler.add(&mut page)?;
        for row in self.assembler.complete.drain(..).take(self.rows_wanted.try_into().unwrap_or(usize::MAX)) {
            rows.push(Row::from_wire(row.key, row.cells, page.stale | std::mem::take(&mut self.is_held_stale)));
            (self.rows_wanted, self.held_bytes) = (self.rows_wanted - 1, 0);
        }
        self.is_held_stale |= page.stale;
        let piece = (self.in_pieces && self.rows_wanted > 0).then(|| self.assembler.take_piece()).flatten();
        rows.extend(piece.map(|piece| Row { partial: true, ..Row::from_wire(piece.key, piece.cells, page.stale) }));
        Ok(rows)
    }

    fn count(&mut self, piece: &wire::Row) -> Result<()> {
        let bytes = |cell: &wire::Cell| size_of::<Cell>() + cell.qualifier.len() + cell.value.len();
        self.held_bytes += piece.cells.iter().map(bytes).sum::<usize>();
        if self.held_bytes > WHOLE_ROW_BYTES {
            let key = text::excerpt(&piece.key);
            let message = format!("row '{key}' is past the limit of 1 GiB for a whole row: scan with partial rows");
            return Err(Error::new(ErrorKind::LimitExceeded, message));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A row is its key and a character per cell, with `+` if more follows.
    fn page(rows: &[&'static str]) -> ScanPage {
        let cell = |name| wire::Cell { qualifier: vec![name].into(), ..Default::default() };
        let row = |text: &&'static str| wire::Row {
            key: text[..1].into(),
            cells: text[1..].trim_end_matches('+').bytes().map(cell).collect(),
            partial: text.ends_with('+'),
        };
        ScanPage { rows: rows.iter().map(row).collect(), next: Some(Default::default()), ..Default::default() }
    }

    fn read(limit: Option<u64>, in_pieces: bool, mut pages: Vec<ScanPage>) -> Result<Vec<String>> {
        let mut builder = RowBuilder::new(limit, in_pieces);
        pages.last_mut().unwrap().next = None;
        let mut seen = Vec::new();
        for page in pages {
            for row in builder.take_page(page)? {
                let mut text = row.key().to_vec();
                text.extend(row.cells().iter().flat_map(Cell::qualifier));
                text.extend(row.is_partial().then_some(b'+').or(row.is_retraction().then_some(b'!')));
                seen.push(String::from_utf8(text).unwrap());
            }
        }
        Ok(seen)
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
