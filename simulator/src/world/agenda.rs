//! True time, and what is to happen when. Time stands still while code runs, and then jumps to the next event.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::Duration;

/// Since the start of the run.
pub type Time = Duration;
pub type Action = Box<dyn FnOnce()>;

thread_local! {
    static NOW: Cell<Time> = const { Cell::new(Time::ZERO) };
    static SCHEDULED: Cell<u64> = const { Cell::new(0) };
    /// Events of one instant happen in the order in which they were scheduled.
    static EVENTS: RefCell<BTreeMap<(Time, u64), Action>> = RefCell::default();
}

pub fn now() -> Time {
    NOW.get()
}

pub fn after(delay: Duration, action: impl FnOnce() + 'static) {
    let number = SCHEDULED.replace(SCHEDULED.get() + 1);
    EVENTS.with_borrow_mut(|events| events.insert((now() + delay, number), Box::new(action)));
}

/// Moves on to the next event and runs it. If there is none by `limit`, it moves on to that and returns false.
pub fn run_next(limit: Time) -> bool {
    let next = EVENTS.with_borrow_mut(|events| {
        events.first_entry().filter(|first| first.key().0 <= limit).map(|first| first.remove_entry())
    });
    NOW.set(next.as_ref().map_or(limit, |((time, _), _)| *time));
    next.map(|(_, action)| action()).is_some()
}
