//! Where logs and metrics go. The other crates record through `tracing` and `metrics`.

use crate::config::{Log, LogFormat, LogLevel};
use anyhow::{Context, Result};
use metrics::{describe_counter, describe_gauge, gauge};
use metrics_exporter_prometheus::{Matcher, PrometheusBuilder, PrometheusHandle};
use nix::sys::resource::{Resource, UsageWho, getrlimit, getrusage};
use nix::sys::time::TimeValLike;
use std::io::IsTerminal;
use std::time::{Duration, UNIX_EPOCH};
use std::{env, fs, io};
use tracing_subscriber::EnvFilter;

/// Overrides the configured level with a filter such as `info,rangebase_master=debug`.
const FILTER_VARIABLE: &str = "RANGEBASE_LOG";
const SECONDS_BUCKETS: [f64; 16] =
    [0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0];
/// Histograms hold every sample until they are folded into buckets, whether or not anybody scrapes them.
const FOLD_INTERVAL: Duration = Duration::from_secs(1);

/// Sends logs to standard error.
pub fn start_logging(log: &Log) -> Result<()> {
    // The libraries' own detail is of no use to an operator.
    let configured = match log.level {
        LogLevel::Error => "error",
        LogLevel::Warn => "warn",
        LogLevel::Info => "warn,rangebase=info",
        LogLevel::Debug => "warn,rangebase=debug",
        LogLevel::Trace => "warn,rangebase=trace",
    };
    let directives = env::var(FILTER_VARIABLE).ok().filter(|text| !text.is_empty());
    let filter = EnvFilter::try_new(directives.as_deref().unwrap_or(configured))
        .with_context(|| format!("{FILTER_VARIABLE} is not a log filter"))?;
    // Reporting a failed write would panic when standard error is a closed pipe or a file on a full disk.
    let logger = tracing_subscriber::fmt().with_env_filter(filter).with_writer(io::stderr).log_internal_errors(false);
    match log.format {
        LogFormat::Text => logger.with_ansi(io::stderr().is_terminal()).init(),
        LogFormat::Json => logger.json().flatten_event(true).init(),
    }
    Ok(())
}

/// A handle on the process's metrics, for any task. `render` blocks briefly to read `/proc` and `/dev/fd`.
#[derive(Clone)]
pub struct Metrics(PrometheusHandle);

impl Metrics {
    /// Until this is called, recording a metric does nothing.
    pub fn start(role: &'static str) -> Result<Self> {
        let handle = PrometheusBuilder::new()
            .set_buckets_for_metric(Matcher::Suffix("_seconds".to_owned()), &SECONDS_BUCKETS)?
            .install_recorder()?;
        let folder = handle.clone();
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(FOLD_INTERVAL).await;
                folder.run_upkeep();
            }
        });
        describe_gauge!("rangebase_build_info", "Always 1; the labels give the release and the role.");
        describe_gauge!("rangebase_ready", "1 while /ready answers 200.");
        describe_counter!("rangebase_access_refused_total", "Calls and connections turned away at a port, by reason.");
        gauge!("rangebase_build_info", "version" => env!("CARGO_PKG_VERSION"), "role" => role).set(1);
        gauge!("process_start_time_seconds").set(UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64());
        Ok(Self(handle))
    }

    /// Prometheus's text format.
    pub fn render(&self, ready: bool) -> String {
        gauge!("rangebase_ready").set(u8::from(ready));
        if let Ok((limit, _)) = getrlimit(Resource::RLIMIT_NOFILE) {
            gauge!("process_max_fds").set(limit as f64);
        }
        if let Ok(descriptors) = fs::read_dir("/dev/fd") {
            gauge!("process_open_fds").set(descriptors.count() as f64);
        }
        if let Some(bytes) = resident_bytes() {
            gauge!("process_resident_memory_bytes").set(bytes as f64);
        }
        let mut text = self.0.render();
        // Written here because the counters of `metrics` are whole numbers.
        if let Ok(usage) = getrusage(UsageWho::RUSAGE_SELF) {
            let seconds = (usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6;
            text += &format!("# TYPE process_cpu_seconds_total counter\nprocess_cpu_seconds_total {seconds}\n");
        }
        text
    }
}

/// The process's resident memory. `None` on systems other than Linux.
pub fn resident_bytes() -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?.trim().strip_suffix(" kB")?;
    Some(kibibytes.parse::<u64>().ok()? * 1024)
}
