//! The expression's grammar: `( LEFT AND RIGHT )`, `( LEFT OR RIGHT )` and `FIELD COMMAND [OPERAND]`.
//!
//! A chain of n clauses arrives n brackets deep. So it is read without recursion, and becomes one list.

use super::predicate::Scope;
use super::{Connective, garbled, misplaced};
use crate::exception::Result;
use prost::Message;
use rangebase_proto::filter::Kind;
use rangebase_proto::{Filter, limits};

/// The most that a part's key and length take in a list, or a list's in its part.
const FRAMING_BYTES: usize = 5;

pub fn words(expression: &[u8]) -> impl Iterator<Item = &[u8]> {
    expression.split(|&byte| byte == b' ')
}

/// An open bracket, with its left side once that has been read.
pub struct Bracket(Option<(Clause, Connective)>);

/// `None` passes every row.
type Clause = Option<FilterTree>;

struct FilterTree {
    filter: Filter,
    depth: usize,
}

pub fn translate(expression: &[u8], scope: &Scope<'_>) -> Result<Filter> {
    let mut words = words(expression);
    let mut next = || words.next().ok_or_else(|| garbled("its expression ends early"));
    let mut allowance = FilterAllowance { parts: limits::FILTER_NODES, bytes: limits::FILTER_BYTES };
    let mut open = Vec::new();
    let whole = 'clauses: loop {
        let name = next()?;
        if name == b"(" {
            open.push(Bracket(None));
            continue;
        }
        let mut clause = scope.predicate(name, &mut next)?.and_then(|filter| allowance.admit(filter));
        loop {
            match open.pop() {
                None => break 'clauses clause,
                Some(Bracket(None)) => {
                    let op = match next()? {
                        b"AND" => Connective::And,
                        b"OR" => Connective::Or,
                        other => return Err(misplaced(other, "AND or OR")),
                    };
                    open.push(Bracket(Some((clause, op))));
                    break;
                }
                Some(Bracket(Some((left, op)))) => match next()? {
                    b")" => clause = allowance.join(left, op, clause),
                    other => return Err(misplaced(other, "a closing bracket")),
                },
            }
        }
    };
    match words.next() {
        Some(word) => Err(misplaced(word, "the end")),
        None => Ok(whole.map_or_else(|| Connective::And.of(Vec::new()), |tree| tree.filter)),
    }
}

/// What is left of the limits on one filter. A clause that does not fit is left to Spark.
struct FilterAllowance {
    parts: usize,
    bytes: usize,
}

impl FilterAllowance {
    fn spend(&mut self, parts: usize, bytes: usize) -> Option<()> {
        *self = Self { parts: self.parts.checked_sub(parts)?, bytes: self.bytes.checked_sub(bytes)? };
        Some(())
    }

    fn admit(&mut self, filter: Filter) -> Clause {
        let (parts, depth) = parts_and_depth(&filter);
        self.spend(parts, filter.encoded_len() + FRAMING_BYTES)?;
        Some(FilterTree { filter, depth })
    }

    fn join(&mut self, left: Clause, op: Connective, right: Clause) -> Clause {
        let (left, right) = match (left, right) {
            (Some(left), Some(right)) => (left, right),
            (left, right) => return left.or(right).filter(|_| op == Connective::And),
        };
        let depth = left.depth_under(op).max(right.depth_under(op));
        let has_list = left.is_list_of(op) || right.is_list_of(op);
        if depth > limits::FILTER_DEPTH || !has_list && self.spend(1, 2 * FRAMING_BYTES).is_none() {
            return (op == Connective::And).then_some(if left.depth <= right.depth { left } else { right });
        }
        let (mut longer, mut shorter) = (left.into_list(op), right.into_list(op));
        // The order means nothing, and this way a chain that nests to the right is not copied at each bracket.
        if longer.len() < shorter.len() {
            std::mem::swap(&mut longer, &mut shorter);
        }
        longer.append(&mut shorter);
        Some(FilterTree { filter: op.of(longer), depth })
    }
}

impl FilterTree {
    fn is_list_of(&self, op: Connective) -> bool {
        matches!((&self.filter.kind, op), (Some(Kind::All(_)), Connective::And) | (Some(Kind::Any(_)), Connective::Or))
    }

    fn depth_under(&self, op: Connective) -> usize {
        self.depth + usize::from(!self.is_list_of(op))
    }

    fn into_list(self, op: Connective) -> Vec<Filter> {
        match (self.filter.kind, op) {
            (Some(Kind::All(list)), Connective::And) | (Some(Kind::Any(list)), Connective::Or) => list.filters,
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
