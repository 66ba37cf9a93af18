//! The log database's keys and records. Numbers in keys are big-endian.
//!
//! | Key | Value |
//! |---|---|
//! | `0` | The format version, one byte |
//! | `1` replica | [`LogState`] |
//! | `2` replica index | [`LogEntry`] |

use crate::wire::LogEntry;
use bytes::Bytes;
use parking_lot::Mutex;
use prost::Message;
use rangebase_durability::{
    Db, Syncer, Tolerance, adapt_to_simulation, kind_of, open_tidily, recover, scrub_logs, verify_sstables,
};
use rangebase_system::fault::{Fault, Kind, Result};
use rocksdb::{DBCompressionType, DBRecoveryMode, Options, ReadOptions, WriteBatch, WriteOptions};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

const LOG_FORMAT: u8 = 1;
const FORMAT_KEY: [u8; 1] = [0];
const STATE: u8 = 1;
const ENTRY: u8 = 2;
/// Fewer entries than this are deleted one by one, since range tombstones slow every read.
const RANGE_DELETE_ENTRIES: u64 = 64;
const OPEN_FILES: i32 = 32;

/// Raft's hard state, and where the log starts.
#[derive(Clone, Copy, PartialEq, Message)]
pub(crate) struct LogState {
    #[prost(uint64, tag = "1")]
    pub term: u64,
    #[prost(uint64, tag = "2")]
    pub vote: u64,
    #[prost(uint64, tag = "3")]
    pub commit: u64,
    /// The last entry that the log no longer holds.
    #[prost(uint64, tag = "4")]
    pub truncated_index: u64,
    #[prost(uint64, tag = "5")]
    pub truncated_term: u64,
}

fn state_key(replica: u64) -> Vec<u8> {
    [&[STATE][..], &replica.to_be_bytes()].concat()
}

fn entry_key(replica: u64, index: u64) -> [u8; 17] {
    let mut key = [ENTRY; 17];
    key[1..9].copy_from_slice(&replica.to_be_bytes());
    key[9..].copy_from_slice(&index.to_be_bytes());
    key
}

pub(crate) fn corrupt(cause: impl std::fmt::Display) -> Fault {
    Fault::corruption(format!("the Raft log is corrupt: {cause}"))
}

fn fault(error: rocksdb::Error) -> Fault {
    match kind_of(error.as_ref()) {
        Kind::Corruption => corrupt(error),
        Kind::DiskFull => Fault::new(Kind::DiskFull, format!("the disk is full: {error}")),
        kind => Fault::new(kind, format!("the Raft log failed: {error}")),
    }
}

/// The RocksDB of all logs. The writer, the readers and the scrub share it, and every method blocks.
pub(crate) struct LogStore {
    db: Db,
    syncer: Mutex<Syncer>,
}

impl LogStore {
    /// Without `create`, a missing log is corruption: its owner may have voted.
    pub(crate) fn open(dir: &Path, memory_bytes: u64, create: bool) -> Result<Self> {
        if !create && !dir.join("CURRENT").exists() {
            return Err(corrupt(format_args!("{} is missing", dir.display())));
        }
        recover(dir, Tolerance::Strict)?;
        let mut options = Options::default();
        options.create_if_missing(create);
        options.set_wal_recovery_mode(DBRecoveryMode::AbsoluteConsistency);
        options.set_max_open_files(OPEN_FILES);
        options.set_write_buffer_size((memory_bytes / 3) as usize);
        options.set_max_write_buffer_number(3);
        // A compaction takes this much of the disk as it starts a file, even if it then writes next to nothing.
        options.set_target_file_size_base((memory_bytes / 3).min(8 << 20));
        // Most entries are truncated before they are flushed, and the rest soon after.
        options.set_compression_type(DBCompressionType::None);
        options.set_keep_log_file_num(2);
        options.set_max_log_file_size(1 << 20);
        options.set_stats_dump_period_sec(0);
        // So a sync waits for a record that another thread is in the middle of, and the synced length never falls
        // inside one.
        options.set_manual_wal_flush(true);
        adapt_to_simulation(&mut options);
        let db = open_tidily(dir, || Db::open(&options, dir).map_err(fault))?;
        let store = Self { syncer: Mutex::new(Syncer::start(dir, &db)?), db };
        match store.db.get(FORMAT_KEY).map_err(fault)?.as_deref() {
            Some([LOG_FORMAT]) => {}
            None if create => {
                store.db.put(FORMAT_KEY, [LOG_FORMAT]).map_err(fault)?;
                store.sync()?;
            }
            None => return Err(corrupt("it has lost its records")),
            Some(other) => {
                let message = format!("the Raft log has format {other:?}, and this release reads format {LOG_FORMAT}");
                return Err(Fault::unknown_format(message));
            }
        }
        Ok(store)
    }

    pub(crate) fn state(&self, replica: u64) -> Result<Option<LogState>> {
        let stored = self.db.get_pinned(state_key(replica)).map_err(fault)?;
        stored.map(|bytes| LogState::decode(&bytes[..]).map_err(corrupt)).transpose()
    }

    pub(crate) fn replicas(&self) -> Result<Vec<u64>> {
        let mut replicas = Vec::new();
        self.scan(&[STATE], &[ENTRY], |key, _| {
            replicas.push(u64::from_be_bytes(key[1..].try_into().map_err(corrupt)?));
            Ok(true)
        })?;
        Ok(replicas)
    }

    /// Visits the stored entries among `indexes` until `visit` returns false.
    pub(crate) fn entries(
        &self,
        replica: u64,
        indexes: Range<u64>,
        mut visit: impl FnMut(LogEntry) -> bool,
    ) -> Result<()> {
        let mut expected = indexes.start..;
        self.scan(&entry_key(replica, indexes.start), &entry_key(replica, indexes.end), |_, value| {
            let entry = LogEntry::decode(Bytes::copy_from_slice(value)).map_err(corrupt)?;
            if expected.next() != Some(entry.index) {
                return Err(corrupt(format_args!("replica {replica} lacks the entry before {}", entry.index)));
            }
            Ok(visit(entry))
        })
    }

    fn scan(&self, from: &[u8], until: &[u8], mut visit: impl FnMut(&[u8], &[u8]) -> Result<bool>) -> Result<()> {
        let mut options = ReadOptions::default();
        options.set_iterate_upper_bound(until);
        options.fill_cache(false);
        let mut records = self.db.raw_iterator_opt(options);
        records.seek(from);
        while let Some((key, value)) = records.item()
            && visit(key, value)?
        {
            records.next();
        }
        records.status().map_err(fault)
    }

    /// Hands the batch to the operating system.
    pub(crate) fn write(&self, batch: LogBatch) -> Result<()> {
        self.append(batch).and_then(|_| self.flush())
    }

    /// Returns its size. It stays in this process until a flush.
    pub(crate) fn append(&self, batch: LogBatch) -> Result<usize> {
        let records = batch.encode();
        let bytes = records.size_in_bytes();
        self.db.write_opt(records, &WriteOptions::default()).map_err(fault).map(|()| bytes)
    }

    pub(crate) fn flush(&self) -> Result<()> {
        self.db.flush_wal(false).map_err(fault)
    }

    pub(crate) fn sync(&self) -> Result<()> {
        self.syncer.lock().sync_writes(&self.db)
    }

    pub(crate) fn scrub(&self) -> Result<bool> {
        let flush = || self.db.put(FORMAT_KEY, [LOG_FORMAT]).and_then(|()| self.db.flush()).map_err(fault);
        let had_rotted = scrub_logs(self.db.path(), &self.db, flush)?;
        self.syncer.lock().sync_all(&self.db)?;
        verify_sstables(&self.db).map(|()| had_rotted)
    }

    /// Gives back the space of deleted entries.
    pub(crate) fn compact(&self) {
        self.db.compact_range::<&[u8], &[u8]>(None, None);
        // A failure shows again at the next write.
        let _ = self.syncer.lock().sync_all(&self.db);
    }
}

/// Lets another thread check a host's log.
#[derive(Clone)]
pub struct LogScrub(pub(crate) Arc<LogStore>);

impl LogScrub {
    /// Blocks while it reads every file. Rot in one that memory still holds is mended, and the answer is then true.
    pub fn run(&self) -> Result<bool> {
        self.0.scrub()
    }
}

/// Changes to any number of logs, written atomically. They are encoded by the thread that writes them.
#[derive(Default)]
pub(crate) struct LogBatch {
    changes: Vec<(u64, Change)>,
    pub(crate) payload_bytes: usize,
    pub(crate) needs_sync: bool,
    pub(crate) deletes: bool,
}

enum Change {
    PutState(LogState),
    PutEntry(LogEntry),
    DeleteState,
    DeleteEntries(Range<u64>),
}

impl LogBatch {
    pub(crate) fn is_empty(&self) -> bool {
        self.changes.is_empty()
    }

    pub(crate) fn put_state(&mut self, replica: u64, state: &LogState) {
        self.changes.push((replica, Change::PutState(*state)));
    }

    pub(crate) fn put_entry(&mut self, replica: u64, entry: &LogEntry) {
        self.payload_bytes += entry.payload.len();
        self.changes.push((replica, Change::PutEntry(entry.clone())));
    }

    pub(crate) fn delete_entries(&mut self, replica: u64, indexes: Range<u64>) {
        if !indexes.is_empty() {
            self.deletes = true;
            self.changes.push((replica, Change::DeleteEntries(indexes)));
        }
    }

    pub(crate) fn delete_log(&mut self, replica: u64) {
        self.changes.push((replica, Change::DeleteState));
        self.delete_entries(replica, 0..u64::MAX);
    }

    fn encode(self) -> WriteBatch {
        let mut records = WriteBatch::with_capacity_bytes(self.payload_bytes + 64 * (self.changes.len() + 1));
        let mut buffer = Vec::new();
        for (replica, change) in self.changes {
            match change {
                Change::PutState(state) => records.put(state_key(replica), state.encode_to_vec()),
                Change::PutEntry(entry) => {
                    buffer.clear();
                    buffer.reserve(entry.encoded_len());
                    entry.encode(&mut buffer).expect("a vector grows");
                    records.put(entry_key(replica, entry.index), &buffer);
                }
                Change::DeleteState => records.delete(state_key(replica)),
                Change::DeleteEntries(indexes) if indexes.end - indexes.start < RANGE_DELETE_ENTRIES => {
                    indexes.for_each(|index| records.delete(entry_key(replica, index)));
                }
                Change::DeleteEntries(indexes) => {
                    records.delete_range(entry_key(replica, indexes.start), entry_key(replica, indexes.end));
                }
            }
        }
        records
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_format_is_pinned_and_another_is_refused() {
        let dir = tempfile::tempdir().unwrap();
        let open = |create| LogStore::open(dir.path(), 1 << 20, create);
        assert!(open(false).err().unwrap().is_corruption());

        let store = open(true).unwrap();
        let mut batch = LogBatch::default();
        batch.put_state(7, &LogState { term: 1, vote: 2, commit: 3, truncated_index: 4, truncated_term: 5 });
        batch.put_entry(7, &LogEntry { index: 5, term: 1, changes_members: true, payload: "x".into() });
        store.write(batch).unwrap();
        let stored = |key: &[u8]| store.db.get(key).unwrap().unwrap();
        assert_eq!(stored(b"\0"), [1]);
        assert_eq!(stored(b"\x01\0\0\0\0\0\0\0\x07"), b"\x08\x01\x10\x02\x18\x03\x20\x04\x28\x05");
        assert_eq!(stored(b"\x02\0\0\0\0\0\0\0\x07\0\0\0\0\0\0\0\x05"), b"\x08\x05\x10\x01\x18\x01\x22\x01x");

        store.db.put(FORMAT_KEY, [2]).unwrap();
        drop(store);
        assert!(open(false).err().unwrap().message.contains("has format [2]"));
    }
}
