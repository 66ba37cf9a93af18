//! What a read returns of one row, in either form. Each cell meets, in this order: the choice of columns, expiry,
//! the time range, the filter, the number of versions asked for, and the family's offset and limit.

use super::ReadBudget;
use super::plan::{FamilyPlan, ReadPlan};
use crate::cursor::{Arena, Cells};
use crate::expiry::{ReadTime, VersionFilter};
use crate::filter::{Candidate, Matcher, NextCell, Transform, Verdict};
use crate::meter::{Meter, Rules, StopReason};
use bytes::Bytes;
use rangebase_proto::{Cell, limits, packed};
use rangebase_system::fault::Result;

/// What a cell costs in a message beyond its strings.
const CELL_OVERHEAD: usize = 32;
/// A page that is refused more room ends early if it has this much. It may take half as much again to get to its end.
const LEAST_PAGE_ROOM: usize = 512 << 10;

#[derive(Clone, Copy, PartialEq)]
pub enum ReadOutput {
    Cells,
    /// Only whether the row has a cell that passes.
    Existence,
}

/// Where to go on in a family: at this version of this column, or the first thing after it.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Bookmark {
    #[prost(bytes = "bytes", tag = "1")]
    qualifier: Bytes,
    #[prost(int64, tag = "2")]
    timestamp: i64,
    /// Cells that have passed in this column, and in this family.
    #[prost(uint64, tag = "3")]
    versions: u64,
    #[prost(uint64, tag = "4")]
    passed: u64,
}

impl Bookmark {
    pub fn is_inside_column(&self) -> bool {
        self.timestamp != i64::MAX
    }
}

/// Builds the result of one get, page or condition, a row at a time. It lives on the reading thread.
pub struct RowReader<'a> {
    pub plan: &'a ReadPlan<'a>,
    pub filter: Option<Matcher<'a>>,
    output: ReadOutput,
    pub time: ReadTime<'a>,
    pub budget: ReadBudget,
    pub meter: &'a Meter<'a>,
    /// The units that went into preparing the filter. Counting them would leave each page room for a single row.
    units_before: u64,
    /// The memory that the caller has granted for the result.
    room: usize,
    /// Whether the read can end after any cell, and leave the rest to another.
    pub is_paged: bool,
    is_out_of_room: bool,
    /// The cells and rows that the result holds beside `cells`.
    pub items_kept: usize,
    /// Stands in for `cells` where only their timestamps matter.
    timestamps: Vec<i64>,
    /// A wide row is interrupted once `bytes` comes to this.
    pub byte_limit: usize,
    /// The size of all cells taken, in this row and those before it.
    pub bytes: usize,
    pub arena: Arena,
    pub cells: Vec<Cell>,
    /// The timestamp of the row's first passing cell.
    pub found: Option<i64>,
}

/// How the reading of a column ended.
enum ColumnEnd {
    Column,
    Seek(Bytes),
    Family,
    Pause(i64),
}

impl<'a> RowReader<'a> {
    pub fn new(
        plan: &'a ReadPlan<'a>,
        filter: Option<Matcher<'a>>,
        output: ReadOutput,
        time: ReadTime<'a>,
        budget: ReadBudget,
        meter: &'a Meter<'a>,
    ) -> Self {
        Self {
            plan,
            filter,
            output,
            time,
            budget,
            meter,
            units_before: meter.filter_units(),
            room: 0,
            is_paged: false,
            is_out_of_room: false,
            items_kept: 0,
            timestamps: Vec::new(),
            byte_limit: limits::GET_RESULT_BYTES,
            bytes: 0,
            arena: Arena::default(),
            cells: Vec::new(),
            found: None,
        }
    }

    /// Counts a row that a scan has come to, whether or not it reads it.
    pub fn come_to_row(&mut self, row: &[u8]) {
        self.budget.spend(row.len());
        self.meter.look_at(row.len());
    }

    /// Tells whether the filter lets the row's cells be read. `row` is the row key.
    pub fn start_row(&mut self, row: &[u8]) -> bool {
        self.found = None;
        self.cells.clear();
        self.timestamps.clear();
        self.filter.as_mut().is_none_or(|filter| filter.start_row(row))
    }

    /// Tells whether the row is returned. If so, `cells` holds what is not yet sent of it.
    pub fn finish_row(&mut self) -> bool {
        let Some(filter) = &mut self.filter else { return self.found.is_some() };
        if filter.needs_whole_row() {
            self.cells.retain(|cell| filter.keeps(cell.timestamp));
            let first = self.timestamps.iter().copied().find(|&timestamp| filter.keeps(timestamp));
            self.found = first.or(self.cells.first().map(|cell| cell.timestamp));
        }
        self.found.is_some() && filter.finish_row()
    }

    /// Whether the row must be held in one piece until its end.
    pub fn needs_whole_row(&self) -> bool {
        self.filter.as_ref().is_some_and(Matcher::needs_whole_row)
    }

    /// Whether no further cell of the row can change the answer.
    pub fn is_settled(&self) -> bool {
        let may_veto_rows = || self.filter.as_ref().is_some_and(Matcher::may_veto_rows);
        self.meter.is_stopped() || (self.output == ReadOutput::Existence && self.found.is_some() && !may_veto_rows())
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= self.byte_limit || (self.is_out_of_room && self.is_paged) || self.is_out_of_work()
    }

    pub fn is_out_of_work(&self) -> bool {
        // The meter does not see the disk or tombstones, so it may not have asked for a long time.
        self.meter.poll_caller();
        self.meter.is_stopped() || self.budget.is_spent_with(self.meter.filter_units() - self.units_before)
    }

    /// Tells whether the result may grow by so many bytes. If not, the read is cancelled.
    #[inline]
    fn has_room(&mut self, bytes: usize) -> bool {
        // The bytes are copied once more when they are encoded, and a list doubles as it grows.
        let items = self.items_kept + self.cells.len() + 1;
        let needed = 2 * (self.bytes + bytes + items * size_of::<Cell>());
        if needed > self.room {
            self.room = self.meter.make_room(needed);
        }
        if needed <= self.room {
            return true;
        }
        self.is_out_of_room =
            self.is_paged && self.room >= LEAST_PAGE_ROOM && needed <= self.room + LEAST_PAGE_ROOM / 2;
        if !self.is_out_of_room {
            self.meter.halt(StopReason::Cancelled);
        }
        self.is_out_of_room
    }

    /// Moves `cells` to the end of `out`.
    pub fn pack_cells(&mut self, out: &mut Vec<u8>) {
        let mut family = Vec::new();
        for cells in self.cells.chunk_by(|left, right| left.family == right.family) {
            let versions = cells.iter().map(|Cell { qualifier, timestamp, value, ttl_ms, .. }| {
                (&qualifier[..], packed::Version { timestamp: *timestamp, ttl_ms: *ttl_ms, value })
            });
            family.clear();
            packed::push_cells(&mut family, versions);
            packed::push_string(out, &cells[0].family);
            packed::push_string(out, &family);
        }
        self.meter.count(|counts| counts.cells_returned += self.cells.len() as u64);
        self.cells.clear();
    }

    /// Adds a packed family to `out` as it is stored, if the read returns every one of its cells. Tells whether it did.
    pub fn take_as_stored(
        &mut self,
        index: usize,
        row: &[u8],
        stamp: u64,
        cells: &[u8],
        out: &mut Vec<u8>,
    ) -> Result<bool> {
        let plan = &self.plan.families[index];
        let is_whole = plan.qualifiers.is_empty() && self.plan.window == (0..u64::MAX);
        if !is_whole || self.filter.is_some() || self.output != ReadOutput::Cells {
            return Ok(false);
        }
        let mut version_filter = VersionFilter::new(&plan.family.policy, row, self.time);
        let (mut rest, mut column, mut versions, mut timestamp, mut bytes) = (cells, None, 0, 0, 0);
        let mut count = 0;
        while let Some((qualifier, version)) = crate::value::take_cell(&mut rest, timestamp)? {
            if column.replace(qualifier) != Some(qualifier) {
                version_filter.start_column(stamp);
                versions = 0;
            }
            (versions, timestamp) = (versions + 1, version.timestamp);
            let is_wanted = versions <= self.plan.max_versions && plan.timestamps.contains(&timestamp);
            if !is_wanted || version_filter.admit(timestamp, version.ttl_ms).is_none() {
                return Ok(false);
            }
            self.budget.spend(version.value.len());
            bytes += plan.family.name.len() + qualifier.len() + version.value.len() + CELL_OVERHEAD;
            count += 1;
        }
        if column.is_none() || !self.has_room(bytes) {
            return Ok(false);
        }
        self.bytes += bytes;
        self.meter.count(|counts| {
            counts.cells_examined += count;
            counts.cells_returned += count;
        });
        self.found.get_or_insert(timestamp);
        out.reserve(plan.family.name.len() + cells.len() + CELL_OVERHEAD);
        packed::push_string(out, &plan.family.name);
        packed::push_string(out, cells);
        Ok(true)
    }

    /// Reads the family at `index` in the plan, of the row with the placement key `row`. If the bytes or the work
    /// run out first, returns where to go on.
    pub fn read_family(
        &mut self,
        index: usize,
        row: &[u8],
        cells: &mut impl Cells,
        from: Option<Bookmark>,
    ) -> Result<Option<Bookmark>> {
        let rest = self.read_columns(index, row, cells, from);
        self.meter.count(|counts| counts.cells_examined += cells.examined());
        rest
    }

    #[inline]
    fn read_columns<C: Cells>(
        &mut self,
        index: usize,
        row: &[u8],
        cells: &mut C,
        from: Option<Bookmark>,
    ) -> Result<Option<Bookmark>> {
        let plan = &self.plan.families[index];
        let mut version_filter = VersionFilter::new(&plan.family.policy, row, self.time);
        let mut mark = from.unwrap_or(Bookmark { timestamp: i64::MAX, ..Bookmark::default() });
        let mut named = &plan.qualifiers[..];
        let mut target = Some(std::mem::take(&mut mark.qualifier));
        let mut resumed = target.clone();
        loop {
            let present = if plan.qualifiers.is_empty() {
                let more = match target.take() {
                    Some(target) => cells.seek(&target)?,
                    None => cells.next_column()?,
                };
                if !more {
                    return Ok(None);
                }
                true
            } else {
                if let Some(target) = target.take() {
                    named = &named[named.partition_point(|name| *name < &target[..])..];
                }
                let Some(name) = named.split_off_first() else { return Ok(None) };
                cells.find(name)?
            };
            if resumed.take().is_none_or(|qualifier| !present || qualifier != cells.qualifier()) {
                (mark.timestamp, mark.versions) = (i64::MAX, 0);
            }
            let next = match present {
                true => self.read_column(plan, cells, &mut version_filter, &mut mark)?,
                false if self.meter.look_at(0) => ColumnEnd::Column,
                false => ColumnEnd::Family,
            };
            match next {
                ColumnEnd::Family => return Ok(None),
                ColumnEnd::Pause(timestamp) => {
                    return Ok(Some(Bookmark { qualifier: cells.qualifier().to_vec().into(), timestamp, ..mark }));
                }
                ColumnEnd::Seek(qualifier) => target = Some(qualifier),
                ColumnEnd::Column => self.budget.spend(0),
            }
            if C::UNBOUNDED && self.is_full() {
                let qualifier = target.unwrap_or_else(|| rangebase_proto::key_after(cells.qualifier()));
                return Ok(Some(Bookmark { qualifier, timestamp: i64::MAX, versions: 0, passed: mark.passed }));
            }
        }
    }

    #[inline]
    fn read_column<C: Cells>(
        &mut self,
        plan: &FamilyPlan<'_>,
        cells: &mut C,
        version_filter: &mut VersionFilter<'_>,
        mark: &mut Bookmark,
    ) -> Result<ColumnEnd> {
        let newest_wanted = mark.timestamp.min(plan.timestamps.end - 1);
        // What a condition pays must not depend on the row's form.
        let may_seek = C::UNBOUNDED && self.meter.rules == Rules::Read;
        // Where a version's life depends on the newer ones, the version filter must see them all.
        let seek_to =
            if may_seek && plan.family.policy.expires_singly(cells.stamp()) { newest_wanted } else { i64::MAX };
        version_filter.start_column(cells.stamp());
        let mut advanced = false;
        // Replicas need not hold the same dead cells, so a condition pays for the live ones alone.
        let counts_dead = self.meter.rules != Rules::Condition;
        while let Some(version) = cells.version() {
            let timestamp = version.timestamp;
            let bytes = cells.qualifier().len() + version.value.len();
            if timestamp < plan.timestamps.start {
                if counts_dead || version_filter.admit(timestamp, version.ttl_ms).is_some() {
                    return Ok(if self.meter.look_at(bytes) { ColumnEnd::Column } else { ColumnEnd::Family });
                }
                cells.next_version(seek_to)?;
                continue;
            }
            if C::UNBOUNDED && advanced && self.is_full() {
                return Ok(ColumnEnd::Pause(timestamp));
            }
            self.budget.spend(version.value.len());
            advanced = timestamp <= newest_wanted;
            let is_live = version_filter.admit(timestamp, version.ttl_ms).is_some();
            if (is_live || counts_dead) && !self.meter.look_at(bytes) {
                return Ok(ColumnEnd::Family);
            }
            if is_live && advanced {
                let verdict = match &mut self.filter {
                    None => Verdict::INCLUDE,
                    Some(filter) => {
                        let (family, qualifier) = (&plan.family.name, cells.qualifier());
                        filter.cell(&Candidate { family, qualifier, timestamp, value: version.value })
                    }
                };
                if verdict.include {
                    mark.versions = mark.versions.saturating_add(1);
                    if mark.versions > self.plan.max_versions {
                        break;
                    }
                    if mark.passed >= self.plan.window.end {
                        return Ok(ColumnEnd::Family);
                    }
                    if mark.passed >= self.plan.window.start {
                        self.take(plan, cells, verdict.transform);
                    }
                    mark.passed += 1;
                    // As in HBase, a filter goes on to see versions until one passes that is one too many.
                    let plain = self.filter.is_none();
                    if self.is_settled() || (plain && mark.passed == self.plan.window.end) {
                        return Ok(ColumnEnd::Family);
                    }
                    if plain && mark.versions == self.plan.max_versions {
                        break;
                    }
                }
                match verdict.step {
                    NextCell::Version => {}
                    NextCell::Column => break,
                    NextCell::Seek(qualifier) => return Ok(ColumnEnd::Seek(qualifier)),
                    NextCell::Family => return Ok(ColumnEnd::Family),
                }
            }
            cells.next_version(seek_to)?;
        }
        Ok(ColumnEnd::Column)
    }

    #[inline]
    fn take(&mut self, plan: &FamilyPlan<'_>, cells: &mut impl Cells, transform: Transform) {
        let Some(version) = cells.version() else { return };
        let (family, timestamp, ttl_ms) = (&plan.family.name, version.timestamp, version.ttl_ms);
        if self.filter.as_ref().is_some_and(|filter| filter.hides(family, cells.qualifier())) {
            return;
        }
        self.found.get_or_insert(timestamp);
        if self.output == ReadOutput::Existence {
            if self.needs_whole_row() {
                let value_bytes = transform.length(&[]);
                self.bytes += family.len() + cells.qualifier().len() + value_bytes + CELL_OVERHEAD;
                self.timestamps.push(timestamp);
            }
            return;
        }
        if !self.has_room(family.len() + cells.qualifier().len() + transform.length(version.value) + CELL_OVERHEAD) {
            return;
        }
        let (qualifier, value) = if self.filter.is_none() && plan.qualifiers.is_empty() {
            cells.share(&mut self.arena)
        } else {
            (self.arena.copy(cells.qualifier()), transform.apply(version.value, &mut self.arena))
        };
        self.bytes += family.len() + qualifier.len() + value.len() + CELL_OVERHEAD;
        self.cells.push(Cell { family: family.clone(), qualifier, timestamp, value, ttl_ms });
    }
}
