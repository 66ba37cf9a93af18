//! Which turns are *light*: so small, and so sure to need only memory, that any thread may make them.

use super::{Applier, Entry};
use crate::region::mutation_of;
use rangebase_storage::{Batch, LIGHT_EDITS};
use rangebase_system::failpoint;
use rangebase_system::fault::Result;
use std::time::Instant;

/// Together, light turns take well under a millisecond.
const LIGHT_WRITES: usize = 64;
const LIGHT_BYTES: usize = 64 << 10;

impl Applier {
    /// Whether these turns are light, as far as that shows without their rows. Only a leader's are: no caller waits
    /// for a follower, whose turns are gathered instead.
    pub fn look_light(appliers: &[Box<Self>]) -> bool {
        let (mut writes, mut edits, mut bytes, now) = (0, 0, 0, Instant::now());
        let mut is_small = |entry: &Entry| {
            let Some(command) = entry.command().filter(|command| entry.is_own && command.admin.is_none()) else {
                return false;
            };
            (writes, bytes) = (writes + command.writes.len(), bytes + entry.payload_bytes);
            let mut has_room = |write| {
                let Some(mutation) = mutation_of(write) else { return false };
                edits += mutation.edits.len() + mutation.otherwise().len() + mutation.tests().count();
                edits <= LIGHT_EDITS
            };
            writes <= LIGHT_WRITES
                && bytes <= LIGHT_BYTES
                && command.writes.iter().all(&mut has_room)
                && !entry.is_costly()
        };
        let is_plain = |applier: &Self| {
            let machine = &applier.machine;
            machine.is_between_entries()
                && machine.retry_cache.is_quick(applier.retry_cache_memory.as_ref())
                && !applier.is_known_slow(now)
        };
        // These failpoints cut turns short, which light ones never are.
        !["small_steps", "end_turn"].into_iter().any(failpoint::is_armed)
            && appliers.iter().all(|applier| is_plain(applier) && applier.entries.iter().all(&mut is_small))
    }

    /// Takes its rows into the batch, and tells whether they are light too.
    pub(super) fn take_if_light(&self, batch: &mut Batch<'_>) -> Result<bool> {
        batch.take_if_light(&self.machine.table, self.admitted_mutations())
    }
}
