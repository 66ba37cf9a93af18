//! A replicated state machine that fits in memory, as the masters' catalog does: one Raft group with its own log and
//! thread. The whole state is saved as a *checkpoint* now and then, and that is also its snapshot.

mod checkpoint;
mod runner;
mod schedule;
#[cfg(test)]
mod tests;
mod transfer;

use crate::{Handle, Identity, RaftReceiver};
use bytes::Bytes;
use checkpoint::MemberRecord;
use parking_lot::{RwLock, RwLockReadGuard};
use rangebase_proto::net::Dialer;
use rangebase_proto::{Code, Error, Result};
use rangebase_system::Fault;
use rangebase_system::threads::{self, Thread};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{Semaphore, oneshot, watch};

const GROUP: u64 = 1;
const WAITING_PROPOSALS: usize = 10_000;
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);

/// Only the group's thread changes it, under a lock that readers share.
pub trait StateMachine: Default + Send + Sync + 'static {
    /// Must be deterministic. The answer goes to the proposer; it also carries any refusal.
    fn apply(&mut self, command: Bytes) -> Result<Bytes, Fault>;
    fn save(&self) -> Bytes;
    fn load(state: Bytes) -> Result<Self, Fault>;
    /// Whether a save should soon follow the command, however large the state is, in case the log is damaged.
    fn is_urgent(_command: &[u8]) -> bool {
        true
    }
    /// The feature level that it records. This node stores a higher one before the state shows it.
    fn level(&self) -> u32 {
        rangebase_proto::level::FIRST
    }
}

/// The members' ids and the state as last saved in `dir`, if it ever was.
pub fn peek<S: StateMachine>(dir: &Path) -> Result<Option<(Vec<u64>, S)>> {
    let Some(saved) = checkpoint::Checkpoint::read(dir)? else { return Ok(None) };
    Ok(Some((saved.membership.members.iter().map(|member| member.node_id).collect(), S::load(saved.state)?)))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    /// If the folder holds no state, start a group as its only voter.
    Found,
    /// If the folder holds no state, wait until a leader adds this node.
    Join,
    /// Make the state in the folder, with all of its log, a group of one.
    Recover,
}

pub struct Config {
    pub dir: PathBuf,
    /// A node id is never reused.
    pub identity: Identity,
    pub address: String,
    pub dialer: Dialer,
    pub receiver: RaftReceiver,
    pub start: Start,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Peer {
    pub node_id: u64,
    pub address: String,
    pub learner: bool,
    pub is_reachable: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Status {
    pub term: u64,
    /// This replica leads, and has applied every entry of earlier terms.
    pub leading: bool,
    pub leader_address: Option<String>,
    /// Empty until this node has joined.
    pub members: Vec<Peer>,
    /// Why this replica has stopped.
    pub fault: Option<Error>,
}

impl Status {
    fn not_leader(&self) -> Error {
        let leader_address = self.leader_address.clone().unwrap_or_default();
        Error { leader_address, ..Error::new(Code::NotLeader, "this master does not lead") }
    }
}

enum Change {
    Apply(Bytes),
    Add(MemberRecord),
    Promote(u64),
    Remove(u64),
}

enum Command {
    Propose(Change, oneshot::Sender<Result<Bytes>>),
    ShedLeaderships,
    Stop,
}

struct Shared<S> {
    state: Arc<RwLock<S>>,
    status: watch::Receiver<Status>,
    handle: Handle<Command>,
    room: Semaphore,
    thread: Option<Thread>,
}

impl<S> Drop for Shared<S> {
    fn drop(&mut self) {
        self.handle.send(Command::Stop);
        self.thread.take().map(Thread::join);
    }
}

/// A handle on this node's replica, for any thread. The replica's own thread ends with the last clone.
pub struct Replicated<S>(Arc<Shared<S>>);

impl<S> Clone for Replicated<S> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<S: StateMachine> Replicated<S> {
    /// Needs a Tokio runtime.
    pub fn open(config: Config) -> Result<Self> {
        let runner = runner::Runner::open(config)?;
        let (state, status, handle) = runner.handles();
        let thread = Some(threads::spawn("catalog", runner.run()).expect("a thread can be started"));
        Ok(Self(Arc::new(Shared { state, status, handle, room: Semaphore::new(WAITING_PROPOSALS), thread })))
    }

    /// The state as applied here. Apply waits while the guard is held.
    pub fn read(&self) -> RwLockReadGuard<'_, S> {
        self.0.state.read()
    }

    pub fn status(&self) -> watch::Receiver<Status> {
        self.0.status.clone()
    }

    /// After this, [`Self::read`] shows every change that was acknowledged before it.
    pub async fn read_index(&self) -> Result<()> {
        match tokio::time::timeout(ANSWER_TIMEOUT, self.0.handle.read_index(GROUP, true)).await {
            Ok(true) => Ok(()),
            _ => Err(self.0.status.borrow().not_leader()),
        }
    }

    /// After `NOT_LEADER` the command has no effect; after `UNAVAILABLE` it may yet be applied.
    pub async fn propose(&self, command: Bytes) -> Result<Bytes> {
        self.change(Change::Apply(command)).await
    }

    /// For a member, this only records its address.
    pub async fn add_learner(&self, node_id: u64, address: String) -> Result<()> {
        self.change(Change::Add(MemberRecord { node_id, address, learner: true })).await.map(drop)
    }

    /// `UNAVAILABLE` until the learner has caught up.
    pub async fn promote(&self, node_id: u64) -> Result<()> {
        self.change(Change::Promote(node_id)).await.map(drop)
    }

    /// The leader does not remove itself: it transfers its leadership and answers `UNAVAILABLE`.
    pub async fn remove(&self, node_id: u64) -> Result<()> {
        self.change(Change::Remove(node_id)).await.map(drop)
    }

    /// Gives up leadership for good, if another can take it.
    pub async fn transfer_leadership(&self) {
        self.0.handle.send(Command::ShedLeaderships);
        let is_done = |status: &Status| {
            let voters = status.members.iter().filter(|peer| peer.is_reachable && !peer.learner).count();
            voters < 2 || (!status.leading && status.leader_address.is_some())
        };
        let _ = tokio::time::timeout(ANSWER_TIMEOUT, self.status().wait_for(is_done)).await;
    }

    async fn change(&self, change: Change) -> Result<Bytes> {
        let _room = self.0.room.try_acquire().map_err(|_| {
            Error::new(Code::Overloaded, format!("{WAITING_PROPOSALS} changes are waiting for the masters"))
        })?;
        let (reply, answer) = oneshot::channel();
        self.0.handle.send(Command::Propose(change, reply));
        match tokio::time::timeout(ANSWER_TIMEOUT, answer).await {
            Ok(Ok(result)) => result,
            _ => Err(Error::unavailable("the masters did not confirm the change in time")),
        }
    }
}
