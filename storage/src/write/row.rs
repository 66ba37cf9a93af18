//! One row of one family while a batch edits it. Its form is chosen only when it is written.

use super::column::{Column, Editor, Held, Tally};
use crate::cursor::{Cells, WideCells};
use crate::engine::View;
use crate::table::Family;
use crate::value::{self, ColumnHeader, Head, Totals};
use crate::{Store, error, key};
use bytes::Bytes;
use rangebase_proto::{Result, TimeRange, key_after};
use rocksdb::WriteBatch;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Bound;
use std::sync::Arc;

/// Past so many cells, a row is deleted with a range tombstone. Those are too costly for reads to use on every row.
const POINT_DELETES: u64 = 1_000;

/// The memory of a held cell, beyond its strings.
const CELL_BYTES: usize = 200;

#[derive(Clone)]
pub struct Row {
    pub family: Arc<Family>,
    /// The placement key.
    pub key: Bytes,
    head: Vec<u8>,
    stored: Totals,
    stored_wide: bool,
    /// Whether there are stored columns beyond those in `columns`: the row is wide, and has not been cleared.
    partial: bool,
    /// A column without versions hides the stored one.
    pub columns: BTreeMap<Bytes, Column>,
    pub tally: Tally,
    changed: bool,
    /// No column of a row that is not partial has an older stamp.
    stamp: u64,
    /// The memory of the columns that a partial row has read or written.
    column_bytes: usize,
}

impl Row {
    pub fn new(family: Arc<Family>, key: Bytes, head: Vec<u8>, value: Option<&[u8]>) -> Result<Self> {
        let (mut columns, mut tally) = (BTreeMap::<Bytes, Column>::new(), Tally::default());
        let (mut wide, mut row_stamp) = (false, family.policy.stamp);
        match value.map(Head::decode).transpose()? {
            None => {}
            Some(Head::Wide(totals)) => (wide, tally.totals) = (true, totals),
            Some(Head::Packed { stamp, cells }) => {
                row_stamp = stamp;
                let copy = Bytes::copy_from_slice(cells);
                let (mut rest, mut timestamp) = (&copy[..], 0);
                while let Some((qualifier, version)) = rangebase_proto::packed::take_cell(&mut rest, timestamp)? {
                    timestamp = version.timestamp;
                    let held =
                        Held { timestamp, ttl_ms: version.ttl_ms, value: copy.slice_ref(version.value), filed: false };
                    tally.add(qualifier, &held);
                    let column = columns
                        .entry(copy.slice_ref(qualifier))
                        .or_insert_with(|| Column { stamp, ..Column::default() });
                    column.versions.push_back(held);
                }
            }
        }
        let stored = tally.totals;
        Ok(Self {
            family,
            key,
            head,
            stored,
            stored_wide: wide,
            partial: wide,
            columns,
            tally,
            changed: false,
            stamp: row_stamp,
            column_bytes: 0,
        })
    }

    /// Brings the row under the schema of the write at hand, which may have changed within the batch.
    pub fn attach(&mut self, family: &Arc<Family>, now: i64) {
        if !Arc::ptr_eq(&self.family, family) {
            self.family = family.clone();
        }
        if self.partial {
            return;
        }
        // A packed row has one stamp, so all its columns are cleaned together.
        if !family.policy.is_current(self.stamp) {
            for (qualifier, column) in &mut self.columns {
                let (row, head, tally) = (&self.key[..], &self.head[..], &mut self.tally);
                Editor { family, row, head, qualifier, column, tally, now }.remove_dead();
                self.changed |= column.changed;
            }
        }
        self.stamp = family.policy.stamp;
    }

    /// What the row adds to its region's size.
    pub fn size(&self) -> i64 {
        if self.tally.totals.cells == 0 { 0 } else { (self.key.len() as u64 + self.tally.totals.bytes) as i64 }
    }

    /// About how much memory it takes, with what its commit will build.
    pub fn bytes(&self) -> usize {
        let Totals { cells, bytes, .. } = self.tally.totals;
        let per_cell = CELL_BYTES + self.head.len();
        let held = if self.partial { self.column_bytes } else { cells as usize * per_cell + 2 * bytes as usize };
        let deleted = if self.stored_wide && !self.partial { self.stored.cells.min(POINT_DELETES) } else { 0 };
        size_of::<Self>() + 3 * self.head.len() + held + deleted as usize * per_cell
    }

    pub fn is_partial(&self) -> bool {
        self.partial
    }

    /// Holds a column of a partial row, for an edit that is to come.
    pub fn read_column(&mut self, qualifier: &Bytes, view: View<'_>) -> Result<()> {
        if let Entry::Vacant(entry) = self.columns.entry(qualifier.clone()) {
            let mut cells = WideCells::new(view, &self.family.cells, self.head.clone());
            cells.find(qualifier)?;
            entry.insert(Column::stored(&cells));
            self.column_bytes += CELL_BYTES + cells.version().map_or(0, |newest| 2 * newest.value.len());
        }
        Ok(())
    }

    /// The column's newest live version within `range`.
    pub fn newest(&mut self, qualifier: &Bytes, range: Option<TimeRange>, now: i64) -> Result<Option<Held>> {
        self.edit(qualifier, now, |column| column.newest(range))
    }

    pub fn edit<T>(
        &mut self,
        qualifier: &Bytes,
        now: i64,
        edit: impl FnOnce(&mut Editor<'_>) -> Result<T>,
    ) -> Result<T> {
        let column = match self.columns.entry(qualifier.clone()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) if self.partial => {
                let mut cells = WideCells::new(View::LATEST, &self.family.cells, self.head.clone());
                cells.find(qualifier)?;
                entry.insert(Column::stored(&cells))
            }
            Entry::Vacant(entry) => entry.insert(Column::default()),
        };
        let (family, row, head, tally) = (&*self.family, &self.key[..], &self.head[..], &mut self.tally);
        let result = edit(&mut Editor { family, row, head, qualifier, column, tally, now });
        self.changed |= column.changed;
        let newest = column.versions.front().map_or(0, |newest| newest.value.len());
        self.column_bytes +=
            column.versions.len().clamp(1, 3) * (CELL_BYTES + head.len() + qualifier.len() + 2 * newest);
        result
    }

    /// Removes, from every column, the dead versions and those whose timestamps `keep` refuses.
    pub fn retain(&mut self, now: i64, keep: impl Fn(i64) -> bool) -> Result<()> {
        let family = self.family.clone();
        let (family, mut from) = (&*family, Bytes::new());
        let mut stored = self.stored_cells(family);
        while let Some((qualifier, mut column)) = self.column_from(&mut stored, &from)? {
            from = key_after(&qualifier);
            let (row, head, tally) = (&self.key[..], &self.head[..], &mut self.tally);
            Editor { family, row, head, qualifier: &qualifier, column: &mut column, tally, now }.retain(&keep)?;
            if column.changed {
                self.changed = true;
                self.column_bytes += CELL_BYTES + self.head.len() + 2 * qualifier.len();
                self.columns.insert(qualifier, column);
            }
        }
        Ok(())
    }

    /// Removes every cell, without reading any.
    pub fn clear(&mut self) {
        self.changed |= self.tally.totals.cells > 0 || self.partial;
        (self.partial, self.tally.totals, self.stamp) = (false, Totals::default(), self.family.policy.stamp);
        self.columns.clear();
    }

    /// For `column_from`.
    pub fn stored_cells<'a>(&self, family: &'a Family) -> Option<WideCells<'a>> {
        self.partial.then(|| WideCells::new(View::LATEST, &family.cells, self.head.clone()))
    }

    /// A copy of the first column at or after `from`, with all its versions, if it has any.
    pub fn column_from(&self, stored: &mut Option<WideCells<'_>>, from: &[u8]) -> Result<Option<(Bytes, Column)>> {
        let held = self.columns.range::<[u8], _>((Bound::Included(from), Bound::Unbounded)).next();
        if let Some(cells) = stored
            && (cells.version().is_none() || cells.qualifier() < from)
            && !cells.seek(from)?
        {
            *stored = None;
        }
        let mut found = match stored {
            Some(cells) if held.is_none_or(|(qualifier, _)| cells.qualifier() < &qualifier[..]) => {
                Some((Bytes::copy_from_slice(cells.qualifier()), Column::stored(cells)))
            }
            _ => held.map(|(qualifier, column)| (qualifier.clone(), column.clone())),
        };
        if let Some((qualifier, column)) = &mut found {
            column.read_all(&self.family, &self.head, qualifier)?;
        }
        Ok(found)
    }

    pub fn write(&self, store: &Store, writes: &mut WriteBatch, buffer: &mut Vec<u8>) -> Result<()> {
        if !self.changed {
            return Ok(());
        }
        let (handle, totals, options) = (self.family.cells.handle(), self.tally.totals, &store.0.options);
        if self.stored_wide && !self.partial {
            self.delete_stored_cells(store, writes)?;
        }
        let fits = totals.cells <= options.packed_row_cells as u64 && totals.bytes <= options.packed_row_bytes as u64;
        let packed = fits && !self.partial;
        if !packed {
            for (qualifier, column) in self.columns.iter().filter(|(_, column)| column.changed || !self.partial) {
                self.write_column(qualifier, column, writes, buffer);
            }
        }
        if totals.cells == 0 {
            if self.stored.cells > 0 {
                writes.delete_cf(handle, &self.head);
            }
        } else if packed {
            let cells = self.columns.iter().flat_map(|(qualifier, column)| {
                column.versions.iter().map(|version| (&qualifier[..], version.version()))
            });
            value::encode_packed(buffer, self.stamp, cells);
            writes.put_cf(handle, &self.head, &buffer);
        } else if !self.partial || totals != self.stored {
            value::encode_wide_head(buffer, totals);
            writes.put_cf(handle, &self.head, &buffer);
        }
        Ok(())
    }

    fn write_column(&self, qualifier: &[u8], column: &Column, writes: &mut WriteBatch, buffer: &mut Vec<u8>) {
        let (handle, prefix) = (self.family.cells.handle(), key::column(&self.head, qualifier));
        for &timestamp in &column.older_keys {
            if !matches!(column.versions.binary_search_by(|held| timestamp.cmp(&held.timestamp)), Ok(1..)) {
                writes.delete_cf(handle, key::older(&prefix, timestamp));
            }
        }
        for older in column.versions.iter().skip(1).filter(|version| !version.filed) {
            value::encode_version(buffer, &older.version(), None);
            writes.put_cf(handle, key::older(&prefix, older.timestamp), &buffer);
        }
        let newest_key = key::in_column(&prefix, key::NEWEST);
        if let Some(newest) = column.versions.front() {
            let older = column.versions.len() as u64 - 1 + column.unread;
            value::encode_version(buffer, &newest.version(), Some(ColumnHeader { stamp: column.stamp, older }));
            writes.put_cf(handle, newest_key, &buffer);
        } else if column.has_newest_key {
            writes.delete_cf(handle, newest_key);
        }
    }

    fn delete_stored_cells(&self, store: &Store, writes: &mut WriteBatch) -> Result<()> {
        let (family, low, high) = (&*self.family.cells, key_after(&self.head), key::past_row(&self.head));
        if self.stored.cells <= POINT_DELETES {
            let mut iterator = View::LATEST.iterator(family, &low, &high, POINT_DELETES * 20);
            iterator.seek(&low);
            let mut left = self.stored.cells;
            while let Some(key) = iterator.key() {
                writes.delete_cf(family.handle(), key);
                left -= 1;
                if left == 0 {
                    return Ok(());
                }
                iterator.next();
            }
            iterator
                .status()
                .map_err(error::engine)
                .or_else(|stop| if error::gave_up(&stop) { Ok(()) } else { Err(stop) })?;
        }
        store.0.reclaimer.clear(writes, family, &low, &high);
        Ok(())
    }

    pub fn note_garbage(&self) {
        let garbage = &self.family.cells.garbage;
        if self.changed {
            garbage.note_write();
        }
        let emptied = if self.stored.cells > 0 && self.size() == 0 { self.key.len() as u64 } else { 0 };
        let removed = (self.stored.bytes.saturating_sub(self.tally.totals.bytes) + emptied).max(self.tally.dead_blobs);
        if removed > 0 {
            garbage.note_removed(removed, &self.head, &key::past_row(&self.head));
        }
    }
}
