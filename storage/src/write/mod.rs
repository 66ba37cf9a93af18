//! Applies mutations, range deletes and sweeps. The outcome depends on the stored cells, the request and `now` alone.
//!
//! A mutation's edits are put in order ([`plan`]), its condition is tested ([`condition`]), the results of its
//! increments and appends are computed ([`decide`]), and only then is the row changed ([`steps`]), and its
//! [`markers`]. Two things are counted on the way: the [`work`] of the log entry, which is the same on every replica,
//! and the [`budget`] of a step, which is each replica's own. [`plain`] puts skip most of that.

mod budget;
mod column;
mod condition;
mod decide;
mod edit;
mod editor;
mod light;
mod markers;
mod number;
mod plain;
mod plan;
mod prefetch;
mod purge;
mod row;
mod steps;
mod sweep;
mod versions;
mod work;

pub use light::LIGHT_EDITS;
pub use prefetch::ColdRow;
pub use sweep::Expired;

use crate::engine::{ReadMode, ReadView};
use crate::row_cache::CachedHead;
use crate::store::{ChangedRecord, Changes, META};
use crate::table::Family;
use crate::{Store, Table, error, key};
use budget::StepBudget;
use bytes::Bytes;
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use prost::Message;
use rangebase_proto::{Error, KeyRange, Mutation, WriteResult, level};
use rangebase_system::fault::Result;
use row::BatchRow;
use std::hash::BuildHasher;
use std::sync::Arc;
use sweep::Sweep;

/// Writes that commit atomically, each of which sees those before it. A row may be in only one open batch at a time.
///
/// A batch belongs to the thread that applies log entries. It blocks to read rows that are not cached, and to commit.
/// After any `Fault` it must be dropped.
pub struct Batch<'a> {
    store: &'a Store,
    /// Has the meta records and range tombstones. The rows follow at commit, so they are the later writes.
    changes: Changes,
    rows: Vec<BatchRow>,
    /// Indexes into `rows`, with the hash of their family and placement key.
    index: HashTable<(u64, usize)>,
    hasher: RandomState,
    /// Where a head is built.
    buffer: Vec<u8>,
    deleted_ranges: Vec<(FamilyId, KeyRange)>,
    /// Bytes that rows lost on meeting a changed schema, and that no caller has been told of yet.
    bytes_cleaned: i64,
    /// The feature level of the log entry at hand, which decides the limits on its work.
    level: u32,
    /// What that entry's mutations have cost so far. It is the same on every replica.
    work: u64,
    /// The memory of the meta records, the deleted ranges, and all rows but the open one.
    settled_bytes: usize,
    /// The only row that may be changing.
    open_row: Option<usize>,
    step_bytes: usize,
    listed_versions: usize,
}

/// The bytes that a range tombstone counts as. It is small, but every later row of the batch is compared with it.
const RANGE_BYTES: usize = 1024;

type FamilyId = (u64, u64);

fn id(family: &Family) -> FamilyId {
    (family.cells.table_id, family.cells.id)
}

/// A row that is not in the batch.
struct MissingRow<'r> {
    family: &'r Arc<Family>,
    /// The placement key.
    key: &'r Bytes,
    /// For the batch's index.
    hash: u64,
    head: Vec<u8>,
}

/// What a mutation, or its first step, came to.
#[derive(Debug)]
pub struct Mutated {
    /// An error here is a refusal, the same on every replica, which changed nothing.
    pub result: Result<WriteResult, Error>,
    pub bytes_added: i64,
    /// What is left for [`Batch::step`]. The result is final all the same.
    pub remainder: Option<Bytes>,
}

/// What a later step of a mutation came to. Without a remainder, it was the last.
#[derive(Debug)]
pub struct Stepped {
    pub bytes_added: i64,
    pub remainder: Option<Bytes>,
}

impl Store {
    pub fn batch(&self) -> Batch<'_> {
        Batch {
            store: self,
            changes: Changes::default(),
            rows: Vec::new(),
            index: HashTable::new(),
            hasher: RandomState::default(),
            buffer: Vec::new(),
            deleted_ranges: Vec::new(),
            bytes_cleaned: 0,
            level: level::FIRST,
            work: 0,
            settled_bytes: 0,
            open_row: None,
            step_bytes: usize::MAX,
            listed_versions: budget::LISTED_VERSIONS,
        }
    }
}

impl Batch<'_> {
    /// The mutations that follow belong to a log entry of this feature level, which has done so much work already.
    pub fn begin_entry(&mut self, level: u32, work: u64) {
        (self.level, self.work) = (level, work);
    }

    /// The feature level and the work so far of the entry at hand.
    pub fn entry(&self) -> (u32, u64) {
        (self.level, self.work)
    }

    /// About how much memory the batch holds, with what its commit will build.
    pub fn bytes(&self) -> usize {
        let open_bytes = self.open_row.map_or(0, |index| self.rows[index].bytes());
        self.changes.writes.size_in_bytes() + self.settled_bytes + open_bytes
    }

    /// Makes room for so many more rows.
    pub fn reserve(&mut self, rows: usize) {
        self.rows.reserve(rows);
        self.index.reserve(rows, |&(hash, _)| hash);
    }

    /// Lets a mutation stop once it has read or built about `step_bytes`, and leave a remainder for [`Self::step`].
    pub fn allow_steps(&mut self, step_bytes: usize) {
        self.step_bytes = step_bytes;
    }

    /// For tests: streams any column with more older versions than this, so that short columns test that path.
    #[doc(hidden)]
    pub fn stream_past(&mut self, versions: usize) {
        self.listed_versions = versions.max(1);
    }

    fn budget(&self) -> StepBudget {
        StepBudget::new(self.step_bytes, self.listed_versions)
    }

    /// Applies a mutation, or its first step. A refusal is in [`Mutated::result`].
    pub fn mutate(&mut self, table: &Table, mutation: &Mutation, now: i64) -> Result<Mutated> {
        let mut mutated = steps::first(self, table, mutation, now)?;
        mutated.bytes_added -= std::mem::take(&mut self.bytes_cleaned);
        Ok(mutated)
    }

    /// Goes on with a mutation that left a `remainder`. The other arguments are those of [`Self::mutate`], and nothing
    /// else may have written to the row since. Until the last step is committed, the row is not fit to be read.
    pub fn step(&mut self, table: &Table, mutation: &Mutation, now: i64, remainder: &[u8]) -> Result<Stepped> {
        let mut stepped = steps::next(self, table, mutation, now, remainder)?;
        stepped.bytes_added -= std::mem::take(&mut self.bytes_cleaned);
        Ok(stepped)
    }

    /// Markers stay. The caller remembers this delete itself, by `Retention::after_range_delete`.
    pub fn delete_range(&mut self, table: &Table, range: &KeyRange) -> Result<()> {
        if range.is_empty() {
            return Ok(());
        }
        let (low, high) = key::bounds(range);
        for family in table.families() {
            self.store.0.reclaimer.clear(&mut self.changes.writes, &family.cells, &low, &high);
            family.cells.garbage.note_write();
            self.changes.cleared.push(family.cells.clone());
            self.deleted_ranges.push((id(family), range.clone()));
            self.settled_bytes += RANGE_BYTES;
        }
        for index in 0..self.rows.len() {
            let row = &self.rows[index];
            if range.contains(&row.key) && table.families().iter().any(|family| id(family) == id(&row.family)) {
                *self.open(index) = BatchRow::new(row.family.clone(), row.key.clone(), key::head(&row.key), None)?;
            }
        }
        Ok(())
    }

    /// Removes the dead cells in the places that `Table::find_expired` listed, if they lie in `region`.
    /// Returns the bytes added, which are zero or less.
    pub fn sweep(&mut self, table: &Table, region: &KeyRange, sweep: &[u8], now: i64) -> Result<i64> {
        let mut bytes_added = 0;
        for target in Sweep::decode(sweep).map_err(|_| error::corrupt("sweep"))?.targets {
            let Some(family) = table.family_by_id(target.family_id).filter(|_| region.contains(&target.row)) else {
                continue;
            };
            let mut budget = StepBudget::new(usize::MAX, self.listed_versions);
            let row = self.row(family, &target.row, now)?;
            bytes_added -= row.size();
            if target.qualifiers.is_empty() {
                row.clean(now)?;
            }
            for qualifier in &target.qualifiers {
                row.edit(qualifier, now, &mut budget, |column| match target.window {
                    Some(window) => column.sweep_window(window.oldest..=window.newest),
                    None => column.clean().map(drop),
                })?;
            }
            bytes_added += row.size();
        }
        Ok(bytes_added - std::mem::take(&mut self.bytes_cleaned))
    }

    pub fn put_meta(&mut self, key: &[u8], value: impl Into<Vec<u8>>) {
        self.change_record(([&[META], key].concat(), Some(value.into())));
    }

    pub fn delete_meta(&mut self, key: &[u8]) {
        self.change_record(([&[META], key].concat(), None));
    }

    fn change_record(&mut self, record: ChangedRecord) {
        // The commit copies it.
        self.settled_bytes += size_of_val(&record) + 2 * (record.0.len() + record.1.as_ref().map_or(0, Vec::len));
        self.changes.records.push(record);
    }

    /// Shows the batch to readers, each row atomically. It is durable after the next [`Store::sync_wal`], and a crash
    /// before that keeps all or none of it.
    pub fn commit(mut self) -> Result<()> {
        self.stage_rows()?;
        self.store.commit(self.changes)?;
        // Garbage is noted after the commit, or a compaction could come before the deletes and take it for gone.
        self.rows.iter().for_each(BatchRow::note_garbage);
        Ok(())
    }

    /// Reads all that a commit would, and changes nothing.
    pub fn rehearse(mut self) -> Result<()> {
        self.stage_rows()
    }

    fn stage_rows(&mut self) -> Result<()> {
        assert_eq!(self.index.len(), self.rows.len(), "a batch has each row once");
        self.changes.heads.reserve(self.rows.len());
        self.rows.iter_mut().try_for_each(|row| row.stage(self.store, &mut self.changes, &mut self.buffer))
    }

    fn is_deleted(&self, family: &Family, row: &[u8]) -> bool {
        self.deleted_ranges.iter().any(|(deleted, range)| *deleted == id(family) && range.contains(row))
    }

    /// Every change to a row goes through here, which keeps `bytes` true without a walk over the rows.
    fn open(&mut self, index: usize) -> &mut BatchRow {
        if self.open_row != Some(index) {
            self.settled_bytes += self.open_row.replace(index).map_or(0, |last| self.rows[last].bytes());
            self.settled_bytes -= self.rows[index].bytes();
        }
        &mut self.rows[index]
    }

    /// The index in `rows` of the row with this placement key.
    fn find_or_read(&mut self, family: &Arc<Family>, row: &Bytes, mode: ReadMode) -> Result<usize> {
        let missing = match self.find_in_memory(family, row)? {
            Ok(index) => return Ok(index),
            Err(missing) => missing,
        };
        let value = ReadView { snapshot: None, mode }.get(&family.cells, &missing.head)?;
        self.add_read(missing, value.as_deref())
    }

    /// As `find_or_read`, unless the row must be asked of RocksDB.
    fn find_in_memory<'r>(&mut self, family: &'r Arc<Family>, key: &'r Bytes) -> Result<Result<usize, MissingRow<'r>>> {
        let hash = self.hasher.hash_one((id(family), &key[..]));
        if let Some(index) = self.find(family, key, hash) {
            return Ok(Ok(index));
        }
        let row = MissingRow { family, key, hash, head: key::head(key) };
        if self.is_deleted(family, key) {
            return self.add(row, None).map(Ok);
        }
        match self.store.0.row_cache.find(&family.cells, &row.head) {
            None => Ok(Err(row)),
            cached => self.add(row, cached).map(Ok),
        }
    }

    fn find(&self, family: &Family, key: &[u8], hash: u64) -> Option<usize> {
        let is_it = |&(own, index): &(u64, usize)| {
            own == hash && id(&self.rows[index].family) == id(family) && self.rows[index].key == *key
        };
        self.index.find(hash, is_it).map(|&(_, index)| index)
    }

    /// `value` is what RocksDB has for the row's head.
    fn add_read(&mut self, row: MissingRow<'_>, value: Option<&[u8]>) -> Result<usize> {
        let stored = value.map(|value| CachedHead::new(&row.family.cells, &row.head, Some(value)));
        self.add(row, stored)
    }

    fn add(&mut self, row: MissingRow<'_>, stored: Option<CachedHead>) -> Result<usize> {
        let read = BatchRow::new(row.family.clone(), row.key.clone(), row.head, stored)?;
        self.index.insert_unique(row.hash, (row.hash, self.rows.len()), |&(hash, _)| hash);
        self.settled_bytes += read.bytes();
        self.rows.push(read);
        Ok(self.rows.len() - 1)
    }

    /// As `find_or_read`, and brings the row under the family's schema.
    fn locate(&mut self, family: &Arc<Family>, row: &Bytes, now: i64) -> Result<usize> {
        let index = self.find_or_read(family, row, ReadMode::Full)?;
        let row = self.open(index);
        let size = row.size();
        row.attach(family, now)?;
        self.bytes_cleaned += size - self.rows[index].size();
        Ok(index)
    }

    fn row(&mut self, family: &Arc<Family>, row: &Bytes, now: i64) -> Result<&mut BatchRow> {
        let index = self.locate(family, row, now)?;
        Ok(self.open(index))
    }
}
