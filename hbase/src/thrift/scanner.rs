//! One scan: what it reads, and the rows that it has read ahead.

use super::encode::EncodedRows;
use super::value::Value;
use super::{ROWS_MEMORY_BYTES, columns};
use crate::cells;
use crate::memory::{Charge, compute};
use crate::paging::Pager;
use bytes::Bytes;
use rangebase_client::internal::proto::{Error, KeyRange, Result, Row, ScanPage, key_after, limits};
use std::collections::VecDeque;
use std::mem::{replace, take};

/// Results are encoded, which frees their rows, whenever they take this much.
const SLICE_BYTES: usize = 16 << 20;

/// The rows between a scan's two keys. A reversed scan starts at the high key.
pub fn row_range(start: Bytes, stop: Bytes, reverse: bool) -> KeyRange {
    let after = |key: Bytes| if key.is_empty() { key } else { key_after(&key) };
    if start == stop {
        // HBase reads that one row.
        KeyRange::new(start, after(stop))
    } else if reverse {
        KeyRange::new(after(stop), after(start))
    } else {
        KeyRange::new(start, stop)
    }
}

#[derive(Clone, Copy)]
pub struct Shape {
    /// The least number of rows to fetch at a time.
    pub caching: usize,
    /// A wider row comes as several results.
    pub cells_per_result: usize,
    pub sorted_columns: bool,
}

/// What one call asks of a scanner.
#[derive(Clone, Copy)]
pub struct Wanted {
    pub count: usize,
    pub most_bytes: usize,
    pub is_compact: bool,
    pub may_read_ahead: bool,
}

/// Joins pages into results. A row is given out only once it is whole, as a later page may take it back.
struct Assembly {
    cells_per_result: usize,
    /// Each with its memory.
    ready: VecDeque<(Row, usize)>,
    /// Cells of the first row that were given out.
    taken: usize,
    ready_results: usize,
    ready_memory: usize,
    unfinished: Option<(Row, usize)>,
    /// Rows at the end of `ready` that still share their pages' buffers.
    attached: usize,
}

impl Assembly {
    fn new(cells_per_result: usize) -> Self {
        let (ready, unfinished) = Default::default();
        Self { cells_per_result, ready, taken: 0, ready_results: 0, ready_memory: 0, unfinished, attached: 0 }
    }

    /// Returns the memory of a row that the page took back.
    fn absorb(&mut self, page: ScanPage) -> usize {
        let dropped = self.unfinished.take_if(|_| page.row_restarted || page.row_withdrawn);
        for mut row in page.rows {
            let mut memory = cells::row_memory(&row.key, &row.cells);
            match self.unfinished.take() {
                Some((mut begun, begun_memory)) if begun.key == row.key => {
                    begun.cells.append(&mut row.cells);
                    (row.cells, memory) = (begun.cells, memory + begun_memory);
                }
                begun => self.finish(begun),
            }
            if row.partial { self.unfinished = Some((row, memory)) } else { self.finish(Some((row, memory))) }
        }
        let last = self.unfinished.take_if(|_| page.next.is_none());
        self.finish(last);
        dropped.map_or(0, |(_, memory)| memory)
    }

    fn finish(&mut self, row: Option<(Row, usize)>) {
        if let Some((row, memory)) = row.filter(|(row, _)| !row.cells.is_empty()) {
            self.ready_results += row.cells.len().div_ceil(self.cells_per_result);
            self.ready_memory += memory;
            self.attached += 1;
            self.ready.push_back((Row { partial: false, ..row }, memory));
        }
    }

    fn unfinished_memory(&self) -> usize {
        self.unfinished.as_ref().map_or(0, |(_, memory)| *memory)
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
        let is_short = |(_, memory): &&mut (Row, usize)| *memory < 4 * limits::DEFAULT_PAGE_BYTES;
        attached.chain(&mut self.unfinished).filter(is_short).for_each(|(row, _)| cells::detach(row));
        self.ready.shrink_to(2 * self.ready.len());
        self.ready_memory + self.unfinished_memory()
    }
}

pub struct Scanner {
    /// None after the last page.
    pager: Option<Pager>,
    shape: Shape,
    assembly: Assembly,
    /// Between calls it is empty, unless one has failed midway.
    reply: EncodedRows,
    /// What the scan's arguments keep in memory.
    request_bytes: usize,
}

impl Scanner {
    pub fn new(pager: Option<Pager>, shape: Shape, request_bytes: usize) -> Self {
        Self {
            pager,
            shape,
            assembly: Assembly::new(shape.cells_per_result),
            reply: EncodedRows::new(false),
            request_bytes,
        }
    }

    /// The memory that it needs between calls.
    pub fn detach(&mut self) -> usize {
        self.request_bytes + self.reply.bytes() + self.assembly.detach()
    }

    /// Many clients take a short reply for the last, so only the end of the scan or `most_bytes` makes one. A failed
    /// call loses no row, so it can be repeated.
    pub async fn next(&mut self, wanted: Wanted, charge: &Charge) -> Result<Value> {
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
            let Self { assembly, reply, shape, .. } = self;
            let (count @ 1.., bytes) = assembly.next_slice(wanted.count - reply.count) else {
                break;
            };
            charge.add(bytes).await?;
            let mut results = std::iter::from_fn(|| assembly.pop()).take(count);
            compute(bytes, || results.try_for_each(|row| reply.push(row, shape.sorted_columns)))?;
            let needed = held + reply.bytes() + assembly.ready_memory + assembly.unfinished_memory();
            charge.release(charge.bytes().saturating_sub(needed));
        }
        Ok(Value::Rows(replace(&mut self.reply, EncodedRows::new(false)).into()))
    }

    async fn read_slice(&mut self, wanted: Wanted, charge: &Charge) -> Result<()> {
        let (assembly, count) = (&mut self.assembly, wanted.count - self.reply.count);
        // The call may not have been charged for this, so it cannot release it.
        let mut carried = assembly.unfinished_memory();
        while assembly.ready_results < count
            && assembly.ready_memory < SLICE_BYTES
            && (self.reply.count == 0 || self.reply.bytes() + assembly.unfinished_memory() < wanted.most_bytes)
            && let Some(pager) = &mut self.pager
        {
            limits::check("the row", assembly.unfinished_memory(), "bytes or more in memory", ROWS_MEMORY_BYTES)?;
            let rows = (count - assembly.ready_results).max(if wanted.may_read_ahead { self.shape.caching } else { 1 });
            pager.scan.page_rows = rows.try_into().unwrap_or(u32::MAX);
            let page = pager.next_page(charge).await?;
            if page.next.is_none() {
                self.pager = None;
            }
            let dropped = assembly.absorb(page);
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
    use rangebase_client::internal::proto::{Cell, ScanCursor};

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
        let mut assembly = Assembly::new(4);
        for page in [
            page(&[("a", 2, true)]),
            page(&[("a", 3, false), ("b", 2, true)]),
            ScanPage { row_restarted: true, ..page(&[("b", 1, false), ("c", 9, true)]) },
            ScanPage { row_withdrawn: true, ..page(&[("d", 1, true)]) },
            ScanPage::default(),
        ] {
            assembly.absorb(page);
        }
        assert_eq!((assembly.ready_results, assembly.next_slice(9).0), (4, 4));
        let results: Vec<_> = std::iter::from_fn(|| assembly.pop()).map(|row| (row.key[0], row.cells.len())).collect();
        assert_eq!(assembly.detach(), 0);
        assert_eq!(results, [(b'a', 4), (b'a', 1), (b'b', 1), (b'd', 1)]);
    }

    #[test]
    fn a_reversed_scan_includes_its_start_and_not_its_stop() {
        assert_eq!(row_range("m".into(), "c".into(), true), KeyRange::new("c\0", "m\0"));
        assert_eq!(row_range("".into(), "c".into(), true), KeyRange::new("c\0", ""));
        assert_eq!(row_range("".into(), "".into(), true), KeyRange::default());
    }
}
