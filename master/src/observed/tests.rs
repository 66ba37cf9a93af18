use super::*;
use crate::Tuning;
use crate::catalog::{decode_answer, encode_command};
use crate::view::ClusterView;
use crate::wire::command::Kind;
use crate::wire::{NewTable, Regions, Register};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use rangebase_proto::cluster::{HeartbeatRequest, HeldReplica, RegionReport};
use rangebase_proto::{RegionLoad, Replica, Server, TableSchema};
use rangebase_replication::state_machine::StateMachine;

const SERVERS: [u64; 3] = [1, 2, 3];
const TABLE: u64 = 4;
const SECOND: Duration = Duration::from_secs(1);

/// A leading master, with a table whose regions are on all three servers.
struct Fixture {
    catalog: Catalog,
    observed: ObservedState,
    tuning: Tuning,
    now: Instant,
}

impl Fixture {
    fn new(regions: u8) -> Self {
        let now = Instant::now();
        let mut fixture =
            Self { catalog: Catalog::default(), observed: ObservedState::new(now), tuning: Tuning::default(), now };
        for id in SERVERS {
            let server = Some(Server { address: format!("s:{id}"), ..Server::default() });
            fixture.apply(Kind::Register(Register { server, replaces: 0 }));
        }
        let bound = |index: u8| if index.is_multiple_of(regions) { Vec::new() } else { vec![index] };
        let region = |index| Region {
            range: Some(KeyRange::new(bound(index), bound(index + 1))),
            replicas: SERVERS.map(|server_id| Replica { server_id, ..Replica::default() }).into(),
            ..Region::default()
        };
        let schema = Some(TableSchema { name: "t".into(), replicas: 3, ..TableSchema::default() });
        fixture.apply(Kind::NewTable(NewTable {
            schema,
            regions: (0..regions).map(region).collect(),
            truncate: false,
        }));
        fixture.apply(Kind::OpenTable(TABLE));
        fixture
    }

    fn apply(&mut self, kind: Kind) {
        decode_answer(self.catalog.apply(encode_command(0, kind)).unwrap()).unwrap();
        self.observed.follow(&self.catalog, self.now);
    }

    fn regions(&self) -> Vec<Region> {
        self.catalog.table(TABLE).unwrap().regions().cloned().collect()
    }

    /// Incremental, once the server has been heard.
    fn take_heartbeat(&mut self, server: u64, led: Vec<RegionReport>, held: Vec<HeldReplica>) -> bool {
        let base_report_id = self.observed.servers.get(&server).map_or(0, |heartbeat| heartbeat.report_id);
        let beat = HeartbeatRequest { base_report_id, led, held, ..HeartbeatRequest::default() };
        self.observed.take_heartbeat(&self.catalog, server, beat, 10.0, self.now)
    }

    fn view(&mut self) -> ClusterView<'_> {
        let Self { catalog, observed, tuning, now } = self;
        let mut view = ClusterView { catalog, observed, tuning, now: *now };
        while !view.refresh_stats() {}
        view
    }

    fn has_garbage(&mut self, server: u64) -> bool {
        self.observed.servers.get_mut(&server).unwrap().replicas.has_garbage(&self.catalog)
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
    let mut fixture = Fixture::new(1);
    let region = fixture.regions().remove(0);
    assert!(fixture.take_heartbeat(1, vec![led(&region, 1, 0, 0.0)], vec![]));
    fixture.view().observed.unplanned.clear();
    for _ in 0..10 {
        fixture.now += SECOND;
        assert!(!fixture.take_heartbeat(1, vec![], vec![]));
        assert!(fixture.observed.uncounted.is_empty() && fixture.view().observed.unplanned.is_empty());
    }
    assert!(fixture.view().leader_of(region.id).is_some());
    fixture.now += SUSPECT_TIMEOUT;
    assert_eq!(Vec::from_iter(fixture.view().observed.stats.flagged(RegionFlag::Leaderless)), [region.id]);
}

#[test]
fn a_difference_fits_only_the_state_that_it_was_taken_from() {
    let mut fixture = Fixture::new(1);
    let on = |base_report_id| HeartbeatRequest { base_report_id, ..HeartbeatRequest::default() };
    assert!(!fixture.observed.has_base_of(1, &on(5)));
    fixture.take_heartbeat(1, vec![], vec![]);
    let first = fixture.observed.servers[&1].report_id;
    assert!(fixture.observed.has_base_of(1, &on(first)) && !fixture.observed.has_base_of(2, &on(first)));
    fixture.take_heartbeat(1, vec![], vec![]);
    assert!(!fixture.observed.has_base_of(1, &on(first)) && fixture.observed.has_base_of(1, &on(0)));
}

#[test]
fn a_replica_that_is_not_reported_again_becomes_garbage_with_the_map_and_stays_so_until_it_is_removed() {
    let mut fixture = Fixture::new(2);
    let mut regions = fixture.regions();
    for server in [2, 3] {
        fixture.take_heartbeat(server, vec![], regions.iter().map(|region| held(region, server)).collect());
        assert!(!fixture.has_garbage(server));
    }
    regions[0].replicas.pop();
    regions[0].epoch += 1;
    fixture.apply(Kind::RecordRegions(Regions { regions: vec![regions[0].clone()] }));
    assert!(!fixture.has_garbage(2) && fixture.has_garbage(3) && fixture.has_garbage(3));

    let (base_report_id, removed_regions) = (fixture.observed.servers[&3].report_id, vec![regions[0].id]);
    let beat = HeartbeatRequest { base_report_id, removed_regions, ..HeartbeatRequest::default() };
    fixture.observed.take_heartbeat(&fixture.catalog, 3, beat, 0.0, fixture.now);
    assert!(!fixture.has_garbage(3));
    fixture.apply(Kind::DropTable("t".into()));
    assert!(fixture.has_garbage(2) && fixture.has_garbage(3));
}

#[test]
fn rates_settle_and_regions_calm_down_or_get_stuck_without_further_reports() {
    let mut fixture = Fixture::new(1);
    let region = fixture.regions().remove(0);
    let pass = |fixture: &mut Fixture, seconds| {
        for _ in 0..seconds {
            fixture.now += SECOND;
            SERVERS.into_iter().for_each(|server| _ = fixture.take_heartbeat(server, vec![], vec![]));
        }
        let view = fixture.view();
        let (table, mapped) = view.catalog.region(region.id).unwrap();
        (view.view_of(table, mapped), view.view_expires_at(&region).map(|at| (at - view.now).as_secs()))
    };
    fixture.take_heartbeat(1, vec![led(&region, 1, 0, 500.0)], vec![]);
    let (view, expiry) = pass(&mut fixture, 100);
    assert_eq!((view.quiet, view.requests_per_sec, expiry), (false, 500.0, None));

    let lagging_replicas = vec![region.replicas[2].id];
    fixture.take_heartbeat(1, vec![RegionReport { lagging_replicas, ..led(&region, 1, 0, 0.0) }], vec![]);
    let (view, expiry) = pass(&mut fixture, 30);
    assert_eq!((view.quiet, view.requests_per_sec, expiry), (false, 0.0, Some(38)));
    let (view, expiry) = pass(&mut fixture, 38);
    assert_eq!(
        (view.quiet, view.members[2].progress, expiry),
        (true, crate::scheduler::ReplicaProgress::Lagging, Some(52))
    );
    assert_eq!(pass(&mut fixture, 52).0.members[2].progress, crate::scheduler::ReplicaProgress::Stuck);
}

#[test]
fn the_statistics_agree_with_a_count_of_all_regions_whatever_happens() {
    let (mut fixture, mut dice) = (Fixture::new(12), StdRng::seed_from_u64(1));
    for term in 1..3000 {
        let regions = fixture.regions();
        let index = dice.random_range(0..regions.len());
        let (mut region, server) = (regions[index].clone(), dice.random_range(1..=3));
        match dice.random_range(0..20) {
            0 => fixture.now += 2 * SECOND,
            1 => {
                region.epoch += 1;
                region.replicas[2].learner ^= true;
                fixture.take_heartbeat(server, vec![led(&region, term, 7, 0.0)], vec![]);
            }
            2 if term % 10 == 0 && index + 1 < regions.len() => {
                region.epoch = region.epoch.max(regions[index + 1].epoch) + 1;
                region.range.as_mut().unwrap().end = regions[index + 1].range().end.clone();
                fixture.take_heartbeat(server, vec![led(&region, term, 7, 0.0)], vec![]);
            }
            3 | 4 => {
                let regions = fixture.observed.recordable(&fixture.catalog).concat();
                fixture.apply(Kind::RecordRegions(Regions { regions }));
            }
            5..10 => _ = fixture.take_heartbeat(server, vec![], vec![held(&region, server)]),
            _ => _ = fixture.take_heartbeat(server, vec![led(&region, term, dice.random_range(0..100), 0.0)], vec![]),
        }

        let regions = fixture.regions();
        let view = fixture.view();
        let stats = &view.observed.stats;
        let ids = |holds: &dyn Fn(&Region) -> bool| Vec::from_iter(regions.iter().filter(|r| holds(r)).map(|r| r.id));
        let serving = |region: &Region| region.voters().filter(|voter| view.is_serving(voter.server_id)).count();
        assert_eq!(
            Vec::from_iter(stats.flagged(RegionFlag::Leaderless)),
            ids(&|region| view.leader_of(region.id).is_none())
        );
        assert_eq!(
            Vec::from_iter(stats.flagged(RegionFlag::Unstable)),
            ids(&|region| view.stable_leader(region).is_none())
        );
        assert_eq!(Vec::from_iter(stats.flagged(RegionFlag::UnderReplicated)), ids(&|region| serving(region) < 3));
        assert_eq!([stats.open_regions as usize, stats.region_ids().count()], [regions.len(); 2]);
        for server in SERVERS {
            let voting = ids(&|region| region.voters().any(|voter| voter.server_id == server));
            let leaders = voting.iter().filter(|id| view.leader_of(**id).is_some_and(|seen| seen.server == server));
            let bytes = voting.iter().filter_map(|id| view.observed.regions.get(id)).map(LeaderReport::bytes).sum();
            let totals = stats.server(server);
            assert_eq!(
                [totals.voters, totals.leaders, totals.bytes],
                [voting.len() as u64, leaders.count() as u64, bytes]
            );
        }
    }
    fixture.apply(Kind::DropTable("t".into()));
    fixture.observed.recordable(&fixture.catalog);
    assert!(fixture.view().observed.stats.server(1).members.is_empty() && fixture.observed.regions.is_empty());
}
