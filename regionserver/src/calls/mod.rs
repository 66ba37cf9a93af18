//! The requests that wait in this server: their memory, their quotas, and the way back to their callers.

mod memory;
mod quota;
mod reply;
mod stream_quota;

pub use memory::{CallPools, Charge, PendingCharge, TINY_BYTES};
pub use reply::{
    Calls, Delivery, Outgoing, REQUEST_MEMORY_TIMEOUT, REQUEST_OVERHEAD_BYTES, Reply, ReplyChannel, RequestCharge,
    RequestTimer, refusal,
};
pub use stream_quota::{QuotaPermit, StreamQuota};

use rangebase_proto::Write;

/// A write on its way from the data service into its region's log.
pub struct PendingWrite {
    pub region_id: u64,
    /// The region's `range_epoch` when the write was found to lie in it.
    pub range_epoch: u64,
    pub write: Write,
    pub reply: Reply,
    /// The applier has found its row readable, so it may be logged although the replica is damaged.
    pub is_prechecked: bool,
}
