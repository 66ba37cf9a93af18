//! HBase gateways learn of changes to regions without polling the master.

#[allow(dead_code, reason = "the tests of HBase's protocols use the rest")]
#[path = "../hbase/client.rs"]
mod client;

use crate::support::{TABLE, create, rise_during_heartbeats, schema};
use client::{Rpc, row};
use rangebase_hbase::wire::RegionRef;
use rangebase_tests::{Cluster, Node, wait_for, wait_until};

/// The name of the table's first region, once the gateway of its leader serves it.
async fn served<'a>(cluster: &'a Cluster, table: &str) -> (&'a Node, RegionRef) {
    wait_for("the leader's gateway to serve the region", async || {
        let leader = cluster.leader_of(table, "").await;
        let mut rpc = Rpc::to(leader);
        let name = rpc.first_region(table);
        rpc.get(&name, row("0")).ok().map(|_| (leader, name))
    })
    .await
}

async fn wait_dropped((gateway, name): &(&Node, RegionRef)) {
    let is_refused = |error: String| error.contains("NotServingRegionException");
    wait_until("the name to be dropped", async || Rpc::to(gateway).get(name, row("0")).is_err_and(is_refused)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_gateway_in_use_asks_the_master_nothing_and_still_follows_every_change() {
    let cluster = Cluster::builder().servers(2).port("hbase").start().await;
    cluster.cli(&["balancer", "pause"]).await.ok();
    create(&cluster, schema(), 8).await;
    let (master, first) = (&cluster.masters[0], served(&cluster, TABLE).await);

    let get_for_ever = async {
        let mut rpc = Rpc::to(first.0);
        wait_until("the end of the test", async || rpc.get(&first.1, row("0")).is_err()).await;
    };
    let calls = ["locate", "list_regions", "watch_routes"]
        .map(|call| format!("rangebase_master_calls_total{{call=\"{call}\"}}"));
    let is_left_alone =
        async || rise_during_heartbeats(master, 16, calls.each_ref().map(String::as_str)).await == [0.0; 3];
    tokio::select! {
        () = get_for_ever => panic!("a get failed"),
        () = wait_until("the master to be left alone", is_left_alone) => {}
    }

    cluster.cli(&["split", TABLE, "1"]).await.ok();
    wait_dropped(&first).await;

    let half = served(&cluster, TABLE).await;
    let other = cluster.servers.iter().find(|node| *node != half.0).unwrap();
    cluster.cli(&["move", TABLE, "0", "--to", &other.address()]).await.ok();
    wait_dropped(&half).await;

    let moved = served(&cluster, TABLE).await;
    cluster.cli(&["merge", TABLE, "1"]).await.ok();
    wait_dropped(&moved).await;

    // The gateway cannot ask a new master what has changed since the old one's last answer.
    let merged = served(&cluster, TABLE).await;
    merged.0.freeze();
    master.restart().await;
    merged.0.thaw();
    cluster.cli(&["split", TABLE, "1"]).await.ok();
    wait_dropped(&merged).await;

    let renamed = served(&cluster, TABLE).await;
    cluster.cli(&["rename", TABLE, "u"]).await.ok();
    wait_dropped(&renamed).await;

    let dropped = served(&cluster, "u").await;
    cluster.client().drop_table("u").await.unwrap();
    wait_dropped(&dropped).await;
}
