//! The memory that the HBase and Thrift ports share, and the callers who hold it.

mod budget;
mod pace;
#[cfg(test)]
mod tests;
mod window;

pub use budget::{Account, Budget, Charge, SMALL_BYTES};
pub use pace::{Pace, TICK};
pub(crate) use window::ReadWindow;

use std::time::Duration;
use tokio::runtime::{Handle, RuntimeFlavor};

/// The share of a server at its default `--memory`.
const DEFAULT_BYTES: u64 = 64 << 20;
/// What each open scanner takes outside the budget, so that the limit on their number holds in a small one too.
const FREE_SCANNER_BYTES: usize = 2 << 10;
/// While scanners wait for room, one that holds some is closed after so long without a call.
const PRESSED_SCANNER_LEASE: Duration = Duration::from_secs(10);
/// The default of `hbase.server.scanner.max.result.size`.
const HBASE_REPLY_BYTES: usize = 100 << 20;
/// Building so many bytes of lists takes several milliseconds.
const LONG_WORK_BYTES: usize = 16 << 20;

/// Not an error to retry: that would repeat the write.
pub(crate) const RESULT_DROPPED: &str = "the write has taken effect, but the server has no memory left for its result";

/// One server's share of memory for its HBase and Thrift ports. Clones share it.
#[derive(Clone)]
pub struct Memory {
    /// Calls, from their first bytes until the socket has taken their replies.
    pub(crate) calls: Budget,
    /// What scanners hold between calls. It is apart because an idle scanner holds its part for minutes. A call may
    /// wait for room here. Of two scanners that are each larger than all of it, one is closed when that wait ends.
    pub(crate) scanners: Budget,
}

impl Memory {
    pub fn new(bytes: u64) -> Self {
        let quarter = usize::try_from(bytes / 4).unwrap_or(usize::MAX / 4);
        Self { calls: Budget::new(3 * quarter), scanners: Budget::new(quarter) }
    }

    pub(crate) fn limit(&self) -> usize {
        self.calls.limit() + self.scanners.limit()
    }

    /// The cells that one reply may hold: as many as HBase gives, if a quarter of the calls' part has room for them.
    pub(crate) fn most_reply_bytes(&self, least: usize) -> usize {
        (self.calls.limit() / 4).clamp(least, HBASE_REPLY_BYTES)
    }

    /// Sets the gauges.
    pub fn publish(&self) {
        publish("gateways", &[&self.calls, &self.scanners]);
    }
}

impl Default for Memory {
    fn default() -> Self {
        Self::new(DEFAULT_BYTES)
    }
}

/// Sets the gauges of one use of memory.
pub fn publish(name: &'static str, budgets: &[&Budget]) {
    let sum = |bytes: fn(&Budget) -> usize| budgets.iter().map(|budget| bytes(budget) as f64).sum::<f64>();
    metrics::gauge!("rangebase_memory_bytes", "use" => name).set(sum(Budget::used));
    metrics::gauge!("rangebase_memory_limit_bytes", "use" => name).set(sum(Budget::limit));
}

/// Makes a scanner's charge cover `bytes` until its next call. False if there is no room: it must then be closed.
pub(crate) async fn hold_for_scanner(charge: &Charge, bytes: usize) -> bool {
    let bytes = bytes.saturating_sub(FREE_SCANNER_BYTES);
    let added = charge.add(bytes.saturating_sub(charge.bytes())).await;
    charge.settle(bytes);
    added.is_ok()
}

/// Whether to close a scanner that has been `idle` so long. One that is in a call shows no charge.
pub(crate) fn is_expired(idle: Duration, lease: Duration, charge: Option<&Charge>) -> bool {
    idle >= lease || idle >= PRESSED_SCANNER_LEASE && charge.is_some_and(Charge::is_in_the_way)
}

/// Does `work` on a thread of its own if it builds many `bytes`, so that other connections do not wait for it.
pub(crate) fn compute<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    let has_other_threads =
        || Handle::try_current().is_ok_and(|own| own.runtime_flavor() == RuntimeFlavor::MultiThread);
    if bytes >= LONG_WORK_BYTES && has_other_threads() { tokio::task::block_in_place(work) } else { work() }
}
