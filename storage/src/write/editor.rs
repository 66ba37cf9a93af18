//! The rules for reading, adding and removing one version of a column.
//!
//! Under a current stamp a column never stores more versions than its family allows. Where, besides, each version
//! expires independently of the others, most edits can leave the others alone. Otherwise an edit first *cleans* the
//! column, which removes its dead versions, or it could bring one back.

use super::budget::StepBudget;
use super::column::{BatchColumn, OwnedVersion, RowStats, VersionInfo};
use super::versions::VersionCursor;
use crate::engine::ReadView;
use crate::expiry::{VersionFilter, expiry};
use crate::table::Family;
use rangebase_proto::TimeRange;
use rangebase_system::fault::Result;
use std::collections::VecDeque;

/// One column of a batch's row, borrowed with all that an edit needs. Its methods may read the store.
pub struct ColumnEditor<'a> {
    pub family: &'a Family,
    pub row: &'a [u8],
    pub head: &'a [u8],
    pub qualifier: &'a [u8],
    pub column: &'a mut BatchColumn,
    pub stats: &'a mut RowStats,
    pub budget: &'a mut StepBudget,
    pub now: i64,
}

#[must_use]
#[derive(Clone, Copy, PartialEq)]
pub enum EditStatus {
    Done,
    /// Done, and the version limit pushed a live version out.
    PushedOut,
    /// The budget ran out, and holds a cursor. The same edit must be made again, before any other.
    Paused,
}

impl<'a> ColumnEditor<'a> {
    pub fn versions(&self) -> VersionCursor<'a> {
        VersionCursor::new(ReadView::LATEST, &self.family.cells, self.head)
    }

    pub fn version_filter(&self) -> VersionFilter<'a> {
        let mut version_filter = VersionFilter::new(&self.family.policy, self.row, self.now);
        version_filter.start_column(self.column.stamp);
        version_filter
    }

    pub fn expires_singly(&self) -> bool {
        self.family.policy.expires_singly(self.column.stamp)
    }

    pub fn is_clean(&self) -> bool {
        self.column.clean_at == Some(self.now) && self.family.policy.is_current(self.column.stamp)
    }

    /// Records that the column holds no dead version, which the caller must have made sure of.
    pub fn mark_clean(&mut self) {
        (self.column.stamp, self.column.clean_at) = (self.family.policy.stamp, Some(self.now));
    }

    fn is_past_family_ttl(&self, timestamp: i64) -> bool {
        expiry(timestamp, self.family.policy.rule.ttl_ms) <= self.now
    }

    /// Cleans the column if that is `needed`, or if an earlier step has begun to.
    pub fn prepare(&mut self, needed: bool) -> Result<EditStatus> {
        if needed || self.budget.cursor.is_some() { self.clean() } else { Ok(EditStatus::Done) }
    }

    /// The newest live version within `range`.
    pub fn newest(&mut self, range: Option<TimeRange>) -> Result<Option<OwnedVersion>> {
        assert!(self.budget.cursor.is_none(), "a column that is half cleaned cannot be read");
        let (from, last) = range.map_or((0, i64::MAX), |range| (range.from, range.until.saturating_sub(1)));
        let (mut versions, mut version_filter) = (self.versions(), self.version_filter());
        if range.is_some() && (self.expires_singly() || self.is_clean()) {
            versions.skip_to(last);
        }
        while let Some(version) = versions.next(self.column, self.qualifier)? {
            let timestamp = version.timestamp;
            if timestamp < from {
                break;
            }
            let is_live = version_filter.admit(timestamp, version.ttl_ms).is_some();
            if is_live && timestamp <= last {
                return versions.read(self.column, self.qualifier, version).map(Some);
            }
            self.budget.spend_later(version.length);
            if !is_live && version_filter.tail(timestamp - 1, self.column.versions()) == Some(timestamp - 1) {
                break;
            }
        }
        Ok(None)
    }

    pub fn put(&mut self, version: OwnedVersion) -> Result<EditStatus> {
        let (timestamp, policy) = (version.timestamp, &self.family.policy);
        if expiry(timestamp, version.ttl_ms) <= self.now {
            return self.delete_version(timestamp);
        }
        let (stored, newest) = (self.column.versions(), self.column.newest_timestamp());
        let replaces_all = stored == 1 && policy.rule.max_versions == 1 && newest <= Some(timestamp);
        // With room to spare, or in place of another, a put touches no other version. That keeps a long history cheap.
        let has_room = stored < policy.rule.max_versions.into();
        let alone =
            stored == 0 || replaces_all || (self.expires_singly() && (has_room || self.find(timestamp)?.is_some()));
        if self.prepare(!alone)? == EditStatus::Paused {
            return Ok(EditStatus::Paused);
        }

        let replaced =
            if replaces_all { self.column.newest.as_ref().map(OwnedVersion::info) } else { self.find(timestamp)? };
        if let Some(replaced) = replaced {
            self.remove(replaced);
        }
        self.stats.add(self.qualifier, version.version());
        self.column.add(version);
        (self.column.changed, self.column.stamp) = (true, policy.stamp);
        if !alone {
            return self.trim(timestamp);
        }
        if self.is_past_family_ttl(timestamp) {
            self.column.clean_at = None;
        }
        Ok(EditStatus::Done)
    }

    /// Keeps a clean column clean after a put at `added`. That can have ended one version only: the oldest.
    fn trim(&mut self, added: i64) -> Result<EditStatus> {
        let (rule, count) = (self.family.policy.rule, self.column.versions());
        let (is_surplus, protected) = (count > rule.max_versions.into(), u64::from(rule.min_versions));
        // A clean column with more than its minimum holds nothing that is past the family's TTL.
        let may_expire =
            rule.ttl_ms.is_some() && count > protected && (count == protected + 1 || self.is_past_family_ttl(added));
        if is_surplus || may_expire {
            let oldest = self.oldest()?;
            if is_surplus || self.is_past_family_ttl(oldest.timestamp) {
                self.remove(oldest);
            }
        }
        Ok(if is_surplus { EditStatus::PushedOut } else { EditStatus::Done })
    }

    /// The oldest version. This walks from newer to older, because the tombstones of all the versions that were pushed
    /// out lie behind the oldest. It lists the last versions that it passes, so that further puts need no walk.
    fn oldest(&mut self) -> Result<VersionInfo> {
        let history = self.column.history();
        let is_listed = history.listed.first_key_value().is_some_and(|(&first, _)| first < history.unread_from);
        if history.unread > 0 && !is_listed {
            let (mut versions, mut last) = (self.versions(), VecDeque::new());
            versions.skip_to(history.unread_to);
            while let Some(version) = versions.next(self.column, self.qualifier)? {
                if history.may_be_unread(version.timestamp) {
                    self.budget.spend_later(version.length);
                    if last.len() == self.budget.listed_versions {
                        last.pop_front();
                    }
                    last.push_back(version);
                }
            }
            let history = self.column.history_mut();
            history.unread_from = last.front().expect("the walk finds every unread version").timestamp + 1;
            last.into_iter().for_each(|version| history.list(version));
        }
        let listed = self.column.history().listed.first_key_value().map(|(_, older)| older.info());
        Ok(listed.or(self.column.newest.as_ref().map(OwnedVersion::info)).expect("the column has just had a put"))
    }

    pub fn delete_version(&mut self, timestamp: i64) -> Result<EditStatus> {
        if self.prepare(!self.expires_singly())? == EditStatus::Paused {
            return Ok(EditStatus::Paused);
        }
        if let Some(version) = self.find(timestamp)? {
            self.remove(version);
            self.promote()?;
        }
        Ok(EditStatus::Done)
    }

    /// Deletes the newest live version.
    pub fn delete_newest(&mut self) -> Result<EditStatus> {
        let is_dead = |newest: &OwnedVersion| self.version_filter().admit(newest.timestamp, newest.ttl_ms).is_none();
        let must_clean = !self.expires_singly() || self.column.newest.as_ref().is_some_and(is_dead);
        if self.prepare(must_clean)? == EditStatus::Paused {
            return Ok(EditStatus::Paused);
        }
        self.column.newest_timestamp().map_or(Ok(EditStatus::Done), |newest| self.delete_version(newest))
    }

    /// The version with this timestamp, dead or alive.
    fn find(&mut self, timestamp: i64) -> Result<Option<VersionInfo>> {
        if let Some(newest) = self.column.newest.as_ref().filter(|newest| newest.timestamp <= timestamp) {
            return Ok((newest.timestamp == timestamp).then(|| newest.info()));
        }
        let history = self.column.history();
        if !history.may_be_unread(timestamp) {
            return Ok(history.listed.get(&timestamp).map(|older| older.info()));
        }
        let found = self.versions().look_up(self.qualifier, timestamp, |version| VersionInfo::from(version))?;
        self.budget.spend(found.map_or(0, |version| version.length));
        Ok(found)
    }

    /// Removes a version. If it was the newest, `promote` or a put with its timestamp must follow.
    pub fn remove(&mut self, version: VersionInfo) {
        self.stats.remove(self.qualifier, version);
        self.column.remove(version.timestamp);
        self.column.changed = true;
    }

    /// If the newest version has been removed, the next takes its place.
    pub fn promote(&mut self) -> Result<()> {
        if self.column.newest.is_some() {
            return Ok(());
        }
        let mut versions = self.versions();
        if let Some(next) = versions.next(self.column, self.qualifier)? {
            let held = versions.read(self.column, self.qualifier, next)?;
            self.budget.spend(next.length);
            self.column.remove(next.timestamp);
            self.column.add(held);
            let history = self.column.history_mut();
            history.unread_to = history.unread_to.min(next.timestamp - 1);
        }
        Ok(())
    }
}
