//! Lends appliers to the pool, and takes them back.

use super::{Driver, Halt, Question, Replica};
use crate::apply::{Applier, Entry, Errand};
use crate::region::Summary;
use rangebase_proto::{Error, Result};
use rangebase_replication::{Group, failpoint};
use std::time::{Duration, Instant};

/// A loan takes no further entry past this size, or this number.
const LOAN_BYTES: usize = 512 << 10;
/// The same while the loans of all regions are past their share of memory.
const SMALL_LOAN_BYTES: usize = 4 << 10;
const LOAN_ENTRIES: usize = 256;
/// No caller waits for a follower to apply. So followers with less than this to do have their turns together, this
/// often, which saves most of their hand-overs and batches.
const GATHERED_BYTES: usize = 256 << 10;
const GATHER_PERIOD: Duration = Duration::from_millis(10);

/// What holds for all regions in one round.
#[derive(Clone, Copy)]
struct Round {
    is_held: bool,
    are_followers_due: bool,
}

impl Driver {
    /// Has the region looked at in this round, or the next.
    pub(super) fn wake(&mut self, id: u64) {
        if let Some(replica) = self.replicas.get_mut(&id)
            && !std::mem::replace(&mut replica.is_woken, true)
        {
            self.to_lend.push(id);
        }
    }

    /// Has a worker run it between two of the region's entries. It is dropped if the replica stops applying first.
    pub fn send_errand(&mut self, id: u64, errand: Errand) -> Result<()> {
        self.replica(id)?;
        self.replicas.entry(id).and_modify(|replica| replica.errands.push(errand));
        self.wake(id);
        Ok(())
    }

    pub(super) fn lend_appliers(&mut self, loans: &mut Vec<Box<Applier>>) {
        if self.to_lend.is_empty() && self.gathered.is_empty() {
            return;
        }
        let now = self.host.woke_at();
        let round = Round { is_held: failpoint("hold_apply"), are_followers_due: now >= self.followers_due };
        if round.are_followers_due {
            self.to_lend.append(&mut self.gathered);
        }
        let mut woken = std::mem::take(&mut self.to_lend);
        loans.extend(woken.drain(..).filter_map(|id| self.lend(id, round)));
        let follows = |applier: &Applier| !self.host.group(applier.machine.id()).is_some_and(Group::leads);
        if round.are_followers_due && loans.iter().any(|applier| follows(applier)) {
            self.followers_due = now + GATHER_PERIOD;
        }
        if !self.gathered.is_empty() {
            self.host.wake_by(self.followers_due);
        }
        if self.to_lend.is_empty() {
            self.to_lend = woken;
        }
        if !loans.is_empty() {
            self.pool.lend(loans);
        }
    }

    fn lend(&mut self, id: u64, round: Round) -> Option<Box<Applier>> {
        let replica = self.replicas.get_mut(&id)?;
        replica.is_woken = false;
        if !replica.applies() || replica.summary.is_installing {
            replica.give_up_work(&mut self.to_propose);
            return None;
        }
        let (group, defers_writes) = (self.host.group(id)?, replica.defers_writes());
        let applier = replica.applier.as_mut().filter(|_| !self.questions.has_recalled(id))?;
        applier.errands.append(&mut replica.errands);
        applier.to_screen.append(&mut replica.to_screen);
        applier.defers_writes = defers_writes;
        let has_errands = applier.has_errands() && applier.machine.is_between_entries();

        let next = group.committed_after(applier.machine.progress.index).next();
        let mut has_turn = applier.machine.unfinished.is_some() || next.is_some();
        // A new leader must not wait to open its term, and a change writes no cell.
        let own_change = replica.proposed.front().map(|proposed| &proposed.entry).filter(|entry| entry.is_change());
        let is_free = next.is_some_and(|next| {
            next.payload_bytes == 0 || own_change.is_some_and(|own| own.position == next.position())
        }) || applier.next_change().is_some();
        if has_turn && (round.is_held || !(is_free || self.throttle.allows(replica.summary.table_id()))) {
            (has_turn, replica.is_woken) = (false, true);
            self.postponed.push(id);
        } else if let Some(what) = applier.next_unknown() {
            let halt = Halt::UnknownEntry(what.to_owned());
            self.halt(id, halt);
            return None;
        } else if applier.next_change().is_some() {
            has_turn = false;
            if !std::mem::replace(&mut replica.awaits_change, true) {
                let needs = move |driver: &Self| driver.regions_of_change(id);
                self.questions.push(Question::needing(needs, Box::new(move |driver| driver.apply_change(id))));
            }
        }
        // The leaders of a throttled table would spend its credit meanwhile.
        let can_wait = !(group.leads() || has_errands || self.throttle.limits(replica.summary.table_id()))
            && applier.entries.is_empty()
            && applier.machine.is_between_entries();
        if has_turn && can_wait && !round.are_followers_due && group.backlog().1 < GATHERED_BYTES {
            replica.is_woken = true;
            self.gathered.push(id);
            return None;
        }
        if has_turn && applier.entries.is_empty() {
            let has_room = self.lent_bytes < self.node.config.memory().apply as usize / 4;
            replica.take_entries(group, has_room);
        }
        let applier = replica.applier.take_if(|_| has_turn || has_errands)?;
        replica.lent_bytes = applier.entries.iter().map(|entry| entry.payload_bytes).sum();
        self.lent_bytes += replica.lent_bytes;
        // An advance, or all of a table's regions would begin their turns on the same credit.
        self.throttle.spend(replica.summary.table_id(), replica.lent_bytes as f64);
        Some(applier)
    }

    pub(super) fn end_turn(&mut self, mut applier: Box<Applier>) {
        let (id, report) = (applier.machine.id(), std::mem::take(&mut applier.report));
        let replica = self.replicas.get_mut(&id).expect("a replica stays while its applier is lent");
        let advance = std::mem::take(&mut replica.lent_bytes);
        self.lent_bytes -= advance;
        self.throttle.spend(replica.summary.table_id(), report.batch_bytes as f64 - advance as f64);
        replica.own_entries_lent = applier.entries.iter().filter(|entry| entry.is_own).count();
        replica.summary.receipt_bytes = applier.machine.receipts.bytes();
        // Readers see none of what went into the store with an unfinished mutation.
        if applier.machine.unfinished.is_none() {
            replica.summary.progress = applier.machine.progress;
            self.host.applied(id, replica.summary.progress.index);
        }
        // After a failed step the next turn defers the rest.
        let has_deferred = applier.defers_writes && !applier.has_failed_step;
        replica.applier = Some(applier);
        replica.accept_screened(report.screened);
        replica.note_queue(&mut self.to_propose);
        if report.has_written {
            replica.written_at = Instant::now();
        }
        if report.opens_a_term {
            self.node.news.notify_one();
        }
        if let Some(((checksum_id, snapshot), view)) = report.checksum.zip(replica.view().ok()) {
            let now = replica.summary.progress.time_ms;
            tokio::spawn(crate::checksum::compute(self.node.clone(), view, checksum_id, snapshot, now));
        }
        report.waiters.into_iter().for_each(|(waiter, outcome)| drop(waiter.send(outcome)));
        report.damage.into_iter().for_each(|damage| self.meet_damage(id, damage, has_deferred));
        self.questions.note_return(id);
        self.wake(id);
    }

    /// For an applier that a question has taken, changed and stored.
    pub(super) fn take_changed(&mut self, mut applier: Box<Applier>) {
        let id = applier.machine.id();
        let replica = self.replicas.get_mut(&id).expect("a replica stays while its change is stored");
        applier.publish();
        replica.summary = Summary::of(&applier.machine);
        replica.own_entries_lent = applier.entries.iter().filter(|entry| entry.is_own).count();
        replica.applier = Some(applier);
        replica.note_queue(&mut self.to_propose);
        self.wake(id);
    }

    /// The replica's next entries cannot be applied. A sole voter tries once more, deferring what it cannot read.
    fn meet_damage(&mut self, id: u64, damage: Error, has_deferred: bool) {
        self.note_damage(id, damage);
        if has_deferred || !self.replicas[&id].defers_writes() {
            self.halt(id, Halt::Unreadable);
        }
    }

    pub(super) fn publish_gauges(&self) {
        let backlogs = self.replicas.keys().filter_map(|&id| self.host.group(id)).map(Group::backlog);
        let (entries, bytes) = backlogs.fold((0, 0), |sum, backlog| (sum.0 + backlog.0, sum.1 + backlog.1));
        metrics::gauge!("rangebase_apply_backlog_entries").set(entries as f64);
        metrics::gauge!("rangebase_apply_backlog_bytes").set(bytes as f64);
        metrics::gauge!("rangebase_throttled_tables").set(self.throttle.limited_tables() as f64);
        metrics::gauge!("rangebase_memory_bytes", "use" => "replication").set(self.host.memory() as f64);
        metrics::gauge!("rangebase_memory_bytes", "use" => "receipts").set(self.node.receipt_memory.used() as f64);
        metrics::gauge!("rangebase_memory_bytes", "use" => "apply")
            .set((self.lent_bytes + self.pool.batch_bytes()) as f64);
    }
}

impl Replica {
    /// Without room it takes few, and a large one goes without its payload, which is read from the log in its turn.
    fn take_entries(&mut self, group: &Group, has_room: bool) {
        let applier = self.applier.as_mut().expect("the applier is here");
        let mut bytes = 0;
        for committed in group.committed_after(applier.machine.progress.index).take(LOAN_ENTRIES) {
            bytes += committed.payload_bytes;
            if bytes > (if has_room { LOAN_BYTES } else { SMALL_LOAN_BYTES }) && !applier.entries.is_empty() {
                break;
            }
            let own = self.proposed.pop_front_if(|proposed| proposed.entry.position.index <= committed.index);
            let own = own.map(|proposed| proposed.entry).filter(|own| own.position == committed.position());
            self.own_entries_lent += usize::from(own.is_some());
            let mut entry = own.unwrap_or_else(|| Entry::logged(committed));
            if !has_room {
                entry.unload();
            }
            applier.entries.push_back(entry);
        }
        applier.is_fetched = false;
    }

    /// For a replica that applies nothing. The callers of what it has committed are told that the outcome is unknown.
    pub(super) fn give_up_work(&mut self, to_propose: &mut Vec<u64>) {
        self.proposed.clear();
        self.errands.clear();
        if let Some(applier) = &mut self.applier {
            applier.forget_entries();
            applier.errands.clear();
            self.own_entries_lent = 0;
        }
        let waiting = self.take_queue();
        self.queue.extend(waiting.into_iter().map(Into::into));
        self.note_queue(to_propose);
    }
}
