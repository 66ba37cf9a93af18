//! The memory of one read's result while it is built, and whether it is still wanted.

use crate::calls::{CallPools, Charge, QuotaPermit, StreamQuota, TINY_BYTES};
use rangebase_proto::Result;
use rangebase_storage::{ReadCaller, ReadCounts};
use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::time::Duration;
use tokio_util::sync::CancellationToken;

/// Long enough for the stalled callers before it to be cut off, one after another.
const MEMORY_TIMEOUT: Duration = Duration::from_secs(30);

/// A thread never waits for memory. A read that finds none gives up all that it holds, waits, and starts again.
pub struct ResultMemory {
    charge: RefCell<Option<Charge>>,
    /// Absent for a caller in this process, which takes a result as soon as it is there.
    quota: Option<Arc<StreamQuota>>,
    permit: RefCell<Option<QuotaPermit>>,
    /// What was asked for and refused, or zero.
    lacking: Cell<usize>,
    /// What the latest attempt has read.
    pub counts: Cell<ReadCounts>,
}

impl ResultMemory {
    pub fn new(quota: Option<&Arc<StreamQuota>>) -> Self {
        Self {
            charge: None.into(),
            quota: quota.cloned(),
            permit: None.into(),
            lacking: 0.into(),
            counts: Cell::default(),
        }
    }

    /// What storage asks for memory as the result grows. `gone` tells when the caller has left, and is absent where a
    /// read is too short for that to matter.
    pub fn as_caller<'a>(
        &'a self,
        pools: &'a Arc<CallPools>,
        gone: Option<&'a CancellationToken>,
    ) -> impl ReadCaller + 'a {
        Reader { memory: self, pools, gone }
    }

    pub fn is_set_aside(&self) -> bool {
        self.charge.borrow().is_some()
    }

    /// A value's size is known only once it is read. So while the caller is behind with its results, a read from the
    /// disk waits its turn first, or each of many would read a large value only to drop it.
    pub fn may_begin(&self) -> bool {
        let is_behind = !self.is_set_aside() && self.quota.as_ref().is_some_and(|quota| quota.is_full());
        self.lacking.set(is_behind.into());
        !is_behind
    }

    pub fn needed_bytes(&self) -> usize {
        self.charge.borrow().as_ref().map_or(0, Charge::bytes).max(self.lacking.get())
    }

    pub fn is_too_small(&self) -> bool {
        self.lacking.get() > 0
    }

    /// Waits for enough to get at least twice as far as the last attempt. `held` is as for [`CallPools::charge_later`].
    pub async fn enlarge(self, pools: &Arc<CallPools>, held: usize) -> Result<Self> {
        let had = self.charge.into_inner().map_or(TINY_BYTES, |charge| charge.bytes());
        let bytes = with_headroom(self.lacking.get()).max(2 * had);
        drop(self.permit);
        let permit = match &self.quota {
            Some(quota) => Some(quota.wait_for(bytes).await),
            None => None,
        };
        let charge = pools.charge_later(bytes, held, MEMORY_TIMEOUT).await.ok_or_else(|| pools.refusal())?;
        Ok(Self {
            charge: Some(charge).into(),
            quota: self.quota,
            permit: permit.into(),
            lacking: 0.into(),
            counts: self.counts,
        })
    }

    /// `None` for a tiny result.
    pub fn into_charge(self) -> Option<Charge> {
        Some(self.charge.into_inner()?.with(self.permit.into_inner()))
    }

    fn is_within_quota(&self, bytes: usize) -> bool {
        self.quota.as_ref().is_none_or(|quota| quota.try_cover(&mut self.permit.borrow_mut(), bytes))
    }
}

/// So that not every further cell has to ask.
fn with_headroom(bytes: usize) -> usize {
    bytes + (bytes / 2).min(256 << 10)
}

struct Reader<'a> {
    memory: &'a ResultMemory,
    pools: &'a Arc<CallPools>,
    gone: Option<&'a CancellationToken>,
}

impl ReadCaller for Reader<'_> {
    fn is_waiting(&self) -> bool {
        self.gone.is_none_or(|gone| !gone.is_cancelled())
    }

    fn note_counts(&self, counts: ReadCounts) {
        self.memory.counts.set(counts);
    }

    fn make_room(&self, bytes: usize) -> usize {
        let granted = |charge: &Option<Charge>| charge.as_ref().map_or(TINY_BYTES, Charge::bytes);
        let mut charge = self.memory.charge.borrow_mut();
        if bytes > granted(&charge) && self.memory.is_within_quota(with_headroom(bytes)) {
            match &mut *charge {
                Some(charge) => _ = self.pools.try_grow(charge, with_headroom(bytes)),
                None => *charge = self.pools.try_charge(with_headroom(bytes)),
            }
        }
        if bytes > granted(&charge) {
            self.memory.lacking.set(bytes);
        }
        granted(&charge)
    }
}
