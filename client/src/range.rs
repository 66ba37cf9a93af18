//! Ranges of row keys.

use crate::IntoBytes;
use bytes::Bytes;
use rangebase_proto::{KeyRange, key_after};
use std::ops::{Bound, Range, RangeFrom, RangeFull, RangeInclusive, RangeTo, RangeToInclusive};

/// A range of row keys, which are ordered as unsigned bytes. Rust's ranges convert into it.
///
/// ```
/// use rangebase_client::RowRange;
/// use std::ops::Bound::{Excluded, Included};
///
/// assert!(RowRange::from("a".."m").contains("kiwi"));
/// assert!(!RowRange::from((Excluded("a"), Included("m"))).contains("a"));
/// assert!(RowRange::prefix("user/").intersect("user/5"..).contains("user/7"));
/// // An empty key is the lowest key, and not an open end.
/// assert!(!RowRange::from("a".."").contains("kiwi"));
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct RowRange(
    /// `None` holds no key.
    pub(crate) Option<KeyRange>,
);

impl RowRange {
    /// Every key that starts with `prefix`.
    pub fn prefix(prefix: impl AsRef<[u8]>) -> Self {
        Self(Some(KeyRange::prefix(prefix.as_ref())))
    }

    /// The keys that are in both ranges.
    #[must_use]
    pub fn intersect(&self, other: impl Into<Self>) -> Self {
        Self(self.0.as_ref().zip(other.into().0).and_then(|(this, other)| this.intersect(&other)))
    }

    /// Whether `key` is in the range.
    pub fn contains(&self, key: impl AsRef<[u8]>) -> bool {
        self.0.as_ref().is_some_and(|range| range.contains(key.as_ref()))
    }
}

impl<K: IntoBytes> From<(Bound<K>, Bound<K>)> for RowRange {
    fn from((low, high): (Bound<K>, Bound<K>)) -> Self {
        let start = match low.map(K::into_bytes) {
            Bound::Included(key) => key,
            Bound::Excluded(key) => key_after(&key),
            Bound::Unbounded => Bytes::new(),
        };
        let end = match high.map(K::into_bytes) {
            Bound::Included(key) => key_after(&key),
            Bound::Excluded(key) if key.is_empty() => return Self(None),
            Bound::Excluded(key) => key,
            Bound::Unbounded => Bytes::new(),
        };
        Self(Some(KeyRange { start, end }).filter(|range| !range.is_empty()))
    }
}

impl<K: IntoBytes> From<Range<K>> for RowRange {
    fn from(range: Range<K>) -> Self {
        (Bound::Included(range.start), Bound::Excluded(range.end)).into()
    }
}

impl<K: IntoBytes> From<RangeInclusive<K>> for RowRange {
    fn from(range: RangeInclusive<K>) -> Self {
        let (first, last) = range.into_inner();
        (Bound::Included(first), Bound::Included(last)).into()
    }
}

impl<K: IntoBytes> From<RangeFrom<K>> for RowRange {
    fn from(range: RangeFrom<K>) -> Self {
        (Bound::Included(range.start), Bound::Unbounded).into()
    }
}

impl<K: IntoBytes> From<RangeTo<K>> for RowRange {
    fn from(range: RangeTo<K>) -> Self {
        (Bound::Unbounded, Bound::Excluded(range.end)).into()
    }
}

impl<K: IntoBytes> From<RangeToInclusive<K>> for RowRange {
    fn from(range: RangeToInclusive<K>) -> Self {
        (Bound::Unbounded, Bound::Included(range.end)).into()
    }
}

impl From<RangeFull> for RowRange {
    fn from(_: RangeFull) -> Self {
        Self(Some(KeyRange::default()))
    }
}
