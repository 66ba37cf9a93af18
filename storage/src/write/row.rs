//! One row of one family while a batch edits it. Whether it is packed or wide is chosen only at the commit.

mod cells;
mod packed;
mod stage;

use super::budget::StepBudget;
use super::column::{BatchColumn, COLUMN_BYTES, HISTORY_BYTES, OwnedVersion, RowStats};
use super::editor::{ColumnEditor, EditStatus};
use crate::Options;
use crate::cursor::{Cells, WideCells};
use crate::engine::{ReadMode, ReadView, tombstones_crossed};
use crate::row_cache::CachedHead;
use crate::table::Family;
use crate::value::{self, RowTotals, Version, weight};
use bytes::Bytes;
use cells::ColumnCursor;
use packed::{StoredCells, StoredRow};
use rangebase_proto::{TimeRange, key_after};
use rangebase_system::fault::Result;
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

/// Reads through this view pause now and then in a long run of tombstones, at a column without versions.
const PAGED: ReadView<'static> = ReadView { snapshot: None, mode: ReadMode::Paged };

/// Finding a column among packed cells walks them. After so many columns, all are unpacked.
const SINGLY_UNPACKED: usize = 4;

/// A packed row is all in memory. Of a wide row, only the columns that the batch has read or edited are.
pub struct BatchRow {
    pub family: Arc<Family>,
    /// The placement key.
    pub key: Bytes,
    pub head: Vec<u8>,
    pub stored: RowTotals,
    pub stored_wide: bool,
    /// Whether there are stored columns beyond those in `columns`: the row is wide, and has not been cleared.
    pub partial: bool,
    /// A column without versions hides the stored one.
    pub columns: BTreeMap<Bytes, BatchColumn>,
    /// Of a packed row, until all its columns are in `columns`.
    packed: Option<StoredCells>,
    pub stats: RowStats,
    pub changed: bool,
    /// No column of a row that is not partial has an older stamp.
    pub stamp: u64,
    /// In a partial row, the memory of `columns`.
    column_bytes: usize,
    /// The most cells and bytes that the batch's light mutations add.
    light_growth: (u64, u64),
}

impl BatchRow {
    pub fn new(family: Arc<Family>, key: Bytes, head: Vec<u8>, stored: Option<CachedHead>) -> Result<Self> {
        let (packed, totals, wide) = match stored.map(StoredRow::of).transpose()?.flatten() {
            None => (None, RowTotals::default(), false),
            Some(StoredRow::Wide(totals)) => (None, totals, true),
            Some(StoredRow::Packed(cells, totals)) => (Some(cells), totals, false),
        };
        let stamp = packed.as_ref().map_or(family.policy.stamp, StoredCells::stamp);
        Ok(Self {
            family,
            key,
            head,
            stored: totals,
            stored_wide: wide,
            partial: wide,
            columns: BTreeMap::new(),
            packed,
            stats: RowStats { totals, dead_blobs: 0 },
            changed: false,
            stamp,
            column_bytes: 0,
            light_growth: (0, 0),
        })
    }

    /// Puts all columns of a packed row into `columns`.
    fn unpack(&mut self) {
        if let Some(packed) = self.packed.take() {
            packed.unpack_into(&mut self.columns);
        }
    }

    /// Brings the row under the schema of the write at hand, which may have changed within the batch.
    pub fn attach(&mut self, family: &Arc<Family>, now: i64) -> Result<()> {
        if !Arc::ptr_eq(&self.family, family) {
            self.family = family.clone();
        }
        if !self.partial {
            // A packed row has one stamp, so all its columns are cleaned together.
            if !family.policy.is_current(self.stamp) {
                self.clean(now)?;
            }
            self.stamp = family.policy.stamp;
        }
        Ok(())
    }

    /// What the row adds to its region's size.
    pub fn size(&self) -> i64 {
        if self.stats.totals.cells == 0 { 0 } else { (self.key.len() as u64 + self.stats.totals.bytes) as i64 }
    }

    /// About how much memory the row takes, with what its commit will build.
    pub fn bytes(&self) -> usize {
        let held = if self.partial {
            self.column_bytes
        } else {
            // The commit may give each cell a key.
            let cells = self.stats.totals.cells as usize;
            let columns = if self.packed.is_some() { cells } else { self.columns.len() };
            let histories = cells.saturating_sub(columns).min(columns);
            cells.max(columns) * (COLUMN_BYTES + self.head.len())
                + histories * HISTORY_BYTES
                + 2 * self.stats.totals.bytes as usize
        };
        size_of::<Self>() + 3 * self.head.len() + held + self.bytes_to_clear()
    }

    /// Holds a column of a partial row, for an edit that is to come.
    pub fn read_column(&mut self, qualifier: &Bytes, view: ReadView<'_>) -> Result<()> {
        if let Entry::Vacant(entry) = self.columns.entry(qualifier.clone()) {
            let column = entry.insert(read_stored(view, &self.family, &self.head, qualifier)?);
            self.column_bytes += column.bytes(self.head.len() + qualifier.len());
        }
        Ok(())
    }

    /// The column's newest live version within `range`.
    pub fn newest(&mut self, qualifier: &Bytes, range: Option<TimeRange>, now: i64) -> Result<Option<OwnedVersion>> {
        self.edit(qualifier, now, &mut StepBudget::unlimited(), |column| column.newest(range))
    }

    pub fn edit<T>(
        &mut self,
        qualifier: &Bytes,
        now: i64,
        budget: &mut StepBudget,
        edit: impl FnOnce(&mut ColumnEditor<'_>) -> Result<T>,
    ) -> Result<T> {
        if self.columns.len() >= SINGLY_UNPACKED {
            self.unpack();
        }
        let (family, row, head, stats) = (&*self.family, &self.key[..], &self.head[..], &mut self.stats);
        let key_bytes = head.len() + qualifier.len();
        let column = match self.columns.entry(qualifier.clone()) {
            Entry::Occupied(entry) if self.partial => {
                self.column_bytes -= entry.get().bytes(key_bytes);
                entry.into_mut()
            }
            Entry::Vacant(entry) if self.partial => {
                let column = entry.insert(read_stored(ReadView::LATEST, family, head, qualifier)?);
                budget.spend(column.newest.as_ref().map_or(0, |newest| newest.value.len()));
                column
            }
            entry => entry.or_insert_with(|| unpack_column(self.packed.as_ref(), qualifier)),
        };
        let result = edit(&mut ColumnEditor { family, row, head, qualifier, column, stats, budget, now });
        self.changed |= column.changed;
        if self.partial {
            self.column_bytes += column.bytes(key_bytes);
        }
        result
    }

    /// Edits a copy of the column, and keeps nothing.
    pub fn edit_copy<T>(
        &self,
        qualifier: &Bytes,
        now: i64,
        budget: &mut StepBudget,
        edit: impl FnOnce(&mut ColumnEditor<'_>) -> Result<T>,
    ) -> Result<T> {
        let (family, row, head, mut stats) = (&*self.family, &self.key[..], &self.head[..], self.stats);
        let mut column = match self.columns.get(qualifier) {
            Some(held) => held.clone(),
            None if self.partial => read_stored(ReadView::LATEST, family, head, qualifier)?,
            None => unpack_column(self.packed.as_ref(), qualifier),
        };
        edit(&mut ColumnEditor { family, row, head, qualifier, column: &mut column, stats: &mut stats, budget, now })
    }

    /// Edits each column from `from` on, and holds those that change. If the budget runs out first, it returns the
    /// qualifier to go on from.
    pub fn edit_all(
        &mut self,
        mut from: Bytes,
        now: i64,
        budget: &mut StepBudget,
        mut edit: impl FnMut(&mut ColumnEditor<'_>) -> Result<EditStatus>,
    ) -> Result<Option<Bytes>> {
        self.unpack();
        let family = self.family.clone();
        let mut columns =
            ColumnCursor::new(self.partial.then(|| WideCells::new(PAGED, &family.cells, self.head.clone())));
        let mut tombstones = tombstones_crossed();
        // The cursor belongs to the column in which the last step paused, so that one comes first.
        let mut paused_in = budget.cursor.is_some().then(|| from.clone());
        loop {
            let found = match paused_in.take() {
                Some(qualifier) => Some((qualifier, None)),
                None => columns.seek(&self.columns, &from)?.map(|(qualifier, column)| match column {
                    Cow::Borrowed(_) => (qualifier, None),
                    Cow::Owned(stored) => (qualifier, Some(stored)),
                }),
            };
            let Some((qualifier, stored)) = found else { return Ok(None) };
            let progress = match stored {
                None => {
                    budget.spend(0);
                    self.edit(&qualifier, now, budget, &mut edit)?
                }
                Some(column) => self.edit_stored(&qualifier, column, now, budget, &mut edit)?,
            };
            if progress == EditStatus::Paused {
                return Ok(Some(qualifier));
            }
            from = key_after(&qualifier);
            // A row that is all in memory is bounded already.
            if self.partial {
                let before = std::mem::replace(&mut tombstones, tombstones_crossed());
                budget.spend_on_tombstones(tombstones - before);
                budget.leave_column();
                if budget.is_spent() {
                    return Ok(Some(from));
                }
            }
        }
    }

    fn edit_stored(
        &mut self,
        qualifier: &Bytes,
        mut column: BatchColumn,
        now: i64,
        budget: &mut StepBudget,
        edit: impl FnOnce(&mut ColumnEditor<'_>) -> Result<EditStatus>,
    ) -> Result<EditStatus> {
        let (family, row, head, stats) = (&*self.family, &self.key[..], &self.head[..], &mut self.stats);
        let key_bytes = head.len() + qualifier.len();
        budget.spend(key_bytes + column.newest.as_ref().map_or(0, |newest| newest.value.len()));
        let progress =
            edit(&mut ColumnEditor { family, row, head, qualifier, column: &mut column, stats, budget, now })?;
        if column.changed {
            (self.changed, self.column_bytes) = (true, self.column_bytes + column.bytes(key_bytes));
            self.columns.insert(qualifier.clone(), column);
        }
        Ok(progress)
    }

    /// Makes puts, which are sorted by their distinct qualifiers, if each adds a column or replaces all of one, and the
    /// row stays packed. Only a batch's first edit of a row is worth it, as it writes the whole head anew.
    pub fn put_packed(&mut self, puts: &[(&[u8], Version<'_>)], options: &Options, buffer: &mut Vec<u8>) -> bool {
        let added = puts.iter().map(|(qualifier, version)| weight(qualifier, version.value)).sum::<u64>();
        if self.changed || self.stored_wide || !self.columns.is_empty() || added > options.packed_row_bytes as u64 {
            return false;
        }
        let keeps_one = self.family.policy.rule.max_versions == 1;
        let (mut stats, mut head, mut rest) = (self.stats, value::begin_packed(buffer, self.stamp), puts);
        let mut replaced = None;
        for (qualifier, old) in self.packed.iter().flat_map(StoredCells::iter) {
            while let Some((put, later)) = rest.split_first().filter(|(put, _)| put.0 < qualifier) {
                head.push(put.0, put.1);
                rest = later;
            }
            match rest.first().filter(|put| put.0 == qualifier) {
                None => head.push(qualifier, old),
                Some((_, new)) if keeps_one && old.timestamp <= new.timestamp && replaced != Some(qualifier) => {
                    stats.remove(qualifier, old.into());
                    replaced = Some(qualifier);
                }
                Some(_) => return false,
            }
        }
        rest.iter().for_each(|&(qualifier, version)| head.push(qualifier, version));
        puts.iter().for_each(|&(qualifier, version)| stats.add(qualifier, version));
        if !stage::fit_packed(stats.totals, options) {
            return false;
        }
        self.packed = Some(StoredCells::of_own(CachedHead::new(&self.family.cells, &self.head, Some(buffer))));
        (self.stats, self.changed) = (stats, true);
        true
    }

    /// Removes the dead versions of every column.
    pub fn clean(&mut self, now: i64) -> Result<()> {
        let rest = self.edit_all(Bytes::new(), now, &mut StepBudget::unlimited(), |column| column.clean())?;
        assert!(rest.is_none(), "an unlimited budget is never spent");
        Ok(())
    }

    /// Removes every cell, without reading any.
    pub fn clear(&mut self) {
        self.changed |= self.stats.totals.cells > 0 || self.partial;
        (self.partial, self.stats.totals, self.stamp) = (false, RowTotals::default(), self.family.policy.stamp);
        self.columns.clear();
        self.packed = None;
    }

    /// Takes all of a small partial row into memory, so that the commit packs it. No version may be dead.
    pub fn repack(&mut self) -> Result<()> {
        let (mut all, count) = (Vec::new(), self.stats.totals.cells);
        let mut cells = self.cells();
        let mut more = cells.seek(&[])?;
        while more {
            while let Some(version) = cells.version() {
                all.push((Bytes::copy_from_slice(cells.qualifier()), OwnedVersion::copy(version)));
                cells.next_version(i64::MAX)?;
            }
            more = (all.len() as u64) < count && cells.next_column()?;
        }
        drop(cells);
        self.clear();
        for (qualifier, version) in all {
            self.stats.add(&qualifier, version.version());
            let column = self.columns.entry(qualifier).or_default();
            column.stamp = self.stamp;
            column.add(version);
        }
        Ok(())
    }
}

fn unpack_column(packed: Option<&StoredCells>, qualifier: &[u8]) -> BatchColumn {
    packed.map(|packed| packed.column(qualifier)).unwrap_or_default()
}

pub fn read_stored(view: ReadView<'_>, family: &Family, head: &[u8], qualifier: &[u8]) -> Result<BatchColumn> {
    let mut cells = WideCells::new(view, &family.cells, head.to_vec());
    cells.find(qualifier)?;
    Ok(BatchColumn::stored(&cells))
}
