//! Turns queued writes, and admin commands, into log entries.

use super::Driver;
use super::replica::{LocalReplica, Proposed};
use crate::apply::{Entry, Waiter};
use crate::calls::{PendingWrite, Reply};
use crate::region::name;
use crate::wire::Command;
use crate::wire::change::Kind;
use crate::wire::command::Admin;
use prost::Message;
use rangebase_proto::{Code, Durability, Error, Result, Write, level};
use rangebase_replication::Proposal;
use rangebase_system::failpoint;
use std::time::{Duration, Instant};
use tokio::sync::oneshot;

/// Writes gather while so many of the region's entries are on their way.
const ENTRIES_IN_FLIGHT: usize = 2;
/// An entry takes no further write past this size.
const ENTRY_BYTES: usize = 1 << 20;
/// How long writes wait for an election, a transfer of leadership, a split or a merge to end.
const CHANGE_TIMEOUT: Duration = Duration::from_secs(1);
/// How long they wait in a leader's queue.
const QUEUE_TIMEOUT: Duration = Duration::from_secs(5);

impl Driver {
    /// Queues a write at its region. If that has split or merged since the data service chose it, the write is located
    /// again.
    pub(super) fn enqueue(&mut self, mut pending: PendingWrite) {
        let range_epoch = pending.range_epoch;
        let is_placed = |replica: &&mut LocalReplica| {
            !replica.summary.is_installing && replica.summary.state.region.range_epoch == range_epoch
        };
        let replica = match self.replicas.get_mut(&pending.region_id).filter(is_placed) {
            None => match self.node.locate_write(pending.reply.table_id(), &pending.write) {
                Ok((view, _)) => self.replicas.get_mut(&view.region.id),
                Err(error) => return pending.reply.refuse(error),
            },
            placed => placed,
        };
        if let Some(replica) = replica {
            replica.queue.push_back(pending);
            // Without room, the queue is looked at when the region's turn ends.
            if replica.has_room_for_entry() {
                replica.note_queue(&mut self.to_propose);
            }
            let id = replica.summary.id();
            self.rouse(id);
        }
    }

    pub(super) fn propose_writes(&mut self) {
        if self.to_propose.is_empty() {
            return;
        }
        let (clock, now) = (self.host.clock(), Instant::now());
        while let Some(id) = self.to_propose.pop() {
            self.propose_queue(id, clock, now);
        }
    }

    /// An empty command. Its feature level decides the rules by which its writes are applied.
    fn command(&self, time_ms: i64) -> Command {
        Command {
            time_ms,
            level: Some(self.node.level.in_force()).filter(|&level| level > level::FIRST),
            ..Command::default()
        }
    }

    fn propose_queue(&mut self, id: u64, clock: Option<i64>, now: Instant) {
        let blank = self.command(clock.unwrap_or(0));
        let Some(replica) = self.replicas.get_mut(&id) else { return };
        replica.is_in_to_propose = false;
        let Some(group) = self.host.group(id) else { return };
        let age = |pending: &PendingWrite| pending.reply.age(now);
        // A new leader also waits until it has applied its inherited log: that may rename the table, and names are
        // checked here.
        let takes_writes = group.accepts_proposals()
            && !group.has_pending_change()
            && !replica.summary.state.frozen
            && replica.applies();
        if !takes_writes || clock.is_none() {
            let is_led_elsewhere = !group.leads() && group.leader().is_some();
            let mut refusal = None;
            while let Some(mut late) =
                replica.queue.pop_front_if(|write| is_led_elsewhere || age(write) > CHANGE_TIMEOUT)
            {
                let refusal = refusal.get_or_insert_with(|| match takes_writes {
                    true => Error::new(Code::NotLeader, "the server's clock is far from the rest of the cluster's"),
                    false => replica.not_leader(&self.node),
                });
                late.reply.refuse(refusal.clone());
            }
            return;
        }
        while let Some(mut late) = replica.queue.pop_front_if(|write| age(write) > QUEUE_TIMEOUT) {
            let busy = Error::new(Code::Overloaded, format!("region {id} has more writes than it can take"));
            late.reply.refuse(busy);
        }
        if replica.hold.as_ref().is_some_and(|hold| now < hold.until) && !failpoint::hit("bug_cut_without_hold") {
            return;
        }
        while replica.has_room_for_entry() && !replica.queue.is_empty() {
            replica.hold = None;
            let (writes, replies) = replica.take_entry();
            if writes.is_empty() {
                continue;
            }
            let usual = replica.summary.state.schema.durability;
            let is_unsynced = writes.iter().all(|write| write.durability.unwrap_or(usual) == Durability::Os as i32);
            let payload = encode(&blank, writes.iter().zip(replies.iter().map(|reply| reply.write_bytes)));
            let command = Command { writes, ..blank.clone() };
            let kind = if is_unsynced { Proposal::Unsynced } else { Proposal::Synced };
            let payload_bytes = payload.len();
            if let Some(position) = self.host.propose(id, payload.into(), kind) {
                let entry = Entry::own(position, payload_bytes, command, replies, None);
                replica.proposed.push_back(Proposed { entry, at: now });
            }
        }
        if !replica.to_precheck.is_empty() {
            self.wake(id);
        }
    }

    /// Logs an admin command. The answer comes when it is applied.
    pub fn propose_admin(&mut self, id: u64, admin: Admin) -> Result<oneshot::Receiver<Result<()>>> {
        let (replica, clock) = (self.leader(id)?, self.host.clock());
        let kind = match &admin {
            Admin::Change(change) => {
                if self.host.group(id).is_some_and(|group| group.has_pending_change()) {
                    return Err(Error::unavailable(format!("region {id} is in the middle of another change")));
                }
                replica.summary.state.after(change, replica.summary.applied.time_ms)?;
                match change.kind {
                    Some(Kind::Members(_)) => Proposal::Membership,
                    // A new TTL counts from the entry's time.
                    Some(Kind::Schema(_)) if clock.is_none() => return Err(replica.not_leader(&self.node)),
                    Some(Kind::Split(_)) if failpoint::hit("bug_lease_through_split") => Proposal::Synced,
                    _ => Proposal::Fence,
                }
            }
            _ => Proposal::Synced,
        };
        self.propose_command(id, Command { admin: Some(admin), ..self.command(clock.unwrap_or(0)) }, kind)
    }

    /// Logs nothing but the leader's clock. `None` if the region's time has reached `goal_ms`, or the clock cannot
    /// move it on.
    pub fn propose_time(&mut self, id: u64, goal_ms: i64) -> Result<Option<oneshot::Receiver<Result<()>>>> {
        let logged_ms = self.replica(id)?.summary.applied.time_ms;
        let Some(time_ms) = self.host.clock().filter(|&clock| logged_ms < clock.min(goal_ms)) else { return Ok(None) };
        self.propose_command(id, self.command(time_ms), Proposal::Synced).map(Some)
    }

    fn propose_command(&mut self, id: u64, command: Command, kind: Proposal) -> Result<oneshot::Receiver<Result<()>>> {
        let refusal = self.replica(id)?.not_leader(&self.node);
        let payload = command.encode_to_vec();
        let payload_bytes = payload.len();
        let position = self.host.propose(id, payload.into(), kind).ok_or(refusal)?;
        let (waiter, applied): (Waiter, _) = oneshot::channel();
        let entry = Entry::own(position, payload_bytes, command, Vec::new(), Some(waiter));
        let proposed = Proposed { entry, at: Instant::now() };
        if let Some(replica) = self.replicas.get_mut(&id) {
            replica.proposed.push_back(proposed);
        }
        self.rouse(id);
        Ok(applied)
    }

    /// Finds a region for each of these writes, whose own has changed its range or is gone.
    pub(super) fn requeue(&mut self, queue: impl IntoIterator<Item = PendingWrite>) {
        // No region has the id 0, so `enqueue` locates each again.
        queue.into_iter().for_each(|pending| self.enqueue(PendingWrite { region_id: 0, ..pending }));
    }
}

/// The `blank` command with these writes, each of a known length. Prost would measure each of them twice more.
fn encode<'a>(blank: &Command, writes: impl Iterator<Item = (&'a Write, usize)> + Clone) -> Vec<u8> {
    const WRITES_KEY: u8 = 2 << 3 | 2;
    let framed = writes.clone().map(|(_, bytes)| 1 + prost::length_delimiter_len(bytes) + bytes);
    let (mut payload, unbounded) = (Vec::with_capacity(blank.encoded_len() + framed.sum::<usize>()), "a vector grows");
    blank.encode(&mut payload).expect(unbounded);
    for (write, bytes) in writes {
        payload.push(WRITES_KEY);
        prost::encode_length_delimiter(bytes, &mut payload).expect(unbounded);
        let start = payload.len();
        write.encode_raw(&mut payload);
        assert_eq!(payload.len() - start, bytes, "a write has not changed since it was measured");
    }
    payload
}

impl LocalReplica {
    fn has_room_for_entry(&self) -> bool {
        self.proposed.len() + self.own_entries_applying < ENTRIES_IN_FLIGHT
    }

    /// Has its queue looked at in this round, or the next.
    pub(super) fn note_queue(&mut self, to_propose: &mut Vec<u64>) {
        if !self.queue.is_empty() && !std::mem::replace(&mut self.is_in_to_propose, true) {
            to_propose.push(self.summary.id());
        }
    }

    /// All the writes that wait for an entry, but for those that are away with the applier.
    pub(super) fn take_queue(&mut self) -> Vec<PendingWrite> {
        let with_applier = self.applier.iter_mut().flat_map(|applier| applier.to_precheck.drain(..));
        let waiting = with_applier.chain(self.to_precheck.drain(..)).chain(self.queue.drain(..));
        waiting.map(|pending| PendingWrite { is_prechecked: false, ..pending }).collect()
    }

    /// Takes the writes of the next entry from the queue.
    ///
    /// It leaves to the applier's precheck those that came by a name which the table does not have, and those
    /// that may meet damage.
    fn take_entry(&mut self) -> (Vec<Write>, Vec<Reply>) {
        let (mut bytes, mut count) = (0, 0);
        for queued in &self.queue {
            (bytes, count) = (bytes + queued.reply.cost(), count + 1);
            if bytes >= ENTRY_BYTES {
                break;
            }
        }
        let (mut writes, mut replies) = (Vec::with_capacity(count), Vec::with_capacity(count));
        for pending in self.queue.drain(..count) {
            let may_meet_damage = self.damage.is_some() && !pending.is_prechecked;
            if may_meet_damage || name::check(&self.summary.state.schema, &pending.reply.table_name).is_err() {
                self.to_precheck.push(pending);
            } else {
                writes.push(pending.write);
                replies.push(pending.reply);
            }
        }
        (writes, replies)
    }
}
