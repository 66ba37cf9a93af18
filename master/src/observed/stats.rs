//! Totals over all regions, and the sets of regions that need attention. `ClusterView::refresh_stats` updates them.

use rangebase_proto::Replica;
use std::collections::{BTreeSet, HashMap};
use std::time::Instant;

/// How many regions are handled in one hold of the master's locks.
pub const REGIONS_PER_BATCH: usize = 1000;

#[derive(Clone, Copy, PartialEq)]
pub enum RegionFlag {
    /// Servers must be told to create the region.
    Unstarted,
    /// No report shows the region with its mapped range and its table's schema.
    Unconfirmed,
    // The rest are only for regions of open tables.
    Leaderless,
    /// The region has no leader whose report the map agrees with.
    Unstable,
    UnderReplicated,
    HotRow,
    SingleRow,
}

const FLAGS: usize = RegionFlag::SingleRow as usize + 1;

/// What one region adds to the statistics.
#[derive(PartialEq)]
pub struct StatsEntry {
    pub table_id: u64,
    pub is_open: bool,
    pub replicas: Vec<Replica>,
    pub bytes: u64,
    /// The server of its latest report, whether that still leads or not.
    pub reporter: Option<u64>,
    pub leader: Option<u64>,
    pub epoch: u64,
    pub term: u64,
    pub given_up_at: Option<Instant>,
    pub is_behind_schema: bool,
    pub flags: Vec<RegionFlag>,
}

#[derive(Default)]
pub struct ServerTotals {
    /// The regions that the map has a replica of on this server.
    pub members: BTreeSet<u64>,
    /// The regions whose latest report came from this server.
    pub reported: BTreeSet<u64>,
    // The rest count only the server's voting replicas.
    pub voters: u64,
    pub leaders: u64,
    pub bytes: u64,
}

/// Part of the observed state, and under its lock.
#[derive(Default)]
pub struct RegionStats {
    /// The regions of open tables.
    pub open_regions: u64,
    entries: HashMap<u64, StatsEntry>,
    servers: HashMap<u64, ServerTotals>,
    /// For each flag, the table and the id of the regions that have it.
    flagged: [BTreeSet<(u64, u64)>; FLAGS],
    /// Table, leader and region, where the leader reports an older schema.
    behind_schema: BTreeSet<(u64, u64, u64)>,
    given_up: BTreeSet<(Instant, u64)>,
    /// The servers that the entries take for serving, and how many they take for present.
    pub serving: BTreeSet<u64>,
    pub present: usize,
}

impl RegionStats {
    pub fn region_ids(&self) -> impl Iterator<Item = u64> {
        self.entries.keys().copied()
    }

    pub fn server(&self, id: u64) -> &ServerTotals {
        static NONE: ServerTotals =
            ServerTotals { members: BTreeSet::new(), reported: BTreeSet::new(), voters: 0, leaders: 0, bytes: 0 };
        self.servers.get(&id).unwrap_or(&NONE)
    }

    /// The regions with this flag, table by table.
    pub fn flagged(&self, flag: RegionFlag) -> impl ExactSizeIterator<Item = u64> {
        self.flagged[flag as usize].iter().map(|(_, region)| *region)
    }

    pub fn flagged_in(&self, flag: RegionFlag, table: u64) -> impl Iterator<Item = u64> {
        self.flagged[flag as usize].range((table, 0)..=(table, u64::MAX)).map(|(_, region)| *region)
    }

    pub fn tables_with(&self, flag: RegionFlag) -> impl Iterator<Item = u64> {
        let from = move |table: u64| self.flagged[flag as usize].range((table, 0)..).next().map(|(table, _)| *table);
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

    /// The last time that a leader stepped down from a region for which no successor has reported.
    pub fn last_given_up_at(&self) -> Option<Instant> {
        self.given_up.last().map(|(at, _)| *at)
    }

    /// Replaces a region's entry, or removes it. Returns the old one.
    pub fn set(&mut self, id: u64, new: Option<StatsEntry>) -> Option<StatsEntry> {
        let old = self.entries.remove(&id);
        if old != new {
            old.iter().for_each(|old| self.count(id, old, false));
            new.iter().for_each(|new| self.count(id, new, true));
        }
        self.entries.extend(new.map(|new| (id, new)));
        old
    }

    /// Adds an entry to every total and list, or takes it out of them.
    fn count(&mut self, id: u64, entry: &StatsEntry, add: bool) {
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
        for flag in &entry.flags {
            debug_assert_ne!(
                self.flagged[*flag as usize].contains(&(entry.table_id, id)),
                add,
                "region {id} is miscounted"
            );
            list(&mut self.flagged[*flag as usize], (entry.table_id, id), add);
        }
        if let Some(leader) = entry.leader.filter(|_| entry.is_behind_schema) {
            list(&mut self.behind_schema, (entry.table_id, leader, id), add);
        }
        if let Some(at) = entry.given_up_at {
            list(&mut self.given_up, (at, id), add);
        }
    }
}
