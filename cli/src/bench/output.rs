//! Progress while a run lasts, and its report.

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use rangebase_ycsb::{Bench, Latency, Limit, Report, Settings, Target, Workload};
use serde::Serialize;
use std::io::{self, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How often progress is written where a bar cannot be drawn.
const PROGRESS_LINE_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Serialize)]
struct JsonReport<'a> {
    #[serde(flatten)]
    report: &'a Report,
    workload: Workload,
    concurrency: usize,
    /// This process's, over the measured part.
    cpu_seconds: f64,
}

/// Runs to the limit, showing progress on standard error.
pub async fn watch<T: Target>(bench: &Arc<Bench<T>>, doing: &'static str, limit: Limit) -> Report {
    let style = ProgressStyle::with_template("{prefix} {bar:30} {percent:>3}% {msg}").expect("a valid template");
    let bar = ProgressBar::new(1000).with_style(style).with_prefix(doing);
    let started = Instant::now();
    let mut next_line = PROGRESS_LINE_INTERVAL;
    let progress = |operations: u64, errors| {
        let elapsed = started.elapsed();
        let by_count = limit.operations.map_or(0.0, |all| operations as f64 / all as f64);
        let by_time = limit.duration.map_or(0.0, |all| elapsed.div_duration_f64(all));
        let rate = operations as f64 / elapsed.as_secs_f64();
        let message = format!("{operations} operations, {rate:.0} a second, {errors} errors");
        if bar.is_hidden() && elapsed >= next_line {
            next_line += PROGRESS_LINE_INTERVAL;
            let _ = writeln!(io::stderr(), "{doing}: {message}");
        }
        bar.set_position((1000.0 * by_count.max(by_time).min(1.0)) as u64);
        bar.set_message(message);
    };
    let report = bench.run(limit, progress).await;
    bar.finish_and_clear();
    report
}

pub fn cpu_time() -> Result<Duration> {
    let usage = getrusage(UsageWho::RUSAGE_SELF)?;
    Ok(Duration::from_micros((usage.user_time() + usage.system_time()).num_microseconds() as u64))
}

pub fn print(settings: &Settings, report: &Report, cpu: Duration, json: bool) -> io::Result<()> {
    let mut out = io::stdout().lock();
    let Settings { workload, concurrency, .. } = *settings;
    if json {
        let summary = JsonReport { report, workload, concurrency, cpu_seconds: cpu.as_secs_f64() };
        return writeln!(out, "{}", serde_json::to_string(&summary)?);
    }
    let Report { ops_per_sec, errors, seconds, all, kinds, .. } = report;
    writeln!(
        out,
        "{ops_per_sec:.0} operations a second: {} in {seconds:.1} s, {errors} errors, concurrency {concurrency}\n",
        all.operations
    )?;
    let headings = ["OPERATIONS", "P50 MS", "P95 MS", "P99 MS", "P99.9 MS", "MAX MS"];
    writeln!(out, "{:<11}{}", "KIND", headings.map(|heading| format!("{heading:>11}")).concat())?;
    for (kind, latency) in kinds.iter().chain((kinds.len() > 1).then_some((&"all", all))) {
        let Latency { operations, p50_ms, p95_ms, p99_ms, p999_ms, max_ms } = latency;
        let times = [p50_ms, p95_ms, p99_ms, p999_ms, max_ms].map(|time| format!("{time:>11.3}"));
        writeln!(out, "{kind:<11}{operations:>11}{}", times.concat())?;
    }
    Ok(())
}
