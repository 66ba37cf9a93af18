//! Counted repetition as Java has it: a round that matches nothing is the last, however many are due.
//!
//! That matters only to what is empty just where an anchor holds. `^(^|a){2}b` is not found in `ab`.

use super::reader::PatternReader;
use rangebase_proto::Result;
use regex_syntax::hir::{Class, Hir, HirKind, Repetition};

// Prices in steps.
const LOOKING_AT_A_NODE: u64 = 20;
const COPYING_A_NODE: u64 = 500;

pub fn repeat(tree: Hir, min: u32, max: Option<u32>, reader: &mut PatternReader<'_>) -> Result<Hir> {
    if min < 2 || tree.properties().look_set().is_empty() {
        return Ok(plain(tree, min, max));
    }
    reader.pay(LOOKING_AT_A_NODE * size(&tree))?;
    if !can_be_empty(&tree, true) || can_be_empty(&tree, false) {
        return Ok(plain(tree, min, max));
    }
    let (all_rounds, last) = (plain(not_empty(&tree, reader)?, min, max), empty(&tree));
    Ok(Hir::alternation(vec![all_rounds, Hir::concat(vec![plain(tree, 0, Some(min - 1)), last])]))
}

fn plain(tree: Hir, min: u32, max: Option<u32>) -> Hir {
    Hir::repetition(Repetition { min, max, greedy: true, sub: tree.into() })
}

fn size(tree: &Hir) -> u64 {
    let own = match tree.kind() {
        HirKind::Class(Class::Unicode(class)) => class.ranges().len(),
        HirKind::Literal(literal) => literal.0.len(),
        _ => 0,
    };
    1 + own as u64 / 16 + tree.kind().subs().iter().map(size).sum::<u64>()
}

fn can_be_empty(tree: &Hir, anchors_hold: bool) -> bool {
    let inner = |inner| can_be_empty(inner, anchors_hold);
    match tree.kind() {
        HirKind::Look(_) => anchors_hold,
        HirKind::Literal(_) | HirKind::Class(_) => false,
        HirKind::Repetition(Repetition { min: 0, .. }) => true,
        HirKind::Alternation(members) => members.iter().any(inner),
        other => other.subs().iter().all(inner),
    }
}

/// The ways in which `tree` matches nothing.
fn empty(tree: &Hir) -> Hir {
    match tree.kind() {
        HirKind::Look(look) => Hir::look(*look),
        HirKind::Literal(_) | HirKind::Class(_) => Hir::fail(),
        HirKind::Repetition(Repetition { min: 0, .. }) => Hir::empty(),
        HirKind::Alternation(members) => Hir::alternation(members.iter().map(empty).collect()),
        other => Hir::concat(other.subs().iter().map(empty).collect()),
    }
}

/// The ways in which it matches something.
fn not_empty(tree: &Hir, reader: &mut PatternReader<'_>) -> Result<Hir> {
    let price = COPYING_A_NODE * size(tree);
    reader.pay(price)?;
    let mut ways = Vec::new();
    match tree.kind() {
        _ if !can_be_empty(tree, true) => return Ok(tree.clone()),
        HirKind::Repetition(Repetition { min, max, sub, .. }) => {
            let rest = plain(Hir::clone(sub), min.saturating_sub(1), max.map(|max| max.saturating_sub(1)));
            ways.push(Hir::concat(vec![not_empty(sub, reader)?, rest]));
        }
        HirKind::Concat(parts) => {
            for (first, part) in parts.iter().enumerate() {
                reader.pay(price)?;
                let (before, after) = (parts[..first].iter().map(empty), parts[first + 1..].iter().cloned());
                ways.push(Hir::concat(before.chain([not_empty(part, reader)?]).chain(after).collect()));
            }
        }
        other => {
            for member in other.subs() {
                ways.push(not_empty(member, reader)?);
            }
        }
    }
    Ok(Hir::alternation(ways))
}
