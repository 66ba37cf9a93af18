//! Which thread runs the driver's next round.
//!
//! Waking a thread costs more than a small round does. So a thread that is awake *stands in* for the driver's own: one
//! of Tokio's, when writes, frames or word from the log have come, or one of apply, after its turns. The driver's own
//! thread runs the ticks, the operations that it is asked for, and whatever a stand-in finds taken or leaves over.

use super::{Driver, StandInWork};
use futures::FutureExt;
use parking_lot::Mutex;
use rangebase_replication::{Handle, StandIn};
use rangebase_system::failpoint;
use rangebase_system::simulation::{self, Wait};
use rangebase_system::threads::{self, Thread};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};
use tokio::sync::Notify;

/// A stand-in has its own work to go back to.
const STAND_IN_ROUNDS: usize = 4;
/// The task lets others run after so many calls in a row. Yielding wakes a second thread, so it does not do so sooner.
const TASK_PASSES: usize = 4;
/// The task that stands in may be queued behind a long one. Work that finds it later than this wakes the own thread.
const TASK_DELAY: Duration = Duration::from_millis(2);

struct Rounds {
    /// Locked for each round. Only its own thread takes the driver out, as dropping it waits for the others.
    running: Mutex<Option<Running>>,
    host: Handle<super::DriverMessage>,
    /// The driver starts Tokio tasks.
    runtime: tokio::runtime::Handle,
}

struct Running {
    driver: Driver,
    has_ended: bool,
    /// When its own thread next looks by itself.
    alarm: Instant,
}

/// Weak, as the driver's host holds it.
struct StandIns {
    rounds: Weak<Rounds>,
    task: Arc<TaskCall>,
}

#[derive(Default)]
struct TaskCall {
    notify: Notify,
    /// When the task was called, unless it has begun since.
    since: Mutex<Option<Instant>>,
}

impl Driver {
    /// Runs the driver until it is told to stop or meets a fault. Needs a Tokio runtime.
    pub fn spawn(self) -> std::io::Result<Thread> {
        let (host, runtime) = (self.host.handle(), tokio::runtime::Handle::current());
        let running = Some(Running { driver: self, has_ended: false, alarm: Instant::now() }).into();
        let (rounds, task) = (Arc::new(Rounds { running, host, runtime }), Arc::<TaskCall>::default());
        let stand_ins = || StandIns { rounds: Arc::downgrade(&rounds), task: task.clone() };
        rounds.host.set_stand_in(Box::new(stand_ins()));
        tokio::spawn(stand_ins().serve_tasks());
        threads::spawn("driver", async move {
            rounds.run().await;
            task.notify.notify_one();
        })
    }
}

impl Running {
    fn round(&mut self, stand_in: Option<&mut StandInWork>) {
        if !self.has_ended {
            let goes_on = self.driver.round(stand_in).unwrap_or_else(|fault| {
                self.driver.node.fail(fault);
                false
            });
            self.has_ended = !goes_on;
        }
    }
}

impl Rounds {
    async fn run(self: Arc<Self>) {
        while let Some(alarm) = self.own_round() {
            self.host.wait_until(alarm).await;
            simulation::wait(Wait::Core).await;
        }
        let Running { driver, .. } = self.running.lock().take().expect("no other thread takes it");
        driver.node.directory.withdraw_all();
        let _runtime = self.runtime.enter();
        drop(driver);
    }

    /// Returns when the next round is due, unless the driver has ended.
    fn own_round(&self) -> Option<Instant> {
        let (mut running, _runtime) = (self.running.lock(), self.runtime.enter());
        let running = running.as_mut()?;
        running.round(None);
        running.alarm = running.driver.next_round().unwrap_or_else(Instant::now);
        (!running.has_ended).then_some(running.alarm)
    }

    /// A task `is_fresh` if it has woken no other, which could not run while this thread waited for the disk.
    fn stand_in(&self, mut may_apply: bool, is_fresh: bool) {
        let _runtime = self.runtime.enter();
        let mut may_write_log = is_fresh && self.runtime.metrics().num_workers() > 1;
        for _ in 0..STAND_IN_ROUNDS {
            if self.host.is_woken() {
                return;
            }
            let Some(mut locked) = self.running.try_lock() else { break };
            let Some(running) = locked.as_mut() else { return };
            // Ticks and operations may take long.
            if Instant::now() >= running.alarm || running.driver.operations.are_due() || failpoint::hit("no_stand_in") {
                break;
            }
            let mut work =
                StandInWork { may_apply, may_write_log: std::mem::take(&mut may_write_log), ..Default::default() };
            running.round(Some(&mut work));
            let (next_round, alarm, has_ended) = (running.driver.next_round(), running.alarm, running.has_ended);
            let lane = (!work.light_turns.is_empty()).then(|| running.driver.pool.light_lane());
            drop(locked);
            let has_written = work.log.map(|loan| self.host.write_lent(loan)).is_some();
            if let Some(lane) = lane {
                lane.run(work.light_turns);
                may_apply = false;
            } else if has_written {
                continue;
            } else if has_ended || next_round.is_some_and(|due| due < alarm) {
                break;
            } else if next_round.is_some() {
                return;
            }
        }
        self.host.wake();
    }
}

impl StandIns {
    /// Light turns are made here, as their callers' tasks can then be woken without waking a thread.
    async fn serve_tasks(self) {
        let mut passes = 0;
        loop {
            passes = self.task.notify.notified().now_or_never().map_or(0, |()| passes + 1);
            if passes == 0 {
                self.task.notify.notified().await;
            } else if passes % TASK_PASSES == 0 {
                tokio::task::yield_now().await;
            }
            simulation::wait(Wait::Core).await;
            *self.task.since.lock() = None;
            let Some(rounds) = self.rounds.upgrade() else { return };
            rounds.stand_in(true, passes == 0);
        }
    }
}

impl StandIn for StandIns {
    fn now(&self) {
        if let Some(rounds) = self.rounds.upgrade() {
            rounds.stand_in(false, false);
        }
    }

    fn in_task(&self) {
        let now = Instant::now();
        let since = *self.task.since.lock().get_or_insert(now);
        self.task.notify.notify_one();
        if let Some(rounds) = (now > since + TASK_DELAY).then(|| self.rounds.upgrade()).flatten() {
            rounds.host.wake();
        }
    }
}
