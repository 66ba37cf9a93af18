use super::*;
use crate::Tuning;
use crate::catalog::{decode_answer, encode_command};
use crate::census::Mark;
use crate::scene::Scene;
use crate::wire::command::Kind;
use crate::wire::{NewTable, Regions, Register};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use rangebase_proto::cluster::{HeartbeatRequest, HeldReplica, RegionReport};
use rangebase_proto::{RegionLoad, Replica, Server, TableSchema};
use rangebase_replication::document::Document;

const SERVERS: [u64; 3] = [1, 2, 3];
const TABLE: u64 = 4;
const SECOND: Duration = Duration::from_secs(1);

/// A leading master, with a table whose regions are on all three servers.
struct Rig {
    catalog: Catalog,
    observed: Observed,
    tuning: Tuning,
    now: Instant,
}

impl Rig {
    fn new(regions: u8) -> Self {
        let now = Instant::now();
        let mut rig =
            Self { catalog: Catalog::default(), observed: Observed::new(now), tuning: Tuning::default(), now };
        for id in SERVERS {
            let server = Some(Server { address: format!("s:{id}"), ..Server::default() });
            rig.apply(Kind::Register(Register { server, replaces: 0 }));
        }
        let bound = |index: u8| if index.is_multiple_of(regions) { Vec::new() } else { vec![index] };
        let region = |index| Region {
            range: Some(KeyRange::new(bound(index), bound(index + 1))),
            replicas: SERVERS.map(|server_id| Replica { server_id, ..Replica::default() }).into(),
            ..Region::default()
        };
        let schema = Some(TableSchema { name: "t".into(), replicas: 3, ..TableSchema::default() });
        rig.apply(Kind::NewTable(NewTable { schema, regions: (0..regions).map(region).collect(), truncate: false }));
        rig.apply(Kind::OpenTable(TABLE));
        rig
    }

    fn apply(&mut self, kind: Kind) {
        decode_answer(self.catalog.apply(encode_command(0, kind)).unwrap()).unwrap();
        self.observed.follow(&self.catalog, self.now);
    }

    fn regions(&self) -> Vec<Region> {
        self.catalog.table(TABLE).unwrap().regions().cloned().collect()
    }

    /// Incremental, once the server has been heard.
    fn hear(&mut self, server: u64, led: Vec<RegionReport>, held: Vec<HeldReplica>) -> bool {
        let base_report_id = self.observed.servers.get(&server).map_or(0, |pulse| pulse.report_id);
        let beat = HeartbeatRequest { base_report_id, led, held, ..HeartbeatRequest::default() };
        self.observed.hear(&self.catalog, server, beat, 10.0, self.now)
    }

    fn scene(&mut self) -> Scene<'_> {
        let Self { catalog, observed, tuning, now } = self;
        let mut scene = Scene { catalog, observed, tuning, now: *now };
        while !scene.update_census() {}
        scene
    }

    fn has_garbage(&mut self, server: u64) -> bool {
        self.observed.servers.get_mut(&server).unwrap().has_garbage(&self.catalog)
    }
}

fn led(region: &Region, term: u64, bytes: u64, reads_per_sec: f64) -> RegionReport {
    let load = Some(RegionLoad { bytes, reads_per_sec, ..RegionLoad::default() });
    RegionReport { region: Some(region.clone()), term, schema_version: 1, load, ..RegionReport::default() }
}

fn held(region: &Region, server: u64) -> HeldReplica {
    let replica_id = region.replica_on(server).unwrap().id;
    HeldReplica { region_id: region.id, replica_id, table_id: TABLE, epoch: region.epoch }
}

#[test]
fn an_empty_heartbeat_keeps_a_leader_and_touches_no_region() {
    let mut rig = Rig::new(1);
    let region = rig.regions().remove(0);
    assert!(rig.hear(1, vec![led(&region, 1, 0, 0.0)], vec![]));
    rig.scene().observed.unplanned.clear();
    for _ in 0..10 {
        rig.now += SECOND;
        assert!(!rig.hear(1, vec![], vec![]));
        assert!(rig.observed.uncounted.is_empty() && rig.scene().observed.unplanned.is_empty());
    }
    assert!(rig.scene().sighting(region.id).is_some());
    rig.now += SUSPECT_AFTER;
    assert_eq!(Vec::from_iter(rig.scene().observed.census.marked(Mark::Leaderless)), [region.id]);
}

#[test]
fn a_difference_fits_only_the_state_that_it_was_taken_from() {
    let mut rig = Rig::new(1);
    let on = |base_report_id| HeartbeatRequest { base_report_id, ..HeartbeatRequest::default() };
    assert!(!rig.observed.has_base_of(1, &on(5)));
    rig.hear(1, vec![], vec![]);
    let first = rig.observed.servers[&1].report_id;
    assert!(rig.observed.has_base_of(1, &on(first)) && !rig.observed.has_base_of(2, &on(first)));
    rig.hear(1, vec![], vec![]);
    assert!(!rig.observed.has_base_of(1, &on(first)) && rig.observed.has_base_of(1, &on(0)));
}

#[test]
fn a_replica_that_is_not_reported_again_becomes_garbage_with_the_map_and_stays_so_until_it_is_removed() {
    let mut rig = Rig::new(2);
    let mut regions = rig.regions();
    for server in [2, 3] {
        rig.hear(server, vec![], regions.iter().map(|region| held(region, server)).collect());
        assert!(!rig.has_garbage(server));
    }
    regions[0].replicas.pop();
    regions[0].epoch += 1;
    rig.apply(Kind::RecordRegions(Regions { regions: vec![regions[0].clone()] }));
    assert!(!rig.has_garbage(2) && rig.has_garbage(3) && rig.has_garbage(3));

    let (base_report_id, removed_regions) = (rig.observed.servers[&3].report_id, vec![regions[0].id]);
    let beat = HeartbeatRequest { base_report_id, removed_regions, ..HeartbeatRequest::default() };
    rig.observed.hear(&rig.catalog, 3, beat, 0.0, rig.now);
    assert!(!rig.has_garbage(3));
    rig.apply(Kind::DropTable("t".into()));
    assert!(rig.has_garbage(2) && rig.has_garbage(3));
}

#[test]
fn rates_settle_and_regions_calm_down_or_get_stuck_without_further_reports() {
    let mut rig = Rig::new(1);
    let region = rig.regions().remove(0);
    let pass = |rig: &mut Rig, seconds| {
        for _ in 0..seconds {
            rig.now += SECOND;
            SERVERS.into_iter().for_each(|server| _ = rig.hear(server, vec![], vec![]));
        }
        let scene = rig.scene();
        let (table, mapped) = scene.catalog.region(region.id).unwrap();
        (scene.view_of(table, mapped), scene.view_expires_at(&region).map(|at| (at - scene.now).as_secs()))
    };
    rig.hear(1, vec![led(&region, 1, 0, 500.0)], vec![]);
    let (view, expiry) = pass(&mut rig, 100);
    assert_eq!((view.calm, view.requests_per_sec, expiry), (false, 500.0, None));

    let lagging_replicas = vec![region.replicas[2].id];
    rig.hear(1, vec![RegionReport { lagging_replicas, ..led(&region, 1, 0, 0.0) }], vec![]);
    let (view, expiry) = pass(&mut rig, 30);
    assert_eq!((view.calm, view.requests_per_sec, expiry), (false, 0.0, Some(38)));
    let (view, expiry) = pass(&mut rig, 38);
    assert_eq!((view.calm, view.members[2].progress, expiry), (true, crate::scheduler::Progress::Lagging, Some(52)));
    assert_eq!(pass(&mut rig, 52).0.members[2].progress, crate::scheduler::Progress::Stuck);
}

#[test]
fn the_census_agrees_with_a_count_of_all_regions_whatever_happens() {
    let (mut rig, mut dice) = (Rig::new(12), StdRng::seed_from_u64(1));
    for term in 1..3000 {
        let regions = rig.regions();
        let index = dice.random_range(0..regions.len());
        let (mut region, server) = (regions[index].clone(), dice.random_range(1..=3));
        match dice.random_range(0..20) {
            0 => rig.now += 2 * SECOND,
            1 => {
                region.epoch += 1;
                region.replicas[2].learner ^= true;
                rig.hear(server, vec![led(&region, term, 7, 0.0)], vec![]);
            }
            2 if term % 10 == 0 && index + 1 < regions.len() => {
                region.epoch = region.epoch.max(regions[index + 1].epoch) + 1;
                region.range.as_mut().unwrap().end = regions[index + 1].range().end.clone();
                rig.hear(server, vec![led(&region, term, 7, 0.0)], vec![]);
            }
            3 | 4 => {
                let regions = rig.observed.recordable(&rig.catalog).concat();
                rig.apply(Kind::RecordRegions(Regions { regions }));
            }
            5..10 => _ = rig.hear(server, vec![], vec![held(&region, server)]),
            _ => _ = rig.hear(server, vec![led(&region, term, dice.random_range(0..100), 0.0)], vec![]),
        }

        let regions = rig.regions();
        let scene = rig.scene();
        let census = &scene.observed.census;
        let ids = |holds: &dyn Fn(&Region) -> bool| Vec::from_iter(regions.iter().filter(|r| holds(r)).map(|r| r.id));
        let serving = |region: &Region| region.voters().filter(|voter| scene.is_serving(voter.server_id)).count();
        assert_eq!(Vec::from_iter(census.marked(Mark::Leaderless)), ids(&|region| scene.sighting(region.id).is_none()));
        assert_eq!(Vec::from_iter(census.marked(Mark::Unsteady)), ids(&|region| scene.steady(region).is_none()));
        assert_eq!(Vec::from_iter(census.marked(Mark::UnderReplicated)), ids(&|region| serving(region) < 3));
        assert_eq!([census.open_regions as usize, census.region_ids().count()], [regions.len(); 2]);
        for server in SERVERS {
            let voting = ids(&|region| region.voters().any(|voter| voter.server_id == server));
            let leaders = voting.iter().filter(|id| scene.sighting(**id).is_some_and(|seen| seen.server == server));
            let bytes = voting.iter().filter_map(|id| scene.observed.regions.get(id)).map(Sighting::bytes).sum();
            let totals = census.server(server);
            assert_eq!(
                [totals.voters, totals.leaders, totals.bytes],
                [voting.len() as u64, leaders.count() as u64, bytes]
            );
        }
    }
    rig.apply(Kind::DropTable("t".into()));
    rig.observed.recordable(&rig.catalog);
    assert!(rig.scene().observed.census.server(1).members.is_empty() && rig.observed.regions.is_empty());
}
