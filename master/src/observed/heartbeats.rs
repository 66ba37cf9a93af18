//! Takes in heartbeats, at a cost that follows what they name.
//!
//! A [`ServerHeartbeat`] always holds a server's whole state as of one heartbeat: it begins with a full one, and takes
//! an incremental one only on top of the state that the server took its difference from.

use super::replicas::ServerReplicas;
use super::{LeaderReport, ObservedState, SUSPECT_TIMEOUT, Urgency};
use crate::catalog::Catalog;
use rangebase_proto::cluster::{HeartbeatRequest, HeldReplica};
use rangebase_proto::{Position, Region, ServerCounters};
use std::collections::BTreeMap;
use std::time::Instant;

/// A server as of its latest heartbeat.
pub struct ServerHeartbeat {
    pub at: Instant,
    /// Since when its heartbeats have come without a break.
    pub live_since: Instant,
    pub counters: ServerCounters,
    pub requests_per_sec: f64,
    pub unfit: bool,
    pub damage: String,
    /// The cause of each damaged replica, by region.
    pub damaged_replicas: BTreeMap<u64, String>,
    pub bad_files: Vec<String>,
    /// The id by which the server's next heartbeat names this state as its base.
    pub report_id: u64,
    /// The version of the list of servers that this server was last sent.
    pub servers_version: u64,
    pub replicas: ServerReplicas,
}

impl ObservedState {
    /// Whether [`Self::take_heartbeat`] can take this heartbeat.
    pub fn has_base_of(&self, server: u64, beat: &HeartbeatRequest) -> bool {
        beat.base_report_id == 0 || self.servers.get(&server).is_some_and(|p| p.report_id == beat.base_report_id)
    }

    /// Returns whether anything but figures of load has changed. A region with more than `quiet_rate` requests a second
    /// is not merged.
    pub fn take_heartbeat(
        &mut self,
        catalog: &Catalog,
        server: u64,
        mut beat: HeartbeatRequest,
        quiet_rate: f64,
        now: Instant,
    ) -> bool {
        assert!(self.has_base_of(server, &beat), "a difference is taken only on top of its base");
        let mut known = self.servers.remove(&server);
        let mut replicas = known.as_mut().map(|old| std::mem::take(&mut old.replicas)).unwrap_or_default();
        if !beat.damage.is_empty() {
            beat.led.clear();
        }
        let removed = if beat.base_report_id == 0 { replicas.missing_from(&beat) } else { beat.removed_regions };
        let mut has_changed = false;
        for id in removed {
            has_changed |= replicas.by_region.remove(&id).is_some();
            has_changed |= replicas.led.remove(&id) && self.give_up(server, id, now);
        }
        for held in beat.held {
            replicas.insert(held);
            has_changed |= replicas.led.remove(&held.region_id) && self.give_up(server, held.region_id, now);
        }
        for mut report in beat.led {
            let Some(region) = report.region.take() else { continue };
            let Region { id: region_id, table_id, epoch, .. } = region;
            match region.replica_on(server) {
                Some(own) => replicas.insert(HeldReplica { region_id, replica_id: own.id, table_id, epoch }),
                None => _ = replicas.by_region.remove(&region_id),
            }
            replicas.led.insert(region_id);
            match self.take_report(catalog, LeaderReport::new(server, region, report, now), now) {
                None => has_changed |= self.give_up(server, region_id, now),
                Some(Urgency::None) => {}
                Some(urgency) => {
                    self.touch(region_id, urgency);
                    replicas.smoothing.insert(region_id);
                    has_changed |= urgency == Urgency::High;
                }
            }
        }
        let elapsed = now - known.as_ref().map_or(now, |old| old.at);
        replicas.smoothing.retain(|id| {
            let Some(leader) = self.report_by(server, *id) else { return false };
            let has_arrived = leader.smooth(elapsed, quiet_rate, now);
            self.replan(*id, Urgency::Low);
            !has_arrived
        });

        let unbroken = known.as_ref().filter(|_| elapsed < SUSPECT_TIMEOUT);
        let heartbeat = ServerHeartbeat {
            at: now,
            live_since: unbroken.map_or(now, |old| old.live_since),
            counters: beat.counters.unwrap_or_default(),
            requests_per_sec: beat.requests_per_sec,
            unfit: beat.unfit,
            damage: beat.damage,
            damaged_replicas: beat.damaged_replicas.into_iter().map(|one| (one.region_id, one.cause)).collect(),
            bad_files: beat.bad_files,
            report_id: rand::random_range(1..=u64::MAX),
            servers_version: known.as_ref().map_or(0, |old| old.servers_version),
            replicas,
        };
        if let Some(old) = unbroken.filter(|old| old.damage == heartbeat.damage) {
            has_changed |= (old.unfit, old.counters.disk_full) != (heartbeat.unfit, heartbeat.counters.disk_full)
                || old.damaged_replicas != heartbeat.damaged_replicas;
        } else {
            (self.review_servers_at, has_changed) = (now, true);
        }
        self.servers.insert(server, heartbeat);
        has_changed
    }

    fn report_by(&mut self, server: u64, region_id: u64) -> Option<&mut LeaderReport> {
        let leader = self.regions.get_mut(&region_id)?;
        (leader.server == server && leader.given_up_at.is_none()).then_some(leader)
    }

    /// Returns whether the server was still taken for the region's leader.
    fn give_up(&mut self, server: u64, region_id: u64, now: Instant) -> bool {
        let Some(leader) = self.report_by(server, region_id) else { return false };
        leader.given_up_at = Some(now);
        self.touch(region_id, Urgency::High);
        true
    }

    /// Stores a leader's report, or returns `None` if a newer one is known. Epochs and terms never fall, so an ignored
    /// report is of no use later either.
    fn take_report(&mut self, catalog: &Catalog, mut new: LeaderReport, now: Instant) -> Option<Urgency> {
        let Region { id, epoch, .. } = new.region;
        let is_outranked = |old: &LeaderReport| (old.region.epoch, old.report.term) > (epoch, new.report.term);
        if catalog.is_stale(&new.region) || self.regions.get(&id).is_some_and(is_outranked) {
            return None;
        }
        if catalog.epoch_of(id).is_none_or(|mapped| mapped < epoch) {
            self.unrecorded.insert(id);
        }
        if let Some(old) = self.regions.get_mut(&id) {
            return Some(old.update(new, now));
        }
        if let Some(inherited) = self.rate_from_parent(catalog, &new.region) {
            (new.requests_per_sec, new.changed_at) = (inherited, Some(now));
        }
        self.regions.insert(id, new);
        Some(Urgency::High)
    }

    /// The right half of a split takes half of the requests, until it has measured its own.
    fn rate_from_parent(&self, catalog: &Catalog, child: &Region) -> Option<f64> {
        let start = &child.range().start;
        let parent = catalog.table(child.table_id)?.regions_from(Position::At(start)).next()?;
        let parent = self.regions.get(&parent.id)?;
        Some(parent.requests_per_sec / if parent.region.range().contains(start) { 2.0 } else { 1.0 })
    }
}
