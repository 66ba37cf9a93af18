//! HBase's native RPC: connections, frames, and which handler takes a call.

mod client;
mod connection;
mod frame;
mod output;

pub use client::Client;
pub use connection::serve;

use crate::exception::{Exception, Result};
use crate::memory::{self, Charge};
use crate::{Shared, admin, data, multi, scan, wire};
use bytes::Bytes;
use metrics::Counter;
use prost::Message;
use rangebase_client::internal::proto::Row;

pub struct Call {
    pub header: wire::CallHeader,
    pub message: Bytes,
    pub cell_block: Bytes,
    /// Any part of the frame keeps all of it in memory.
    pub frame_bytes: usize,
}

/// The memory of one call, and the form of its reply, which decides what a cell costs.
#[derive(Clone, Copy)]
pub struct Room<'a> {
    pub charge: &'a Charge,
    /// The client named a codec, so it takes cells in a block.
    pub in_block: bool,
    pub client: Client,
}

impl Room<'_> {
    pub async fn add(self, bytes: usize) -> Result<()> {
        self.charge.add(bytes).await.map_err(Exception::no_room)
    }

    /// For work on all that the call holds.
    pub fn compute<T>(self, work: impl FnOnce() -> T) -> T {
        memory::compute(self.charge.bytes(), work)
    }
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
async fn answer(shared: &std::sync::Arc<Shared>, call: Call, room: Room<'_>) -> Result<Reply> {
    let calls = &shared.calls;
    match &call.header.method[..] {
        b"Get" => {
            calls.get.increment(1);
            data::get(shared, call, room).await
        }
        b"Mutate" => {
            calls.mutate.increment(1);
            data::mutate(shared, call, room).await
        }
        b"Multi" => {
            calls.multi.increment(1);
            Box::pin(multi::multi(shared, call, room)).await
        }
        b"Scan" => {
            calls.scan.increment(1);
            Box::pin(scan::scan(shared, call, room)).await
        }
        _ => {
            calls.other.increment(1);
            Ok(Reply { message: Box::pin(admin::answer(shared, call, room)).await?, ..Reply::default() })
        }
    }
}
