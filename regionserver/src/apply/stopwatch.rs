//! Times a turn without the time for which it waited for a core.
//!
//! By the clock alone, every region would look slow on a busy machine, and more so once it is in the slow lane.

use std::time::{Duration, Instant};

pub(super) struct Stopwatch {
    started: Instant,
    usage: Option<Usage>,
}

/// Of this thread.
#[derive(Clone, Copy)]
struct Usage {
    cpu: Duration,
    sleeps: i64,
}

impl Stopwatch {
    pub(super) fn start() -> Self {
        Self { started: Instant::now(), usage: usage() }
    }

    /// By the clock.
    pub(super) fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    /// If the thread has slept, as for the disk, the clock decides.
    pub(super) fn has_worked_for(&self, limit: Duration) -> bool {
        let has_worked = |(then, now): (Usage, Usage)| now.sleeps > then.sleeps || now.cpu > then.cpu + limit;
        self.elapsed() > limit && self.usage.zip(usage()).is_none_or(has_worked)
    }
}

#[cfg(target_os = "linux")]
fn usage() -> Option<Usage> {
    use nix::sys::resource::{UsageWho, getrusage};
    use nix::sys::time::TimeValLike;
    let usage = getrusage(UsageWho::RUSAGE_THREAD).ok()?;
    let cpu = Duration::from_micros((usage.user_time() + usage.system_time()).num_microseconds() as u64);
    Some(Usage { cpu, sleeps: usage.voluntary_context_switches() })
}

#[cfg(not(target_os = "linux"))]
fn usage() -> Option<Usage> {
    None
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn sleeping_and_computing_count_but_waiting_for_a_core_does_not() {
        let hour = Duration::from_secs(3600);
        let unscheduled = |usage| Stopwatch { started: Instant::now() - Duration::from_secs(2), usage: Some(usage) };
        let now = usage().unwrap();
        let (limit, never_slept) = (Duration::from_secs(1), i64::MAX);
        assert!(!unscheduled(Usage { cpu: hour, sleeps: never_slept }).has_worked_for(limit));

        let asleep = unscheduled(Usage { cpu: hour, ..now });
        std::thread::sleep(Duration::from_millis(1));
        assert!(asleep.has_worked_for(limit) && !asleep.has_worked_for(hour));

        let computing = unscheduled(Usage { sleeps: never_slept, ..now });
        while usage().unwrap().cpu <= now.cpu + Duration::from_millis(1) {}
        assert!(computing.has_worked_for(Duration::from_millis(1)));
    }
}
