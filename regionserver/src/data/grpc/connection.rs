//! What the streams of one connection have in common.

use super::pace::TransferRate;
use crate::calls::StreamQuota;
use parking_lot::Mutex;
use rangebase_proto::net::{CONNECTION_WINDOW_BYTES, Hangup};
use std::collections::HashMap;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Weak};
use tokio::sync::Semaphore;

pub struct ConnectionState {
    hangup: Option<Hangup>,
    /// For what waiting streams leave unread. The other half of the window keeps the admitted ones moving.
    pub windows: Arc<Semaphore>,
    /// The connection's side of each [`StreamQuota`].
    pub results: Arc<Semaphore>,
    /// The bytes that HTTP/2 has yet to send.
    pub untaken: AtomicUsize,
    pub rate: Mutex<TransferRate>,
}

impl ConnectionState {
    pub fn hang_up(&self) {
        if let Some(Hangup(hang_up)) = &self.hangup {
            hang_up();
        }
    }
}

pub struct ConnectionStates {
    /// Of the memory for calls.
    limit: usize,
    /// A connection has one [`Hangup`]. Its link keeps that, so no other gets the address meanwhile.
    by_hangup: Mutex<HashMap<usize, Weak<ConnectionState>>>,
}

impl ConnectionStates {
    pub fn new(limit: usize) -> Self {
        Self { limit, by_hangup: Mutex::default() }
    }

    /// Streams without a `hangup` count as one connection.
    pub fn find(&self, hangup: Option<&Hangup>) -> Arc<ConnectionState> {
        let mut by_hangup = self.by_hangup.lock();
        let known = by_hangup.entry(hangup.map_or(0, |Hangup(hang_up)| Arc::as_ptr(hang_up).addr())).or_default();
        known.upgrade().unwrap_or_else(|| {
            let connection = Arc::new(ConnectionState {
                hangup: hangup.cloned(),
                windows: Arc::new(Semaphore::new(CONNECTION_WINDOW_BYTES as usize / 2)),
                results: StreamQuota::for_connection(self.limit),
                untaken: 0.into(),
                rate: Mutex::default(),
            });
            *known = Arc::downgrade(&connection);
            connection
        })
    }

    pub fn tick(&self) {
        self.by_hangup
            .lock()
            .retain(|_, connection| connection.upgrade().map(|connection| connection.rate.lock().tick(1)).is_some());
    }
}
