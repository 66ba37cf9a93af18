//! HBase's native RPC: connections, frames, and which handler takes a call.

mod connection;
mod frame;

pub use connection::serve;

use crate::exception::Result;
use crate::{Shared, admin, data, multi, scan, wire};
use bytes::Bytes;
use metrics::Counter;
use prost::Message;
use rangebase_client::internal::proto::Row;

/// What the large requests of all connections may hold together.
pub const BYTES_IN_FLIGHT: usize = 256 << 20;

pub struct Call {
    pub header: wire::CallHeader,
    pub message: Bytes,
    pub cell_block: Bytes,
    /// The client named a codec, so it takes cells in a block.
    pub takes_blocks: bool,
}

#[derive(Default)]
pub struct Reply {
    pub message: Vec<u8>,
    pub cell_block: Vec<Row>,
}

impl Reply {
    pub fn new(message: &impl Message, cell_block: Vec<Row>) -> Self {
        Self { message: message.encode_to_vec(), cell_block }
    }
}

pub struct CallCounters {
    get: Counter,
    mutate: Counter,
    multi: Counter,
    scan: Counter,
    other: Counter,
    failed: Counter,
}

impl Default for CallCounters {
    fn default() -> Self {
        let calls = |method: &'static str| metrics::counter!("rangebase_hbase_calls_total", "method" => method);
        Self {
            get: calls("get"),
            mutate: calls("mutate"),
            multi: calls("multi"),
            scan: calls("scan"),
            other: calls("other"),
            failed: metrics::counter!("rangebase_hbase_failed_calls_total"),
        }
    }
}

/// No two of HBase's services share a method's name, so the name alone picks the handler. The rarer ones are boxed
/// to keep the future of a get or a put small.
async fn answer(shared: &std::sync::Arc<Shared>, call: Call) -> Result<Reply> {
    let calls = &shared.calls;
    match &call.header.method[..] {
        b"Get" => {
            calls.get.increment(1);
            data::get(shared, call).await
        }
        b"Mutate" => {
            calls.mutate.increment(1);
            data::mutate(shared, call).await
        }
        b"Multi" => {
            calls.multi.increment(1);
            Box::pin(multi::multi(shared, call)).await
        }
        b"Scan" => {
            calls.scan.increment(1);
            Box::pin(scan::scan(shared, call)).await
        }
        _ => {
            calls.other.increment(1);
            Ok(Reply { message: Box::pin(admin::answer(shared, call)).await?, ..Reply::default() })
        }
    }
}
