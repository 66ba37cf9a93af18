//! The expression's grammar: `( LEFT AND RIGHT )`, `( LEFT OR RIGHT )` and `FIELD COMMAND [OPERAND]`.
//!
//! A chain of n terms arrives n brackets deep. So it is read without recursion, and becomes one list.

use super::garbled;
use super::predicate::Scope;
use crate::exception::{Exception, Result};
use prost::Message;
use rangebase_client::internal::proto::filter::Kind;
use rangebase_client::internal::proto::{Filter, FilterList, limits, text};

/// The most that a part's key and length take in a list, or a list's in its part.
const FRAMING_BYTES: usize = 5;

pub fn words(expression: &[u8]) -> impl Iterator<Item = &[u8]> {
    expression.split(|&byte| byte == b' ')
}

#[derive(Clone, Copy, PartialEq)]
pub enum Gate {
    And,
    Or,
}

impl Gate {
    pub fn of(self, filters: Vec<Filter>) -> Filter {
        let list = FilterList { filters };
        Filter { kind: Some(if self == Self::And { Kind::All(list) } else { Kind::Any(list) }) }
    }
}

/// An open bracket, with its left side once that has been read.
pub struct Bracket(Option<(Term, Gate)>);

/// `None` passes every row.
type Term = Option<Tree>;

struct Tree {
    filter: Filter,
    depth: usize,
}

pub fn translate(expression: &[u8], scope: &Scope<'_>) -> Result<Filter> {
    let mut words = words(expression);
    let mut next = || words.next().ok_or_else(|| garbled("its expression ends early"));
    let mut budget = CallMemory { parts: limits::FILTER_NODES, bytes: limits::FILTER_BYTES };
    let mut open = Vec::new();
    let whole = 'terms: loop {
        let name = next()?;
        if name == b"(" {
            open.push(Bracket(None));
            continue;
        }
        let mut term = scope.predicate(name, &mut next)?.and_then(|filter| budget.admit(filter));
        loop {
            match open.pop() {
                None => break 'terms term,
                Some(Bracket(None)) => {
                    let gate = match next()? {
                        b"AND" => Gate::And,
                        b"OR" => Gate::Or,
                        other => return Err(misplaced(other, "AND or OR")),
                    };
                    open.push(Bracket(Some((term, gate))));
                    break;
                }
                Some(Bracket(Some((left, gate)))) => match next()? {
                    b")" => term = budget.join(left, gate, term),
                    other => return Err(misplaced(other, "a closing bracket")),
                },
            }
        }
    };
    match words.next() {
        Some(word) => Err(misplaced(word, "the end")),
        None => Ok(whole.map_or_else(|| Gate::And.of(Vec::new()), |tree| tree.filter)),
    }
}

pub fn misplaced(word: &[u8], expected: &str) -> Exception {
    garbled(format!("'{}' stands in place of {expected}", text::excerpt(word)))
}

/// What is left of the limits on one filter. A term that does not fit is left to Spark.
struct CallMemory {
    parts: usize,
    bytes: usize,
}

impl CallMemory {
    fn spend(&mut self, parts: usize, bytes: usize) -> Option<()> {
        *self = Self { parts: self.parts.checked_sub(parts)?, bytes: self.bytes.checked_sub(bytes)? };
        Some(())
    }

    fn admit(&mut self, filter: Filter) -> Term {
        let (parts, depth) = parts_and_depth(&filter);
        self.spend(parts, filter.encoded_len() + FRAMING_BYTES)?;
        Some(Tree { filter, depth })
    }

    fn join(&mut self, left: Term, gate: Gate, right: Term) -> Term {
        let (left, right) = match (left, right) {
            (Some(left), Some(right)) => (left, right),
            (left, right) => return left.or(right).filter(|_| gate == Gate::And),
        };
        let depth = left.depth_under(gate).max(right.depth_under(gate));
        let has_list = left.is_list_of(gate) || right.is_list_of(gate);
        if depth > limits::FILTER_DEPTH || !has_list && self.spend(1, 2 * FRAMING_BYTES).is_none() {
            return (gate == Gate::And).then_some(if left.depth <= right.depth { left } else { right });
        }
        let (mut longer, mut shorter) = (left.into_list(gate), right.into_list(gate));
        // The order means nothing, and this way a chain that nests to the right is not copied at each bracket.
        if longer.len() < shorter.len() {
            std::mem::swap(&mut longer, &mut shorter);
        }
        longer.append(&mut shorter);
        Some(Tree { filter: gate.of(longer), depth })
    }
}

impl Tree {
    fn is_list_of(&self, gate: Gate) -> bool {
        matches!((&self.filter.kind, gate), (Some(Kind::All(_)), Gate::And) | (Some(Kind::Any(_)), Gate::Or))
    }

    fn depth_under(&self, gate: Gate) -> usize {
        self.depth + usize::from(!self.is_list_of(gate))
    }

    fn into_list(self, gate: Gate) -> Vec<Filter> {
        match (self.filter.kind, gate) {
            (Some(Kind::All(list)), Gate::And) | (Some(Kind::Any(list)), Gate::Or) => list.filters,
            (kind, _) => vec![Filter { kind }],
        }
    }
}

/// Recursive, so only for filters of our own making.
pub fn parts_and_depth(filter: &Filter) -> (usize, usize) {
    let Some(Kind::All(list) | Kind::Any(list)) = &filter.kind else { return (1, 1) };
    let children = list.filters.iter().map(parts_and_depth);
    children.fold((1, 1), |(parts, depth), child| (parts + child.0, depth.max(child.1 + 1)))
}
