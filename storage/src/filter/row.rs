//! What each filter makes of a row as a whole, and which rows a scan may skip.

use super::tree::{FilterTree, Node};
use super::{MatchState, Order};
use bytes::Bytes;
use rangebase_proto::{FuzzyKey, KeyRange, key_after};
use xxhash_rust::xxh3::xxh3_64_with_seed;

#[derive(Debug, PartialEq)]
pub enum RowHint {
    Read,
    /// No row passes before this position, which is as in a scan's cursor.
    SkipTo(Bytes),
    End,
}

impl RowHint {
    /// Orders hints by how far they lead.
    fn compare(&self, other: &Self, reverse: bool) -> std::cmp::Ordering {
        let rank = |hint: &Self| match hint {
            Self::Read => 0,
            Self::SkipTo(_) => 1,
            Self::End => 2,
        };
        match (self, other) {
            (Self::SkipTo(left), Self::SkipTo(right)) if reverse => right.cmp(left),
            (Self::SkipTo(left), Self::SkipTo(right)) => left.cmp(right),
            _ => rank(self).cmp(&rank(other)),
        }
    }

    fn nearest(hints: impl Iterator<Item = Self>, reverse: bool) -> Self {
        hints.min_by(|left, right| left.compare(right, reverse)).unwrap_or(Self::End)
    }

    /// For a filter that passes nothing outside these sorted, disjoint ranges.
    pub fn of_ranges(ranges: &[KeyRange], row: &[u8], reverse: bool) -> Self {
        let (below, rest) = ranges.split_at(ranges.partition_point(|range| !range.ends_after(row)));
        match rest.first() {
            Some(range) if range.contains(row) => Self::Read,
            _ if reverse => below.last().map_or(Self::End, |range| Self::SkipTo(range.end.clone())),
            above => above.map_or(Self::End, |range| Self::SkipTo(range.start.clone())),
        }
    }

    /// As in HBase, a row shorter than the key matches if all of its bytes do.
    fn of_fuzzy_key(fuzzy: &FuzzyKey, row: &[u8], reverse: bool) -> Self {
        let Some(at) = first_mismatch(fuzzy, row) else { return Self::Read };
        let with = |at: usize, byte: u8| Self::SkipTo([&row[..at], &[byte]].concat().into());
        match (reverse, row[at] < fuzzy.key[at]) {
            (false, true) => with(at, fuzzy.key[at]),
            (false, false) => {
                let free = (0..at).rfind(|&free| fuzzy.mask[free] == 1 && row[free] < u8::MAX);
                free.map_or(Self::End, |free| with(free, row[free] + 1))
            }
            (true, false) => with(at, fuzzy.key[at] + 1),
            (true, true) if at == 0 => Self::End,
            (true, true) => Self::SkipTo(key_after(&row[..at])),
        }
    }
}

fn first_mismatch(fuzzy: &FuzzyKey, row: &[u8]) -> Option<usize> {
    (0..row.len().min(fuzzy.key.len())).find(|&at| fuzzy.mask[at] == 0 && row[at] != fuzzy.key[at])
}

impl FilterTree<'_> {
    pub fn row_hint(&self, node: usize, row: &[u8], reverse: bool) -> RowHint {
        let hint = |&child: &usize| self.row_hint(child, row, reverse);
        match &self.nodes[node] {
            Node::All(children) => {
                children.iter().map(hint).max_by(|left, right| left.compare(right, reverse)).unwrap_or(RowHint::Read)
            }
            Node::Any(children) => RowHint::nearest(children.iter().map(hint), reverse),
            Node::RowRanges(ranges) => RowHint::of_ranges(ranges, row, reverse),
            Node::Row(test) => test.passing().map_or(RowHint::Read, |ranges| RowHint::of_ranges(ranges, row, reverse)),
            Node::FuzzyRow(keys) => {
                RowHint::nearest(keys.iter().map(|fuzzy| RowHint::of_fuzzy_key(fuzzy, row, reverse)), reverse)
            }
            _ => RowHint::Read,
        }
    }

    /// Tells whether the row's cells are wanted. A part of an OR is shown them even if it said no.
    pub(super) fn start_row(&self, node: usize, state: &mut MatchState<'_>, row: &[u8]) -> bool {
        let (ordered, reverse) = (state.order != Order::Hashed, state.order == Order::Reverse);
        let mut wanting = |children: &[usize]| {
            children.iter().filter(|&&child| !self.is_done(child, state) && self.start_row(child, state, row)).count()
        };
        let (rejects, done, wanted) = match &self.nodes[node] {
            Node::All(children) => return wanting(children) == children.len(),
            Node::Any(children) => return wanting(children) > 0,
            Node::Skip(child) => {
                self.start_row_under_skip(*child, state, row);
                return true;
            }
            Node::WhileMatch(child) => {
                let wanted = wanting(&[*child]) > 0;
                (false, !wanted, wanted)
            }
            Node::Row(test) => {
                let passes = test.passes(row, state.meter);
                (!passes, false, passes)
            }
            Node::RandomRow(chance) => {
                let passes = (xxh3_64_with_seed(row, state.seed) >> 40) as f32 / ((1 << 24) as f32) < *chance;
                (!passes, false, passes)
            }
            Node::InclusiveStop(stop) => {
                let beyond = if reverse { row < &stop[..] } else { row > &stop[..] };
                (beyond, beyond && ordered, !beyond)
            }
            // These two reject a row through its cells, which decides what the filters before them get to count.
            Node::RowRanges(_) | Node::FuzzyRow(_) => {
                let hint = self.row_hint(node, row, reverse);
                (hint != RowHint::Read, hint == RowHint::End && ordered, true)
            }
            _ => return true,
        };
        let memory = &mut state.memory[node];
        (memory.rejects, memory.done) = (rejects, memory.done || done);
        wanted
    }

    /// HBase's SkipFilter keeps the row key from its filter, so that only those that work through cells take effect.
    fn start_row_under_skip(&self, node: usize, state: &mut MatchState<'_>, row: &[u8]) {
        match &self.nodes[node] {
            Node::All(children) | Node::Any(children) => {
                children.iter().for_each(|&child| self.start_row_under_skip(child, state, row));
            }
            Node::Skip(child) | Node::WhileMatch(child) => self.start_row_under_skip(*child, state, row),
            Node::RowRanges(_) | Node::FuzzyRow(_) => _ = self.start_row(node, state, row),
            _ => {}
        }
    }

    /// Tells whether the row is returned. Lists stop at the first part that decides, so a later PageFilter does not
    /// count the row.
    pub(super) fn finish_row(&self, node: usize, state: &mut MatchState<'_>) -> bool {
        let memory = &mut state.memory[node];
        match &self.nodes[node] {
            Node::All(children) => children.iter().all(|&child| self.finish_row(child, state)),
            Node::Any(children) => children.iter().any(|&child| self.finish_row(child, state)),
            Node::WhileMatch(child) => {
                let kept = self.finish_row(*child, state);
                state.memory[node].done |= !kept;
                kept
            }
            Node::SingleColumnValue(..) if memory.found => memory.matched,
            Node::SingleColumnValue(column, _) => !column.filter_if_missing,
            Node::Page(rows) => {
                memory.count = memory.count.saturating_add(1);
                memory.count <= *rows
            }
            Node::Skip(_) | Node::Row(_) | Node::RandomRow(_) | Node::RowRanges(_) | Node::FuzzyRow(_) => {
                !memory.rejects
            }
            _ => true,
        }
    }

    pub(super) fn is_done(&self, node: usize, state: &MatchState<'_>) -> bool {
        let memory = &state.memory[node];
        match &self.nodes[node] {
            Node::All(children) => children.iter().any(|&child| self.is_done(child, state)),
            Node::Any(children) => children.iter().all(|&child| self.is_done(child, state)),
            Node::WhileMatch(child) => memory.done || self.is_done(*child, state),
            Node::Page(rows) => memory.count >= *rows,
            Node::ColumnCount(limit) => memory.count > *limit,
            _ => memory.done,
        }
    }
}
