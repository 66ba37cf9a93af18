//! Gives disk space back. RocksDB compacts when new writes push it to, so an idle table would keep its garbage.

use crate::engine::ColumnFamily;
use crate::tuning::BLOB_AGE_CUTOFF;
use crate::{Store, error};
use parking_lot::Mutex;
use rangebase_proto::Result;
use rocksdb::{BottommostLevelCompaction, CompactOptions, WriteBatch};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// In the default column family: a cleared range that awaits compaction. The key goes on with the table id, the
/// family id and a serial number; the value is the length of the first bound, and both bounds.
const CLEARED: u8 = b'c';
/// A family with no write for this long is idle.
const IDLE: Duration = Duration::from_secs(5);
/// Garbage is compacted away once it is one part in so many of a family's size.
const BUSY_SHARE: u64 = 3;
const IDLE_SHARE: u64 = 20;
/// A busy family waits for this much, and an idle store keeps a write-ahead log of this size.
const WORTHWHILE_BYTES: u64 = 4 << 20;
/// After compacting, rest this many times as long.
const REST_FACTOR: u32 = 3;

/// What deletes have left in one family since it was last compacted.
#[derive(Default)]
pub struct Garbage {
    writes: AtomicU64,
    removed: Mutex<Option<Removed>>,
    /// `writes` as last seen by `reclaim`, and since when.
    seen: Mutex<Option<(u64, Instant)>>,
}

struct Removed {
    bytes: u64,
    low: Vec<u8>,
    high: Vec<u8>,
}

impl Garbage {
    pub fn note_write(&self) {
        self.writes.fetch_add(1, Relaxed);
    }

    pub fn note_removed(&self, bytes: u64, low: &[u8], high: &[u8]) {
        let mut removed = self.removed.lock();
        let removed = removed.get_or_insert_with(|| Removed { bytes: 0, low: low.to_vec(), high: high.to_vec() });
        removed.bytes += bytes;
        if low < &removed.low[..] {
            removed.low = low.to_vec();
        }
        if high > &removed.high[..] {
            removed.high = high.to_vec();
        }
    }

    fn is_idle(&self) -> bool {
        let (writes, mut seen) = (self.writes.load(Relaxed), self.seen.lock());
        let since = seen.filter(|seen| seen.0 == writes).map_or_else(Instant::now, |seen| seen.1);
        *seen = Some((writes, since));
        since.elapsed() >= IDLE
    }
}

#[derive(Default)]
pub struct Reclaimer {
    /// Held while compacting.
    rest_until: Mutex<Option<Instant>>,
    logged_bytes: AtomicU64,
    cleared_serial: AtomicU64,
    stopped: AtomicBool,
}

impl Reclaimer {
    pub fn note_logged(&self, bytes: usize) {
        self.logged_bytes.fetch_add(bytes as u64, Relaxed);
    }

    pub fn release_log_soon(&self) {
        self.logged_bytes.fetch_add(WORTHWHILE_BYTES, Relaxed);
    }

    pub fn stop(&self) {
        self.stopped.store(true, Relaxed);
    }

    /// Adds a range tombstone to `batch`, with a record that outlives a restart: nothing else tells how much it hides.
    pub fn clear(&self, batch: &mut WriteBatch, family: &ColumnFamily, low: &[u8], high: &[u8]) {
        batch.delete_range_cf(family.handle(), low, high);
        let ids = [family.table_id, family.id, self.cleared_serial.fetch_add(1, Relaxed)].map(u64::to_be_bytes);
        batch.put([&[CLEARED], ids.as_flattened()].concat(), [&(low.len() as u64).to_be_bytes(), low, high].concat());
    }
}

struct Cleared {
    key: Vec<u8>,
    family: (u64, u64),
    serial: u64,
    low: Vec<u8>,
    high: Vec<u8>,
}

impl Cleared {
    fn decode(key: &[u8], value: &[u8]) -> Option<Self> {
        let ([table_id, family_id, serial], []) = key.as_chunks() else { return None };
        let (length, bounds) = value.split_first_chunk()?;
        let (low, high) = bounds.split_at_checked(u64::from_be_bytes(*length) as usize)?;
        Some(Self {
            key: [&[CLEARED], key].concat(),
            family: (u64::from_be_bytes(*table_id), u64::from_be_bytes(*family_id)),
            serial: u64::from_be_bytes(*serial),
            low: low.to_vec(),
            high: high.to_vec(),
        })
    }
}

impl Store {
    /// Compacts where deletes, sweeps and cleared ranges left garbage, and flushes an idle store so that its
    /// write-ahead log can go. Call it every few seconds; it takes at most a quarter of the time.
    pub fn reclaim(&self) -> Result<()> {
        let reclaimer = &self.0.reclaimer;
        let Some(mut rest_until) = reclaimer.rest_until.try_lock() else { return Ok(()) };
        let started = Instant::now();
        if rest_until.is_some_and(|until| started < until) {
            return Ok(());
        }
        let result = self.reclaim_now();
        *rest_until = Some(Instant::now() + started.elapsed() * REST_FACTOR);
        if reclaimer.stopped.load(Relaxed) { Ok(()) } else { result }
    }

    fn reclaim_now(&self) -> Result<()> {
        let mut cleared = self.cleared_ranges()?;
        cleared.sort_by(|left, right| left.low.cmp(&right.low));
        let mut all_idle = true;
        let mut due = Vec::new();
        for family in self.all_families() {
            let idle = family.garbage.is_idle();
            all_idle &= idle;
            let own = cleared.iter().filter(|range| range.family == (family.table_id, family.id));
            let mut ranges: Vec<_> = own.map(|range| (range.low.clone(), range.high.clone())).collect();
            // Each compaction rewrites the files at its edges, so many small ones cost more than one over them all.
            if ranges.len() > 8 {
                let high = ranges.iter().map(|range| &range.1).max().cloned().unwrap_or_default();
                ranges = vec![(ranges.swap_remove(0).0, high)];
            }
            let removed = family.garbage.removed.lock().take_if(|removed| is_due(&family, removed.bytes, idle));
            ranges.extend(removed.map(|removed| (removed.low, removed.high)));
            due.push((family, ranges));
        }
        let log_is_large = self.0.reclaimer.logged_bytes.load(Relaxed) >= WORTHWHILE_BYTES;
        if (all_idle && log_is_large) || due.iter().any(|(_, ranges)| !ranges.is_empty()) {
            self.flush_all()?;
        }
        for (family, ranges) in &due {
            for (low, high) in ranges {
                self.unless_dropped(family, self.compact(family, Some(low), Some(high)))?;
            }
            let blob_garbage = family.property("rocksdb.live-blob-file-garbage-size");
            if blob_garbage * BUSY_SHARE > family.property("rocksdb.live-blob-file-size") + sstable_bytes(family) {
                self.unless_dropped(family, self.rewrite_files(family))?;
            }
        }
        if cleared.is_empty() || self.0.reclaimer.stopped.load(Relaxed) {
            return Ok(());
        }
        let mut done = WriteBatch::default();
        cleared.iter().for_each(|range| done.delete(&range.key));
        self.0.engine.write(done)
    }

    /// A write-ahead log file goes only when every family that wrote to it has flushed.
    pub(crate) fn flush_all(&self) -> Result<()> {
        self.0.reclaimer.logged_bytes.store(0, Relaxed);
        self.all_families().iter().try_for_each(|family| self.unless_dropped(family, family.flush()))?;
        self.db().flush().map_err(error::engine)
    }

    pub(crate) fn rewrite(&self, family: &ColumnFamily) -> Result<()> {
        let _alone = self.0.reclaimer.rest_until.lock();
        family.garbage.removed.lock().take();
        self.rewrite_files(family)
    }

    /// Compacts everything, and moves the live values out of every blob file.
    fn rewrite_files(&self, family: &ColumnFamily) -> Result<()> {
        if family.property("rocksdb.live-blob-file-size") == 0 {
            return self.compact(family, None, None);
        }
        let set_cutoff = |cutoff: f64| {
            let setting = [("blob_garbage_collection_age_cutoff", &*cutoff.to_string())];
            self.db().set_options_cf(family.handle(), &setting).map_err(error::engine)
        };
        set_cutoff(1.0)?;
        self.compact(family, None, None).and(set_cutoff(BLOB_AGE_CUTOFF))
    }

    fn compact(&self, family: &ColumnFamily, low: Option<&[u8]>, high: Option<&[u8]>) -> Result<()> {
        let mut options = CompactOptions::default();
        options.set_exclusive_manual_compaction(false);
        // Otherwise a file of tombstones may just be moved to the last level.
        options.set_bottommost_level_compaction(BottommostLevelCompaction::ForceOptimized);
        self.db().compact_range_cf_opt(family.handle(), low, high, &options);
        // RocksDB's C interface drops a compaction's status. A failure stops the store, which the next write reports.
        self.0.engine.write(WriteBatch::default())
    }

    fn cleared_ranges(&self) -> Result<Vec<Cleared>> {
        let decode = |(key, value): &(bytes::Bytes, bytes::Bytes)| Cleared::decode(key, value);
        let records = self.records(CLEARED, &[])?;
        records.iter().map(|record| decode(record).ok_or_else(|| error::corrupt("record of a cleared range"))).collect()
    }

    /// After a restart, judges the garbage from the tombstones in each file.
    pub(crate) fn recall_garbage(&self) -> Result<()> {
        let serial = self.cleared_ranges()?.iter().map(|range| range.serial + 1).max().unwrap_or(0);
        self.0.reclaimer.cleared_serial.store(serial, Relaxed);
        let files = self.db().live_files().map_err(error::engine)?;
        for family in self.all_families() {
            let name = ColumnFamily::name(family.table_id, family.id);
            let own = || files.iter().filter(|file| file.column_family_name == name);
            let values: u64 = own().map(|file| file.num_entries.saturating_sub(file.num_deletions)).sum();
            let bytes_per_value = size(&family) / values.max(1) + 1;
            for file in own().filter(|file| file.num_deletions > 0) {
                if let (Some(low), Some(high)) = (&file.start_key, &file.end_key) {
                    family.garbage.note_removed(file.num_deletions * bytes_per_value, low, high);
                }
            }
        }
        Ok(())
    }
}

fn is_due(family: &ColumnFamily, garbage: u64, idle: bool) -> bool {
    if idle { garbage * IDLE_SHARE >= size(family) } else { garbage >= WORTHWHILE_BYTES.max(size(family) / BUSY_SHARE) }
}

fn sstable_bytes(family: &ColumnFamily) -> u64 {
    family.property("rocksdb.live-sst-files-size")
}

fn size(family: &ColumnFamily) -> u64 {
    sstable_bytes(family) + family.property("rocksdb.live-blob-file-size") + family.memtable_bytes()
}
