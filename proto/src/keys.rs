//! Key ranges, and where a row or a scan falls among a table's regions.
//!
//! Regions divide *placement keys*. In an ordered table that is the row key; in a hashed table it is
//! the hash, big-endian, followed by the row key.

use crate::{KeyRange, Scan, TableSchema};
use bytes::Bytes;

/// The length of the hash in front of a hashed table's rows.
pub const HASH_BYTES: usize = 8;

/// The least key above `key`.
pub fn key_after(key: &[u8]) -> Bytes {
    [key, &[0]].concat().into()
}

impl KeyRange {
    pub fn new(start: impl Into<Bytes>, end: impl Into<Bytes>) -> Self {
        Self { start: start.into(), end: end.into() }
    }

    /// Every key that starts with `prefix`.
    pub fn prefix(prefix: &[u8]) -> Self {
        let kept = prefix.iter().rposition(|&byte| byte != 0xff).map_or(0, |last| last + 1);
        let mut end = prefix[..kept].to_vec();
        if let Some(last) = end.last_mut() {
            *last += 1;
        }
        Self::new(prefix.to_vec(), end)
    }

    pub fn is_empty(&self) -> bool {
        !self.ends_after(&self.start)
    }

    /// Whether `key` is below the end.
    pub fn ends_after(&self, key: &[u8]) -> bool {
        self.end.is_empty() || key < &self.end[..]
    }

    pub fn contains(&self, key: &[u8]) -> bool {
        key >= &self.start[..] && self.ends_after(key)
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.ends_after(&other.start) && other.ends_after(&self.start)
    }

    pub fn intersect(&self, other: &Self) -> Option<Self> {
        let end = if !other.end.is_empty() && self.ends_after(&other.end) { &other.end } else { &self.end };
        let shared = Self { start: (&self.start).max(&other.start).clone(), end: end.clone() };
        (!shared.is_empty()).then_some(shared)
    }

    /// The part of this range above `other`.
    pub fn above(&self, other: &Self) -> Option<Self> {
        if other.end.is_empty() { None } else { self.intersect(&Self::new(other.end.clone(), Bytes::new())) }
    }

    pub fn holds(&self, position: Position<'_>) -> bool {
        match position {
            Position::At(key) => self.contains(key),
            Position::Before([]) => self.end.is_empty(),
            Position::Before(key) => key > &self.start[..] && (self.end.is_empty() || key <= &self.end[..]),
        }
    }

    /// The same keys as sorted, disjoint ranges, none of them empty.
    pub fn unite(mut ranges: Vec<Self>) -> Vec<Self> {
        ranges.retain(|range| !range.is_empty());
        ranges.sort_by(|left, right| left.start.cmp(&right.start));
        ranges.dedup_by(|next, kept| {
            let touches = kept.end.is_empty() || next.start <= kept.end;
            if touches && !kept.end.is_empty() && next.ends_after(&kept.end) {
                kept.end = next.end.clone();
            }
            touches
        });
        ranges
    }
}

/// A place in a table's key space, which exactly one region holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position<'a> {
    At(&'a [u8]),
    /// Just below this key, or at the very end if it is empty.
    Before(&'a [u8]),
}

impl Scan {
    /// Where the next page starts.
    pub fn position(&self) -> Position<'_> {
        match (&self.cursor, self.reverse) {
            (Some(cursor), false) => Position::At(&cursor.position),
            (Some(cursor), true) => Position::Before(&cursor.position),
            (None, false) => Position::At(self.ranges.first().map_or(&[], |range| &range.start)),
            (None, true) => Position::Before(self.ranges.last().map_or(&[], |range| &range.end)),
        }
    }
}

impl TableSchema {
    pub fn placement_key(&self, row: &Bytes) -> Bytes {
        match self.hashed_part(row) {
            None => row.clone(),
            Some(part) => [&xxhash_rust::xxh3::xxh3_64(part).to_be_bytes()[..], row].concat().into(),
        }
    }

    /// The row key inside a placement key.
    pub fn row_key(&self, placement_key: &Bytes) -> Bytes {
        let hash_bytes = if self.hash.is_some() { HASH_BYTES } else { 0 };
        placement_key.slice(hash_bytes.min(placement_key.len())..)
    }

    /// The part of `row` that is hashed, or `None` in an ordered table.
    pub fn hashed_part<'a>(&self, row: &'a [u8]) -> Option<&'a [u8]> {
        let separator = &self.hash.as_ref()?.separator[..];
        if separator.is_empty() {
            return Some(row);
        }
        Some(&row[..row.windows(separator.len()).position(|window| window == separator).unwrap_or(row.len())])
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::HashPartitioning;

    #[test]
    fn a_prefix_of_high_bytes_ends_at_the_next_prefix_or_never() {
        assert_eq!(KeyRange::prefix(b"abc\xff\xff").end, "abd");
        assert_eq!(KeyRange::prefix(b"\xff").end, "");
    }

    #[test]
    fn ranges_unite_when_they_touch() {
        let ranges = [("m", ""), ("a", "c"), ("c", "d"), ("b", "b"), ("x", "y"), ("f", "g")];
        let united = KeyRange::unite(ranges.map(|(start, end)| KeyRange::new(start, end)).to_vec());
        assert_eq!(united, [KeyRange::new("a", "d"), KeyRange::new("f", "g"), KeyRange::new("m", "")]);
    }

    #[test]
    fn one_side_of_a_boundary_holds_each_position() {
        let (left, right) = (KeyRange::new("", "m"), KeyRange::new("m", ""));
        let holders = |position| (left.holds(position), right.holds(position));
        assert_eq!(holders(Position::At(b"m")), (false, true));
        assert_eq!(holders(Position::Before(b"m")), (true, false));
        assert_eq!(holders(Position::Before(b"")), (false, true));
    }

    #[test]
    fn the_placement_hash_is_pinned() {
        let schema = TableSchema { hash: Some(HashPartitioning { separator: "/".into() }), ..Default::default() };
        assert_eq!(schema.placement_key(&"/x".into()), &b"\x2d\x06\x80\x05\x38\xd3\x94\xc2/x"[..]);
    }
}
