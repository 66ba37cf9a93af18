//! The replicas that one server has reported, and which of them may be garbage.

use crate::catalog::Catalog;
use rangebase_proto::cluster::{HeartbeatRequest, HeldReplica};
use std::collections::{BTreeSet, HashMap, HashSet};

#[derive(Default)]
pub struct ServerReplicas {
    pub(super) by_region: HashMap<u64, HeldReplica>,
    pub(super) led: HashSet<u64>,
    /// The led regions whose smoothed rate has yet to reach the reported one.
    pub(super) smoothing: BTreeSet<u64>,
    /// The regions whose replica may be garbage: it was at the last check, or it or the map has changed since. `None`
    /// stands for all.
    suspects: Option<BTreeSet<u64>>,
}

impl ServerReplicas {
    pub fn all(&self) -> impl Iterator<Item = &HeldReplica> {
        self.by_region.values()
    }

    pub fn not_led(&self) -> impl Iterator<Item = &HeldReplica> {
        self.all().filter(|held| !self.led.contains(&held.region_id))
    }

    /// Garbage stays suspect until the server reports it gone, so that a lost order is given again.
    pub fn has_garbage(&mut self, catalog: &Catalog) -> bool {
        let is_garbage = |id: &u64| self.by_region.get(id).is_some_and(|held| catalog.garbage(held).is_some());
        let garbage: BTreeSet<u64> = match &self.suspects {
            None => self.by_region.keys().copied().filter(is_garbage).collect(),
            Some(ids) => ids.iter().copied().filter(is_garbage).collect(),
        };
        !self.suspects.insert(garbage).is_empty()
    }

    pub(super) fn suspect(&mut self, region_ids: &[u64]) {
        if let Some(suspects) = &mut self.suspects {
            suspects.extend(region_ids.iter().filter(|id| self.by_region.contains_key(id)));
        }
    }

    pub(super) fn suspect_all(&mut self) {
        self.suspects = None;
    }

    pub(super) fn insert(&mut self, held: HeldReplica) {
        if self.by_region.insert(held.region_id, held) != Some(held) {
            self.suspect(&[held.region_id]);
        }
    }

    /// The known regions that a full heartbeat does not name.
    pub(super) fn missing_from(&self, beat: &HeartbeatRequest) -> Vec<u64> {
        let led = beat.led.iter().filter_map(|report| Some(report.region.as_ref()?.id));
        let named: HashSet<u64> = led.chain(beat.held.iter().map(|held| held.region_id)).collect();
        self.by_region.keys().chain(&self.led).copied().filter(|id| !named.contains(id)).collect()
    }
}
