//! The filter by which hbase-spark pushes a WHERE clause down.
//!
//! Spark tests every row that it receives once more, and the expression has no NOT. So any part of it may be replaced
//! by one that passes more rows, and none by one that passes fewer. That is how an expression is made to fit the
//! limits on filters, and how rows are kept that the connector's own filter loses.

mod expression;
mod numbers;
mod predicate;
#[cfg(test)]
mod tests;

use crate::exception::{Exception, Result};
use crate::wire::layout::next_field;
use crate::wire::{self, decode_measured};
use bytes::Bytes;
use rangebase_proto::filter::Kind;
use rangebase_proto::{Filter, FilterList, limits, text};

pub const CLASS: &str = "org.apache.hadoop.hbase.spark.SparkSQLPushDownFilter";
const ENCODER: &str = "org.apache.hadoop.hbase.spark.datasources.NaiveEncoder";

/// Brackets, operands and fields together. Spark's own stack overflows long before.
const ITEMS: usize = 100_000;
/// An item while the expression is read, in a list that may be half empty.
const ITEM_BYTES: usize = 2 * size_of::<expression::Bracket>();

#[derive(Clone, Copy, PartialEq)]
pub enum Connective {
    And,
    Or,
}

impl Connective {
    pub fn of(self, filters: Vec<Filter>) -> Filter {
        let list = FilterList { filters };
        Filter { kind: Some(if self == Self::And { Kind::All(list) } else { Kind::Any(list) }) }
    }
}

/// The most that a translation comes to.
pub struct TranslationSize {
    pub parts: usize,
    /// Of names and operands, which the parts share in memory but repeat on the wire.
    pub bytes: usize,
    /// Needed only while translating.
    pub scratch_bytes: usize,
}

/// Allocates nothing.
pub fn measure(mut arguments: &[u8]) -> Result<TranslationSize> {
    let (mut expression, mut items, mut longest_operand, mut longest_field) = (&[][..], 0, 0, 0);
    while let Some((number, content)) = next_field(&mut arguments)? {
        match number {
            1 => expression = content,
            2 => (items, longest_operand) = (items + 1, longest_operand.max(content.len())),
            3 => (items, longest_field) = (items + 1, longest_field.max(content.len())),
            _ => {}
        }
    }
    let brackets = expression::words(expression).filter(|word| word == b"(").count();
    limits::check("the Spark filter", items + brackets, "brackets, operands and fields", ITEMS)?;
    let parts = limits::FILTER_NODES.min(brackets + (brackets + 1) * predicate::MOST_PARTS);
    Ok(TranslationSize {
        parts,
        bytes: limits::FILTER_BYTES.min(parts.saturating_mul(longest_operand + longest_field)),
        scratch_bytes: (items + brackets) * ITEM_BYTES,
    })
}

/// `arguments` have passed [`measure`].
pub fn filter(arguments: Bytes) -> Result<Filter> {
    let wire::SparkWhere { expression, operands, fields, encoder_class } = decode_measured(arguments)?;
    if !encoder_class.is_empty() && encoder_class != ENCODER {
        return Err(Exception::not_offered(format!("the Spark encoder {}", text::excerpt(&encoder_class))));
    }
    expression::translate(&expression, &predicate::Scope::new(&fields, &operands))
}

fn misplaced(word: &[u8], expected: &str) -> Exception {
    garbled(format!("'{}' stands in place of {expected}", text::excerpt(word)))
}

fn garbled(cause: impl std::fmt::Display) -> Exception {
    Exception::refusal(format!("the Spark filter is garbled: {cause}"))
}
