//! Takes in heartbeats, at a cost that follows what they name.
//!
//! A [`Pulse`] always holds a server's whole state as of one heartbeat: it begins with a full one, and takes an
//! incremental one only on top of the very state that the server took its difference from.

use super::{Observed, SUSPECT_AFTER, Sighting, Urgency};
use crate::catalog::Catalog;
use rangebase_proto::cluster::{HeartbeatRequest, HeldReplica, RegionReport};
use rangebase_proto::{Position, Region, ServerCounters};
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::time::Instant;

/// A server as of its latest heartbeat.
pub struct Pulse {
    pub at: Instant,
    /// Since when its heartbeats have come without a break.
    pub live_since: Instant,
    pub counters: ServerCounters,
    pub requests_per_sec: f64,
    pub unfit: bool,
    pub damage: String,
    /// The cause, by region.
    pub damaged_replicas: BTreeMap<u64, String>,
    pub bad_files: Vec<String>,
    /// Stands for this state in the server's next heartbeat.
    pub report_id: u64,
    /// The version of the list of servers that the answer left it with.
    pub servers_version: u64,
    /// All its replicas, by region.
    replicas: HashMap<u64, HeldReplica>,
    led: HashSet<u64>,
    /// The regions whose replica here may be garbage: it is, or it or the map has changed since it was judged.
    suspects: Suspects,
    /// The regions that it leads whose smoothed rate has yet to reach the reported one.
    smoothing: BTreeSet<u64>,
}

enum Suspects {
    All,
    These(BTreeSet<u64>),
}

impl Pulse {
    fn new(now: Instant) -> Self {
        Self {
            at: now,
            live_since: now,
            counters: ServerCounters::default(),
            requests_per_sec: 0.0,
            unfit: false,
            damage: String::new(),
            damaged_replicas: BTreeMap::new(),
            bad_files: Vec::new(),
            report_id: 0,
            servers_version: 0,
            replicas: HashMap::new(),
            led: HashSet::new(),
            suspects: Suspects::All,
            smoothing: BTreeSet::new(),
        }
    }

    pub fn replicas(&self) -> impl Iterator<Item = &HeldReplica> {
        self.replicas.values()
    }

    /// The replicas that it does not lead.
    pub fn held(&self) -> impl Iterator<Item = &HeldReplica> {
        self.replicas().filter(|held| !self.led.contains(&held.region_id))
    }

    /// Garbage stays suspect until the server reports it gone, so that a lost order is given again.
    pub fn has_garbage(&mut self, catalog: &Catalog) -> bool {
        let is_garbage = |id: &u64| self.replicas.get(id).is_some_and(|held| catalog.garbage(held).is_some());
        let garbage: BTreeSet<u64> = match &self.suspects {
            Suspects::All => self.replicas.keys().copied().filter(is_garbage).collect(),
            Suspects::These(ids) => ids.iter().copied().filter(is_garbage).collect(),
        };
        let has_garbage = !garbage.is_empty();
        self.suspects = Suspects::These(garbage);
        has_garbage
    }

    pub(super) fn suspect(&mut self, region_ids: &[u64]) {
        if let Suspects::These(suspects) = &mut self.suspects {
            suspects.extend(region_ids.iter().filter(|id| self.replicas.contains_key(id)));
        }
    }

    pub(super) fn suspect_all(&mut self) {
        self.suspects = Suspects::All;
    }

    fn hold(&mut self, held: HeldReplica) {
        if self.replicas.insert(held.region_id, held) != Some(held) {
            self.suspect(&[held.region_id]);
        }
    }

    /// The regions that it had, and that a full heartbeat does not name.
    fn missing_from(&self, beat: &HeartbeatRequest) -> Vec<u64> {
        let led = beat.led.iter().filter_map(|report| Some(report.region.as_ref()?.id));
        let named: HashSet<u64> = led.chain(beat.held.iter().map(|held| held.region_id)).collect();
        self.replicas.keys().chain(&self.led).copied().filter(|id| !named.contains(id)).collect()
    }
}

impl Observed {
    /// Whether [`Self::hear`] can take this heartbeat.
    pub fn has_base_of(&self, server: u64, beat: &HeartbeatRequest) -> bool {
        beat.base_report_id == 0 || self.servers.get(&server).is_some_and(|p| p.report_id == beat.base_report_id)
    }

    /// Returns whether anything but figures has changed. A region with more than `calm_rate` requests a second is not
    /// merged.
    pub fn hear(
        &mut self,
        catalog: &Catalog,
        server: u64,
        mut beat: HeartbeatRequest,
        calm_rate: f64,
        now: Instant,
    ) -> bool {
        assert!(self.has_base_of(server, &beat), "a difference is taken only on top of its base");
        let known = self.servers.remove(&server);
        let has_resumed = known.as_ref().is_none_or(|pulse| now - pulse.at >= SUSPECT_AFTER);
        let mut pulse = known.unwrap_or_else(|| Pulse::new(now));
        if !beat.damage.is_empty() {
            beat.led.clear();
        }
        let removed = if beat.base_report_id == 0 { pulse.missing_from(&beat) } else { beat.removed_regions };
        let mut is_news = false;
        for id in removed {
            is_news |= pulse.replicas.remove(&id).is_some();
            is_news |= pulse.led.remove(&id) && self.give_up(server, id, now);
        }
        for held in beat.held {
            pulse.hold(held);
            is_news |= pulse.led.remove(&held.region_id) && self.give_up(server, held.region_id, now);
        }
        for mut report in beat.led {
            let Some(region) = report.region.take() else { continue };
            let Region { id: region_id, table_id, epoch, .. } = region;
            match region.replica_on(server) {
                Some(own) => pulse.hold(HeldReplica { region_id, replica_id: own.id, table_id, epoch }),
                None => _ = pulse.replicas.remove(&region_id),
            }
            pulse.led.insert(region_id);
            match self.sight(catalog, server, region, report, now) {
                None => is_news |= self.give_up(server, region_id, now),
                Some(Urgency::None) => {}
                Some(urgency) => {
                    self.touch(region_id, urgency);
                    pulse.smoothing.insert(region_id);
                    is_news |= urgency == Urgency::High;
                }
            }
        }
        let elapsed = now - pulse.at;
        pulse.smoothing.retain(|id| {
            let Some(sighting) = self.own_sighting(server, *id) else { return false };
            let has_arrived = sighting.smooth(elapsed, calm_rate, now);
            self.replan(*id, Urgency::Low);
            !has_arrived
        });

        if has_resumed || pulse.damage != beat.damage {
            (self.review_servers_at, is_news) = (now, true);
        }
        let counters = beat.counters.unwrap_or_default();
        let damaged_replicas = beat.damaged_replicas.into_iter().map(|one| (one.region_id, one.cause)).collect();
        is_news |= (pulse.unfit, pulse.counters.disk_full) != (beat.unfit, counters.disk_full)
            || pulse.damaged_replicas != damaged_replicas;
        let pulse = Pulse {
            at: now,
            live_since: if has_resumed { now } else { pulse.live_since },
            counters,
            requests_per_sec: beat.requests_per_sec,
            unfit: beat.unfit,
            damage: beat.damage,
            damaged_replicas,
            bad_files: beat.bad_files,
            report_id: rand::random_range(1..=u64::MAX),
            ..pulse
        };
        self.servers.insert(server, pulse);
        is_news
    }

    fn own_sighting(&mut self, server: u64, region_id: u64) -> Option<&mut Sighting> {
        let sighting = self.regions.get_mut(&region_id)?;
        (sighting.server == server && sighting.given_up_at.is_none()).then_some(sighting)
    }

    /// Returns whether the server was still taken for the region's leader.
    fn give_up(&mut self, server: u64, region_id: u64, now: Instant) -> bool {
        let Some(sighting) = self.own_sighting(server, region_id) else { return false };
        sighting.given_up_at = Some(now);
        self.touch(region_id, Urgency::High);
        true
    }

    /// `None` if something newer is known. Epochs and terms never fall, so the same report is of no use later either.
    fn sight(
        &mut self,
        catalog: &Catalog,
        server: u64,
        region: Region,
        report: RegionReport,
        now: Instant,
    ) -> Option<Urgency> {
        let id = region.id;
        let is_outranked = |old: &Sighting| (old.region.epoch, old.report.term) > (region.epoch, report.term);
        if catalog.has_outgrown(&region) || self.regions.get(&id).is_some_and(is_outranked) {
            return None;
        }
        if catalog.region(id).is_none_or(|(_, mapped)| mapped.region().epoch < region.epoch) {
            self.unrecorded.insert(id);
        }
        if let Some(old) = self.regions.get_mut(&id) {
            return Some(old.update(server, region, report, now));
        }
        let inherited = self.rate_from_parent(catalog, &region);
        self.regions.insert(id, Sighting::first(server, region, report, inherited, now));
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
