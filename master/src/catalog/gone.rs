//! Forgetting the ids of regions that were merged away or replaced.
//!
//! Such an id is the fact on which an orphan replica is destroyed. Forgetting it never makes anything garbage, so the
//! worst that can come of it is a replica that stays.

use super::Catalog;
use crate::wire::server_record::Mode;
use crate::wire::{ForgetRegions, GoneRegions, ServerRecord};
use rangebase_proto::level;
use std::collections::{BTreeSet, HashSet};

impl Catalog {
    /// Up to `limit` gone regions that can be forgotten once no present server has a replica of them.
    pub fn forgettable_regions(&self, limit: usize) -> Vec<GoneRegions> {
        if self.level() < level::INCREMENTAL_MASTER || self.tables().all(|table| table.gone_regions.is_empty()) {
            return Vec::new();
        }
        let (first, split_off) = (self.first_forgettable_id(), self.ids_in_answers());
        let (mut room, mut tables) = (limit, Vec::new());
        for table in self.tables() {
            let ids = table.gone_regions.range(first..).filter(|id| !split_off.contains(id));
            let region_ids: Vec<u64> = ids.take(room).copied().collect();
            room -= region_ids.len();
            tables.extend((!region_ids.is_empty()).then_some(GoneRegions { table_id: table.schema.id, region_ids }));
        }
        tables
    }

    pub fn gone_region_count(&self) -> usize {
        self.tables().map(|table| table.gone_regions.len()).sum()
    }

    /// Does nothing if a server has become present that the proposer did not look at.
    pub(super) fn forget_regions(&mut self, command: ForgetRegions) {
        let cleared: BTreeSet<u64> = command.cleared_servers.into_iter().collect();
        if self.present_servers().any(|server| !cleared.contains(&server.id)) {
            return;
        }
        let (first, split_off) = (self.first_forgettable_id(), self.ids_in_answers());
        for GoneRegions { table_id, region_ids } in command.tables {
            let Some(table) = self.tables.get_mut(&table_id) else { continue };
            for id in region_ids.iter().filter(|id| **id >= first && !split_off.contains(id)) {
                table.gone_regions.remove(id);
            }
        }
    }

    /// Notes since when the newly displaced servers are absent. Level 1 cannot store that, so the rise to 2 does it.
    pub(super) fn note_absences(&mut self) {
        if self.level() < level::INCREMENTAL_MASTER {
            return;
        }
        for record in self.servers.values_mut().filter(|record| may_return(record) && record.absent_since_id == 0) {
            record.absent_since_id = self.last_id;
        }
    }

    /// A displaced server cannot be asked, and may come back with any region that is older than its absence.
    fn first_forgettable_id(&self) -> u64 {
        self.servers().filter(|record| may_return(record)).map(|record| record.absent_since_id + 1).max().unwrap_or(0)
    }

    /// A repeat of an operator's split gets its first id again, and must find that id used.
    fn ids_in_answers(&self) -> HashSet<u64> {
        self.answers.iter().map(|answer| answer.id).collect()
    }
}

fn may_return(record: &ServerRecord) -> bool {
    record.displaced && record.mode() != Mode::Retired
}
