//! Processes. Each is a Tokio runtime, in which its threads are tasks too.
//!
//! A *step* runs a process until all its tasks wait. Its runtime then calls `epoll_wait` with the time to its next
//! timer, which is where the simulator takes the thread back.

use super::agenda::{self, Time, now};
use super::machine::{Machine, read_clocks_of};
use std::cell::{Cell, RefCell};
use std::task::{Poll, Waker};
use std::time::Duration;
use tokio::runtime::{Builder, LocalOptions, LocalRuntime};
use tokio::sync::oneshot;

/// So many turns of runtimes at one instant mean a loop that waits for time to pass, and would burn a core.
const MOST_TURNS_AT_AN_INSTANT: u32 = 1_000_000;

/// It is never dropped: a process that is killed runs no destructors.
pub struct Process {
    pub machine: &'static Machine,
    runtime: LocalRuntime,
    is_alive: Cell<bool>,
    wake_at: Cell<Time>,
    /// Ends the step that is under way.
    step: Cell<Option<Waker>>,
    is_idle: Cell<bool>,
}

thread_local! {
    static LIVING: RefCell<Vec<&'static Process>> = const { RefCell::new(Vec::new()) };
    static RUNNING: Cell<Option<&'static Process>> = const { Cell::new(None) };
    static TURNS: Cell<(Time, u32)> = const { Cell::new((Time::ZERO, 0)) };
}

/// The process whose code is on the stack. If that has just been killed, it goes on to the end of its step, and nothing
/// that it does has any effect.
pub fn running() -> Option<&'static Process> {
    RUNNING.get()
}

/// Runs all processes, for good.
pub fn run_all() -> ! {
    loop {
        let due = |process: &&'static Process| process.wake_at.get().max(process.machine.paused_until.get());
        let next = LIVING.with_borrow(|living| living.iter().copied().min_by_key(due)).expect("a process runs");
        if !agenda::run_next(due(&next).max(now())) {
            next.step();
        }
    }
}

impl Process {
    pub fn start(machine: &'static Machine, main: impl Future<Output = ()> + 'static) -> &'static Self {
        let mut builder = Builder::new_current_thread();
        builder.enable_all().on_thread_start(|| panic!("a simulated process has used Tokio's blocking pool"));
        // A runtime counts its timers from the moment at which it is built, by its own machine's clock.
        let runtime = read_clocks_of(machine, || builder.build_local(LocalOptions::default()));
        let (runtime, (step, is_idle)) = (runtime.expect("a runtime can be built"), Default::default());
        runtime.spawn_local(main);
        let process = Self { machine, runtime, is_alive: true.into(), wake_at: now().into(), step, is_idle };
        let process: &'static Self = Box::leak(Box::new(process));
        LIVING.with_borrow_mut(|living| living.push(process));
        process
    }

    pub fn is_alive(&self) -> bool {
        self.is_alive.get()
    }

    pub fn kill(&self) {
        self.is_alive.set(false);
        LIVING.with_borrow_mut(|living| living.retain(|process| process.is_alive()));
    }

    /// Gives it a step at this instant, as one of its tasks has been woken from outside.
    pub fn wake(&self) {
        self.wake_at.set(now());
    }

    /// Waits for `span` of true time. Tokio's own timers go by the machine's clock, and by whole milliseconds.
    pub fn delay(&'static self, span: Duration) -> impl Future<Output = ()> + Send + use<> {
        let (end, ended) = oneshot::channel();
        agenda::after(span, move || {
            let _ = end.send(());
            self.wake();
        });
        async { ended.await.expect("the agenda drops no event") }
    }

    fn step(&'static self) {
        self.wake_at.set(Time::MAX);
        self.is_idle.set(false);
        RUNNING.set(Some(self));
        let until_idle = std::future::poll_fn(|context| {
            self.step.set(Some(context.waker().clone()));
            if self.is_idle.get() { Poll::Ready(()) } else { Poll::Pending }
        });
        read_clocks_of(self.machine, || self.runtime.block_on(until_idle));
        RUNNING.set(None);
    }

    /// Its runtime has no task to run for so long, or for good.
    pub(super) fn park(&self, timeout: Option<Duration>) {
        let (at, turns) = TURNS.get();
        TURNS.set((now(), if at == now() { turns + 1 } else { 0 }));
        assert!(turns < MOST_TURNS_AT_AN_INSTANT, "{} spins while it waits", self.machine.name);
        if timeout != Some(Duration::ZERO) {
            let timer = timeout.map_or(Time::MAX, |timeout| now() + self.machine.true_span(timeout));
            self.wake_at.set(self.wake_at.get().min(timer));
            self.is_idle.set(true);
            self.step.take().into_iter().for_each(Waker::wake);
        }
    }
}
