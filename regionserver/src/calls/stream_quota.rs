//! Keeps the results that one caller has yet to take from filling the memory for calls.

use std::sync::Arc;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// A stream may hold the limit divided by this.
const STREAM_SHARE: usize = 8;

/// What the results of one stream's reads may hold, from when they outgrow tiny until HTTP/2 has them.
pub struct StreamQuota {
    /// A larger result counts as this much, and so is alone on its stream.
    stream_bytes: usize,
    /// The stream's and its connection's.
    rooms: [Arc<Semaphore>; 2],
}

/// A part of a [`StreamQuota`], which is given back when this is dropped.
pub struct QuotaPermit([OwnedSemaphorePermit; 2]);

impl StreamQuota {
    /// Enough for two streams, so that one which is not read leaves room for the rest.
    pub fn for_connection(limit: usize) -> Arc<Semaphore> {
        Arc::new(Semaphore::new(2 * (limit / STREAM_SHARE)))
    }

    pub fn new(limit: usize, connection: Arc<Semaphore>) -> Arc<Self> {
        let stream_bytes = limit / STREAM_SHARE;
        Arc::new(Self { stream_bytes, rooms: [Arc::new(Semaphore::new(stream_bytes)), connection] })
    }

    /// Whether a large result would have to wait.
    pub fn is_full(&self) -> bool {
        self.rooms.iter().any(|room| room.available_permits() == 0)
    }

    /// Tells whether `permit` now covers `bytes`.
    pub fn try_cover(&self, permit: &mut Option<QuotaPermit>, bytes: usize) -> bool {
        let held = permit.as_ref().map_or(0, |QuotaPermit([own, _])| own.num_permits());
        let more = bytes.min(self.stream_bytes).saturating_sub(held) as u32;
        let [Ok(stream), Ok(connection)] = self.rooms.clone().map(|room| room.try_acquire_many_owned(more)) else {
            return false;
        };
        match permit {
            Some(QuotaPermit(held)) => {
                held.iter_mut().zip([stream, connection]).for_each(|(held, more)| held.merge(more))
            }
            None => *permit = Some(QuotaPermit([stream, connection])),
        }
        true
    }

    /// It needs no timeout: the caller takes its earlier results, or is cut off.
    pub async fn wait_for(&self, bytes: usize) -> QuotaPermit {
        let bytes = bytes.min(self.stream_bytes) as u32;
        let [stream, connection] = self.rooms.clone().map(|room| room.acquire_many_owned(bytes));
        QuotaPermit([stream.await, connection.await].map(|permit| permit.expect("a share is never closed")))
    }
}
