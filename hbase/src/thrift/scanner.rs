//! One scan: what it reads, and the rows that it has read ahead.

use super::value::{EncodedRows, Value};
use super::{ROWS_MEMORY_BYTES, columns};
use crate::cells;
use crate::memory::{Charge, compute};
use crate::paging::PageReader;
use bytes::Bytes;
use rangebase_client::internal::{RowAssembler, scanned_rows};
use rangebase_proto::{Error, KeyRange, Result, Row, ScanPage, key_after, limits};
use std::collections::VecDeque;
use std::mem::{replace, take};

/// Results are encoded, which frees their rows, whenever they take this much.
const SLICE_BYTES: usize = 16 << 20;

/// The rows between a scan's two keys. A reversed scan starts at the high key.
pub fn row_range(start: Bytes, stop: Bytes, reverse: bool) -> KeyRange {
    // Given one key twice, HBase reads that row.
    let is_one_row = start == stop && !start.is_empty();
    if is_one_row { KeyRange::new(start, key_after(&stop)) } else { scanned_rows(start, stop, reverse) }
}

#[derive(Clone, Copy)]
pub struct ScanOptions {
    /// The least number of rows to fetch at a time.
    pub caching: usize,
    /// A wider row comes as several results.
    pub cells_per_result: usize,
    pub sorted_columns: bool,
}

/// What one call asks of a scanner.
#[derive(Clone, Copy)]
pub struct GetListLimits {
    pub count: usize,
    pub most_bytes: usize,
    pub is_compact: bool,
    pub may_read_ahead: bool,
}

/// Cuts rows into results. A row is given out only once it is whole, as a later page may take it back.
#[derive(Default)]
struct RowBuffer {
    cells_per_result: usize,
    rows: RowAssembler,
    /// Whole rows, each with its memory.
    ready: VecDeque<(Row, usize)>,
    /// Cells of the first row that were given out.
    taken: usize,
    ready_results: usize,
    ready_memory: usize,
    unfinished_memory: usize,
    /// Rows at the end of `ready` that still share their pages' buffers.
    attached: usize,
}

impl RowBuffer {
    /// Returns the memory of a row that the page took back.
    fn add_page(&mut self, mut page: ScanPage) -> Result<usize> {
        let memory = |row: &Row| cells::row_memory(&row.key, &row.cells);
        let dropped = self.rows.take_back(&page).map_or(0, |_| take(&mut self.unfinished_memory));
        self.unfinished_memory *= usize::from(page.rows.first().is_none_or(|row| row.partial));
        self.unfinished_memory += page.rows.last().filter(|row| row.partial).map_or(0, memory);
        self.rows.add(&mut page)?;
        for row in take(&mut self.rows.complete).into_iter().filter(|row| !row.cells.is_empty()) {
            let memory = memory(&row);
            self.ready_results += row.cells.len().div_ceil(self.cells_per_result);
            self.ready_memory += memory;
            self.attached += 1;
            self.ready.push_back((row, memory));
        }
        Ok(dropped)
    }

    /// How many of the next `wanted` results make a slice, and their bytes in a reply.
    fn next_slice(&self, wanted: usize) -> (usize, usize) {
        let results = self.ready.iter().enumerate().flat_map(|(index, (row, _))| {
            let cells = &row.cells[if index == 0 { self.taken } else { 0 }..];
            cells.chunks(self.cells_per_result).map(|cells| columns::encoded_bytes(&row.key, cells))
        });
        let (mut count, mut total) = (0, 0);
        for bytes in results.take(wanted) {
            (count, total) = (count + 1, total + bytes);
            if total >= SLICE_BYTES {
                break;
            }
        }
        (count, total)
    }

    fn pop(&mut self) -> Option<Row> {
        let (row, _) = self.ready.front_mut()?;
        self.ready_results -= 1;
        let rest = &mut row.cells[self.taken..];
        if rest.len() > self.cells_per_result {
            self.taken += self.cells_per_result;
            let cells = rest[..self.cells_per_result].iter_mut().map(take).collect();
            return Some(Row { key: row.key.clone(), cells, partial: false });
        }
        let (mut row, memory) = self.ready.pop_front()?;
        row.cells.drain(..take(&mut self.taken));
        self.ready_memory -= memory;
        Some(row)
    }

    /// Lets go of the pages that the remaining rows came in, and returns the memory that those rows take.
    fn detach(&mut self) -> usize {
        let attached = self.ready.iter_mut().rev().take(take(&mut self.attached));
        // A row of several pages keeps at most two alive for nothing, and a copy of it would cost more.
        let is_short = |memory: usize| memory < 4 * limits::DEFAULT_PAGE_BYTES;
        let unfinished = self.rows.unfinished.as_mut().filter(|_| is_short(self.unfinished_memory));
        attached.filter_map(|(row, memory)| is_short(*memory).then_some(row)).chain(unfinished).for_each(cells::detach);
        self.ready.shrink_to(2 * self.ready.len());
        self.ready_memory + self.unfinished_memory
    }
}

/// The state of one Thrift scan, over any number of regions. One call at a time takes it out of the registry.
pub struct ThriftScanner {
    /// None after the last page.
    pager: Option<PageReader>,
    options: ScanOptions,
    results: RowBuffer,
    /// The results so far. Empty between calls, unless a call has failed midway.
    reply: EncodedRows,
    /// What the scan's arguments keep in memory.
    request_bytes: usize,
}

impl ThriftScanner {
    pub fn new(pager: Option<PageReader>, options: ScanOptions, request_bytes: usize) -> Self {
        let results = RowBuffer { cells_per_result: options.cells_per_result, ..RowBuffer::default() };
        Self { pager, options, results, reply: EncodedRows::new(false), request_bytes }
    }

    /// Frees the pages that were read, and returns the memory that the scanner needs between calls.
    pub fn detach(&mut self) -> usize {
        self.request_bytes + self.reply.bytes() + self.results.detach()
    }

    /// Many clients take a short reply for the last, so only the end of the scan or `most_bytes` makes one. A failed
    /// call loses no row, so it can be repeated.
    pub async fn next(&mut self, wanted: GetListLimits, charge: &Charge) -> Result<Value> {
        let kept = self.reply.count;
        if kept > wanted.count || kept > 0 && self.reply.is_compact != wanted.is_compact {
            let advice = "ask for at least as many, in the same protocol";
            return Err(Error::invalid(format!("the scanner holds {kept} results of a call that failed: {advice}")));
        }
        self.reply.is_compact = wanted.is_compact;
        let held = charge.bytes() + self.request_bytes;
        charge.add(self.request_bytes + self.reply.bytes()).await?;
        while self.reply.count < wanted.count && self.reply.bytes() < wanted.most_bytes {
            self.read_slice(wanted, charge).await?;
            let Self { results, reply, options, .. } = self;
            let (count @ 1.., bytes) = results.next_slice(wanted.count - reply.count) else {
                break;
            };
            charge.add(bytes).await?;
            let mut slice = std::iter::from_fn(|| results.pop()).take(count);
            compute(bytes, || slice.try_for_each(|row| reply.push(row, options.sorted_columns)))?;
            let needed = held + reply.bytes() + results.ready_memory + results.unfinished_memory;
            charge.release(charge.bytes().saturating_sub(needed));
        }
        Ok(Value::Rows(replace(&mut self.reply, EncodedRows::new(false)).into()))
    }

    async fn read_slice(&mut self, wanted: GetListLimits, charge: &Charge) -> Result<()> {
        let (results, count) = (&mut self.results, wanted.count - self.reply.count);
        // The call may not have been charged for this, so it cannot release it.
        let mut carried = results.unfinished_memory;
        while results.ready_results < count
            && results.ready_memory < SLICE_BYTES
            && (self.reply.count == 0 || self.reply.bytes() + results.unfinished_memory < wanted.most_bytes)
            && let Some(pager) = &mut self.pager
        {
            limits::check("the row", results.unfinished_memory, "bytes or more in memory", ROWS_MEMORY_BYTES)?;
            let rows =
                (count - results.ready_results).max(if wanted.may_read_ahead { self.options.caching } else { 1 });
            pager.scan.page_rows = rows.try_into().unwrap_or(u32::MAX);
            let page = pager.next_page(charge).await?.unpack();
            if page.next.is_none() {
                self.pager = None;
            }
            let dropped = results.add_page(page)?;
            if dropped > 0 {
                charge.release(dropped.saturating_sub(take(&mut carried)));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rangebase_proto::{Cell, ScanCursor};

    fn page(rows: &[(&'static str, usize, bool)]) -> ScanPage {
        let row = |&(key, cells, partial): &(&'static str, usize, bool)| Row {
            key: key.into(),
            cells: vec![Cell::default(); cells],
            partial,
        };
        ScanPage { rows: rows.iter().map(row).collect(), next: Some(ScanCursor::default()), ..ScanPage::default() }
    }

    #[test]
    fn rows_that_span_pages_are_joined_restarted_or_withdrawn() {
        let mut results = RowBuffer { cells_per_result: 4, ..RowBuffer::default() };
        for page in [
            page(&[("a", 2, true)]),
            page(&[("a", 3, false), ("b", 2, true)]),
            ScanPage { row_restarted: true, ..page(&[("b", 1, false), ("c", 9, true)]) },
            ScanPage { row_withdrawn: true, ..page(&[("d", 1, true)]) },
            ScanPage { next: None, ..page(&[("d", 0, false)]) },
        ] {
            results.add_page(page).unwrap();
        }
        assert_eq!((results.ready_results, results.next_slice(9).0), (4, 4));
        let given: Vec<_> = std::iter::from_fn(|| results.pop()).map(|row| (row.key[0], row.cells.len())).collect();
        assert_eq!(results.detach(), 0);
        assert_eq!(given, [(b'a', 4), (b'a', 1), (b'b', 1), (b'd', 1)]);
    }

    #[test]
    fn a_reversed_scan_includes_its_start_and_not_its_stop() {
        assert_eq!(row_range("m".into(), "c".into(), true), KeyRange::new("c\0", "m\0"));
        assert_eq!(row_range("".into(), "c".into(), true), KeyRange::new("c\0", ""));
        assert_eq!(row_range("".into(), "".into(), true), KeyRange::default());
    }
}
