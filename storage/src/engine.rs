//! The open RocksDB, and owned forms of the handles that borrow from it.

mod garbage;
mod listener;

pub use garbage::{GarbageStats, Removed};
pub use listener::CompactionListener;

use crate::error;
use crate::fork::FamilyCaptures;
use crate::row_cache::FamilyCaching;
use crate::store::FamilyHolding;
use crate::tuning::FileOptions;
use parking_lot::Mutex;
pub use rangebase_durability::Db;
use rangebase_system::fault::{Fault, Kind, Result};
use rocksdb::{
    AsColumnFamilyRef, AsRawPtr, BottommostLevelCompaction, BoundColumnFamily, DBPinnableSlice,
    DBRawIteratorWithThreadMode, PerfContext, PerfMetric, PerfStatsLevel, ReadOptions, ReadTier,
    SnapshotWithThreadMode, WriteBatch, WriteOptions,
};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

pub type RawIterator<'a> = DBRawIteratorWithThreadMode<'a, Db>;

thread_local! {
    static COUNTERS: PerfContext = {
        rocksdb::perf::set_perf_stats(PerfStatsLevel::EnableCount);
        PerfContext::default()
    };
}

/// The tombstones that this thread's iterators have crossed so far.
pub fn tombstones_crossed() -> u64 {
    COUNTERS.with(|counters| counters.metric(PerfMetric::InternalDeleteSkippedCount))
}

/// The blocks that this thread has read from files so far.
pub fn blocks_read() -> u64 {
    COUNTERS.with(|counters| counters.metric(PerfMetric::BlockReadCount))
}

/// The open database, with options that are built once. All threads share it, and every handle keeps it open.
pub struct Engine {
    pub db: Db,
    pub compactions: Arc<CompactionListener>,
    latest: ReadOptions,
    latest_in_memory: ReadOptions,
    write_options: WriteOptions,
}

impl Engine {
    pub fn new(db: Db, compactions: Arc<CompactionListener>) -> Self {
        let mut write_options = WriteOptions::default();
        // A region may still write to a family that was just dropped.
        write_options.set_ignore_missing_column_families(true);
        // Never `memtable_insert_hint_per_batch`: RocksDB shares a hint between a memtable's list of keys and its list
        // of range tombstones, so a batch with both may lose a write.
        Self {
            db,
            compactions,
            latest: ReadMode::Full.options(None),
            latest_in_memory: ReadMode::Quick.options(None),
            write_options,
        }
    }

    /// Ends the running manual compactions, and refuses new ones until they are allowed again.
    pub fn cancel_manual_compactions(&self) {
        // SAFETY: the database is open for as long as `self` lives.
        unsafe { librocksdb_sys::rocksdb_disable_manual_compaction(self.db.as_raw_ptr()) }
    }

    /// Call it once for each [`Self::cancel_manual_compactions`], as RocksDB counts them.
    pub fn allow_manual_compactions(&self) {
        // SAFETY: as above.
        unsafe { librocksdb_sys::rocksdb_enable_manual_compaction(self.db.as_raw_ptr()) }
    }

    /// Waits for the deletions of replaced files that are under way, and then makes those that have yet to begin, except
    /// of files that are newer than a running flush or compaction. RocksDB does both only when it lists its logs.
    pub fn finish_purges(&self) {
        let mut failure = std::ptr::null_mut();
        // SAFETY: the database is open. The list and the message are ours, and either may be null.
        unsafe {
            let logs = librocksdb_sys::rocksdb_get_sorted_wal_files(self.db.as_raw_ptr(), &raw mut failure);
            librocksdb_sys::rocksdb_wal_files_destroy(logs);
            // Only the listing can fail, and the rest is done all the same.
            rangebase_durability::take_message(failure);
        }
    }

    /// A write reads nothing, so whatever fails it has stopped the whole store. Such a failure is never reported as
    /// corruption, which would blame the rows written.
    pub fn write(&self, batch: WriteBatch) -> Result<()> {
        self.db.write_opt(batch, &self.write_options).map_err(|cause| match error::engine(cause) {
            error if error.is_corruption() => Fault::new(Kind::Other, error.message),
            error => error,
        })
    }
}

/// A RocksDB snapshot of the whole store, as opposed to a Raft snapshot. Any thread may hold a clone. Compactions keep
/// what it can read until the last clone is dropped.
#[derive(Clone)]
pub struct StoreSnapshot(Arc<OwnedSnapshot>);

struct OwnedSnapshot {
    raw: SnapshotWithThreadMode<'static, Db>,
    _engine: Arc<Engine>,
}

impl StoreSnapshot {
    pub(crate) fn new(engine: &Arc<Engine>) -> Self {
        // SAFETY: the `Arc` keeps the database in place, and as the later field it is dropped after the snapshot.
        let db: &'static Db = unsafe { &*std::ptr::from_ref(&engine.db) };
        Self(Arc::new(OwnedSnapshot { raw: db.snapshot(), _engine: engine.clone() }))
    }

    /// The number of the last write that it shows.
    pub(crate) fn sequence(&self) -> u64 {
        self.0.raw.sequence_number()
    }
}

/// The RocksDB column family that holds one family of one table, for all its regions on this server. All threads share
/// it.
pub struct ColumnFamily {
    handle: Arc<BoundColumnFamily<'static>>,
    engine: Arc<Engine>,
    pub table_id: u64,
    pub id: u64,
    /// The schema version that asked for the file options in force, and those options.
    pub layout: Mutex<(u64, FileOptions)>,
    memtable_filter_bytes: u64,
    pub garbage: GarbageStats,
    pub caching: FamilyCaching,
    pub holding: FamilyHolding,
    pub captures: FamilyCaptures,
    /// See [`Self::is_damaged`].
    pub damaged: AtomicBool,
    pub bloom_useful: AtomicU64,
    pub bloom_passed: AtomicU64,
}

impl ColumnFamily {
    pub fn name(table_id: u64, family_id: u64) -> String {
        format!("{table_id}.{family_id}")
    }

    pub fn ids(name: &str) -> Option<(u64, u64)> {
        let (table_id, family_id) = name.split_once('.')?;
        Some((table_id.parse().ok()?, family_id.parse().ok()?))
    }

    pub fn find(engine: &Arc<Engine>, ids: (u64, u64), layout: FileOptions, filter_bytes: u64) -> Result<Arc<Self>> {
        // SAFETY: as for a snapshot; `handle` is lent only for the life of `self`.
        let db: &'static Db = unsafe { &*std::ptr::from_ref(&engine.db) };
        Ok(Arc::new(Self {
            handle: db.cf_handle(&Self::name(ids.0, ids.1)).ok_or_else(|| error::corrupt("list of families"))?,
            engine: engine.clone(),
            table_id: ids.0,
            id: ids.1,
            layout: Mutex::new((0, layout)),
            memtable_filter_bytes: filter_bytes,
            garbage: GarbageStats::default(),
            caching: FamilyCaching::default(),
            holding: FamilyHolding::default(),
            captures: FamilyCaptures::default(),
            damaged: AtomicBool::new(false),
            bloom_useful: AtomicU64::new(0),
            bloom_passed: AtomicU64::new(0),
        }))
    }

    pub fn handle(&self) -> &Arc<BoundColumnFamily<'_>> {
        &self.handle
    }

    pub fn db(&self) -> &Db {
        &self.engine.db
    }

    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// Whether the family's table has unreadable cells on this server. It is not compacted until they are gone.
    pub fn is_damaged(&self) -> bool {
        self.damaged.load(Relaxed)
    }

    pub fn property(&self, name: &str) -> u64 {
        self.db().property_int_value_cf(self.handle(), name).ok().flatten().unwrap_or(0)
    }

    pub fn file_bytes(&self) -> u64 {
        self.property("rocksdb.live-sst-files-size") + self.property("rocksdb.live-blob-file-size")
    }

    pub fn memtable_bytes(&self) -> u64 {
        self.property("rocksdb.cur-size-all-mem-tables").saturating_sub(self.memtable_filter_bytes)
    }

    pub fn flush(&self) -> Result<()> {
        self.db().flush_cf(self.handle()).map_err(error::engine)
    }

    /// Compacts from one key to another, or everything, and moves the live values out of the oldest `blob_share` of
    /// the blob files. The binding could set that share only for the whole family, whose other compactions would
    /// then move values too.
    pub fn compact_range(&self, keys: Option<(&[u8], &[u8])>, blob_share: f64) {
        use librocksdb_sys as ffi;
        const FORCE_BLOB_COLLECTION: i32 = 0;
        let raw = |key: Option<&[u8]>| key.map_or((std::ptr::null(), 0), |key| (key.as_ptr().cast(), key.len()));
        let ((low, low_length), (high, high_length)) = (raw(keys.map(|keys| keys.0)), raw(keys.map(|keys| keys.1)));
        // SAFETY: the database, the handle and the keys outlive the call, and the options are used nowhere else.
        unsafe {
            let options = ffi::rocksdb_compactoptions_create();
            ffi::rocksdb_compactoptions_set_exclusive_manual_compaction(options, 0);
            // Otherwise a file of tombstones may just be moved to the last level.
            let last_level = BottommostLevelCompaction::ForceOptimized;
            ffi::rocksdb_compactoptions_set_bottommost_level_compaction(options, last_level as u8);
            ffi::rocksdb_compactoptions_set_blob_garbage_collection_policy(options, FORCE_BLOB_COLLECTION);
            ffi::rocksdb_compactoptions_set_blob_garbage_collection_age_cutoff(options, blob_share);
            let (db, family) = (self.db().as_raw_ptr(), self.handle.inner());
            ffi::rocksdb_compact_range_cf_opt(db, family, options, low, low_length, high, high_length);
            ffi::rocksdb_compactoptions_destroy(options);
        }
    }

    /// RocksDB's latest values, for less work than a get of each. It has no quick mode: told to stay off the disk,
    /// MultiGet still reads data blocks, and may report an uncached key as found, with an empty value.
    pub fn get_many<'k>(
        &self,
        keys: impl IntoIterator<Item = &'k [u8]>,
    ) -> impl Iterator<Item = Result<Option<DBPinnableSlice<'_>>>> {
        let values = self.db().batched_multi_get_cf_opt(self.handle(), keys, false, &self.engine.latest);
        values.into_iter().map(|value| value.map_err(error::engine))
    }

    /// Counts the Bloom filter checks that `read` makes. RocksDB's own totals are for all families together.
    pub fn counting_bloom_checks<T>(&self, read: impl FnOnce() -> T) -> T {
        COUNTERS.with(|counters| {
            let checks = || [PerfMetric::BloomSstMissCount, PerfMetric::BloomSstHitCount].map(|id| counters.metric(id));
            let (before, result, after) = (checks(), read(), checks());
            for (total, added) in
                [(&self.bloom_useful, after[0] - before[0]), (&self.bloom_passed, after[1] - before[1])]
            {
                if added > 0 {
                    total.fetch_add(added, Relaxed);
                }
            }
            result
        })
    }
}

/// How a read may use RocksDB: the disk, the block cache, and skipping tombstones.
#[derive(Clone, Copy, PartialEq)]
pub enum ReadMode {
    /// Gives up rather than touch the disk or cross many tombstones.
    Quick,
    /// Crosses a run of tombstones in bounded steps.
    Paged,
    Full,
    /// As `Paged`, and leaves the block cache as it is.
    Background,
}

impl ReadMode {
    /// The tombstones that one step of an iterator may cross, with zero for any number.
    pub fn skip_limit(self) -> u64 {
        match self {
            Self::Quick => 500,
            Self::Paged | Self::Background => 20_000,
            Self::Full => 0,
        }
    }

    fn options(self, snapshot: Option<&StoreSnapshot>) -> ReadOptions {
        let mut options = ReadOptions::default();
        if let Some(snapshot) = snapshot {
            options.set_snapshot(&snapshot.0.raw);
        }
        match self {
            Self::Quick => options.set_read_tier(ReadTier::BlockCache),
            Self::Background => options.fill_cache(false),
            Self::Paged | Self::Full => {}
        }
        options
    }
}

/// The state that a read sees: a store snapshot's, or else RocksDB's latest at each call. That may lack the heads of
/// packed rows, which the row cache has.
#[derive(Clone, Copy)]
pub struct ReadView<'a> {
    pub snapshot: Option<&'a StoreSnapshot>,
    pub mode: ReadMode,
}

impl<'a> ReadView<'a> {
    pub const LATEST: ReadView<'static> = ReadView { snapshot: None, mode: ReadMode::Full };

    pub fn of(snapshot: &'a StoreSnapshot, mode: ReadMode) -> Self {
        Self { snapshot: Some(snapshot), mode }
    }

    pub fn get(self, family: &'a ColumnFamily, key: &[u8]) -> Result<Option<DBPinnableSlice<'a>>> {
        let get = |options| family.db().get_pinned_cf_opt(family.handle(), key, options).map_err(error::engine);
        match (self.snapshot, self.mode) {
            (None, ReadMode::Full) => get(&family.engine.latest),
            (None, ReadMode::Quick) => get(&family.engine.latest_in_memory),
            (snapshot, mode) => get(&mode.options(snapshot)),
        }
    }

    pub fn iterator(self, family: &'a ColumnFamily, low: &[u8], high: &[u8], skip_limit: u64) -> RawIterator<'a> {
        let mut options = self.mode.options(self.snapshot);
        options.set_iterate_lower_bound(low);
        options.set_iterate_upper_bound(high);
        options.set_max_skippable_internal_keys(skip_limit);
        family.db().raw_iterator_cf_opt(family.handle(), options)
    }
}
