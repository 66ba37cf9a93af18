//! Cursors over what is stored: the rows of a range, and the cells of a packed or a wide row. They return dead cells
//! too.

mod arena;
mod gap;
mod packed;
mod rows;
mod wide;

pub use arena::Arena;
pub use packed::PackedCells;
pub use rows::RowCursor;
pub use wide::WideCells;

use crate::value::Version;
use bytes::Bytes;
use rangebase_system::fault::Result;

/// The cells of one row in one family: by qualifier, then newest first. It only moves forwards.
pub trait Cells {
    /// Whether there may be too many to read in one go.
    const UNBOUNDED: bool;

    /// Moves to the first column at or after `qualifier`, and tells whether there is one.
    fn seek(&mut self, qualifier: &[u8]) -> Result<bool>;

    /// Moves to exactly this column, and tells whether it is there.
    fn find(&mut self, qualifier: &[u8]) -> Result<bool> {
        Ok(self.seek(qualifier)? && self.qualifier() == qualifier)
    }

    fn next_column(&mut self) -> Result<bool>;

    /// Moves to the column's next version. It may leave out those newer than `wanted`.
    fn next_version(&mut self, wanted: i64) -> Result<()>;

    fn qualifier(&self) -> &[u8];

    fn stamp(&self) -> u64;

    /// `None` past the column's last version. A column without any is a pause in a long run of tombstones.
    fn version(&self) -> Option<Version<'_>>;

    /// How many cells it has come to or stepped over. A cursor that serves no get or scan need not count.
    fn examined(&self) -> u64 {
        0
    }

    /// The qualifier and value as owned bytes, for a caller that takes most of the row.
    fn share(&mut self, arena: &mut Arena) -> (Bytes, Bytes) {
        (arena.copy(self.qualifier()), arena.copy(self.version().map_or(&[], |version| version.value)))
    }
}
