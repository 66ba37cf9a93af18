//! What `check` costs for each region, as the regions multiply.

use crate::wait_at_rest;
use rangebase_bench::Targets;
use rangebase_tests::{Cluster, Node};
use std::time::{Duration, Instant};

const ROWS_PER_REGION: u32 = 10;
const RUNS: usize = 3;

pub async fn run(few: u32, many: u32, targets: &mut Targets) {
    let of_few = cpu_per_region(few).await;
    let ratio = cpu_per_region(many).await.div_duration_f64(of_few);
    let figure = format!("check's CPU time for each of {many} regions is {ratio:.2} times that for each of {few}");
    targets.report(figure, "at most 2", ratio <= 2.0);
}

/// The median, in all processes. It includes what they spend meanwhile on being idle.
async fn cpu_per_region(regions: u32) -> Duration {
    let cluster = Cluster::builder().servers(3).start().await;
    let (count, rows) = (regions.to_string(), (regions * ROWS_PER_REGION).to_string());
    cluster.cli(&["bench", "load", "--regions", &count, "--records", &rows]).await.ok();
    wait_at_rest(&cluster, regions).await;

    let (admin, mut runs) = (cluster.admin(), Vec::new());
    let cpu = || cluster.nodes().map(Node::cpu_time).sum::<Duration>();
    for _ in 0..RUNS {
        let (before, started) = (cpu(), Instant::now());
        assert_eq!(admin.check().await.unwrap().problems, [""; 0]);
        runs.push((cpu() - before, started.elapsed()));
    }
    runs.sort();
    let (cpu, elapsed) = runs[RUNS / 2];
    println!("{regions} regions: {cpu:.2?} of CPU in {elapsed:.2?}, or {:.2?} for each", cpu / regions);
    cpu / regions
}
