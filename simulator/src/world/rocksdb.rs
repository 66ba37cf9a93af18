//! Runs RocksDB's flushes and compactions on the simulator's thread, in place of its pools.
//!
//! A job runs after a delay that the seed decides, or as soon as a call into RocksDB waits.

use super::dice;
use super::process::{Process, running};
use std::cell::{Cell, RefCell};
use std::ffi::{c_int, c_void};
use std::time::Duration;

type Work = unsafe extern "C" fn(*mut c_void);

struct Job {
    number: u64,
    process: &'static Process,
    work: Work,
    cancel: Option<Work>,
    argument: *mut c_void,
    /// Names the database.
    tag: *mut c_void,
    /// Flushes have a higher one than compactions.
    priority: c_int,
}

thread_local! {
    static JOBS: RefCell<Vec<Job>> = const { RefCell::new(Vec::new()) };
    static SCHEDULED: Cell<u64> = const { Cell::new(0) };
}

unsafe extern "C" {
    /// `options` must be a `rocksdb_options_t`.
    pub fn simulator_adapt_options(options: *mut c_void);
}

/// `work` and `cancel` must be safe to call with `argument`, one of them once.
#[unsafe(no_mangle)]
unsafe extern "C" fn simulator_schedule(
    work: Work,
    cancel: Option<Work>,
    argument: *mut c_void,
    tag: *mut c_void,
    priority: c_int,
) {
    let (process, number) = (running().expect("only a process uses RocksDB"), SCHEDULED.replace(SCHEDULED.get() + 1));
    JOBS.with_borrow_mut(|jobs| jobs.push(Job { number, process, work, cancel, argument, tag, priority }));
    let delay = process.delay(dice::duration(Duration::from_millis(1), Duration::from_millis(300)));
    tokio::spawn(async move {
        delay.await;
        run_first(|job| job.number == number);
    });
}

#[unsafe(no_mangle)]
extern "C" fn simulator_unschedule(tag: *mut c_void, priority: c_int) -> c_int {
    let is_meant = |job: &mut Job| (job.tag, job.priority) == (tag, priority);
    let cancelled: Vec<Job> = JOBS.with_borrow_mut(|jobs| jobs.extract_if(.., is_meant).collect());
    for Job { cancel, argument, .. } in &cancelled {
        // SAFETY: RocksDB gave this function for this argument, and the job has not run.
        cancel.iter().for_each(|cancel| unsafe { cancel(*argument) });
    }
    cancelled.len() as c_int
}

/// Runs one job of the process, a flush if there is one: a compaction may wait for the very call that waits for it.
pub(super) fn run_a_job(process: &Process) -> bool {
    let is_its = |job: &Job| std::ptr::eq(job.process, process);
    let highest = JOBS.with_borrow(|jobs| jobs.iter().filter(|job| is_its(job)).map(|job| job.priority).max());
    run_first(|job| is_its(job) && Some(job.priority) == highest)
}

fn run_first(is_meant: impl Fn(&Job) -> bool) -> bool {
    let job = JOBS.with_borrow_mut(|jobs| jobs.extract_if(.., |job| is_meant(job)).next());
    // SAFETY: RocksDB gave this function for this argument, and the job has left the list, so it runs once.
    job.map(|job| unsafe { (job.work)(job.argument) }).is_some()
}
