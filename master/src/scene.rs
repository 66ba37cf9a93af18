//! The catalog and the reports together, at one instant: who is alive, who leads, and the scheduler's view.

use crate::Tuning;
use crate::catalog::{Catalog, Table};
use crate::observed::{Observed, Pulse, SETTLING, SUSPECT_AFTER, Sighting};
use crate::scheduler::{Cluster, DiskView, Health, Member, Progress, RegionView, ServerView};
use crate::wire::server_record::Mode;
use crate::wire::{MappedRegion, ServerRecord};
use rangebase_proto::{Region, Replica, Route, Switch, text};
use std::collections::HashMap;
use std::time::{Duration, Instant};

/// The least time that a lagging voter has to catch up, and the time that a learner has to receive its region.
const VOTER_PATIENCE: Duration = Duration::from_secs(30);
const LEARNER_PATIENCE: Duration = Duration::from_secs(30 * 60);

const HANDOVER: Duration = Duration::from_secs(1);

pub struct Scene<'a> {
    pub catalog: &'a Catalog,
    pub observed: &'a mut Observed,
    pub tuning: &'a Tuning,
    pub now: Instant,
}

impl Scene<'_> {
    pub fn pulse(&self, server: u64) -> Option<&Pulse> {
        self.observed.servers.get(&server)
    }

    pub fn health(&self, server: u64) -> Health {
        let heard = self.pulse(server).map(|pulse| pulse.at);
        let silent_since = heard.into_iter().fold(self.observed.listening_since, Instant::max);
        if self.catalog.server(server).is_some_and(ServerRecord::is_gone) {
            Health::Gone
        } else if heard.is_some_and(|at| self.now - at < SUSPECT_AFTER) {
            Health::Live
        } else if self.now - silent_since < self.tuning.dead_after.max(SUSPECT_AFTER) {
            Health::Suspect
        } else {
            Health::Dead
        }
    }

    pub fn is_damaged(&self, server: u64) -> bool {
        self.pulse(server).is_some_and(|pulse| !pulse.damage.is_empty())
    }

    /// It is live, and its data is sound.
    pub fn is_serving(&self, server: u64) -> bool {
        self.health(server) == Health::Live && !self.is_damaged(server)
    }

    pub fn serving_servers(&self) -> Vec<u64> {
        self.catalog.present_servers().map(|server| server.id).filter(|id| self.is_serving(*id)).collect()
    }

    /// Every server has been heard, or has had its chance. Before that, silence means nothing.
    pub fn is_informed(&self) -> bool {
        self.now - self.observed.listening_since >= SUSPECT_AFTER
            || self.catalog.present_servers().all(|server| self.health(server.id) == Health::Live)
    }

    /// The replicas that the table wants, or fewer while there are fewer servers.
    pub fn possible_replicas(&self, table: &Table) -> usize {
        self.catalog.present_servers().take(table.schema.replicas as usize).count()
    }

    /// The report of the region's present leader.
    pub fn sighting(&self, region_id: u64) -> Option<&Sighting> {
        self.observed
            .regions
            .get(&region_id)
            .filter(|sighting| sighting.given_up_at.is_none() && self.is_serving(sighting.server))
    }

    /// Its leader has only just let go, so the successor's report is likely on its way.
    pub fn is_changing_hands(&self, region: &Region) -> bool {
        let given_up_at = self.observed.regions.get(&region.id).and_then(|sighting| sighting.given_up_at);
        given_up_at.is_some_and(|at| self.now - at < HANDOVER)
    }

    pub fn is_any_changing_hands(&self) -> bool {
        self.observed.census.last_given_up_at().is_some_and(|at| self.now - at < HANDOVER)
    }

    /// Whether the region applies this version of its table's schema, or a later one. After a split that the map
    /// lacks, one half's report says nothing of the other.
    pub fn has_confirmed(&self, region: &Region, schema_version: u64) -> bool {
        let latest = self.observed.regions.get(&region.id).filter(|latest| latest.region.range == region.range);
        latest.is_some_and(|latest| latest.report.schema_version >= schema_version)
    }

    /// Those of these regions that the map has.
    pub fn regions(&self, ids: impl IntoIterator<Item = u64>) -> impl Iterator<Item = &Region> {
        ids.into_iter().filter_map(|id| Some(self.catalog.region(id)?.1.region()))
    }

    /// The regions with a replica on this server, by the census.
    pub fn regions_on(&self, server: u64) -> impl Iterator<Item = &Region> {
        self.regions(self.observed.census.server(server).members.iter().copied())
    }

    /// The leader's report, if the map agrees with it.
    pub fn steady(&self, region: &Region) -> Option<&Sighting> {
        self.sighting(region.id).filter(|sighting| sighting.region.epoch == region.epoch)
    }

    pub fn route(&self, region: &Region) -> Route {
        let records = region.replicas.iter().filter_map(|replica| self.catalog.server(replica.server_id));
        let leader = self.sighting(region.id).filter(|sighting| region.replica_on(sighting.server).is_some());
        Route {
            region: Some(region.clone()),
            leader_server_id: leader.map_or(0, |sighting| sighting.server),
            servers: records.filter(|record| !record.is_gone()).map(|record| record.server().clone()).collect(),
            term: leader.map_or(0, |sighting| sighting.report.term),
        }
    }

    /// A region as messages name it.
    pub fn region_name(&self, region: &Region) -> String {
        let table = self.catalog.table(region.table_id).map_or("a dropped table", |table| &table.schema.name);
        let (start, end) = (text::excerpt(&region.range().start), text::excerpt(&region.range().end));
        format!("region {} of {table} ['{start}', '{end}')", region.id)
    }

    /// Enough to place a replica: the regions that are moving, and the others as each server's totals by the census.
    pub fn outline(&self) -> Cluster {
        let mut cluster = self.servers_alone();
        let moving = self.observed.claims().keys().filter_map(|id| self.catalog.region(*id));
        cluster.regions.extend(moving.map(|(table, mapped)| self.view_of(table, mapped)));
        for (&id, server) in &mut cluster.servers {
            let totals = self.observed.census.server(id);
            (server.unlisted_replicas, server.unlisted_leaders) = (totals.members.len() as u64, totals.leaders);
        }
        for region in &cluster.regions {
            for member in &region.members {
                let Some(server) = cluster.servers.get_mut(&member.server) else { continue };
                let leads = region.leader == Some(member.server);
                server.unlisted_replicas = server.unlisted_replicas.saturating_sub(1);
                server.unlisted_leaders = server.unlisted_leaders.saturating_sub(leads.into());
            }
        }
        cluster
    }

    /// The scheduler's view without any region.
    pub fn servers_alone(&self) -> Cluster {
        let (mut zones, mut racks) = (HashMap::new(), HashMap::new());
        let servers = self.catalog.servers().map(|record| {
            let (server, next_zone, next_rack) = (record.server(), zones.len(), racks.len());
            let zone = *zones.entry(&server.zone).or_insert(next_zone);
            let rack = *racks.entry((zone, &server.rack)).or_insert(next_rack);
            (server.id, ServerView { zone, rack, ..self.server_view(server.id) })
        });
        Cluster {
            servers: servers.collect(),
            paused: self.catalog.balancer_paused,
            splits_off: self.catalog.switched_off.contains(&Switch::Split),
            merges_off: [Switch::Merge, Switch::Normalizer]
                .iter()
                .any(|switch| self.catalog.switched_off.contains(switch)),
            moves_per_server: self.tuning.moves_per_server,
            busy_requests_per_sec: self.tuning.busy_requests_per_sec,
            ..Cluster::default()
        }
    }

    /// Without its zone and rack.
    pub fn server_view(&self, id: u64) -> ServerView {
        let (mode, health) = (self.catalog.server(id).map(ServerRecord::mode).unwrap_or_default(), self.health(id));
        ServerView {
            health,
            drained: mode == Mode::Drained,
            leaving: mode == Mode::Decommissioning || self.is_damaged(id),
            hopeless: mode == Mode::Decommissioning && health != Health::Live || self.is_damaged(id),
            unfit: self.pulse(id).is_some_and(|pulse| pulse.unfit),
            disk_full: self.pulse(id).is_some_and(|pulse| pulse.counters.disk_full),
            disk: self.pulse(id).map(|pulse| DiskView {
                free_bytes: pulse.counters.disk_free_bytes,
                reserve_bytes: pulse.counters.disk_reserve_bytes,
            }),
            ..ServerView::default()
        }
    }

    pub fn view_of(&self, table: &Table, mapped: &MappedRegion) -> RegionView {
        let (region, observed) = (mapped.region(), &*self.observed);
        let (latest, steady) = (observed.regions.get(&region.id), self.steady(region));
        let is_pending = |until: Option<Instant>| until.is_some_and(|until| until > self.now);
        let claim = observed.claims().get(&region.id);
        let is_settled = steady.is_some_and(|sighting| sighting.is_settled(self.now));
        let splittable = steady.filter(|_| table.schema.ban_on_splits().is_none());
        let member = |replica: &Replica| Member {
            replica_id: replica.id,
            server: replica.server_id,
            learner: replica.learner,
            progress: self.progress(replica, latest),
        };
        RegionView {
            id: region.id,
            members: region.replicas.iter().map(member).collect(),
            leader: self.sighting(region.id).map(|sighting| sighting.server),
            wanted_replicas: table.schema.replicas as usize,
            split_bytes: table.schema.split_bytes,
            bytes: latest.map_or(0, Sighting::bytes),
            requests_per_sec: latest.map_or(0.0, |sighting| sighting.requests_per_sec),
            can_split_by_size: splittable.is_some_and(|sighting| !sighting.report.size_split_key.is_empty()),
            can_split_by_load: is_settled
                && splittable.is_some_and(|sighting| !sighting.report.load_split_key.is_empty()),
            fixed_start: region.range().start.is_empty()
                || mapped.starts_at_users_boundary()
                || !table.schema.merges_by_itself(),
            calm: steady.and_then(|sighting| self.calm_at(sighting)).is_some_and(|at| at <= self.now),
            resting: is_pending(observed.resting_until(region.id)),
            busy: table.creating
                || claim.is_some()
                || is_pending(observed.blocked_until(region.id))
                || steady.is_none_or(|sighting| sighting.report.merging),
            moving_to: claim.cloned().flatten(),
        }
    }

    /// When time alone next changes [`Self::view_of`], other than by a server's silence.
    pub fn view_expires_at(&self, region: &Region) -> Option<Instant> {
        let latest = self.observed.regions.get(&region.id);
        let times = [
            self.observed.resting_until(region.id),
            self.observed.blocked_until(region.id),
            latest.and_then(|sighting| Some(sighting.changed_at? + SETTLING)),
            latest.and_then(|sighting| self.calm_at(sighting)),
        ];
        let stuck =
            region.replicas.iter().map(|replica| self.stuck_at(replica, *latest?.lagging_since.get(&replica.id)?));
        times.into_iter().chain(stuck).flatten().filter(|at| *at > self.now).min()
    }

    fn calm_at(&self, sighting: &Sighting) -> Option<Instant> {
        sighting.quiet_since?.checked_add(self.tuning.merge_after)
    }

    fn stuck_at(&self, replica: &Replica, lagging_since: Instant) -> Option<Instant> {
        let patience = self.tuning.dead_after.max(if replica.learner { LEARNER_PATIENCE } else { VOTER_PATIENCE });
        self.pulse(replica.server_id)?.live_since.max(lagging_since).checked_add(patience)
    }

    pub fn progress(&self, replica: &Replica, sighting: Option<&Sighting>) -> Progress {
        if sighting.is_some_and(|sighting| sighting.report.lost_replicas.contains(&replica.id)) {
            return Progress::Lost;
        }
        if !self.is_serving(replica.server_id) {
            return Progress::Silent;
        }
        let Some(since) = sighting.and_then(|sighting| sighting.lagging_since.get(&replica.id)) else {
            return Progress::InStep;
        };
        let is_stuck = self.stuck_at(replica, *since).is_some_and(|at| at <= self.now);
        if is_stuck { Progress::Stuck } else { Progress::Lagging }
    }
}
