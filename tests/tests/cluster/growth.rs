use crate::support::{TABLE, create, routes, schema, wait_even, wait_event, wait_replicas};
use crate::traffic::{Ledger, Traffic};
use rangebase_tests::{Cluster, Node, wait_until};
use std::time::Duration;

const VALUE_BYTES: usize = 2000;

/// What the files that hold its cells take on disk.
fn cell_bytes(node: &Node) -> u64 {
    let files =
        node.files().into_iter().filter(|path| path.extension().is_some_and(|kind| kind == "sst" || kind == "blob"));
    let cells = files.filter(|path| path.parent().is_some_and(|folder| folder.ends_with("cells")));
    cells.filter_map(|path| path.metadata().ok()).map(|file| file.len()).sum()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_table_grows_past_thirty_regions_and_onto_a_fourth_server_under_writes_and_scans() {
    let mut cluster = Cluster::builder().servers(3).start().await;
    let table = create(&cluster, schema().split_bytes(128 << 10), 1).await;
    assert_eq!(routes(&cluster).await.len(), 1);
    let ledger = Ledger::new(VALUE_BYTES);
    let traffic = Traffic::start(&table, &ledger);
    wait_until("over 30 regions", async || routes(&cluster).await.len() > 30).await;
    wait_event(&cluster, "split", "split size").await;
    cluster.client().flush_table(TABLE).await.unwrap();
    let flushed_bytes = cluster.servers.iter().map(cell_bytes).min().unwrap();
    assert!(flushed_bytes > 1 << 20, "the rows should be in files by now");

    cluster.add_server().await;
    wait_event(&cluster, "move", "even out").await;
    wait_even(&cluster).await;
    traffic.stop().await;
    wait_replicas(&cluster, 3, |_| true).await;
    wait_even(&cluster).await;
    ledger.verify(&table).await;
    cluster.wait_healthy().await;

    // Each server now has about three quarters of the rows. One that freed nothing would have all of the flushed ones.
    cluster.client().flush_table(TABLE).await.unwrap();
    wait_until("the old owners to free the space of what moved away", async || {
        let status = cluster.admin().status().await.unwrap();
        status.servers.iter().all(|server| {
            let node = cluster.node_at(&server.server.as_ref().unwrap().address);
            cell_bytes(node) < server.bytes + flushed_bytes / 10
        })
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn every_acknowledged_write_survives_killing_every_process_at_once() {
    let cluster = Cluster::builder().servers(3).start().await;
    let table = create(&cluster, schema().split_bytes(64 << 10), 1).await;
    let ledger = Ledger::new(VALUE_BYTES);
    for _ in 0..2 {
        let mut writers = tokio::task::JoinSet::new();
        for _ in 0..16 {
            let (table, ledger) = (table.with_timeout(Duration::from_secs(60)), ledger.clone());
            writers.spawn(async move { while ledger.write(&table).await.is_ok() {} });
        }
        let regions = routes(&cluster).await.len();
        ledger.wait_for_more(200).await;
        wait_until("splits to be going on", async || routes(&cluster).await.len() > regions + 1).await;
        cluster.nodes().for_each(Node::kill);
        // A retry after the restart would put a lost write back.
        writers.shutdown().await;
        cluster.start().await;
        ledger.verify(&table).await;
    }
    cluster.wait_healthy().await;
}
