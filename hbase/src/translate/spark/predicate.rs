//! One test of one field.

use super::numbers::{DOUBLE, FLOAT, INT, LONG, NumberFormat, SHORT};
use super::{Connective, garbled, misplaced};
use crate::exception::Result;
use crate::wire::spark_where::Field;
use bytes::Bytes;
use rangebase_proto::comparison::{Comparator, Op};
use rangebase_proto::filter::Kind;
use rangebase_proto::{Comparison, Filter, SingleColumnValueFilter};
use std::collections::BTreeMap;

/// An OR of two ranges, each an AND of two bounds.
pub const MOST_PARTS: usize = 7;

/// What an expression's words refer to.
pub struct Scope<'a> {
    fields: BTreeMap<&'a [u8], &'a Field>,
    operands: &'a [Bytes],
}

impl<'a> Scope<'a> {
    pub fn new(fields: &'a [Field], operands: &'a [Bytes]) -> Self {
        Self { fields: fields.iter().map(|field| (&field.name[..], field)).collect(), operands }
    }

    /// Reads the words after the field's name. `None` passes every row.
    pub fn predicate<'w>(&self, name: &[u8], next: &mut impl FnMut() -> Result<&'w [u8]>) -> Result<Option<Filter>> {
        // The connector lists one name for each column, and one for the whole row key. So a name that is not listed
        // is a second one for either, such as a part of a composite key, and only Spark can tell its value.
        let field = self.fields.get(name).copied();
        let op = match next()? {
            b"Pass" => return next().map(|_| None),
            b"isNull" => return Ok(field.map(is_null)),
            b"isNotNull" => return Ok(field.map(is_present)),
            b"startsWith" => {
                let prefix = Comparator::BinaryPrefix(self.operand(next()?)?);
                return Ok(field.map(|field| test(field, Op::Equal, prefix)));
            }
            b"==" => Op::Equal,
            b"!=" => Op::NotEqual,
            b"<" => Op::Less,
            b"<=" => Op::LessOrEqual,
            b">" => Op::Greater,
            b">=" => Op::GreaterOrEqual,
            other => return Err(misplaced(other, "a command")),
        };
        let operand = self.operand(next()?)?;
        let translate = |field| match op {
            Op::Equal => Ok(equals(field, operand)),
            Op::NotEqual => Ok(test(field, op, Comparator::Binary(operand))),
            _ => orders(field, op, &operand),
        };
        field.map(translate).transpose()
    }

    fn operand(&self, word: &[u8]) -> Result<Bytes> {
        let index = str::from_utf8(word).ok().and_then(|digits| digits.parse::<usize>().ok());
        index.and_then(|index| self.operands.get(index)).cloned().ok_or_else(|| misplaced(word, "an operand's index"))
    }
}

/// Spark reads a column's newest version, whichever others the scan asks for.
fn test(field: &Field, op: Op, comparator: Comparator) -> Filter {
    let comparison = Comparison { op: op.into(), comparator: Some(comparator) };
    let kind = if field.family.is_empty() && field.qualifier == "key" {
        Kind::Row(comparison)
    } else {
        Kind::SingleColumnValue(SingleColumnValueFilter {
            family: field.family.clone(),
            qualifier: field.qualifier.clone(),
            comparison: Some(comparison),
            filter_if_missing: true,
            latest_version_only: true,
            exclude_column: false,
        })
    };
    Filter { kind: Some(kind) }
}

fn is_present(field: &Field) -> Filter {
    test(field, Op::GreaterOrEqual, Comparator::Binary(Bytes::new()))
}

/// The connector reads an empty value as null.
fn is_null(field: &Field) -> Filter {
    let mut filter = test(field, Op::Equal, Comparator::Binary(Bytes::new()));
    if let Some(Kind::SingleColumnValue(column)) = &mut filter.kind {
        column.filter_if_missing = false;
    }
    filter
}

/// The operand comes without its type. If it may be a zero or a NaN, Spark may take other bytes for its equal.
fn equals(field: &Field, operand: Bytes) -> Filter {
    match &operand[..] {
        [0 | 0x80, 0, 0, 0] | [0x7f, 0xc0, 0, 0] => number(field, Op::Equal, FLOAT, &operand),
        [0 | 0x80, 0, 0, 0, 0, 0, 0, 0] | [0x7f, 0xf8, 0, 0, 0, 0, 0, 0] => number(field, Op::Equal, DOUBLE, &operand),
        _ => test(field, Op::Equal, Comparator::Binary(operand)),
    }
}

/// The operand's first byte gives its type.
fn orders(field: &Field, op: Op, operand: &Bytes) -> Result<Filter> {
    let format = match operand.first().ok_or_else(|| garbled("an operand lacks its type"))? {
        // A boolean, a string or a binary.
        0 | 6 | 7 => return Ok(test(field, op, Comparator::Binary(operand.slice(1..)))),
        1 => SHORT,
        2 => INT,
        // A long or a timestamp.
        3 | 8 => LONG,
        4 => FLOAT,
        5 => DOUBLE,
        // Any other, such as a byte or a date, comes as its text, which says nothing of the stored form.
        _ => return Ok(is_present(field)),
    };
    if operand.len() != 1 + format.bytes {
        return Err(garbled(format!("a number of {} bytes has {}", format.bytes, operand.len() - 1)));
    }
    Ok(number(field, op, format, &operand[1..]))
}

/// The connector reads a number from the start of a value or a key, whatever follows.
fn number(field: &Field, op: Op, format: NumberFormat, given: &[u8]) -> Filter {
    let bound = |op, bits: i128| {
        let bytes = Bytes::copy_from_slice(&bits.to_be_bytes()[size_of::<i128>() - format.bytes..]);
        test(field, op, Comparator::BinaryPrefix(bytes))
    };
    let ranges = format.passing(op, given).into_iter().map(|range| match range.into_inner() {
        (first, last) if first == last => bound(Op::Equal, first),
        (0, last) => bound(Op::LessOrEqual, last),
        (first, last) if last == format.all_ones() => bound(Op::GreaterOrEqual, first),
        (first, last) => Connective::And.of(vec![bound(Op::GreaterOrEqual, first), bound(Op::LessOrEqual, last)]),
    });
    let mut ranges: Vec<_> = ranges.collect();
    match ranges.len() {
        0 => bound(Op::Never, 0),
        1 => ranges.remove(0),
        _ => Connective::Or.of(ranges),
    }
}
