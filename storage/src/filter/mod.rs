//! Filters, with HBase's meanings.
//!
//! A filter is a tree of *parts*, or nodes. It is shown a row's key, then its cells in order, and may veto the row at
//! its end. Several filters count what they are shown, so which cells each one sees is part of the meaning.

mod cell;
mod compare;
mod condition;
mod regex;
mod row;
mod tree;

pub use cell::{Candidate, NextCell, Transform, Verdict};
pub use compare::{DFA_BYTES, Test};
pub use condition::{CONDITION_WORK, check_condition, condition_meter, is_costly_to_prepare};
pub use row::RowHint;

use crate::meter::{Cause, Meter};
use bytes::Bytes;
use prost::Message;
use rangebase_proto::{Error, Filter, Result, Selection};
use std::collections::BTreeSet;
use tree::{FilterTree, Node, count_regexes};

/// The order in which row keys come.
#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    Forward,
    Reverse,
    Hashed,
}

/// What one part of a filter remembers. It travels in a scan's cursor.
#[derive(Clone, PartialEq, Message)]
pub struct NodeState {
    /// The part's index. Set only in a cursor.
    #[prost(uint32, tag = "1")]
    node: u32,
    #[prost(uint64, tag = "2")]
    count: u64,
    /// The part has seen the cell that it looks for.
    #[prost(bool, tag = "3")]
    found: bool,
    /// The row has passed the part's test.
    #[prost(bool, tag = "4")]
    matched: bool,
    /// The part rejects the row.
    #[prost(bool, tag = "5")]
    rejects: bool,
    /// The part will pass nothing more.
    #[prost(bool, tag = "6")]
    done: bool,
    /// Within an OR: the part asked to skip this family, up to `spared_below` if that is set.
    #[prost(bytes = "bytes", tag = "7")]
    spared_family: Bytes,
    #[prost(bytes = "bytes", optional, tag = "8")]
    spared_below: Option<Bytes>,
}

/// A compiled filter with its state, for one read or condition on one thread.
pub struct Matcher<'a> {
    tree: FilterTree<'a>,
    state: MatchState<'a>,
    /// The work left for cells, as conditions of the first feature level count it. Past it, every cell is rejected.
    allowance: Option<u64>,
}

struct MatchState<'a> {
    /// By node.
    memory: Vec<NodeState>,
    /// The timestamps of each DependentColumnFilter's column, by node. Such a row never spans pages.
    timestamps: BTreeSet<(usize, i64)>,
    order: Order,
    seed: u64,
    meter: &'a Meter<'a>,
    /// The key after the present cell's qualifier. Thousands of parts may hold it, so they share one copy.
    next_column: Option<Bytes>,
}

const ROOT: usize = 0;
const BYTES_PER_UNIT: usize = 256;

/// The steps that a fuzzy key takes for a row, beside one for each byte.
const FUZZY_KEY: u64 = 60;

/// Whether the filter is quick to prepare.
pub fn is_simple(filter: &Filter) -> bool {
    filter.encoded_len() <= 1024 && count_regexes(filter) == 0
}

impl<'a> Matcher<'a> {
    pub fn of(selection: Option<&'a Selection>, order: Order, meter: &'a Meter<'a>) -> Result<Option<Self>> {
        let filter = selection.and_then(|selection| selection.filter.as_deref());
        filter.map(|filter| Self::new(filter, order, rand::random(), meter)).transpose()
    }

    /// `seed` decides which rows a RandomRowFilter takes.
    pub fn new(filter: &'a Filter, order: Order, seed: u64, meter: &'a Meter<'a>) -> Result<Self> {
        let tree = FilterTree::new(filter, meter)?;
        let memory = vec![NodeState::default(); tree.nodes.len()];
        let state = MatchState { memory, timestamps: BTreeSet::new(), order, seed, meter, next_column: None };
        Ok(Self { tree, state, allowance: Some(u64::MAX) })
    }

    /// Limits the work as the first feature level does: each cell costs each part one unit, and one more for every 256
    /// bytes.
    pub fn with_allowance(self, units: u64) -> Self {
        Self { allowance: Some(units), ..self }
    }

    pub fn is_over_limit(&self) -> bool {
        self.allowance.is_none()
    }

    /// Whether the rows from this one on need reading. `row` is a placement key.
    pub fn row_hint(&self, row: &[u8]) -> RowHint {
        if self.state.order == Order::Hashed || self.tree.ends_at_a_mismatch || !self.pay_for_row(row) {
            return RowHint::Read;
        }
        self.tree.row_hint(ROOT, row, self.state.order == Order::Reverse)
    }

    fn pay_for_row(&self, row: &[u8]) -> bool {
        let (tree, meter) = (&self.tree, self.state.meter);
        meter.charge(2 * tree.steps_for(row.len()), Cause::Parts)
            && meter.charge(FUZZY_KEY * tree.fuzzy_keys + tree.fuzzy_bytes_for(row.len()), Cause::Fuzzy)
    }

    /// Tells whether the row's cells are wanted.
    pub fn start_row(&mut self, row: &[u8]) -> bool {
        for (node, memory) in self.tree.nodes.iter().zip(&mut self.state.memory) {
            *memory = lasting(node, memory);
        }
        self.state.timestamps.clear();
        self.pay_for_row(row) && !self.is_done() && self.tree.start_row(ROOT, &mut self.state, row)
    }

    pub fn cell(&mut self, cell: &Candidate<'_>) -> Verdict {
        let cost = self.tree.nodes.len() * (1 + (cell.qualifier.len() + cell.value.len()) / BYTES_PER_UNIT);
        self.allowance = self.allowance.and_then(|left| left.checked_sub(cost as u64));
        let is_paid = self.state.meter.charge(self.tree.steps_for(cell.qualifier.len()), Cause::Parts);
        if !is_paid || self.is_over_limit() || self.is_done() {
            return Verdict::reject(NextCell::Family);
        }
        self.state.next_column = None;
        self.tree.cell(ROOT, &mut self.state, cell)
    }

    /// Whether a cell that passed is left out all the same.
    pub fn hides(&self, family: &[u8], qualifier: &[u8]) -> bool {
        self.tree.hidden_columns.binary_search(&(family, qualifier)).is_ok()
    }

    /// For a filter that `needs_whole_row`, at the row's end: whether the cells with this timestamp stay.
    pub fn keeps(&self, timestamp: i64) -> bool {
        self.tree.dependents.iter().all(|&node| self.state.timestamps.contains(&(node, timestamp)))
    }

    /// Tells whether a row with passing cells is returned.
    pub fn finish_row(&mut self) -> bool {
        self.tree.finish_row(ROOT, &mut self.state)
    }

    /// Whether the scan is over.
    pub fn is_done(&self) -> bool {
        self.tree.is_done(ROOT, &self.state)
    }

    pub fn needs_whole_row(&self) -> bool {
        !self.tree.dependents.is_empty()
    }

    /// Whether the cells after the first that passes can matter.
    pub fn may_veto_rows(&self) -> bool {
        self.tree.counts_cells
    }

    pub fn ends_at_a_mismatch(&self) -> bool {
        self.tree.ends_at_a_mismatch
    }

    /// The state to resume with inside a row.
    pub fn save(&self) -> Vec<NodeState> {
        sparse(self.state.memory.iter().cloned())
    }

    /// The state to resume with at the next row.
    pub fn save_between_rows(&self) -> Vec<NodeState> {
        sparse(self.tree.nodes.iter().zip(&self.state.memory).map(|(node, memory)| lasting(node, memory)))
    }

    pub fn restore(&mut self, saved: &[NodeState]) -> Result<()> {
        for memory in saved {
            let place = self.state.memory.get_mut(memory.node as usize);
            *place.ok_or_else(|| Error::invalid("the scan's cursor belongs to another filter"))? = memory.clone();
        }
        Ok(())
    }
}

fn lasting(node: &Node<'_>, memory: &NodeState) -> NodeState {
    let (blank, spans_rows) = (NodeState::default(), matches!(node, Node::Page(_) | Node::WhileMatch(_)));
    if spans_rows { NodeState { count: memory.count, done: memory.done, ..blank } } else { blank }
}

fn sparse(memories: impl Iterator<Item = NodeState>) -> Vec<NodeState> {
    let used = (0..).zip(memories).filter(|(_, memory)| *memory != NodeState::default());
    used.map(|(node, memory)| NodeState { node, ..memory }).collect()
}
