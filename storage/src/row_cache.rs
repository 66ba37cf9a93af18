//! The latest heads of rows, in memory: those that are often read, and those that RocksDB does not have yet.
//!
//! It serves reads without a store snapshot. Three rules keep it from showing an old head:
//!
//! - Every write of a head passes through it, and changes the *version* of the head's shard.
//! - A head that was read from RocksDB is kept only if its shard has seen no write since the cache missed it.
//! - Whatever removes or adds rows without naming them first [suspends](FamilyCaching::suspend) the family's caching.

mod head;

pub use head::CachedHead;

use crate::engine::{ColumnFamily, ReadMode, ReadView};
use hashbrown::HashTable;
use parking_lot::{Mutex, MutexGuard};
use quick_cache::Weighter;
use quick_cache::unsync::{Cache, DefaultLifecycle};
use rangebase_system::fault::Result;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use xxhash_rust::xxh3::xxh3_64_with_seed;

const LEAST_SHARD_BYTES: usize = 256 << 10;
const MOST_SHARDS: usize = 256;
/// What a head takes beyond its bytes: its counts, and its places in the cache's list and table.
const HEAD_OVERHEAD_BYTES: usize = 112;
/// In [`FamilyCaching::state`], the suspensions under way are counted below this, and those that have ended above.
const ONE_ENDED: u64 = 1 << 24;
const DROPPED: u64 = ONE_ENDED / 2;
/// No family caches under this state. A head that is being replaced has it, and so keeps its place in the cache.
const OUTDATED: u64 = u64::MAX;
/// Of the uncached rows that large batches change, one in so many is cached. A hot row soon gets in, and a stream of
/// edits is spared the work and pushes out few rows that are read.
const BULK_ADMISSION: u32 = 16;

/// What the cache knows of one column family.
pub struct FamilyCaching {
    /// Ids cannot tell families apart: a repair creates one again under the same ones.
    serial: u64,
    /// A cached head counts only under the state in which it was cached.
    state: AtomicU64,
}

impl Default for FamilyCaching {
    fn default() -> Self {
        static SERIALS: AtomicU64 = AtomicU64::new(0);
        Self { serial: SERIALS.fetch_add(1, SeqCst), state: AtomicU64::new(0) }
    }
}

impl FamilyCaching {
    /// Until the guard is dropped nothing of the family is cached, and what was cached before never counts again.
    pub fn suspend(family: &Arc<ColumnFamily>) -> Suspension {
        family.caching.state.fetch_add(1, SeqCst);
        Suspension(family.clone())
    }

    /// Suspends it for good. RocksDB ignores the writes to a dropped family, and so must the cache.
    pub fn note_dropped(&self) {
        self.state.fetch_or(DROPPED, SeqCst);
    }

    pub fn is_dropped(&self) -> bool {
        self.state.load(SeqCst) & DROPPED != 0
    }

    /// `None` while it is suspended.
    fn state(&self) -> Option<u64> {
        Some(self.state.load(SeqCst)).filter(|state| state.is_multiple_of(ONE_ENDED))
    }
}

#[must_use]
pub struct Suspension(Arc<ColumnFamily>);

impl Drop for Suspension {
    fn drop(&mut self) {
        self.0.caching.state.fetch_add(ONE_ENDED - 1, SeqCst);
    }
}

/// A head that a batch has changed.
#[derive(Clone)]
pub struct ChangedHead {
    pub family: Arc<ColumnFamily>,
    pub head: CachedHead,
    /// Most new rows are not read soon, so they are cached only once they are.
    pub is_new: bool,
}

/// What one row holds in one family, on its way through [`RowCache::read`].
pub struct HeadRead<'a> {
    pub family: &'a ColumnFamily,
    pub head: Option<CachedHead>,
    is_miss: bool,
    /// The family's state when the cache was asked.
    state: Option<u64>,
}

impl<'a> HeadRead<'a> {
    pub fn of(family: &'a ColumnFamily) -> Self {
        Self { family, head: None, is_miss: false, state: None }
    }
}

/// All threads share it. A row's families are in one shard, whose lock makes a write to them atomic.
pub struct RowCache {
    shards: Box<[Mutex<Shard>]>,
    seed: u64,
}

struct Shard {
    /// By [`slot`], each with its family's state. Two heads with one slot push each other out.
    cached: Cache<u64, (u64, CachedHead), HeadWeight, foldhash::fast::FixedState>,
    /// Heads that RocksDB does not have yet, with their slots. They stay until it does.
    unwritten: HashTable<(u64, CachedHead)>,
    version: u64,
    /// Batches that are writing some of this shard's heads straight to RocksDB.
    writers: u32,
}

#[derive(Clone)]
struct HeadWeight;

impl Weighter<u64, (u64, CachedHead)> for HeadWeight {
    fn weight(&self, _: &u64, (_, head): &(u64, CachedHead)) -> u64 {
        // The allocator rounds sizes up by as much as an eighth.
        (head.bytes() + head.bytes() / 8 + HEAD_OVERHEAD_BYTES) as u64
    }
}

fn slot(key_hash: u64, family: &ColumnFamily) -> u64 {
    key_hash ^ family.caching.serial.wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

impl RowCache {
    pub fn new(capacity_bytes: usize) -> Self {
        let count = (capacity_bytes / LEAST_SHARD_BYTES).clamp(1, MOST_SHARDS);
        let shard = |_| {
            let (capacity, lifecycle) = ((capacity_bytes / count) as u64, DefaultLifecycle::default());
            let cached = Cache::with(capacity, HeadWeight, Default::default(), lifecycle);
            Mutex::new(Shard { cached, unwritten: HashTable::new(), version: 0, writers: 0 })
        };
        Self { shards: (0..count).map(shard).collect(), seed: rand::random() }
    }

    pub fn set_capacity(&self, bytes: usize) {
        self.shards.iter().for_each(|shard| shard.lock().cached.set_capacity((bytes / self.shards.len()) as u64));
    }

    pub fn bytes(&self) -> u64 {
        self.shards.iter().map(|shard| shard.lock().cached.weight()).sum()
    }

    fn lock(&self, key: &[u8]) -> (MutexGuard<'_, Shard>, u64) {
        let hash = xxh3_64_with_seed(key, self.seed);
        (self.shards[(hash >> 32) as usize % self.shards.len()].lock(), hash)
    }

    /// Reads the head at `key` in each family, from RocksDB if need be, and caches it if it `fills`. Tells whether the
    /// heads are certain to be of one instant, as a single one always is.
    pub fn read(&self, key: &[u8], reads: &mut [HeadRead<'_>], mode: ReadMode, fills: bool) -> Result<bool> {
        let (shard, hash) = self.lock(key);
        for read in reads.iter_mut() {
            read.state = read.family.caching.state();
            read.head = shard.find(slot(hash, read.family), read.family, read.state, key).cloned();
            read.is_miss = read.head.is_none();
        }
        let version = (shard.writers == 0).then_some(shard.version);
        drop(shard);

        let view = ReadView { snapshot: None, mode };
        for HeadRead { family, head, .. } in reads.iter_mut().filter(|read| read.is_miss) {
            let get = || view.get(family, key);
            let value = if fills { family.counting_bloom_checks(get) } else { get() }?;
            *head = value.map(|value| CachedHead::new(family, key, Some(&value)));
        }
        let is_single = reads.len() == 1;
        if reads.iter().all(|read| !read.is_miss) || (is_single && !(fills && reads[0].head.is_some())) {
            return Ok(true);
        }

        let (mut shard, _) = self.lock(key);
        let is_unchanged = |read: &HeadRead<'_>| read.state.is_some() && read.state == read.family.caching.state();
        if version != Some(shard.version) || !reads.iter().all(is_unchanged) {
            return Ok(is_single);
        }
        for read in reads.iter().filter(|read| fills && read.is_miss) {
            if let Some((state, head)) = read.state.zip(read.head.clone()) {
                shard.cached.insert(slot(hash, read.family), (state, head));
            }
        }
        Ok(true)
    }

    /// For the batch that has the row, which no write can overtake. After a miss, RocksDB has the latest head.
    pub fn find(&self, family: &ColumnFamily, key: &[u8]) -> Option<CachedHead> {
        let (shard, hash) = self.lock(key);
        shard.find(slot(hash, family), family, family.caching.state(), key).cloned()
    }

    /// Shows readers heads that RocksDB does not have, until [`Self::forget_written`]. Those of one row must be
    /// neighbours.
    pub fn put_unwritten(&self, changes: &[ChangedHead]) {
        for row in changes.chunk_by(|left, right| left.head.key() == right.head.key()) {
            let (mut shard, hash) = self.lock(row[0].head.key());
            for change in row {
                let slot = slot(hash, &change.family);
                let is_same = |(_, head): &(u64, CachedHead)| head.is(&change.family, change.head.key());
                shard.unwritten.entry(slot, is_same, |(slot, _)| *slot).insert((slot, change.head.clone()));
                shard.replace(slot, change, false);
            }
        }
    }

    /// RocksDB has these heads now. Later ones of the same rows stay.
    pub fn forget_written(&self, changes: &[ChangedHead]) {
        for change in changes {
            let (mut shard, hash) = self.lock(change.head.key());
            let is_same = |(_, head): &(u64, CachedHead)| head.is_clone_of(&change.head);
            if let Ok(entry) = shard.unwritten.find_entry(slot(hash, &change.family), is_same) {
                entry.remove();
            }
        }
    }

    /// Has readers of these heads go to RocksDB while `write` puts them there. None of them may be unwritten.
    pub fn write_through(
        &self,
        changes: &[ChangedHead],
        is_bulk: bool,
        write: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        for change in changes {
            let (mut shard, hash) = self.lock(change.head.key());
            (shard.writers, shard.version) = (shard.writers + 1, shard.version + 1);
            if let Some(mut cached) = shard.cached.peek_mut(&slot(hash, &change.family)) {
                cached.0 = OUTDATED;
            }
        }
        let written = write();
        for change in changes {
            let (mut shard, hash) = self.lock(change.head.key());
            shard.writers -= 1;
            if written.is_ok() {
                shard.replace(slot(hash, &change.family), change, is_bulk);
            }
        }
        written
    }
}

impl Shard {
    fn find(&self, slot: u64, family: &ColumnFamily, state: Option<u64>, key: &[u8]) -> Option<&CachedHead> {
        // A look into a table is mostly a miss in the processor's cache, even if the table is empty.
        let unwritten = Some(&self.unwritten).filter(|table| !table.is_empty());
        let unwritten = unwritten.and_then(|table| table.find(slot, |(_, head)| head.is(family, key)));
        let cached = |state| self.cached.get(&slot).filter(|(own, head)| *own == state && head.is(family, key));
        unwritten.or_else(|| cached(state?)).map(|(_, head)| head)
    }

    fn replace(&mut self, slot: u64, change: &ChangedHead, is_bulk: bool) {
        self.version += 1;
        let is_passed_over = || is_bulk && !rand::random_ratio(1, BULK_ADMISSION) && !self.cached.contains_key(&slot);
        match change.family.caching.state().filter(|_| !change.is_new && change.head.value().is_some()) {
            Some(_) if is_passed_over() => {}
            // A head that is too heavy for the cache takes the earlier one out all the same.
            Some(state) => self.cached.insert(slot, (state, change.head.clone())),
            None => drop(self.cached.remove(&slot)),
        }
    }
}
