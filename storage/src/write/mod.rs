//! Applies mutations, range deletes and sweeps. The outcome depends on the stored cells, the request and `now` alone.

mod column;
mod condition;
mod edit;
mod row;
mod undo;

use crate::engine::View;
use crate::store::META;
use crate::sweep::Sweep;
use crate::table::Family;
use crate::{Store, Table, error, key};
use bytes::Bytes;
use prost::Message;
use rangebase_proto::{KeyRange, Mutation, Result, WriteResult, level};
use rocksdb::WriteBatch;
use row::Row;
use std::collections::HashMap;
use std::sync::Arc;

/// Writes that commit together. Each sees those before it. A row may be in only one open batch at a time.
pub struct Batch<'a> {
    store: &'a Store,
    /// Holds the owner's records and range tombstones. The rows follow at commit, so they are the later writes.
    writes: WriteBatch,
    rows: Vec<Row>,
    /// By family and placement key.
    index: HashMap<(FamilyId, Bytes), usize>,
    deleted_ranges: Vec<(FamilyId, KeyRange)>,
    /// Bytes that rows lost on meeting a changed schema, and that no caller has been told of yet.
    bytes_cleaned: i64,
    /// The feature level of the log entry at hand, which decides the limits on its work.
    level: u32,
    /// What that entry's mutations have cost so far. It is the same on every replica.
    work: u64,
}

type FamilyId = (u64, u64);

fn id(family: &Family) -> FamilyId {
    (family.cells.table_id, family.cells.id)
}

#[derive(Debug)]
pub struct Mutated {
    /// An error here is a refusal, the same on every replica, which changed nothing.
    pub result: Result<WriteResult>,
    pub bytes_added: i64,
}

impl<'a> Batch<'a> {
    pub(crate) fn new(store: &'a Store) -> Self {
        Self {
            store,
            writes: WriteBatch::default(),
            rows: Vec::new(),
            index: HashMap::new(),
            deleted_ranges: Vec::new(),
            bytes_cleaned: 0,
            level: level::FIRST,
            work: 0,
        }
    }

    /// The mutations that follow belong to a log entry of this feature level, which has done so much work already.
    pub fn begin_entry(&mut self, level: u32, work: u64) {
        (self.level, self.work) = (level, work);
    }

    /// The feature level and the work so far of the entry at hand.
    pub fn entry(&self) -> (u32, u64) {
        (self.level, self.work)
    }

    /// Reads the rows that these mutations will need, in one call for each family.
    pub fn prefetch<'r>(&mut self, table: &Table, rows: impl Iterator<Item = &'r Mutation>) -> Result<()> {
        let mutations: Vec<_> = rows.collect();
        if mutations.len() < 2 {
            return Ok(());
        }
        for family in table.families() {
            let touching =
                mutations.iter().filter(|mutation| mutation.edits.iter().any(|edit| edit::touches(edit, family)));
            let mut keys: Vec<_> = touching.map(|mutation| table.schema().placement_key(&mutation.row)).collect();
            keys.retain(|row| !self.index.contains_key(&(id(family), row.clone())) && !self.is_deleted(family, row));
            if keys.is_empty() {
                continue;
            }
            keys.sort_unstable();
            keys.dedup();
            self.rows.reserve(keys.len());
            self.index.reserve(keys.len());
            let heads: Vec<_> = keys.iter().map(|row| key::head(row)).collect();
            let values = self.store.db().batched_multi_get_cf(family.cells.handle(), &heads, true);
            for ((row, head), value) in keys.into_iter().zip(heads).zip(values) {
                self.hold(Row::new(family.clone(), row, head, value.map_err(error::engine)?.as_deref())?);
            }
        }
        Ok(())
    }

    /// An error is a failure of the store, after which the batch must be dropped.
    pub fn mutate(&mut self, table: &Table, mutation: &Mutation, now: i64) -> Result<Mutated> {
        let mut mutated = edit::apply(self, table, mutation, now)?;
        mutated.bytes_added -= std::mem::take(&mut self.bytes_cleaned);
        Ok(mutated)
    }

    pub fn delete_range(&mut self, table: &Table, range: &KeyRange) -> Result<()> {
        if range.is_empty() {
            return Ok(());
        }
        let (low, high) = key::bounds(range);
        for family in table.families() {
            self.store.0.reclaimer.clear(&mut self.writes, &family.cells, &low, &high);
            self.deleted_ranges.push((id(family), range.clone()));
            for row in self.rows.iter_mut().filter(|row| id(&row.family) == id(family) && range.contains(&row.key)) {
                *row = Row::new(family.clone(), row.key.clone(), key::head(&row.key), None)?;
            }
        }
        Ok(())
    }

    /// Removes the dead cells in the places that `Table::find_expired` listed, if they lie in `region`.
    /// Returns the bytes added, which are zero or less.
    pub fn sweep(&mut self, table: &Table, region: &KeyRange, sweep: &[u8], now: i64) -> Result<i64> {
        let mut bytes_added = 0;
        for place in Sweep::decode(sweep).map_err(|_| error::corrupt("sweep"))?.places {
            let Some(family) = table.family_by_id(place.family_id).filter(|_| region.contains(&place.row)) else {
                continue;
            };
            let row = self.row(family, &place.row, now)?;
            bytes_added -= row.size();
            if place.qualifiers.is_empty() {
                row.retain(now, |_| true)?;
            }
            for qualifier in &place.qualifiers {
                row.edit(qualifier, now, |column| column.clean())?;
            }
            bytes_added += row.size();
        }
        Ok(bytes_added - std::mem::take(&mut self.bytes_cleaned))
    }

    pub fn put_meta(&mut self, key: &[u8], value: &[u8]) {
        self.writes.put([&[META], key].concat(), value);
    }

    pub fn delete_meta(&mut self, key: &[u8]) {
        self.writes.delete([&[META], key].concat());
    }

    /// Atomic, and durable after the next barrier.
    pub fn commit(mut self) -> Result<()> {
        self.stage_rows()?;
        if self.writes.is_empty() {
            return Ok(());
        }
        self.store.0.reclaimer.note_logged(self.writes.size_in_bytes());
        self.store.0.engine.write(self.writes)?;
        // Only now, or a compaction could come before the deletes and take their garbage for gone.
        self.rows.iter().for_each(Row::note_garbage);
        Ok(())
    }

    /// Reads all that a commit would, and changes nothing.
    pub fn rehearse(mut self) -> Result<()> {
        self.stage_rows()
    }

    fn stage_rows(&mut self) -> Result<()> {
        let mut buffer = Vec::new();
        self.rows.iter().try_for_each(|row| row.write(self.store, &mut self.writes, &mut buffer))
    }

    fn is_deleted(&self, family: &Family, row: &[u8]) -> bool {
        self.deleted_ranges.iter().any(|(deleted, range)| *deleted == id(family) && range.contains(row))
    }

    fn hold(&mut self, row: Row) -> usize {
        self.index.insert((id(&row.family), row.key.clone()), self.rows.len());
        self.rows.push(row);
        self.rows.len() - 1
    }

    /// The index in `rows` of the row with this placement key, which is read if need be.
    fn locate(&mut self, family: &Arc<Family>, row: &Bytes, now: i64) -> Result<usize> {
        let index = match self.index.get(&(id(family), row.clone())) {
            Some(&index) => index,
            None => {
                let head = key::head(row);
                let value = if self.is_deleted(family, row) { None } else { View::LATEST.get(&family.cells, &head)? };
                self.hold(Row::new(family.clone(), row.clone(), head, value.as_deref())?)
            }
        };
        let row = &mut self.rows[index];
        let size = row.size();
        row.attach(family, now);
        self.bytes_cleaned += size - row.size();
        Ok(index)
    }

    fn row(&mut self, family: &Arc<Family>, row: &Bytes, now: i64) -> Result<&mut Row> {
        let index = self.locate(family, row, now)?;
        Ok(&mut self.rows[index])
    }
}
