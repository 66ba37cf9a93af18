//! Benchmarks of region servers under heavy, cold, costly and large loads. Each measures both sides of a ratio in one
//! run, and prints it beside its target. Exits 1 if one is missed. Use release builds on a quiet Linux machine.

mod cold;
mod costly;
mod families;
mod large;
mod neighbour;
mod raft_thread;

use clap::{Parser, Subcommand};
use rangebase_bench::Targets;
use rangebase_tests::{Cluster, Node};
use serde_json::Value;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

/// The table of `rangebase bench`.
const TABLE: &str = "usertable";
const MIB: u64 = 1 << 20;

#[derive(Parser)]
#[command(about = "Benchmarks of region servers at scale")]
struct Flags {
    #[command(subcommand)]
    benchmark: Benchmark,
}

#[derive(Subcommand)]
enum Benchmark {
    /// CPU per replicated row, of the Raft thread and of whole servers, against an earlier release
    RaftThread {
        #[command(flatten)]
        old: Old,
        #[command(flatten)]
        scale: raft_thread::Scale,
    },
    /// Writes to rows that must be read from a slow disk, against an earlier release
    Cold {
        #[command(flatten)]
        old: Old,
        #[command(flatten)]
        scale: cold::Scale,
    },
    /// p99 of gets on one table while another takes the costliest requests, against a quiet cluster
    Neighbour(neighbour::Scale),
    /// CPU per operation of workload A on a table far larger than the memory, against a tenth of it
    Large(large::Scale),
    /// CPU to create the last hundred of many families, against the first
    Families(families::Scale),
    /// All of them, at their default sizes
    All(Old),
}

#[derive(clap::Args)]
struct Old {
    /// The optimised binary of the earlier release
    #[arg(long, value_name = "PATH", value_parser = |path: &str| std::fs::canonicalize(path))]
    old_bin: PathBuf,
}

#[tokio::main]
async fn main() -> ExitCode {
    let targets = &mut Targets::default();
    match Flags::parse().benchmark {
        Benchmark::RaftThread { old, scale } => raft_thread::run(&old.old_bin, scale, targets).await,
        Benchmark::Cold { old, scale } => cold::run(&old.old_bin, scale, targets).await,
        Benchmark::Neighbour(scale) => neighbour::run(scale, targets).await,
        Benchmark::Large(scale) => large::run(scale, targets).await,
        Benchmark::Families(scale) => families::run(scale, targets).await,
        Benchmark::All(old) => {
            families::run(defaults(), targets).await;
            raft_thread::run(&old.old_bin, defaults(), targets).await;
            cold::run(&old.old_bin, defaults(), targets).await;
            neighbour::run(defaults(), targets).await;
            large::run(defaults(), targets).await;
        }
    }
    targets.exit_code()
}

fn defaults<Scale: Parser>() -> Scale {
    Scale::parse_from(["scale-bench"])
}

/// Runs `rangebase bench WORDS`, and returns its report. Any failed call is fatal.
async fn bench(cluster: &Cluster, words: &str) -> Value {
    let words = format!("bench {words} --format json");
    cluster.cli(&words.split(' ').collect::<Vec<_>>()).await.json().remove(0)
}

fn number(report: &Value, name: &str) -> f64 {
    report[name].as_f64().unwrap_or_else(|| panic!("no {name} in {report}"))
}

fn cpu_time(cluster: &Cluster) -> Duration {
    cluster.servers.iter().map(Node::cpu_time).sum()
}

/// Flushes the table, and waits out the compactions that follow, so that a load's cost is all spent.
async fn settle(cluster: &Cluster, table: &str) {
    const STEP: Duration = Duration::from_millis(500);
    const LONGEST: Duration = Duration::from_secs(30 * 60);
    cluster.client().flush_table(table).await.unwrap();
    let (started, mut quiet_steps) = (Instant::now(), 0);
    while quiet_steps < 2 {
        assert!(started.elapsed() < LONGEST, "the servers do not come to rest");
        let before = cpu_time(cluster);
        tokio::time::sleep(STEP).await;
        let is_quiet = cpu_time(cluster) - before < STEP / 20 * cluster.servers.len() as u32;
        quiet_steps = if is_quiet { quiet_steps + 1 } else { 0 };
    }
}

/// A distinct name for each number, in no order.
fn scattered(number: u64) -> [u8; 8] {
    number.wrapping_mul(0x9e37_79b9_7f4a_7c15).to_be_bytes()
}
