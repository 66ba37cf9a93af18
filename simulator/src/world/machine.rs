//! A machine: its clocks, its disk, and what is wrong with them at the moment.

use super::agenda::{Action, Time, now};
use super::dice;
use super::disk::Disk;
use std::cell::{Cell, RefCell};
use std::path::Path;
use std::time::Duration;

/// The true date at the start of every run, since 1970.
const START_DATE: Duration = Duration::from_secs(1_800_000_000);

pub struct Machine {
    pub name: String,
    pub disk: RefCell<Disk>,
    pub has_power: Cell<bool>,
    /// Its process gets no core until then.
    pub paused_until: Cell<Time>,
    /// Until then its threads wait long for a core, each by itself.
    pub starved_until: Cell<Time>,
    pub disk_slow_until: Cell<Time>,
    pub disk_hung_until: Cell<Time>,
    pub syncs_fail_until: Cell<Time>,
    /// Since its process started.
    pub has_failed_a_sync: Cell<bool>,
    /// Runs in place of a sync, after so many others.
    pub at_sync: Cell<Option<(u32, Action)>>,
    pub wall_offset_ms: Cell<i64>,
    clock: Cell<MonotonicClock>,
}

#[derive(Clone, Copy)]
struct MonotonicClock {
    /// When its rate last changed, and what it showed then.
    since: Time,
    shown: Duration,
    rate: f64,
}

impl Machine {
    pub fn new(name: String, scratch: &Path) -> &'static Self {
        let shown = any_uptime();
        Box::leak(Box::new(Self {
            disk: Disk::new(scratch.join(&name)).expect("the scratch folder takes files").into(),
            name,
            has_power: true.into(),
            paused_until: Cell::default(),
            starved_until: Cell::default(),
            disk_slow_until: Cell::default(),
            disk_hung_until: Cell::default(),
            syncs_fail_until: Cell::default(),
            has_failed_a_sync: Cell::default(),
            at_sync: Cell::default(),
            wall_offset_ms: Cell::default(),
            clock: MonotonicClock { since: now(), shown, rate: 1.0 }.into(),
        }))
    }

    pub fn monotonic_clock(&self) -> Duration {
        let MonotonicClock { since, shown, rate } = self.clock.get();
        shown + (now() - since).mul_f64(rate)
    }

    /// Since 1970. It does not drift, as if NTP kept it.
    pub fn wall_clock(&self) -> Duration {
        let (true_date, offset) = (START_DATE + now(), self.wall_offset_ms.get());
        let size = Duration::from_millis(offset.unsigned_abs());
        if offset < 0 { true_date - size } else { true_date + size }
    }

    pub fn reset_monotonic_clock(&self) {
        self.clock.set(MonotonicClock { since: now(), shown: any_uptime(), ..self.clock.get() });
    }

    pub fn set_clock_rate(&self, rate: f64) {
        self.clock.set(MonotonicClock { since: now(), shown: self.monotonic_clock(), rate });
    }

    /// The true time in which its monotonic clock moves on by `span`.
    pub fn true_span(&self, span: Duration) -> Duration {
        span.div_f64(self.clock.get().rate)
    }
}

fn any_uptime() -> Duration {
    Duration::from_micros(dice::within(1 << 32..1 << 40))
}

/// Has a trouble last for `span` from now, unless it lasts longer already.
pub fn prolong(until: &Cell<Time>, span: Duration) {
    until.set(until.get().max(now() + span));
}

thread_local! {
    static CLOCKS: Cell<Option<&'static Machine>> = const { Cell::new(None) };
}

/// Runs code to which the C library tells this machine's time.
pub fn read_clocks_of<T>(machine: &'static Machine, code: impl FnOnce() -> T) -> T {
    let outer = CLOCKS.replace(Some(machine));
    let result = code();
    CLOCKS.set(outer);
    result
}

pub(super) fn whose_clocks() -> Option<&'static Machine> {
    CLOCKS.get()
}
