//! Totals over all regions, and the regions that need an eye, kept current one touched region at a time.

use crate::catalog::Table;
use crate::observed::{SUSPECT_AFTER, Urgency};
use crate::scene::Scene;
use crate::wire::MappedRegion;
use rangebase_proto::{ChangedRange, Replica};
use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

/// How many regions are looked at in one hold of the master's lock.
pub const REGIONS_PER_LOOK: usize = 1000;

#[derive(Clone, Copy, PartialEq)]
pub enum Mark {
    /// Servers must be told to create it.
    Unborn,
    /// No report shows it with its mapped range and its table's schema.
    Unconfirmed,
    // The rest are only for regions of open tables.
    Leaderless,
    /// It has no leader whose report the map agrees with.
    Unsteady,
    UnderReplicated,
    HotRow,
    SingleRow,
}

const MARKS: usize = Mark::SingleRow as usize + 1;

/// What one region adds to the census.
#[derive(PartialEq)]
struct Entry {
    table_id: u64,
    is_open: bool,
    replicas: Vec<Replica>,
    bytes: u64,
    /// The server of its latest report, whether that still leads or not.
    reporter: Option<u64>,
    leader: Option<u64>,
    epoch: u64,
    term: u64,
    given_up_at: Option<Instant>,
    is_behind_schema: bool,
    marks: Vec<Mark>,
}

#[derive(Default)]
pub struct ServerTotals {
    /// The regions that the map has a replica of on it.
    pub members: BTreeSet<u64>,
    /// The regions whose latest report it made.
    pub reported: BTreeSet<u64>,
    // These count its voters.
    pub voters: u64,
    pub leaders: u64,
    pub bytes: u64,
}

#[derive(Default)]
pub struct Census {
    /// The regions of open tables.
    pub open_regions: u64,
    entries: HashMap<u64, Entry>,
    servers: HashMap<u64, ServerTotals>,
    /// Table and region.
    marked: [BTreeSet<(u64, u64)>; MARKS],
    /// Table, leader and region, where the leader reports an older schema.
    behind_schema: BTreeSet<(u64, u64, u64)>,
    given_up: BTreeSet<(Instant, u64)>,
    /// The servers that the entries take for serving, and how many they take for present.
    serving: BTreeSet<u64>,
    present: usize,
}

impl Census {
    pub fn region_ids(&self) -> impl Iterator<Item = u64> {
        self.entries.keys().copied()
    }

    pub fn server(&self, id: u64) -> &ServerTotals {
        static NONE: ServerTotals =
            ServerTotals { members: BTreeSet::new(), reported: BTreeSet::new(), voters: 0, leaders: 0, bytes: 0 };
        self.servers.get(&id).unwrap_or(&NONE)
    }

    /// Table by table.
    pub fn marked(&self, mark: Mark) -> impl ExactSizeIterator<Item = u64> {
        self.marked[mark as usize].iter().map(|(_, region)| *region)
    }

    pub fn marked_in(&self, mark: Mark, table: u64) -> impl Iterator<Item = u64> {
        self.marked[mark as usize].range((table, 0)..=(table, u64::MAX)).map(|(_, region)| *region)
    }

    pub fn tables_with(&self, mark: Mark) -> impl Iterator<Item = u64> {
        let from = move |table: u64| self.marked[mark as usize].range((table, 0)..).next().map(|(table, _)| *table);
        std::iter::successors(from(0), move |table| from(table + 1))
    }

    pub fn behind_schema(&self, table: u64, leader: u64) -> impl Iterator<Item = u64> {
        self.behind_schema.range((table, leader, 0)..=(table, leader, u64::MAX)).map(|(.., region)| *region)
    }

    /// Each table and leader for which [`Self::behind_schema`] has a region.
    pub fn leaders_behind_schema(&self) -> impl Iterator<Item = (u64, u64)> {
        let from = |table, leader| self.behind_schema.range((table, leader, 0)..).next().map(|&(t, l, _)| (t, l));
        std::iter::successors(from(0, 0), move |&(table, leader): &(u64, u64)| from(table, leader + 1))
    }

    /// The last time that a leader let go of a region for which no successor has reported.
    pub fn last_given_up_at(&self) -> Option<Instant> {
        self.given_up.last().map(|(at, _)| *at)
    }

    /// Adds an entry to every total and list, or takes it out of them.
    fn count(&mut self, id: u64, entry: &Entry, add: bool) {
        fn list<T: Ord>(set: &mut BTreeSet<T>, item: T, add: bool) {
            _ = if add { set.insert(item) } else { set.remove(&item) };
        }
        // Wrapping, as a reported size may be any number.
        let sum = |total: &mut u64, part: u64| {
            *total = if add { total.wrapping_add(part) } else { total.wrapping_sub(part) };
        };
        sum(&mut self.open_regions, entry.is_open.into());
        for replica in &entry.replicas {
            let totals = self.servers.entry(replica.server_id).or_default();
            list(&mut totals.members, id, add);
            if !replica.learner {
                sum(&mut totals.voters, 1);
                sum(&mut totals.leaders, (entry.leader == Some(replica.server_id)).into());
                sum(&mut totals.bytes, entry.bytes);
            }
        }
        if let Some(server) = entry.reporter {
            list(&mut self.servers.entry(server).or_default().reported, id, add);
        }
        for mark in &entry.marks {
            list(&mut self.marked[*mark as usize], (entry.table_id, id), add);
        }
        if let Some(leader) = entry.leader.filter(|_| entry.is_behind_schema) {
            list(&mut self.behind_schema, (entry.table_id, leader, id), add);
        }
        if let Some(at) = entry.given_up_at {
            list(&mut self.given_up, (at, id), add);
        }
    }
}

impl Scene<'_> {
    /// Counts a bounded number of touched regions. Returns whether the census is now current.
    pub fn update_census(&mut self) -> bool {
        if self.now >= self.observed.review_servers_at {
            self.review_servers();
        }
        let mut counted = 0;
        while counted < REGIONS_PER_LOOK
            && let Some(id) = self.observed.uncounted.pop_first()
        {
            self.recount(id);
            counted += 1;
        }
        if counted > 0 {
            metrics::counter!("rangebase_master_examined_regions_total").increment(counted as u64);
        }
        self.observed.uncounted.is_empty()
    }

    /// Touches the regions of the servers that have begun or ceased to serve.
    fn review_servers(&mut self) {
        let heard = self.observed.servers.keys().copied();
        let serving: BTreeSet<u64> = heard.filter(|id| self.is_serving(*id)).collect();
        let first_silence = serving.iter().filter_map(|id| Some(self.pulse(*id)?.at + SUSPECT_AFTER)).min();
        let (observed, present) = (&mut *self.observed, self.catalog.present_servers().count());
        observed.review_servers_at = first_silence.unwrap_or(self.now + Duration::from_secs(3600));

        let census = &observed.census;
        let changed = census.serving.symmetric_difference(&serving).map(|id| census.server(*id));
        let regions: Vec<u64> = changed.flat_map(|totals| totals.members.union(&totals.reported)).copied().collect();
        regions.into_iter().for_each(|id| observed.touch(id, Urgency::High));
        observed.census.serving = serving;

        // The number of servers caps the replicas that a region is expected to have.
        let before = std::mem::replace(&mut observed.census.present, present);
        let is_capped = |table: &Table| before.min(present) < table.schema.replicas as usize;
        if before != present && self.catalog.tables().any(is_capped) {
            observed.touch_all(self.catalog);
        }
    }

    fn recount(&mut self, id: u64) {
        let old = self.observed.census.entries.remove(&id);
        let Some((table, mapped)) = self.catalog.region(id) else {
            old.iter().for_each(|old| self.observed.census.count(id, old, false));
            return self.observed.forget_unmapped(id);
        };
        let new = self.entry_of(table, mapped);
        if old.as_ref() != Some(&new) {
            old.iter().for_each(|old| self.observed.census.count(id, old, false));
            self.observed.census.count(id, &new, true);
        }
        // A region that is gone needs no notice of its own: the one that has its keys now gets one.
        let route = |entry: &Entry| (entry.epoch, entry.leader, entry.term);
        if new.is_open && old.as_ref().map(route) != Some(route(&new)) {
            let range = mapped.region().range.clone();
            self.observed.route_changes.push(ChangedRange { table_id: new.table_id, range });
        }
        self.observed.census.entries.insert(id, new);
    }

    fn entry_of(&self, table: &Table, mapped: &MappedRegion) -> Entry {
        let (region, is_open, version) = (mapped.region(), !table.creating, table.schema.version);
        let (latest, led) = (self.observed.regions.get(&region.id), self.sighting(region.id));
        let load = led.and_then(|sighting| sighting.report.load.as_ref());
        let serving = region.voters().filter(|voter| self.is_serving(voter.server_id)).count();
        let marks = [
            (Mark::Unborn, table.creating || mapped.unborn),
            (Mark::Unconfirmed, !self.has_confirmed(region, version)),
            (Mark::Leaderless, is_open && led.is_none()),
            (Mark::Unsteady, is_open && self.steady(region).is_none()),
            (Mark::UnderReplicated, is_open && serving < self.possible_replicas(table)),
            (Mark::HotRow, is_open && load.is_some_and(|load| load.hot_row.is_some())),
            (Mark::SingleRow, is_open && load.is_some_and(|load| load.single_row)),
        ];
        Entry {
            table_id: table.schema.id,
            is_open,
            replicas: region.replicas.clone(),
            bytes: latest.map_or(0, |sighting| sighting.bytes()),
            reporter: latest.map(|sighting| sighting.server),
            leader: led.map(|sighting| sighting.server),
            epoch: region.epoch,
            term: led.map_or(0, |sighting| sighting.report.term),
            given_up_at: latest.and_then(|sighting| sighting.given_up_at),
            is_behind_schema: version > 1 && led.is_some_and(|sighting| sighting.report.schema_version < version),
            marks: marks.into_iter().filter_map(|(mark, holds)| holds.then_some(mark)).collect(),
        }
    }
}
