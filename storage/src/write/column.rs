//! One column while a batch edits it, and the rules for adding and removing its versions.

use crate::cursor::{Cells, WideCells};
use crate::engine::View;
use crate::expiry::{Sieve, expiry};
use crate::table::Family;
use crate::value::{Totals, Version, decode_version, weight};
use crate::{error, key};
use bytes::Bytes;
use rangebase_proto::{Result, TimeRange};
use std::collections::VecDeque;

#[derive(Clone)]
pub struct Held {
    pub timestamp: i64,
    pub ttl_ms: Option<u64>,
    pub value: Bytes,
    /// It is stored as it is, under an older version's key.
    pub filed: bool,
}

impl Held {
    pub fn copy(version: Version<'_>, filed: bool) -> Self {
        Self {
            timestamp: version.timestamp,
            ttl_ms: version.ttl_ms,
            value: Bytes::copy_from_slice(version.value),
            filed,
        }
    }

    pub fn version(&self) -> Version<'_> {
        Version { timestamp: self.timestamp, ttl_ms: self.ttl_ms, value: &self.value }
    }
}

#[derive(Clone, Default)]
pub struct Column {
    /// Newest first.
    pub versions: VecDeque<Held>,
    /// Older versions in a wide row that have not been read.
    pub unread: u64,
    pub stamp: u64,
    pub changed: bool,
    /// The keys that a wide row has for the versions read: the newest's, and the older ones by timestamp.
    pub has_newest_key: bool,
    pub older_keys: Vec<i64>,
}

impl Column {
    /// The column that `cells` has just come to, with only its newest version read.
    pub fn stored(cells: &WideCells<'_>) -> Self {
        let versions: VecDeque<_> = cells.version().map(|newest| Held::copy(newest, false)).into_iter().collect();
        let (unread, stamp, has_newest_key) = (cells.older_versions(), cells.stamp(), !versions.is_empty());
        Self { versions, unread, stamp, has_newest_key, ..Self::default() }
    }

    pub fn read_all(&mut self, family: &Family, head: &[u8], qualifier: &[u8]) -> Result<()> {
        if self.unread == 0 {
            return Ok(());
        }
        let column = key::column(head, qualifier);
        let (low, high) = (key::in_column(&column, key::OLDER), key::in_column(&column, key::PAST_VERSIONS));
        let mut iterator = View::LATEST.iterator(&family.cells, &low, &high, 0);
        iterator.seek(&low);
        loop {
            iterator.status().map_err(error::engine)?;
            let version = decode_version(iterator.value().ok_or_else(|| error::corrupt("column, short of versions"))?)?;
            self.older_keys.push(version.timestamp);
            self.versions.push_back(Held::copy(version, true));
            self.unread -= 1;
            // One more step would walk the tombstones of all the versions that were pushed out.
            if self.unread == 0 {
                return Ok(());
            }
            iterator.next();
        }
    }
}

/// What a row's edits have come to.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub totals: Totals,
    /// Bytes of removed values that lie in blob files.
    pub dead_blobs: u64,
}

impl Tally {
    pub fn add(&mut self, qualifier: &[u8], version: &Held) {
        self.totals.cells += 1;
        self.totals.bytes += weight(qualifier, &version.value);
        self.totals.latest = self.totals.latest.max(version.timestamp);
        self.totals.cell_ttls |= version.ttl_ms.is_some();
    }

    fn remove(&mut self, qualifier: &[u8], version: &Held) {
        self.totals.cells -= 1;
        self.totals.bytes -= weight(qualifier, &version.value);
        if version.value.len() >= crate::tuning::BLOB_BYTES {
            self.dead_blobs += version.value.len() as u64;
        }
    }
}

pub struct Editor<'a> {
    pub family: &'a Family,
    pub row: &'a [u8],
    pub head: &'a [u8],
    pub qualifier: &'a [u8],
    pub column: &'a mut Column,
    pub tally: &'a mut Tally,
    pub now: i64,
}

impl Editor<'_> {
    /// Removes the dead versions. It comes before any edit that could otherwise bring one back.
    pub fn clean(&mut self) -> Result<()> {
        self.column.read_all(self.family, self.head, self.qualifier)?;
        self.remove_dead();
        Ok(())
    }

    /// As `clean`, for a column that is all read.
    pub fn remove_dead(&mut self) {
        let mut sieve = Sieve::new(&self.family.policy, self.row, self.now);
        sieve.start_column(self.column.stamp);
        self.keep(|version| sieve.admit(version.timestamp, version.ttl_ms).is_some());
        self.column.stamp = self.family.policy.stamp;
    }

    /// Removes the live versions whose timestamps `keep` refuses. It sees them newest first.
    pub fn retain(&mut self, mut keep: impl FnMut(i64) -> bool) -> Result<()> {
        self.clean()?;
        self.keep(|version| keep(version.timestamp));
        Ok(())
    }

    fn keep(&mut self, mut keep: impl FnMut(&Held) -> bool) {
        self.column.versions.retain(|version| {
            let kept = keep(version);
            if !kept {
                self.tally.remove(self.qualifier, version);
                self.column.changed = true;
            }
            kept
        });
    }

    /// The newest live version within `range`.
    pub fn newest(&mut self, range: Option<TimeRange>) -> Result<Option<Held>> {
        loop {
            let mut sieve = Sieve::new(&self.family.policy, self.row, self.now);
            sieve.start_column(self.column.stamp);
            let found = self.column.versions.iter().find(|version| {
                sieve.admit(version.timestamp, version.ttl_ms).is_some()
                    && range.is_none_or(|range| (range.from..range.until).contains(&version.timestamp))
            });
            if found.is_some() || self.column.unread == 0 {
                return Ok(found.cloned());
            }
            self.column.read_all(self.family, self.head, self.qualifier)?;
        }
    }

    pub fn put(&mut self, timestamp: i64, ttl_ms: Option<u64>, value: Bytes) -> Result<()> {
        if expiry(timestamp, ttl_ms) <= self.now {
            return self.retain(|stored| stored != timestamp);
        }
        let policy = &self.family.policy;
        let stored = self.column.versions.len() as u64 + self.column.unread;
        let newest = self.column.versions.front().map(|newest| newest.timestamp);
        // With room to spare, a put touches no other version. That keeps a long history cheap to add to.
        let has_room = stored < policy.rule.max_versions.into() || newest == Some(timestamp);
        let alone = stored == 0 || (has_room && policy.judges_singly(self.column.stamp));
        if !alone {
            self.clean()?;
        } else if newest > Some(timestamp) {
            self.column.read_all(self.family, self.head, self.qualifier)?;
        }

        let version = Held { timestamp, ttl_ms, value, filed: false };
        self.tally.add(self.qualifier, &version);
        let versions = &mut self.column.versions;
        match versions.binary_search_by(|stored| timestamp.cmp(&stored.timestamp)) {
            Ok(index) => self.tally.remove(self.qualifier, &std::mem::replace(&mut versions[index], version)),
            Err(index) => versions.insert(index, version),
        }
        (self.column.changed, self.column.stamp) = (true, policy.stamp);
        if !alone {
            self.remove_dead();
        }
        Ok(())
    }
}
