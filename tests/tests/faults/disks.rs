//! Disks that lose power or refuse writes.

use crate::rig::{Rig, builder, put, reached, visits};
use crate::rot::{Rows, files, noise, write_noise};
use parking_lot::Mutex;
use rangebase_tests::{
    BLOCK_BYTES, Errno, Node, cut_power, cut_power_with, fail_syncs_of, synced_length, wait_for, wait_until,
};
use std::path::{Path, PathBuf};
use std::time::Duration;

const FOR_EVER: Duration = Duration::from_secs(600);

fn unsynced_bytes(path: &Path) -> u64 {
    path.metadata().map_or(0, |file| file.len().saturating_sub(synced_length(path)))
}

/// Freezes the node if a log of its cell store has an unsynced end although the next is in use, and returns that log.
fn freeze_after_memtable_switch(node: &Node) -> Option<PathBuf> {
    let older_log = || {
        let logs = files(node, "cells", "log");
        let pair = logs.windows(2).find(|pair| pair.iter().all(|log| unsynced_bytes(log) > 64 << 10))?;
        Some(pair[0].clone())
    };
    older_log()?;
    node.freeze();
    older_log().or_else(|| {
        node.thaw();
        None
    })
}

#[tokio::test]
async fn a_hole_between_two_logs_of_the_cell_store_loses_no_row() {
    let rig = Rig::standalone().await;
    let (node, acknowledged, value) = (&rig.cluster.servers[0], Mutex::new(Rows::new()), noise(16_000));
    node.delay_syncs(Duration::from_millis(100));
    let write = async |writer| {
        for index in 0.. {
            let row = format!("{index:05}-{writer}");
            rig.put(&row, &value).await;
            acknowledged.lock().insert(row, value.clone());
        }
    };
    // The moment lasts for one sync, which is less than `wait_for` pauses between two looks.
    let watch = async || loop {
        match freeze_after_memtable_switch(node) {
            None => tokio::time::sleep(Duration::from_millis(2)).await,
            found => break found,
        }
    };
    let older_log = tokio::select! {
        _ = futures::future::join_all((0..100).map(write)) => unreachable!(),
        log = wait_for("a switch of memtables", watch) => log,
    };
    cut_power_with(&[node], |file| if file.path == older_log { file.keep_none() } else { file.keep_all() });
    node.delay_syncs(Duration::ZERO);
    rig.cluster.start().await;
    let (rows, acknowledged) = (rig.rows().await, acknowledged.into_inner());
    let found = acknowledged.iter().filter(|(row, value)| rows.get(*row) == Some(value)).count();
    assert_eq!(found, acknowledged.len());
}

#[tokio::test]
async fn a_write_to_the_raft_log_that_is_torn_in_any_way_is_no_damage() {
    let rig = Rig::standalone().await;
    let (node, mut rows) = (&rig.cluster.servers[0], write_noise(&rig.table, 100).await);
    let patterns: [fn(usize) -> bool; 4] = [|nth| nth == 0, |nth| nth != 0, |nth| nth != 2, |_| false];
    for (round, is_kept) in patterns.into_iter().enumerate() {
        let (row, value) = (format!("round{round}"), noise(100));
        rig.put(&row, &value).await;
        rows.insert(row, value);
        node.delay_syncs(FOR_EVER);
        let is_written =
            async || files(node, "data/log", "log").iter().any(|log| unsynced_bytes(log) > 4 * BLOCK_BYTES);
        tokio::select! {
            answer = rig.write_at(node, put("torn", &noise(20_000)), None) => panic!("{answer:?} without a sync"),
            () = wait_until("the write to reach the log", is_written) => {}
        }
        cut_power_with(&[node], |file| file.keep_blocks(is_kept));
        node.delay_syncs(Duration::ZERO);
        rig.cluster.start().await;
        assert_eq!(rig.rows().await, rows, "in round {round}");
    }
}

#[tokio::test]
async fn a_failed_sync_of_the_manifest_during_an_ingest_damages_nothing() {
    let rig = Rig::start(4).await;
    let [_, _, giver, taker] = rig.cast("").await;
    let rows = write_noise(&rig.table, 100).await;
    let earlier = visits(taker, "snapshot_intent_stored").await;
    taker.failpoint("snapshot_intent_stored", "pause").await;
    tokio::join!(rig.replace("", giver, taker), async {
        reached(taker, "snapshot_intent_stored", earlier + 1).await;
        let is_manifest = |path: &&PathBuf| path.to_string_lossy().contains("cells/MANIFEST-");
        // An ingest first syncs a short record that only reserves file numbers. The one that names its files is longer.
        taker.files().iter().filter(is_manifest).for_each(|manifest| fail_syncs_of(manifest, 64));
        taker.failpoint("snapshot_intent_stored", "off").await;
    });
    assert_eq!(rig.rows_on(taker).await, rows);
    let log = taker.log();
    assert!(log.contains("refused a write") && !log.contains("damaged"), "{log}");
    // The repeated install may drop a missing file before any read meets it. RocksDB's own log still tells of it.
    let engine_log = std::fs::read_to_string(taker.data_dir().join("regions/data/cells/LOG")).unwrap();
    assert_eq!(engine_log.lines().find(|line| line.contains(".sst: No such file")), None);
}

#[tokio::test]
async fn a_server_outlives_a_disk_that_refuses_writes_or_syncs() {
    let rig = Rig::standalone().await;
    let (node, mut rows) = (&rig.cluster.servers[0], write_noise(&rig.table, 100).await);
    let faults: [fn(&Node); 3] = [
        |node| node.fail_writes(Errno::EIO),
        |node| node.fail_syncs(Errno::EIO),
        |node| node.fail_writes(Errno::ENOSPC),
    ];
    for (round, fail) in faults.into_iter().enumerate() {
        let (row, restarts) = (format!("round{round}"), || node.log().matches("refused a write").count());
        let before = restarts();
        fail(node);
        assert!(rig.write_at(node, put(&row, "refused"), None).await.is_err());
        wait_until("a start on the broken disk", async || {
            assert!(node.is_running());
            restarts() >= before + 2
        })
        .await;
        node.heal_disk();
        rig.put(&row, "taken").await;
        rows.insert(row, "taken".into());
        cut_power_with(&[node], |file| file.keep_none());
        rig.cluster.start().await;
        assert_eq!(rig.rows().await, rows);
    }
}

#[tokio::test]
async fn replicas_agree_after_power_cuts_with_os_durability() {
    let rig = Rig::under_shim(builder(3), &["--durability", "os"]).await;
    let mut lost = 0;
    for (round, victims) in [0..1, 1..2, 0..2, 0..3].into_iter().enumerate() {
        let cast: [_; 3] = rig.cast("").await;
        for index in 0..8 {
            rig.put(&format!("row{index}"), &round.to_string()).await;
        }
        lost += cut_power(&cast[victims.clone()], &mut rand::rng());
        rig.cluster.start().await;
        // These take the log positions of whatever was lost.
        for index in 0..4 {
            rig.put(&format!("after{index}"), &round.to_string()).await;
        }
        let rows = rig.rows_on(cast[0]).await;
        assert_eq!(rows["after3"], round.to_string());
        for other in &cast[1..] {
            assert_eq!(rig.rows_on(other).await, rows, "after round {round}");
        }
    }
    assert!(lost > 0);
}
