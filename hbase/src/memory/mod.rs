//! The memory that the HBase and Thrift ports share, and the callers who hold it.

mod stall;
mod window;

pub use rangebase_system::memory::calls::{Account, CallMemory, Charge, SMALL_BYTES};
pub use stall::{StallDetector, TICK_INTERVAL};
pub use window::ReadWindow;

use tokio::runtime::{Handle, RuntimeFlavor};

/// The default of `hbase.ipc.max.request.size`. Only a batch can be valid at such a size.
pub(crate) const MAX_REQUEST_BYTES: usize = 256 << 20;
/// The default of `hbase.server.scanner.max.result.size`.
const HBASE_REPLY_BYTES: usize = 100 << 20;
/// Building so many bytes of lists takes several milliseconds.
const LONG_WORK_BYTES: usize = 16 << 20;

/// The text of an error that clients must not retry, as that would repeat the write.
pub(crate) const RESULT_DROPPED: &str = "the write has taken effect, but the server has no memory left for its result";

/// One server's share of memory for its HBase and Thrift ports. Clones share it.
#[derive(Clone)]
pub struct GatewayMemory {
    /// Calls, from their first bytes until the socket has taken their replies.
    pub(crate) calls: CallMemory,
    /// What scanners hold between calls. It is apart because an idle scanner holds its part for minutes. A call may
    /// wait for memory here. Of two scanners that are each larger than all of it, one is closed when that wait ends.
    pub(crate) scanners: CallMemory,
}

impl GatewayMemory {
    pub fn new(bytes: u64) -> Self {
        let quarter = usize::try_from(bytes / 4).unwrap_or(usize::MAX / 4);
        Self { calls: CallMemory::new(3 * quarter), scanners: CallMemory::new(quarter) }
    }

    pub(crate) fn limit(&self) -> usize {
        self.calls.limit() + self.scanners.limit()
    }

    /// The cells that one reply may hold: as many as HBase gives, if a quarter of the calls' part can hold them.
    pub(crate) fn most_reply_bytes(&self, least: usize) -> usize {
        (self.calls.limit() / 4).clamp(least, HBASE_REPLY_BYTES)
    }

    /// Sets the gauges.
    pub fn publish(&self) {
        rangebase_system::memory::publish("gateways", self.calls.used() + self.scanners.used(), self.limit());
    }
}

/// Does `work` on a thread of its own if it builds many `bytes`, so that other connections do not wait for it.
pub(crate) fn compute<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    let has_other_threads =
        || Handle::try_current().is_ok_and(|own| own.runtime_flavor() == RuntimeFlavor::MultiThread);
    if bytes >= LONG_WORK_BYTES && has_other_threads() { tokio::task::block_in_place(work) } else { work() }
}
