//! Cuts the rows of Rangebase's pages into HBase's results.

use crate::cells::{self, PackedRow, ResultRow, RowSize};
use crate::exception::{Class, Exception, Result};
use crate::paging::Page;
use rangebase_client::internal::RowAssembler;
use rangebase_proto::{Cell, Row};
use std::collections::VecDeque;
use std::mem::take;

/// A row that may be split is cut once a result has this many bytes.
const PART_BYTES: usize = 8 << 20;

/// What HBase counts for a cell in memory, beside its bytes on the wire.
pub const CELL_HEAP_BYTES: usize = 28;

/// Where a row may be cut into partial results, other than after a batch of cells.
#[derive(Clone, Copy, PartialEq)]
pub enum PartialPolicy {
    Never,
    /// As `Never`, and no batch leaves before its row has ended, as the filter may yet reject the row.
    OnlyBatchesOfEndedRows,
    /// The client joins the parts, so they may end wherever a page does.
    Anywhere,
    /// The program sees the parts, so they end where HBase's would: at so many bytes in its memory.
    AtBytes(usize),
}

/// The rows that a scanner has read and not yet given out.
#[derive(Default)]
pub struct ResultBuffer {
    /// At most this many cells in a result; 0 sets no limit.
    cells_per_result: usize,
    /// These come before `rows`.
    packed: VecDeque<PackedRow>,
    rows: RowAssembler,
    /// The client has some of the unfinished row.
    partly_sent: bool,
    /// Cells of the first row that were given out. They are removed together, as each removal moves the rest.
    taken: usize,
    /// What the rows took when they were last detached, or `None` if a page has come since.
    detached_bytes: Option<usize>,
}

impl ResultBuffer {
    pub fn new(cells_per_result: usize) -> Self {
        Self { cells_per_result, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.packed.is_empty() && self.rows.complete.is_empty() && self.rows.unfinished.is_none()
    }

    pub fn are_batched(&self) -> bool {
        self.cells_per_result > 0
    }

    /// Lets go of the pages that the remaining rows came in, and returns the memory that those rows take.
    pub fn detach(&mut self) -> usize {
        if self.is_empty() {
            *self = Self::new(self.cells_per_result);
            return 0;
        }
        self.detached_bytes.unwrap_or_else(|| {
            self.remove_taken();
            self.unpack();
            self.rows.complete.shrink_to_fit();
            let detach = |row: &mut Row| {
                cells::detach(row);
                cells::row_memory(&row.key, &row.cells)
            };
            *self
                .detached_bytes
                .insert(self.rows.complete.iter_mut().chain(&mut self.rows.unfinished).map(detach).sum())
        })
    }

    fn unpack(&mut self) {
        take(&mut self.packed).into_iter().rev().for_each(|row| self.rows.complete.push_front(row.unpack()));
    }

    fn remove_taken(&mut self) {
        if let Some(row) = self.rows.complete.front_mut().or(self.rows.unfinished.as_mut()) {
            row.cells.drain(..take(&mut self.taken));
        }
    }

    /// Takes the page's rows. If it takes the unfinished row back, this returns that row's memory, or fails if the
    /// client has some of it, which only a new scanner can mend.
    pub fn add_page(&mut self, mut page: Page) -> Result<Option<usize>> {
        if self.is_empty() && !self.are_batched() {
            self.packed = take(&mut page.packed).into();
            self.packed.retain(|row| row.size().cells > 0);
        }
        let page = &mut page.unpack();
        self.remove_taken();
        self.detached_bytes = None;
        let taken_back = self.rows.take_back(page).map(|row| cells::row_memory(&row.key, &row.cells));
        if taken_back.is_some() && self.partly_sent {
            return Err(Exception::new(Class::ScannerReset, "the row in progress has to be read again"));
        }
        self.partly_sent &= page.rows.first().is_none_or(|row| row.partial);
        self.rows.add(page)?;
        // The piece that ends a row may have no cells.
        self.rows.complete.retain(|row| !row.cells.is_empty());
        Ok(taken_back)
    }

    /// The next result, if it is in hand. It is marked partial only if more of its row is in hand too.
    pub fn next(&mut self, policy: PartialPolicy) -> Result<Option<ResultRow>> {
        let part_bytes = if let PartialPolicy::AtBytes(bytes) = policy { bytes.min(PART_BYTES) } else { PART_BYTES };
        let is_uncut =
            |row: &mut PackedRow| row.size().encoded_bytes() + row.size().cells * CELL_HEAP_BYTES < part_bytes;
        if let Some(row) = self.packed.pop_front_if(is_uncut) {
            return Ok(Some(ResultRow::Packed(row)));
        }
        self.unpack();
        Ok(self.next_cells(policy)?.map(ResultRow::Cells))
    }

    fn next_cells(&mut self, policy: PartialPolicy) -> Result<Option<Row>> {
        let most = if self.cells_per_result == 0 { usize::MAX } else { self.cells_per_result };
        let is_complete = !self.rows.complete.is_empty();
        let Some(row) = self.rows.complete.front_mut().or(self.rows.unfinished.as_mut()) else { return Ok(None) };
        let rest = &mut row.cells[self.taken..];
        if policy == PartialPolicy::OnlyBatchesOfEndedRows && !is_complete {
            return cells::check_size(&row.key, RowSize::of(&row.key, rest)).map(|()| None);
        }
        let spare = rest.len().saturating_sub(usize::from(!is_complete)).min(most);
        let full_part = match policy {
            PartialPolicy::Never | PartialPolicy::OnlyBatchesOfEndedRows => None,
            PartialPolicy::Anywhere => Some(cells_in_a_part(&row.key, &rest[..spare], PART_BYTES).unwrap_or(spare)),
            PartialPolicy::AtBytes(bytes) => cells_in_a_part(&row.key, &rest[..spare], bytes.min(PART_BYTES)),
        };
        let count = full_part.unwrap_or(spare);
        cells::check_size(&row.key, RowSize::of(&row.key, &rest[..count]))?;
        Ok(if is_complete && count == rest.len() {
            self.remove_taken();
            self.rows.complete.pop_front()
        } else if count == most || (full_part.is_some() && count > 0) {
            self.partly_sent |= !is_complete;
            self.taken += count;
            Some(Row { key: row.key.clone(), cells: rest[..count].iter_mut().map(take).collect(), partial: true })
        } else {
            None
        })
    }
}

/// How many cells fill a part of `part_bytes`, or `None` if all of them do not.
fn cells_in_a_part(key: &[u8], cells: &[Cell], part_bytes: usize) -> Option<usize> {
    let mut bytes = 0;
    let fills = |cell: &Cell| {
        bytes += cells::cell_bytes(key, cell) + CELL_HEAP_BYTES;
        bytes >= part_bytes
    };
    cells.iter().position(fills).map(|last| last + 1)
}

#[cfg(test)]
mod tests {
    use super::*;
    use rangebase_proto::ScanPage;

    fn row(key: &'static str, cells: usize, partial: bool) -> Row {
        Row { key: key.into(), cells: vec![Cell::default(); cells], partial }
    }

    fn add(results: &mut ResultBuffer, rows: Vec<Row>) {
        results.add_page(ScanPage { rows, next: Some(Default::default()), ..ScanPage::default() }.into()).unwrap();
    }

    fn drain(results: &mut ResultBuffer, policy: PartialPolicy) -> Vec<(usize, bool)> {
        std::iter::from_fn(|| results.next_cells(policy).unwrap()).map(|row| (row.cells.len(), row.partial)).collect()
    }

    #[test]
    fn a_rows_last_result_is_never_partial() {
        let mut results = ResultBuffer::new(0);
        add(&mut results, vec![row("a", 2, false), row("b", 5, true)]);
        assert_eq!(drain(&mut results, PartialPolicy::Anywhere), [(2, false), (4, true)]);
        add(&mut results, vec![row("b", 0, false)]);
        assert_eq!(drain(&mut results, PartialPolicy::Anywhere), [(1, false)]);
        assert!(results.is_empty());
    }

    #[test]
    fn a_long_row_key_counts_for_every_cell() {
        let long = || Row { key: vec![b'k'; 30_000].into(), ..row("", 15_000, false) };
        let mut results = ResultBuffer::new(0);
        add(&mut results, vec![long()]);
        assert!(results.next_cells(PartialPolicy::Never).is_err());
        let parts = drain(&mut results, PartialPolicy::Anywhere);
        assert!(parts.iter().all(|(cells, _)| (cells - 1) * 30_000 < PART_BYTES));
        assert_eq!(parts.iter().map(|(cells, _)| cells).sum::<usize>(), 15_000);
    }

    #[test]
    fn a_part_that_the_program_sees_waits_for_its_size() {
        let three_cells = PartialPolicy::AtBytes(3 * (cells::cell_bytes(b"a", &Cell::default()) + CELL_HEAP_BYTES));
        let mut results = ResultBuffer::new(0);
        add(&mut results, vec![row("a", 6, true)]);
        assert_eq!(drain(&mut results, three_cells), [(3, true)]);
        add(&mut results, vec![row("a", 1, false)]);
        assert_eq!(drain(&mut results, three_cells), [(3, true), (1, false)]);
    }

    #[test]
    fn no_batch_leaves_a_row_that_the_filter_may_yet_reject() {
        let mut results = ResultBuffer::new(4);
        add(&mut results, vec![row("a", 6, true)]);
        assert_eq!(drain(&mut results, PartialPolicy::OnlyBatchesOfEndedRows), []);
        add(&mut results, vec![row("a", 0, false)]);
        assert_eq!(drain(&mut results, PartialPolicy::OnlyBatchesOfEndedRows), [(4, true), (2, false)]);
    }

    #[test]
    fn batches_fill_across_pages() {
        let mut results = ResultBuffer::new(4);
        add(&mut results, vec![row("a", 6, true)]);
        assert_eq!(drain(&mut results, PartialPolicy::Never), [(4, true)]);
        add(&mut results, vec![row("a", 6, false), row("b", 1, false)]);
        assert_eq!(drain(&mut results, PartialPolicy::Never), [(4, true), (4, false), (1, false)]);
    }

    #[test]
    fn what_remains_of_a_page_does_not_keep_it_alive() {
        let page = bytes::Bytes::from((0..=255).collect::<Vec<u8>>());
        let cell = |at: usize| Cell { value: page.slice(at..at + 1), ..Cell::default() };
        let mut results = ResultBuffer::new(2);
        add(&mut results, vec![Row { cells: (0..5).map(cell).collect(), ..row("a", 0, false) }]);
        results.next_cells(PartialPolicy::Never).unwrap();
        assert!(!page.is_unique());
        assert!(results.detach() > 3 * size_of::<Cell>());
        assert!(page.is_unique());
        let rest = std::iter::from_fn(|| results.next_cells(PartialPolicy::Never).unwrap()).flat_map(|row| row.cells);
        assert_eq!(rest.map(|cell| cell.value[0]).collect::<Vec<_>>(), [2, 3, 4]);
        assert_eq!(results.detach(), 0);
    }

    #[test]
    fn a_row_starts_again_in_silence_only_if_none_of_it_was_sent() {
        for policy in [PartialPolicy::Never, PartialPolicy::Anywhere] {
            let mut results = ResultBuffer::new(0);
            add(&mut results, vec![row("a", 3, true)]);
            drain(&mut results, policy);
            assert_eq!(
                results.add_page(ScanPage { row_restarted: true, ..ScanPage::default() }.into()).is_err(),
                policy == PartialPolicy::Anywhere
            );
        }
    }
}
