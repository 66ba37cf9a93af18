//! Filters and comparators, which arrive as a Java class name and its arguments.

use super::spark;
use crate::exception::{Exception, Result};
use crate::wire::{self, JavaObject, decode_measured as decode, known};
use bytes::Bytes;
use rangebase_proto::comparison::{Comparator, Op};
use rangebase_proto::filter::Kind;
use rangebase_proto::{self as proto, ByteStrings, Comparison, Empty, Filter, KeyRange, key_after, text};

pub const PACKAGE: &str = "org.apache.hadoop.hbase.filter.";

/// `object` has passed [`weight::filter`](super::weight::filter), which bounds its depth and its lists.
pub fn filter(JavaObject { class, arguments }: JavaObject) -> Result<Filter> {
    let kind = match class.strip_prefix(PACKAGE).unwrap_or_default() {
        "FilterList" => {
            let wire::FilterList { join, filters } = decode(arguments)?;
            let list = proto::FilterList { filters: filters.into_iter().map(filter).collect::<Result<_>>()? };
            match known(join, "way to join filters")? {
                wire::filter_list::Join::All => Kind::All(list),
                wire::filter_list::Join::Any => Kind::Any(list),
            }
        }
        "FilterWrapper" => return filter(unwrap(arguments)?),
        "SkipFilter" => Kind::Skip(filter(unwrap(arguments)?)?.into()),
        "WhileMatchFilter" => Kind::WhileMatch(filter(unwrap(arguments)?)?.into()),
        "RowFilter" => Kind::Row(compare(arguments)?),
        "FamilyFilter" => Kind::Family(compare(arguments)?),
        "QualifierFilter" => Kind::Qualifier(compare(arguments)?),
        "ValueFilter" => Kind::Value(compare(arguments)?),
        "SingleColumnValueFilter" => single_column_value(decode(arguments)?, false)?,
        "SingleColumnValueExcludeFilter" => single_column_value(unwrap(arguments)?, true)?,
        "ColumnValueFilter" => {
            let wire::ColumnValue { family, qualifier, operator, comparator, .. } = decode(arguments)?;
            let comparison = Some(comparison(operator, comparator)?);
            Kind::ColumnValue(proto::ColumnValueFilter { family, qualifier, comparison })
        }
        "DependentColumnFilter" => {
            let wire::DependentColumn { compare, family, qualifier, drop_column } = decode(arguments)?;
            let comparison = compare.comparator.map(|given| comparison(compare.operator, Some(given))).transpose()?;
            let drop_dependent_column = drop_column;
            Kind::DependentColumn(proto::DependentColumnFilter { family, qualifier, drop_dependent_column, comparison })
        }
        "PrefixFilter" => Kind::Prefix(blob(arguments)?),
        "InclusiveStopFilter" => Kind::InclusiveStop(blob(arguments)?),
        "PageFilter" => Kind::Page(count(decode::<wire::Number>(arguments)?.value as i64)?),
        "ColumnCountGetFilter" => Kind::ColumnCount(count(decode::<wire::Number>(arguments)?.value as i64)?),
        "ColumnPrefixFilter" => Kind::ColumnPrefixes(ByteStrings { values: vec![blob(arguments)?] }),
        "MultipleColumnPrefixFilter" => match blobs(arguments)? {
            none if none.values.is_empty() => Kind::All(proto::FilterList::default()),
            prefixes => Kind::ColumnPrefixes(prefixes),
        },
        "ColumnRangeFilter" => Kind::ColumnRange(column_range(decode(arguments)?)),
        "ColumnPaginationFilter" => {
            let wire::ColumnPagination { limit, offset, from_qualifier } = decode(arguments)?;
            let offset = if from_qualifier.is_some() { 0 } else { count(offset.into())? };
            Kind::ColumnPagination(proto::ColumnPaginationFilter {
                limit: count(limit.into())?,
                offset,
                from_qualifier,
            })
        }
        "KeyOnlyFilter" => {
            Kind::KeyOnly(proto::KeyOnlyFilter { length_as_value: decode::<wire::Flag>(arguments)?.value })
        }
        "FirstKeyOnlyFilter" => Kind::FirstKeyOnly(Empty {}),
        "FirstKeyValueMatchingQualifiersFilter" => Kind::FirstKeyMatchingQualifiers(blobs(arguments)?),
        "TimestampsFilter" => {
            Kind::Timestamps(proto::TimestampsFilter { timestamps: decode::<wire::Timestamps>(arguments)?.values })
        }
        "RandomRowFilter" => {
            Kind::RandomRow(proto::RandomRowFilter { chance: decode::<wire::Chance>(arguments)?.value })
        }
        "MultiRowRangeFilter" => {
            let ranges = decode::<wire::RowRanges>(arguments)?.ranges.into_iter().map(row_range).collect();
            Kind::RowRanges(proto::RowRangesFilter { ranges })
        }
        "FuzzyRowFilter" => {
            let keys = decode::<wire::FuzzyRows>(arguments)?.keys_and_masks.into_iter().map(fuzzy_key);
            Kind::FuzzyRow(proto::FuzzyRowFilter { keys: keys.collect::<Result<_>>()? })
        }
        "FilterAllFilter" => {
            Kind::Row(Comparison { op: Op::Never.into(), comparator: Some(Comparator::Binary(Bytes::new())) })
        }
        _ if class == spark::CLASS => return spark::filter(arguments),
        _ => return Err(Exception::not_offered(format!("the filter {}", text::excerpt(class.as_bytes())))),
    };
    Ok(Filter { kind: Some(kind) })
}

fn blob(arguments: Bytes) -> Result<Bytes> {
    Ok(decode::<wire::Blob>(arguments)?.value)
}

fn blobs(arguments: Bytes) -> Result<ByteStrings> {
    Ok(ByteStrings { values: decode::<wire::Blobs>(arguments)?.values })
}

/// Arguments that are just another message.
fn unwrap<M: prost::Message + Default>(arguments: Bytes) -> Result<M> {
    decode(blob(arguments)?)
}

fn count<N: TryFrom<i64>>(given: i64) -> Result<N> {
    N::try_from(given).map_err(|_| Exception::refusal(format!("a filter cannot count to {given}")))
}

fn compare(arguments: Bytes) -> Result<Comparison> {
    let wire::Compare { operator, comparator } = unwrap(arguments)?;
    comparison(operator, comparator)
}

fn single_column_value(given: wire::ColumnValue, exclude_column: bool) -> Result<Kind> {
    let wire::ColumnValue { family, qualifier, operator, comparator, filter_if_missing, latest_version_only } = given;
    Ok(Kind::SingleColumnValue(proto::SingleColumnValueFilter {
        family,
        qualifier,
        comparison: Some(comparison(operator, comparator)?),
        filter_if_missing,
        latest_version_only,
        exclude_column,
    }))
}

/// Only an absent bound is open to HBase, and an empty one to Rangebase. So a bound at the empty qualifier is moved
/// to the next qualifier.
fn column_range(given: wire::ColumnRange) -> proto::ColumnRangeFilter {
    let wire::ColumnRange { min, min_inclusive, max, max_inclusive } = given;
    let is_empty = |bound: &Option<Bytes>| bound.as_ref().is_some_and(Bytes::is_empty);
    let leaves_out_empty = is_empty(&min) && !min_inclusive || is_empty(&max) && !max_inclusive;
    let (max, max_inclusive) =
        if is_empty(&max) { (key_after(b""), false) } else { (max.unwrap_or_default(), max_inclusive) };
    let (min, min_inclusive) = match min.unwrap_or_default() {
        min if min.is_empty() && leaves_out_empty => (key_after(b""), true),
        min => (min, min_inclusive),
    };
    proto::ColumnRangeFilter { min, min_inclusive, max, max_inclusive }
}

/// An empty bound is open.
pub fn row_range(wire::Bounds { low, low_inclusive, high, high_inclusive }: wire::Bounds) -> KeyRange {
    KeyRange {
        start: if low_inclusive || low.is_empty() { low } else { key_after(&low) },
        end: if high_inclusive && !high.is_empty() { key_after(&high) } else { high },
    }
}

/// Users write 0 for a fixed byte and 1 for any. The Java client turns that into 0xFF, and 2 or 0.
fn fuzzy_key(wire::Pair { name: key, value: mask }: wire::Pair) -> Result<proto::FuzzyKey> {
    if key.len() != mask.len() {
        return Err(Exception::refusal("a fuzzy row key and its mask differ in length"));
    }
    let fixed = if mask.contains(&0xff) { 0xff } else { 0 };
    Ok(proto::FuzzyKey { key, mask: mask.iter().map(|&byte| u8::from(byte != fixed)).collect() })
}

pub fn comparison(operator: i32, object: Option<JavaObject>) -> Result<Comparison> {
    let op = match known(operator, "compare operator")? {
        wire::Operator::Less => Op::Less,
        wire::Operator::LessOrEqual => Op::LessOrEqual,
        wire::Operator::Equal => Op::Equal,
        wire::Operator::NotEqual => Op::NotEqual,
        wire::Operator::GreaterOrEqual => Op::GreaterOrEqual,
        wire::Operator::Greater => Op::Greater,
        wire::Operator::Never => Op::Never,
    };
    let object = object.ok_or_else(|| Exception::refusal("a comparison has no comparator"))?;
    Ok(Comparison { op: op.into(), comparator: Some(comparator(object)?) })
}

fn comparator(JavaObject { class, arguments }: JavaObject) -> Result<Comparator> {
    let operand = |arguments| blob(blob(arguments)?);
    Ok(match class.strip_prefix(PACKAGE).unwrap_or_default() {
        "BinaryComparator" => Comparator::Binary(operand(arguments)?),
        "BinaryPrefixComparator" => Comparator::BinaryPrefix(operand(arguments)?),
        "BigDecimalComparator" => Comparator::BigDecimal(operand(arguments)?),
        "LongComparator" => {
            let bytes = operand(arguments)?[..].try_into();
            Comparator::Long(i64::from_be_bytes(bytes.map_err(|_| Exception::refusal("a long has 8 bytes"))?))
        }
        "BinaryComponentComparator" => {
            let wire::ComponentComparator { value, offset } = decode(arguments)?;
            Comparator::BinaryComponent(proto::BinaryComponent { value, offset })
        }
        "NullComparator" => Comparator::Null(Empty {}),
        "BitComparator" => {
            let wire::BitComparator { operand, operation } = decode(arguments)?;
            let op = match known(operation, "bitwise operation")? {
                wire::bit_comparator::Operation::And => proto::bit_mask::Op::And,
                wire::bit_comparator::Operation::Or => proto::bit_mask::Op::Or,
                wire::bit_comparator::Operation::Xor => proto::bit_mask::Op::Xor,
            };
            Comparator::Bit(proto::BitMask { value: operand.value, op: op.into() })
        }
        "SubstringComparator" => Comparator::Substring(decode::<wire::Text>(arguments)?.value),
        "RegexStringComparator" => Comparator::Regex(super::regex::regex(decode(arguments)?)?),
        _ => return Err(Exception::not_offered(format!("the comparator {}", text::excerpt(class.as_bytes())))),
    })
}

/// Whether the filter can reject a row after it has passed some of its cells.
pub fn judges_whole_rows(filter: &Filter) -> bool {
    use Kind::{DependentColumn, SingleColumnValue, Skip, WhileMatch};
    any_member(filter, |kind| matches!(kind, Skip(_) | WhileMatch(_) | SingleColumnValue(_) | DependentColumn(_)))
}

/// Whether the filter decides once for each row, whatever its cells.
pub fn counts_rows(filter: &Filter) -> bool {
    any_member(filter, |kind| matches!(kind, Kind::Page(_) | Kind::RandomRow(_)))
}

/// Whether `test` holds for the filter or, if that is a list, for a member at any depth.
fn any_member(filter: &Filter, test: fn(&Kind) -> bool) -> bool {
    match &filter.kind {
        Some(Kind::All(list) | Kind::Any(list)) => list.filters.iter().any(|member| any_member(member, test)),
        kind => kind.as_ref().is_some_and(test),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_clients_fuzzy_mask_means_the_same() {
        for mask in [&[0, 1, 0][..], &[0xff, 2, 0xff], &[0xff, 0, 0xff]] {
            assert_eq!(fuzzy_key(wire::Pair::new("a?c", mask)).unwrap().mask, &[0, 1, 0][..]);
        }
    }
}
