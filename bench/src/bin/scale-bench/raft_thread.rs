//! Two clusters of three servers take the same loads in turn. Costs are per row and replica.

use crate::{Targets, bench, cpu_time, number, settle};
use clap::{Parser, value_parser};
use rangebase_tests::Cluster;
use std::path::Path;
use std::time::Duration;

const REPLICAS: usize = 3;
const RAFT_THREAD: &str = "driver";

#[derive(Parser)]
pub struct Scale {
    /// Rows of 1 KB in each round
    #[arg(long, default_value_t = 100_000, value_parser = value_parser!(u32).range(1000..))]
    rows: u32,
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u32).range(1..=100))]
    rounds: u32,
    #[arg(long, default_value_t = 12)]
    regions: u32,
    #[arg(long, default_value_t = 256)]
    callers: u32,
}

#[derive(Default)]
struct Cost {
    raft_threads: Duration,
    servers: Duration,
    seconds: f64,
}

pub async fn run(old_bin: &Path, scale: Scale, targets: &mut Targets) {
    let builder = Cluster::builder().servers(REPLICAS);
    let clusters = [builder.clone().binary(old_bin).start().await, builder.start().await];
    let mut costs = [Cost::default(), Cost::default()];
    for round in 0..scale.rounds {
        for (cluster, cost) in clusters.iter().zip(&mut costs) {
            load(cluster, &format!("round{round}"), &scale, cost).await;
        }
    }
    let ([old, new], rows) = (costs, f64::from(scale.rows) * f64::from(scale.rounds));
    println!(
        "replicated load: {:.0} rows a second, and {:.0} in the old release",
        rows / new.seconds,
        rows / old.seconds
    );
    for (name, new, old, most) in [
        ("the Raft thread", new.raft_threads, old.raft_threads, 0.25),
        ("the whole server", new.servers, old.servers, 1.0),
    ] {
        let [new, old] = [new, old].map(|cpu| cpu.div_f64(rows * REPLICAS as f64));
        let ratio = new.div_duration_f64(old);
        let figure = format!("{name}: {new:.1?} of CPU per row, {ratio:.2} of the old release's {old:.1?}");
        targets.report(figure, &format!("at most {most}"), ratio <= most);
    }
}

/// The old release runs its rounds on one thread. This one uses any, so its rounds count by the clock, which also
/// includes their waits for a core.
async fn raft_time(cluster: &Cluster) -> Duration {
    let mut total = Duration::ZERO;
    for server in &cluster.servers {
        let in_rounds = server.metric("rangebase_raft_round_seconds_sum").await.map(Duration::from_secs_f64);
        total += in_rounds.unwrap_or_else(|| server.thread_cpu_time(RAFT_THREAD));
    }
    total
}

async fn load(cluster: &Cluster, table: &str, scale: &Scale, cost: &mut Cost) {
    let (Scale { rows, regions, callers, .. }, raft_before, before) =
        (scale, raft_time(cluster).await, cpu_time(cluster));
    let shape = format!("--table {table} --replicas {REPLICAS} --regions {regions}");
    let report = bench(cluster, &format!("load {shape} --records {rows} --concurrency {callers}")).await;
    settle(cluster, table).await;
    cost.raft_threads += raft_time(cluster).await - raft_before;
    cost.servers += cpu_time(cluster) - before;
    cost.seconds += number(&report, "seconds");
}
