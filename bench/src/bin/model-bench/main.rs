//! Benchmarks of the data model on `standalone`. Each prints its figures beside their targets, and exits 1 if one is
//! missed. Use a release build on a quiet Linux machine.

mod expiry;
mod key_filter;
mod wide_row;

use clap::{Parser, ValueEnum};
use futures::{StreamExt, stream};
use rand::{RngCore, SeedableRng, rngs::SmallRng};
use rangebase_bench::Targets;
use rangebase_tests::Cluster;
use std::process::ExitCode;

const MIB: u64 = 1 << 20;

#[derive(Parser)]
#[command(about = "Benchmarks of the data model")]
struct Flags {
    /// The default is all of them
    benchmarks: Vec<Benchmark>,
    /// The server's --memory
    #[arg(long, default_value_t = 256)]
    memory_mib: u64,
    #[command(flatten, next_help_heading = "wide-row")]
    wide_row: wide_row::Scale,
    #[command(flatten, next_help_heading = "expiry")]
    expiry: expiry::Load,
    #[command(flatten, next_help_heading = "key-filter")]
    key_filter: key_filter::Keys,
}

#[derive(Clone, Copy, ValueEnum)]
enum Benchmark {
    /// Writes and scans one huge row, and reads its columns and busy counters
    WideRow,
    /// The disk space of a table with a short TTL under steady writes
    Expiry,
    /// The false-positive rate of key filters
    KeyFilter,
}

#[tokio::main]
async fn main() -> ExitCode {
    let flags = Flags::parse();
    let mut targets = Targets::default();
    for benchmark in if flags.benchmarks.is_empty() { Benchmark::value_variants() } else { &flags.benchmarks } {
        let cluster = Cluster::builder().flags(&["--memory", &format!("{}MiB", flags.memory_mib)]).start().await;
        match benchmark {
            Benchmark::WideRow => wide_row::run(&cluster, flags.wide_row, flags.memory_mib, &mut targets).await,
            Benchmark::Expiry => expiry::run(&cluster, flags.expiry, &mut targets).await,
            Benchmark::KeyFilter => key_filter::run(&cluster, flags.key_filter, &mut targets).await,
        }
    }
    targets.exit_code()
}

/// Makes a call for each number, so many at a time.
async fn concurrently(numbers: impl Iterator<Item = u64>, callers: usize, call: impl AsyncFn(u64)) {
    stream::iter(numbers).for_each_concurrent(callers, |number| call(number)).await;
}

/// A distinct name for each number, in no order.
fn scattered(number: u64) -> [u8; 8] {
    number.wrapping_mul(0x9e37_79b9_7f4a_7c15).to_be_bytes()
}

/// Bytes that do not compress, and that follow from `name`.
fn noise<const LENGTH: usize>(name: [u8; 8]) -> [u8; LENGTH] {
    let mut bytes = [0; LENGTH];
    SmallRng::seed_from_u64(u64::from_be_bytes(name)).fill_bytes(&mut bytes);
    bytes
}
