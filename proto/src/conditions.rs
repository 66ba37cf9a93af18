//! The parts of a mutation's condition.

use crate::condition::Kind;
use crate::{Branch, Condition, Edit, Mutation, TimeRange, level};
use bytes::Bytes;

impl Mutation {
    pub fn branch(&self) -> Option<&Branch> {
        if let Some(Kind::Branch(branch)) = &self.condition.as_ref()?.kind { Some(branch) } else { None }
    }

    /// The edits for a condition that does not hold.
    pub fn otherwise(&self) -> &[Edit] {
        self.branch().map_or(&[], |branch| &branch.otherwise)
    }

    /// The edits of both branches.
    pub fn possible_edits(&self) -> impl Iterator<Item = &Edit> {
        self.edits.iter().chain(self.otherwise())
    }

    pub fn tests(&self) -> Tests<'_> {
        Tests { next: self.condition.as_deref().map(|condition| (condition, None)), pending: Vec::new() }
    }
}

impl Condition {
    /// The conditions that it combines.
    pub fn parts(&self) -> Option<&[Self]> {
        match self.kind.as_ref()? {
            Kind::All(list) | Kind::Any(list) => Some(&list.conditions),
            Kind::Not(part) => Some(std::slice::from_ref(part)),
            Kind::Branch(branch) => branch.test.as_deref().map(std::slice::from_ref),
            Kind::Column(_) | Kind::Number(_) | Kind::Filter(_) => None,
        }
    }

    /// The family and qualifier, if it tests one column.
    pub fn column(&self) -> Option<(&Bytes, &Bytes)> {
        match self.kind.as_ref()? {
            Kind::Column(check) => Some((&check.family, &check.qualifier)),
            Kind::Number(check) => Some((&check.family, &check.qualifier)),
            _ => None,
        }
    }

    pub fn tests(&self) -> Tests<'_> {
        Tests { next: Some((self, None)), pending: Vec::new() }
    }

    /// The feature level that it needs.
    pub fn level(&self) -> u32 {
        match self.kind {
            None | Some(Kind::Column(_) | Kind::Filter(_)) => level::FIRST,
            Some(_) => level::COMPOUND_CONDITIONS,
        }
    }
}

/// The conditions in a tree that combine no others, in order, each with the time range that holds for it.
pub struct Tests<'a> {
    next: Option<(&'a Condition, Option<TimeRange>)>,
    pending: Vec<(&'a Condition, Option<TimeRange>)>,
}

impl<'a> Iterator for Tests<'a> {
    type Item = (&'a Condition, Option<TimeRange>);

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let (condition, outer_range) = self.next.take().or_else(|| self.pending.pop())?;
            let time_range = condition.time_range.or(outer_range);
            let Some(parts) = condition.parts() else { return Some((condition, time_range)) };
            self.pending.extend(parts.iter().rev().map(|part| (part, time_range)));
        }
    }
}
