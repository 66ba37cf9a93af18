//! The thread that runs a state machine's group and applies its log.

use super::checkpoint::{Checkpoint, MemberRecord, Membership, corrupt};
use super::schedule::SaveSchedule;
use super::transfer::{Incoming, Next, Outgoing, StateMessage};
use super::{Change, Command, Config, GROUP, Peer, Start, StateMachine, Status};
use crate::{
    FeatureLevel, Group, GroupEvent, GroupSpec, Handle, Host, HostConfig, LogEntry, LogPosition, Member, Proposal,
    give_up_damaged_log,
};
use bytes::Bytes;
use parking_lot::RwLock;
use prost::Message;
use rangebase_proto::{Error, Result, level};
use rangebase_system::Fault;
use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::sync::{oneshot, watch};

const LOG_MEMORY_BYTES: u64 = 12 << 20;
const CHECKPOINT_ENTRIES: u64 = 1000;
const SCRUB_INTERVAL: Duration = Duration::from_secs(600);
/// A recovery skips this many epochs, past any that the lost members reached.
const RECOVERY_EPOCHS: u64 = 1 << 32;

/// Unlike a region server's driver, it applies entries and saves checkpoints itself, and so blocks.
pub(super) struct Runner<S> {
    host: Host<Command>,
    dir: PathBuf,
    node_id: u64,
    address: String,
    state: Arc<RwLock<S>>,
    level: FeatureLevel,
    membership: Membership,
    applied: LogPosition,
    checkpoint_index: u64,
    /// The checkpoint that the log was last truncated to.
    truncated_index: u64,
    schedule: SaveSchedule,
    next_scrub: Instant,
    proposers: VecDeque<(LogPosition, oneshot::Sender<Result<Bytes>>)>,
    status: watch::Sender<Status>,
    /// The checkpoints being sent, each with its receiver and its log index.
    outgoing: Vec<(Member, u64, Outgoing)>,
    incoming: Incoming,
    /// The host holds messages that its next round sends.
    has_unsent: bool,
}

impl<S: StateMachine> Runner<S> {
    pub(super) fn open(config: Config) -> Result<Self> {
        let Config { dir, identity, address, dialer, receiver, start } = config;
        std::fs::create_dir_all(&dir).map_err(|error| Fault::of_file(&dir, error))?;
        let stored = Checkpoint::read(&dir)?;
        let level = receiver.level().clone();
        if let Some(stored) = stored.as_ref().filter(|_| start == Start::Recover)
            && let Some(damage) = give_up_damaged_log(&dir.join("log"), &[(identity.node_id, stored.position())])?
        {
            tracing::warn!(%damage, "the changes to the catalog that follow the damage are given up");
        }
        let host = Host::open(HostConfig {
            log_dir: dir.join("log"),
            create_log: stored.is_none(),
            memory_bytes: LOG_MEMORY_BYTES,
            identity,
            address: address.clone(),
            dialer,
            receiver,
        })?;
        let members = vec![MemberRecord { node_id: identity.node_id, address: address.clone(), learner: false }];
        let checkpoint = match (stored, start) {
            (None, Start::Join) => None,
            (None, Start::Recover) => return Err(Error::precondition("this master holds nothing to recover")),
            (None, Start::Found) => Some(Checkpoint {
                index: 1,
                term: 1,
                membership: Membership { epoch: 1, members },
                state: S::default().save(),
            }),
            (Some(stored), Start::Recover) => Some(Checkpoint {
                membership: Membership { epoch: stored.membership.epoch + RECOVERY_EPOCHS, members },
                ..stored
            }),
            (Some(stored), Start::Found | Start::Join) => Some(stored),
        };
        let mut runner = Self {
            host,
            dir,
            node_id: identity.node_id,
            address,
            state: Arc::default(),
            level,
            membership: Membership::default(),
            applied: LogPosition::default(),
            checkpoint_index: 0,
            truncated_index: 0,
            schedule: SaveSchedule::new(Instant::now()),
            next_scrub: Instant::now() + SCRUB_INTERVAL,
            proposers: VecDeque::new(),
            status: watch::Sender::default(),
            outgoing: Vec::new(),
            incoming: Incoming::default(),
            has_unsent: false,
        };
        if let Some(checkpoint) = checkpoint {
            runner.install(checkpoint)?;
        }
        runner.publish();
        Ok(runner)
    }

    pub(super) fn handles(&self) -> (Arc<RwLock<S>>, watch::Receiver<Status>, Handle<Command>) {
        (self.state.clone(), self.status.subscribe(), self.host.handle())
    }

    pub(super) async fn run(mut self) {
        if let Err(error) = self.serve().await {
            tracing::error!(%error, "the master's replica has stopped");
            self.status.send_replace(Status { fault: Some(error.into()), ..Status::default() });
        }
    }

    async fn serve(&mut self) -> Result<(), Fault> {
        let (mut commands, mut events) = (Vec::new(), Vec::new());
        loop {
            self.host.wait(std::mem::take(&mut self.has_unsent), &mut commands).await;
            for command in commands.drain(..) {
                match command {
                    Command::Propose(change, reply) => match self.propose(change) {
                        Ok(Some(position)) => self.proposers.push_back((position, reply)),
                        Ok(None) => drop(reply.send(Ok(Bytes::new()))),
                        Err(error) => drop(reply.send(Err(error))),
                    },
                    Command::ShedLeaderships => self.host.shed_leaderships(),
                    Command::Stop => return Ok(()),
                }
            }
            self.host.advance(&mut events);
            // A checkpoint that has come restarts the group, so the entries reported before that are applied first.
            events.sort_by_key(|event| matches!(event, GroupEvent::State { .. }));
            for event in events.drain(..) {
                self.handle_event(event)?;
            }
            self.send_pieces();
            self.publish();
            if let Err(error) = self.maintain_files() {
                tracing::warn!(%error, "the master could not save or check its files");
            }
        }
    }

    /// Nothing depends on its success: the log is truncated only after a save that must succeed.
    fn maintain_files(&mut self) -> Result<(), Fault> {
        let now = Instant::now();
        if self.schedule.is_due(now) {
            let saved = self.save();
            self.schedule.pause(now, Instant::now());
            return saved;
        }
        if now >= self.next_scrub && self.checkpoint_index > 0 {
            self.next_scrub = now + SCRUB_INTERVAL;
            if !Checkpoint::is_sound(&self.dir) {
                self.save()?;
            }
            self.host.log_scrub().run()?;
        }
        Ok(())
    }

    /// `None` if the members are already as asked.
    fn propose(&mut self, change: Change) -> Result<Option<LogPosition>> {
        let not_leader = self.status.borrow().not_leader();
        let Some(group) = self.host.group(GROUP).filter(|group| group.accepts_proposals()) else {
            return Err(not_leader);
        };
        let is_steady = group.is_ready_leader() && !group.has_pending_change();
        let mut members = self.membership.members.clone();
        let place = |node_id| self.membership.members.iter().position(|member| member.node_id == node_id);
        match change {
            Change::Apply(command) => {
                return self.host.propose(GROUP, command, Proposal::Synced).map(Some).ok_or(not_leader);
            }
            _ if !is_steady => return Err(Error::unavailable("another change of masters is under way")),
            Change::Add(member) => match place(member.node_id) {
                Some(place) => members[place].address = member.address,
                None => members.push(member),
            },
            Change::Promote(node_id) => match place(node_id) {
                Some(place) if !members[place].learner || self.host.is_caught_up(GROUP, node_id) => {
                    members[place].learner = false
                }
                _ => return Err(Error::unavailable("the new master has not caught up yet")),
            },
            Change::Remove(node_id) if node_id == self.node_id => {
                self.host.transfer(GROUP, None, "it is being removed");
                return Err(Error::unavailable("the leading master is handing over before it is removed"));
            }
            Change::Remove(node_id) => members.retain(|member| member.node_id != node_id),
        }
        if members == self.membership.members {
            return Ok(None);
        }
        let membership = Membership { epoch: self.membership.epoch + 1, members }.encode_to_vec();
        self.host.propose(GROUP, membership.into(), Proposal::Membership).map(Some).ok_or(not_leader)
    }

    fn handle_event(&mut self, event: GroupEvent) -> Result<(), Fault> {
        match event {
            GroupEvent::Committed { entries, .. } => {
                for entry in entries {
                    self.apply(entry)?;
                }
                self.host.applied(GROUP, self.applied.index);
                let is_truncation_due = |runner: &Self, index| index >= runner.truncated_index + CHECKPOINT_ENTRIES;
                if is_truncation_due(self, self.applied.index) && self.schedule.is_worthwhile() {
                    self.save()?;
                }
                if is_truncation_due(self, self.checkpoint_index) {
                    self.truncated_index = self.checkpoint_index;
                    self.host.truncate_log(GROUP, self.checkpoint_index, CHECKPOINT_ENTRIES);
                }
            }
            GroupEvent::Leadership { .. } if !self.host.group(GROUP).is_some_and(Group::leads) => {
                self.proposers.clear()
            }
            GroupEvent::Leadership { .. } | GroupEvent::MemberHealth { .. } => {}
            GroupEvent::NeedsSnapshot { to, reason, .. } => self.send_checkpoint(to, reason),
            GroupEvent::State { replica, state } if replica == self.node_id => self.receive(state)?,
            GroupEvent::State { .. } => {}
            GroupEvent::Fault(error) => return Err(error),
        }
        Ok(())
    }

    fn send_checkpoint(&mut self, to: Member, reason: &str) {
        let (index, sealed) = (self.applied.index, self.checkpoint().seal());
        tracing::info!(to = to.id, index, bytes = sealed.len(), reason, "sending the catalog to a master");
        if self.level.in_force() >= level::INCREMENTAL_MASTER {
            let transfer = Outgoing::new(rand::random_range(1..=u64::MAX), self.node_id, sealed, Instant::now());
            self.outgoing.retain(|(other, ..)| other.id != to.id);
            self.outgoing.push((to, index, transfer));
        } else {
            self.host.send_state(GROUP, to, sealed);
            self.host.snapshot_ended(GROUP, to.id, Some(index));
        }
    }

    fn send_pieces(&mut self) {
        let (now, leads) = (Instant::now(), self.host.group(GROUP).is_some_and(Group::leads));
        self.outgoing.retain_mut(|(to, index, transfer)| {
            let reached = match if leads { transfer.next(now) } else { Next::GiveUp } {
                Next::Wait => return true,
                Next::Send(piece) => {
                    metrics::counter!("rangebase_master_catalog_pieces_sent_total").increment(1);
                    self.host.send_state(GROUP, *to, piece);
                    self.has_unsent = true;
                    return true;
                }
                Next::Done => Some(*index),
                Next::GiveUp => None,
            };
            self.host.snapshot_ended(GROUP, to.id, reached);
            false
        });
    }

    fn receive(&mut self, message: Bytes) -> Result<(), Fault> {
        match StateMessage::decode(message).map_err(corrupt)? {
            StateMessage::Whole(sealed) => self.offer(&sealed)?,
            StateMessage::Piece(piece) => {
                let (ack, whole) = self.incoming.take(&piece);
                whole.map_or(Ok(()), |sealed| self.offer(&sealed))?;
                self.host.send_state(GROUP, Member { id: piece.sender, node: piece.sender, learner: false }, ack);
                self.has_unsent = true;
            }
            StateMessage::Ack(ack) => {
                self.outgoing.iter_mut().for_each(|(.., transfer)| transfer.note_ack(&ack, Instant::now()));
            }
        }
        Ok(())
    }

    /// Installs a leader's checkpoint, unless this replica has no need of it.
    fn offer(&mut self, sealed: &[u8]) -> Result<(), Fault> {
        let checkpoint = Checkpoint::unseal(sealed)?;
        if checkpoint.membership.epoch >= self.membership.epoch
            && self.host.group(GROUP).is_none_or(|group| group.needs_snapshot(checkpoint.position()))
        {
            tracing::info!(
                index = checkpoint.index,
                term = checkpoint.term,
                "installing the catalog from the leading master"
            );
            self.install(checkpoint)?;
        }
        Ok(())
    }

    fn apply(&mut self, entry: LogEntry) -> Result<(), Fault> {
        assert_eq!(entry.index, self.applied.index + 1, "entries are applied in order");
        self.schedule.note_entry(entry.payload.len());
        self.applied = LogPosition { index: entry.index, term: entry.term };
        let mut answer = Bytes::new();
        if entry.changes_members {
            let membership = Membership::decode(entry.payload).map_err(corrupt)?;
            if membership.epoch == self.membership.epoch + 1 {
                tracing::info!(
                    epoch = membership.epoch,
                    members = ?membership.members,
                    "the masters' members have changed"
                );
                self.membership = membership;
                self.save()?;
                self.host.set_members(GROUP, self.members(), self.membership.epoch)?;
                self.link_members();
                self.publish();
            }
        } else if !entry.payload.is_empty() {
            if S::is_urgent(&entry.payload) {
                self.schedule.note_urgent();
            }
            let mut state = self.state.write();
            answer = state.apply(entry.payload)?;
            self.level.raise(state.level())?;
        }
        if let Some((position, reply)) = self.proposers.pop_front_if(|(position, _)| position.index <= entry.index)
            && position == self.applied
        {
            let _ = reply.send(Ok(answer));
        }
        Ok(())
    }

    fn checkpoint(&self) -> Checkpoint {
        let LogPosition { index, term } = self.applied;
        Checkpoint { index, term, membership: self.membership.clone(), state: self.state.read().save() }
    }

    fn save(&mut self) -> Result<(), Fault> {
        let checkpoint = self.checkpoint();
        checkpoint.write(&self.dir)?;
        self.schedule.note_save(checkpoint.state.len(), Instant::now());
        self.checkpoint_index = self.applied.index;
        Ok(())
    }

    fn install(&mut self, checkpoint: Checkpoint) -> Result<(), Fault> {
        let state = S::load(checkpoint.state.clone())?;
        self.level.raise(state.level())?;
        checkpoint.write(&self.dir)?;
        self.schedule.note_save(checkpoint.state.len(), Instant::now());
        *self.state.write() = state;
        (self.applied, self.checkpoint_index, self.membership) =
            (checkpoint.position(), checkpoint.index, checkpoint.membership);
        self.proposers.clear();
        self.link_members();
        self.host.start_group(GroupSpec {
            id: GROUP,
            replica: self.node_id,
            members: self.members(),
            epoch: self.membership.epoch,
            applied: self.applied,
            lease: Arc::default(),
            preferred: false,
            span: tracing::error_span!("raft", master = self.node_id),
        })
    }

    fn members(&self) -> Vec<Member> {
        self.membership
            .members
            .iter()
            .map(|member| Member { id: member.node_id, node: member.node_id, learner: member.learner })
            .collect()
    }

    fn link_members(&mut self) {
        for member in &self.membership.members {
            self.host.add_node(member.node_id, &member.address);
        }
        self.host.retain_nodes(|node| self.membership.members.iter().any(|member| member.node_id == node));
    }

    fn publish(&self) {
        let address_of =
            |node| if node == self.node_id { Some(self.address.as_str()) } else { self.host.address_of(node) };
        let peer = |member: &MemberRecord| Peer {
            node_id: member.node_id,
            address: address_of(member.node_id).unwrap_or(&member.address).to_owned(),
            learner: member.learner,
            is_reachable: self.host.is_reachable(member.node_id),
        };
        let group = self.host.group(GROUP);
        let status = Status {
            term: group.map_or(0, Group::term),
            leading: group.is_some_and(Group::is_ready_leader),
            leader_address: group.and_then(Group::leader).and_then(|leader| address_of(leader.node)).map(str::to_owned),
            members: self.membership.members.iter().map(peer).collect(),
            fault: None,
        };
        self.status.send_if_modified(|published| std::mem::replace(published, status.clone()) != status);
    }
}
