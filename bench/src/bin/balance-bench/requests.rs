//! How evenly requests end up spread, by the servers' own counts.

use crate::{Load, Steps, bench};
use rangebase_bench::Targets;
use rangebase_proto::{ClusterStatus, Event};
use rangebase_tests::Cluster;
use std::time::{Duration, Instant};

const DEADLINE: Duration = Duration::from_secs(60);
const WINDOW: Duration = Duration::from_secs(5);
const MOST_TIMES_THE_MEAN: f64 = 1.3;

pub async fn hashed(cluster: &Cluster, load: Load, targets: &mut Targets) {
    measure(cluster, load, "load --partition hash --keys sequential --records 1000000000", targets).await;
}

pub async fn hot_range(cluster: &Cluster, load: Load, records: u64, targets: &mut Targets) {
    // The load is no part of the measurement, so it must not get the table split in advance.
    cluster.cli(&["balancer", "pause"]).await.ok();
    bench(cluster, &format!("load --keys sequential --records {records}")).await;
    cluster.cli(&["balancer", "resume"]).await.ok();
    let hot = "--distribution hotspot --hot-fraction 0.1 --hot-share 0.9";
    measure(cluster, load, &format!("run --workload c --keys sequential --records {records} {hot}"), targets).await;
}

async fn measure(cluster: &Cluster, Load { rate, watch }: Load, workload: &str, targets: &mut Targets) {
    let length = DEADLINE + watch;
    let workload = format!("{workload} --target {rate} --duration {}s", (length + WINDOW).as_secs());
    let ((), windows) = tokio::join!(bench(cluster, &workload), observe(cluster, length));

    let last_uneven =
        windows.iter().rposition(|window| window.busiest.is_nan() || window.busiest > MOST_TIMES_THE_MEAN);
    let even = &windows[last_uneven.map_or(0, |index| index + 1)..];
    let (from, worst) = (even.first().map(|window| window.end), even.iter().map(|w| w.busiest).fold(0.0, f64::max));
    let figure = match from {
        Some(from) => format!("from {} s on, the busiest server has at most {worst:.2} times the mean", from.as_secs()),
        None => "the busiest server's share never stays low".to_owned(),
    };
    let steps = |late| windows.iter().filter(move |window| (window.end > DEADLINE) == late).flat_map(|w| &w.steps);
    let (early, late) = (steps(false).count(), steps(true).count());
    targets.report(figure, "1.3 within 60 s", from.is_some_and(|from| from <= DEADLINE));
    targets.report(format!("{early} steps in the first minute, {late} in the next {watch:?}"), "none later", late == 0);
}

struct Window {
    end: Duration,
    /// The busiest server's requests, as a multiple of the mean.
    busiest: f64,
    steps: Vec<Event>,
}

async fn observe(cluster: &Cluster, length: Duration) -> Vec<Window> {
    let (admin, started) = (cluster.admin(), Instant::now());
    let mut steps = Steps::after(admin.status().await.unwrap());
    let (mut before, mut windows) = (request_counts(cluster).await, Vec::new());
    for end in (1..).map(|index| WINDOW * index).take_while(|end| *end <= length) {
        tokio::time::sleep_until((started + end).into()).await;
        let (now, status) = (request_counts(cluster).await, admin.status().await.unwrap());
        let requests: Vec<f64> = now.iter().zip(&before).map(|(now, before)| now - before).collect();
        let mean = requests.iter().sum::<f64>() / requests.len() as f64;
        let busiest = requests.iter().copied().fold(0.0, f64::max) / mean;
        let steps = steps.since_last_look(&status);
        let (seconds, regions) = (end.as_secs(), regions(&status));
        eprintln!("{seconds:3} s: busiest {busiest:.2} of {requests:?}; {regions} regions, {} steps", steps.len());
        windows.push(Window { end, busiest, steps });
        before = now;
    }
    windows
}

async fn request_counts(cluster: &Cluster) -> Vec<f64> {
    let counts = cluster.servers.iter().map(|server| server.metric("rangebase_requests_total"));
    futures::future::join_all(counts).await.into_iter().map(Option::unwrap_or_default).collect()
}

fn regions(status: &ClusterStatus) -> u64 {
    status.servers.iter().map(|server| server.leaders).sum()
}
