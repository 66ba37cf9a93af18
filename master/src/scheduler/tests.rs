use super::simulation::{RESERVE_BYTES, SPLIT_BYTES, Share, Simulation, Totals};
use super::*;
use std::collections::BTreeSet;

const ROUNDS: usize = 5_000;

fn simulation(seed: u64, servers: usize, regions: usize, replicas: usize) -> (Simulation, Vec<u64>) {
    let mut simulation = Simulation::new(seed);
    let servers = (0..servers).map(|_| simulation.add_server(0, 0)).collect();
    simulation.add_table(regions, replicas);
    (simulation, servers)
}

#[track_caller]
fn settle(simulation: &mut Simulation) -> Totals {
    simulation.settle(ROUNDS).expect("the scheduler never stops")
}

#[track_caller]
fn assert_even(simulation: &Simulation, tolerance: f64) {
    let measures: [fn(&Share) -> f64; 3] = [|share| share.replicas, |share| share.leaders, |share| share.bytes];
    for (name, measure) in ["replicas", "leaders", "bytes"].into_iter().zip(measures) {
        let (least, most) = simulation.extremes(measure);
        assert!(least >= 1.0 - tolerance && most <= 1.0 + tolerance, "{name}: from {least} to {most} of the mean");
    }
}

#[track_caller]
fn assert_whole(simulation: &Simulation, replicas: usize) {
    for region in &simulation.cluster.regions {
        let live =
            region.voters().filter(|voter| simulation.cluster.servers[&voter.server].health == ServerHealth::Live);
        assert_eq!((live.count(), region.members.len()), (replicas, replicas), "{region:?}");
    }
}

fn holds(simulation: &Simulation, server: u64) -> usize {
    simulation.cluster.regions.iter().filter(|region| region.member_on(server).is_some()).count()
}

fn view(simulation: &mut Simulation, server: u64) -> &mut ServerView {
    simulation.cluster.servers.get_mut(&server).unwrap()
}

#[test]
fn two_hundred_servers_with_a_hundred_thousand_regions_converge_and_then_rest() {
    let mut simulation = Simulation::new(1);
    let servers: Vec<u64> = (0..195).map(|index| simulation.add_server(index % 3, index % 15)).collect();
    simulation.add_table(100_000, 3);
    (0..5).for_each(|index| _ = simulation.add_server(index % 3, index));
    simulation.set_health(servers[0], ServerHealth::Dead);
    (simulation.cluster.moves_per_server, simulation.orders_per_round) = (256, 5);
    let totals = settle(&mut simulation);
    assert_even(&simulation, 0.1);
    assert_whole(&simulation, 3);
    println!("{totals:?}");
    let needed = 300_000 * 6 / 199;
    assert!(totals.copies <= needed * 5 / 4, "{totals:?}");
}

#[test]
fn a_new_server_gets_its_share_and_little_else_moves() {
    for (seed, regions, replicas) in
        (0..20).flat_map(|seed| [(seed, 32, 3), (seed, 57, 3), (seed, 200, 3), (seed, 60, 1)])
    {
        let (mut simulation, _) = simulation(seed, 4, regions, replicas);
        settle(&mut simulation);
        let stored: u64 = simulation.cluster.regions.iter().map(|region| region.bytes * replicas as u64).sum();
        simulation.add_server(0, 0);
        let totals = settle(&mut simulation);
        assert_even(&simulation, 0.2);
        let moved = totals.copied_bytes as f64 / (stored as f64 / 5.0);
        assert!(moved <= 1.25, "seed {seed}, {regions} regions: moved {moved} times a fifth");
    }
}

#[test]
fn a_growing_table_ends_even_on_a_server_that_joined_late() {
    for seed in 0..50 {
        let (mut simulation, _) = simulation(seed, 3, 1, 3);
        let region = &mut simulation.cluster.regions[0];
        (region.bytes, region.can_split_by_size) = ((22 + seed) * SPLIT_BYTES, true);
        (0..seed % 7).for_each(|_| _ = simulation.round());
        simulation.add_server(0, 0);
        settle(&mut simulation);
        assert!(simulation.cluster.regions.iter().all(|region| region.bytes <= SPLIT_BYTES));
        assert_even(&simulation, 0.2);
    }
}

#[test]
fn a_silent_server_is_waited_for_and_a_dead_one_is_replaced() {
    let (mut simulation, servers) = simulation(1, 5, 50, 3);
    settle(&mut simulation);
    let held = holds(&simulation, servers[0]);
    simulation.set_health(servers[0], ServerHealth::Suspect);
    assert_eq!(settle(&mut simulation).copies, 0);
    simulation.set_health(servers[0], ServerHealth::Dead);
    let copies = settle(&mut simulation).copies;
    assert_whole(&simulation, 3);
    assert!(copies >= held && copies <= held + held / 10, "{copies} copies for {held} replicas");
}

#[test]
fn with_no_server_to_spare_a_dead_replica_is_kept() {
    let (mut simulation, servers) = simulation(1, 3, 10, 3);
    simulation.set_health(servers[0], ServerHealth::Dead);
    settle(&mut simulation);
    assert_eq!(holds(&simulation, servers[0]), 10);
}

#[test]
fn the_replica_count_follows_the_servers_and_the_table() {
    let (mut simulation, _) = simulation(1, 1, 12, 3);
    assert_whole(&simulation, 1);
    (0..3).for_each(|_| _ = simulation.add_server(0, 0));
    settle(&mut simulation);
    assert_whole(&simulation, 3);
    simulation.cluster.regions.iter_mut().for_each(|region| region.wanted_replicas = 1);
    settle(&mut simulation);
    assert_whole(&simulation, 1);
    assert_eq!(simulation.extremes(|share| share.replicas), (1.0, 1.0));
}

#[test]
fn replicas_spread_over_zones_and_then_over_racks() {
    let (mut simulation, _) = simulation(1, 4, 40, 3);
    let spreads = |simulation: &Simulation, place: fn(&ServerView) -> usize| -> BTreeSet<usize> {
        let spread = |region: &RegionView| {
            region.members.iter().map(|m| place(&simulation.cluster.servers[&m.server])).collect::<BTreeSet<_>>().len()
        };
        simulation.cluster.regions.iter().map(spread).collect()
    };
    simulation.add_server(0, 1);
    simulation.add_server(1, 0);
    settle(&mut simulation);
    assert_eq!((spreads(&simulation, |s| s.zone), spreads(&simulation, |s| s.rack)), ([2].into(), [3].into()));
    simulation.add_server(2, 0);
    settle(&mut simulation);
    assert_eq!(spreads(&simulation, |server| server.zone), [3].into());
}

#[test]
fn draining_moves_leaders_alone_and_decommissioning_moves_all_even_while_paused() {
    let (mut simulation, servers) = simulation(1, 4, 40, 3);
    simulation.cluster.paused = true;
    view(&mut simulation, servers[0]).drained = true;
    assert_eq!(settle(&mut simulation).copies, 0);
    assert!(simulation.cluster.regions.iter().all(|region| region.leader != Some(servers[0])));
    view(&mut simulation, servers[0]).leaving = true;
    assert_eq!(settle(&mut simulation).copies, 30);
    assert_eq!(holds(&simulation, servers[0]), 0);
    simulation.add_server(0, 0);
    assert_eq!(settle(&mut simulation), Totals::default());
}

#[test]
fn small_neighbours_merge_but_not_across_a_users_boundary_or_under_traffic() {
    let (mut simulation, _) = simulation(1, 5, 30, 3);
    let regions = &mut simulation.cluster.regions;
    regions.iter_mut().for_each(|region| region.bytes = 100);
    (regions[10].fixed_start, regions[20].quiet) = (true, false);
    let kept = [0, 10, 20, 21].map(|index| regions[index].id);
    settle(&mut simulation);
    assert_eq!(simulation.cluster.regions.iter().map(|region| region.id).collect::<Vec<_>>(), kept);
    assert_whole(&simulation, 3);
}

#[test]
fn a_hot_region_is_split_and_dealt_out_and_then_moves_stop() {
    for (seed, servers, regions) in (0..30).flat_map(|seed| [(seed, 4, 1), (seed, 4, 16), (seed, 10, 100)]) {
        let (mut simulation, _) = simulation(seed, servers, regions, 3);
        let hot = &mut simulation.cluster.regions[0];
        (hot.requests_per_sec, hot.can_split_by_load, hot.quiet) = (10_000.0, true, false);
        let totals = settle(&mut simulation);
        let (_, busiest) = simulation.extremes(|share| share.requests);
        assert!(
            busiest <= 1.25 && totals.splits <= 8 * servers,
            "seed {seed}, {regions} regions: {busiest}, {totals:?}"
        );
    }
}

#[test]
fn a_hot_row_or_light_traffic_splits_nothing() {
    for (requests_per_sec, can_split_by_load) in [(10_000.0, false), (100.0, true)] {
        let (mut simulation, _) = simulation(1, 4, 16, 3);
        let hot = &mut simulation.cluster.regions[0];
        (hot.requests_per_sec, hot.can_split_by_load) = (requests_per_sec, can_split_by_load);
        let totals = settle(&mut simulation);
        assert_eq!((totals.splits, totals.copies), (0, 0));
    }
}

#[test]
fn steps_that_are_dropped_halfway_leave_nothing_stuck() {
    for seed in 0..30 {
        let (mut simulation, servers) = simulation(seed, 6, 60, 3);
        simulation.drop_chance = 0.3;
        simulation.cluster.regions.iter_mut().skip(30).take(10).for_each(|region| region.bytes = 0);
        simulation.add_server(0, 0);
        (0..seed % 5).for_each(|_| _ = simulation.round());
        simulation.set_health(servers[0], ServerHealth::Dead);
        view(&mut simulation, servers[1]).leaving = true;
        settle(&mut simulation);
        assert_whole(&simulation, 3);
        assert_eq!(holds(&simulation, servers[1]), 0);
        assert_even(&simulation, 0.2);
    }
}

#[test]
fn no_server_receives_more_replicas_at_once_than_allowed() {
    let (mut simulation, _) = simulation(1, 4, 200, 3);
    let newcomer = simulation.add_server(0, 0);
    let mut most = 0;
    for _ in 0..50 {
        simulation.round();
        let learners = simulation.cluster.regions.iter().filter_map(|region| region.member_on(newcomer));
        most = most.max(learners.filter(|member| member.learner).count());
    }
    assert_eq!(most, simulation.cluster.moves_per_server);
}

#[test]
fn a_voter_goes_only_after_its_successor_votes_and_a_majority_has_caught_up() {
    let member = |server, learner, progress| ReplicaView { replica_id: 10 * server, server, learner, progress };
    let (well, goal) = (ReplicaProgress::CaughtUp, Placement { servers: vec![2, 3, 4], leader: None });
    let next = |fourth: Option<ReplicaView>, third| {
        let members =
            [member(1, false, well), member(2, false, well), member(3, false, third)].into_iter().chain(fourth);
        next_order(&RegionView { members: members.collect(), leader: Some(1), ..RegionView::default() }, &goal)
    };
    assert_eq!(next(None, well), NextOrder::AddLearner(4));
    assert_eq!(next(Some(member(4, true, well)), well), NextOrder::Promote(40));
    assert_eq!(next(Some(member(4, false, ReplicaProgress::Lagging)), ReplicaProgress::Silent), NextOrder::Wait);
    assert_eq!(next(Some(member(4, false, ReplicaProgress::Lagging)), well), NextOrder::TransferLeader(30));
}

fn leave_free(simulation: &mut Simulation, server: u64, free_bytes: u64) {
    simulation.disk_bytes.insert(server, simulation.stored_bytes(server) + free_bytes);
}

#[test]
fn a_full_disk_sheds_what_it_must_even_while_paused_and_is_not_filled_again() {
    for (seed, replicas) in (0..20).flat_map(|seed| [(seed, 1), (seed, 3)]) {
        let (mut simulation, servers) = simulation(seed, 4, 80, replicas);
        settle(&mut simulation);
        (simulation.cluster.paused, simulation.drop_chance) = (true, if seed % 2 == 0 { 0.0 } else { 0.3 });
        let held = holds(&simulation, servers[0]);
        leave_free(&mut simulation, servers[0], RESERVE_BYTES / 2);
        settle(&mut simulation);
        assert!(!view(&mut simulation, servers[0]).disk_full);
        assert_whole(&simulation, replicas);
        // A reserve's worth is at most eight regions.
        let kept = holds(&simulation, servers[0]);
        assert!(held - kept <= 8, "seed {seed}: {kept} of {held} stay");

        simulation.cluster.paused = false;
        settle(&mut simulation);
        assert!(holds(&simulation, servers[0]) <= kept, "seed {seed}");
    }
}

#[test]
fn a_full_disk_keeps_its_replicas_while_no_server_has_room_for_them() {
    let (mut simulation, servers) = simulation(1, 4, 20, 3);
    settle(&mut simulation);
    leave_free(&mut simulation, servers[0], RESERVE_BYTES / 2);
    servers[1..].iter().for_each(|server| leave_free(&mut simulation, *server, RESERVE_BYTES + SPLIT_BYTES));
    assert_eq!(settle(&mut simulation), Totals::default());
    simulation.add_server(0, 0);
    settle(&mut simulation);
    assert!(simulation.cluster.servers.values().all(|server| !server.disk_full));
    assert_whole(&simulation, 3);
}

#[test]
fn repair_and_new_regions_fill_no_disk() {
    let (mut simulation, servers) = simulation(1, 5, 60, 3);
    settle(&mut simulation);
    leave_free(&mut simulation, servers[0], 3 * RESERVE_BYTES);
    leave_free(&mut simulation, servers[1], RESERVE_BYTES + 1);
    let held = [0, 1].map(|index| holds(&simulation, servers[index]));
    simulation.cluster.paused = true;
    simulation.set_health(servers[4], ServerHealth::Dead);
    for _ in 0..200 {
        assert!(simulation.round().iter().all(|step| !matches!(step.reason, Reason::Full(_))));
    }
    assert!(holds(&simulation, servers[0]) > held[0]);
    assert_eq!(holds(&simulation, servers[1]), held[1]);
    let placements = place_new_regions(&simulation.cluster, 8, 3).unwrap();
    assert!(placements.iter().all(|placement| !placement.contains(&servers[1])));
}
