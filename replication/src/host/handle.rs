//! How other threads reach a host.

use crate::group::{Fetch, ReadWaiter};
use crate::transport::Arrival;
use crate::{Lease, LogEntry, LogLoan};
use rangebase_system::fault::Result;
use rangebase_system::threads::{Bell, Sender};
use std::sync::{Arc, OnceLock};
use std::time::Instant;
use tokio::sync::oneshot;

pub(super) enum Input<C> {
    Command(C),
    Arrival(Arrival),
    Written(Result<u64>),
    Fetched(Box<(Fetch, Result<Vec<LogEntry>>)>),
    ReadIndex { group: u64, waiter: Option<ReadWaiter> },
}

/// Runs a host's round on a thread that has brought it work, which spares waking the host's own. Either way, a round
/// must follow.
pub trait StandIn: Send + Sync {
    /// On this thread, which has the usual priority and holds no lock.
    fn now(&self);
    /// In a Tokio task. If the caller is one too, that runs after it, and so after all that it brings in one go.
    fn in_task(&self);
}

/// Any thread may use it, and none of it blocks unless it says so. The host's queue has no limit of its own: each
/// sender admits only so much work.
pub struct Handle<C> {
    inputs: Sender<Input<C>>,
    waking: Arc<Waking>,
}

#[derive(Default)]
struct Waking {
    bell: Bell,
    stand_in: OnceLock<Box<dyn StandIn>>,
}

impl<C> Clone for Handle<C> {
    fn clone(&self) -> Self {
        Self { inputs: self.inputs.clone(), waking: self.waking.clone() }
    }
}

impl<C> Handle<C> {
    pub(super) fn new(inputs: Sender<Input<C>>) -> Self {
        Self { inputs, waking: Arc::default() }
    }

    /// A host that has ended drops the command.
    pub fn send(&self, command: C) {
        self.queue(command).wake();
    }

    /// As [`Self::send`], but the caller must see to it that a round follows.
    #[must_use]
    pub fn queue(&self, command: C) -> &Self {
        self.queue_input(Input::Command(command))
    }

    #[must_use]
    pub(super) fn queue_input(&self, input: Input<C>) -> &Self {
        self.inputs.send(input);
        self
    }

    /// Blocks while it writes. The caller must see to it that a round follows.
    pub fn write_lent(&self, loan: LogLoan) {
        loan.write(|result| _ = self.queue_input(Input::Written(result)));
    }

    /// Has the host's own thread run a round.
    pub fn wake(&self) {
        self.waking.bell.ring();
    }

    /// Whether the host's own thread is about to begin a round.
    pub fn is_woken(&self) -> bool {
        self.waking.bell.is_rung()
    }

    /// Blocks the host's own thread until it is woken.
    pub async fn wait_until(&self, deadline: Instant) {
        self.waking.bell.wait_until(deadline).await;
    }

    /// Until it has one, the host's own thread runs every round.
    pub fn set_stand_in(&self, stand_in: Box<dyn StandIn>) {
        assert!(self.waking.stand_in.set(stand_in).is_ok(), "a host has one stand-in");
    }

    /// See [`StandIn::now`].
    pub fn stand_in(&self) {
        self.waking.stand_in.get().map_or_else(|| self.wake(), |stand_in| stand_in.now());
    }

    /// See [`StandIn::in_task`].
    pub fn stand_in_task(&self) {
        self.waking.stand_in.get().map_or_else(|| self.wake(), |stand_in| stand_in.in_task());
    }

    /// Whether the group's replica here may serve a linearizable read at once. If the lease runs low, this also
    /// asks for its renewal.
    pub fn holds_lease(&self, group: u64, lease: &Lease) -> bool {
        let Some(remaining) = lease.remaining() else { return false };
        if lease.claim_renewal(remaining) {
            self.queue_input(Input::ReadIndex { group, waiter: None }).wake();
        }
        true
    }

    /// True once the replica here has applied every write acknowledged before the call; false if it cannot tell.
    pub async fn read_index(&self, group: u64, leader_only: bool) -> bool {
        let (reply, answer) = oneshot::channel();
        self.queue_input(Input::ReadIndex { group, waiter: Some(ReadWaiter { leader_only, reply }) }).wake();
        answer.await.is_ok()
    }
}
