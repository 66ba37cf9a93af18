//! Atomic changes to one row.

use crate::time::millis;
use crate::{Cell, Condition, Durability, Error, IntoBytes, Result, Row};
use rangebase_proto::edit::Kind;
use rangebase_proto::{self as wire, Branch, Edit, condition, limits, validate};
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
///     .when(Condition::equals("info", "state", "paid"));
/// ```
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Mutation {
    pub(crate) wire: wire::Mutation,
    pub(crate) durability: Option<Durability>,
    /// For the cells that get none of their own.
    ttl_ms: Option<u64>,
    /// `when` has been called, after which no condition is ever replaced.
    combines: bool,
    /// What the wire cannot express, and so would not refuse.
    mistake: Option<&'static str>,
}

impl Mutation {
    /// Starts on a change to `row`.
    pub fn new(row: impl IntoBytes) -> Self {
        let wire = wire::Mutation { row: row.into_bytes(), ..wire::Mutation::default() };
        Self { wire, durability: None, ttl_ms: None, combines: false, mistake: None }
    }

    /// The row key.
    pub fn row(&self) -> &[u8] {
        &self.wire.row
    }

    /// Writes a cell, stamped with the server's time.
    pub fn put(self, family: impl IntoBytes, qualifier: impl IntoBytes, value: impl IntoBytes) -> Self {
        self.write(Edit { value: value.into_bytes(), ..edit(Kind::Put, family, qualifier) })
    }

    /// Writes a cell with a time to live of its own, which touches no other cell, and which [`ttl`](Self::ttl) does not
    /// change. The family's TTL still holds if it is shorter.
    pub fn put_with_ttl(
        self,
        family: impl IntoBytes,
        qualifier: impl IntoBytes,
        value: impl IntoBytes,
        ttl: Duration,
    ) -> Self {
        self.write(Edit { value: value.into_bytes(), ttl_ms: Some(millis(ttl)), ..edit(Kind::Put, family, qualifier) })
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
        // On the wire, an empty family would widen this delete to the whole row.
        self.mistake = self.mistake.or(edit.family.is_empty().then_some("the family's name is empty"));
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

    /// Gives each cell that this mutation writes a time to live, counted from the cell's timestamp: counters too. For
    /// one cell there is [`put_with_ttl`](Self::put_with_ttl). The family's TTL still holds if it is shorter.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.ttl_ms = Some(millis(ttl));
        self
    }

    /// Takes effect only if the row meets `condition`, and every other condition that the mutation is given.
    pub fn when(mut self, condition: Condition) -> Self {
        self.combines = true;
        self.with_condition(condition)
    }

    /// Takes effect only if the row meets `condition`, which replaces any earlier one, unless [`when`](Self::when) has
    /// been called.
    #[deprecated(note = "a second `only_if` replaces the first condition: use `when`, which combines them")]
    pub fn only_if(self, condition: Condition) -> Self {
        self.with_condition(condition)
    }

    /// Adds edits that are made in place of the others if the condition does not hold. `edits` adds them to an empty
    /// mutation of the same row.
    ///
    /// ```
    /// use rangebase_client::{Condition, Mutation, Operator};
    ///
    /// let order = Mutation::new("item/7")
    ///     .when(Condition::counter("stock", "left", Operator::Greater, 0))
    ///     .increment("stock", "left", -1)
    ///     .otherwise(|edits| edits.increment("stock", "missed", 1));
    /// ```
    pub fn otherwise(mut self, edits: impl FnOnce(Self) -> Self) -> Self {
        let mut other = edits(Self::new(self.wire.row.clone()));
        let has_more = other.wire.row != self.wire.row || other.wire.condition.is_some() || other.durability.is_some();
        let excess = has_more.then_some("an else branch takes only edits, and only of the mutation's own row");
        self.mistake = self.mistake.or(other.mistake).or(excess);
        other.settle_ttl();
        self.branch().otherwise.append(&mut other.wire.edits);
        self
    }

    /// Asks for the cells that the condition's tests of columns saw: see [`Outcome::seen`].
    pub fn return_seen(mut self) -> Self {
        self.branch().returns_seen = true;
        self
    }

    /// Overrides the table's durability.
    pub fn durability(mut self, durability: Durability) -> Self {
        self.durability = Some(durability);
        self
    }

    pub(crate) fn with_condition(mut self, condition: Condition) -> Self {
        let combines = self.combines;
        let test = if self.wire.branch().is_some() { &mut self.branch().test } else { &mut self.wire.condition };
        let condition = match test.take().filter(|_| combines) {
            Some(earlier) => Condition(*earlier).and(condition),
            None => condition,
        };
        *test = Some(Box::new(condition.0));
        self
    }

    /// Makes the condition so far the test of a branch, unless it is one.
    fn branch(&mut self) -> &mut Branch {
        if self.wire.branch().is_none() {
            let branch = Branch { test: self.wire.condition.take(), ..Branch::default() };
            let kind = Some(condition::Kind::Branch(branch.into()));
            self.wire.condition = Some(Box::new(wire::Condition { kind, time_range: None }));
        }
        match self.wire.condition.as_mut().and_then(|condition| condition.kind.as_mut()) {
            Some(condition::Kind::Branch(branch)) => branch,
            _ => unreachable!("it has just been made one"),
        }
    }

    /// Moves the mutation's TTL into its edits.
    pub(crate) fn settle_ttl(&mut self) {
        let Some(ttl_ms) = self.ttl_ms.take() else { return };
        let settle = |edits: &mut [Edit]| {
            let writes = |edit: &&mut Edit| matches!(edit.kind(), Kind::Put | Kind::Increment | Kind::Append);
            edits.iter_mut().filter(writes).for_each(|edit| edit.ttl_ms = edit.ttl_ms.or(Some(ttl_ms)));
        };
        settle(&mut self.wire.edits);
        if self.wire.branch().is_some() {
            settle(&mut self.branch().otherwise);
        }
    }

    fn write(mut self, edit: Edit) -> Self {
        self.wire.edits.push(edit);
        self
    }

    fn delete(self, edit: Edit, timestamp: Option<i64>) -> Self {
        self.write(Edit { timestamp, ..edit })
    }

    pub(crate) fn into_wire(mut self) -> Result<wire::Mutation> {
        self.settle_ttl();
        validate::given_timestamps(self.wire.possible_edits())?;
        self.mistake.map_or(Ok(self.wire), |mistake| Err(Error::invalid(mistake)))
    }
}

fn edit(kind: Kind, family: impl IntoBytes, qualifier: impl IntoBytes) -> Edit {
    Edit { kind: kind.into(), family: family.into_bytes(), qualifier: qualifier.into_bytes(), ..Edit::default() }
}

/// What a [`Mutation`] did.
#[derive(Clone, Debug, PartialEq)]
pub struct Outcome {
    pub(crate) applied: bool,
    pub(crate) cells: Vec<Cell>,
    pub(crate) seen: Option<Box<Row>>,
}

impl Outcome {
    /// An outcome such as a mutation could have, for a fake in a test.
    pub fn new(applied: bool, cells: impl IntoIterator<Item = Cell>) -> Self {
        Self { applied, cells: cells.into_iter().collect(), seen: None }
    }

    /// The same outcome of a condition that saw this row.
    #[must_use]
    pub fn with_seen(self, seen: Row) -> Self {
        Self { seen: Some(seen.into()), ..self }
    }

    /// False if the condition did not hold, so that nothing changed but for the edits of [`Mutation::otherwise`].
    pub fn applied(&self) -> bool {
        self.applied
    }

    /// The new cell of each increment and append that was made, in the order of the edits.
    pub fn cells(&self) -> &[Cell] {
        &self.cells
    }

    /// The cells that the condition's tests of columns saw, before any edit, whether it held or not. A filter adds none.
    ///
    /// `None` unless the mutation asked with [`Mutation::return_seen`].
    pub fn seen(&self) -> Option<&Row> {
        self.seen.as_deref()
    }
}
