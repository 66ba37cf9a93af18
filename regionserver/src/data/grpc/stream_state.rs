//! What the server waits for from one stream's caller: the rest of a request, or that it takes its replies.

use super::connection::ConnectionState;
use super::pace::TransferRate;
use crate::calls::{CallPools, Charge};
use bytes::Bytes;
use futures::task::AtomicWaker;
use parking_lot::Mutex;
use rangebase_proto::net::STREAM_WINDOW_BYTES;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;
use tokio::sync::OwnedSemaphorePermit;

pub const WINDOW_BYTES: usize = STREAM_WINDOW_BYTES as usize;

/// Shared by the stream's task, the pieces that HTTP/2 holds, and the check for stalls.
pub struct StreamState {
    pub outstanding: Mutex<Outstanding>,
    waker: AtomicWaker,
    pub connection: Arc<ConnectionState>,
}

pub struct Outstanding {
    /// For the pieces that HTTP/2 holds. `None` once the connection is closed.
    pub untaken: Option<Charge>,
    pub is_inside_request: bool,
    pub rate: TransferRate,
}

impl Outstanding {
    pub fn untaken_bytes(&self) -> usize {
        self.untaken.as_ref().map_or(0, Charge::bytes)
    }

    pub fn is_clear(&self) -> bool {
        !self.is_inside_request && self.untaken_bytes() == 0
    }

    fn moved(&mut self, bytes: usize) {
        if self.is_clear() { self.rate = TransferRate::default() } else { self.rate.moved(bytes) }
    }
}

impl StreamState {
    pub fn new(pools: &Arc<CallPools>, connection: Arc<ConnectionState>) -> Arc<Self> {
        let outstanding =
            Outstanding { untaken: Some(pools.outgoing(0)), is_inside_request: false, rate: TransferRate::default() };
        Arc::new(Self { outstanding: outstanding.into(), waker: AtomicWaker::new(), connection })
    }

    pub fn note_received(&self, bytes: usize, is_inside_request: bool) {
        self.connection.rate.lock().moved(bytes);
        let mut outstanding = self.outstanding.lock();
        outstanding.is_inside_request = is_inside_request;
        outstanding.moved(bytes);
    }

    /// The bytes are charged until HTTP/2 drops them, which it does once it has written them to the socket.
    pub fn give_to_http2(self: &Arc<Self>, bytes: Vec<u8>) -> Bytes {
        if let Some(untaken) = &mut self.outstanding.lock().untaken {
            untaken.set(untaken.bytes() + bytes.len());
        }
        self.connection.untaken.fetch_add(bytes.len(), Relaxed);
        Bytes::from_owner(Piece { bytes, state: self.clone() })
    }

    /// HTTP/2 sends the pieces of many streams by turns. If all were large, none would be seen to move for long.
    pub fn is_connection_crowded(&self) -> bool {
        self.connection.untaken.load(Relaxed) > WINDOW_BYTES
    }

    /// If the caller has not taken all, `waker` is woken when it takes more.
    pub fn is_all_taken(&self, waker: &Waker) -> bool {
        self.waker.register(waker);
        self.outstanding.lock().untaken_bytes() == 0
    }
}

struct Piece {
    bytes: Vec<u8>,
    state: Arc<StreamState>,
}

impl AsRef<[u8]> for Piece {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Piece {
    fn drop(&mut self) {
        self.state.connection.untaken.fetch_sub(self.bytes.len(), Relaxed);
        self.state.connection.rate.lock().moved(self.bytes.len());
        let mut outstanding = self.state.outstanding.lock();
        if let Some(untaken) = &mut outstanding.untaken {
            untaken.set(untaken.bytes() - self.bytes.len());
        }
        outstanding.moved(self.bytes.len());
        drop(outstanding);
        self.state.waker.wake();
    }
}

/// Room for what a caller may send while its stream is not read: on the server, and on its connection.
pub type WindowPermit = [OwnedSemaphorePermit; 2];
