//! A filter, checked and made ready to run.

use super::compare::{BYTES_PER_STEP, DFA_BYTES, Test};
use crate::meter::{Cause, Meter};
use bytes::Bytes;
use rangebase_proto::filter::Kind;
use rangebase_proto::{
    ColumnPaginationFilter, ColumnRangeFilter, ColumnValueFilter, Comparison, DependentColumnFilter, Error, Filter,
    FuzzyKey, KeyRange, Result, SingleColumnValueFilter, comparison, limits,
};

/// The most regular expressions in one filter. Each may take megabytes and milliseconds to compile.
const REGEXES: usize = 256;
const REGEX_MEMORY: usize = 32 << 20;

// Prices in steps.
const PREPARING: u64 = 100;
const PART: u64 = 15;
const LEVEL: u64 = 5;
const HALVING: u64 = 10;
const DEPENDENT: u64 = 100;

/// Children are indexes into the tree's nodes.
pub enum Node<'a> {
    /// An AND. Without children it passes everything.
    All(Vec<usize>),
    Any(Vec<usize>),
    Skip(usize),
    WhileMatch(usize),
    Row(Test<'a>),
    Family(Test<'a>),
    Qualifier(Test<'a>),
    Value(Test<'a>),
    SingleColumnValue(&'a SingleColumnValueFilter, Test<'a>),
    ColumnValue(&'a ColumnValueFilter, Test<'a>),
    DependentColumn(&'a DependentColumnFilter, Option<Test<'a>>),
    /// Sorted and disjoint. A PrefixFilter is one range.
    RowRanges(Vec<KeyRange>),
    InclusiveStop(&'a Bytes),
    Page(u64),
    /// Sorted, and none is a prefix of another.
    ColumnPrefixes(Vec<&'a Bytes>),
    ColumnRange(&'a ColumnRangeFilter),
    ColumnPagination(&'a ColumnPaginationFilter),
    ColumnCount(u64),
    KeyOnly {
        length_as_value: bool,
    },
    FirstKeyOnly,
    /// Sorted, as are the timestamps.
    FirstKeyMatching(Vec<&'a Bytes>),
    Timestamps(Vec<i64>),
    RandomRow(f32),
    FuzzyRow(&'a [FuzzyKey]),
}

#[derive(Default)]
pub struct FilterTree<'a> {
    /// The root comes first.
    pub nodes: Vec<Node<'a>>,
    /// Sorted.
    pub hidden_columns: Vec<(&'a [u8], &'a [u8])>,
    /// The nodes that are DependentColumnFilters.
    pub dependents: Vec<usize>,
    /// Whether some part must see the cells that others reject. If so, cells are skipped only where HBase skips them.
    pub counts_cells: bool,
    pub ends_at_a_mismatch: bool,
    /// The steps that the parts take for a cell or a row key, beside their tests and its bytes.
    steps: u64,
    /// The keys that the parts may compare a qualifier or a row key with.
    comparisons: u64,
    pub fuzzy_keys: u64,
    fuzzy_bytes: u64,
    dfa_bytes: usize,
    regexes: usize,
    regex_memory: usize,
}

impl<'a> FilterTree<'a> {
    pub fn new(filter: &'a Filter, meter: &Meter<'_>) -> Result<Self> {
        let mut tree = Self { dfa_bytes: DFA_BYTES / count_regexes(filter).max(1), ..Self::default() };
        tree.add(filter, true, 1, meter)?;
        tree.hidden_columns.sort_unstable();
        Ok(tree)
    }

    /// What it costs to show every part a qualifier or a row key of this length.
    pub fn steps_for(&self, key_bytes: usize) -> u64 {
        self.steps + self.comparisons * (key_bytes / BYTES_PER_STEP) as u64
    }

    /// The bytes that the fuzzy keys may compare with a row key of this length.
    pub fn fuzzy_bytes_for(&self, key_bytes: usize) -> u64 {
        self.fuzzy_bytes.min(self.fuzzy_keys * key_bytes as u64)
    }

    /// Adds a filter and returns its index. `in_lists` says that only ANDs and ORs are above it: in HBase, no other
    /// parent lets a filter drop cells at the end of the row.
    fn add(&mut self, filter: &'a Filter, in_lists: bool, depth: u64, meter: &Meter<'_>) -> Result<usize> {
        let items = sorted_items(filter);
        if !meter.charge(PREPARING * (1 + items), Cause::Parts) {
            return Err(meter.refusal("the filter"));
        }
        // A list is searched by halves, and each part above this one asks whether it is done.
        let halvings = u64::from(items.checked_ilog2().unwrap_or(0));
        self.steps += PART + LEVEL * depth + HALVING * halvings;
        self.comparisons += 1 + halvings;
        let index = self.nodes.len();
        self.nodes.push(Node::FirstKeyOnly);
        let mut add_all = |filters: &'a [Filter]| {
            filters.iter().map(|child| self.add(child, in_lists, depth + 1, meter)).collect::<Result<_>>()
        };
        let node = match filter.kind.as_ref().ok_or_else(|| Error::invalid("a filter is of no known kind"))? {
            Kind::Any(list) if !list.filters.is_empty() => Node::Any(add_all(&list.filters)?),
            Kind::All(list) | Kind::Any(list) => Node::All(add_all(&list.filters)?),
            Kind::Skip(child) => Node::Skip(self.add(child, false, depth + 1, meter)?),
            Kind::WhileMatch(child) => Node::WhileMatch(self.add(child, false, depth + 1, meter)?),
            Kind::Row(test) => Node::Row(self.test(Some(test), meter)?),
            Kind::Family(test) => Node::Family(self.test(Some(test), meter)?),
            Kind::Qualifier(test) => Node::Qualifier(self.test(Some(test), meter)?),
            Kind::Value(test) => Node::Value(self.test(Some(test), meter)?),
            Kind::SingleColumnValue(column) => {
                if column.exclude_column && in_lists {
                    self.hidden_columns.push((&column.family, &column.qualifier));
                }
                Node::SingleColumnValue(column, self.test(column.comparison.as_ref(), meter)?)
            }
            Kind::ColumnValue(column) => Node::ColumnValue(column, self.test(column.comparison.as_ref(), meter)?),
            Kind::DependentColumn(column) => {
                self.steps += DEPENDENT;
                self.dependents.extend(in_lists.then_some(index));
                let test = column.comparison.as_ref().map(|test| self.test(Some(test), meter)).transpose()?;
                Node::DependentColumn(column, test)
            }
            Kind::Prefix(prefix) => Node::RowRanges(vec![KeyRange::prefix(prefix)]),
            Kind::RowRanges(list) => Node::RowRanges(KeyRange::unite(list.ranges.clone())),
            Kind::InclusiveStop(row) => Node::InclusiveStop(row),
            Kind::Page(rows) => Node::Page(*rows),
            Kind::ColumnPrefixes(list) if list.values.is_empty() => Node::All(Vec::new()),
            Kind::ColumnPrefixes(list) => {
                let mut prefixes = sorted(&list.values);
                prefixes.dedup_by(|longer, kept| longer.starts_with(kept));
                Node::ColumnPrefixes(prefixes)
            }
            Kind::ColumnRange(range) => Node::ColumnRange(range),
            Kind::ColumnPagination(page) => Node::ColumnPagination(page),
            Kind::ColumnCount(limit) => Node::ColumnCount((*limit).into()),
            Kind::KeyOnly(keys) => Node::KeyOnly { length_as_value: keys.length_as_value },
            Kind::FirstKeyOnly(_) => Node::FirstKeyOnly,
            Kind::FirstKeyMatchingQualifiers(list) => Node::FirstKeyMatching(sorted(&list.values)),
            Kind::Timestamps(list) => Node::Timestamps(sorted(list.timestamps.iter().copied())),
            Kind::RandomRow(random) => Node::RandomRow(random.chance),
            Kind::FuzzyRow(fuzzy) => {
                self.fuzzy_keys += fuzzy.keys.len() as u64;
                self.fuzzy_bytes += fuzzy.keys.iter().map(|fuzzy| fuzzy.key.len() as u64).sum::<u64>();
                Node::FuzzyRow(checked_masks(&fuzzy.keys)?)
            }
        };
        use Node::*;
        self.ends_at_a_mismatch |= matches!(node, WhileMatch(_));
        self.counts_cells |= matches!(node, Skip(_) | WhileMatch(_) | SingleColumnValue(..) | DependentColumn(..))
            || matches!(node, ColumnPagination(_) | ColumnCount(_) | FirstKeyOnly | FirstKeyMatching(_));
        self.nodes[index] = node;
        Ok(index)
    }

    fn test(&mut self, comparison: Option<&'a Comparison>, meter: &Meter<'_>) -> Result<Test<'a>> {
        let test = Test::required(comparison, self.dfa_bytes, meter)?;
        if let Some(memory) = test.regex_memory() {
            (self.regexes, self.regex_memory) = (self.regexes + 1, self.regex_memory + memory);
            limits::check("the filter", self.regexes, "regular expressions or more", REGEXES)?;
            limits::check("the filter", self.regex_memory, "bytes of compiled regular expressions", REGEX_MEMORY)?;
        }
        Ok(test)
    }
}

fn sorted<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items: Vec<_> = items.into_iter().collect();
    items.sort_unstable();
    items
}

fn checked_masks(keys: &[FuzzyKey]) -> Result<&[FuzzyKey]> {
    match keys.iter().all(|fuzzy| fuzzy.mask.len() == fuzzy.key.len() && fuzzy.mask.iter().all(|&byte| byte <= 1)) {
        true => Ok(keys),
        false => Err(Error::invalid("a fuzzy key needs a mask of its own length, of 0 (fixed) and 1 (any byte)")),
    }
}

/// The length of the part's own list, which is sorted when it is prepared.
fn sorted_items(filter: &Filter) -> u64 {
    match &filter.kind {
        Some(Kind::RowRanges(list)) => list.ranges.len() as u64,
        Some(Kind::ColumnPrefixes(list) | Kind::FirstKeyMatchingQualifiers(list)) => list.values.len() as u64,
        Some(Kind::Timestamps(list)) => list.timestamps.len() as u64,
        _ => 0,
    }
}

pub fn count_regexes(filter: &Filter) -> usize {
    let comparison = match &filter.kind {
        Some(Kind::All(list) | Kind::Any(list)) => return list.filters.iter().map(count_regexes).sum(),
        Some(Kind::Skip(child) | Kind::WhileMatch(child)) => return count_regexes(child),
        Some(Kind::Row(test) | Kind::Family(test) | Kind::Qualifier(test) | Kind::Value(test)) => Some(test),
        Some(Kind::SingleColumnValue(column)) => column.comparison.as_ref(),
        Some(Kind::ColumnValue(column)) => column.comparison.as_ref(),
        Some(Kind::DependentColumn(column)) => column.comparison.as_ref(),
        _ => None,
    };
    comparison.is_some_and(is_regex).into()
}

pub fn is_regex(test: &Comparison) -> bool {
    matches!(test.comparator, Some(comparison::Comparator::Regex(_)))
}
