//! Many seeds, on every core. Each has a process of its own, so that no run leaves anything for the next.

use crate::plan::Bug;
use crate::rare_paths;
use crate::report::Report;
use anyhow::Result;
use clap::ValueEnum;
use std::collections::BTreeMap;
use std::process::Command;
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

/// One seed in so many runs twice, and must give the same trace.
const REPLAY_EVERY: usize = 50;
const MOST_FAILURES: usize = 20;

#[derive(Default)]
struct Totals {
    seeds: usize,
    simulated: Duration,
    recoveries: Vec<Duration>,
    /// How often each thing happened, and in how many seeds.
    counts: BTreeMap<String, (u64, u64)>,
    /// Each with its seed, and how long the campaign had run.
    failures: Vec<(u64, String, Duration)>,
}

fn fresh_seeds() -> impl Iterator<Item = u64> + Send {
    std::iter::repeat_with(|| rand::random::<u32>().into())
}

/// Runs `seeds` and then `fresh` new ones, but begins none after `duration`. Returns whether all have passed.
pub fn run(seeds: Vec<u64>, fresh: usize, duration: Option<Duration>, bug: Option<Bug>) -> Result<bool> {
    let started = Instant::now();
    let totals = search(seeds.into_iter().chain(fresh_seeds().take(fresh)), duration, bug, MOST_FAILURES, true)?;
    totals.print(started.elapsed());
    Ok(totals.failures.is_empty())
}

/// Returns whether each bug was found within `limit`.
pub fn find_bugs(limit: Duration) -> Result<bool> {
    let mut has_found_all = true;
    for &bug in Bug::value_variants() {
        let Totals { seeds, failures, .. } = search(fresh_seeds(), Some(limit), Some(bug), 1, false)?;

        match failures.first().filter(|(.., took)| *took <= limit) {
            Some((seed, cause, took)) if bug.explains(cause) => {
                println!("{}: found in {took:.1?} and {seeds} seeds, by seed {seed}: {cause}", bug.name());
            }
            other => {
                println!("{}: NOT FOUND in {seeds} seeds; other failure: {other:?}", bug.name());
                has_found_all = false;
            }
        }
    }
    Ok(has_found_all)
}

fn search(
    seeds: impl Iterator<Item = u64> + Send,
    duration: Option<Duration>,
    bug: Option<Bug>,
    most_failures: usize,
    prints: bool,
) -> Result<Totals> {
    let (started, shared) = (Instant::now(), Mutex::new((seeds.enumerate(), Totals::default())));
    let lock = || shared.lock().expect("no worker panics");
    let next = || {
        let (seeds, totals) = &mut *lock();
        let goes_on = totals.failures.len() < most_failures && duration.is_none_or(|limit| started.elapsed() < limit);
        goes_on.then(|| seeds.next()).flatten()
    };
    let work = || {
        while let Some((number, seed)) = next() {
            let mut report = run_seed(seed, bug)?;
            if bug.is_none() && number % REPLAY_EVERY == 0 && run_seed(seed, bug)?.digest != report.digest {
                report.failure = Some("two runs of this seed gave different traces".into());
            }
            if let Some(cause) = report.failure.as_ref().filter(|_| prints) {
                println!("seed {seed} FAILED after {:.3?}: {cause}", report.simulated);
            }
            lock().1.add(seed, report, started.elapsed());
        }
        anyhow::Ok(())
    };
    thread::scope(|scope| {
        let workers: Vec<_> = (0..thread::available_parallelism()?.get()).map(|_| scope.spawn(work)).collect();
        workers.into_iter().try_for_each(|worker| worker.join().expect("no worker panics"))
    })?;
    Ok(std::mem::take(&mut lock().1))
}

fn run_seed(seed: u64, bug: Option<Bug>) -> Result<Report> {
    // A run that dies cannot remove its own folder.
    let scratch = tempfile::tempdir()?;
    let mut command = Command::new("/proc/self/exe");
    command.args(["--json", "--seed", &seed.to_string()]).args(bug.map(|bug| format!("--bug={}", bug.name())));
    let output = command.env("TMPDIR", scratch.path()).output()?;
    Ok(serde_json::from_slice(&output.stdout).unwrap_or_else(|_| {
        let failure = format!("the run has ended with {}: {}", output.status, String::from_utf8_lossy(&output.stderr));
        Report { failure: Some(failure), ..Report::default() }
    }))
}

impl Totals {
    fn add(&mut self, seed: u64, report: Report, at: Duration) {
        self.seeds += 1;
        self.simulated += report.simulated;
        self.recoveries.extend(report.failure.is_none().then_some(report.recovery));
        self.failures.extend(report.failure.map(|cause| (seed, cause, at)));
        for (what, count) in report.counts {
            let (total, seeds) = self.counts.entry(what).or_default();
            (*total, *seeds) = (*total + count, *seeds + u64::from(count > 0));
        }
    }

    fn print(&self, took: Duration) {
        let mut counts = self.counts.clone();
        rare_paths::all().into_iter().for_each(|path| _ = counts.entry(format!("path: {path}")).or_default());
        println!("{:>10} {:>6}", "times", "seeds");
        counts.iter().for_each(|(what, (times, seeds))| println!("{times:10} {seeds:6}  {what}"));
        let faults: u64 = counts.iter().filter(|(what, _)| what.starts_with("fault")).map(|(_, count)| count.0).sum();
        let mut recoveries = self.recoveries.clone();
        recoveries.sort();
        if let Some(longest) = recoveries.last() {
            let median = recoveries[recoveries.len() / 2];
            println!(
                "Every row served again {median:.1?} after the faults in the median seed, and {longest:.1?} at most"
            );
        }
        let (seeds, hours, failed) = (self.seeds, self.simulated.as_secs_f64() / 3600.0, self.failures.len());
        println!("{seeds} seeds in {took:.0?}: {faults} faults in {hours:.2} simulated hours, {failed} failed");
        if let Some((seed, ..)) = self.failures.first() {
            println!("Replay one with: make simulate SEED={seed}");
        }
    }
}
