use crate::support::{create, impatient, routes, schema, status_of, wait_even, wait_event, wait_replicas, wait_state};
use crate::traffic::{Ledger, Traffic};
use rangebase_proto::cluster::InspectRequest;
use rangebase_proto::cluster::region_control_client::RegionControlClient;
use rangebase_proto::net::Dialer;
use rangebase_proto::server_status::State;
use rangebase_proto::{Code, Error, Server};
use rangebase_tests::{Cluster, Node, wait_until};
use std::collections::BTreeSet;

async fn has_no_replica(node: &Node, region_id: u64) -> bool {
    let mut control = RegionControlClient::new(Dialer::default().dial(&node.address()).unwrap());
    let answer = control.inspect(InspectRequest { region_id, ..Default::default() }).await;
    answer.is_err_and(|status| Error::from(status).code() == Code::WrongServer)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dead_servers_replicas_are_rebuilt_and_it_drops_them_when_it_returns() {
    let cluster = impatient(4).start().await;
    let table = create(&cluster, schema(), 4).await;
    let ledger = Ledger::fill(&table, 100).await;
    cluster.cli(&["balancer", "pause"]).await.ok();
    let dead = &cluster.servers[0];
    let held =
        routes(&cluster).await.into_iter().filter(|route| route.servers.iter().any(|s| s.address == dead.address()));
    let held: Vec<u64> = held.map(|route| route.region.unwrap().id).collect();
    assert_eq!(held.len(), 3);

    dead.kill();
    wait_state(&cluster, dead, State::Dead).await;
    wait_replicas(&cluster, 3, |address| address != dead.address()).await;
    wait_event(&cluster, "move", "is dead").await;
    cluster.wait_healthy().await;

    dead.start().await;
    for region_id in held {
        wait_until("the stale replica to be destroyed", async || has_no_replica(dead, region_id).await).await;
    }
    cluster.cli(&["balancer", "resume"]).await.ok();
    wait_even(&cluster).await;
    ledger.verify(&table).await;
    cluster.wait_healthy().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_wiped_server_is_refilled_and_a_readdressed_one_keeps_its_data() {
    let cluster = Cluster::builder().servers(3).start().await;
    let table = create(&cluster, schema(), 3).await;
    let ledger = Ledger::fill(&table, 100).await;
    let id_of = async |node| Some(status_of(&cluster, node).await?.server?.id);
    let [wiped, moved, _] = &cluster.servers[..] else { unreachable!() };
    let (wiped_id, moved_id) = (id_of(wiped).await, id_of(moved).await);

    wiped.wipe();
    wiped.start().await;
    wait_until("a new id", async || id_of(wiped).await != wiped_id).await;
    wait_replicas(&cluster, 3, |_| true).await;
    cluster.wait_healthy().await;

    moved.kill();
    moved.change_address();
    cluster.start().await;
    assert_eq!(id_of(moved).await, moved_id);
    cluster.wait_healthy().await;
    assert_eq!(status_of(&cluster, moved).await.unwrap().counters.unwrap().snapshot_bytes_received, 0);

    // Those two alone must now have every row, and take writes.
    cluster.servers[2].kill();
    ledger.write(&table).await.unwrap();
    ledger.verify(&table).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn replicas_spread_over_racks_and_then_over_a_zone_that_joins() {
    let mut cluster = Cluster::builder().masters(1).prepare();
    let add = |cluster: &mut Cluster, zone: &str, rack: &str| {
        cluster
            .prepare_server()
            .configure(|spec| spec.flags.extend(["--zone", zone, "--rack", rack].map(String::from)));
    };
    let spreads = async |cluster: &Cluster, place: fn(&Server) -> String| -> BTreeSet<usize> {
        routes(cluster)
            .await
            .iter()
            .map(|route| route.servers.iter().map(place).collect::<BTreeSet<_>>().len())
            .collect()
    };
    for rack in ["r1", "r1", "r2"] {
        add(&mut cluster, "east", rack);
    }
    cluster.start().await;
    let table = create(&cluster, schema().replicas(2), 6).await;
    let ledger = Ledger::fill(&table, 50).await;
    assert_eq!(spreads(&cluster, |server| server.rack.clone()).await, [2].into());

    add(&mut cluster, "west", "r1");
    cluster.start().await;
    wait_event(&cluster, "move", "zones").await;
    wait_until("every region to be in both zones", async || spreads(&cluster, |s| s.zone.clone()).await == [2].into())
        .await;
    wait_replicas(&cluster, 2, |_| true).await;
    assert_eq!(spreads(&cluster, |server| server.zone.clone()).await, [2].into());
    ledger.verify(&table).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn draining_and_decommissioning_fail_no_call() {
    let cluster = Cluster::builder().servers(4).start().await;
    let table = create(&cluster, schema(), 8).await;
    let ledger = Ledger::new(100);
    let traffic = Traffic::start(&table, &ledger);
    let (leaving, address) = (&cluster.servers[0], cluster.servers[0].address());

    cluster.cli(&["drain", &address]).await.ok();
    let drained = status_of(&cluster, leaving).await.unwrap();
    assert_eq!((drained.state(), drained.leaders, drained.regions), (State::Drained, 0, 6));
    cluster.cli(&["undrain", &address]).await.ok();
    wait_until("leaderships to return", async || status_of(&cluster, leaving).await.unwrap().leaders > 0).await;

    cluster.cli(&["decommission", &address]).await.ok();
    assert!(status_of(&cluster, leaving).await.is_none());
    assert!(leaving.exit().await.success());
    wait_replicas(&cluster, 3, |other| other != address).await;
    let refusal = cluster.cli(&["decommission", &cluster.servers[1].address()]).await.failed();
    assert!(refusal.contains("wants 3 replicas"), "{refusal}");
    assert!(cluster.cli(&["drain", &address]).await.failed().contains("no region server has the address"));
    traffic.stop().await;
    ledger.verify(&table).await;
    cluster.wait_healthy().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rolling_restart_fails_no_call_and_copies_no_data() {
    let cluster = Cluster::builder().masters(3).servers(3).start().await;
    let table = create(&cluster, schema(), 6).await;
    let ledger = Ledger::new(100);
    let traffic = Traffic::start(&table, &ledger);
    let members =
        async || -> Vec<_> { routes(&cluster).await.into_iter().map(|route| route.region.unwrap().replicas).collect() };
    let before = members().await;
    for node in cluster.nodes() {
        assert!(node.stop().await.success());
        ledger.wait_for_more(20).await;
        cluster.start().await;
        cluster.wait_healthy().await;
    }
    traffic.stop().await;
    ledger.verify(&table).await;
    assert_eq!(members().await, before);
}
