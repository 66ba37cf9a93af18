//! Clusters in which nothing fails.

use crate::{Targets, bench, loaded_cluster};
use rangebase_tests::Cluster;
use serde_json::Value;
use std::time::{Duration, Instant};
use tokio::time::sleep;

/// Long enough for the rates of requests to fall to nothing, and for replicas to go to rest.
const REST: Duration = Duration::from_secs(30);
/// Long enough for the master to hear the latest counters.
const SETTLE: Duration = Duration::from_secs(5);

fn rate(report: &Value) -> f64 {
    report["ops_per_sec"].as_f64().expect("a rate")
}

/// Hand-overs are not counted as elections.
async fn elections_so_far(cluster: &Cluster) -> u64 {
    sleep(SETTLE).await;
    let servers = cluster.admin().status().await.unwrap().servers;
    servers.iter().map(|server| server.counters.as_ref().expect("counters").elections).sum()
}

pub async fn elections(regions: u64, duration: Duration, targets: &mut Targets) {
    let cluster = loaded_cluster(regions, 100_000).await;
    let before = elections_so_far(&cluster).await;
    let seconds = format!("{}s", duration.as_secs());
    let report = bench(&cluster, &["run", "--workload", "a", "--concurrency", "256", "--duration", &seconds]).await;
    let elections = elections_so_far(&cluster).await - before;
    let figure = format!("{elections} elections in {seconds} of workload A at {:.0} a second", rate(&report));
    targets.report(figure, "none", elections == 0);
}

pub async fn idle(regions: u64, duration: Duration, targets: &mut Targets) {
    let cluster = loaded_cluster(regions, 10 * regions).await;
    sleep(REST).await;
    let before: Vec<_> = cluster.nodes().map(|node| node.cpu_time()).collect();
    let started = Instant::now();
    sleep(duration).await;
    for (node, before) in cluster.nodes().zip(before) {
        let percent = 100.0 * (node.cpu_time() - before).div_duration_f64(started.elapsed());
        let figure = format!("{}, {regions} idle regions: {percent:.1}% of a core", node.name());
        // The master holds no replicas, and samples all regions for its console.
        let most = if cluster.masters.iter().any(|master| master.name() == node.name()) { 5.0 } else { 2.0 };
        targets.report(figure, &format!("under {most}%"), percent < most);
    }
}

pub async fn baseline(records: u64, memory_mib: u64, targets: &mut Targets) {
    let (count, memory) = (records.to_string(), format!("{memory_mib}MiB"));
    let load = ["load", "--records", &count, "--concurrency", "64"];
    let reads = ["run", "--workload", "c", "--records", &count, "--operations", &count, "--concurrency", "64"];
    let cluster = Cluster::builder().flags(&["--memory", &memory]).prepare();
    let folder = cluster.folder().join("baseline").display().to_string();
    let in_process = async |args: &[&str]| {
        rate(&bench(&cluster, &[args, &["--baseline", &folder, "--memory", &memory]].concat()).await)
    };
    let baselines = [in_process(&load).await, in_process(&reads).await];

    cluster.start().await;
    let server = &cluster.servers[0];
    for ((name, args), baseline) in [("load", &load[..]), ("workload C", &reads[..])].into_iter().zip(baselines) {
        let cpu_before = server.cpu_time();
        let served = rate(&bench(&cluster, args).await);
        let (ratio, cpu) = (served / baseline, (server.cpu_time() - cpu_before).div_f64(records as f64));
        let figure = format!("{name}: {served:.0} a second at {cpu:.1?} of server CPU, {ratio:.2} of {baseline:.0}");
        targets.report(figure, "0.25 of the baseline", ratio >= 0.25);
    }
    let peak_mib = server.peak_memory() >> 20;
    let figure = format!("peak memory: {peak_mib} MiB with --memory {memory}");
    targets.report(figure, "within a quarter more", peak_mib <= memory_mib * 5 / 4);
}
