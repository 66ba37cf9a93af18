use crate::support::{TABLE, create, routes, schema, starts, wait_event};
use crate::traffic::{Ledger, Traffic};
use rangebase_proto::change_request::Kind;
use rangebase_proto::{MergeRegions, SplitRegion};
use rangebase_tests::{Cluster, wait_until};
use std::time::Duration;

#[tokio::test(flavor = "multi_thread")]
async fn an_operator_splits_moves_and_merges_under_traffic() {
    let cluster = Cluster::builder().servers(4).start().await;
    cluster.cli(&["balancer", "pause"]).await.ok();
    let table = create(&cluster, schema(), 1).await;
    let ledger = Ledger::fill(&table, 100).await;
    let traffic = Traffic::start(&table, &ledger);

    for key in ["8", "8", "c"] {
        cluster.cli(&["split", TABLE, key]).await.ok();
    }
    assert_eq!(starts(&cluster).await, ["", "8", "c"]);
    let ids: Vec<u64> = routes(&cluster).await.iter().map(|route| route.region.as_ref().unwrap().id).collect();
    let apart = MergeRegions { left_region_id: ids[0], right_region_id: ids[2] };
    assert!(cluster.admin().change(Kind::MergeRegions(apart)).await.unwrap_err().message.contains("not neighbours"));

    let holders = cluster.route(TABLE, "8").await.servers;
    let spare =
        cluster.servers.iter().find(|node| holders.iter().all(|holder| holder.address != node.address())).unwrap();
    cluster.cli(&["move", TABLE, "8", "--to", &spare.address(), "--from", &holders[1].address]).await.ok();
    let moved = cluster.route(TABLE, "8").await;
    assert_eq!(moved.leader().unwrap().address, spare.address());
    assert!(moved.servers.len() == 3 && !moved.servers.contains(&holders[1]));

    // The two are on different servers now, so one has to move first.
    cluster.cli(&["merge", TABLE, "8"]).await.ok();
    let merge = async |left: usize| {
        let pair = MergeRegions { left_region_id: ids[left], right_region_id: ids[left + 1] };
        cluster.admin().change(Kind::MergeRegions(pair)).await
    };
    // A repeat finds its work done. A merge that names the absorbed region as its left one does not.
    merge(0).await.unwrap();
    assert!(merge(1).await.unwrap_err().message.contains("there is no region"));
    assert_eq!(starts(&cluster).await, ["", "c"]);
    let in_the_middle = SplitRegion { region_id: ids[0], ..Default::default() };
    cluster.admin().change(Kind::SplitRegion(in_the_middle)).await.unwrap();
    let middle = &starts(&cluster).await[1];
    assert!(("3".."9").contains(&middle.as_str()), "{middle} is not near the middle");

    traffic.stop().await;
    ledger.verify(&table).await;
    cluster.wait_healthy().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn emptied_regions_merge_by_themselves_but_not_across_a_users_boundary() {
    let cluster = Cluster::builder().servers(4).config("[master]\nmerge_after = \"1s\"").start().await;
    let table = create(&cluster, schema().split_bytes(64 << 10), 2).await;
    let ledger = Ledger::new(2000);
    futures::future::try_join_all((0..200).map(|_| ledger.write(&table))).await.unwrap();
    wait_until("splits by size", async || starts(&cluster).await.len() >= 8).await;
    let adopted = starts(&cluster).await[1].clone();
    cluster.cli(&["split", TABLE, &adopted]).await.ok();

    table.delete_range("0"..).await.unwrap();
    wait_until("merges", async || starts(&cluster).await.len() <= 3).await;
    wait_event(&cluster, "merge", "small").await;
    cluster.wait_healthy().await;
    assert_eq!(starts(&cluster).await, ["", &adopted, "80"]);
    Ledger::fill(&table, 50).await.verify(&table).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hot_range_is_split_and_a_hot_row_is_named() {
    let cluster = Cluster::builder().servers(2).config("[master]\nbusy_requests_per_sec = 10").start().await;
    let table = create(&cluster, schema(), 1).await;
    let read = async |key: fn() -> String| {
        loop {
            futures::future::try_join_all((0..16).map(|_| table.get(key()))).await.unwrap();
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    let is_named =
        async || cluster.admin().status().await.unwrap().notes.iter().any(|note| note.contains("hot row, 'star'"));
    tokio::select! {
        _ = read(|| "star".to_owned()) => {}
        () = wait_until("the hot row to be named", is_named) => {}
    }
    assert_eq!(starts(&cluster).await, [""]);

    let is_shared = async || {
        let servers = cluster.admin().status().await.unwrap().servers;
        let total: f64 = servers.iter().map(|server| server.requests_per_sec).sum();
        servers.iter().all(|server| server.leaders > 0 && server.requests_per_sec > total / 4.0)
    };
    tokio::select! {
        _ = read(|| format!("{:08x}", rand::random::<u32>())) => {}
        () = wait_until("both servers to take the reads", is_shared) => {}
    }
    wait_event(&cluster, "split", "requests").await;
}
