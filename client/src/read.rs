//! What a get or a scan asks for.

use crate::time::{millis, time_range};
use crate::{Filter, IntoBytes, PageToken, RowRange};
use bytes::Bytes;
use rangebase_proto::{self as wire, FamilySelection, KeyRange};
use std::ops::RangeBounds;
use std::time::Duration;

/// The settings that gets and scans share.
#[derive(Clone, Debug, Default)]
pub(crate) struct ReadOptions {
    selection: wire::Selection,
    whole_families: Vec<Bytes>,
    pub max_staleness_ms: Option<u64>,
}

impl ReadOptions {
    fn family(&mut self, name: Bytes) -> &mut FamilySelection {
        let families = &mut self.selection.families;
        let place = families.binary_search_by(|known| known.family.cmp(&name)).unwrap_or_else(|place| {
            families.insert(place, FamilySelection { family: name, ..FamilySelection::default() });
            place
        });
        &mut families[place]
    }

    pub fn into_selection(mut self) -> Option<wire::Selection> {
        for name in std::mem::take(&mut self.whole_families) {
            self.family(name).qualifiers.clear();
        }
        Some(self.selection).filter(|selection| *selection != wire::Selection::default())
    }
}

macro_rules! option_methods {
    () => {
        /// Selects a whole family. A read that selects nothing returns every family.
        pub fn family(mut self, family: impl IntoBytes) -> Self {
            self.options.whole_families.push(family.into_bytes());
            self
        }

        /// Selects a column.
        pub fn column(mut self, family: impl IntoBytes, qualifier: impl IntoBytes) -> Self {
            self.options.family(family.into_bytes()).qualifiers.push(qualifier.into_bytes());
            self
        }

        /// Returns only versions with these timestamps.
        pub fn time_range(mut self, timestamps: impl RangeBounds<i64>) -> Self {
            self.options.selection.time_range = Some(time_range(timestamps));
            self
        }

        /// Gives one family a time range of its own, and selects the family unless columns of it are selected.
        pub fn family_time_range(mut self, family: impl IntoBytes, timestamps: impl RangeBounds<i64>) -> Self {
            self.options.family(family.into_bytes()).time_range = Some(time_range(timestamps));
            self
        }

        /// Returns up to this many versions of each column. The default, and the least, is one.
        pub fn max_versions(mut self, versions: u32) -> Self {
            self.options.selection.max_versions = versions;
            self
        }

        /// Returns every version that the family keeps.
        pub fn all_versions(self) -> Self {
            self.max_versions(u32::MAX)
        }

        /// Skips this many cells of each family in a row.
        pub fn family_offset(mut self, cells: u32) -> Self {
            self.options.selection.family_offset = cells;
            self
        }

        /// Returns at most this many cells of each family in a row.
        pub fn family_limit(mut self, cells: u32) -> Self {
            self.options.selection.family_limit = Some(cells);
            self
        }

        /// Filters on the server. It replaces an earlier filter: combine several with [`Filter::and`].
        pub fn filter(mut self, filter: Filter) -> Self {
            self.options.selection.filter = Some(Box::new(filter.wire));
            self
        }

        /// Lets any replica answer that was current this recently, those in the client's zone first.
        ///
        /// Such a read works while the region has no leader. Without this, reads are linearizable per row.
        pub fn max_staleness(mut self, bound: Duration) -> Self {
            self.options.max_staleness_ms = Some(millis(bound));
            self
        }
    };
}

/// A read of one row. A row key converts into a get of the newest version of each column.
///
/// ```
/// use rangebase_client::Get;
///
/// let history = Get::new("user/7").column("profile", "email").time_range(1_700_000_000_000..).max_versions(5);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Get {
    row: Bytes,
    options: ReadOptions,
}

impl Get {
    /// Reads the newest version of each column of `row`.
    pub fn new(row: impl IntoBytes) -> Self {
        Self { row: row.into_bytes(), options: ReadOptions::default() }
    }

    option_methods!();

    pub(crate) fn into_wire(self, existence_only: bool) -> wire::Get {
        let max_staleness_ms = self.options.max_staleness_ms;
        wire::Get {
            row: self.row,
            selection: self.options.into_selection(),
            existence_only,
            max_staleness_ms,
            ..Default::default()
        }
    }
}

impl<K: IntoBytes> From<K> for Get {
    fn from(row: K) -> Self {
        Self::new(row)
    }
}

/// A read of many rows, in key order. Each row is read atomically, but the scan as a whole is no snapshot.
///
/// A hashed table is in key order only within one hashed part, and refuses a range that spans several, unless it is
/// the whole table.
///
/// ```
/// use rangebase_client::{Filter, Scan};
///
/// let latest = Scan::prefix("sensor7/").reverse().limit(10);
/// let keys = Scan::ranges(["a".."c", "x".."z"]).filter(Filter::first_key_only().and(Filter::key_only()));
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Scan {
    pub(crate) ranges: Vec<KeyRange>,
    pub(crate) options: ReadOptions,
    pub(crate) reverse: bool,
    pub(crate) limit: Option<u64>,
    pub(crate) page_bytes: u32,
    pub(crate) partial_rows: bool,
    pub(crate) parallel_regions: usize,
    /// The scan starts after both.
    pub(crate) token: Option<PageToken>,
    pub(crate) after_row: Bytes,
}

impl Scan {
    /// Reads the whole table.
    pub fn all() -> Self {
        Self::range(..)
    }

    /// Reads the rows of one range.
    pub fn range(range: impl Into<RowRange>) -> Self {
        Self::ranges([range])
    }

    /// Reads the rows whose keys start with `prefix`.
    pub fn prefix(prefix: impl AsRef<[u8]>) -> Self {
        Self::range(RowRange::prefix(prefix))
    }

    /// Reads each row that is in any of the ranges, once.
    pub fn ranges(ranges: impl IntoIterator<Item = impl Into<RowRange>>) -> Self {
        Self {
            ranges: ranges.into_iter().filter_map(|range| range.into().0).collect(),
            options: ReadOptions::default(),
            reverse: false,
            limit: None,
            page_bytes: 0,
            partial_rows: false,
            parallel_regions: 1,
            token: None,
            after_row: Bytes::new(),
        }
    }

    /// Returns the same rows from the highest key down. The cells of a row keep their order.
    pub fn reverse(mut self) -> Self {
        self.reverse = true;
        self
    }

    /// Goes on where a scan of the same table, ranges and direction gave `token`. With `None` it starts at the start.
    ///
    /// The scan fails on any other token. Its limit, and a filter that counts rows, count from the token on.
    pub fn after(mut self, token: impl Into<Option<PageToken>>) -> Self {
        self.token = token.into();
        self
    }

    /// Goes on after this row, which need not exist, in the scan's own order: also in reverse, and in a hashed table.
    /// An empty key stands before all rows.
    pub fn after_row(mut self, row: impl IntoBytes) -> Self {
        self.after_row = row.into_bytes();
        self
    }

    /// Ends after this many rows.
    pub fn limit(mut self, rows: u64) -> Self {
        self.limit = Some(rows);
        self
    }

    /// About how much one request fetches. The default is 1 MiB, and the most is 16 MiB.
    pub fn page_bytes(mut self, bytes: u32) -> Self {
        self.page_bytes = bytes;
        self
    }

    /// Returns a row that is larger than a page in pieces, so that it need not fit in memory.
    ///
    /// The caller must heed [`Row::is_partial`](crate::Row::is_partial) and
    /// [`Row::is_retraction`](crate::Row::is_retraction).
    pub fn partial_rows(mut self) -> Self {
        self.partial_rows = true;
        self
    }

    /// Reads up to this many regions at once.
    ///
    /// Rows of different regions then come mixed, and a filter that counts rows or ends the scan does so per region.
    pub fn parallel(mut self, regions: usize) -> Self {
        self.parallel_regions = regions.max(1);
        self
    }

    option_methods!();
}
