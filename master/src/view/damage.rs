//! What the region servers say of their damaged replicas. They rebuild these themselves; the master only reports.

use super::ClusterView;
use rangebase_proto::Region;
use std::collections::BTreeSet;

impl ClusterView<'_> {
    /// Why the region's replica on this live server is damaged.
    pub fn replica_damage(&self, region_id: u64, server: u64) -> Option<&str> {
        let reported = &self.heartbeat(server).filter(|_| self.is_serving(server))?.damaged_replicas;
        reported.get(&region_id).map(String::as_str)
    }

    /// The regions of which some server has reported a damaged replica.
    pub fn damaged_regions(&self) -> impl Iterator<Item = &Region> {
        let ids = self.observed.servers.values().flat_map(|heartbeat| heartbeat.damaged_replicas.keys().copied());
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
            let server = self.catalog.server_name(replica.server_id);
            Some(format!("has a damaged replica on {server}, {outlook}: {cause}"))
        })
    }

    pub fn is_beyond_repair(&self, region: &Region) -> bool {
        region.voters().all(|voter| self.replica_damage(region.id, voter.server_id).is_some())
    }
}
