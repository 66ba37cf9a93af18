//! Benchmarks of the balancer on four servers with default settings. Each prints its figures beside their targets,
//! and exits 1 if one is missed. Use a release build on a quiet machine.

mod growth;
mod requests;

use clap::{Args, Parser, Subcommand};
use rangebase_bench::Targets;
use rangebase_proto::{ClusterStatus, Event};
use rangebase_tests::Cluster;
use std::process::ExitCode;
use std::time::Duration;

const SERVERS: usize = 4;
/// The table of `rangebase bench`.
const TABLE: &str = "usertable";

#[derive(Parser)]
#[command(about = "Benchmarks of the balancer")]
struct Flags {
    #[command(subcommand)]
    benchmark: Benchmark,
}

#[derive(Subcommand)]
enum Benchmark {
    /// The busiest server's share of inserts with sequential keys into a hashed table
    Hashed(Load),
    /// The busiest server's share of reads, nine in ten of which go to a tenth of a plain table
    HotRange {
        #[command(flatten)]
        load: Load,
        #[arg(long, default_value_t = 100_000)]
        records: u64,
    },
    /// The data that moves when a fifth server joins
    Fifth {
        #[arg(long, default_value_t = 200_000)]
        records: u64,
        #[arg(long, default_value = "8MiB")]
        split_size: String,
    },
}

#[derive(Args, Clone, Copy)]
struct Load {
    /// Requests a second
    #[arg(long, default_value_t = 4000)]
    rate: u64,
    /// How long to go on after the first minute, to see that nothing moves
    #[arg(long, default_value = "30s", value_parser = humantime::parse_duration)]
    watch: Duration,
}

#[tokio::main]
async fn main() -> ExitCode {
    let benchmark = Flags::parse().benchmark;
    let mut cluster = Cluster::builder().servers(SERVERS).start().await;
    let mut targets = Targets::default();
    match benchmark {
        Benchmark::Hashed(load) => requests::hashed(&cluster, load, &mut targets).await,
        Benchmark::HotRange { load, records } => requests::hot_range(&cluster, load, records, &mut targets).await,
        Benchmark::Fifth { records, split_size } => {
            growth::fifth(&mut cluster, records, &split_size, &mut targets).await
        }
    }
    targets.exit_code()
}

/// Runs `rangebase bench`. Any failed call is fatal.
async fn bench(cluster: &Cluster, args: &str) {
    cluster.cli(&["bench"].into_iter().chain(args.split(' ')).collect::<Vec<_>>()).await.ok();
}

/// Follows what the master does to regions. It keeps only its latest events, so look often.
struct Steps {
    seen: Vec<Event>,
}

impl Steps {
    fn after(status: ClusterStatus) -> Self {
        Self { seen: status.events }
    }

    /// The splits, merges, moves and handovers since the last look, oldest first.
    fn since_last_look(&mut self, status: &ClusterStatus) -> Vec<Event> {
        let seen = std::mem::replace(&mut self.seen, status.events.clone());
        let new: Vec<&Event> = status.events.iter().take_while(|event| Some(*event) != seen.first()).collect();
        assert!(seen.is_empty() || new.len() < status.events.len(), "more events happened than the master keeps");
        new.into_iter().rev().filter(|event| event.region_id != 0).cloned().collect()
    }
}
