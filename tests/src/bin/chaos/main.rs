//! Runs a real cluster under faults, and checks that it loses nothing and serves nothing stale.
//!
//! In each round, callers work on fresh rows while regions split, merge and move and every kind of fault strikes once.
//! Then the cluster heals, and `check` must be clean, the round's history linearizable, and older rows unchanged.
//! The seed fixes the faults and the callers' choices; the timing is the machine's.

mod callers;
mod history;
mod nemesis;
mod reshape;
mod rows;

use anyhow::{Context, Result, ensure};
use callers::Callers;
use clap::{Parser, ValueEnum};
use history::{Checker, History};
use nemesis::{Fault, Nemesis};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use rangebase_tests::Cluster;
use reshape::Reshaper;
use std::collections::BTreeMap;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Short enough that replicas are rebuilt, and sent snapshots, within a round.
const TUNING: &str = "[master]\ndead_after = '6s'\n[regionserver]\nretained_log_entries = 100";

#[derive(Parser)]
#[command(about = "Runs a real cluster under faults, and checks that it loses nothing and serves nothing stale")]
struct Flags {
    /// Start rounds until this much time has passed [default: one round]
    #[arg(long, value_parser = humantime::parse_duration)]
    duration: Option<Duration>,
    /// [default: random]
    #[arg(long)]
    seed: Option<u64>,
    /// [default: all]
    #[arg(long, value_delimiter = ',')]
    faults: Vec<Fault>,
    /// Switch on a bug in the region servers, to see the run fail
    #[arg(long)]
    bug: Option<Bug>,
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..=5))]
    masters: u8,
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u8).range(3..=9))]
    servers: u8,
}

#[derive(Clone, Copy, ValueEnum)]
enum Bug {
    AckBeforeSync,
    StaleLeaderRead,
    RetryTwice,
}

impl Bug {
    fn failpoint(self) -> &'static str {
        match self {
            Self::AckBeforeSync => "bug_ack_before_sync",
            Self::StaleLeaderRead => "bug_stale_leader_read",
            Self::RetryTwice => "bug_retry_twice",
        }
    }
}

/// How often each thing happened.
#[derive(Default)]
struct Counts(BTreeMap<String, u64>);

impl Counts {
    fn add(&mut self, what: impl Into<String>, amount: u64) {
        *self.0.entry(what.into()).or_default() += amount;
    }

    fn absorb(&mut self, other: Self) {
        other.0.into_iter().for_each(|(what, amount)| self.add(what, amount));
    }
}

/// Prints a line with the time of day, to be read beside the servers' logs.
fn note(text: impl std::fmt::Display) {
    println!("{} {text}", humantime::format_rfc3339_millis(std::time::SystemTime::now()));
}

#[tokio::main]
async fn main() -> ExitCode {
    let flags = Flags::parse();
    let seed = flags.seed.unwrap_or_else(|| rand::random::<u32>().into());
    let builder = Cluster::builder().masters(flags.masters.into()).servers(flags.servers.into());
    let mut cluster = builder.flags(&["--memory", "64MiB"]).config(TUNING).prepare();
    note(format_args!("seed {seed}, in {}", cluster.folder().display()));
    let (mut counts, started) = (Counts::default(), Instant::now());
    let verdict = run(&cluster, &flags, seed, &mut counts).await;
    counts.0.iter().for_each(|(what, amount)| println!("{amount:>10}  {what}"));
    match verdict {
        Ok(()) => {
            drop(cluster);
            note(format_args!("passed: seed {seed}, {} s", started.elapsed().as_secs()));
            ExitCode::SUCCESS
        }
        Err(cause) => {
            note(format_args!("FAILED with seed {seed}: {cause:#}"));
            if flags.bug.is_none() {
                cluster.keep();
                note(format_args!("the history, logs and data are kept in {}", cluster.folder().display()));
            }
            ExitCode::FAILURE
        }
    }
}

async fn run(cluster: &Cluster, flags: &Flags, seed: u64, counts: &mut Counts) -> Result<()> {
    let checker = Checker::build(cluster.folder()).await;
    cluster.install_shim().await;
    cluster.start().await;
    rows::create_table(cluster).await?;
    if let Some(bug) = flags.bug {
        for server in &cluster.servers {
            server.failpoint(bug.failpoint(), "return").await;
            server.configure(|spec| drop(spec.env.insert("FAILPOINTS".into(), format!("{}=return", bug.failpoint()))));
        }
    }
    let faults = if flags.faults.is_empty() { Fault::value_variants() } else { &flags.faults };
    let (mut rng, started) = (SmallRng::seed_from_u64(seed), Instant::now());
    let mut settled = BTreeMap::new();
    for round in 0.. {
        let history = Arc::new(History::default());
        let mut nemesis = Nemesis::new(cluster, rng.random());
        let callers = Callers::start(cluster, round, &history, &mut rng).await;
        let reshaper = Reshaper::start(cluster, &mut rng);
        nemesis.strike(faults).await?;
        cluster.wait_ready().await;
        counts.absorb(nemesis.counts);
        counts.absorb(reshaper.stop().await);
        counts.absorb(callers.stop().await?);

        let table = callers::read_everything(cluster, round, &history).await.context("the last scan failed")?;
        checker.check(&history).await?;
        for (row, before) in &settled {
            let now = table.get(row).copied().unwrap_or_default();
            ensure!(now == *before, "row {row} held {before:?} after its round, and holds {now:?} now");
        }
        let certain = rows::of_round(round).filter(|row| history.is_certain(row));
        settled.extend(certain.map(|row| (row.clone(), table.get(&row).copied().unwrap_or_default())));
        cluster.wait_healthy().await;
        nemesis::require_all_running(cluster)?;
        counts.add("rounds", 1);
        note(format_args!("round {round}: {} operations are linearizable, and check is clean", history.len()));
        if flags.duration.is_none_or(|duration| started.elapsed() >= duration) {
            break;
        }
    }
    Ok(())
}
