//! Atomic changes to one row.

use crate::time::{millis, time_range};
use crate::{Cell, Comparison, Durability, Error, Filter, IntoBytes, Result};
use bytes::Bytes;
use rangebase_proto::column_check::Test;
use rangebase_proto::edit::Kind;
use rangebase_proto::{self as wire, ColumnCheck, Edit, condition, limits, validate};
use std::ops::RangeBounds;
use std::time::Duration;

/// Edits to one row, which take effect in order, together and once, or not at all. With no edit it changes nothing.
///
/// A delete removes only what was written before it.
///
/// ```
/// use rangebase_client::{Condition, Mutation};
///
/// let ship = Mutation::new("order/42")
///     .put("info", "state", "shipped")
///     .increment("stats", "updates", 1)
///     .delete_column("info", "hold")
///     .only_if(Condition::equals("info", "state", "paid"));
/// ```
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Mutation {
    pub(crate) wire: wire::Mutation,
    pub(crate) durability: Option<Durability>,
    ttl_ms: Option<u64>,
    /// On the wire, an empty family would widen one kind of delete to the whole row.
    names_empty_family: bool,
}

impl Mutation {
    /// Starts on a change to `row`.
    pub fn new(row: impl IntoBytes) -> Self {
        let wire = wire::Mutation { row: row.into_bytes(), ..wire::Mutation::default() };
        Self { wire, durability: None, ttl_ms: None, names_empty_family: false }
    }

    /// The row key.
    pub fn row(&self) -> &[u8] {
        &self.wire.row
    }

    /// Writes a cell, stamped with the server's time.
    pub fn put(self, family: impl IntoBytes, qualifier: impl IntoBytes, value: impl IntoBytes) -> Self {
        self.write(Edit { value: value.into_bytes(), ..edit(Kind::Put, family, qualifier) })
    }

    /// Writes the version at `timestamp`, in place of any that is there.
    pub fn put_at(
        self,
        family: impl IntoBytes,
        qualifier: impl IntoBytes,
        timestamp: i64,
        value: impl IntoBytes,
    ) -> Self {
        self.write(Edit { value: value.into_bytes(), timestamp: Some(timestamp), ..edit(Kind::Put, family, qualifier) })
    }

    /// Writes a number in the form that [`increment`](Self::increment) needs: 8 bytes, big-endian.
    pub fn set_counter(self, family: impl IntoBytes, qualifier: impl IntoBytes, value: i64) -> Self {
        self.put(family, qualifier, value.to_be_bytes())
    }

    /// Adds to a counter, wrapping on overflow. A missing cell counts as 0.
    pub fn increment(self, family: impl IntoBytes, qualifier: impl IntoBytes, amount: i64) -> Self {
        self.write(Edit { amount, ..edit(Kind::Increment, family, qualifier) })
    }

    /// Adds bytes to the end of a value. A missing cell counts as empty.
    pub fn append(self, family: impl IntoBytes, qualifier: impl IntoBytes, suffix: impl IntoBytes) -> Self {
        self.write(Edit { value: suffix.into_bytes(), ..edit(Kind::Append, family, qualifier) })
    }

    /// Deletes every cell.
    pub fn delete_row(self) -> Self {
        self.delete(edit(Kind::DeleteRow, "", ""), None)
    }

    /// Deletes the row's versions at or below `timestamp`.
    pub fn delete_row_up_to(self, timestamp: i64) -> Self {
        self.delete(edit(Kind::DeleteRow, "", ""), Some(timestamp.min(limits::TIMESTAMP)))
    }

    /// Deletes the version at exactly `timestamp` in every column.
    pub fn delete_row_version(self, timestamp: i64) -> Self {
        self.delete(edit(Kind::DeleteFamilyVersion, "", ""), Some(timestamp))
    }

    /// Deletes every cell of a family.
    pub fn delete_family(self, family: impl IntoBytes) -> Self {
        self.delete(edit(Kind::DeleteFamily, family, ""), None)
    }

    /// Deletes a family's versions at or below `timestamp`.
    pub fn delete_family_up_to(self, family: impl IntoBytes, timestamp: i64) -> Self {
        self.delete(edit(Kind::DeleteFamily, family, ""), Some(timestamp.min(limits::TIMESTAMP)))
    }

    /// Deletes the version at exactly `timestamp` in every column of a family.
    pub fn delete_family_version(mut self, family: impl IntoBytes, timestamp: i64) -> Self {
        let edit = edit(Kind::DeleteFamilyVersion, family, "");
        self.names_empty_family |= edit.family.is_empty();
        self.delete(edit, Some(timestamp))
    }

    /// Deletes every version of a column.
    pub fn delete_column(self, family: impl IntoBytes, qualifier: impl IntoBytes) -> Self {
        self.delete(edit(Kind::DeleteColumn, family, qualifier), None)
    }

    /// Deletes every version of each of these columns. An empty list deletes nothing.
    pub fn delete_columns(self, family: impl IntoBytes, qualifiers: impl IntoIterator<Item = impl IntoBytes>) -> Self {
        let family = family.into_bytes();
        qualifiers.into_iter().fold(self, |mutation, qualifier| mutation.delete_column(family.clone(), qualifier))
    }

    /// Deletes a column's versions at or below `timestamp`.
    pub fn delete_column_up_to(self, family: impl IntoBytes, qualifier: impl IntoBytes, timestamp: i64) -> Self {
        self.delete(edit(Kind::DeleteColumn, family, qualifier), Some(timestamp.min(limits::TIMESTAMP)))
    }

    /// Deletes a column's version at exactly `timestamp`.
    pub fn delete_version(self, family: impl IntoBytes, qualifier: impl IntoBytes, timestamp: i64) -> Self {
        self.delete(edit(Kind::DeleteVersion, family, qualifier), Some(timestamp))
    }

    /// Deletes a column's newest version.
    pub fn delete_newest(self, family: impl IntoBytes, qualifier: impl IntoBytes) -> Self {
        self.delete(edit(Kind::DeleteVersion, family, qualifier), None)
    }

    /// Gives each cell that this mutation writes a time to live, counted from the cell's timestamp. The family's TTL
    /// still holds if it is shorter.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.ttl_ms = Some(millis(ttl));
        let writes = |edit: &&mut Edit| matches!(edit.kind(), Kind::Put | Kind::Increment | Kind::Append);
        self.wire.edits.iter_mut().filter(writes).for_each(|edit| edit.ttl_ms = self.ttl_ms);
        self
    }

    /// Takes effect only if the row meets `condition`, which replaces any earlier one.
    pub fn only_if(mut self, condition: Condition) -> Self {
        self.wire.condition = Some(Box::new(condition.0));
        self
    }

    /// Overrides the table's durability.
    pub fn durability(mut self, durability: Durability) -> Self {
        self.durability = Some(durability);
        self
    }

    fn write(mut self, edit: Edit) -> Self {
        self.wire.edits.push(Edit { ttl_ms: self.ttl_ms, ..edit });
        self
    }

    fn delete(mut self, edit: Edit, timestamp: Option<i64>) -> Self {
        self.wire.edits.push(Edit { timestamp, ..edit });
        self
    }

    pub(crate) fn into_wire(self) -> Result<wire::Mutation> {
        validate::given_timestamps(&self.wire.edits)?;
        if self.names_empty_family { Err(Error::invalid("the family's name is empty")) } else { Ok(self.wire) }
    }
}

fn edit(kind: Kind, family: impl IntoBytes, qualifier: impl IntoBytes) -> Edit {
    Edit { kind: kind.into(), family: family.into_bytes(), qualifier: qualifier.into_bytes(), ..Edit::default() }
}

/// A test of a row, made atomically with a [`Mutation`].
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Condition(wire::Condition);

impl Condition {
    /// The column has no cell.
    pub fn absent(family: impl IntoBytes, qualifier: impl IntoBytes) -> Self {
        Self::column(family.into_bytes(), qualifier.into_bytes(), Test::Absent, None)
    }

    /// The column has a cell, which may be empty.
    pub fn present(family: impl IntoBytes, qualifier: impl IntoBytes) -> Self {
        Self::column(family.into_bytes(), qualifier.into_bytes(), Test::Present, None)
    }

    /// The column's newest value is `value`.
    pub fn equals(family: impl IntoBytes, qualifier: impl IntoBytes, value: impl IntoBytes) -> Self {
        Self::value(family, qualifier, Comparison::equal(value))
    }

    /// The column has a cell, and its newest value passes `comparison`.
    pub fn value(family: impl IntoBytes, qualifier: impl IntoBytes, comparison: Comparison) -> Self {
        Self::column(family.into_bytes(), qualifier.into_bytes(), Test::Compare, Some(comparison.0))
    }

    /// Some cell of the row passes `filter`.
    pub fn filter(filter: Filter) -> Self {
        Self(wire::Condition { kind: Some(condition::Kind::Filter(filter.wire)), time_range: None })
    }

    /// Looks only at versions with these timestamps.
    pub fn time_range(mut self, timestamps: impl RangeBounds<i64>) -> Self {
        self.0.time_range = Some(time_range(timestamps));
        self
    }

    fn column(family: Bytes, qualifier: Bytes, test: Test, comparison: Option<wire::Comparison>) -> Self {
        let check = ColumnCheck { family, qualifier, test: test.into(), comparison };
        Self(wire::Condition { kind: Some(condition::Kind::Column(check)), time_range: None })
    }
}

/// What a [`Mutation`] did.
#[derive(Clone, Debug, PartialEq)]
pub struct Outcome {
    pub(crate) applied: bool,
    pub(crate) cells: Vec<Cell>,
}

impl Outcome {
    /// False if the condition did not hold, so that nothing changed.
    pub fn applied(&self) -> bool {
        self.applied
    }

    /// The new cell of each increment and append, in the order of the edits.
    pub fn cells(&self) -> &[Cell] {
        &self.cells
    }
}
