//! Shares a server's memory for receipts among its regions.

use super::Receipts;
use rangebase_proto::Result;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Once half of the limit is in use, a region keeps no more than this part of it.
const FAIR_SHARE: usize = 64;
/// What a client's floor takes. Floors stay in memory.
const FLOOR_MEMORY: usize = 48;
/// A region's receipts of this weight or less are kept whole if there is room, which spares each write a lookup.
const SMALL_BYTES: usize = 4 << 10;

pub struct ReceiptMemory {
    limit: usize,
    used: AtomicUsize,
}

/// One region's part, until it is dropped.
pub struct ReceiptCharge {
    memory: Arc<ReceiptMemory>,
    bytes: usize,
}

impl ReceiptMemory {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, used: 0.into() })
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    pub fn charge(self: &Arc<Self>) -> ReceiptCharge {
        ReceiptCharge { memory: self.clone(), bytes: 0 }
    }
}

impl ReceiptCharge {
    /// Comes after a commit. It may read the store.
    pub fn fit(&mut self, receipts: &mut Receipts) -> Result<()> {
        let (limit, own) = (self.memory.limit, receipts.chunks.memory());
        let used = self.memory.used() - self.bytes + own;
        if used > limit || (used > limit / 2 && own > limit / FAIR_SHARE) {
            receipts.chunks.evict();
        } else if used < limit / 2 && receipts.bytes <= SMALL_BYTES && !receipts.chunks.is_whole() {
            receipts.chunks.load_whole()?;
        }
        let bytes = receipts.chunks.memory() + receipts.floors.len() * FLOOR_MEMORY;
        if bytes != self.bytes {
            self.memory.used.fetch_add(bytes.wrapping_sub(std::mem::replace(&mut self.bytes, bytes)), Relaxed);
        }
        Ok(())
    }
}

impl Drop for ReceiptCharge {
    fn drop(&mut self) {
        self.memory.used.fetch_sub(self.bytes, Relaxed);
    }
}
