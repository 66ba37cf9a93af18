//! Small batches wait in memory, and go into RocksDB together.
//!
//! A write to RocksDB costs much whatever it holds, and most of what a small batch holds is soon replaced: its region's
//! applied index, its retry cache, a hot row. So a batch of packed rows and meta records is only *held*: gets find its
//! rows in the row cache. A *write-back* puts all that is held into one RocksDB batch, so RocksDB always has whole
//! batches and none without those before it. A write-back comes before a batch that is not held, a sync, a flush, and
//! a store snapshot that may be asked for a held row.

use super::{Store, StoreInner};
use crate::engine::ColumnFamily;
use crate::row_cache::{ChangedHead, FamilyCaching};
use parking_lot::Mutex;
use rangebase_system::fault::{Fault, Result};
use rangebase_system::simulation;
use rocksdb::WriteBatch;
use std::collections::BTreeMap;
use std::mem::take;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize, Ordering::Relaxed, Ordering::SeqCst};

/// A write-back is due at this size. It then takes about a millisecond, for which a scan may have to wait.
const DUE_BYTES: usize = 256 << 10;
/// Past this, a commit makes the write-back itself.
const MOST_BYTES: usize = 4 * DUE_BYTES;
/// A larger batch is not held. It is worth a write of its own, which runs beside those of other threads.
const BATCH_BYTES: usize = 64 << 10;
/// A read that needs a store snapshot would have to wait for a write-back. So after one, so many batches of its
/// families are not held.
const UNHELD_AFTER_SNAPSHOT: u32 = 32;
/// What a head or a record takes beside its bytes.
const ITEM_BYTES: usize = 64;

/// A meta record's key in RocksDB, and its new value, if it has one.
pub type ChangedRecord = (Vec<u8>, Option<Vec<u8>>);
type Records = BTreeMap<Vec<u8>, Option<Vec<u8>>>;

/// What one batch commits.
#[derive(Default)]
pub struct Changes {
    /// Range tombstones, and the cells of wide rows. These cannot be held.
    pub writes: WriteBatch,
    /// The families that have range tombstones over whole rows.
    pub cleared: Vec<Arc<ColumnFamily>>,
    pub heads: Vec<ChangedHead>,
    pub records: Vec<ChangedRecord>,
}

impl Changes {
    /// Of the heads and the records.
    fn bytes(&self) -> usize {
        let heads = self.heads.iter().map(|change| change.head.bytes());
        let records = self.records.iter().map(|(key, value)| key.len() + value.as_ref().map_or(0, Vec::len));
        heads.chain(records).map(|bytes| bytes + ITEM_BYTES).sum()
    }
}

#[derive(Default)]
pub struct WriteBack {
    held: Mutex<Held>,
    /// Locked for a whole write-back, so that they reach RocksDB in order. After one has failed, all do.
    writing: Mutex<Option<Fault>>,
    /// As in [`Held`], for a look without the lock.
    bytes: AtomicUsize,
    /// RocksDB has all held batches up to this number.
    written: AtomicU64,
    /// Flushes or compactions lag. Nothing is held then, or a stall of RocksDB's writes would stall reads too.
    pub is_suspended: AtomicBool,
}

#[derive(Default)]
struct Held {
    /// In the order of their commits.
    heads: Vec<ChangedHead>,
    records: Records,
    /// The records of the write-back that is under way.
    leaving: Arc<Records>,
    bytes: usize,
    /// The number of the last batch.
    number: u64,
}

/// What the write-back knows of one column family.
#[derive(Default)]
pub struct FamilyHolding {
    /// The number of the last held batch with one of its rows.
    last: AtomicU64,
    /// See [`UNHELD_AFTER_SNAPSHOT`].
    unheld_batches: AtomicU32,
}

impl Store {
    pub(crate) fn commit(&self, changes: Changes) -> Result<()> {
        let bytes = changes.bytes();
        if bytes == 0 && changes.writes.is_empty() {
            return Ok(());
        }
        let mut may_hold =
            changes.writes.is_empty() && bytes <= BATCH_BYTES && !self.0.write_back.is_suspended.load(Relaxed);
        for run in changes.heads.chunk_by(|left, right| Arc::ptr_eq(&left.family, &right.family)) {
            let count_down = |left: u32| left.checked_sub(1);
            may_hold &= run[0].family.holding.unheld_batches.fetch_update(Relaxed, Relaxed, count_down).is_err();
        }
        if !may_hold || self.0.write_back.bytes.load(Relaxed) > MOST_BYTES {
            self.write_back()?;
        }
        if may_hold {
            self.hold(changes);
            return Ok(());
        }
        let Changes { writes, cleared, mut heads, records } = changes;
        let writes = if writes.is_empty() { WriteBatch::with_capacity_bytes(bytes) } else { writes };
        // In order, each key's way through the memtable is much like the last one's.
        heads.sort_unstable_by(|left, right| left.head.place().cmp(&right.head.place()));
        let _suspended: Vec<_> = cleared.iter().map(FamilyCaching::suspend).collect();
        let records = records.iter().map(|(key, value)| (key, value));
        self.0.row_cache.write_through(&heads, bytes > BATCH_BYTES, || self.0.write(writes, &heads, records))
    }

    /// Commits without a call to RocksDB.
    pub(crate) fn hold(&self, mut changes: Changes) {
        assert!(changes.writes.is_empty(), "only heads and meta records are held");
        changes.heads.retain(|change| !change.family.caching.is_dropped());
        let bytes = changes.bytes();
        changes.heads.sort_unstable_by(|left, right| left.head.key().cmp(right.head.key()));
        // Gets see the rows from within this lock on. Whoever finds a family's number raised takes the lock too, so no
        // store snapshot lacks what a get has shown, or has what a later get would not.
        let mut held = self.0.write_back.held.lock();
        (held.number, held.bytes) = (held.number + 1, held.bytes + bytes);
        changes.heads.iter().for_each(|change| change.family.holding.last.store(held.number, SeqCst));
        self.0.row_cache.put_unwritten(&changes.heads);
        held.heads.append(&mut changes.heads);
        held.records.extend(changes.records);
        self.0.write_back.bytes.fetch_max(held.bytes, Relaxed);
    }

    /// Whether enough is held for [`Self::write_back`], which keeps later commits from having to call it.
    pub fn is_write_back_due(&self) -> bool {
        self.0.write_back.bytes.load(Relaxed) >= DUE_BYTES
    }

    /// Puts all committed batches into RocksDB.
    pub fn write_back(&self) -> Result<()> {
        self.0.write_back()
    }

    /// The value that a held batch gives this record, if one changes it.
    pub(super) fn held_record(&self, key: &[u8]) -> Option<Option<Vec<u8>>> {
        let held = self.0.write_back.held.lock();
        held.records.get(key).or_else(|| held.leaving.get(key)).cloned()
    }

    /// Whether RocksDB lacks rows of the family. The caller wants a store snapshot for a read.
    pub(crate) fn holds_rows_to_read(&self, family: &ColumnFamily) -> bool {
        // Scans on many cores would fight over a counter that each of them wrote.
        if family.holding.unheld_batches.load(Relaxed) != UNHELD_AFTER_SNAPSHOT {
            family.holding.unheld_batches.store(UNHELD_AFTER_SNAPSHOT, Relaxed);
        }
        let holds = family.holding.last.load(SeqCst) > self.0.write_back.written.load(SeqCst);
        if holds {
            simulation::reached("read waits for a write-back");
        }
        holds
    }

    /// Whether there is room to hold a small batch of this family, and no read would rather have it written.
    pub(crate) fn would_hold(&self, family: &ColumnFamily) -> bool {
        let WriteBack { bytes, is_suspended, .. } = &self.0.write_back;
        family.holding.unheld_batches.load(Relaxed) == 0
            && bytes.load(Relaxed) <= MOST_BYTES / 2
            && !is_suspended.load(Relaxed)
    }
}

impl StoreInner {
    fn write_back(&self) -> Result<()> {
        let write_back = &self.write_back;
        let number = write_back.held.lock().number;
        if number <= write_back.written.load(SeqCst) {
            return Ok(());
        }
        let mut failure = write_back.writing.lock();
        failure.clone().map_or(Ok(()), Err)?;
        if number <= write_back.written.load(SeqCst) {
            return Ok(());
        }
        let mut held = write_back.held.lock();
        held.leaving = Arc::new(take(&mut held.records));
        let (mut heads, records, number, bytes) =
            (take(&mut held.heads), held.leaving.clone(), held.number, held.bytes);
        held.bytes = 0;
        write_back.bytes.store(0, Relaxed);
        drop(held);

        // Only the last head of each row is written.
        heads.reverse();
        heads.sort_by(|left, right| left.head.place().cmp(&right.head.place()));
        heads.dedup_by(|left, right| left.head.place() == right.head.place());
        if let Err(fault) = self.write(WriteBatch::with_capacity_bytes(bytes), &heads, records.iter()) {
            // The next commit must hear of it, as nothing that it holds would ever be written.
            write_back.bytes.store(usize::MAX, Relaxed);
            return Err(failure.insert(fault).clone());
        }
        self.row_cache.forget_written(&heads);
        write_back.held.lock().leaving = Arc::default();
        write_back.written.store(number, SeqCst);
        Ok(())
    }

    fn write<'a>(
        &self,
        mut writes: WriteBatch,
        heads: &[ChangedHead],
        records: impl Iterator<Item = (&'a Vec<u8>, &'a Option<Vec<u8>>)>,
    ) -> Result<()> {
        for ChangedHead { family, head, .. } in heads {
            match head.value() {
                Some(value) => writes.put_cf(family.handle(), head.key(), value),
                None => writes.delete_cf(family.handle(), head.key()),
            }
        }
        for (key, value) in records {
            match value {
                Some(value) => writes.put(key, value),
                None => writes.delete(key),
            }
        }
        self.reclaimer.note_logged(writes.size_in_bytes());
        self.engine.write(writes)
    }
}

impl Drop for StoreInner {
    /// As RocksDB does with its own buffer. Only a sync promises anything, so a failure is of no consequence.
    fn drop(&mut self) {
        let _ = self.write_back();
    }
}
