//! How other threads reach a host.

use crate::group::{Fetch, ReadWaiter};

use crate::transport::Arrival;
use crate::{Lease, LogEntry};
use rangebase_system::fault::Result;
use rangebase_system::threads::Sender;
use tokio::sync::oneshot;

pub(super) enum Input<C> {
    Command(C),
    Arrival(Arrival),
    Written(Result<u64>),
    Fetched(Box<(Fetch, Result<Vec<LogEntry>>)>),
    ReadIndex { group: u64, waiter: Option<ReadWaiter> },
}

/// Any thread may use it, and none of it blocks. The host's queue has no limit of its own: each sender admits only so
/// much work.
pub struct Handle<C>(pub(super) Sender<Input<C>>);

impl<C> Clone for Handle<C> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<C> Handle<C> {
    /// A host that has ended drops the command.
    pub fn send(&self, command: C) {
        self.0.send(Input::Command(command));
    }

    /// Whether the group's replica here may serve a linearizable read at once. If the lease runs low, this also
    /// asks for its renewal.
    pub fn holds_lease(&self, group: u64, lease: &Lease) -> bool {
        let Some(remaining) = lease.remaining() else { return false };
        if lease.claim_renewal(remaining) {
            self.0.send(Input::ReadIndex { group, waiter: None });
        }
        true
    }

    /// True once the replica here has applied every write acknowledged before the call; false if it cannot tell.
    pub async fn read_index(&self, group: u64, leader_only: bool) -> bool {
        let (reply, answer) = oneshot::channel();
        self.0.send(Input::ReadIndex { group, waiter: Some(ReadWaiter { leader_only, reply }) });
        answer.await.is_ok()
    }
}
