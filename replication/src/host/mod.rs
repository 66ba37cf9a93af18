//! All the groups of one node, with one log, one sync and one stream to each peer.

mod catch_up;
mod groups;
mod handle;
mod network;
#[cfg(test)]
mod tests;
mod ticks;

pub use handle::{Handle, StandIn};

use crate::group::{GroupEvent, Output};
use crate::log::{LogLoan, LogReader, LogStore, LogWriter};
use crate::peers::Peers;
use crate::transport::Arrival;
use crate::wire::{Envelope, Frame, Kind};
use crate::{Group, Identity, Member, RaftReceiver};
use bytes::Bytes;
use catch_up::CatchUp;
use handle::Input;
use network::Network;
use rangebase_proto::net::Dialer;
use rangebase_system::fault::Result;
use rangebase_system::memory::Reservation;
use rangebase_system::simulation::{self, Wait};
use rangebase_system::threads::{self, Receiver};
use rangebase_system::wall_clock_ms;
use std::collections::{HashMap, VecDeque};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;
use ticks::Alarms;

/// For an owner that gives no share of memory. Each part of it then holds the largest frame.
const DEFAULT_MEMORY_BYTES: usize = 4 * rangebase_proto::limits::MESSAGE_BYTES;
const INPUTS_PER_ROUND: usize = 4096;
const EARLY_VOTE_REQUESTS: usize = 256;

pub struct HostConfig {
    pub log_dir: PathBuf,
    /// Without this a missing log is corruption, because its owner may have voted.
    pub create_log: bool,
    pub memory_bytes: u64,
    pub identity: Identity,
    pub address: String,
    pub dialer: Dialer,
    pub receiver: RaftReceiver,
}

/// A batch that is with the writer.
struct InFlight {
    number: u64,
    /// The groups that wait for it.
    waiting_groups: Vec<u64>,
    /// The frames that brought its entries. Holding their memory keeps peers from sending faster than we write.
    _frame_memory: Vec<Reservation>,
}

/// All the Raft groups of one node. One thread at a time runs its rounds. It blocks only in [`Self::wait`], at the
/// start, and in the methods that say so. Other threads send it commands of type `C` through a [`Handle`].
pub struct Host<C> {
    handle: Handle<C>,

    inputs: Receiver<Input<C>>,
    /// The last round took as many inputs as it may.
    has_more_inputs: bool,
    groups: HashMap<u64, Group>,
    /// The groups that may have output.
    dirty: Vec<u64>,
    /// The groups that are ticked. The others rest.
    awake: Vec<u64>,
    alarms: Alarms,
    peers: Peers,
    network: Network,
    store: Arc<LogStore>,
    writer: LogWriter,
    output: Output,
    catch_up: CatchUp,
    in_flight: VecDeque<InFlight>,
    /// Held for the frames whose entries go into the next batch.
    frame_memory: Vec<Reservation>,
    /// For the payloads of all groups' entries. Past it, those that are written are spilled.
    tail_limit: usize,
    /// An upper bound on those payloads, which is corrected whenever it passes the limit.
    tail_bytes: usize,
    /// Its owner applies on other threads. So this one never blocks, and its peers may expect a frame in every tick.
    applies_elsewhere: bool,
    receiver: RaftReceiver,
    woke_at: Instant,
    wake_by: Option<Instant>,
    ticks_since_written: u32,
    /// Pre-votes for replicas that are not here yet, each with its node. A split's new group campaigns at once, perhaps
    /// before we have applied the split, and would otherwise wait out a timeout.
    early_vote_requests: VecDeque<(u64, Envelope)>,
    next_tick: Instant,
    /// The earliest turn of a group to vote or campaign, as of the last tick.
    next_turn: Option<Instant>,
    ticks: u64,
    upheavals: u64,
    sheds_leaderships: bool,
}

impl<C: Send + 'static> Host<C> {
    /// Needs a Tokio runtime, which carries its streams.
    pub fn open(config: HostConfig) -> Result<Self> {
        Self::start(config, DEFAULT_MEMORY_BYTES, false)
    }

    /// For an owner that applies at its own pace. A quarter of `memory_bytes` is for entries, a quarter for frames
    /// that have come, and half for frames that wait to go.
    pub fn open_within(config: HostConfig, memory_bytes: usize) -> Result<Self> {
        Self::start(config, memory_bytes, true)
    }

    fn start(config: HostConfig, memory_bytes: usize, applies_elsewhere: bool) -> Result<Self> {
        let store = Arc::new(LogStore::open(&config.log_dir, config.memory_bytes, config.create_log)?);
        let (sender, inputs) = threads::channel();
        let handle = Handle::new(sender);
        let (written, arrived) = (handle.clone(), handle.clone());
        let Identity { cluster_id, node_id } = config.identity;
        let deliver = move |arrival| arrived.queue_input(Input::Arrival(arrival)).stand_in_task();
        let report = move |result| written.queue_input(Input::Written(result)).stand_in_task();
        config.receiver.connect(cluster_id, node_id, memory_bytes / 4, deliver);
        Ok(Self {
            catch_up: CatchUp::start(
                LogReader { store: store.clone(), spills_unapplied: applies_elsewhere },
                handle.clone(),
            ),
            handle,
            inputs,
            has_more_inputs: false,
            groups: HashMap::new(),
            dirty: Vec::new(),
            awake: Vec::new(),
            alarms: Alarms::default(),
            peers: Peers::new(node_id),
            network: Network::new(config.identity, config.address, config.dialer, memory_bytes / 2),
            writer: LogWriter::start(store.clone(), report),
            store,
            output: Output::default(),
            in_flight: VecDeque::new(),
            frame_memory: Vec::new(),
            tail_limit: memory_bytes / 4,
            tail_bytes: 0,
            applies_elsewhere,
            receiver: config.receiver,
            woke_at: Instant::now(),
            wake_by: None,
            ticks_since_written: 0,
            early_vote_requests: VecDeque::new(),
            next_tick: Instant::now(),
            next_turn: None,
            ticks: 0,
            upheavals: 0,
            sheds_leaderships: false,
        })
    }

    pub fn handle(&self) -> Handle<C> {
        self.handle.clone()
    }

    /// Waits for work, but no longer than a tick and not at all if the owner `is_busy`. Adds commands to `commands`.
    pub async fn wait(&mut self, is_busy: bool, commands: &mut Vec<C>) {
        let due = self.next_round().filter(|_| !is_busy).unwrap_or_else(Instant::now);
        self.handle.wait_until(due).await;
        simulation::wait(Wait::Core).await;
        self.begin_round(commands);
    }

    /// When the next round is due if no input comes. `None` if that is at once.
    pub fn next_round(&self) -> Option<Instant> {
        let is_idle = !self.has_more_inputs && self.dirty.is_empty() && self.output.batch.is_empty();
        is_idle.then(|| self.wake_by.into_iter().chain(self.next_turn).fold(self.next_tick, Instant::min))
    }

    /// Takes the inputs that have come, adds the commands among them to `commands`, and ticks if that is due.
    pub fn begin_round(&mut self, commands: &mut Vec<C>) {
        (self.woke_at, self.wake_by) = (Instant::now(), None);
        let mut room = INPUTS_PER_ROUND;
        while let Some(input) = (room > 0).then(|| self.inputs.try_recv()).flatten() {
            match input {
                Input::Command(command) => commands.push(command),
                Input::Arrival(Arrival::Frame { frame, at, memory, has_entries }) => {
                    self.frame_memory.extend(has_entries.then_some(memory));
                    self.receive(frame, at);
                }
                Input::Fetched(fetched) => self.fetched(&fetched.0, fetched.1),
                Input::Arrival(Arrival::HeldBack { node }) => self.peers.held_back(node),
                Input::Arrival(Arrival::Disconnected { node }) => self.peers.disconnected(node),
                Input::Written(Ok(number)) => self.written(number),
                Input::Written(Err(error)) => self.output.events.push(GroupEvent::Fault(error)),
                Input::ReadIndex { group, waiter } => {
                    _ = self.mark_dirty(group).map(|group| group.request_read_round(waiter))
                }
            }
            room -= 1;
        }
        self.has_more_inputs = room == 0;
        let now = Instant::now();
        if now >= self.next_tick {
            self.tick(now);
        } else if self.next_turn.take_if(|turn| now >= *turn).is_some() {
            self.begin_elections(now);
        }
    }

    /// Writes and sends what the groups have produced, and adds what they have to report to `events`.
    pub fn advance(&mut self, events: &mut Vec<GroupEvent>) {
        assert!(self.advance_or_lend(events, false).is_none(), "the log is lent only on request");
    }

    /// As [`Self::advance`]. If it `may_lend`, a node without peers may leave a small write that needs no sync to the
    /// caller, for [`Handle::write_lent`]. With peers, a thread that waited for the disk could hold up their frames.
    pub fn advance_or_lend(&mut self, events: &mut Vec<GroupEvent>, may_lend: bool) -> Option<LogLoan> {
        let loan = self.run_groups(may_lend && self.network.is_alone());
        self.network.send(&mut self.output.envelopes, &self.peers);
        self.start_fetch();
        events.append(&mut self.output.events);
        loan
    }

    pub fn has_lent_log(&self) -> bool {
        self.writer.is_lent()
    }

    /// The next round is due by then.
    pub fn wake_by(&mut self, deadline: Instant) {
        self.wake_by = Some(deadline);
    }

    /// When the last round began.
    pub fn woke_at(&self) -> Instant {
        self.woke_at
    }

    /// What entries and frames take. Leaders' entries count twice while they wait to be sent.
    pub fn memory(&self) -> usize {
        self.tail_bytes + self.network.queued_bytes() + self.receiver.held_bytes()
    }

    /// A group that holds entries in memory does not rest.
    fn spill(&mut self, all: bool) {
        for id in &self.awake {
            if let Some(group) = self.groups.get_mut(id).filter(|group| group.memory() > 0) {
                group.spill(all, self.applies_elsewhere);
            }
        }
        self.tail_bytes = self.awake_groups().map(Group::memory).sum();
    }

    fn awake_groups(&self) -> impl Iterator<Item = &Group> {
        self.awake.iter().filter_map(|id| self.groups.get(id))
    }

    fn run_groups(&mut self, may_lend: bool) -> Option<LogLoan> {
        let now = Instant::now();
        for id in self.dirty.drain(..) {
            if let Some(group) = self.groups.get_mut(&id) {
                group.is_dirty = false;
                group.advance(&mut self.peers, now, &mut self.output);
            }
        }
        if self.output.batch.is_empty() && self.output.waiting_groups.is_empty() {
            self.frame_memory.clear();
            return None;
        }
        let (batch, number) = (std::mem::take(&mut self.output.batch), self.output.batch_number);
        self.output.batch_number += 1;
        self.tail_bytes += batch.payload_bytes;
        let (waiting_groups, _frame_memory) =
            (std::mem::take(&mut self.output.waiting_groups), std::mem::take(&mut self.frame_memory));
        self.in_flight.push_back(InFlight { number, waiting_groups, _frame_memory });
        self.writer.submit(number, batch, may_lend)
    }

    fn written(&mut self, number: u64) {
        self.ticks_since_written = 0;
        while let Some(written) = self.in_flight.pop_front_if(|oldest| oldest.number <= number) {
            for id in written.waiting_groups {
                if let Some(group) = self.groups.get_mut(&id) {
                    group.written(number, &mut self.output);
                    self.mark_dirty(id);
                }
            }
        }
        if self.tail_bytes > self.tail_limit {
            // Most of what was counted has usually been applied and freed since.
            self.tail_bytes = self.awake_groups().map(Group::memory).sum();
            if self.tail_bytes > self.tail_limit / 2 {
                self.spill(true);
            }
        }
    }

    /// The group, noted as one that may have output.
    fn mark_dirty(&mut self, id: u64) -> Option<&mut Group> {
        let group = self.groups.get_mut(&id)?;
        if !std::mem::replace(&mut group.is_dirty, true) {
            self.dirty.push(id);
        }
        if !std::mem::replace(&mut group.is_awake, true) {
            self.awake.push(id);
        }
        Some(group)
    }

    fn receive(&mut self, frame: Frame, at: Instant) {
        let node = frame.from_node;
        if !frame.address.is_empty() {
            self.network.link(node, &frame.address);
        }
        if self.peers.heard(&frame, at) {
            self.groups.values_mut().for_each(|group| group.forget_leader_on(node));
            self.wake_all();
        }
        for envelope in frame.envelopes {
            self.deliver(node, envelope);
        }
    }

    fn deliver(&mut self, node: u64, envelope: Envelope) {
        let (id, to) = (envelope.group, envelope.to);
        let is_new = |requests: &VecDeque<(u64, Envelope)>| requests.iter().all(|(_, early)| early.to != to);
        match (envelope.kind(), self.groups.get_mut(&id).filter(|group| group.replica() == to)) {
            (Kind::State, _) => self.output.events.push(GroupEvent::State { replica: to, state: envelope.context }),
            (_, Some(group)) => {
                let now = Instant::now();
                if !group.receive_refresh(&envelope, &self.peers, now, &mut self.output) {
                    group.receive(envelope, node, &self.peers, now, &mut self.output);
                    self.mark_dirty(id);
                } else if envelope.kind() == Kind::ReadIndexResponse {
                    self.alarms.set(group, self.ticks, now);
                }
            }
            (Kind::PreVote, None) if is_new(&self.early_vote_requests) => {
                if self.early_vote_requests.len() == EARLY_VOTE_REQUESTS {
                    self.early_vote_requests.pop_front();
                }
                self.early_vote_requests.push_back((node, envelope));
            }
            (_, None) if envelope.says_missing() => {}
            (_, None) => self.output.envelopes.push((node, envelope.missing())),
        }
    }

    /// Counts the ticks of 100 ms, for the owner's own periodic work.
    pub fn ticks(&self) -> u64 {
        self.ticks
    }

    /// Counts the times that all groups were woken, as a peer's standing or this node's own had changed.
    pub fn upheavals(&self) -> u64 {
        self.upheavals
    }

    /// The time for a new entry, unless this node's clock is far from the others'.
    pub fn clock(&self) -> Option<i64> {
        Some(wall_clock_ms()).filter(|&time_ms| self.peers.agrees_with_clock(time_ms, Instant::now()))
    }

    /// Counts the master's clock beside the peers', in judging ours.
    pub fn note_master_clock(&mut self, time_ms: i64, at: Instant) {
        self.peers.sample_clock(0, time_ms, at);
    }

    /// From now on this node transfers every leadership that another can take.
    pub fn shed_leaderships(&mut self) {
        if !std::mem::replace(&mut self.sheds_leaderships, true) {
            self.next_tick = Instant::now();
        }
    }

    /// Tells the peers whether this node is short of disk space.
    pub fn announce_disk(&mut self, is_full: bool) {
        self.network.is_full = is_full;
    }

    /// The reachable peers that have announced a full disk.
    pub fn full_peers(&self) -> Vec<u64> {
        self.peers.with_full_disks()
    }

    /// Whether this node should lead nothing: its disk has stalled, its clock is wrong, or it is stopping.
    pub fn is_unfit(&self) -> bool {
        self.peers.local_unfit.is_some()
    }

    pub fn is_reachable(&self, node: u64) -> bool {
        self.peers.is_reachable(node)
    }

    pub fn address_of(&self, node: u64) -> Option<&str> {
        self.network.address_of(node)
    }

    /// A reachable node has told us its address itself, and that one is kept.
    pub fn add_node(&mut self, node: u64, address: &str) {
        if node != self.peers.local_node && (self.address_of(node).is_none() || !self.peers.is_reachable(node)) {
            self.peers.add(node);
            self.network.link(node, address);
        }
    }

    /// Forgets the silent nodes that are not `wanted`.
    pub fn retain_nodes(&mut self, wanted: impl Fn(u64) -> bool) {
        for node in self.network.nodes() {
            if !wanted(node) && !self.peers.hears(node) {
                self.network.unlink(node);
                self.peers.remove(node, Instant::now());
            }
        }
    }

    /// Sends a member one message of a state transfer: the whole state, a piece or an acknowledgement. It may be lost.
    pub fn send_state(&mut self, group: u64, to: Member, state: Bytes) {
        let envelope = Envelope { group, to: to.id, kind: Kind::State.into(), context: state, ..Envelope::default() };
        self.output.envelopes.push((to.node, envelope));
    }
}
