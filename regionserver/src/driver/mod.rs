//! The Raft thread, which owns every replica. A round takes commands, proposes, lets Raft advance, and lends the
//! regions with committed entries to [`crate::apply`].
//!
//! Once it has started it never reads the disk, syncs or waits for RocksDB, so that nothing slow can hold up a lease.

mod health;
mod install;
mod lend;
mod members;
mod open;
mod propose;
mod questions;
mod records;
mod replica;
mod reports;
mod reshape;
mod rewrite;
mod throttle;

pub use health::Halt;
pub use members::MemberStep;
pub use propose::Submission;
pub use questions::Question;
pub use replica::{Replica, Sizing};
pub use rewrite::{Kept, Rewrite};

use crate::apply::{Applier, Pool};
use crate::directory::Leadership;
use crate::node::Node;
use crate::region::Record;
use crate::wire::{AddressBook, Leftover};
use crate::{merge, snapshot};
use questions::Questions;
use rangebase_proto::{Code, Error, Result, Server};
use rangebase_replication::{Group, GroupSpec, Host, LoadedLog, Notice};
use records::Records;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;
use throttle::Throttle;

const TICKS_PER_RATE: u64 = 5;

/// An error stops the server.
type Action = Box<dyn FnOnce(&mut Driver) -> Result<()> + Send>;

pub enum Command {
    Writes(Vec<Submission>),
    /// These have had their turn.
    Applied(Vec<Box<Applier>>),
    /// Bytes a second, by table.
    WriteLimits(BTreeMap<u64, u64>),
    /// A [`Question`] that needs no applier.
    Run(Action),
    Ask(Question),
    /// What follows a job of [`Driver::store`].
    Stored(Action),
    Stop,
}

pub struct Driver {
    node: Arc<Node>,
    /// Comes before the host, whose log its threads read until they end.
    pool: Pool,
    pub host: Host<Command>,
    /// By region id. No two of a table overlap.
    pub replicas: HashMap<u64, Replica>,
    tombstones: HashMap<u64, u64>,
    pub leftovers: BTreeMap<u64, Leftover>,
    /// The regions whose queued writes are looked at in this round.
    to_propose: Vec<u64>,
    /// The regions that may have work for their appliers.
    to_lend: Vec<u64>,
    /// Those that may not do it now, and are looked at again in the next tick.
    postponed: Vec<u64>,
    /// Followers that wait for `followers_due`, to have their turns together.
    gathered: Vec<u64>,
    followers_due: Instant,
    /// The payloads of the entries that are lent.
    lent_bytes: usize,
    throttle: Throttle,
    questions: Questions,
    tick: u64,
    rated_at: Instant,
}

impl Driver {
    pub fn run(mut self) {
        if let Err(error) = self.serve() {
            self.node.fail(error);
        }
        self.node.directory.withdraw_all();
    }

    fn serve(&mut self) -> Result<()> {
        let (mut commands, mut notices, mut loans) = (Vec::new(), Vec::new(), Vec::new());
        let round_seconds = metrics::histogram!("rangebase_raft_round_seconds");
        loop {
            let is_busy = !self.to_propose.is_empty() || !self.to_lend.is_empty() || self.questions.are_due();
            self.host.wait(is_busy, &mut commands);
            for command in commands.drain(..) {
                match command {
                    Command::Writes(submissions) => submissions.into_iter().for_each(|write| self.enqueue(write)),
                    Command::Applied(appliers) => appliers.into_iter().for_each(|applier| self.end_turn(applier)),
                    Command::WriteLimits(limits) => self.throttle.set_limits(&limits),
                    Command::Run(action) => self.questions.push(Question::plain(action)),
                    Command::Ask(question) => self.questions.push(question),
                    Command::Stored(then) => self.end_storing(then)?,
                    Command::Stop => return Ok(()),
                }
            }
            self.answer_questions()?;
            self.propose_writes();
            self.host.advance(&mut notices);
            for notice in notices.drain(..) {
                self.attend(notice)?;
            }
            if std::mem::replace(&mut self.tick, self.host.ticks()) != self.tick {
                self.on_tick();
            }
            self.lend_appliers(&mut loans);
            round_seconds.record(self.host.woke_at().elapsed());
        }
    }

    fn attend(&mut self, notice: Notice) -> Result<()> {
        match notice {
            Notice::Committed { group, .. } => self.wake(group),
            Notice::Leadership { group } => self.note_leadership(group),
            Notice::NeedsSnapshot { group, to } => drop(tokio::spawn(snapshot::send(self.node.clone(), group, to))),
            Notice::State { .. } => {}
            Notice::Fault(error) => return Err(error),
        }
        Ok(())
    }

    fn note_leadership(&mut self, id: u64) {
        let Some((replica, group)) = self.replicas.get_mut(&id).zip(self.host.group(id)) else { return };
        let leadership = Leadership { server_id: group.leader().map_or(0, |leader| leader.node), term: group.term() };
        let earlier = replica.live.leadership.send_replace(leadership);
        replica.proposed.retain(|proposed| group.leads() && proposed.entry.position.term == group.term());
        replica.lost.clear();
        if group.leads() {
            replica.live.has_led.store(true, Relaxed);
            if !group.is_heir() {
                self.node.elections.fetch_add(1, Relaxed);
                metrics::counter!("rangebase_elections_won_total").increment(1);
            }
        } else if earlier.server_id == self.node.id() {
            // A read under way could otherwise see a write that the next leader has yet to apply.
            replica.live.lease.invalidate_reads();
            replica.publish(&self.node.directory);
            self.node.news.notify_one();
        }
        replica.note_queue(&mut self.to_propose);
    }

    fn on_tick(&mut self) {
        let now = Instant::now();
        self.node.clock_is_sound.store(self.host.clock().is_some(), Relaxed);
        self.host.announce_disk(self.node.disk.is_full());
        self.node.disk.note_full_peers(self.host.full_peers());
        let period = self.tick.is_multiple_of(TICKS_PER_RATE).then(|| now - std::mem::replace(&mut self.rated_at, now));
        let (mut changing, mut damaged) = (Vec::new(), Vec::new());
        for (&id, replica) in &mut self.replicas {
            replica.give_up_on_overdue(now);
            replica.note_queue(&mut self.to_propose);
            damaged.extend(replica.live.found_damage.lock().is_some().then_some(id));
            if let Some(period) = period {
                replica.live.traffic.update(&mut replica.rates, period);
            }
            let state = &replica.summary.state;
            if state.absorbing.is_some() || state.region.replicas.iter().any(|member| member.learner) {
                changing.push(id);
            }
        }
        damaged.into_iter().for_each(|id| self.collect_damage(id));
        for id in changing {
            self.coordinate_merge(id);
            self.watch_learners(id);
            self.wake(id);
        }
        self.throttle.refill(now);
        // Those that have waited longest get the new credit.
        self.to_lend.splice(..0, self.postponed.drain(..));
        if period.is_some() {
            self.publish_gauges();
        }
    }

    /// Whichever replica leads the left region of a merge carries the merge on.
    fn coordinate_merge(&mut self, id: u64) {
        if let Some(replica) = self.replicas.get_mut(&id)
            && replica.summary.state.absorbing.is_some()
            && replica.coordinator.as_ref().is_none_or(|task| task.is_finished())
            && self.host.group(id).is_some_and(Group::is_settled)
        {
            replica.coordinator = Some(tokio::spawn(merge::coordinate(self.node.clone(), id)));
        }
    }

    /// Opens a replica to Raft and to readers. It needs its `log` unless it has run before.
    fn start(&mut self, id: u64, preferred: bool, log: Option<LoadedLog>) -> Result<()> {
        let Some(replica) = self.replicas.get_mut(&id) else { return Ok(()) };
        let summary = &replica.summary;
        let spec = GroupSpec {
            id,
            replica: summary.replica_id,
            members: summary.members(),
            epoch: summary.state.region.epoch,
            applied: summary.progress.position(),
            lease: replica.live.lease.clone(),
            preferred,
        };
        self.host.start_loaded(spec, log)?;
        self.host.set_health(id, replica.health());
        replica.publish(&self.node.directory);
        // It may have a mutation to finish.
        self.wake(id);
        Ok(())
    }

    pub fn replica(&self, id: u64) -> Result<&Replica> {
        match self.replicas.get(&id) {
            None => Err(Error::new(Code::WrongServer, format!("this server has no replica of region {id}"))),
            Some(replica) if replica.summary.is_installing => {
                Err(Error::unavailable(format!("region {id} is installing a snapshot")))
            }
            Some(replica) => Ok(replica),
        }
    }

    /// The replica, if it leads and has applied all of earlier terms.
    pub fn leader(&self, id: u64) -> Result<&Replica> {
        let replica = self.replica(id)?;
        if self.host.group(id).is_some_and(Group::is_settled) { Ok(replica) } else { Err(replica.refusal(&self.node)) }
    }

    pub fn leaders(&self) -> impl Iterator<Item = &Replica> {
        self.replicas.values().filter(|replica| self.host.group(replica.summary.id()).is_some_and(Group::is_settled))
    }

    /// Whether this server leads a region that another could take over.
    pub fn has_heirs(&self) -> bool {
        let is_heir = |server| server != self.node.id() && self.host.is_in_touch(server);
        self.replicas.iter().any(|(&id, replica)| {
            self.host.group(id).is_some_and(Group::leads)
                && replica.summary.state.region.voters().any(|voter| is_heir(voter.server_id))
        })
    }

    /// The list is stored, so that regions find each other after a restart with every master down.
    pub fn learn_servers(&mut self, servers: Vec<Server>) -> Result<()> {
        if self.link_servers(&servers) {
            let mut records = Records::synced();
            records.put(Record::Addresses, 0, &AddressBook { servers });
            self.store_records(records, |_| Ok(()));
        }
        Ok(())
    }

    /// Returns whether the list is new.
    fn link_servers(&mut self, servers: &[Server]) -> bool {
        servers.iter().for_each(|server| self.host.add_node(server.id, &server.address));
        self.host.retain_nodes(|node| servers.iter().any(|server| server.id == node));
        self.node.addresses.replace(servers.to_vec())
    }
}
