//! Server-side filters: built from types, or parsed from HBase's string language.

mod comparison;
mod named;
pub(crate) mod parse;
mod strings;
mod tokens;

pub use comparison::{Comparator, Comparison};

use crate::{Error, IntoBytes, Result, RowRange};
use bytes::Bytes;
use rangebase_proto::filter::Kind;
use rangebase_proto::{
    self as wire, ByteStrings, ColumnPaginationFilter, ColumnRangeFilter, ColumnValueFilter, DependentColumnFilter,
    Empty, FilterList, FuzzyKey, FuzzyRowFilter, KeyOnlyFilter, RandomRowFilter, RowRangesFilter,
    SingleColumnValueFilter, TimestampsFilter, limits,
};
use std::str::FromStr;

/// Decides on the server which rows and cells a read returns. Each means what HBase's filter of that name means.
///
/// A filter sees every version that the family keeps, so it can surface an older one.
///
/// ```
/// use rangebase_client::{Comparison, Filter};
///
/// let typed = Filter::prefix("user/").and(Filter::value(Comparison::equal("admin")));
/// let parsed: Filter = "PrefixFilter('user/') AND ValueFilter(=, 'binary:admin')".parse()?;
/// assert_eq!(typed, parsed);
/// # Ok::<(), rangebase_client::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Filter {
    pub(crate) wire: wire::Filter,
}

/// Reads HBase's filter string language. In a quoted string, `\xNN` stands for a byte and `''` for a quote.
///
/// HBase and the Thrift port know no `\xNN`. [`Filter::from_hbase`] reads a string as they do, and
/// [`Filter::string_caveat`] tells whether that makes a difference.
///
/// ```
/// let error = "PrefixFilter('a') AND ValueFilter(=)".parse::<rangebase_client::Filter>().unwrap_err();
/// assert!(error.to_string().starts_with("in the filter at character 36"));
/// ```
impl FromStr for Filter {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Ok(Self { wire: parse::parse_filter(text.as_bytes(), true)? })
    }
}

/// Filter strings that are shared with HBase's clients.
impl Filter {
    /// Reads a filter string as HBase and the Thrift port do: between quotes, only `''` is special.
    ///
    /// ```
    /// use rangebase_client::Filter;
    ///
    /// assert_eq!(Filter::from_hbase(r"PrefixFilter('\x41')")?, Filter::prefix(r"\x41"));
    /// assert_eq!(Filter::from_hbase(b"PrefixFilter('\xff')")?, Filter::prefix(&[0xff][..]));
    /// # Ok::<(), rangebase_client::Error>(())
    /// ```
    pub fn from_hbase(text: impl AsRef<[u8]>) -> Result<Self> {
        Ok(Self { wire: parse::parse_filter(text.as_ref(), false)? })
    }

    /// A warning for the user, if [`parse`](str::parse) and [`from_hbase`](Self::from_hbase) make different filters of
    /// `text`. It names a spelling on which they agree, if there is one.
    ///
    /// ```
    /// use rangebase_client::Filter;
    ///
    /// assert_eq!(Filter::string_caveat("PrefixFilter('A')"), None);
    /// assert!(Filter::string_caveat(r"PrefixFilter('\x41')").unwrap().ends_with("'A' means the same everywhere"));
    /// ```
    pub fn string_caveat(text: &str) -> Option<String> {
        parse::parse_with_caveat(text.as_bytes(), true).ok()?.1
    }
}

/// Combining filters.
impl Filter {
    /// Passes what every one of `filters` passes. An empty list passes everything.
    pub fn all(filters: impl IntoIterator<Item = Self>) -> Self {
        Self::list(Kind::All, filters)
    }

    /// Passes what any of `filters` passes. An empty list passes everything, as in HBase.
    pub fn any(filters: impl IntoIterator<Item = Self>) -> Self {
        Self::list(Kind::Any, filters)
    }

    /// Passes what both pass. `other` sees only what `self` lets through.
    pub fn and(mut self, other: Self) -> Self {
        match &mut self.wire.kind {
            Some(Kind::All(list)) if !other.is_too_deep() => list.filters.push(other.wire),
            _ => return Self::all([self, other]),
        }
        self
    }

    /// Passes what either passes.
    pub fn or(mut self, other: Self) -> Self {
        match &mut self.wire.kind {
            Some(Kind::Any(list)) if !list.filters.is_empty() && !other.is_too_deep() => list.filters.push(other.wire),
            _ => return Self::any([self, other]),
        }
        self
    }

    /// Drops a whole row if `inner` rejects any of its cells.
    pub fn skip(inner: Self) -> Self {
        if inner.is_too_deep() { inner } else { Self::new(Kind::Skip(inner.wire.into())) }
    }

    /// Ends the scan at the first thing that `inner` rejects.
    pub fn while_match(inner: Self) -> Self {
        if inner.is_too_deep() { inner } else { Self::new(Kind::WhileMatch(inner.wire.into())) }
    }

    fn new(kind: Kind) -> Self {
        Self { wire: wire::Filter { kind: Some(kind) } }
    }

    fn list(join: fn(FilterList) -> Kind, members: impl IntoIterator<Item = Self>) -> Self {
        let mut filters = Vec::new();
        for member in members {
            if member.is_too_deep() {
                return member;
            }
            filters.push(member.wire);
        }
        Self::new(join(FilterList { filters }))
    }

    /// Such a filter will be refused. It grows no deeper, as cloning or dropping it could overflow the stack.
    fn is_too_deep(&self) -> bool {
        fn depth(filter: &wire::Filter) -> usize {
            1 + match &filter.kind {
                Some(Kind::All(list) | Kind::Any(list)) => list.filters.iter().map(depth).max().unwrap_or(0),
                Some(Kind::Skip(inner) | Kind::WhileMatch(inner)) => depth(inner),
                _ => 0,
            }
        }
        depth(&self.wire) > limits::FILTER_DEPTH
    }
}

/// Filters that keep or drop whole rows.
impl Filter {
    /// Rows whose key passes.
    pub fn row(comparison: Comparison) -> Self {
        Self::new(Kind::Row(comparison.0))
    }

    /// Rows whose key starts with `prefix`.
    pub fn prefix(prefix: impl IntoBytes) -> Self {
        Self::new(Kind::Prefix(prefix.into_bytes()))
    }

    /// Ends the scan after this row.
    pub fn inclusive_stop(row: impl IntoBytes) -> Self {
        Self::new(Kind::InclusiveStop(row.into_bytes()))
    }

    /// Rows in any of the ranges.
    pub fn row_ranges(ranges: impl IntoIterator<Item = impl Into<RowRange>>) -> Self {
        let ranges = ranges.into_iter().filter_map(|range| range.into().0).collect();
        Self::new(Kind::RowRanges(RowRangesFilter { ranges }))
    }

    /// Rows whose key starts like any of the patterns, in which `None` stands for any byte.
    ///
    /// ```
    /// let pattern = b"????/2024".map(|byte| (byte != b'?').then_some(byte));
    /// let any_user = rangebase_client::Filter::fuzzy_row([pattern]);
    /// ```
    pub fn fuzzy_row(patterns: impl IntoIterator<Item = impl AsRef<[Option<u8>]>>) -> Self {
        let key = |pattern: &[Option<u8>]| FuzzyKey {
            key: pattern.iter().map(|byte| byte.unwrap_or(0)).collect(),
            mask: pattern.iter().map(|byte| u8::from(byte.is_none())).collect(),
        };
        let keys = patterns.into_iter().map(|pattern| key(pattern.as_ref())).collect();
        Self::new(Kind::FuzzyRow(FuzzyRowFilter { keys }))
    }

    /// Each row with this chance, from 0 to 1.
    pub fn random_row(chance: f32) -> Self {
        Self::new(Kind::RandomRow(RandomRowFilter { chance }))
    }

    /// The first `rows` rows that reach this filter. [`Scan::limit`](crate::Scan::limit) is usually what is wanted.
    pub fn page(rows: u64) -> Self {
        Self::new(Kind::Page(rows))
    }

    /// Rows in which one column passes a test.
    pub fn single_column_value(test: ColumnTest) -> Self {
        Self::new(Kind::SingleColumnValue(test.0))
    }
}

/// Filters that keep, drop or change cells. A row that is left with none is not returned.
impl Filter {
    /// Cells whose family's name passes.
    pub fn family(comparison: Comparison) -> Self {
        Self::new(Kind::Family(comparison.0))
    }

    /// Cells whose qualifier passes.
    pub fn qualifier(comparison: Comparison) -> Self {
        Self::new(Kind::Qualifier(comparison.0))
    }

    /// Cells whose value passes.
    pub fn value(comparison: Comparison) -> Self {
        Self::new(Kind::Value(comparison.0))
    }

    /// Only the cells of one column whose value passes.
    pub fn column_value(family: impl IntoBytes, qualifier: impl IntoBytes, comparison: Comparison) -> Self {
        let (family, qualifier) = (family.into_bytes(), qualifier.into_bytes());
        Self::new(Kind::ColumnValue(ColumnValueFilter { family, qualifier, comparison: Some(comparison.0) }))
    }

    /// Cells that share their timestamp with a version of one column, whose value passes `comparison` if there is one.
    pub fn dependent_column(
        family: impl IntoBytes,
        qualifier: impl IntoBytes,
        comparison: Option<Comparison>,
        drop_that_column: bool,
    ) -> Self {
        Self::new(Kind::DependentColumn(DependentColumnFilter {
            family: family.into_bytes(),
            qualifier: qualifier.into_bytes(),
            drop_dependent_column: drop_that_column,
            comparison: comparison.map(|comparison| comparison.0),
        }))
    }

    /// Cells whose qualifier starts with `prefix`.
    pub fn column_prefix(prefix: impl IntoBytes) -> Self {
        Self::column_prefixes([prefix])
    }

    /// Cells whose qualifier starts with any of the prefixes.
    pub fn column_prefixes(prefixes: impl IntoIterator<Item = impl IntoBytes>) -> Self {
        Self::new(Kind::ColumnPrefixes(byte_strings(prefixes)))
    }

    /// Cells whose qualifier is in a range, which is written like one of row keys: `"a".."m"`.
    pub fn column_range(qualifiers: impl Into<RowRange>) -> Self {
        let nothing = || wire::KeyRange::new(&[0][..], &[0][..]);
        let wire::KeyRange { start: min, end: max } = qualifiers.into().0.unwrap_or_else(nothing);
        Self::new(Kind::ColumnRange(ColumnRangeFilter { min, min_inclusive: true, max, max_inclusive: false }))
    }

    /// One version each of up to `limit` columns of a row, after the first `offset`.
    pub fn column_pagination(limit: u32, offset: u32) -> Self {
        Self::new(Kind::ColumnPagination(ColumnPaginationFilter { limit, offset, from_qualifier: None }))
    }

    /// One version each of up to `limit` columns of a row, from `qualifier` on.
    pub fn column_pagination_from(limit: u32, qualifier: impl IntoBytes) -> Self {
        let from_qualifier = Some(qualifier.into_bytes());
        Self::new(Kind::ColumnPagination(ColumnPaginationFilter { limit, offset: 0, from_qualifier }))
    }

    /// The first `cells` cells. It is meant for gets, as it ends a scan at the first row that has more.
    pub fn column_count(cells: u32) -> Self {
        Self::new(Kind::ColumnCount(cells))
    }

    /// Cells with exactly one of these timestamps.
    pub fn timestamps(timestamps: impl IntoIterator<Item = i64>) -> Self {
        Self::new(Kind::Timestamps(TimestampsFilter { timestamps: timestamps.into_iter().collect() }))
    }

    /// The first cell of each row.
    pub fn first_key_only() -> Self {
        Self::new(Kind::FirstKeyOnly(Empty {}))
    }

    /// Each row's cells up to the first that has one of these qualifiers.
    pub fn first_key_matching_qualifiers(qualifiers: impl IntoIterator<Item = impl IntoBytes>) -> Self {
        Self::new(Kind::FirstKeyMatchingQualifiers(byte_strings(qualifiers)))
    }

    /// Empties every value.
    pub fn key_only() -> Self {
        Self::new(Kind::KeyOnly(KeyOnlyFilter { length_as_value: false }))
    }

    /// Replaces every value with its length, as 4 bytes, big-endian.
    pub fn value_length() -> Self {
        Self::new(Kind::KeyOnly(KeyOnlyFilter { length_as_value: true }))
    }
}

fn byte_strings(values: impl IntoIterator<Item = impl IntoBytes>) -> ByteStrings {
    ByteStrings { values: values.into_iter().map(IntoBytes::into_bytes).collect::<Vec<Bytes>>() }
}

/// The test of [`Filter::single_column_value`]. The read must select the column, or the test finds it missing.
///
/// ```
/// use rangebase_client::{ColumnTest, Comparison, Filter};
///
/// let paid = Filter::single_column_value(ColumnTest::new("info", "state", Comparison::equal("paid")).required());
/// ```
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct ColumnTest(SingleColumnValueFilter);

impl ColumnTest {
    /// Passes a row if the column's newest value passes, or if the column is missing.
    pub fn new(family: impl IntoBytes, qualifier: impl IntoBytes, comparison: Comparison) -> Self {
        Self(SingleColumnValueFilter {
            family: family.into_bytes(),
            qualifier: qualifier.into_bytes(),
            comparison: Some(comparison.0),
            latest_version_only: true,
            ..SingleColumnValueFilter::default()
        })
    }

    /// Drops a row that lacks the column.
    pub fn required(mut self) -> Self {
        self.0.filter_if_missing = true;
        self
    }

    /// Passes a row if any version of the column passes.
    pub fn any_version(mut self) -> Self {
        self.0.latest_version_only = false;
        self
    }

    /// Leaves the tested column out of the result.
    pub fn exclude_column(mut self) -> Self {
        self.0.exclude_column = true;
        self
    }
}

#[cfg(test)]
mod tests;
