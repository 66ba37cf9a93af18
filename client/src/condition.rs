//! Tests of a row, made atomically with a mutation.

use crate::time::time_range;
use crate::{Comparison, Filter, IntoBytes};
use bytes::Bytes;
use rangebase_proto::column_check::Test;
use rangebase_proto::comparison::Op;
use rangebase_proto::condition::Kind;
use rangebase_proto::number_check::Given;
use rangebase_proto::{self as wire, ColumnCheck, ConditionList, NumberCheck, limits};
use std::ops::{Not, RangeBounds};

/// A test of a row, made atomically with a [`Mutation`](crate::Mutation). `!` negates it.
///
/// Every part is tested, so a part that is refused refuses the write whatever the others find.
///
/// ```
/// use rangebase_client::{Condition, Operator};
///
/// let is_next = Condition::absent("seen", "m42").and(Condition::equals("info", "last", "m41"));
/// let has_room = Condition::counter("info", "unread", Operator::Less, 1000).or(!Condition::present("info", "quota"));
/// ```
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Condition(pub(crate) wire::Condition);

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

    /// `counter OP given`. As in an increment, a missing cell counts as 0, and a value that is not 8 bytes long refuses
    /// the write with [`NotACounter`](crate::ErrorKind::NotACounter).
    pub fn counter(family: impl IntoBytes, qualifier: impl IntoBytes, operator: Operator, given: i64) -> Self {
        Self::number(family, qualifier, operator, Number(Given::Counter(given)))
    }

    /// The column has a cell, and `stored OP given`, where the cell is [a number](crate::typed) of `given`'s type.
    ///
    /// A value of another length refuses the write with [`NotACounter`](crate::ErrorKind::NotACounter).
    pub fn number(
        family: impl IntoBytes,
        qualifier: impl IntoBytes,
        operator: Operator,
        given: impl Into<Number>,
    ) -> Self {
        let (family, qualifier, op) = (family.into_bytes(), qualifier.into_bytes(), operator.to_wire().into());
        Self::new(Kind::Number(NumberCheck { family, qualifier, op, given: Some(given.into().0) }))
    }

    /// Some cell of the row passes `filter`.
    pub fn filter(filter: Filter) -> Self {
        Self::new(Kind::Filter(filter.wire))
    }

    /// Each of these holds. An empty list holds.
    pub fn all(parts: impl IntoIterator<Item = Self>) -> Self {
        Self::list(Kind::All, parts)
    }

    /// One of these holds, or several. An empty list does not.
    pub fn any(parts: impl IntoIterator<Item = Self>) -> Self {
        Self::list(Kind::Any, parts)
    }

    /// Both hold.
    pub fn and(mut self, other: Self) -> Self {
        match (&mut self.0.kind, self.0.time_range) {
            (Some(Kind::All(list)), None) if !other.is_too_deep() => list.conditions.push(other.0),
            _ => return Self::all([self, other]),
        }
        self
    }

    /// Either holds.
    pub fn or(mut self, other: Self) -> Self {
        match (&mut self.0.kind, self.0.time_range) {
            (Some(Kind::Any(list)), None) if !other.is_too_deep() => list.conditions.push(other.0),
            _ => return Self::any([self, other]),
        }
        self
    }

    /// Looks only at versions with these timestamps. A part that has a time range of its own keeps it.
    pub fn time_range(mut self, timestamps: impl RangeBounds<i64>) -> Self {
        self.0.time_range = Some(time_range(timestamps));
        self
    }

    fn new(kind: Kind) -> Self {
        Self(wire::Condition { kind: Some(kind), time_range: None })
    }

    fn column(family: Bytes, qualifier: Bytes, test: Test, comparison: Option<wire::Comparison>) -> Self {
        Self::new(Kind::Column(ColumnCheck { family, qualifier, test: test.into(), comparison }))
    }

    fn list(join: fn(ConditionList) -> Kind, parts: impl IntoIterator<Item = Self>) -> Self {
        let mut conditions = Vec::new();
        // One more than the limit is enough to be refused, also of an endless list.
        for part in parts.into_iter().take(limits::CONDITION_PARTS + 1) {
            if part.is_too_deep() {
                return part;
            }
            conditions.push(part.0);
        }
        Self::new(join(ConditionList { conditions }))
    }

    /// Such a condition will be refused. It grows no deeper, as cloning or dropping it could overflow the stack.
    fn is_too_deep(&self) -> bool {
        fn depth(condition: &wire::Condition) -> usize {
            1 + condition.parts().unwrap_or_default().iter().map(depth).max().unwrap_or(0)
        }
        depth(&self.0) > limits::FILTER_DEPTH
    }
}

impl Not for Condition {
    type Output = Self;

    fn not(self) -> Self {
        if self.is_too_deep() { self } else { Self::new(Kind::Not(self.0.into())) }
    }
}

/// How a stored number compares with a given one. With a NaN on either side, only `NotEqual` holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Operator {
    /// `stored == given`.
    Equal,
    /// `stored != given`.
    NotEqual,
    /// `stored < given`.
    Less,
    /// `stored <= given`.
    LessOrEqual,
    /// `stored > given`.
    Greater,
    /// `stored >= given`.
    GreaterOrEqual,
}

impl Operator {
    fn to_wire(self) -> Op {
        match self {
            Self::Equal => Op::Equal,
            Self::NotEqual => Op::NotEqual,
            Self::Less => Op::Less,
            Self::LessOrEqual => Op::LessOrEqual,
            Self::Greater => Op::Greater,
            Self::GreaterOrEqual => Op::GreaterOrEqual,
        }
    }
}

/// The given side of [`Condition::number`]: an `i16`, `i32`, `i64`, `f32` or `f64`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Number(Given);

macro_rules! numbers {
    ($($type:ty => $variant:ident),*) => {$(
        impl From<$type> for Number {
            fn from(number: $type) -> Self {
                Self(Given::$variant(number.into()))
            }
        }
    )*};
}

numbers!(i16 => I16, i32 => I32, i64 => I64, f32 => F32, f64 => F64);
