//! The rules for reading, adding and removing one version of a column.
//!
//! Under a current stamp a column never stores more versions than its family allows. Where, besides, each version is
//! judged by itself, most edits can leave the others alone. Otherwise an edit first cleans the column, or it could
//! bring a dead version back.

use super::budget::Budget;
use super::column::{Column, Held, Tally, VersionInfo};
use super::versions::Versions;
use crate::engine::View;
use crate::expiry::{Sieve, expiry};
use crate::table::Family;
use rangebase_proto::{Result, TimeRange};
use std::collections::VecDeque;

pub struct Editor<'a> {
    pub family: &'a Family,
    pub row: &'a [u8],
    pub head: &'a [u8],
    pub qualifier: &'a [u8],
    pub column: &'a mut Column,
    pub tally: &'a mut Tally,
    pub budget: &'a mut Budget,
    pub now: i64,
}

#[must_use]
#[derive(Clone, Copy, PartialEq)]
pub enum Progress {
    Done,
    /// Done, and the version limit pushed a live version out.
    PushedOut,
    /// The budget ran out, and holds a cursor. The same edit must be made again, before any other.
    Paused,
}

impl<'a> Editor<'a> {
    pub fn versions(&self) -> Versions<'a> {
        Versions::new(View::LATEST, &self.family.cells, self.head)
    }

    pub fn sieve(&self) -> Sieve<'a> {
        let mut sieve = Sieve::new(&self.family.policy, self.row, self.now);
        sieve.start_column(self.column.stamp);
        sieve
    }

    pub fn judges_singly(&self) -> bool {
        self.family.policy.judges_singly(self.column.stamp)
    }

    pub fn is_clean(&self) -> bool {
        self.column.clean_at == Some(self.now) && self.family.policy.is_current(self.column.stamp)
    }

    /// The column must hold no dead version.
    pub fn mark_clean(&mut self) {
        (self.column.stamp, self.column.clean_at) = (self.family.policy.stamp, Some(self.now));
    }

    fn is_past_family_ttl(&self, timestamp: i64) -> bool {
        expiry(timestamp, self.family.policy.rule.ttl_ms) <= self.now
    }

    /// Cleans the column if that is `needed`, or if an earlier step has begun to.
    pub fn prepare(&mut self, needed: bool) -> Result<Progress> {
        if needed || self.budget.cursor.is_some() { self.clean() } else { Ok(Progress::Done) }
    }

    /// The newest live version within `range`.
    pub fn newest(&mut self, range: Option<TimeRange>) -> Result<Option<Held>> {
        assert!(self.budget.cursor.is_none(), "a column that is half cleaned cannot be read");
        let (from, last) = range.map_or((0, i64::MAX), |range| (range.from, range.until.saturating_sub(1)));
        let (mut versions, mut sieve) = (self.versions(), self.sieve());
        if range.is_some() && (self.judges_singly() || self.is_clean()) {
            versions.skip_to(last);
        }
        while let Some(version) = versions.next(self.column, self.qualifier)? {
            let timestamp = version.timestamp;
            if timestamp < from {
                break;
            }
            let is_live = sieve.admit(timestamp, version.ttl_ms).is_some();
            if is_live && timestamp <= last {
                return versions.read(self.column, self.qualifier, version).map(Some);
            }
            self.budget.spend_later(version.length);
            if !is_live && sieve.tail(timestamp - 1, self.column.versions()) == Some(timestamp - 1) {
                break;
            }
        }
        Ok(None)
    }

    pub fn put(&mut self, version: Held) -> Result<Progress> {
        let (timestamp, policy) = (version.timestamp, &self.family.policy);
        if expiry(timestamp, version.ttl_ms) <= self.now {
            return self.delete_version(timestamp);
        }
        let (stored, newest) = (self.column.versions(), self.column.newest_timestamp());
        let replaces_all = stored == 1 && policy.rule.max_versions == 1 && newest <= Some(timestamp);
        // With room to spare, or in place of another, a put touches no other version. That keeps a long history cheap.
        let has_room = stored < policy.rule.max_versions.into();
        let alone =
            stored == 0 || replaces_all || (self.judges_singly() && (has_room || self.find(timestamp)?.is_some()));
        if self.prepare(!alone)? == Progress::Paused {
            return Ok(Progress::Paused);
        }

        let replaced = if replaces_all { self.column.newest.as_ref().map(Held::info) } else { self.find(timestamp)? };
        if let Some(replaced) = replaced {
            self.remove(replaced);
        }
        self.tally.add(self.qualifier, &version);
        self.column.add(version);
        (self.column.changed, self.column.stamp) = (true, policy.stamp);
        if !alone {
            return self.trim(timestamp);
        }
        if self.is_past_family_ttl(timestamp) {
            self.column.clean_at = None;
        }
        Ok(Progress::Done)
    }

    /// Keeps a clean column clean after a put at `added`. That can have ended one version only: the oldest.
    fn trim(&mut self, added: i64) -> Result<Progress> {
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
        Ok(if is_surplus { Progress::PushedOut } else { Progress::Done })
    }

    /// It walks forwards, because the tombstones of all the versions that were pushed out lie behind the oldest. It
    /// lists the last that it passes, so that further puts need no walk.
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
        Ok(listed.or(self.column.newest.as_ref().map(Held::info)).expect("the column has just had a put"))
    }

    pub fn delete_version(&mut self, timestamp: i64) -> Result<Progress> {
        if self.prepare(!self.judges_singly())? == Progress::Paused {
            return Ok(Progress::Paused);
        }
        if let Some(version) = self.find(timestamp)? {
            self.remove(version);
            self.promote()?;
        }
        Ok(Progress::Done)
    }

    /// Deletes the newest live version.
    pub fn delete_newest(&mut self) -> Result<Progress> {
        let is_dead = |newest: &Held| self.sieve().admit(newest.timestamp, newest.ttl_ms).is_none();
        if self.prepare(!self.judges_singly() || self.column.newest.as_ref().is_some_and(is_dead))? == Progress::Paused
        {
            return Ok(Progress::Paused);
        }
        self.column.newest_timestamp().map_or(Ok(Progress::Done), |newest| self.delete_version(newest))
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

    /// If this was the newest version, `promote` or a put with its timestamp must follow.
    pub fn remove(&mut self, version: VersionInfo) {
        self.tally.remove(self.qualifier, version);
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
