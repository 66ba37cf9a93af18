//! What a process needs of its machine, and how the machine fails it: memory budgets, durable files, the wall clock,
//! threads, faults, and the hooks by which tests and the simulator cause them.

pub mod failpoint;
pub mod fault;
pub mod files;
pub mod memory;
pub mod simulation;
pub mod threads;

pub use fault::Fault;

use std::time::{SystemTime, UNIX_EPOCH};

/// Milliseconds since 1970, by this machine's clock. It can step back, so no timeout or lease may use it.
pub fn wall_clock_ms() -> i64 {
    let offset = failpoint::argument("clock_offset_ms").unwrap_or(0);
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64) + offset
}
