//! Answers what the servers' code asks of the simulator, and takes their logs.

use crate::checks::{leases, raft::RaftChecks};
use crate::cluster::{Cluster, is_from_failed_sync};
use crate::plan::ms;
use crate::rare_paths;
use crate::report;
use crate::world::agenda::{Time, now};
use crate::world::dice::{self, chance};
use crate::world::process::{Process, running};
use crate::world::{rocksdb, trace};
use futures::future::BoxFuture;
use rangebase_system::simulation::{self, Event, Simulator, Wait};
use std::cell::{Cell, OnceCell, RefCell};
use std::ffi::c_void;
use std::io;
use std::time::Duration;
use tracing_subscriber::EnvFilter;

const LEAST_WAIT: Duration = Duration::from_micros(20);

struct State {
    cluster: &'static Cluster,
    /// The failpoint of the planted bug.
    bug: Option<String>,
    raft: RefCell<RaftChecks>,
}

thread_local! {
    static STATE: OnceCell<&'static State> = const { OnceCell::new() };
    pub static FRAME_CHAOS_UNTIL: Cell<Time> = const { Cell::new(Time::ZERO) };
    pub static LOST_REPLIES_UNTIL: Cell<Time> = const { Cell::new(Time::ZERO) };
    /// From the end of the faults on, no failpoint holds up a task or a region.
    pub static IS_CALM: Cell<bool> = const { Cell::new(false) };
}

pub fn install(cluster: &'static Cluster) {
    let bug = cluster.plan.bug.map(|bug| format!("bug_{}", bug.name().replace('-', "_")));
    STATE.with(|state| _ = state.set(Box::leak(Box::new(State { cluster, bug, raft: RefCell::default() }))));
    simulation::install(&Hooks);
    let logger = tracing_subscriber::fmt().with_env_filter(EnvFilter::new("rangebase=debug"));
    logger.without_time().with_target(false).with_ansi(false).with_writer(|| LogLine).init();
}

fn state() -> &'static State {
    STATE.with(|state| *state.get().expect("this is the simulator's thread"))
}

fn caller() -> &'static Process {
    running().expect("only a process asks")
}

struct Hooks;

impl Simulator for Hooks {
    fn wait(&self, wait: Wait) -> BoxFuture<'static, ()> {
        let (plan, machine) = (&state().cluster.plan, caller().machine);
        let longest = match wait {
            Wait::Core if now() < machine.starved_until.get() => ms(700),
            Wait::Core if chance(plan.preemptions) => ms(5),
            Wait::Core => return Box::pin(tokio::task::yield_now()),
            Wait::Disk if now() < machine.disk_slow_until.get() => ms(2000),
            Wait::Disk => plan.longest_disk_wait,
            Wait::Failpoint(name) => {
                if rare_paths::ANNOUNCED.contains(&name) {
                    rare_paths::reach(name);
                }
                if !IS_CALM.get() && chance(plan.preemptions) { ms(3000) } else { LEAST_WAIT }
            }
        };
        let hung = if matches!(wait, Wait::Disk) { machine.disk_hung_until.get() } else { Time::ZERO };
        Box::pin(caller().delay(hung.saturating_sub(now()) + dice::duration(LEAST_WAIT, longest)))
    }

    fn failpoint(&self, name: &str) -> bool {
        let State { cluster, bug, .. } = state();
        match cluster.plan.failpoints.iter().find(|(known, _)| *known == name) {
            // A fault like a stall: each costs up to a tick, and a region then applies only some 100 writes a second.
            Some(("hold_apply", _)) if IS_CALM.get() => false,
            Some((_, probability)) => chance(*probability),
            None if name == "lose_write_reply" => now() < LOST_REPLIES_UNTIL.get() && chance(0.9),
            None => bug.as_deref() == Some(name),
        }
    }

    fn frame_delays(&self) -> Vec<Duration> {
        if now() >= FRAME_CHAOS_UNTIL.get() {
            return vec![Duration::ZERO];
        }
        let delay = |_| if chance(0.7) { Duration::ZERO } else { dice::duration(ms(1), ms(5000)) };
        (0..dice::weighted(&[(0, 2), (1, 6), (2, 2)])).map(delay).collect()
    }

    fn cores(&self) -> usize {
        state().cluster.plan.cores
    }

    unsafe fn adapt_rocksdb(&self, options: *mut c_void) {
        // SAFETY: as the caller promises.
        unsafe { rocksdb::simulator_adapt_options(options) }
    }

    fn observe(&self, event: Event) {
        let (State { cluster, raft, .. }, process) = (state(), caller());
        if !process.is_alive() {
            return;
        }
        let node = cluster.node_on(process.machine);
        let mut held = raft.borrow_mut().observe(node.is_master, event);
        match event {
            Event::Reached(path) => rare_paths::reach(path),
            Event::Voted { replica, candidate, .. } if candidate != replica.id => rare_paths::reach("vote granted"),
            Event::Withholds { replica, until } if !node.is_master => {
                leases::note_withheld_votes(replica.id, process, until)
            }
            Event::Elected { replica, term, .. } if !node.is_master => {
                held = held.and_then(|()| leases::check_election(cluster, node, replica.group, term));
            }
            _ => {}
        }
        held.unwrap_or_else(|broken| report::fail(broken));
    }
}

/// The logger writes each line in one piece.
struct LogLine;

impl io::Write for LogLine {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let line = String::from_utf8_lossy(bytes);
        trace::note(line.trim_end());
        // Errors are logged for damage and for lost writes, which no fault here excuses.
        let is_excused = caller().machine.has_failed_a_sync.get() && is_from_failed_sync(&line);
        if line.starts_with("ERROR") && caller().is_alive() && !is_excused {
            report::fail(format_args!("logged error on {}: {}", caller().machine.name, line.trim_end()));
        }
        rare_paths::LOGGED.into_iter().filter(|path| line.contains(path)).for_each(rare_paths::reach);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
