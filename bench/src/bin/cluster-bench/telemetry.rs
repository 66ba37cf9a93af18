//! What the client's spans and metrics cost, as a share of its CPU time.
//!
//! Short rounds alternate between a client with telemetry and one without, so that the machine's drift hits both. The
//! client has one thread and many callers: requests then share their system calls, and the share is at its largest.

use crate::Targets;
use metrics_exporter_prometheus::PrometheusBuilder;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use rangebase_client::{Client, Schema, Table};
use rangebase_tests::Cluster;
use std::fmt;
use std::time::{Duration, Instant};
use tokio::task::JoinSet;
use tracing::Level;

const CALLERS: usize = 128;
/// Each caller's requests in one round. Every other one is a put.
const REQUESTS: usize = 16;
/// New clients are made after so many pairs of rounds, so that no lucky connection favours one side.
const PAIRS_PER_CONNECTION: usize = 8;
const MOST_RATIO: f64 = 1.03;

pub async fn run(duration: Duration, targets: &mut Targets) {
    let cluster = Cluster::standalone().await;
    cluster.client().create_table(Schema::new("t").family("f")).await.unwrap();
    let address = cluster.address();
    let measure = move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let control = runtime.block_on(compare(&address, false, duration / 8, &|| ()));
        println!("telemetry off on both sides, as a control: {control}");
        let compare = |duration, upkeep: &dyn Fn()| runtime.block_on(compare(&address, true, duration, upkeep));
        let with_subscriber = |level| {
            let subscriber = tracing_subscriber::fmt().with_max_level(level).with_writer(std::io::sink).finish();
            tracing::subscriber::with_default(subscriber, || compare(duration / 8, &|| ()))
        };
        // Before the others, as `tracing` remembers the subscribers that there have been.
        let uncollected = compare(duration / 2, &|| ());

        let buckets = [0.0001, 0.001, 0.01, 0.1, 1.0];
        let recorder = PrometheusBuilder::new().set_buckets(&buckets).unwrap().build_recorder();
        let handle = recorder.handle();
        let recorded = metrics::with_local_recorder(&recorder, || compare(duration / 8, &|| handle.run_upkeep()));
        assert!(handle.render().contains("rangebase_client_request_seconds_count"), "nothing was recorded");
        println!("a Prometheus recorder: {recorded}");
        println!("a subscriber at warn: {}", with_subscriber(Level::WARN));
        println!("a subscriber at info, which takes every span: {}", with_subscriber(Level::INFO));
        uncollected
    };
    let uncollected = tokio::task::spawn_blocking(measure).await.unwrap();
    let is_met = uncollected.ratio_at(0.5) < MOST_RATIO;
    targets.report(format!("nobody collects: {uncollected}"), &format!("under {MOST_RATIO}"), is_met);
}

/// The CPU time with telemetry over that without, for each pair of rounds.
struct Comparison {
    /// Sorted.
    ratios: Vec<f64>,
    /// The mean for one request without telemetry.
    baseline: Duration,
}

/// `telemetry` is that of the measured side. `upkeep` is a collector's own work, which counts towards its rounds.
async fn compare(address: &str, telemetry: bool, duration: Duration, upkeep: &dyn Fn()) -> Comparison {
    let (mut ratios, mut total_without, started) = (Vec::new(), Duration::ZERO, Instant::now());
    while ratios.is_empty() || started.elapsed() < duration {
        let is_first = (ratios.len() / PAIRS_PER_CONNECTION).is_multiple_of(2);
        let (with, without) = in_order(is_first, open(address, telemetry), open(address, false)).await;
        for pair in 0..PAIRS_PER_CONNECTION {
            let (on, off) = in_order(pair.is_multiple_of(2), round(&with, upkeep), round(&without, &|| ())).await;
            ratios.push(on.div_duration_f64(off));
            total_without += off;
        }
    }
    ratios.sort_by(f64::total_cmp);
    Comparison { baseline: total_without.div_f64((ratios.len() * CALLERS * REQUESTS) as f64), ratios }
}

/// Runs one after the other. The sides take turns at going first, in case that is worth something.
async fn in_order<T>(left_first: bool, left: impl Future<Output = T>, right: impl Future<Output = T>) -> (T, T) {
    if left_first {
        (left.await, right.await)
    } else {
        let right = right.await;
        (left.await, right)
    }
}

/// A new client's table, with its connections open.
async fn open(address: &str, telemetry: bool) -> Table {
    let client = Client::builder(address).telemetry(telemetry).connect().await.unwrap();
    let table = client.table("t").await.unwrap();
    round(&table, &|| ()).await;
    table
}

/// The CPU time that this process takes for one round.
async fn round(table: &Table, upkeep: &dyn Fn()) -> Duration {
    let before = cpu_time();
    let caller = |number| {
        let (table, row) = (table.clone(), format!("row{number}"));
        async move {
            for _ in 0..REQUESTS / 2 {
                table.put(&row, "f", "q", [7; 100]).await.unwrap();
                assert!(table.get(&row).await.unwrap().value("f", "q").is_some());
            }
        }
    };
    JoinSet::from_iter((0..CALLERS).map(caller)).join_all().await;
    upkeep();
    cpu_time() - before
}

fn cpu_time() -> Duration {
    let usage = getrusage(UsageWho::RUSAGE_SELF).expect("a process can read its own usage");
    Duration::from_micros((usage.user_time() + usage.system_time()).num_microseconds() as u64)
}

impl Comparison {
    fn ratio_at(&self, quantile: f64) -> f64 {
        self.ratios[(quantile.clamp(0.0, 1.0) * (self.ratios.len() - 1) as f64).round() as usize]
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (pairs, baseline) = (self.ratios.len(), self.baseline);
        // The number of pairs below the true median is binomial, which gives the interval.
        let margin = 1.96 * 0.5 / (pairs as f64).sqrt();
        let [median, low, high, first, third] =
            [0.5, 0.5 - margin, 0.5 + margin, 0.25, 0.75].map(|at| self.ratio_at(at));
        write!(
            formatter,
            "{median:.3} of the {baseline:.2?} of CPU that a request takes with telemetry off; the median of {pairs} \
             pairs of rounds, {low:.3} to {high:.3} at 95%, quartiles {first:.3} and {third:.3}"
        )
    }
}
