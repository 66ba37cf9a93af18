//! A region's state machine with the work that it has in hand. Whoever holds it may block.

use super::entry::{Body, Entry, Waiter};
use crate::data::answer_if_misnamed;
use crate::directory::{Live, View};
use crate::driver::Submission;
use crate::node::Node;
use crate::region::{Machine, NEVER, Outcome, ReceiptCharge};
use crate::wire::command::Task;
use crate::wire::{Change, RegionState};
use rangebase_proto::{Error, Position, Result, response};
use rangebase_replication::failpoint;
use rangebase_storage::{Batch, Snapshot, Store};
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

/// Runs on a worker, at a moment when the store holds whole entries only.
pub type Errand = Box<dyn FnOnce(&mut Applier, &Node) + Send>;

pub struct Applier {
    pub machine: Machine,
    pub live: Arc<Live>,
    /// Committed, in the order of the log.
    pub entries: VecDeque<Entry>,
    pub errands: Vec<Errand>,
    /// Writes that the driver cannot judge without the state machine or the disk. They are not logged yet.
    pub to_screen: Vec<Submission>,
    /// It is damaged, and no other voter could do without it.
    pub defers_writes: bool,
    /// The rows of `entries` have been read from the disk.
    pub is_fetched: bool,
    pub report: Report,
    /// From its first turn on.
    receipt_charge: Option<ReceiptCharge>,
    /// Its last turn with writes held much for each, or a fetch has met a large cell since.
    pub(super) has_large_cells: bool,
    /// Its turns take the slow lane until then.
    pub(super) slow_until: Option<Instant>,
    /// The last step of its unfinished mutation met damage.
    pub has_failed_step: bool,
    /// How many of `entries` are applied. They stay until readers can see them, and then are answered.
    pub(super) done: usize,
    /// For the callers who wait, each with the place of its entry and of its write.
    pub(super) outcomes: Vec<(usize, usize, Outcome)>,
}

/// What the driver must learn of a turn.
#[derive(Default)]
pub struct Report {
    /// The turn was taken back, as it needs cells that cannot be read.
    pub damage: Option<Error>,
    /// The id of a checksum, and the cells at its place in the log.
    pub checksum: Option<(u64, Snapshot)>,
    /// Told only once the driver knows what was applied, as they go on to ask it.
    pub waiters: Vec<(Waiter, Result<()>)>,
    /// What has passed of `to_screen`.
    pub screened: Vec<Submission>,
    pub batch_bytes: usize,
    pub has_written: bool,
    pub opens_a_term: bool,
}

impl Applier {
    pub fn new(machine: Machine, live: Arc<Live>) -> Box<Self> {
        Box::new(Self {
            machine,
            live,
            entries: VecDeque::new(),
            errands: Vec::new(),
            to_screen: Vec::new(),
            defers_writes: false,
            is_fetched: false,
            report: Report::default(),
            receipt_charge: None,
            has_large_cells: false,
            slow_until: None,
            has_failed_step: false,
            done: 0,
            outcomes: Vec::new(),
        })
    }

    /// Drops its entries, and with them their callers. The log still has those that are not applied.
    pub fn forget_entries(&mut self) {
        self.entries.clear();
        self.outcomes.clear();
        self.done = 0;
    }

    fn next_entry(&self) -> Option<&Entry> {
        self.entries.front().filter(|_| self.machine.unfinished.is_none())
    }

    /// If the next entry changes the region itself, which is the driver's job: that change, and the state after it.
    pub fn next_change(&self) -> Option<(&Change, RegionState)> {
        let command = self.next_entry()?.command()?;
        let Some(Task::Change(change)) = &command.task else { return None };
        Some((change, self.machine.state.after(change, self.machine.time_at(command.time_ms)).ok()?))
    }

    /// Enters the entry of [`Self::next_change`], and returns who waits for it.
    pub fn enter_change(&mut self, batch: &mut Batch<'_>) -> Result<Option<Waiter>> {
        let entry = self.entries.pop_front().expect("a change is next");
        self.machine.advance_time(entry.command().expect("it was decoded").time_ms)?;
        self.machine.finish_entry(batch, entry.position);
        Ok(entry.waiter)
    }

    /// If the next entry is from a later release: what is unknown about it.
    pub fn next_unknown(&self) -> Option<&str> {
        if let Body::Unknown(what) = &self.next_entry()?.body { Some(what) } else { None }
    }

    /// The replica as readers see it. It cannot change while this is lent.
    pub fn view(&self, node: &Node) -> Result<Arc<View>> {
        let region = &self.machine.state.region;
        let view = node.directory.find(region.table_id, Position::At(&region.range().start));
        let own = view.filter(|view| Arc::ptr_eq(&view.live, &self.live));
        own.ok_or_else(|| Error::unavailable(format!("region {} does not serve", region.id)))
    }

    /// Comes before a commit, so that no reader judges new cells by an earlier time or misses a deferred write.
    pub(super) fn publish_before_commit(&self, store: &Store) {
        self.live.time_ms.store(self.machine.progress.time_ms, SeqCst);
        if !self.machine.damage.deferred.is_empty() {
            self.publish_deferred();
        }
        if self.machine.unfinished.is_some() && !self.live.pin.is_set() {
            self.live.pin.set(Some(store.snapshot()));
        }
    }

    fn publish_deferred(&self) {
        *self.live.deferred_rows.write() = self.machine.deferred_rows().collect();
    }

    /// Comes after a commit, so that a sweep either sees the new cells or is followed by another.
    fn publish_after_commit(&mut self) {
        self.live.pin.lift();
        self.live.next_expiry.fetch_min(std::mem::replace(&mut self.machine.next_expiry, NEVER), SeqCst);
        self.live.applied_time_ms.fetch_max(self.machine.progress.time_ms, SeqCst);
    }

    /// For a state machine that is all stored, and has changed outside a turn.
    pub fn publish(&mut self) {
        self.live.time_ms.store(self.machine.progress.time_ms, SeqCst);
        self.publish_deferred();
        match self.machine.unfinished {
            None => self.publish_after_commit(),
            Some(_) if self.machine.installing.is_some() || !self.live.pin.is_set() => self.live.pin.set(None),
            Some(_) => {}
        }
    }

    /// Follows each commit. While a mutation is unfinished readers see nothing of that, and so nobody is answered.
    pub(super) fn settle(&mut self, store: &Store) {
        if self.machine.unfinished.is_some() {
            return;
        }
        self.publish_after_commit();
        if self.outcomes.is_empty() || !failpoint("lose_write_reply") {
            for (entry, write, outcome) in self.outcomes.drain(..) {
                self.entries[entry].replies[write]
                    .send(outcome.map_or_else(response::Kind::Error, response::Kind::Write));
            }
        }
        self.outcomes.clear();
        for mut entry in self.entries.drain(..std::mem::take(&mut self.done)) {
            self.report.opens_a_term |= entry.payload_bytes == 0;
            self.report.waiters.extend(entry.waiter.take().map(|waiter| (waiter, Ok(()))));
            // A turn ends at a checksum.
            if let Some(Task::Checksum(id)) = entry.command().and_then(|command| command.task.as_ref()) {
                self.report.checksum = Some((*id, store.snapshot()));
            }
        }
    }

    /// Comes last in a turn. Frees the memory that it should not keep while it waits.
    pub(super) fn trim(&mut self, node: &Node) -> Result<()> {
        self.entries.iter_mut().for_each(Entry::unload);
        self.receipt_charge.get_or_insert_with(|| node.receipt_memory.charge()).fit(&mut self.machine.receipts)
    }

    /// Whether something waits for the entry in hand to end.
    pub fn has_errands(&self) -> bool {
        !self.errands.is_empty() || !self.to_screen.is_empty()
    }

    pub(super) fn run_errands(&mut self, node: &Node) -> Result<()> {
        assert!(self.machine.is_between_entries());
        std::mem::take(&mut self.errands).into_iter().for_each(|errand| errand(self, node));
        for mut submission in std::mem::take(&mut self.to_screen) {
            match self.screen(node, &submission)? {
                Some(outcome) => {
                    submission.reply.send(outcome.map_or_else(response::Kind::Error, response::Kind::Write))
                }
                None => self.report.screened.push(submission),
            }
        }
        Ok(())
    }

    /// The answer to a write that must not be logged. One that came by a former name must learn of the rename, and not
    /// of this table's damage.
    fn screen(&mut self, node: &Node, Submission { write, reply, .. }: &Submission) -> Result<Option<Outcome>> {
        if let Some(outcome) = answer_if_misnamed(&mut self.machine, write, reply.table_name())? {
            return Ok(Some(outcome));
        }
        Ok(self.machine.obstacle(&node.store, write, node.level.in_force())?.map(|(_, cause)| Err(cause)))
    }
}
