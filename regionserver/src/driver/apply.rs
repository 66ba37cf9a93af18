//! Applies committed entries. The writes of all regions in a round share one batch of the store.

use super::Driver;
use super::replica::{Families, Held, Replica, Waiter};
use crate::data::Reply;
use crate::region::{Outcome, damaged};
use crate::wire::Command;
use crate::wire::command::Task;
use prost::Message;
use rangebase_proto::{Result, response};
use rangebase_replication::{LogEntry, LogPosition, failpoint};
use rangebase_storage::Batch;
use std::time::Instant;

/// After so many bytes of entries, Raft gets its turn.
const ROUND_BYTES: usize = 4 << 20;
/// Unless the backlog is this large: a replica that applies slowly must slow its leader down.
const BACKLOG_BYTES: usize = 32 << 20;

/// What callers are told once the batch is committed.
#[derive(Default)]
struct Round {
    bytes: usize,
    replies: Vec<Reply>,
    outcomes: Vec<Outcome>,
    waiters: Vec<Waiter>,
    opens_a_term: bool,
}

impl Driver {
    /// Has the region's backlog looked at in the next round.
    pub(super) fn wake(&mut self, id: u64) {
        if let Some(replica) = self.replicas.get_mut(&id)
            && (replica.held.is_some() || !replica.backlog.is_empty())
            && !std::mem::replace(&mut replica.awaits_apply, true)
        {
            self.to_apply.push_back(id);
        }
    }

    /// Returns whether more is ready to be applied.
    pub(super) fn apply_committed(&mut self) -> Result<bool> {
        if self.to_apply.is_empty() || failpoint("hold_apply") {
            return Ok(false);
        }
        loop {
            self.apply_round()?;
            let backlogs = self.to_apply.iter().filter_map(|id| self.replicas.get(id)).flat_map(|one| &one.backlog);
            if backlogs.map(|entry| entry.payload.len()).sum::<usize>() <= BACKLOG_BYTES {
                return Ok(!self.to_apply.is_empty());
            }
        }
    }

    fn apply_round(&mut self) -> Result<()> {
        let node = self.node.clone();
        let (mut batch, mut round, mut regions) = (node.store.batch(), Round::default(), Vec::new());
        while round.bytes < ROUND_BYTES
            && let Some(id) = self.to_apply.pop_front()
        {
            let Some(replica) = self.replicas.get_mut(&id).filter(|replica| replica.awaits_apply) else { continue };
            replica.awaits_apply = false;
            while replica.held.is_none()
                && round.bytes < ROUND_BYTES
                && let Some(entry) = replica.backlog.pop_front()
            {
                replica.apply(entry, &mut batch, &mut round)?;
            }
            replica.machine.save_progress(&mut batch);
            replica.publish_time();
            regions.push(id);
        }
        batch.commit()?;
        if round.opens_a_term {
            node.news.notify_one();
        }
        round.answer();
        for id in regions {
            let Some(replica) = self.replicas.get_mut(&id) else { continue };
            replica.publish_expiry();
            self.host.applied(id, replica.machine.applied().index);
            if self.apply_held(id)? {
                self.wake(id);
            }
        }
        Ok(())
    }
}

impl Replica {
    fn apply(&mut self, entry: LogEntry, batch: &mut Batch<'_>, round: &mut Round) -> Result<()> {
        let position = LogPosition { index: entry.index, term: entry.term };
        round.bytes += entry.payload.len();
        let own = self.proposed.pop_front_if(|proposed| proposed.position.index <= position.index);
        let (command, mut replies, waiter) = match own.filter(|proposed| proposed.position == position) {
            Some(own) => (own.command, own.replies, own.waiter),
            None if entry.payload.is_empty() => {
                round.opens_a_term = true;
                (Command::default(), Vec::new(), None)
            }
            None => (Command::decode(entry.payload).map_err(|_| damaged("log entry"))?, Vec::new(), None),
        };
        let Command { time_ms, writes, task } = command;
        if let Some(task @ (Task::Change(_) | Task::Checksum(_))) = task {
            self.held = Some(Held { position, time_ms, task, waiter, families: Families::Missing });
            return Ok(());
        }
        self.machine.enter(position, time_ms);
        if !writes.is_empty() {
            let is_awaited = !replies.is_empty();
            self.machine
                .apply_writes(batch, &writes, |outcome| round.outcomes.extend(is_awaited.then_some(outcome)))?;
            round.replies.append(&mut replies);
            self.written_at = Instant::now();
        }
        match task.filter(|_| !self.machine.state.frozen) {
            Some(Task::Sweep(places)) => self.machine.sweep(batch, &places)?,
            Some(Task::Measurement(measurement)) => self.machine.correct_size(measurement),
            Some(Task::ForgetReceipts(_)) => self.machine.receipts.pass_window(),
            Some(Task::Change(_) | Task::Checksum(_)) | None => {}
        }
        round.waiters.extend(waiter);
        Ok(())
    }
}

impl Round {
    fn answer(self) {
        if self.replies.is_empty() || !failpoint("lose_write_reply") {
            for (mut reply, outcome) in self.replies.into_iter().zip(self.outcomes) {
                reply.send(outcome.map_or_else(response::Kind::Error, response::Kind::Write));
            }
        }
        for waiter in self.waiters {
            let _ = waiter.send(Ok(()));
        }
    }
}
