//! What the region servers say of their damaged replicas. They rebuild these themselves; the master only tells of it.

use crate::scene::Scene;
use crate::term::Term;
use rangebase_proto::Region;
use rangebase_proto::cluster::DamagedReplica;
use std::collections::{BTreeMap, BTreeSet};

impl Scene<'_> {
    /// Why the region's replica on this live server is damaged.
    pub fn replica_damage(&self, region_id: u64, server: u64) -> Option<&str> {
        let reported = &self.pulse(server).filter(|_| self.is_serving(server))?.damaged_replicas;
        reported.get(&region_id).map(String::as_str)
    }

    /// The regions of which some server has reported a damaged replica.
    pub fn damaged_regions(&self) -> impl Iterator<Item = &Region> {
        let ids = self.observed.servers.values().flat_map(|pulse| pulse.damaged_replicas.keys().copied());
        self.regions(ids.collect::<BTreeSet<u64>>())
    }

    /// The region's damaged replicas, each as a clause about the region.
    pub fn damage_notes(&self, region: &Region) -> impl Iterator<Item = String> {
        let outlook = match self.is_beyond_repair(region) {
            true if region.voters().count() > 1 => {
                "and no sound one: it may stop serving, until `recover` gives up the rows that one cannot read"
            }
            true => "and no sound one: it serves what is readable, and `recover` gives up the rest",
            false => "which is rebuilt from a sound one",
        };
        region.replicas.iter().filter_map(move |replica| {
            let cause = self.replica_damage(region.id, replica.server_id)?;
            Some(format!(
                "has a damaged replica on {}, {outlook}: {cause}",
                self.catalog.server_name(replica.server_id)
            ))
        })
    }

    pub fn is_beyond_repair(&self, region: &Region) -> bool {
        region.voters().all(|voter| self.replica_damage(region.id, voter.server_id).is_some())
    }
}

/// Records an event for each replica that a heartbeat names for the first time, or names no longer.
pub fn record_changes(term: &Term, scene: &Scene, server: u64, now: &[DamagedReplica]) {
    let known = scene.pulse(server).into_iter().flat_map(|pulse| &pulse.damaged_replicas);
    let before: BTreeMap<u64, &String> = known.map(|(id, cause)| (*id, cause)).collect();
    let now: BTreeMap<u64, &String> = now.iter().map(|replica| (replica.region_id, &replica.cause)).collect();
    let record = |these: &BTreeMap<u64, &String>, those: &BTreeMap<u64, &String>, state: &str| {
        for (&region_id, cause) in these.iter().filter(|(id, _)| !those.contains_key(id)) {
            let table = scene.catalog.region(region_id).map_or("", |(table, _)| &table.schema.name);
            let detail = format!("the replica on {} {state}", scene.catalog.server_name(server));
            term.shared.events.of_region("damage", table, region_id, detail, cause);
        }
    };
    record(&now, &before, "is damaged");
    record(&before, &now, "is no longer damaged");
}
