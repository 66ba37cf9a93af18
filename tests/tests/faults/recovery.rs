//! `--recover` on a stopped server: it keeps every only copy, and never brings back a replica that forgot its votes.

use crate::logs::{run_with, starts_damaged, try_with};
use crate::rig::{Rig, TABLE, builder, get};
use crate::rot::{Rows, files, find, noise, write_noise};
use rangebase_tests::{Node, flip_bit};
use std::fs;

const RECOVER: &[&str] = &["--recover", "--yes"];

#[tokio::test]
async fn recovering_servers_that_are_sound_takes_nothing_from_them() {
    let rig = Rig::start(3).await;
    let rows = write_noise(&rig.table, 100).await;
    rig.servers().into_iter().for_each(Node::kill);
    for node in rig.servers() {
        assert!(run_with(node, RECOVER).await.contains("none was changed"));
    }
    rig.cluster.start().await;
    assert_eq!(rig.rows().await, rows);
}

#[tokio::test]
async fn a_recovery_that_stops_halfway_does_not_pass_for_a_sound_server() {
    let rig = Rig::standalone().await;
    let (node, (rows, mark)) = (&rig.cluster.servers[0], rows_and_mark(&rig, "").await);
    assert!(node.stop().await.success());
    let (log, offset) = find(files(node, "data/cells", "log"), &mark);
    flip_bit(&log, offset, 0).unwrap();

    // The Raft log cannot be opened, and its turn comes after the cell store has been cut.
    let lock = node.data_dir().join("regions/data/log/LOCK");
    fs::remove_file(&lock).and_then(|()| fs::create_dir(&lock)).unwrap();
    let (has_recovered, said) = try_with(node, RECOVER).await;
    assert!(!has_recovered && said.contains("LOCK") && !log.exists(), "{said}");
    fs::remove_dir(&lock).unwrap();
    assert!(starts_damaged(&rig).await);

    node.kill();
    assert!(run_with(node, RECOVER).await.contains("its recovery has not finished"));
    assert!(!starts_damaged(&rig).await);
    rig.put("row100", "new").await;
    let left = rig.rows().await;
    assert!(rows.iter().all(|(row, value)| left.get(row) == Some(value)), "{} rows are left", left.len());
}

#[tokio::test]
async fn an_emptied_cell_store_is_not_made_anew() {
    let rig = Rig::standalone().await;
    let node = &rig.cluster.servers[0];
    assert!(node.stop().await.success());
    let cells = node.data_dir().join("regions/data/cells");
    fs::remove_dir_all(&cells).and_then(|()| fs::create_dir(&cells)).unwrap();
    let (has_recovered, said) = try_with(node, RECOVER).await;
    assert!(!has_recovered && said.contains("data/cells"), "{said}");
    assert!(starts_damaged(&rig).await);
}

#[tokio::test]
async fn a_recovery_that_an_error_stops_before_any_cut_leaves_a_sound_server() {
    let rig = Rig::standalone().await;
    let (node, rows) = (&rig.cluster.servers[0], write_noise(&rig.table, 100).await);
    assert!(node.stop().await.success());
    let manifest = node.files().into_iter().rfind(|path| path.to_string_lossy().contains("cells/MANIFEST"));
    node.fail_reads(&manifest.unwrap(), 0..512);
    assert!(!try_with(node, RECOVER).await.0);
    node.heal_disk();
    assert!(!starts_damaged(&rig).await);
    assert_eq!(rig.rows().await, rows);
}

/// Writes the rows that must survive, and then a value at which the cell store's log can be damaged.
async fn rows_and_mark(rig: &Rig, near: &str) -> (Rows, String) {
    let (rows, mark) = (write_noise(&rig.table, 100).await, noise(100));
    // Writes that are held in memory together share a record of the log. A scan has these written first.
    rig.rows().await;
    rig.put(&format!("{near}mark"), &mark).await;
    (rows, mark)
}

/// Stops the node, damages its cell store's log at `mark`, and recovers it.
async fn recover_at(node: &Node, mark: &str) {
    assert!(node.stop().await.success());
    let (log, offset) = find(files(node, "data/cells", "log"), mark);
    flip_bit(&log, offset, 0).unwrap();
    assert!(run_with(node, RECOVER).await.contains("Given up"));
}

async fn assert_serves(rig: &Rig, rows: &Rows) {
    rig.cluster.start().await;
    rig.cluster.wait_healthy().await;
    let left = rig.rows().await;
    let lost: Vec<_> = rows.iter().filter(|(row, value)| left.get(*row) != Some(value)).map(|(row, _)| row).collect();
    assert!(lost.is_empty(), "{lost:?} are lost");
    for row in ["a", "row040a", "z"] {
        rig.put(row, "new").await;
    }
}

#[tokio::test]
async fn a_cut_that_takes_splits_and_merges_leaves_every_region_serving() {
    let rig = Rig::standalone().await;
    rig.split("row080").await;
    let (rows, mark) = rows_and_mark(&rig, "").await;
    rig.split("row030").await;
    rig.split("row060").await;
    rig.merge("row060", "row080").await;
    rig.outrun_log("later").await;
    recover_at(&rig.cluster.servers[0], &mark).await;
    assert_serves(&rig, &rows).await;
}

#[tokio::test]
async fn a_cut_that_takes_moves_keeps_the_only_copies_and_revives_no_replica_that_left() {
    let flags = ["--replicas", "1", "--split-at", "row030", "--split-at", "row060"];
    let rig = Rig::under_shim(builder(2), &flags).await;
    // Of the three regions one stays on the victim, one leaves it, and one arrives.
    let mut places = Vec::new();
    for row in ["row010", "row040", "row070"] {
        places.push((row, rig.cast::<2>(row).await));
    }
    let count_on = |node: &Node| places.iter().filter(|(_, [holder, _])| holder.address() == node.address()).count();
    let mut sorted = places.clone();
    sorted.sort_by_key(|(_, [holder, _])| count_on(holder));
    let [(arrives, [other, victim]), (leaves, _), (stays, _)] = sorted[..] else { unreachable!() };
    assert_eq!((count_on(victim), count_on(other)), (2, 1));

    // Clearing the rows that left would soon flush the log that is to be damaged.
    victim.failpoint("replica_destroyed", "pause").await;
    let (mut rows, mark) = rows_and_mark(&rig, stays).await;
    rig.replace(leaves, victim, other).await;
    rig.replace(arrives, other, victim).await;
    rig.outrun_log(stays).await;
    rig.put(leaves, "moved").await;
    rows.insert(leaves.into(), "moved".into());
    recover_at(victim, &mark).await;
    assert_serves(&rig, &rows).await;
    assert!(rig.value_at(victim, get(leaves)).await.is_err());
}

#[tokio::test]
async fn a_cut_that_takes_a_change_of_ttl_kills_no_cell() {
    let rig = Rig::standalone().await;
    let node = &rig.cluster.servers[0];
    rig.cluster.cli(&["alter", TABLE, "f", "--ttl", "1h", "--yes"]).await.ok();
    let (rows, mark) = rows_and_mark(&rig, "").await;
    rig.cluster.cli(&["alter", TABLE, "f", "--ttl", "100h"]).await.ok();
    rig.split("row050").await;
    rig.outrun_log("later").await;
    recover_at(node, &mark).await;
    node.offset_clock(2 * 3_600_000);
    assert_serves(&rig, &rows).await;
}
