//! The threads for reads that block. Each kind has its own, so that none stands in front of a cheaper kind.

use super::fair_queue::{FairQueue, JobKey, Rank};
use crate::node::stopping;
use metrics::{Gauge, Histogram};
use parking_lot::Mutex;
use rangebase_proto::{Error, Result};
use rangebase_storage::priority::Priority;
use rangebase_system::simulation::{self, Wait};
use rangebase_system::threads::{self, Condvar, Thread};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Instant;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// Gets that need the disk.
    Gets,
    /// Pages, and all that has a large filter or a regular expression.
    Scans,
    /// Either, in a region where the read before it was large or costly.
    Heavy,
    /// What has turned out to take more work than the others allow.
    Costly,
}

/// Async code queues a read here, and waits for it without blocking.
pub struct Lanes([Lane; 4]);

impl Lanes {
    pub fn new() -> Self {
        let cores = threads::cores();
        // These mostly wait for the disk, which needs many requests at once to reach its rate.
        let (gets, scans) = ((8 * cores).clamp(16, 128), (4 * cores).clamp(8, 64));
        // These only compute, so one table gets half of the cores.
        let costly = (cores / 2).max(1);
        // In the order of `Kind`.
        Self([
            Lane::new("gets", gets, gets / 4 * 3, Priority::Usual),
            Lane::new("scans", scans, scans / 2, Priority::Lower),
            Lane::new("heavy", scans, scans / 4, Priority::Background),
            Lane::new("costly", (2 * costly).max(4), costly, Priority::Lowest),
        ])
    }

    pub fn of(&self, kind: Kind) -> &Lane {
        &self.0[kind as usize]
    }

    fn all(&self) -> [&Shared; 4] {
        self.0.each_ref().map(|lane| &*lane.0)
    }

    pub fn publish(&self) {
        for lane in self.all() {
            let state = lane.state.lock();
            lane.waiting.set(state.queue.waiting as f64);
            lane.running.set(state.queue.running as f64);
        }
    }

    /// Calls off every read, and returns once none uses the store.
    pub fn stop(&self) {
        for thread in self.all().map(Shared::close).into_iter().flatten() {
            // A job's panic is caught, and has been reported.
            let _ = thread.join();
        }
    }
}

impl Drop for Lanes {
    fn drop(&mut self) {
        // This may be one of the threads, so it waits for none.
        drop(self.all().map(Shared::close));
    }
}

pub struct Lane(Arc<Shared>);

struct Shared {
    name: &'static str,
    most_threads: usize,
    priority: Priority,
    /// Tokio's threads take this lock, and must not queue for it behind a thread that waits for a busy core. So no
    /// thread is woken or started while it is held.
    state: Mutex<State>,
    /// Started as they are needed.
    threads: Mutex<Vec<Thread>>,
    work: Condvar,
    waiting: Gauge,
    running: Gauge,
    seconds: Histogram,
}

struct State {
    queue: FairQueue<Job>,
    /// The token of each thread's latest job.
    latest: Vec<Option<CancellationToken>>,
    is_closed: bool,
}

struct Job {
    work: Box<dyn FnOnce() + Send>,
    gone: CancellationToken,
}

/// Takes a job out of the queue when its caller stops waiting.
struct Queued<'a> {
    lane: &'a Shared,
    table_id: u64,
    key: JobKey,
}

impl Drop for Queued<'_> {
    fn drop(&mut self) {
        // Dropped after the lock, as a job may hold the last reference to the lanes.
        let _job = self.lane.state.lock().queue.withdraw(self.table_id, self.key);
    }
}

impl Lane {
    fn new(name: &'static str, most_threads: usize, per_table: usize, priority: Priority) -> Self {
        Self(Arc::new(Shared {
            name,
            most_threads,
            priority,
            state: State { queue: FairQueue::new(per_table), latest: vec![None; most_threads], is_closed: false }
                .into(),
            threads: Mutex::default(),
            work: Condvar::default(),
            waiting: metrics::gauge!("rangebase_reads_waiting", "lane" => name),
            running: metrics::gauge!("rangebase_reads_running", "lane" => name),
            seconds: metrics::histogram!("rangebase_read_run_seconds", "lane" => name),
        }))
    }

    /// `work` should end soon after `gone` is cancelled, which also happens when the server stops.
    pub async fn run<T: Send + 'static>(
        &self,
        table_id: u64,
        rank: Rank,
        gone: &CancellationToken,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T> {
        let (sender, done) = oneshot::channel();
        let job = Job { work: Box::new(move || drop(sender.send(work()))), gone: gone.clone() };
        let _queued = self.submit(table_id, rank, job)?;
        done.await.map_err(|_| stopping())
    }

    fn submit(&self, table_id: u64, rank: Rank, job: Job) -> Result<Queued<'_>> {
        let (lane, mut state) = (&self.0, self.0.state.lock());
        if state.is_closed {
            return Err(stopping());
        }
        let (key, may_start) = state.queue.push(table_id, rank, job);
        // A job that waits for another's turn needs a thread too, if none could be started for that one.
        let is_unserved = state.latest.iter().all(Option::is_none);
        drop(state);
        let queued = Queued { lane, table_id, key };
        if (may_start || is_unserved) && !lane.work.notify_one() {
            self.add_thread()?;
        }
        Ok(queued)
    }

    fn add_thread(&self) -> Result<()> {
        let (lane, mut threads) = (self.0.clone(), self.0.threads.lock());
        let index = threads.len();
        if index == lane.most_threads {
            return Ok(());
        }
        // `close` has joined the others, and would miss this one.
        if lane.state.lock().is_closed {
            return Err(stopping());
        }
        match threads::spawn(&format!("read-{}", lane.name), lane.serve(index)) {
            Ok(thread) => threads.push(thread),
            Err(cause) if index == 0 => {
                return Err(Error::unavailable(format!("the server cannot start a thread: {cause}")));
            }
            // The job waits for one of the threads that there are.
            Err(_) => {}
        }
        Ok(())
    }
}

impl Shared {
    async fn serve(self: Arc<Self>, index: usize) {
        self.priority.adopt();
        let mut served = None;
        loop {
            let next = |state: &mut State| {
                served.take().into_iter().for_each(|table_id| state.queue.finish(table_id));
                let Some((table_id, Job { work, gone })) = state.queue.start() else {
                    return state.is_closed.then_some(None);
                };
                if state.is_closed {
                    gone.cancel();
                }
                (state.latest[index], served) = (Some(gone), Some(table_id));
                Some(Some(work))
            };
            let Some(work) = self.work.wait_for(&self.state, next).await else { return };
            simulation::wait(Wait::Disk).await;
            let started = Instant::now();
            let _ = catch_unwind(AssertUnwindSafe(work));
            self.seconds.record(started.elapsed());
        }
    }

    /// The threads call off what is still queued, and end.
    fn close(&self) -> Vec<Thread> {
        let mut state = self.state.lock();
        state.is_closed = true;
        self.work.notify_all();
        state.latest.iter().flatten().for_each(CancellationToken::cancel);
        drop(state);
        std::mem::take(&mut self.threads.lock())
    }
}
