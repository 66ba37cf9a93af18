//! Support: one promise between two servers, on which the leases of all their regions rest. No I/O.
//!
//! A server stamps its frames with its clock, and each peer echoes the latest stamp with its *epoch*. The echo says
//! that every replica there which has pledged in that epoch withholds its votes until [`WITHHOLD_SUPPORTED`] after the
//! stamp arrived. A replica gets out of its pledge by having its server begin a new epoch.
//! `docs/design/lease.md` has the proof.

use crate::lease::{SupportDeadline, WITHHOLD_SUPPORTED};
use crate::wire::{Frame, Support};
use rangebase_system::{failpoint, simulation};
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

/// What this server promises to each peer, and what each promises to it. The host owns it.
pub(crate) struct Supports {
    boot_id: u64,
    /// No epoch is used twice by one process, also not for a peer that was forgotten in between.
    last_epoch: u64,
    given: HashMap<u64, Given>,
    taken: HashMap<u64, Taken>,
}

struct Given {
    echo: Support,
    /// When the latest stamp arrived.
    stamped_at: Instant,
}

struct Taken {
    /// The peer's process, and its epoch.
    boot_id: u64,
    epoch: u64,
    deadline: Arc<SupportDeadline>,
}

impl Supports {
    pub(crate) fn new(boot_id: u64) -> Self {
        Self { boot_id, last_epoch: 0, given: HashMap::new(), taken: HashMap::new() }
    }

    pub(crate) fn boot_id(&self) -> u64 {
        self.boot_id
    }

    /// Must come before the frame's envelopes are delivered.
    pub(crate) fn note_frame(&mut self, frame: &Frame, arrived_at: Instant) {
        if frame.stamp != 0 {
            let given = self.given.entry(frame.from_node).or_insert_with(|| {
                self.last_epoch += 1;
                Given { echo: Support { epoch: self.last_epoch, ..Support::default() }, stamped_at: arrived_at }
            });
            if frame.boot_id != given.echo.boot_id || frame.stamp > given.echo.stamp {
                (given.echo.boot_id, given.echo.stamp) = (frame.boot_id, frame.stamp);
            }
            given.stamped_at = given.stamped_at.max(arrived_at);
        }
        // Without an echo of our own, the frame's epoch is unknown, and its pledges must not count in an earlier one.
        let Some(Support { epoch, stamp, .. }) = frame.support.filter(|echo| echo.boot_id == self.boot_id) else {
            return drop(self.taken.remove(&frame.from_node));
        };
        let new = || Taken { boot_id: frame.boot_id, epoch, deadline: Arc::default() };
        let taken = self.taken.entry(frame.from_node).or_insert_with(new);
        if taken.boot_id != frame.boot_id || taken.epoch < epoch {
            *taken = new();
        }
        if taken.epoch == epoch {
            taken.deadline.extend(stamp);
        }
    }

    /// For a frame to this peer.
    pub(crate) fn echo_for(&self, node: u64) -> Option<Support> {
        self.given.get(&node).map(|given| given.echo)
    }

    /// Frees a replica that has pledged to this peer in `epoch`. Returns until when it must still withhold its votes.
    pub(crate) fn withdraw(&mut self, node: u64, epoch: u64) -> Option<Instant> {
        let given = self.given.get_mut(&node)?;
        if given.echo.epoch == epoch && !failpoint::hit("bug_support_outlives_pledge") {
            simulation::reached("support withdrawn");
            self.last_epoch += 1;
            given.echo.epoch = self.last_epoch;
        }
        Some(given.stamped_at + WITHHOLD_SUPPORTED)
    }

    /// How long a pledge holds that this peer has just sent. `None` if its epoch is over.
    pub(crate) fn deadline(&self, node: u64, epoch: u64) -> Option<Arc<SupportDeadline>> {
        self.taken.get(&node).filter(|taken| taken.epoch == epoch).map(|taken| taken.deadline.clone())
    }

    /// Whether this peer still extends the deadline.
    pub(crate) fn extends(&self, node: u64, deadline: &Arc<SupportDeadline>) -> bool {
        self.taken.get(&node).is_some_and(|taken| Arc::ptr_eq(&taken.deadline, deadline))
    }

    /// Keeps what was given for as long as a lease can rest on it.
    pub(crate) fn forget(&mut self, node: u64, now: Instant) {
        self.taken.remove(&node);
        self.given.retain(|&other, given| other != node || now < given.stamped_at + WITHHOLD_SUPPORTED);
    }
}
