//! Columns, attributes and rows as Thrift spells them.

use super::value::{Attributes, Fields, Value};
use bytes::Bytes;
use rangebase_client::internal::proto::{Cell, Error, FamilySelection, Result, Row, Selection, TimeRange, text};
use std::collections::BTreeMap;
use thrift::protocol::TType;

/// What a cell costs in memory beside its bytes, on its way from a row into a reply.
const CELL_OVERHEAD_BYTES: usize = 400;

/// `f` is a family, and `f:` its column with the empty qualifier.
pub fn split(column: &Bytes) -> (Bytes, Option<Bytes>) {
    match column.iter().position(|&byte| byte == b':') {
        Some(colon) => (column.slice(..colon), Some(column.slice(colon + 1..))),
        None => (column.clone(), None),
    }
}

pub fn split_qualified(column: &Bytes) -> Result<(Bytes, Bytes)> {
    match split(column) {
        (family, Some(qualifier)) => Ok((family, qualifier)),
        _ => Err(Error::invalid(format!("'{}' is not a column: write FAMILY:QUALIFIER", text::excerpt(column)))),
    }
}

/// The newest version, older than `before`, of each of `columns` or else of every column.
pub fn selection(columns: &[Bytes], before: Option<i64>) -> Selection {
    let mut families = BTreeMap::<Bytes, Vec<Bytes>>::new();
    for (family, qualifier) in columns.iter().map(split) {
        // As in HBase, a family replaces the columns named before it, and is narrowed by those after it.
        let qualifiers = families.entry(family).or_default();
        match qualifier {
            Some(qualifier) => qualifiers.push(qualifier),
            None => qualifiers.clear(),
        }
    }
    let family = |(family, mut qualifiers): (Bytes, Vec<Bytes>)| {
        qualifiers.sort();
        qualifiers.dedup();
        FamilySelection { family, qualifiers, time_range: None }
    };
    Selection {
        families: families.into_iter().map(family).collect(),
        time_range: before.map(|until| TimeRange { from: 0, until }),
        ..Selection::default()
    }
}

/// Returns the cells' time to live, and refuses the attributes that ask for what is not offered.
pub fn attributes(fields: &mut Fields, id: i16) -> Result<Option<u64>> {
    let mut ttl_ms = None;
    for (name, value) in fields.or_default::<Attributes>(id, "attributes")?.0 {
        let feature = match &name[..] {
            b"VISIBILITY" => "cell visibility",
            b"acl" => "cell permissions",
            b"_raw_" if value.iter().any(|&byte| byte != 0) => "raw scans",
            b"_ttl" => {
                let ttl = value[..].try_into().ok().and_then(|bytes| i64::from_be_bytes(bytes).try_into().ok());
                let malformed = || Error::invalid("the attribute _ttl must be 8 bytes, big-endian and not negative");
                ttl_ms = Some(ttl.ok_or_else(malformed)?);
                continue;
            }
            _ => continue,
        };
        return Err(Error::invalid(format!("Rangebase does not offer {feature} (attribute {})", text::escape(&name))));
    }
    Ok(ttl_ms)
}

/// The memory that a row takes until it has been sent: its bytes, and their copy in the reply.
pub fn weight(row: &Row) -> usize {
    let cell = |cell: &Cell| CELL_OVERHEAD_BYTES + 2 * (cell.family.len() + cell.qualifier.len() + cell.value.len());
    CELL_OVERHEAD_BYTES + 2 * row.key.len() + row.cells.iter().map(cell).sum::<usize>()
}

/// A `TCell`.
pub fn cell(cell: Cell) -> Value {
    Value::structure([(1, Value::Binary(cell.value)), (2, Value::I64(cell.timestamp))])
}

/// A `TRowResult`.
pub fn row(row: Row, sorted: bool) -> Value {
    let named = |found: Cell| (Value::binary([&found.family[..], b":", &found.qualifier].concat()), cell(found));
    let columns = row.cells.into_iter().map(named);
    let columns = match sorted {
        true => (3, Value::structs(columns.map(|(name, cell)| Value::structure([(1, name), (2, cell)])))),
        false => (2, Value::Map(TType::String, TType::Struct, columns.collect())),
    };
    Value::structure([(1, Value::Binary(row.key)), columns])
}
