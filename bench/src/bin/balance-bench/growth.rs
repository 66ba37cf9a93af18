//! How much data a new server sets in motion.

use crate::{SERVERS, Steps, TABLE, bench};
use rangebase_bench::Targets;
use rangebase_proto::{ClusterStatus, Event};
use rangebase_tests::Cluster;
use std::time::{Duration, Instant};

/// Longer than the master rests a region, and than it takes to notice that requests have stopped.
const QUIET: Duration = Duration::from_secs(15);
const GIVE_UP: Duration = Duration::from_secs(600);
const MIB: f64 = (1 << 20) as f64;

pub async fn fifth(cluster: &mut Cluster, records: u64, split_size: &str, targets: &mut Targets) {
    bench(cluster, &format!("load --partition hash --records {records} --split-size {split_size}")).await;
    let admin = cluster.admin();
    let mut steps = Steps::after(admin.status().await.unwrap());
    let (before, ..) = settle(cluster, &mut steps).await;
    let regions = admin.list_regions(TABLE).await.unwrap();

    cluster.add_server().await;
    let (after, taken, time) = settle(cluster, &mut steps).await;
    let bytes_of = |id| {
        let region = regions.iter().find(|status| status.route.iter().flat_map(|r| &r.region).any(|r| r.id == id));
        region.and_then(|status| status.load.as_ref()).expect("no region splits while the table is idle").bytes
    };
    let copies: Vec<u64> = taken.iter().filter(|step| step.kind != "leader").map(|s| bytes_of(s.region_id)).collect();
    let stored: u64 = before.servers.iter().map(|server| server.bytes).sum();
    let (moved, fifth) = (copies.iter().sum::<u64>() as f64, stored as f64 / (SERVERS + 1) as f64);
    let sent = (received_bytes(&after) - received_bytes(&before)) as f64;
    println!(
        "{} regions; {} replicas of {:.0} MiB moved in {time:.0?}, as {:.0} MiB of files; a fifth is {:.0} MiB",
        regions.len(),
        copies.len(),
        moved / MIB,
        sent / MIB,
        fifth / MIB
    );
    let emptiest = after.servers.iter().map(|server| server.bytes).min().unwrap_or(0) as f64 / fifth;
    targets.report(
        format!("moved {:.2} times a fifth of the data", moved / fifth),
        "at most 1.25",
        moved <= 1.25 * fifth,
    );
    targets.report(format!("the emptiest server holds {emptiest:.2} times a fifth"), "at least 0.8", emptiest >= 0.8);
}

/// Waits until the master has long done nothing. Returns what it did until then, and how long that took.
async fn settle(cluster: &Cluster, steps: &mut Steps) -> (ClusterStatus, Vec<Event>, Duration) {
    let (admin, started) = (cluster.admin(), Instant::now());
    let (mut taken, mut busy_for) = (Vec::new(), Duration::ZERO);
    loop {
        let status = admin.status().await.unwrap();
        let new = steps.since_last_look(&status);
        if !new.is_empty() || cluster.masters[0].metric("rangebase_master_running_steps").await != Some(0.0) {
            busy_for = started.elapsed();
        }
        taken.extend(new);
        if started.elapsed() > busy_for + QUIET {
            return (status, taken, busy_for);
        }
        assert!(started.elapsed() < GIVE_UP, "the master never stops moving regions");
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
}

fn received_bytes(status: &ClusterStatus) -> u64 {
    status.servers.iter().filter_map(|server| server.counters).map(|counters| counters.snapshot_bytes_received).sum()
}
