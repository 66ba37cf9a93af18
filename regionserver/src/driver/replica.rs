//! What the driver keeps of one replica.

use super::propose::Queued;
use super::{Halt, Submission};
use crate::apply::{Applier, Entry, Errand};
use crate::directory::{Directory, Live, View};
use crate::node::Node;
use crate::region::{Machine, NEVER, Summary, waits_for_a_write};
use crate::traffic::Rates;
use bytes::Bytes;
use rangebase_proto::{Error, Result};
use rangebase_storage::Table;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::sync::OwnedRwLockReadGuard;
use tokio::task::JoinHandle;

/// A caller waits this long for the turn of its proposal to begin.
const PATIENCE: Duration = Duration::from_secs(5);

pub struct Replica {
    pub summary: Summary,
    /// `None` while another thread has it.
    pub(super) applier: Option<Box<Applier>>,
    pub live: Arc<Live>,
    /// `None` until the replica is started.
    view: Option<Arc<View>>,
    /// Writes that wait for an entry.
    pub(super) queue: VecDeque<Queued>,
    pub(super) proposed: VecDeque<Proposed>,
    /// Proposals that have gone on to the applier.
    pub(super) own_entries_lent: usize,
    pub(super) lent_bytes: usize,
    /// These two wait for the applier's next turn.
    pub(super) errands: Vec<Errand>,
    pub(super) to_screen: Vec<Submission>,
    /// Whether it is in the driver's lists: `to_propose`; `to_lend`, `postponed` or `gathered`; the questions.
    pub(super) awaits_proposal: bool,
    pub(super) is_woken: bool,
    pub(super) awaits_change: bool,
    pub(super) families: Families,
    pub(super) rates: Rates,
    pub(super) learners_in_step: usize,
    pub(super) coordinator: Option<JoinHandle<()>>,
    /// Members whose servers say that they were destroyed.
    pub lost: Vec<u64>,
    pub sizing: Option<Sizing>,
    pub written_at: Instant,
    /// Why some of its cells could not be read.
    pub damage: Option<Error>,
    pub halt: Option<Halt>,
    /// An operator has accepted the loss of those cells.
    pub may_lose_rows: bool,
}

pub(super) struct Proposed {
    pub entry: Entry,
    pub at: Instant,
}

/// The column families for the schema of the next entry. Creating one is slow, so no other change waits for that.
#[derive(Default)]
pub(super) enum Families {
    #[default]
    Missing,
    /// For this version of the schema.
    Coming(u64),
    Ready(Table, OwnedRwLockReadGuard<()>),
}

/// The latest survey of the region's present range.
pub struct Sizing {
    pub bytes: u64,
    pub middle: Option<Bytes>,
    pub at: Instant,
    pub took: Duration,
}

impl Replica {
    pub(super) fn new(machine: Machine) -> Self {
        let damage = machine.deferred_rows().next().map(|row| waits_for_a_write(&machine.state.schema.row_key(&row)));
        let (summary, live) = (Summary::of(&machine), Arc::new(Live { next_expiry: NEVER.into(), ..Live::default() }));
        let mut applier = Applier::new(machine, live.clone());
        applier.publish();
        Self {
            damage,
            halt: None,
            may_lose_rows: false,
            summary,
            applier: Some(applier),
            live,
            view: None,
            queue: VecDeque::new(),
            proposed: VecDeque::new(),
            own_entries_lent: 0,
            lent_bytes: 0,
            errands: Vec::new(),
            to_screen: Vec::new(),
            awaits_proposal: false,
            is_woken: false,
            awaits_change: false,
            families: Families::Missing,
            rates: Rates::default(),
            learners_in_step: 0,
            coordinator: None,
            lost: Vec::new(),
            sizing: None,
            written_at: Instant::now(),
        }
    }

    pub fn view(&self) -> Result<Arc<View>> {
        self.view.clone().ok_or_else(|| Error::unavailable(format!("region {} is starting", self.summary.id())))
    }

    /// For a question that needs this region.
    pub(super) fn take_applier(&mut self) -> Box<Applier> {
        let mut applier = self.applier.take().expect("a question runs when the appliers that it needs are back");
        self.to_screen.append(&mut applier.to_screen);
        applier
    }

    pub(super) fn publish(&mut self, directory: &Directory) {
        if !self.summary.is_emptied && !self.summary.is_installing {
            self.view = Some(directory.publish(&self.summary.state, &self.summary.table, &self.live));
        }
    }

    /// Must come before anything disturbs its cells.
    pub(super) fn withdraw(&mut self, directory: &Directory) {
        if self.view.take().is_some() {
            directory.withdraw(&self.summary.state.region);
        }
    }

    pub(super) fn refusal(&self, node: &Node) -> Error {
        node.addresses.not_leader(&self.summary.state.region, *self.live.leadership.borrow())
    }

    /// The writes stay charged, as the log still holds them.
    pub(super) fn give_up_on_overdue(&mut self, now: Instant) {
        for proposed in self.proposed.iter_mut().take_while(|proposed| now > proposed.at + PATIENCE) {
            proposed.entry.waiter = None;
            for reply in &mut proposed.entry.replies {
                reply.refuse(Error::unavailable(format!("region {} is slow to commit", self.summary.id())));
            }
        }
    }

    /// No write was applied for so long, and none is on its way.
    pub fn is_idle_for(&self, time: Duration) -> bool {
        self.proposed.is_empty() && self.own_entries_lent == 0 && self.written_at.elapsed() > time
    }

    pub fn is_oversized(&self) -> bool {
        self.summary.bytes() > self.summary.state.schema.split_bytes
    }

    /// The survey, unless the region has outgrown it.
    pub fn recent_sizing(&self) -> Option<&Sizing> {
        self.sizing.as_ref().filter(|sizing| sizing.bytes >= self.summary.bytes() / 4 * 3)
    }
}
