//! RocksDB's options. `docs/architecture.md` gives the reasons that do not fit here.

use crate::error;
use parking_lot::Mutex;
use rangebase_proto::{Compression, FamilySchema};
use rangebase_system::fault::Result;
use rocksdb::statistics::StatsLevel;
use rocksdb::{BlockBasedOptions, Cache, DBCompressionType, DBRecoveryMode, LogLevel, Options, WriteBufferManager};

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

/// Values from this size on go to blob files, which compaction does not rewrite.
pub const BLOB_BYTES: usize = 64 * KIB;
/// With ten bits, three overlapping files let 3% of absent rows through.
const BLOOM_BITS: f64 = 16.0;
/// A memtable's own Bloom filter spares most reads a walk down its skip list. It takes this share of a full memtable
/// even while that is empty, so only a server's first few families get one.
const MEMTABLE_FILTER_SHARE: f64 = 0.01;
const FAMILIES_WITH_MEMTABLE_FILTER: usize = 16;
/// What RocksDB allocates for an empty family, outside any budget.
const FAMILY_BYTES: usize = 64 * KIB;

/// Reads slow down with every range tombstone in the memtable.
const MEMTABLE_RANGE_DELETIONS: usize = 256;
const BLOCK_BYTES: usize = 8 * KIB;
/// The blocks of a file that a compaction has replaced leave the cache at once, or they would push live ones out. At
/// this setting RocksDB stops looking for them when about one in twenty is there. See `store/dropped.rs` for a trap.
const UNCACHING: u32 = 300;

/// RocksDB delays the writes to all families when one has so many level-0 files. `Store::write_limits` stops that one
/// table far sooner. The distance lets a family whose compactions were held catch up without stalling the others.
pub const STALLING_LEVEL0_FILES: u64 = 1024;
/// As [`STALLING_LEVEL0_FILES`], for the memtables that wait for their flush.
pub const STALLING_MEMTABLES: u64 = 7;
/// As [`STALLING_LEVEL0_FILES`], for RocksDB's estimate of the bytes that compactions have yet to rewrite.
pub const STALLING_COMPACTION_DEBT: u64 = 64 << 30;
/// Level 0 is compacted when it has so many files.
pub const LEVEL0_TRIGGER: u64 = 4;

/// Flushes and compactions that may run at once.
pub fn background_jobs() -> i32 {
    rangebase_system::threads::cores().clamp(2, 8) as i32
}

/// Bytes in use. They do not overlap.
#[derive(Clone, Copy, Debug)]
pub struct MemoryUse {
    pub row_cache: u64,
    /// Data blocks, indexes and Bloom filters.
    pub block_cache: u64,
    /// Includes those that are being flushed, or that a reader still holds.
    pub memtables: u64,
}

/// Upper bounds, in bytes, that keep RocksDB's files and compactions within the disk reserve.
#[derive(Clone, Copy)]
pub struct SizeLimits {
    /// The reserve that the other fields are shares of.
    pub reserve: u64,
    /// One SSTable or blob file.
    pub file: u64,
    /// Four flushed memtables are compacted with all of the base level, which makes three quarters of the reserve.
    memtable: u64,
    base_level: u64,
    /// The input of a compaction below the base level.
    pub compaction: u64,
    /// The WAL, and so all that is yet to be flushed.
    wal: u64,
}

impl SizeLimits {
    /// A reserve that is tiny for its disk counts as larger, or the disk would hold too many files.
    pub fn new(reserve_bytes: u64, disk_bytes: u64) -> Self {
        let reserve = reserve_bytes.max((disk_bytes / 256).clamp(64 << 20, 1 << 30));
        let file = (reserve / 16).min(64 << 20);
        let compaction = (reserve / 8 * 3).min(25 * file);
        Self { reserve, file, memtable: reserve / 8, base_level: reserve / 4, compaction, wal: reserve / 2 }
    }
}

/// Divides the store's memory, and builds RocksDB's options from that and the size limits. All threads share it.
pub struct Tuning {
    /// Blocks, indexes and Bloom filters. Memtables are charged to it too.
    cache: Cache,
    memtables: WriteBufferManager,
    cache_budget: usize,
    memtable_budget: usize,
    row_cache_budget: usize,
    sizes: SizeLimits,
    footprint: Mutex<Footprint>,
}

impl Tuning {
    pub fn new(budget: u64, sizes: SizeLimits) -> Self {
        let budget = (budget as usize).max(8 * MIB);
        // A fifth is left for compactions, iterators and the allocator's slack.
        let row_cache_budget = budget / 4;
        let cache_budget = budget / 5 * 4 - row_cache_budget;
        let cache = Cache::new_hyper_clock_cache(cache_budget, 0);
        let memtable_budget = budget / 4;
        let memtables = WriteBufferManager::new_write_buffer_manager_with_cache(memtable_budget, false, cache.clone());
        let footprint = Mutex::new(Footprint::Cached);
        Self { cache, memtables, cache_budget, memtable_budget, row_cache_budget, sizes, footprint }
    }

    /// Takes what RocksDB needs for so many families out of the block cache, as long as that keeps room for the
    /// memtables, and the rest out of the row cache. Returns what is left for that.
    pub fn reserve_for_families(&self, families: usize) -> usize {
        let needed = families * FAMILY_BYTES;
        let capacity = self.cache_budget.saturating_sub(needed).max(self.memtable_budget / 4 * 5);
        self.cache.clone().set_capacity(capacity);
        (self.row_cache_budget + self.cache_budget - capacity).saturating_sub(needed).min(self.row_cache_budget)
    }

    pub fn database_options(&self) -> Options {
        let mut options = Options::default();
        options.create_if_missing(true);
        options.set_write_buffer_manager(&self.memtables);
        // The Raft log makes writes durable. The WAL only keeps the families consistent with each other.
        options.set_manual_wal_flush(true);
        // Torn writes are truncated before RocksDB opens.
        options.set_wal_recovery_mode(DBRecoveryMode::AbsoluteConsistency);
        options.set_max_total_wal_size((self.memtable_budget as u64 * 2).min(1 << 30).min(self.sizes.wal));
        // Each new file would at once take the most that it could grow to, however little is free.
        // SAFETY: the options outlive the call.
        unsafe { librocksdb_sys::rocksdb_options_set_allow_fallocate(rocksdb::AsRawPtr::as_raw_ptr(&options), 0) };
        options.set_max_background_jobs(background_jobs());
        options.set_bytes_per_sync(MIB as u64);
        options.set_avoid_unnecessary_blocking_io(true);
        options.set_manifest_preallocation_size(64 * KIB);
        options.set_log_level(LogLevel::Warn);
        options.set_max_log_file_size(4 * MIB);
        options.set_keep_log_file_num(2);
        options.set_stats_dump_period_sec(0);
        options.enable_statistics();
        options.set_statistics_level(StatsLevel::ExceptHistogramOrTimers);
        options
    }

    /// The footprint of so many bytes of SSTables, if it is not the one in force.
    pub fn new_footprint(&self, file_bytes: u64) -> Option<Footprint> {
        let now = *self.footprint.lock();
        Some(now.after(file_bytes, self.cache_budget as u64)).filter(|next| *next != now)
    }

    /// Sets the footprint for the families that are opened from now on.
    pub fn set_footprint(&self, footprint: Footprint) {
        *self.footprint.lock() = footprint;
    }

    /// What RocksDB uses, which leaves out the row cache.
    pub fn in_use(&self) -> MemoryUse {
        let memtables = self.memtables.get_usage() as u64;
        MemoryUse { row_cache: 0, block_cache: (self.cache.get_usage() as u64).saturating_sub(memtables), memtables }
    }

    /// The bytes for all memtables together. RocksDB flushes to stay within them, but makes no writer wait.
    pub fn memtable_budget(&self) -> u64 {
        self.memtable_budget as u64
    }

    pub fn memtable_bytes(&self) -> usize {
        (self.memtable_budget / 3).clamp(MIB, 128 * MIB).min(self.sizes.memtable as usize)
    }

    pub fn base_level_bytes(&self) -> u64 {
        (self.memtable_bytes() as u64 * 4).max(256 * MIB as u64).min(self.sizes.base_level)
    }

    /// The size of the memtable's filter for a family that is opened as one of so many. It may be zero.
    pub fn memtable_filter_bytes(&self, families: usize) -> u64 {
        let share = if families <= FAMILIES_WITH_MEMTABLE_FILTER { MEMTABLE_FILTER_SHARE } else { 0.0 };
        (self.memtable_bytes() as f64 * share) as u64
    }

    /// The same for the meta records. Each increment from an HBase client asks for one that is almost never there.
    pub fn record_filter_bytes(&self) -> u64 {
        self.memtable_filter_bytes(1)
    }

    /// There is no prefix extractor: with one, a scan can miss cells in silence.
    pub fn family_options(&self, layout: FileOptions, memtable_filter_bytes: u64) -> Result<Options> {
        let mut options = Options::default();
        let mut blocks = BlockBasedOptions::default();
        blocks.set_block_cache(&self.cache);
        blocks.set_block_size(BLOCK_BYTES);
        blocks.set_cache_index_and_filter_blocks(true);
        blocks.set_pin_l0_filter_and_index_blocks_in_cache(true);
        if layout.bloom {
            blocks.set_bloom_filter(BLOOM_BITS, false);
        }
        options.set_block_based_table_factory(&blocks);
        options.set_compression_type(layout.codec().0);
        options.set_blob_compression_type(layout.codec().0);

        let memtable = self.memtable_bytes();
        options.set_write_buffer_size(memtable);
        options.set_memtable_whole_key_filtering(true);
        options.set_memtable_prefix_bloom_ratio(memtable_filter_bytes as f64 / memtable as f64);
        options.set_max_write_buffer_number(STALLING_MEMTABLES as i32 + 1);
        // A growing memtable pushes blocks out of the cache. In pieces of their size it reuses their memory.
        options.set_arena_block_size(BLOCK_BYTES);
        options.set_max_bytes_for_level_base(self.base_level_bytes());
        options.set_target_file_size_base(self.sizes.file);
        options.set_max_compaction_bytes(self.sizes.compaction);
        options.set_level_zero_file_num_compaction_trigger(LEVEL0_TRIGGER as i32);
        options.set_level_zero_slowdown_writes_trigger(STALLING_LEVEL0_FILES as i32);
        options.set_level_zero_stop_writes_trigger(2 * STALLING_LEVEL0_FILES as i32);
        options.set_soft_pending_compaction_bytes_limit(STALLING_COMPACTION_DEBT as usize);
        options.set_max_sequential_skip_in_iterations(2);

        options.set_enable_blob_files(true);
        options.set_min_blob_size(BLOB_BYTES as u64);
        options.set_blob_file_size(self.sizes.file);
        options.set_enable_blob_gc(true);
        // Only `reclaim` moves values between blob files: RocksDB would move any amount in one compaction.
        options.set_blob_gc_age_cutoff(0.0);
        // The Rust binding lacks these.
        let (name, value) = (Footprint::OPTION, self.footprint.lock().setting());
        let unbound = format!(
            "memtable_max_range_deletions={MEMTABLE_RANGE_DELETIONS};uncache_aggressiveness={UNCACHING};{name}={value}"
        );
        options.get_options_from_string(unbound).map_err(error::engine)
    }
}

/// How large the store's SSTables are beside the block cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Footprint {
    /// The SSTables fit the cache. A miss moves a read to another thread, so new files are put into the cache.
    Cached,
    /// The output of compactions is mostly cold, and would only push other blocks out.
    Large,
    /// Indexes and Bloom filters, up to 3% of the files, would crowd the cache, and a miss would read one whole. They
    /// are therefore cut into blocks, which costs every read two more look-ups.
    Huge,
}

impl Footprint {
    pub const OPTION: &str = "block_based_table_factory";
    const HUGE_FACTOR: u64 = 16;

    /// The next footprint. It falls only at half the size at which it rose, so that it does not flap near a bound.
    fn after(self, file_bytes: u64, cache_bytes: u64) -> Self {
        let of = |bytes| match bytes / cache_bytes {
            0 => Self::Cached,
            1..Self::HUGE_FACTOR => Self::Large,
            _ => Self::Huge,
        };
        self.clamp(of(file_bytes), of(2 * file_bytes))
    }

    /// A file names its own kinds of index and filter, so any setting reads all files.
    pub fn setting(self) -> &'static str {
        match self {
            Self::Cached => {
                "{prepopulate_block_cache=kFlushAndCompaction;index_type=kBinarySearch;partition_filters=false}"
            }
            Self::Large => "{prepopulate_block_cache=kFlushOnly;index_type=kBinarySearch;partition_filters=false}",
            Self::Huge => "{prepopulate_block_cache=kFlushOnly;index_type=kTwoLevelIndexSearch;partition_filters=true}",
        }
    }
}

/// The part of a family's schema that shapes its files.
#[derive(Clone, Copy, PartialEq)]
pub struct FileOptions {
    compression: Compression,
    bloom: bool,
}

impl FileOptions {
    pub const DEFAULT: Self = Self { compression: Compression::Lz4, bloom: true };

    pub fn of(family: &FamilySchema) -> Self {
        Self { compression: family.compression(), bloom: !family.bloom_disabled }
    }

    fn codec(self) -> (DBCompressionType, &'static str) {
        match self.compression {
            Compression::Lz4 => (DBCompressionType::Lz4, "kLZ4Compression"),
            Compression::Uncompressed => (DBCompressionType::None, "kNoCompression"),
            Compression::Zstd => (DBCompressionType::Zstd, "kZSTD"),
        }
    }

    /// These options as `SetOptions` takes them, for a family that is open.
    pub fn settings(self) -> [(&'static str, String); 3] {
        let filter = if self.bloom { format!("bloomfilter:{BLOOM_BITS}") } else { "nullptr".to_owned() };
        [
            ("compression", self.codec().1.to_owned()),
            ("blob_compression_type", self.codec().1.to_owned()),
            ("block_based_table_factory", format!("{{filter_policy={filter}}}")),
        ]
    }
}

#[cfg(test)]
mod tests {
    use super::Footprint::*;
    use super::*;

    #[test]
    fn families_take_from_the_block_cache_and_then_from_the_row_cache() {
        let tuning = Tuning::new(320 << 20, SizeLimits::new(0, 0));
        assert_eq!([0, 1_216, 2_016, 9_000].map(|count| tuning.reserve_for_families(count) / MIB), [80, 80, 30, 0]);
    }

    #[test]
    fn the_footprint_rises_at_once_and_falls_at_half_the_size() {
        assert_eq!(
            [0, 99, 100, 1599, 1600].map(|bytes| Cached.after(bytes, 100)),
            [Cached, Cached, Large, Large, Huge]
        );
        assert_eq!([1600, 800, 799, 50, 49].map(|bytes| Huge.after(bytes, 100)), [Huge, Huge, Large, Large, Cached]);
    }
}
