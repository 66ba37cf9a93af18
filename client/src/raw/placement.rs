//! From ranges of row keys to ranges of placement keys.

use bytes::Bytes;
use rangebase_proto::{Error, HASH_BYTES, KeyRange, Result, TableSchema, key_after, text};

const RESUME: &str = "; a scan goes on after a row with `Scan::after`, or `scan --after`";

/// The row keys from `start` until before `stop`. A reversed scan starts at the high key. An empty key is an open end.
pub fn scanned_rows(start: Bytes, stop: Bytes, reverse: bool) -> KeyRange {
    let after = |key: Bytes| if key.is_empty() { key } else { key_after(&key) };
    if reverse { KeyRange::new(after(stop), after(start)) } else { KeyRange::new(start, stop) }
}

/// Where the rows of `rows`, which must not be empty, lie among the table's regions.
///
/// In a hashed table they lie together only if they are the whole table, one row, or share their hashed part.
pub fn placement_range(schema: &TableSchema, rows: &KeyRange) -> Result<KeyRange> {
    let (Some(hash), Some(part)) = (&schema.hash, schema.hashed_part(&rows.start)) else { return Ok(rows.clone()) };
    if rows.start.is_empty() && rows.end.is_empty() {
        return Ok(rows.clone());
    }
    let start = schema.placement_key(&rows.start);
    let hashed = |key: &[u8]| [&start[..HASH_BYTES], key].concat();
    let stem = [part, &hash.separator].concat();
    let in_one_part = !hash.separator.is_empty() && KeyRange::prefix(&stem).intersect(rows).as_ref() == Some(rows);
    if in_one_part || rows.end == key_after(&rows.start) {
        let end = if rows.end.is_empty() { KeyRange::prefix(&hashed(&stem)).end } else { hashed(&rows.end).into() };
        return Ok(KeyRange::new(start, end));
    }
    let (table, separator) = (&schema.name, text::escape(&hash.separator));
    Err(Error::invalid(if separator.is_empty() {
        format!(
            "table {table} is hashed by the whole row key, so a range of keys is scattered: use the whole table{RESUME}"
        )
    } else {
        format!(
            "table {table} is hashed by the part of the row key before '{separator}', so this range is scattered: \
             use the whole table, or keys that share a prefix up to and including the first '{separator}'{RESUME}"
        )
    }))
}

/// What is left of sorted ranges of placement keys after `row`, in a scan's order. An empty row leaves all.
pub fn ranges_after(schema: &TableSchema, ranges: Vec<KeyRange>, row: &Bytes, reverse: bool) -> Vec<KeyRange> {
    if row.is_empty() {
        return ranges;
    }
    // Within one hashed part the order is that of the row keys, also for a `row` from outside the part.
    let hash_of = |range: Option<&KeyRange>| Some(range?.start.get(..HASH_BYTES)?.to_vec());
    let key = match hash_of(ranges.first()) {
        Some(hash) if schema.hash.is_some() && Some(&hash) == hash_of(ranges.last()).as_ref() => {
            [&hash[..], row].concat().into()
        }
        _ => schema.placement_key(row),
    };
    let rest = if reverse { KeyRange::new(Bytes::new(), key) } else { KeyRange::new(key_after(&key), Bytes::new()) };
    ranges.iter().filter_map(|range| range.intersect(&rest)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use rangebase_proto::HashPartitioning;

    fn hashed(separator: impl Into<Bytes>) -> TableSchema {
        TableSchema { hash: Some(HashPartitioning { separator: separator.into() }), ..Default::default() }
    }

    #[test]
    fn only_ranges_that_lie_together_are_allowed() {
        let allowed = |separator: &'static str, rows| placement_range(&hashed(separator), &rows).is_ok();
        assert!(allowed("", KeyRange::default()));
        assert!(allowed("", KeyRange::new("a", "a\0")));
        assert!(allowed("/", KeyRange::prefix(b"user/")));
        assert!(allowed("/", KeyRange::new("user/1", "user/5")));
        assert!(!allowed("", KeyRange::prefix(b"user/")));
        assert!(!allowed("/", KeyRange::prefix(b"user")));
        assert!(!allowed("/", KeyRange::new("user/1", "")));
        assert!(!allowed("/", KeyRange::new("a/1", "b/1")));
    }

    fn key() -> impl Strategy<Value = Vec<u8>> {
        prop::collection::vec(prop::sample::select(vec![0, b'/', b'0', 0xff]), 0..4)
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 2000, rng_seed: prop::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
        })]
        #[test]
        fn an_allowed_range_holds_exactly_its_rows(separator in key(), stem in key(), low in key(), high in key(), row in key()) {
            let under = |tail: &[u8]| Bytes::from([&stem, &separator, tail].concat());
            let schema = hashed(separator.clone());
            for rows in [KeyRange::new(under(&low), under(&high)), KeyRange::prefix(&under(&low))] {
                if let (false, Ok(placed)) = (rows.is_empty(), placement_range(&schema, &rows)) {
                    for row in [under(&row), row.clone().into()] {
                        prop_assert_eq!(rows.contains(&row), placed.contains(&schema.placement_key(&row)));
                    }
                }
            }
        }
    }
}
