//! What one step of a mutation may read and remove. It differs between replicas, so it never changes an outcome.

/// Of one column's stored versions, a batch lists about so many in memory. A longer history is streamed, and a longer
/// run of removed versions becomes one range tombstone.
pub const LISTED_VERSIONS: usize = 1024;

/// Looking at a cell counts as at least so many bytes.
pub const CELL_BYTES: usize = 256;
/// However large a step may be in bytes, it looks at about so many cells at most.
const STEP_CELLS: usize = 8192;

/// Where the removal of a column's versions goes on in the next step.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct PurgeCursor {
    /// The next version to look at is at or below this.
    #[prost(int64, tag = "1")]
    pub timestamp: i64,
    /// The column's dead tail, which could not be found anew once the versions above it have begun to go.
    #[prost(sint64, tag = "2")]
    pub tail: i64,
}

/// The bytes that one step has read or removed, against its limit.
pub struct StepBudget {
    limit: usize,
    cell_bytes: usize,
    spent: usize,
    /// Reading that counts only when the mutation leaves the column. A pause would lose what it found.
    deferred: usize,
    pub listed_versions: usize,
    /// Set by an edit that pauses, and taken by the same edit when it goes on.
    pub cursor: Option<PurgeCursor>,
}

impl StepBudget {
    /// A `limit` of `usize::MAX` is never spent.
    pub fn new(limit: usize, listed_versions: usize) -> Self {
        let cell_bytes = if limit == usize::MAX { 0 } else { CELL_BYTES.max(limit / STEP_CELLS) };
        Self { limit, cell_bytes, spent: 0, deferred: 0, listed_versions, cursor: None }
    }

    pub fn unlimited() -> Self {
        Self::new(usize::MAX, LISTED_VERSIONS)
    }

    /// Counts one cell of so many bytes.
    pub fn spend(&mut self, bytes: usize) {
        self.spent = self.spent.saturating_add(self.cell_bytes + bytes);
    }

    pub fn spend_later(&mut self, bytes: usize) {
        self.deferred = self.deferred.saturating_add(self.cell_bytes + bytes);
    }

    /// Crossing a tombstone costs a fraction of reading a cell.
    pub fn spend_on_tombstones(&mut self, count: u64) {
        self.spent = self.spent.saturating_add((count as usize).saturating_mul(self.cell_bytes / 4));
    }

    pub fn leave_column(&mut self) {
        self.spent = self.spent.saturating_add(std::mem::take(&mut self.deferred));
    }

    pub fn is_spent(&self) -> bool {
        self.spent >= self.limit
    }

    /// Whether a step that has built so much must end.
    pub fn is_filled_by(&self, built_bytes: usize) -> bool {
        built_bytes >= self.limit
    }
}
