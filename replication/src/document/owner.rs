//! The thread that runs a document's group and applies its log.

use super::checkpoint::{Checkpoint, Roster, Seat, corrupt};
use super::schedule::SaveSchedule;
use super::transfer::{Incoming, Next, Outgoing, StateMessage};
use super::{Change, Command, Config, Document, GROUP, Peer, Start, Status};
use crate::{
    FeatureLevel, Group, GroupSpec, Handle, Host, HostConfig, LogEntry, LogPosition, Member, Notice, Proposal,
    file_error, give_up_damaged_log,
};
use bytes::Bytes;
use parking_lot::RwLock;
use prost::Message;
use rangebase_proto::{Error, Result, level};
use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::sync::{oneshot, watch};

const LOG_MEMORY_BYTES: u64 = 12 << 20;
const CHECKPOINT_ENTRIES: u64 = 1000;
const SCRUB_PAUSE: Duration = Duration::from_secs(600);
/// A recovery skips this many epochs, past any that the lost members reached.
const RECOVERY_EPOCHS: u64 = 1 << 32;

pub(super) struct Owner<D> {
    host: Host<Command>,
    dir: PathBuf,
    node_id: u64,
    address: String,
    document: Arc<RwLock<D>>,
    level: FeatureLevel,
    roster: Roster,
    applied: LogPosition,
    checkpoint_index: u64,
    /// The checkpoint that the log was last cut to.
    cut_index: u64,
    schedule: SaveSchedule,
    next_scrub: Instant,
    proposers: VecDeque<(LogPosition, oneshot::Sender<Result<Bytes>>)>,
    status: watch::Sender<Status>,
    /// Each with its receiver and its checkpoint's index.
    outgoing: Vec<(Member, u64, Outgoing)>,
    incoming: Incoming,
    /// The host holds messages that its next round sends.
    has_unsent: bool,
}

impl<D: Document> Owner<D> {
    pub(super) fn open(config: Config) -> Result<Self> {
        let Config { dir, identity, address, dialer, inlet, start } = config;
        std::fs::create_dir_all(&dir).map_err(|error| file_error(&dir, error))?;
        let stored = Checkpoint::read(&dir)?;
        let level = inlet.level().clone();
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
            inlet,
        })?;
        let seats = vec![Seat { node_id: identity.node_id, address: address.clone(), learner: false }];
        let checkpoint = match (stored, start) {
            (None, Start::Join) => None,
            (None, Start::Recover) => return Err(Error::precondition("this master holds nothing to recover")),
            (None, Start::Found) => {
                Some(Checkpoint { index: 1, term: 1, roster: Roster { epoch: 1, seats }, state: D::default().save() })
            }
            (Some(stored), Start::Recover) => {
                Some(Checkpoint { roster: Roster { epoch: stored.roster.epoch + RECOVERY_EPOCHS, seats }, ..stored })
            }
            (Some(stored), Start::Found | Start::Join) => Some(stored),
        };
        let mut owner = Self {
            host,
            dir,
            node_id: identity.node_id,
            address,
            document: Arc::default(),
            level,
            roster: Roster::default(),
            applied: LogPosition::default(),
            checkpoint_index: 0,
            cut_index: 0,
            schedule: SaveSchedule::new(Instant::now()),
            next_scrub: Instant::now() + SCRUB_PAUSE,
            proposers: VecDeque::new(),
            status: watch::Sender::default(),
            outgoing: Vec::new(),
            incoming: Incoming::default(),
            has_unsent: false,
        };
        if let Some(checkpoint) = checkpoint {
            owner.install(checkpoint)?;
        }
        owner.publish();
        Ok(owner)
    }

    pub(super) fn outlets(&self) -> (Arc<RwLock<D>>, watch::Receiver<Status>, Handle<Command>) {
        (self.document.clone(), self.status.subscribe(), self.host.handle())
    }

    pub(super) fn run(mut self) {
        if let Err(error) = self.serve() {
            tracing::error!(%error, "the master's replica has stopped");
            self.status.send_replace(Status { fault: Some(error), ..Status::default() });
        }
    }

    fn serve(&mut self) -> Result<()> {
        let (mut commands, mut notices) = (Vec::new(), Vec::new());
        loop {
            self.host.wait(std::mem::take(&mut self.has_unsent), &mut commands);
            for command in commands.drain(..) {
                match command {
                    Command::Propose(change, reply) => match self.propose(change) {
                        Ok(Some(position)) => self.proposers.push_back((position, reply)),
                        Ok(None) => drop(reply.send(Ok(Bytes::new()))),
                        Err(error) => drop(reply.send(Err(error))),
                    },
                    Command::Retire => self.host.retire(),
                    Command::Stop => return Ok(()),
                }
            }
            self.host.advance(&mut notices);
            // A state replaces the group, so the old one's entries are applied first.
            notices.sort_by_key(|notice| matches!(notice, Notice::State { .. }));
            for notice in notices.drain(..) {
                self.attend(notice)?;
            }
            self.send_pieces();
            self.publish();
            if let Err(error) = self.tend_files() {
                tracing::warn!(%error, "the master could not save or check its files");
            }
        }
    }

    /// Nothing depends on its success: the log is cut only after a save that must succeed.
    fn tend_files(&mut self) -> Result<()> {
        let now = Instant::now();
        if self.schedule.is_due(now) {
            let saved = self.save();
            self.schedule.pause(now, Instant::now());
            return saved;
        }
        if now >= self.next_scrub && self.checkpoint_index > 0 {
            self.next_scrub = now + SCRUB_PAUSE;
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
        let Some(group) = self.host.group(GROUP).filter(|group| group.is_open()) else { return Err(not_leader) };
        let is_steady = group.is_settled() && !group.is_changing();
        let mut seats = self.roster.seats.clone();
        let place = |node_id| self.roster.seats.iter().position(|seat| seat.node_id == node_id);
        match change {
            Change::Apply(command) => {
                return self.host.propose(GROUP, command, Proposal::Synced).map(Some).ok_or(not_leader);
            }
            _ if !is_steady => return Err(Error::unavailable("another change of masters is under way")),
            Change::Seat(seat) => match place(seat.node_id) {
                Some(place) => seats[place].address = seat.address,
                None => seats.push(seat),
            },
            Change::Promote(node_id) => match place(node_id) {
                Some(place) if !seats[place].learner || self.host.is_in_step(GROUP, node_id) => {
                    seats[place].learner = false
                }
                _ => return Err(Error::unavailable("the new master has not caught up yet")),
            },
            Change::Remove(node_id) if node_id == self.node_id => {
                self.host.transfer(GROUP, None);
                return Err(Error::unavailable("the leading master is handing over before it is removed"));
            }
            Change::Remove(node_id) => seats.retain(|seat| seat.node_id != node_id),
        }
        if seats == self.roster.seats {
            return Ok(None);
        }
        let roster = Roster { epoch: self.roster.epoch + 1, seats }.encode_to_vec();
        self.host.propose(GROUP, roster.into(), Proposal::Membership).map(Some).ok_or(not_leader)
    }

    fn attend(&mut self, notice: Notice) -> Result<()> {
        match notice {
            Notice::Committed { entries, .. } => {
                for entry in entries {
                    self.apply(entry)?;
                }
                self.host.applied(GROUP, self.applied.index);
                let is_cut_due = |owner: &Self, index| index >= owner.cut_index + CHECKPOINT_ENTRIES;
                if is_cut_due(self, self.applied.index) && self.schedule.is_worthwhile() {
                    self.save()?;
                }
                if is_cut_due(self, self.checkpoint_index) {
                    self.cut_index = self.checkpoint_index;
                    self.host.cut_log(GROUP, self.checkpoint_index, CHECKPOINT_ENTRIES);
                }
            }
            Notice::Leadership { .. } if !self.host.group(GROUP).is_some_and(Group::leads) => self.proposers.clear(),
            Notice::Leadership { .. } => {}
            Notice::NeedsSnapshot { to, .. } => self.send_checkpoint(to),
            Notice::State { replica, state } if replica == self.node_id => self.receive(state)?,
            Notice::State { .. } => {}
            Notice::Fault(error) => return Err(error),
        }
        Ok(())
    }

    fn send_checkpoint(&mut self, to: Member) {
        let (index, sealed) = (self.applied.index, self.checkpoint().seal());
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

    fn receive(&mut self, message: Bytes) -> Result<()> {
        match StateMessage::decode(message).map_err(corrupt)? {
            StateMessage::Whole(sealed) => self.offer(&sealed)?,
            StateMessage::Piece(piece) => {
                let (ack, whole) = self.incoming.take(&piece);
                whole.map_or(Ok(()), |sealed| self.offer(&sealed))?;
                self.host.send_state(GROUP, Member { id: piece.sender, node: piece.sender, learner: false }, ack);
                self.has_unsent = true;
            }
            StateMessage::Ack(ack) => {
                self.outgoing.iter_mut().for_each(|(.., transfer)| transfer.hear(&ack, Instant::now()));
            }
        }
        Ok(())
    }

    /// Installs a leader's checkpoint, unless this replica has no need of it.
    fn offer(&mut self, sealed: &[u8]) -> Result<()> {
        let checkpoint = Checkpoint::unseal(sealed)?;
        if checkpoint.roster.epoch >= self.roster.epoch
            && self.host.group(GROUP).is_none_or(|group| group.needs_snapshot(checkpoint.position()))
        {
            self.install(checkpoint)?;
        }
        Ok(())
    }

    fn apply(&mut self, entry: LogEntry) -> Result<()> {
        self.schedule.note_entry(entry.payload.len());
        self.applied = LogPosition { index: entry.index, term: entry.term };
        let mut answer = Bytes::new();
        if entry.changes_members {
            let roster = Roster::decode(entry.payload).map_err(corrupt)?;
            if roster.epoch == self.roster.epoch + 1 {
                self.roster = roster;
                self.save()?;
                self.host.set_members(GROUP, self.members(), self.roster.epoch)?;
                self.link_members();
                self.publish();
            }
        } else if !entry.payload.is_empty() {
            if D::is_urgent(&entry.payload) {
                self.schedule.note_urgent();
            }
            let mut document = self.document.write();
            answer = document.apply(entry.payload)?;
            self.level.raise(document.level())?;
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
        Checkpoint { index, term, roster: self.roster.clone(), state: self.document.read().save() }
    }

    fn save(&mut self) -> Result<()> {
        let checkpoint = self.checkpoint();
        checkpoint.write(&self.dir)?;
        self.schedule.note_save(checkpoint.state.len(), Instant::now());
        self.checkpoint_index = self.applied.index;
        Ok(())
    }

    fn install(&mut self, checkpoint: Checkpoint) -> Result<()> {
        let document = D::load(checkpoint.state.clone())?;
        self.level.raise(document.level())?;
        checkpoint.write(&self.dir)?;
        self.schedule.note_save(checkpoint.state.len(), Instant::now());
        *self.document.write() = document;
        (self.applied, self.checkpoint_index, self.roster) =
            (checkpoint.position(), checkpoint.index, checkpoint.roster);
        self.proposers.clear();
        self.link_members();
        self.host.start_group(GroupSpec {
            id: GROUP,
            replica: self.node_id,
            members: self.members(),
            epoch: self.roster.epoch,
            applied: self.applied,
            lease: Arc::default(),
            preferred: false,
        })
    }

    fn members(&self) -> Vec<Member> {
        self.roster
            .seats
            .iter()
            .map(|seat| Member { id: seat.node_id, node: seat.node_id, learner: seat.learner })
            .collect()
    }

    fn link_members(&mut self) {
        for seat in &self.roster.seats {
            self.host.add_node(seat.node_id, &seat.address);
        }
        self.host.retain_nodes(|node| self.roster.seats.iter().any(|seat| seat.node_id == node));
    }

    fn publish(&self) {
        let address_of =
            |node| if node == self.node_id { Some(self.address.as_str()) } else { self.host.address_of(node) };
        let peer = |seat: &Seat| Peer {
            node_id: seat.node_id,
            address: address_of(seat.node_id).unwrap_or(&seat.address).to_owned(),
            learner: seat.learner,
            in_touch: self.host.is_in_touch(seat.node_id),
        };
        let group = self.host.group(GROUP);
        let status = Status {
            term: group.map_or(0, Group::term),
            leading: group.is_some_and(Group::is_settled),
            leader_address: group.and_then(Group::leader).and_then(|leader| address_of(leader.node)).map(str::to_owned),
            members: self.roster.seats.iter().map(peer).collect(),
            fault: None,
        };
        self.status.send_if_modified(|published| std::mem::replace(published, status.clone()) != status);
    }
}
