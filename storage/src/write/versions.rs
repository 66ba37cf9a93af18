//! Streams the versions of a column: the stored ones, under a batch's changes.

use super::column::{BatchColumn, Older, OlderVersions, OwnedVersion, VersionInfo};
use crate::engine::{ColumnFamily, RawIterator, ReadView};
use crate::expiry::{NO_TAIL, VersionFilter};
use crate::value::{Version, decode_version};
use crate::{error, key};
use rangebase_proto::key_after;
use rangebase_system::fault::Result;

/// A cursor that goes from newer to older. It borrows no column, so the versions that it has passed may be removed.
pub struct VersionCursor<'a> {
    view: ReadView<'a>,
    cells: &'a ColumnFamily,
    head: &'a [u8],
    /// The next version is at or below this.
    at_most: i64,
    /// The iterator over the stored versions, which is made when first needed.
    unread: Option<Unread<'a>>,
}

struct Unread<'a> {
    iterator: RawIterator<'a>,
    /// What all keys of the column share.
    prefix: Vec<u8>,
    /// The version that the iterator is on, once it has been taken from there.
    current: Option<VersionInfo>,
    /// At most so many follow. One more step would walk the tombstones of all the versions that were pushed out.
    left: u64,
    /// Whether the iterator began above all unread versions, so that exactly `left` follow.
    is_whole: bool,
}

impl<'a> VersionCursor<'a> {
    pub fn new(view: ReadView<'a>, cells: &'a ColumnFamily, head: &'a [u8]) -> Self {
        Self { view, cells, head, at_most: i64::MAX, unread: None }
    }

    /// Leaves out the versions above `timestamp`.
    pub fn skip_to(&mut self, timestamp: i64) {
        if timestamp < self.at_most {
            (self.at_most, self.unread) = (timestamp, None);
        }
    }

    pub fn next(&mut self, column: &BatchColumn, qualifier: &[u8]) -> Result<Option<VersionInfo>> {
        let found = match &column.newest {
            Some(newest) if newest.timestamp <= self.at_most => Some(newest.info()),
            _ => {
                let history = column.history();
                let listed = history.listed.range(..=self.at_most).next_back().map(|(_, older)| older.info());
                let is_next = listed.is_some_and(|listed| listed.timestamp > history.unread_to);
                let unread = if is_next { None } else { self.peek_unread(history, qualifier)? };
                listed.into_iter().chain(unread).max_by_key(|version| version.timestamp)
            }
        };
        self.at_most = found.map_or(i64::MIN, |version| version.timestamp - 1);
        Ok(found)
    }

    fn peek_unread(&mut self, history: &OlderVersions, qualifier: &[u8]) -> Result<Option<VersionInfo>> {
        let top = self.at_most.min(history.unread_to);
        if history.unread == 0 || top < history.unread_from {
            return Ok(None);
        }
        let unread = self.unread.get_or_insert_with(|| {
            let prefix = key::column(self.head, qualifier);
            let (low, high) = (key::older(&prefix, top), key_after(&key::older(&prefix, history.unread_from)));
            let mut iterator = self.view.iterator(self.cells, &low, &high, 0);
            iterator.seek(&low);
            Unread { iterator, prefix, current: None, left: history.unread, is_whole: top == history.unread_to }
        });
        match unread.current {
            Some(current) if current.timestamp <= top => return Ok(Some(current)),
            _ if unread.left == 0 => return Ok(None),
            Some(_) => unread.iterator.next(),
            None => {}
        }
        unread.take(history)?;
        Ok(unread.current)
    }

    /// The version that `next` has just given, with its value.
    pub fn read(&self, column: &BatchColumn, qualifier: &[u8], version: VersionInfo) -> Result<OwnedVersion> {
        let timestamp = version.timestamp;
        if let Some(newest) = column.newest.as_ref().filter(|newest| newest.timestamp == timestamp) {
            return Ok(newest.clone());
        }
        let stored = match (column.history().listed.get(&timestamp), &self.unread) {
            (Some(Older::Unwritten(held)), _) => return Ok(held.clone()),
            (None, Some(unread)) => unread.iterator.value().map(decode_version).transpose()?.map(OwnedVersion::copy),
            _ => self.look_up(qualifier, timestamp, OwnedVersion::copy)?,
        };
        stored.filter(|stored| stored.timestamp == timestamp).ok_or_else(|| error::corrupt("column, short of versions"))
    }

    /// Reads one older version's key, whatever the batch has done to it.
    pub fn look_up<T>(&self, qualifier: &[u8], timestamp: i64, take: fn(Version<'_>) -> T) -> Result<Option<T>> {
        let value = self.view.get(self.cells, &key::older(&key::column(self.head, qualifier), timestamp))?;
        value.map(|value| decode_version(&value).map(take)).transpose()
    }

    /// The timestamp at and below which all versions are dead. Above it only their own TTLs have ended any.
    /// `read` is told the length of each version that it has to look at.
    pub fn find_tail(
        mut self,
        column: &BatchColumn,
        qualifier: &[u8],
        version_filter: &mut VersionFilter<'_>,
        mut read: impl FnMut(usize),
    ) -> Result<i64> {
        version_filter.start_column(column.stamp);
        let mut left = column.versions();
        while let Some(version) = self.next(column, qualifier)? {
            if let Some(tail) = version_filter.tail(version.timestamp, left) {
                return Ok(tail);
            }
            version_filter.admit(version.timestamp, version.ttl_ms);
            read(version.length);
            left -= 1;
        }
        Ok(NO_TAIL)
    }
}

impl Unread<'_> {
    /// Takes the first unread version from where the iterator is.
    fn take(&mut self, history: &OlderVersions) -> Result<()> {
        self.current = None;
        while let Some(value) = self.iterator.value() {
            let version = VersionInfo::from(decode_version(value)?);
            if history.may_be_unread(version.timestamp) {
                (self.current, self.left) = (Some(version), self.left - 1);
                return Ok(());
            }
            match history.deleted_run(version.timestamp) {
                Some(first) => self.iterator.seek(key_after(&key::older(&self.prefix, first))),
                None => self.iterator.next(),
            }
        }
        self.iterator.status().map_err(error::engine)?;
        self.left = 0;
        if self.is_whole { Err(error::corrupt("column, short of versions")) } else { Ok(()) }
    }
}
