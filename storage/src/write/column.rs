//! One column while a batch edits it: its newest version, and the changes to its older ones.
//!
//! In a wide row the older versions stay in the store, however many they are. Nothing here reads the store or tests for
//! expiry.

use crate::cursor::{Cells, WideCells};
use crate::value::{RowTotals, Version, weight};
use bytes::Bytes;
use std::collections::{BTreeMap, BTreeSet};

/// The memory of a column, of a history that lists anything, and of each entry in that, beyond their strings.
pub const COLUMN_BYTES: usize = 200;
pub const HISTORY_BYTES: usize = 800;
const ENTRY_BYTES: usize = 120;
/// What a write in a RocksDB batch takes beyond the names and the value.
const RECORD_BYTES: usize = 40;

/// A version with its value.
#[derive(Clone)]
pub struct OwnedVersion {
    pub timestamp: i64,
    pub ttl_ms: Option<u64>,
    pub value: Bytes,
}

impl OwnedVersion {
    pub fn copy(version: Version<'_>) -> Self {
        Self { timestamp: version.timestamp, ttl_ms: version.ttl_ms, value: Bytes::copy_from_slice(version.value) }
    }

    pub fn version(&self) -> Version<'_> {
        Version { timestamp: self.timestamp, ttl_ms: self.ttl_ms, value: &self.value }
    }

    pub fn info(&self) -> VersionInfo {
        self.version().into()
    }
}

/// A version without its value: enough to test it for expiry and to remove it.
#[derive(Clone, Copy)]
pub struct VersionInfo {
    pub timestamp: i64,
    pub ttl_ms: Option<u64>,
    pub length: usize,
}

impl From<Version<'_>> for VersionInfo {
    fn from(version: Version<'_>) -> Self {
        Self { timestamp: version.timestamp, ttl_ms: version.ttl_ms, length: version.value.len() }
    }
}

#[derive(Clone)]
pub enum Older {
    /// The version is stored unchanged, under its own key.
    Stored(VersionInfo),
    Unwritten(OwnedVersion),
}

impl Older {
    pub fn info(&self) -> VersionInfo {
        match self {
            Self::Stored(info) => *info,
            Self::Unwritten(held) => held.info(),
        }
    }
}

/// A column's *history*: the versions behind the newest. Each is either *listed* in memory, or *unread* in the store.
#[derive(Clone, Default)]
pub struct OlderVersions {
    pub listed: BTreeMap<i64, Older>,
    /// Stored versions that are neither listed nor deleted.
    pub unread: u64,
    /// No unread version lies outside these timestamps.
    pub unread_from: i64,
    pub unread_to: i64,
    /// Stored keys that the commit deletes, before it writes any: by timestamp, and by first and last timestamp.
    pub deleted_keys: BTreeSet<i64>,
    pub deleted_runs: BTreeMap<i64, i64>,
    unwritten: usize,
    unwritten_bytes: usize,
}

static NO_HISTORY: OlderVersions = OlderVersions {
    listed: BTreeMap::new(),
    unread: 0,
    unread_from: 0,
    unread_to: 0,
    deleted_keys: BTreeSet::new(),
    deleted_runs: BTreeMap::new(),
    unwritten: 0,
    unwritten_bytes: 0,
};

impl OlderVersions {
    /// Whether a stored key with this timestamp would be that of an unread version.
    pub fn may_be_unread(&self, timestamp: i64) -> bool {
        self.unread > 0
            && (self.unread_from..=self.unread_to).contains(&timestamp)
            && !self.listed.contains_key(&timestamp)
            && !self.deleted_keys.contains(&timestamp)
            && self.deleted_run(timestamp).is_none()
    }

    /// The first timestamp of the deleted run that covers this one.
    pub fn deleted_run(&self, timestamp: i64) -> Option<i64> {
        let (&first, &last) = self.deleted_runs.range(..=timestamp).next_back()?;
        (timestamp <= last).then_some(first)
    }

    /// Deletes a run of unread versions. Both ends were unread, so an earlier run lies either wholly inside this one or
    /// outside.
    pub fn delete_run(&mut self, first: i64, last: i64) {
        while let Some((&inner, _)) = self.deleted_runs.range(first..=last).next() {
            self.deleted_runs.remove(&inner);
        }
        self.deleted_runs.insert(first, last);
    }

    pub fn list(&mut self, unread: VersionInfo) {
        self.unread -= 1;
        self.listed.insert(unread.timestamp, Older::Stored(unread));
    }

    fn add(&mut self, version: OwnedVersion) {
        (self.unwritten, self.unwritten_bytes) = (self.unwritten + 1, self.unwritten_bytes + version.value.len());
        let replaced = self.listed.insert(version.timestamp, Older::Unwritten(version));
        assert!(replaced.is_none(), "a column has one version for each timestamp");
    }

    fn remove(&mut self, timestamp: i64) {
        match self.listed.remove(&timestamp) {
            Some(Older::Unwritten(held)) => {
                (self.unwritten, self.unwritten_bytes) = (self.unwritten - 1, self.unwritten_bytes - held.value.len());
                return;
            }
            Some(Older::Stored(_)) => {}
            None => self.unread -= 1,
        }
        self.deleted_keys.insert(timestamp);
    }
}

#[derive(Clone, Default)]
pub struct BatchColumn {
    /// Between edits, only a column without versions has none.
    pub newest: Option<OwnedVersion>,
    /// Boxed, as most columns have no history.
    history: Option<Box<OlderVersions>>,
    pub stamp: u64,
    pub changed: bool,
    /// Whether a wide row has a key for its newest version.
    pub has_newest_key: bool,
    /// A time at which, under its stamp, no version is dead.
    pub clean_at: Option<i64>,
}

impl BatchColumn {
    /// The column that `cells` has just come to.
    pub fn stored(cells: &WideCells<'_>) -> Self {
        let Some(newest) = cells.version() else { return Self::default() };
        let (unread, unread_to) = (cells.older_versions(), newest.timestamp - 1);
        let history = (unread > 0).then(|| Box::new(OlderVersions { unread, unread_to, ..OlderVersions::default() }));
        Self {
            newest: Some(OwnedVersion::copy(newest)),
            history,
            stamp: cells.stamp(),
            has_newest_key: true,
            ..Self::default()
        }
    }

    pub fn history(&self) -> &OlderVersions {
        self.history.as_deref().unwrap_or(&NO_HISTORY)
    }

    pub fn history_mut(&mut self) -> &mut OlderVersions {
        self.history.get_or_insert_default()
    }

    /// The number of versions, with the dead ones.
    pub fn versions(&self) -> u64 {
        u64::from(self.newest.is_some()) + self.history().listed.len() as u64 + self.history().unread
    }

    pub fn newest_timestamp(&self) -> Option<i64> {
        self.newest.as_ref().map(|newest| newest.timestamp)
    }

    /// The older versions that have no key of their own yet, newest first.
    pub fn unwritten(&self) -> impl DoubleEndedIterator<Item = &OwnedVersion> {
        self.history().listed.values().rev().filter_map(|older| match older {
            Older::Unwritten(held) => Some(held),
            Older::Stored(_) => None,
        })
    }

    /// Adds a version with a timestamp that no other has. If there is no newest, this must be it.
    pub fn add(&mut self, version: OwnedVersion) {
        let older = match &self.newest {
            Some(newest) if newest.timestamp > version.timestamp => Some(version),
            _ => self.newest.replace(version),
        };
        if let Some(older) = older {
            self.history_mut().add(older);
        }
    }

    /// Removes a version that exists. If it was the newest, the caller must find the next.
    pub fn remove(&mut self, timestamp: i64) {
        if self.newest.take_if(|newest| newest.timestamp == timestamp).is_none() {
            self.history_mut().remove(timestamp);
        }
    }

    /// About how much memory the column takes, with what its commit will build from keys of so many bytes.
    pub fn bytes(&self, key_bytes: usize) -> usize {
        let history = self.history();
        let values = self.newest.as_ref().map_or(0, |newest| newest.value.len()) + history.unwritten_bytes;
        // A range tombstone has two keys, and so has its record for the reclaimer.
        let deletes = history.deleted_keys.len() + 4 * history.deleted_runs.len();
        let fixed = COLUMN_BYTES + if history.listed.is_empty() { 0 } else { HISTORY_BYTES };
        let held = fixed + key_bytes + values + (history.listed.len() + deletes) * ENTRY_BYTES;
        let written = values + (1 + history.unwritten + deletes) * (RECORD_BYTES + key_bytes);
        held + if self.changed { written } else { 0 }
    }
}

/// A row's totals, as the batch's edits have left them.
#[derive(Clone, Copy, Default)]
pub struct RowStats {
    pub totals: RowTotals,
    /// Bytes of removed values that lie in blob files.
    pub dead_blobs: u64,
}

impl RowStats {
    pub fn add(&mut self, qualifier: &[u8], version: Version<'_>) {
        self.totals.cells += 1;
        self.totals.bytes += weight(qualifier, version.value);
        self.totals.latest = self.totals.latest.max(version.timestamp);
        self.totals.cell_ttls |= version.ttl_ms.is_some();
    }

    pub fn remove(&mut self, qualifier: &[u8], version: VersionInfo) {
        self.totals.cells -= 1;
        self.totals.bytes -= weight(qualifier, &[]) + version.length as u64;
        if version.length >= crate::tuning::BLOB_BYTES {
            self.dead_blobs += version.length as u64;
        }
    }
}
