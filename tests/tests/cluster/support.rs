//! Short ways to set up and look at a cluster with one table, `t`.

use rangebase_client::{Schema, Splits, Table};
use rangebase_proto::server_status::State;
use rangebase_proto::{Event, Route, ServerStatus, level};
use rangebase_tests::{Builder, Cluster, Node, wait_until};

pub const TABLE: &str = "t";
const HEARTBEATS: &str = "rangebase_master_heartbeats_total";

/// Servers whose replicas are rebuilt elsewhere as soon as they fall silent.
pub fn impatient(servers: usize) -> Builder {
    Cluster::builder().servers(servers).config("[master]\ndead_after = \"5s\"")
}

pub fn schema() -> Schema {
    Schema::new(TABLE).family("f")
}

/// The table, in regions that share the keys of [`crate::traffic`] evenly.
pub async fn create(cluster: &Cluster, schema: Schema, regions: u32) -> Table {
    let starts = (1..regions).map(|index| format!("{:02x}", 256 * index / regions));
    cluster.client().create_table_with_splits(schema, Splits::at(starts)).await.unwrap()
}

pub async fn routes(cluster: &Cluster) -> Vec<Route> {
    cluster.admin().list_regions(TABLE).await.unwrap().into_iter().filter_map(|status| status.route).collect()
}

pub async fn starts(cluster: &Cluster) -> Vec<String> {
    let start = |route: &Route| String::from_utf8_lossy(&route.region.as_ref().unwrap().range().start).into_owned();
    routes(cluster).await.iter().map(start).collect()
}

/// Waits until each region has just `count` members, all of them voters on servers that `is_meant` accepts.
pub async fn wait_replicas(cluster: &Cluster, count: usize, is_meant: impl Fn(&str) -> bool) {
    wait_until(&format!("{count} replicas on the right servers"), async || {
        routes(cluster).await.iter().all(|route| {
            let region = route.region.as_ref().unwrap();
            let placed = route.servers.iter().filter(|server| is_meant(&server.address)).count();
            [region.replicas.len(), region.voters().count(), placed] == [count; 3]
        })
    })
    .await;
}

pub async fn status_of(cluster: &Cluster, node: &Node) -> Option<ServerStatus> {
    let servers = cluster.admin().status().await.unwrap().servers;
    servers.into_iter().find(|status| status.server.as_ref().unwrap().address == node.address())
}

pub async fn wait_state(cluster: &Cluster, node: &Node, state: State) {
    let holds = async || status_of(cluster, node).await.is_some_and(|status| status.state() == state);
    wait_until(&format!("{} to be {state:?}", node.name()), holds).await;
}

/// Waits until the servers' replica and leader counts are within 20% of even, or within one of it.
pub async fn wait_even(cluster: &Cluster) {
    let admin = cluster.admin();
    let is_even = |counts: Vec<u64>| {
        let mean = counts.iter().sum::<u64>() as f64 / counts.len() as f64;
        counts.iter().all(|&count| (count as f64 - mean).abs() <= (0.2 * mean).max(0.99))
    };
    wait_until("even replica and leader counts", async || {
        let status = admin.status().await.unwrap();
        let counts = |count: fn(&ServerStatus) -> u64| status.servers.iter().map(count).collect();
        status.ready && is_even(counts(|server| server.regions)) && is_even(counts(|server| server.leaders))
    })
    .await;
}

pub async fn wait_event(cluster: &Cluster, kind: &str, reason: &str) {
    let admin = cluster.admin();
    let is_meant = |event: &Event| event.kind == kind && event.reason.contains(reason);
    let holds = async || admin.status().await.unwrap().events.iter().any(is_meant);
    wait_until(&format!("a {kind} event with the reason '{reason}'"), holds).await;
}

/// A counter that has never counted is 0.
pub async fn counter(node: &Node, name: &str) -> f64 {
    assert!(node.metric("rangebase_feature_level").await.is_some(), "{} shows no metrics", node.name());
    node.metric(name).await.unwrap_or(0.0)
}

/// How much each of the master's counters rises while it takes this many heartbeats.
pub async fn rise_during_heartbeats<const N: usize>(master: &Node, heartbeats: u32, names: [&str; N]) -> [f64; N] {
    let read = async || futures::future::join_all(names.map(|name| counter(master, name))).await;
    let before = read().await;
    let wanted = counter(master, HEARTBEATS).await + f64::from(heartbeats);
    wait_until("heartbeats", async || counter(master, HEARTBEATS).await >= wanted).await;
    let after = read().await;
    std::array::from_fn(|index| after[index] - before[index])
}

pub async fn wait_highest_level(cluster: &Cluster) {
    for node in cluster.nodes() {
        let has_risen = async || node.metric("rangebase_feature_level").await == Some(level::SUPPORTED.into());
        wait_until("the feature level to rise", has_risen).await;
    }
}
