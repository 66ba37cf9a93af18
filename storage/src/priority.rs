//! Has the threads that do long work give way to those that answer callers. Only Linux sets this for each thread.
//!
//! Niceness alone does not protect a call: on a busy core, its thread often waits for the next tick of the scheduler,
//! which is milliseconds away. So long work also keeps off half of the cores. It is never made nicer than it must be,
//! as a thread that is starved while it holds one of RocksDB's locks stops all others.

use crate::{error, tuning};
use rangebase_proto::Result;
use rangebase_system::simulation;

#[derive(Clone, Copy, PartialEq)]
pub enum Priority {
    Usual,
    /// A smaller share of any core.
    Lower,
    /// The same share, of half of the cores.
    Background,
    /// What the background leaves of those cores, or a tenth.
    Lowest,
}

impl Priority {
    /// Gives this priority to the calling thread, which must have the usual one, and to the threads that it starts. It
    /// cannot be undone. If the system refuses, the thread goes on as it was.
    pub fn adopt(self) {
        #[cfg(target_os = "linux")]
        {
            let niceness = match self {
                Self::Usual => return,
                _ if simulation::current().is_some() => return,
                Self::Lower | Self::Background => 4,
                Self::Lowest => 10,
            };
            if self != Self::Lower {
                let _ = keep_to_upper_cores();
            }
            // SAFETY: it takes a number and touches no memory.
            unsafe { nix::libc::nice(niceness) };
        }
    }
}

/// Every process picks the same half, so servers that share a machine leave the same cores free.
#[cfg(target_os = "linux")]
fn keep_to_upper_cores() -> nix::Result<()> {
    use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
    let this_thread = nix::unistd::Pid::from_raw(0);
    let mut allowed = sched_getaffinity(this_thread)?;
    let cores: Vec<_> = (0..CpuSet::count()).filter(|&core| allowed.is_set(core) == Ok(true)).collect();
    cores[..cores.len() / 2].iter().try_for_each(|&core| allowed.unset(core))?;
    sched_setaffinity(this_thread, &allowed)
}

/// Does `work` on a new thread in the background, and waits for it.
pub fn in_background<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    if simulation::current().is_some() {
        return work();
    }
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().name("upkeep".into()).spawn_scoped(scope, || {
            Priority::Background.adopt();
            work()
        });
        thread.map_err(error::io)?.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// Starts RocksDB's threads for flushes and compactions in the background. All databases of a process share them, so
/// this must come before the first is opened.
pub fn start_rocksdb_threads() -> Result<()> {
    // Counted on this thread, as a background thread sees fewer cores.
    let jobs = tuning::background_jobs();
    in_background(|| {
        let mut env = rocksdb::Env::new().map_err(error::engine)?;
        // As RocksDB divides its jobs.
        let flushes = (jobs / 4).max(1);
        env.set_high_priority_background_threads(flushes);
        env.set_low_priority_background_threads(jobs - flushes);
        Ok(())
    })
}
