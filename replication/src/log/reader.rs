//! Reads of the log that its host leaves to other threads.

use super::{LogStore, ReplicaLog, corrupt};
use crate::LogPosition;
use crate::wire::LogEntry;
use bytes::Bytes;
use rangebase_system::fault::Result;
use std::ops::Range;
use std::sync::Arc;

/// Lets another thread read a host's log. Every call blocks.
#[derive(Clone)]
pub struct LogReader {
    pub(crate) store: Arc<LogStore>,
    pub(crate) spills_unapplied: bool,
}

/// A replica's log as the disk has it, for [`Host::start_loaded`](crate::Host::start_loaded).
pub struct LoadedLog(pub(crate) ReplicaLog);

impl LogReader {
    /// For a replica that is not running, and whose state machine is at `applied`.
    pub fn load(&self, replica: u64, applied: u64) -> Result<LoadedLog> {
        ReplicaLog::read(self.store.clone(), replica, applied, self.spills_unapplied).map(LoadedLog)
    }

    /// The payload of a committed entry that is not yet applied.
    pub fn payload(&self, replica: u64, LogPosition { index, term }: LogPosition) -> Result<Bytes> {
        let entry = self.entries(replica, index..index + 1, 0)?.swap_remove(0);
        assert_eq!(entry.term, term, "only an entry that is written is spilled");
        Ok(entry.payload)
    }

    /// The first of these entries, and those after it that fit in `most_bytes`.
    pub(crate) fn entries(&self, replica: u64, indexes: Range<u64>, most_bytes: usize) -> Result<Vec<LogEntry>> {
        let (mut entries, mut bytes, first) = (Vec::new(), 0, indexes.start);
        self.store.entries(replica, indexes, |entry| {
            bytes += size_of::<LogEntry>() + entry.payload.len();
            if entries.is_empty() || bytes <= most_bytes {
                entries.push(entry);
            }
            bytes < most_bytes
        })?;
        if entries.is_empty() {
            return Err(corrupt(format_args!("entry {first} is missing")));
        }
        Ok(entries)
    }
}
