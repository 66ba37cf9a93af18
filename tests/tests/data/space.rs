//! Removed data gives its disk space back unasked, and stays removed.

use crate::support::*;
use rangebase_client::{Mutation, Scan, Schema, Table};
use rangebase_tests::{Cluster, wait_until};
use std::time::Duration;

/// Half of the 4 MB is in cells that are large enough for blob files.
async fn load(table: &Table) {
    let put = |(seed, key)| Mutation::new(key).put("f", "q", noise(seed, if seed < 8 { 250_000 } else { 2_000 }));
    apply_all(table, numbered(0..1008).into_iter().enumerate().map(put)).await;
}

async fn file_bytes(cluster: &Cluster, table: &str) -> u64 {
    stat(cluster, table, |family| family.sstable_bytes + family.blob_bytes).await
}

#[tokio::test]
async fn idle_tables_give_back_the_space_of_expired_and_deleted_rows() {
    let cluster = Cluster::standalone().await;
    let client = cluster.client();
    let empty = cluster.servers[0].disk_bytes();
    let names = ["expired", "deleted", "range_deleted"];
    let mut tables = Vec::new();
    for name in names {
        tables.push(create(&cluster, Schema::new(name).family("f"), &[]).await);
        load(&tables[tables.len() - 1]).await;
        client.flush_table(name).await.unwrap();
        assert!(file_bytes(&cluster, name).await > 4_000_000);
    }

    tables[0].mutate(Mutation::new("kept").put_at("f", "q", now_ms() + DAY_MS, "v")).await.unwrap();
    client.alter_family("expired", "f", |family| family.ttl = Some(Duration::from_secs(3))).await.unwrap();
    apply_all(&tables[1], numbered(0..1008).into_iter().map(|key| Mutation::new(key).delete_row())).await;
    tables[2].delete_range("r"..).await.unwrap();
    fill(&tables[1], ["kept"]).await;
    fill(&tables[2], ["kept"]).await;

    for (name, table) in names.into_iter().zip(tables) {
        wait_until(&format!("the files of {name} to shrink"), async || file_bytes(&cluster, name).await < 400_000)
            .await;
        assert_eq!(keys(&table, Scan::all()).await, ["kept"]);
    }
    wait_until("the logs to shrink too", async || cluster.servers[0].disk_bytes() < empty + 4_000_000).await;
}

#[tokio::test]
async fn rows_that_moved_away_do_not_return_after_a_crash_and_a_move_back() {
    let cluster = Cluster::builder().servers(2).start().await;
    pause_balancer(&cluster).await;
    for (name, crashes_midway) in [("cleaned", false), ("half_cleaned", true)] {
        let table = create(&cluster, Schema::new(name).family("f").replicas(1), &[]).await;
        let home = cluster.leader_of(name, "").await;
        let away = cluster.servers.iter().find(|node| node.address() != home.address()).unwrap();
        let put = |number: usize| Mutation::new(format!("r{number:04}")).put("f", "q", noise(number, 2000));
        // Half of the rows are in files, and half only in the logs that a restart replays.
        apply_all(&table, (0..200).step_by(2).map(put)).await;
        cluster.client().flush_table(name).await.unwrap();
        apply_all(&table, (1..200).step_by(2).map(put)).await;

        let destroyed = async || home.metric("rangebase_failpoint_reached_total{name=\"replica_destroyed\"}").await;
        let before = destroyed().await;
        home.failpoint("replica_destroyed", if crashes_midway { "pause" } else { "off" }).await;
        move_region(&cluster, name, "", away).await;
        wait_until("the old replica's end", async || destroyed().await > before).await;
        if !crashes_midway {
            wait_until("one copy to be left", async || file_bytes(&cluster, name).await < 500_000).await;
        }
        home.kill();
        apply_all(&table, numbered(0..150).into_iter().map(|key| Mutation::new(key).delete_row())).await;
        cluster.start().await;
        // Compaction drops the deletes, so that nothing would hide a row that returned.
        cluster.client().compact_table(name).await.unwrap();

        move_region(&cluster, name, "", home).await;
        assert_eq!(keys(&table, Scan::all()).await, numbered(150..200));
        home.restart().await;
        assert_eq!(keys(&table, Scan::all()).await, numbered(150..200));
        cluster.wait_healthy().await;
    }
}
