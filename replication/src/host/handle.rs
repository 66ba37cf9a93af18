//! How other threads reach a host.

use crate::group::{Fetch, Reader};
use crate::lease::LEASE;
use crate::transport::Arrival;
use crate::{Lease, LogEntry};
use rangebase_proto::Result;
use std::sync::mpsc::Sender;
use tokio::sync::oneshot;

pub(super) enum Event<C> {
    Command(C),
    Arrival(Arrival),
    Written(Result<u64>),
    Fetched(Box<(Fetch, Result<Vec<LogEntry>>)>),
    Confirm { group: u64, reader: Option<Reader> },
}

/// Its queue has no limit of its own: each sender admits only so much work.
pub struct Handle<C>(pub(super) Sender<Event<C>>);

impl<C> Clone for Handle<C> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<C> Handle<C> {
    /// A host that has ended drops the command.
    pub fn send(&self, command: C) {
        let _ = self.0.send(Event::Command(command));
    }

    /// Whether the group's replica here may serve a linearizable read at once. A lease in use is renewed in time.
    pub fn holds_lease(&self, group: u64, lease: &Lease) -> bool {
        let Some(remaining) = lease.remaining() else { return false };
        if remaining < LEASE / 2 && lease.claim_renewal() {
            let _ = self.0.send(Event::Confirm { group, reader: None });
        }
        true
    }

    /// True once the replica here has applied every write acknowledged before the call; false if it cannot tell.
    pub async fn confirm(&self, group: u64, leader_only: bool) -> bool {
        let (reply, answer) = oneshot::channel();
        let _ = self.0.send(Event::Confirm { group, reader: Some(Reader { leader_only, reply }) });
        answer.await.is_ok()
    }
}
