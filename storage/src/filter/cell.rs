//! What each filter makes of one cell.

use super::tree::{FilterTree, Node};
use super::{MatchState, RowHint};
use crate::cursor::Arena;
use crate::meter::{Cause, Rules};
use bytes::Bytes;
use rangebase_proto::{ColumnPaginationFilter, ColumnRangeFilter, key_after};

/// What DependentColumnFilters may remember of one row. More counts as too much work.
const TIMESTAMPS: usize = 1_000_000;

pub struct Candidate<'a> {
    pub family: &'a Bytes,
    pub qualifier: &'a [u8],
    pub timestamp: i64,
    pub value: &'a [u8],
}

impl Candidate<'_> {
    fn is_in(&self, family: &[u8], qualifier: &[u8]) -> bool {
        self.family == family && self.qualifier == qualifier
    }
}

/// Where the next cell of interest is, nearest first.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum NextCell {
    Version,
    Column,
    /// At or after this qualifier, which is above the present one.
    Seek(Bytes),
    Family,
}

/// What is returned in place of a value.
#[derive(Clone, Copy, PartialEq)]
pub enum Transform {
    Value,
    Empty,
    Length,
    Number(u32),
}

impl Transform {
    fn then(self, next: Self) -> Self {
        match (self, next) {
            (_, Self::Value) => self,
            (Self::Empty, Self::Length) => Self::Number(0),
            (Self::Length | Self::Number(_), Self::Length) => Self::Number(size_of::<u32>() as u32),
            _ => next,
        }
    }

    /// The length of what `apply` returns.
    pub fn length(self, value: &[u8]) -> usize {
        match self {
            Self::Value => value.len(),
            Self::Empty => 0,
            Self::Length | Self::Number(_) => size_of::<u32>(),
        }
    }

    pub fn apply(self, value: &[u8], arena: &mut Arena) -> Bytes {
        match self {
            Self::Value => arena.copy(value),
            Self::Empty => Bytes::new(),
            Self::Length => arena.copy(&(value.len() as u32).to_be_bytes()),
            Self::Number(number) => arena.copy(&number.to_be_bytes()),
        }
    }
}

pub struct Verdict {
    pub include: bool,
    pub step: NextCell,
    pub transform: Transform,
}

impl Verdict {
    pub const INCLUDE: Self = Self { include: true, step: NextCell::Version, transform: Transform::Value };
    const INCLUDE_NEWEST: Self = Self { include: true, step: NextCell::Column, transform: Transform::Value };

    pub fn reject(step: NextCell) -> Self {
        Self { include: false, step, transform: Transform::Value }
    }

    fn unless(rejected: bool, step: NextCell) -> Self {
        if rejected { Self::reject(step) } else { Self::INCLUDE }
    }

    /// SkipFilter and WhileMatchFilter take any other verdict for a mismatch.
    fn is_plain_include(&self) -> bool {
        self.include && self.step == NextCell::Version
    }
}

impl FilterTree<'_> {
    pub(super) fn cell(&self, node: usize, state: &mut MatchState<'_>, cell: &Candidate<'_>) -> Verdict {
        let (memory, meter) = (&mut state.memory[node], state.meter);
        match &self.nodes[node] {
            Node::All(children) => self.all(children, state, cell),
            Node::Any(children) => self.any(children, state, cell),
            Node::Skip(child) => {
                let verdict = self.cell(*child, state, cell);
                state.memory[node].rejects |= !verdict.is_plain_include();
                verdict
            }
            Node::WhileMatch(child) => {
                let verdict = self.cell(*child, state, cell);
                state.memory[node].done |= !verdict.is_plain_include();
                verdict
            }
            Node::Row(_) | Node::RandomRow(_) | Node::InclusiveStop(_) | Node::RowRanges(_) | Node::FuzzyRow(_) => {
                Verdict::unless(memory.rejects, NextCell::Family)
            }
            Node::Page(_) => Verdict::INCLUDE,
            Node::Family(test) => Verdict::unless(!test.passes(cell.family, meter), NextCell::Family),
            Node::Qualifier(test) if test.passes(cell.qualifier, meter) => Verdict::INCLUDE,
            Node::Qualifier(_) if self.counts_cells => Verdict::reject(NextCell::Version),
            Node::Qualifier(test) => {
                Verdict::reject(match test.passing().map(|ranges| RowHint::of_ranges(ranges, cell.qualifier, false)) {
                    Some(RowHint::SkipTo(qualifier)) => NextCell::Seek(qualifier),
                    Some(RowHint::End) => NextCell::Family,
                    Some(RowHint::Read) | None => NextCell::Column,
                })
            }
            Node::Value(test) => Verdict::unless(!test.passes(cell.value, meter), NextCell::Version),
            Node::SingleColumnValue(column, test) => {
                let decided = memory.matched || (memory.found && column.latest_version_only);
                if !decided && cell.is_in(&column.family, &column.qualifier) {
                    (memory.found, memory.matched) = (true, test.passes(cell.value, meter));
                }
                Verdict::unless(memory.found && !memory.matched && column.latest_version_only, NextCell::Family)
            }
            Node::ColumnValue(column, test) if cell.is_in(&column.family, &column.qualifier) => {
                memory.found = true;
                Verdict::unless(!test.passes(cell.value, meter), NextCell::Version)
            }
            Node::ColumnValue(column, _) => Verdict::reject(match () {
                _ if self.counts_cells && !memory.found => NextCell::Column,
                _ if cell.family == &column.family && cell.qualifier < &column.qualifier[..] => {
                    NextCell::Seek(column.qualifier.clone())
                }
                _ => NextCell::Family,
            }),
            Node::DependentColumn(column, test) if cell.is_in(&column.family, &column.qualifier) => {
                let passes = test.as_ref().is_none_or(|test| test.passes(cell.value, meter));
                state.timestamps.extend(passes.then_some((node, cell.timestamp)));
                if state.timestamps.len() > TIMESTAMPS && meter.rules != Rules::FirstLevel {
                    meter.charge(u64::MAX, Cause::Parts);
                }
                Verdict::unless(!passes || column.drop_dependent_column, NextCell::Version)
            }
            Node::DependentColumn(..) => Verdict::INCLUDE,
            Node::ColumnPrefixes(prefixes) => column_prefixes(prefixes, cell.qualifier),
            Node::ColumnRange(range) => column_range(range, cell.qualifier),
            Node::ColumnPagination(page) => column_pagination(page, &mut memory.count, cell.qualifier),
            Node::ColumnCount(limit) => {
                memory.count = memory.count.saturating_add(1);
                Verdict { include: memory.count <= *limit, ..Verdict::INCLUDE_NEWEST }
            }
            Node::KeyOnly { length_as_value: true } => Verdict { transform: Transform::Length, ..Verdict::INCLUDE },
            Node::KeyOnly { length_as_value: false } => Verdict { transform: Transform::Empty, ..Verdict::INCLUDE },
            Node::FirstKeyOnly => Verdict::unless(std::mem::replace(&mut memory.found, true), NextCell::Family),
            Node::FirstKeyMatching(qualifiers) => {
                let found_before = memory.found;
                memory.found |= qualifiers.binary_search_by(|name| name[..].cmp(cell.qualifier)).is_ok();
                Verdict::unless(found_before, NextCell::Family)
            }
            Node::Timestamps(timestamps) => match timestamps.binary_search(&cell.timestamp) {
                Ok(_) => Verdict::INCLUDE,
                Err(0) => Verdict::reject(NextCell::Column),
                Err(_) => Verdict::reject(NextCell::Version),
            },
        }
    }

    /// The parts after the first to reject a cell do not see it.
    fn all(&self, children: &[usize], state: &mut MatchState<'_>, cell: &Candidate<'_>) -> Verdict {
        let mut all = Verdict::INCLUDE;
        for &child in children {
            if !all.include {
                // These two filters have no state, and may know a longer seek.
                if matches!(self.nodes[child], Node::ColumnPrefixes(_) | Node::ColumnRange(_))
                    && let step = self.cell(child, state, cell).step
                    && (!self.counts_cells || matches!(step, NextCell::Seek(_)))
                {
                    all.step = all.step.max(step);
                }
            } else if self.is_done(child, state) {
                return Verdict::reject(NextCell::Family);
            } else {
                let Verdict { include, step, transform } = self.cell(child, state, cell);
                all = Verdict { include, step: all.step.max(step), transform: all.transform.then(transform) };
            }
        }
        all
    }

    /// Each part sees the cells that it would see if it stood alone.
    fn any(&self, children: &[usize], state: &mut MatchState<'_>, cell: &Candidate<'_>) -> Verdict {
        let (mut any, mut seeks) = (Verdict::reject(NextCell::Family), false);
        for &child in children {
            if self.is_done(child, state) {
                continue;
            }
            let memory = &state.memory[child];
            if memory.spared_family == cell.family
                && memory.spared_below.as_ref().is_none_or(|below| cell.qualifier < &below[..])
            {
                any.step = any.step.min(memory.spared_below.clone().map_or(NextCell::Family, NextCell::Seek));
                continue;
            }
            let Verdict { include, step, transform } = self.cell(child, state, cell);
            if self.counts_cells && step != NextCell::Version {
                let memory = &mut state.memory[child];
                memory.spared_family = cell.family.clone();
                memory.spared_below = match &step {
                    NextCell::Seek(qualifier) => Some(qualifier.clone()),
                    NextCell::Column => {
                        Some(state.next_column.get_or_insert_with(|| key_after(cell.qualifier)).clone())
                    }
                    NextCell::Version | NextCell::Family => None,
                };
            }
            seeks |= matches!(step, NextCell::Seek(_));
            any.step = any.step.min(step);
            if include {
                (any.include, any.transform) = (true, any.transform.then(transform));
            }
        }
        // As in HBase, where it decides whether a SkipFilter or a WhileMatchFilter sees a mismatch.
        if any.include && seeks && self.counts_cells {
            any.step = NextCell::Version;
        }
        any
    }
}

fn column_prefixes(prefixes: &[&Bytes], qualifier: &[u8]) -> Verdict {
    let (below, above) = prefixes.split_at(prefixes.partition_point(|prefix| &prefix[..] <= qualifier));
    if below.last().is_some_and(|prefix| qualifier.starts_with(prefix)) {
        return Verdict::INCLUDE;
    }
    Verdict::reject(above.first().map_or(NextCell::Family, |&prefix| NextCell::Seek(prefix.clone())))
}

fn column_range(range: &ColumnRangeFilter, qualifier: &[u8]) -> Verdict {
    if qualifier < &range.min[..] {
        return Verdict::reject(NextCell::Seek(range.min.clone()));
    }
    if !range.min.is_empty() && !range.min_inclusive && qualifier == range.min {
        return Verdict::reject(NextCell::Column);
    }
    let within = range.max.is_empty() || qualifier < &range.max[..] || (range.max_inclusive && qualifier == range.max);
    Verdict::unless(!within, NextCell::Family)
}

fn column_pagination(page: &ColumnPaginationFilter, count: &mut u64, qualifier: &[u8]) -> Verdict {
    let offset = if page.from_qualifier.is_some() { 0 } else { page.offset.into() };
    if *count >= offset + u64::from(page.limit) {
        return Verdict::reject(NextCell::Family);
    }
    if let Some(from) = page.from_qualifier.as_ref().filter(|from| *count == 0 && qualifier < &from[..]) {
        return Verdict::reject(NextCell::Seek(from.clone()));
    }
    *count += 1;
    Verdict { include: *count > offset, ..Verdict::INCLUDE_NEWEST }
}
