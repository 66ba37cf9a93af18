//! Shares a server's memory for retry caches among its regions.

use super::RetryCache;
use rangebase_system::fault::Result;
use rangebase_system::memory::Reservation;

/// Once half of the limit is in use, a region keeps no more than this part of it.
const FAIR_SHARE: usize = 64;
/// What a client's floor takes. Floors stay in memory.
const FLOOR_MEMORY: usize = 48;
/// A cache of this weight or less is kept whole if there is room, which spares each write a lookup.
const SMALL_BYTES: usize = 4 << 10;
const QUICKLY_FREED_BYTES: usize = 256 << 10;

impl RetryCache {
    /// Whether a few more writes, and the [`Self::fit`] after them, neither read the store nor free many chunks.
    pub fn is_quick(&self, held: Option<&Reservation>) -> bool {
        let has_room = |held: &Reservation| held.budget().used() < held.budget().limit() / 5 * 2;
        self.chunks.is_whole() && (self.chunks.memory() <= QUICKLY_FREED_BYTES || held.is_some_and(has_room))
    }

    /// Evicts or loads chunks to suit the server's budget, of which `held` is this cache's part. Call it after a
    /// commit.
    pub fn fit(&mut self, held: &mut Reservation) -> Result<()> {
        let (limit, own) = (held.budget().limit(), self.chunks.memory());
        let used = held.budget().used() - held.bytes() + own;
        if used > limit || (used > limit / 2 && own > limit / FAIR_SHARE) {
            self.chunks.evict();
        } else if used < limit / 2 && self.bytes <= SMALL_BYTES && !self.chunks.is_whole() {
            self.chunks.load_whole()?;
        }
        held.resize(self.chunks.memory() + self.floors.len() * FLOOR_MEMORY);
        Ok(())
    }
}
