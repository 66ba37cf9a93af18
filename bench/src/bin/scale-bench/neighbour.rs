//! Gets at a fixed rate on three servers, in quiet and busy phases by turns. A get's latency counts from when it was
//! due.

use crate::costly::Costly;
use crate::{TABLE, Targets, bench, number, settle};
use clap::{Parser, value_parser};
use rangebase_storage::priority::Priority;
use rangebase_tests::Cluster;
use serde_json::Value;
use tokio::runtime::{Builder, Handle};
use tokio::task::block_in_place;
use tokio_util::sync::CancellationToken;

const ROWS: u64 = 20_000;

#[derive(Parser)]
pub struct Scale {
    /// Gets a second
    #[arg(long, default_value_t = 1000, value_parser = value_parser!(u32).range(1..))]
    rate: u32,
    /// Of each phase
    #[arg(long, default_value_t = 8, value_parser = value_parser!(u32).range(1..))]
    seconds: u32,
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u32).range(1..))]
    rounds: u32,
    /// In the wide row, of which each busy phase deletes a third
    #[arg(long, default_value_t = 3_000_000)]
    cells: u64,
    /// The servers' --memory
    #[arg(long, default_value_t = 512)]
    memory_mib: u64,
}

pub async fn run(scale: Scale, targets: &mut Targets) {
    let memory = format!("{}MiB", scale.memory_mib);
    let cluster = Cluster::builder().servers(3).flags(&["--memory", &memory]).start().await;
    bench(&cluster, &format!("load --records {ROWS} --regions 6")).await;
    settle(&cluster, TABLE).await;
    let costly = Costly::prepare(&cluster, scale.cells).await;
    let (mut quiet, mut busy) = (Vec::new(), Vec::new());
    for _ in 0..scale.rounds {
        costly.refill().await;
        settle(&cluster, Costly::TABLE).await;
        quiet.push(gets(&cluster, &scale).await);
        busy.push(block_in_place(|| gets_beside(&costly, &cluster, &scale)));
    }
    costly.print_outcomes();

    let failed: f64 = quiet.iter().chain(&busy).map(|report| number(report, "errors")).sum();
    let [quiet, busy] =
        [quiet, busy].map(|reports| reports.iter().map(|one| number(one, "p99_ms")).collect::<Vec<_>>());
    println!("p99 in each phase, in ms: {quiet:.2?} when quiet, and {busy:.2?} when busy");
    let (quiet, busy) = (median(quiet), median(busy));
    let (ratio, rate) = (busy / quiet, scale.rate);
    let figure =
        format!("p99 of {rate} gets a second: {busy:.2} ms, {ratio:.2} times the quiet {quiet:.2} ms; {failed} failed");
    targets.report(figure, "at most 3, and none", ratio <= 3.0 && failed == 0.0);
}

/// The costly client stands for another machine, so it keeps off the cores that the servers leave to calls.
fn gets_beside(costly: &Costly, cluster: &Cluster, scale: &Scale) -> Value {
    let ended = CancellationToken::new();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            Priority::Background.adopt();
            Builder::new_current_thread().enable_all().build().unwrap().block_on(costly.repeat_until(&ended));
        });
        let _ending = ended.drop_guard_ref();
        Handle::current().block_on(gets(cluster, scale))
    })
}

/// Failed gets are a result here, though they fail the command.
async fn gets(cluster: &Cluster, Scale { rate, seconds, .. }: &Scale) -> Value {
    let pace = format!("--target {rate} --duration {seconds}s --timeout 10s");
    let words = format!("bench run --workload c --records {ROWS} --keys hashed {pace} --format json");
    let output = cluster.cli(&words.split(' ').collect::<Vec<_>>()).await;
    serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("the gets gave no report: {}", output.stderr))
}

fn median(mut figures: Vec<f64>) -> f64 {
    figures.sort_by(f64::total_cmp);
    (figures[(figures.len() - 1) / 2] + figures[figures.len() / 2]) / 2.0
}
