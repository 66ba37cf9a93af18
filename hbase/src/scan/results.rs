//! Cuts the rows of Rangebase's pages into HBase's results.

use crate::cells;
use crate::exception::{Class, Exception, Result};
use rangebase_client::internal::proto::{Cell, Row};
use std::collections::VecDeque;

/// A row that may be split is cut once a result has this many bytes.
const PART_BYTES: usize = 8 << 20;

#[derive(Default)]
pub struct Results {
    /// At most this many cells in a result; 0 sets no limit.
    cells_per_result: usize,
    /// Whole rows, or their ends.
    complete: VecDeque<Row>,
    /// The row that the last page ended inside.
    unfinished: Option<Row>,
    /// The client has some of the unfinished row.
    partly_sent: bool,
}

impl Results {
    pub fn new(cells_per_result: usize) -> Self {
        Self { cells_per_result, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.complete.is_empty() && self.unfinished.is_none()
    }

    pub fn are_batched(&self) -> bool {
        self.cells_per_result > 0
    }

    pub fn held_bytes(&self) -> usize {
        self.complete.iter().chain(&self.unfinished).map(memory).sum()
    }

    /// Takes back the unfinished row. If the client has some of it, only a new scanner can mend that.
    pub fn drop_unfinished(&mut self) -> Result<()> {
        self.unfinished = None;
        if self.partly_sent {
            return Err(Exception::new(Class::ScannerReset, "the row in progress has to be read again"));
        }
        Ok(())
    }

    /// A row that a page leaves partial is closed by a later piece, which may have no cells.
    pub fn add_page(&mut self, rows: Vec<Row>) {
        if self.is_empty() && rows.iter().all(|row| !row.partial && !row.cells.is_empty()) {
            self.complete = rows.into();
            return;
        }
        for mut row in rows {
            if let Some(mut start) = self.unfinished.take_if(|start| start.key == row.key) {
                start.cells.append(&mut row.cells);
                row.cells = start.cells;
            } else {
                self.finish_row();
            }
            let partial = row.partial;
            self.unfinished = Some(row);
            if !partial {
                self.finish_row();
            }
        }
    }

    fn finish_row(&mut self) {
        self.partly_sent = false;
        let row = self.unfinished.take().filter(|row| !row.cells.is_empty());
        self.complete.extend(row.map(|row| Row { partial: false, ..row }));
    }

    /// The next result, if it is in hand. One is marked partial only if more of its row is, too.
    pub fn next(&mut self, split_rows: bool) -> Result<Option<Row>> {
        let most = if self.cells_per_result == 0 { usize::MAX } else { self.cells_per_result };
        let is_complete = !self.complete.is_empty();
        let Some(row) = self.complete.front_mut().or(self.unfinished.as_mut()) else { return Ok(None) };
        let spare = row.cells.len().saturating_sub(usize::from(!is_complete));
        let count = if split_rows { cells_in_a_part(row).min(spare) } else { spare }.min(most);
        cells::check_size(&row.key, &row.cells[..count])?;
        Ok(if is_complete && count == row.cells.len() {
            self.complete.pop_front()
        } else if count == most || (split_rows && count > 0) {
            self.partly_sent |= !is_complete;
            Some(cut(row, count))
        } else {
            None
        })
    }
}

fn cells_in_a_part(row: &Row) -> usize {
    let mut bytes = 0;
    let fits = |cell: &&Cell| {
        let has_room = bytes < PART_BYTES;
        bytes += cells::cell_bytes(&row.key, cell);
        has_room
    };
    row.cells.iter().take_while(fits).count()
}

fn cut(row: &mut Row, cells: usize) -> Row {
    Row { key: row.key.clone(), cells: row.cells.drain(..cells).collect(), partial: true }
}

fn memory(row: &Row) -> usize {
    cells::encoded_bytes(row) + row.cells.len() * size_of::<Cell>()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row(key: &'static str, cells: usize, partial: bool) -> Row {
        Row { key: key.into(), cells: vec![Cell::default(); cells], partial }
    }

    fn drain(results: &mut Results, split_rows: bool) -> Vec<(usize, bool)> {
        std::iter::from_fn(|| results.next(split_rows).unwrap()).map(|row| (row.cells.len(), row.partial)).collect()
    }

    #[test]
    fn a_rows_last_result_is_never_partial() {
        let mut results = Results::new(0);
        results.add_page(vec![row("a", 2, false), row("b", 5, true)]);
        assert_eq!(drain(&mut results, true), [(2, false), (4, true)]);
        results.add_page(vec![row("b", 0, false)]);
        assert_eq!(drain(&mut results, true), [(1, false)]);
        assert!(results.is_empty());
    }

    #[test]
    fn a_long_row_key_counts_for_every_cell() {
        let long = || Row { key: vec![b'k'; 30_000].into(), ..row("", 15_000, false) };
        let mut results = Results::new(0);
        results.add_page(vec![long()]);
        assert!(results.next(false).is_err());
        let parts = drain(&mut results, true);
        assert!(parts.iter().all(|(cells, _)| (cells - 1) * 30_000 < PART_BYTES));
        assert_eq!(parts.iter().map(|(cells, _)| cells).sum::<usize>(), 15_000);
    }

    #[test]
    fn batches_fill_across_pages() {
        let mut results = Results::new(4);
        results.add_page(vec![row("a", 6, true)]);
        assert_eq!(drain(&mut results, false), [(4, true)]);
        results.add_page(vec![row("a", 6, false), row("b", 1, false)]);
        assert_eq!(drain(&mut results, false), [(4, true), (4, false), (1, false)]);
    }

    #[test]
    fn a_row_starts_again_in_silence_only_if_none_of_it_was_sent() {
        for split_rows in [false, true] {
            let mut results = Results::new(0);
            results.add_page(vec![row("a", 3, true)]);
            drain(&mut results, split_rows);
            assert_eq!(results.drop_unfinished().is_err(), split_rows);
        }
    }
}
