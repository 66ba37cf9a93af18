//! Pages of a scan.

use super::cursor::{CursorState, PartialRow};
use super::{Allowance, ReadBudget, ReadEffort, ReadOutput, ReadPlan, RowReader};
use crate::cursor::{PackedCells, RowCursor};
use crate::engine::{ReadMode, ReadView};
use crate::filter::{Matcher, Order, RowHint};
use crate::meter::Meter;
use crate::table::has_live_cell;
use crate::value::Head;
use crate::{ReadTime, StoreSnapshot, Table, error};
use bytes::Bytes;
use prost::Message;
use rangebase_proto::{
    Code, Error, HASH_BYTES, KeyRange, Position, Result, Row, Scan, ScanCursor, ScanPage, key_after, limits, packed,
};

/// A scan that has needed a second page is tried on the caller's thread only if its pages are this short.
const QUICK_ROWS: u32 = 128;
const QUICK_STATE_BYTES: usize = 4096;
/// The most that is set aside for a page's packed rows before they are read.
const RESERVED_BYTES: usize = 128 << 10;
/// What a filter may carry from one page of a row to the next.
const FILTER_MEMORY_BYTES: usize = 2 * limits::FILTER_BYTES;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Scanned {
    pub page: ScanPage,
    /// The page ends inside a row, so the next one needs the same store snapshot.
    pub inside_row: bool,
}

impl Table {
    /// One page from within `region`, bounded by bytes and by work. If the cursor is inside a row and the snapshot is
    /// not that of the previous page, the row starts again.
    pub fn scan<'a>(
        &self,
        snapshot: &StoreSnapshot,
        region: &KeyRange,
        scan: &Scan,
        same_snapshot: bool,
        now: impl Into<ReadTime<'a>>,
    ) -> Result<Scanned> {
        let read =
            self.scan_within(snapshot, region, scan, same_snapshot, now.into(), Allowance::patient(ReadEffort::LONG));
        read.expect("a long read does not give up")
    }

    /// As [`Self::scan`], with `None` if it gave up. A quick page ends between rows.
    pub fn scan_within(
        &self,
        snapshot: &StoreSnapshot,
        region: &KeyRange,
        scan: &Scan,
        same_snapshot: bool,
        now: ReadTime<'_>,
        allowance: Allowance<'_>,
    ) -> Option<Result<Scanned>> {
        let short = |cursor: &ScanCursor| cursor.lease == 0 && (1..=QUICK_ROWS).contains(&scan.page_rows);
        let is_small = |cursor: &ScanCursor| cursor.state.len() <= QUICK_STATE_BYTES;
        if allowance.effort == ReadEffort::Quick && !scan.cursor.as_ref().is_none_or(|at| short(at) && is_small(at)) {
            return None;
        }
        let view = ReadView::of(snapshot, allowance.mode());
        allowance.run(scan.selection.as_ref(), |meter| self.page(view, region, scan, same_snapshot, now, meter))
    }

    fn page(
        &self,
        view: ReadView<'_>,
        region: &KeyRange,
        scan: &Scan,
        same_snapshot: bool,
        time: ReadTime<'_>,
        meter: &Meter<'_>,
    ) -> Result<Scanned> {
        let plan = ReadPlan::new(self, scan.selection.as_ref())?;
        let hashed = self.schema().hash.is_some();
        let order = match (hashed, scan.reverse) {
            (true, _) => Order::Hashed,
            (false, false) => Order::Forward,
            (false, true) => Order::Reverse,
        };
        let mut filter = Matcher::of(scan.selection.as_ref(), order, meter)?;
        let state = scan.cursor.as_ref().map_or(&[][..], |cursor| &cursor.state);
        let state =
            CursorState::read(state).ok_or_else(|| Error::invalid("the scan's cursor is not one that a page gave"))?;
        if let Some(filter) = &mut filter {
            filter.restore(&state.filter)?;
        }
        if state.row.is_some() && view.mode == ReadMode::Quick {
            return Err(error::give_up().into());
        }
        let output = if scan.count_only { ReadOutput::Existence } else { ReadOutput::Cells };
        let mut builder = PageBuilder {
            scan,
            reader: RowReader::new(&plan, filter, output, time, ReadBudget::new(view.mode), meter),
            page: ScanPage::default(),
            packed: PackedRows::default(),
            page_bytes: match scan.page_bytes {
                0 => limits::DEFAULT_PAGE_BYTES,
                bytes => limits::PAGE_BYTES.min(bytes as usize),
            },
            hash_bytes: if hashed { HASH_BYTES } else { 0 },
            mode: view.mode,
            now: time.now,
        };

        builder.reader.is_paged = !builder.reader.needs_whole_row();

        let (Some(first), Some(last)) = (scan.ranges.first(), scan.ranges.last()) else {
            return Ok(Scanned::default());
        };
        let remaining = match scan.position() {
            Position::At(key) => KeyRange::new(key.to_vec(), ""),
            Position::Before(key) => KeyRange::new("", key.to_vec()),
        };
        let span = KeyRange::new(first.start.clone(), last.end.clone()).intersect(&remaining);
        let stop = match span.and_then(|span| span.intersect(region)) {
            Some(span) => {
                let families = plan.families.iter().map(|chosen| &*chosen.family.cells);
                builder.fill(RowCursor::new(view, families, &span, scan.reverse)?, state.row, same_snapshot)?
            }
            None => PageEnd::RegionEnd,
        };
        Ok(builder.finish(stop, region))
    }
}

struct PageBuilder<'a> {
    scan: &'a Scan,
    reader: RowReader<'a>,
    page: ScanPage,
    packed: PackedRows,
    page_bytes: usize,
    hash_bytes: usize,
    mode: ReadMode,
    now: i64,
}

#[derive(Default)]
struct PackedRows {
    bytes: Vec<u8>,
    count: u64,
    /// The packed families of the present row.
    families: Vec<u8>,
}

/// Why a page ends. A position is as in a cursor.
enum PageEnd {
    At(Bytes),
    InsideRow(Bytes, CursorState),
    RegionEnd,
    ScanEnd,
    FilterEnd,
}

impl PageBuilder<'_> {
    fn fill(
        &mut self,
        mut rows: RowCursor<'_>,
        mut resumed: Option<PartialRow>,
        same_snapshot: bool,
    ) -> Result<PageEnd> {
        let (scan, mut whole_rows) = (self.scan, 0);
        // Even under the same snapshot the row is gone if its family has been dropped.
        let is_still_there = |cursor: &ScanCursor| rows.row().is_some_and(|row| self.at(row) == cursor.position);
        if let Some(lost) = resumed.take_if(|_| !same_snapshot || !scan.cursor.as_ref().is_some_and(is_still_there)) {
            self.page.row_restarted = lost.found.is_some() && !scan.count_only;
        }
        while let Some(row) = rows.row() {
            self.reader.come_to_row(row);
            let range = scan.ranges.get(scan.ranges.partition_point(|range| !range.ends_after(row)));
            let is_in_range = range.is_some_and(|range| range.contains(row));
            let hint = match &self.reader.filter {
                _ if !is_in_range => RowHint::SkipTo(self.past(row)),
                Some(filter) if resumed.is_none() => filter.row_hint(row),
                _ => RowHint::Read,
            };
            if is_in_range && !matches!(hint, RowHint::Read) {
                // The filter has judged the row by its key.
                self.reader.meter.count(|counts| counts.rows_examined += 1);
            }
            match hint {
                RowHint::End => return Ok(PageEnd::FilterEnd),
                RowHint::SkipTo(position) => {
                    let Some(position) = self.within_ranges(position) else { return Ok(PageEnd::ScanEnd) };
                    if self.reader.is_out_of_work() {
                        return Ok(PageEnd::At(position));
                    }
                    rows.skip_to(&position)?;
                    continue;
                }
                RowHint::Read => {}
            }
            let before = self.rows_taken();
            if let Some(stop) = self.read_row(&rows, row, resumed.take())? {
                return Ok(stop);
            }
            whole_rows += self.rows_taken() - before;
            if self.reader.filter.as_ref().is_some_and(Matcher::is_done) {
                return Ok(PageEnd::FilterEnd);
            }
            self.reader.byte_limit = self.page_bytes;
            if (scan.page_rows > 0 && whole_rows >= scan.page_rows.into()) || self.reader.is_full() {
                return Ok(PageEnd::At(self.past(row)));
            }
            rows.advance()?;
        }
        Ok(PageEnd::RegionEnd)
    }

    /// Adds the present row to the page, or as much of it as fits.
    fn read_row(&mut self, rows: &RowCursor<'_>, row: &[u8], resumed: Option<PartialRow>) -> Result<Option<PageEnd>> {
        let (plan, reader) = (self.reader.plan, &mut self.reader);
        let row_key = row.get(self.hash_bytes..).unwrap_or_default();
        let memory_before = reader.filter.as_ref().map(Matcher::save_between_rows).unwrap_or_default();
        let sent_before = resumed.as_ref().is_some_and(|row| row.found.is_some()) && !self.scan.count_only;
        let bytes_before = reader.bytes;
        // The cursor comes from the caller, who must not be able to make a cell expire early.
        reader.time.now = resumed.as_ref().map_or(self.now, |row| row.now.min(self.now));
        if let Some(resumed) = &resumed {
            reader.found = resumed.found;
            reader.filter.as_mut().map(|filter| filter.restore(&resumed.filter)).transpose()?;
        } else {
            let mut stored = false;
            for index in 0..plan.families.len() {
                stored = stored || rows.head(index)?.is_some();
            }
            reader.meter.count(|counts| counts.rows_examined += u64::from(stored));
            // A row that awaits a sweep must not be the one that ends the scan.
            let families = plan.families.iter().map(|chosen| chosen.family);
            let may_end = reader.filter.as_ref().is_some_and(Matcher::ends_at_a_mismatch);
            if !stored || (may_end && !has_live_cell(rows, families, reader.time)?) {
                return Ok(None);
            }
            self.page.rows_examined += 1;
            if !reader.start_row(row_key) {
                self.page.rows_filtered += 1;
                return Ok(None);
            }
        }

        if self.scan.takes_packed && resumed.is_none() && self.page.rows.is_empty() && self.pack(rows, row)? {
            return Ok(None);
        }

        let reader = &mut self.reader;
        let whole = reader.needs_whole_row();
        reader.byte_limit = if whole { bytes_before + limits::MUTATION_BYTES } else { self.page_bytes };
        for (index, chosen) in plan.families.iter().enumerate() {
            let name = &chosen.family.name;
            if reader.is_settled() || resumed.as_ref().is_some_and(|row| *name < row.family) {
                continue;
            }
            let mut from = resumed.as_ref().filter(|row| row.family == name).map(|row| row.bookmark.clone());
            loop {
                from = match rows.head(index)? {
                    None => None,
                    Some(Head::Packed { stamp, cells }) => {
                        reader.read_family(index, row, &mut PackedCells::new(stamp, cells)?, from)?
                    }
                    Some(Head::Wide(_)) => reader.read_family(index, row, &mut rows.wide_cells(index), from)?,
                };
                let Some(bookmark) = &from else { break };
                if self.mode == ReadMode::Quick {
                    return Err(error::give_up().into());
                }
                if !whole {
                    let filter = reader.filter.as_ref().map(Matcher::save).unwrap_or_default();
                    let carried = filter.iter().map(Message::encoded_len).sum();
                    limits::check("the filter's state inside a row", carried, "bytes", FILTER_MEMORY_BYTES)?;
                    let (family, bookmark, now, found) =
                        (name.clone(), bookmark.clone(), reader.time.now, reader.found);
                    let progress = PartialRow { family, bookmark, filter, now, found };
                    if !reader.cells.is_empty() {
                        self.push(row_key, true);
                    }
                    let state = CursorState { filter: memory_before, row: Some(progress) };
                    return Ok(Some(PageEnd::InsideRow(self.at(row), state)));
                }
                if reader.bytes >= reader.byte_limit {
                    return Err(too_large_for_dependent_column());
                }
                if reader.is_settled() {
                    break;
                }
                // The row cannot be left halfway, so it is finished past the budget and ends the page. The meter holds.
                (reader.budget, self.page_bytes) = (ReadBudget::new(ReadMode::Full), 0);
            }
        }

        if !reader.finish_row() {
            reader.bytes = bytes_before;
            self.page.rows_filtered += 1;
            self.page.row_withdrawn |= sent_before;
        } else if self.scan.count_only {
            self.page.rows_counted += 1;
        } else {
            self.push(row_key, false);
        }
        Ok(None)
    }

    /// Adds the row as it is stored, if all its families can go so. Tells whether it did.
    fn pack(&mut self, rows: &RowCursor<'_>, row: &[u8]) -> Result<bool> {
        let (reader, PackedRows { bytes, count, families }) = (&mut self.reader, &mut self.packed);
        let (bytes_before, counts_before) = (reader.bytes, reader.meter.counts.get());
        families.clear();
        for index in 0..reader.plan.families.len() {
            let is_taken = match rows.head(index)? {
                None => true,
                Some(Head::Packed { stamp, cells }) => reader.take_as_stored(index, row, stamp, cells, families)?,
                Some(Head::Wide(_)) => false,
            };
            if !is_taken {
                (reader.bytes, reader.found) = (bytes_before, None);
                reader.meter.counts.set(counts_before);
                return Ok(false);
            }
        }
        let row_key = row.get(self.hash_bytes..).unwrap_or_default();
        reader.bytes += row_key.len();
        if *count == 0 {
            // The other rows are likely to be about as long, and a buffer that grows is copied.
            let expected = (self.scan.page_rows as usize).saturating_mul((row_key.len() + families.len()) / 8 * 9);
            bytes.reserve(expected.min(self.page_bytes).min(RESERVED_BYTES));
        }
        packed::push_string(bytes, row_key);
        packed::push_string(bytes, families);
        *count += 1;
        Ok(true)
    }

    fn rows_taken(&self) -> u64 {
        self.packed.count + self.page.rows.len() as u64 + self.page.rows_counted
    }

    fn push(&mut self, row_key: &[u8], partial: bool) {
        // The next row is likely to be as long as this one.
        let room = Vec::with_capacity(self.reader.cells.len().min(64));
        let cells = std::mem::replace(&mut self.reader.cells, room);
        self.reader.bytes += row_key.len();
        self.reader.items_kept += cells.len() + 1;
        self.reader.meter.count(|counts| counts.cells_returned += cells.len() as u64);
        self.page.rows.push(Row { key: self.reader.arena.copy(row_key), cells, partial });
    }

    fn at(&self, row: &[u8]) -> Bytes {
        if self.scan.reverse { key_after(row) } else { Bytes::copy_from_slice(row) }
    }

    fn past(&self, row: &[u8]) -> Bytes {
        if self.scan.reverse { Bytes::copy_from_slice(row) } else { key_after(row) }
    }

    /// The first position from this one on that the scan's ranges cover.
    fn within_ranges(&self, position: Bytes) -> Option<Bytes> {
        let ranges = &self.scan.ranges;
        if self.scan.reverse {
            let range = ranges[..ranges.partition_point(|range| range.start < position)].last()?;
            Some(if range.ends_after(&position) { position } else { range.end.clone() })
        } else {
            let range = ranges.get(ranges.partition_point(|range| !range.ends_after(&position)))?;
            Some(position.max(range.start.clone()))
        }
    }

    fn finish(mut self, stop: PageEnd, region: &KeyRange) -> Scanned {
        let inside_row = matches!(stop, PageEnd::InsideRow(..));
        let unfinished = self.page.rows.last().is_some_and(|row| row.partial);
        self.reader.meter.count(|counts| counts.rows_returned = self.rows_taken() - u64::from(unfinished));
        self.page.packed_rows = std::mem::take(&mut self.packed.bytes).into();
        self.page.ended_by_filter = matches!(stop, PageEnd::FilterEnd);
        let edge = if self.scan.reverse { &region.start } else { &region.end };
        let filter = self.reader.filter.as_ref().map(Matcher::save_between_rows).unwrap_or_default();
        let between_rows = |position| Some((self.within_ranges(position)?, CursorState { filter, row: None }));
        let next = match stop {
            PageEnd::InsideRow(position, state) => Some((position, state)),
            PageEnd::At(position) => between_rows(position),
            PageEnd::RegionEnd if !edge.is_empty() => between_rows(edge.clone()),
            PageEnd::RegionEnd | PageEnd::ScanEnd | PageEnd::FilterEnd => None,
        };
        self.page.next =
            next.map(|(position, state)| ScanCursor { position, state: state.encode_to_vec().into(), lease: 0 });
        Scanned { page: self.page, inside_row }
    }
}

fn too_large_for_dependent_column() -> Error {
    let limit = limits::MUTATION_BYTES;
    Error::new(Code::LimitExceeded, format!("a row passes the limit of {limit} bytes for a DependentColumnFilter"))
}
