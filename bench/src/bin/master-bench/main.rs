//! Benchmarks of the master with many regions. Each prints its figure beside its target, and exits 1 if it is missed.
//! Use a release build on a quiet machine.

mod check;
mod idle;
mod server;
mod world;

use clap::{Parser, Subcommand};
use rangebase_bench::Targets;
use rangebase_tests::{Cluster, wait_until};
use std::process::ExitCode;
use std::time::Duration;

#[derive(Parser)]
#[command(about = "Benchmarks of the master")]
struct Flags {
    #[command(subcommand)]
    benchmark: Benchmark,
}

#[derive(Subcommand)]
enum Benchmark {
    /// The share of a core that a real master takes while its simulated servers are idle
    Idle {
        #[arg(long, default_value_t = 200, value_parser = clap::value_parser!(u32).range(1..))]
        servers: u32,
        #[arg(long, default_value_t = 100_000, value_parser = clap::value_parser!(u32).range(1..))]
        regions: u32,
        #[arg(long, default_value = "20s", value_parser = humantime::parse_duration)]
        duration: Duration,
    },
    /// The CPU time of `check` for each region, in a master and three servers, with many regions against few
    Check {
        #[arg(long, default_value_t = 500, value_parser = clap::value_parser!(u32).range(1..))]
        few: u32,
        #[arg(long, default_value_t = 5000, value_parser = clap::value_parser!(u32).range(1..))]
        many: u32,
    },
}

#[tokio::main]
async fn main() -> ExitCode {
    let mut targets = Targets::default();
    match Flags::parse().benchmark {
        Benchmark::Idle { servers, regions, duration } => idle::run(servers, regions, duration, &mut targets).await,
        Benchmark::Check { few, many } => check::run(few, many, &mut targets).await,
    }
    targets.exit_code()
}

/// Waits until the master counts this many regions, each has a leader, and none is moving.
async fn wait_at_rest(cluster: &Cluster, regions: u32) {
    let wanted = [
        ("rangebase_master_regions", f64::from(regions)),
        ("rangebase_regions_without_leader", 0.0),
        ("rangebase_master_running_steps", 0.0),
    ];
    for (name, value) in wanted {
        wait_until(&format!("{name} to be {value}"), async || cluster.masters[0].metric(name).await == Some(value))
            .await;
    }
}
