//! `rangebase bench`: the flags of the load generator, its table and its report.

mod output;
mod plan;

use crate::context::Context;
use crate::output::Format;
use anyhow::{Context as _, Result, bail};
use bytesize::ByteSize;
use clap::{Args, Subcommand, ValueEnum, value_parser};
use plan::BenchPhase;
use rangebase_proto::limits;
use rangebase_ycsb::{Baseline, Bench, KeyOrder, Limit, Target, Workload};
use std::path::PathBuf;
use std::time::Duration;

/// Marks a folder as a baseline's, so that no other is ever written to.
const BASELINE_SUBFOLDER: &str = "bench-baseline";

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Insert the rows that the workloads use
    Load(BenchFlags),
    /// Run a workload on the loaded rows, checking all that it reads
    Run(BenchFlags),
}

#[derive(Debug, Args)]
pub struct BenchFlags {
    #[arg(long, default_value = "a", ignore_case = true)]
    workload: Workload,
    /// Rows to load, or rows that were loaded [default: load 100000; run counts them]
    #[arg(long, value_name = "N")]
    records: Option<u64>,
    /// End a run after this many operations [default: 100000, or one pass of `scan`, unless --duration is given]
    #[arg(long, value_name = "N")]
    operations: Option<u64>,
    /// End after this long, such as 30s
    #[arg(long, value_parser = humantime::parse_duration)]
    duration: Option<Duration>,
    /// Run this long before measuring
    #[arg(long, value_parser = humantime::parse_duration, value_name = "DURATION")]
    warmup: Option<Duration>,
    /// Callers, each with one operation in flight [default: 64; 1 for `scan`; at most one per core for --baseline]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=100_000))]
    concurrency: Option<u32>,
    /// Hold this rate, and time each operation from when it was due
    #[arg(long, value_name = "OPS_PER_SEC", value_parser = value_parser!(u32).range(1..))]
    target: Option<u32>,
    /// How rows are picked [default: the workload's]
    #[arg(long)]
    distribution: Option<Distribution>,
    /// The order of the row keys [default: load hashed; run what was loaded]
    #[arg(long)]
    keys: Option<KeyOrder>,
    /// The hot rows' part of the table
    #[arg(long, default_value = "0.2", value_parser = fraction, value_name = "0..1")]
    hot_fraction: f64,
    /// The hot rows' part of the requests
    #[arg(long, default_value = "0.8", value_parser = fraction, value_name = "0..1")]
    hot_share: f64,
    /// How often the hot range of `moving` moves on
    #[arg(long, default_value = "30s", value_parser = humantime::parse_duration, value_name = "DURATION")]
    hot_move: Duration,
    /// Do not check values, as when another tool loaded the rows
    #[arg(long)]
    no_verify: bool,
    /// Give up after this many errors
    #[arg(long, default_value = "1000", value_name = "N", value_parser = value_parser!(u64).range(1..))]
    max_errors: u64,
    /// Use no cluster: run on the storage engine in this process, with its files under this folder
    #[arg(long, value_name = "DIR")]
    baseline: Option<PathBuf>,
    /// Memory for --baseline
    #[arg(long, default_value = "1GiB", value_name = "SIZE", requires = "baseline")]
    memory: ByteSize,
    #[command(flatten)]
    table: TableFlags,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "The table, which is created if absent")]
struct TableFlags {
    #[arg(long = "table", default_value = "usertable", value_name = "TABLE")]
    name: String,
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    replicas: Option<u32>,
    #[arg(long)]
    durability: Option<Durability>,
    #[arg(long, value_name = "SIZE")]
    split_size: Option<ByteSize>,
    #[arg(long)]
    partition: Option<Partition>,
    /// Start with this many regions of equal size
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..=limits::SPLIT_POINTS as u64))]
    regions: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Distribution {
    Uniform,
    Zipfian,
    Latest,
    Sequential,
    Exponential,
    /// The first records are hot; with sequential keys they are one key range
    Hotspot,
    /// A hot key range that moves; needs sequential keys
    Moving,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Durability {
    Fsync,
    Os,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Partition {
    Range,
    Hash,
}

fn fraction(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|number| (0.0..=1.0).contains(number)).ok_or("write a number from 0 to 1")
}

/// Prints the report, and fails after it if any operation did.
pub async fn run(command: Command, context: &Context) -> Result<()> {
    let json = context.format == Format::Json;
    let (phase, flags) = match command {
        Command::Load(flags) => (BenchPhase::Load, flags),
        Command::Run(flags) => (BenchPhase::Run, flags),
    };
    let Some(folder) = &flags.baseline else {
        return measure(plan::open_table(&context.client, phase, &flags).await?, phase, &flags, json).await;
    };
    let folder = folder.join(BASELINE_SUBFOLDER);
    let unusable = || format!("cannot use {}", folder.display());
    std::fs::create_dir_all(&folder).with_context(unusable)?;
    measure(Baseline::open(&folder, flags.memory.as_u64()).with_context(unusable)?, phase, &flags, json).await
}

async fn measure(target: impl Target, phase: BenchPhase, flags: &BenchFlags, json: bool) -> Result<()> {
    let (settings, limit) = plan::resolve(&target, phase, flags).await?;
    let bench = Bench::new(target, settings.clone());
    if flags.warmup.is_some() {
        let warmup = output::watch(&bench, "warming up", Limit { operations: None, duration: flags.warmup }).await;
        if let Some(cause) = warmup.first_error {
            bail!("{} operations of the warm-up failed, the first with: {cause}", warmup.errors);
        }
    }
    let cpu_before = output::cpu_time()?;
    let report = output::watch(&bench, if phase == BenchPhase::Load { "loading" } else { "running" }, limit).await;
    output::print(&settings, &report, output::cpu_time()? - cpu_before, json)?;
    match report.first_error {
        Some(cause) => bail!("{} operations failed, the first with: {cause}", report.errors),
        None => Ok(()),
    }
}
