//! What each filter makes of one cell.

use super::tree::{Node, Tree};
use super::{RowHint, State};
use crate::cursor::Arena;
use crate::read::{Cause, Rules};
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
pub enum Step {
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

    /// Of what `apply` returns.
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
    pub step: Step,
    pub transform: Transform,
}

impl Verdict {
    pub const INCLUDE: Self = Self { include: true, step: Step::Version, transform: Transform::Value };
    const INCLUDE_NEWEST: Self = Self { include: true, step: Step::Column, transform: Transform::Value };

    pub fn reject(step: Step) -> Self {
        Self { include: false, step, transform: Transform::Value }
    }

    fn unless(rejected: bool, step: Step) -> Self {
        if rejected { Self::reject(step) } else { Self::INCLUDE }
    }

    /// Anything else is a mismatch to SkipFilter and WhileMatchFilter.
    fn is_plain_include(&self) -> bool {
        self.include && self.step == Step::Version
    }
}

impl Tree<'_> {
    pub(super) fn cell(&self, node: usize, state: &mut State<'_>, cell: &Candidate<'_>) -> Verdict {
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
                Verdict::unless(memory.rejects, Step::Family)
            }
            Node::Page(_) => Verdict::INCLUDE,
            Node::Family(test) => Verdict::unless(!test.passes(cell.family, meter), Step::Family),
            Node::Qualifier(test) if test.passes(cell.qualifier, meter) => Verdict::INCLUDE,
            Node::Qualifier(_) if self.counts_cells => Verdict::reject(Step::Version),
            Node::Qualifier(test) => {
                Verdict::reject(match test.passing().map(|ranges| RowHint::of_ranges(ranges, cell.qualifier, false)) {
                    Some(RowHint::SkipTo(qualifier)) => Step::Seek(qualifier),
                    Some(RowHint::End) => Step::Family,
                    Some(RowHint::Read) | None => Step::Column,
                })
            }
            Node::Value(test) => Verdict::unless(!test.passes(cell.value, meter), Step::Version),
            Node::SingleColumnValue(column, test) => {
                let decided = memory.matched || (memory.found && column.latest_version_only);
                if !decided && cell.is_in(&column.family, &column.qualifier) {
                    (memory.found, memory.matched) = (true, test.passes(cell.value, meter));
                }
                Verdict::unless(memory.found && !memory.matched && column.latest_version_only, Step::Family)
            }
            Node::ColumnValue(column, test) if cell.is_in(&column.family, &column.qualifier) => {
                memory.found = true;
                Verdict::unless(!test.passes(cell.value, meter), Step::Version)
            }
            Node::ColumnValue(column, _) => Verdict::reject(match () {
                _ if self.counts_cells && !memory.found => Step::Column,
                _ if cell.family == &column.family && cell.qualifier < &column.qualifier[..] => {
                    Step::Seek(column.qualifier.clone())
                }
                _ => Step::Family,
            }),
            Node::DependentColumn(column, test) if cell.is_in(&column.family, &column.qualifier) => {
                let passes = test.as_ref().is_none_or(|test| test.passes(cell.value, meter));
                state.timestamps.extend(passes.then_some((node, cell.timestamp)));
                if state.timestamps.len() > TIMESTAMPS && meter.rules != Rules::FirstLevel {
                    meter.charge(u64::MAX, Cause::Parts);
                }
                Verdict::unless(!passes || column.drop_dependent_column, Step::Version)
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
            Node::FirstKeyOnly => Verdict::unless(std::mem::replace(&mut memory.found, true), Step::Family),
            Node::FirstKeyMatching(qualifiers) => {
                let found_before = memory.found;
                memory.found |= qualifiers.binary_search_by(|name| name[..].cmp(cell.qualifier)).is_ok();
                Verdict::unless(found_before, Step::Family)
            }
            Node::Timestamps(timestamps) => match timestamps.binary_search(&cell.timestamp) {
                Ok(_) => Verdict::INCLUDE,
                Err(0) => Verdict::reject(Step::Column),
                Err(_) => Verdict::reject(Step::Version),
            },
        }
    }

    /// The parts after the first to reject a cell do not see it.
    fn all(&self, children: &[usize], state: &mut State<'_>, cell: &Candidate<'_>) -> Verdict {
        let mut all = Verdict::INCLUDE;
        for &child in children {
            if !all.include {
                // These two remember nothing, and may know a longer leap.
                if matches!(self.nodes[child], Node::ColumnPrefixes(_) | Node::ColumnRange(_))
                    && let step = self.cell(child, state, cell).step
                    && (!self.counts_cells || matches!(step, Step::Seek(_)))
                {
                    all.step = all.step.max(step);
                }
            } else if self.is_done(child, state) {
                return Verdict::reject(Step::Family);
            } else {
                let Verdict { include, step, transform } = self.cell(child, state, cell);
                all = Verdict { include, step: all.step.max(step), transform: all.transform.then(transform) };
            }
        }
        all
    }

    /// Each part sees the cells that it would see if it stood alone.
    fn any(&self, children: &[usize], state: &mut State<'_>, cell: &Candidate<'_>) -> Verdict {
        let (mut any, mut seeks) = (Verdict::reject(Step::Family), false);
        for &child in children {
            if self.is_done(child, state) {
                continue;
            }
            let memory = &state.memory[child];
            if memory.spared_family == cell.family
                && memory.spared_below.as_ref().is_none_or(|below| cell.qualifier < &below[..])
            {
                any.step = any.step.min(memory.spared_below.clone().map_or(Step::Family, Step::Seek));
                continue;
            }
            let Verdict { include, step, transform } = self.cell(child, state, cell);
            if self.counts_cells && step != Step::Version {
                let memory = &mut state.memory[child];
                memory.spared_family = cell.family.clone();
                memory.spared_below = match &step {
                    Step::Seek(qualifier) => Some(qualifier.clone()),
                    Step::Column => Some(state.next_column.get_or_insert_with(|| key_after(cell.qualifier)).clone()),
                    Step::Version | Step::Family => None,
                };
            }
            seeks |= matches!(step, Step::Seek(_));
            any.step = any.step.min(step);
            if include {
                (any.include, any.transform) = (true, any.transform.then(transform));
            }
        }
        // As in HBase, where it decides whether a SkipFilter or a WhileMatchFilter sees a mismatch.
        if any.include && seeks && self.counts_cells {
            any.step = Step::Version;
        }
        any
    }
}

fn column_prefixes(prefixes: &[&Bytes], qualifier: &[u8]) -> Verdict {
    let (below, above) = prefixes.split_at(prefixes.partition_point(|prefix| &prefix[..] <= qualifier));
    if below.last().is_some_and(|prefix| qualifier.starts_with(prefix)) {
        return Verdict::INCLUDE;
    }
    Verdict::reject(above.first().map_or(Step::Family, |&prefix| Step::Seek(prefix.clone())))
}

fn column_range(range: &ColumnRangeFilter, qualifier: &[u8]) -> Verdict {
    if qualifier < &range.min[..] {
        return Verdict::reject(Step::Seek(range.min.clone()));
    }
    if !range.min.is_empty() && !range.min_inclusive && qualifier == range.min {
        return Verdict::reject(Step::Column);
    }
    let within = range.max.is_empty() || qualifier < &range.max[..] || (range.max_inclusive && qualifier == range.max);
    Verdict::unless(!within, Step::Family)
}

fn column_pagination(page: &ColumnPaginationFilter, count: &mut u64, qualifier: &[u8]) -> Verdict {
    let offset = if page.from_qualifier.is_some() { 0 } else { page.offset.into() };
    if *count >= offset + u64::from(page.limit) {
        return Verdict::reject(Step::Family);
    }
    if let Some(from) = page.from_qualifier.as_ref().filter(|from| *count == 0 && qualifier < &from[..]) {
        return Verdict::reject(Step::Seek(from.clone()));
    }
    *count += 1;
    Verdict { include: *count > offset, ..Verdict::INCLUDE_NEWEST }
}
