//! Heartbeats, and the master's work on them, follow changes.

use crate::support::{TABLE, counter, create, rise_during_heartbeats, routes, schema, wait_highest_level};
use rangebase_proto::cluster::coordinator_client::CoordinatorClient;
use rangebase_proto::cluster::{HeartbeatRequest, HeartbeatResponse};
use rangebase_proto::level::{InForce, SUPPORTED};
use rangebase_proto::net::Dialer;
use rangebase_proto::{PROTOCOL_VERSION, Server};
use rangebase_tests::{Cluster, Node, wait_for, wait_until};
use std::sync::Arc;

const FULL: &str = "rangebase_master_heartbeats_total{kind=\"full\"}";
const INCREMENTAL: &str = "rangebase_master_heartbeats_total{kind=\"incremental\"}";
const REGIONS: &str = "rangebase_master_heartbeat_regions_total";
const BYTES: &str = "rangebase_master_heartbeat_bytes_total";
const EXAMINED: &str = "rangebase_master_examined_regions_total";
const LISTED: &str = "rangebase_master_listed_regions_total";
const PLANS: &str = "rangebase_master_plan_seconds_count";

/// Waits for twelve heartbeats in a row during which the master deals with no region, and returns their mean bytes.
async fn wait_idle(master: &Node) -> f64 {
    wait_for("the master to be idle", async || {
        let names = [BYTES, INCREMENTAL, FULL, REGIONS, EXAMINED, LISTED, PLANS];
        let [bytes, heartbeats, work @ ..] = rise_during_heartbeats(master, 12, names).await;
        (work == [0.0; 5]).then_some(bytes / heartbeats)
    })
    .await
}

async fn leaders(cluster: &Cluster) -> usize {
    routes(cluster).await.iter().filter_map(|route| route.leader()).count()
}

#[tokio::test(flavor = "multi_thread")]
async fn idle_regions_cost_the_master_nothing_and_a_change_costs_only_its_own_regions() {
    let cluster = Cluster::builder().servers(3).start().await;
    let master = &cluster.masters[0];
    let without_regions = wait_idle(master).await;
    let table = create(&cluster, schema(), 64).await;
    let with_regions = wait_idle(master).await;
    assert!(with_regions < without_regions + 16.0, "a heartbeat grew from {without_regions} to {with_regions} bytes");
    assert!(counter(master, PLANS).await > 0.0 && counter(master, EXAMINED).await >= 64.0);

    let before = [counter(master, REGIONS).await, counter(master, EXAMINED).await];
    table.put("81", "f", "q", "value").await.unwrap();
    cluster.client().split_table(TABLE, "81").await.unwrap();
    wait_idle(master).await;
    let work = [counter(master, REGIONS).await - before[0], counter(master, EXAMINED).await - before[1]];
    assert!(work.iter().all(|regions| (2.0..48.0).contains(regions)), "a put and a split cost {work:?} regions");
    let listed = cluster.admin().list_regions(TABLE).await.unwrap();
    assert!(listed.len() == 65 && listed.iter().any(|status| status.load.as_ref().unwrap().bytes > 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_master_and_a_restarted_server_begin_with_a_full_heartbeat() {
    let cluster = Cluster::builder().masters(3).servers(3).start().await;
    create(&cluster, schema(), 16).await;
    let first = cluster.leading_master().await;
    wait_idle(first).await;

    first.kill();
    cluster.wait_ready().await;
    let second = cluster.leading_master().await;
    wait_idle(second).await;
    assert!(counter(second, FULL).await >= 3.0 && counter(second, REGIONS).await >= 48.0);
    assert_eq!(leaders(&cluster).await, 16);

    let before = counter(second, FULL).await;
    cluster.servers[0].restart().await;
    wait_until("a full heartbeat", async || counter(second, FULL).await > before).await;
    wait_idle(second).await;
    assert_eq!(leaders(&cluster).await, 16);
}

async fn send_as(cluster: &Cluster, server: &Server, beat: HeartbeatRequest) -> HeartbeatResponse {
    let (cluster_id, in_force) = (cluster.admin().status().await.unwrap().cluster_id, Arc::new(InForce::default()));
    in_force.set(cluster_id, SUPPORTED);
    let mut master = CoordinatorClient::new(Dialer::default().for_server(in_force).dial(&cluster.address()).unwrap());
    let beat =
        HeartbeatRequest { protocol_version: PROTOCOL_VERSION, cluster_id, server: Some(server.clone()), ..beat };
    master.heartbeat(beat).await.unwrap().into_inner()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_heartbeat_that_comes_out_of_order_is_ignored_or_made_good() {
    let cluster = Cluster::builder().servers(1).start().await;
    create(&cluster, schema(), 4).await;
    wait_highest_level(&cluster).await;
    let (master, route) = (&cluster.masters[0], cluster.route(TABLE, "").await);
    let (server, removed_regions) = (&route.servers[0], vec![route.region.as_ref().unwrap().id]);

    let late = HeartbeatRequest { base_report_id: 1, removed_regions, ..HeartbeatRequest::default() };
    assert!(send_as(&cluster, server, late).await.lacks_base);
    assert_eq!(leaders(&cluster).await, 4);

    // A full one from before the table was made. The server has no news, so only the master can notice the loss.
    cluster.servers[0].freeze();
    let answer = wait_for("the answer to a difference", async || {
        let answer = send_as(&cluster, server, HeartbeatRequest::default()).await;
        assert_eq!(answer.servers, std::slice::from_ref(server));
        let next = HeartbeatRequest { base_report_id: answer.report_id, ..HeartbeatRequest::default() };
        Some(send_as(&cluster, server, next).await).filter(|answer| !answer.lacks_base)
    });
    let answer = answer.await;
    assert!(answer.same_servers && answer.servers.is_empty());
    assert_eq!(leaders(&cluster).await, 0);
    let before = counter(master, FULL).await;
    cluster.servers[0].thaw();
    wait_until("every region to have its leader again", async || leaders(&cluster).await == 4).await;
    assert!(counter(master, FULL).await > before);
}

#[tokio::test(flavor = "multi_thread")]
async fn heartbeats_stay_full_while_an_older_master_may_lead() {
    let cluster = Cluster::builder().servers(1).config("[upgrade]\nhold_feature_level = 1").start().await;
    let master = &cluster.masters[0];
    create(&cluster, schema(), 4).await;
    wait_until("full heartbeats that cause no work", async || {
        let [regions, examined] = rise_during_heartbeats(master, 3, [REGIONS, EXAMINED]).await;
        regions >= 8.0 && examined == 0.0
    })
    .await;
    assert_eq!(counter(master, INCREMENTAL).await, 0.0);
}
