//! Columns, attributes and rows as Thrift spells them.

use super::value::Fields;
use crate::cells;
use bytes::Bytes;
use rangebase_proto::{Cell, Error, FamilySelection, Result, Selection, TimeRange, text};
use std::collections::BTreeMap;

/// The most that a cell or a row takes in a reply beside its strings.
const FRAMING_BYTES: usize = 40;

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
    for (name, value) in fields.or_default::<Vec<(Bytes, Bytes)>>(id, "attributes")? {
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

/// The most that a result takes in a reply.
pub fn encoded_bytes(key: &[u8], cells: &[Cell]) -> usize {
    key.len() + (1 + cells.len()) * FRAMING_BYTES + cells::content_bytes(cells)
}

/// The memory that a row takes until it has been sent.
pub fn reply_memory(key: &[u8], cells: &[Cell]) -> usize {
    cells::row_memory(key, cells) + encoded_bytes(key, cells)
}

/// What the copies of a selection take while a read is under way.
pub fn selection_weight(selection: &Selection) -> usize {
    let family = |family: &FamilySelection| size_of_val(family) + size_of_val(&family.qualifiers[..]);
    3 * selection.families.iter().map(family).sum::<usize>()
}
