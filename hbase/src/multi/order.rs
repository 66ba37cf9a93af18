//! The order of one row's steps.
//!
//! HBase stamps a batch's neighbouring puts and deletes with one time, and a delete's markers hide every put that
//! their timestamps cover, whichever came first. OpenTSDB relies on that. Here a delete removes only what is there, so
//! it waits for the puts that follow it.

use super::plan::{Kind, Step};
use crate::translate::write::Deletions;

/// `steps` are in the request's order.
pub fn for_row(steps: &[Step]) -> Vec<Step> {
    let share_a_time = |step: &Step| matches!(step.kind, Kind::Put | Kind::Delete(_) | Kind::Read);
    let mut ordered = Vec::with_capacity(steps.len());
    for run in steps.chunk_by(|left, right| left.group == right.group && share_a_time(left) && share_a_time(right)) {
        let after_puts = run.iter().rposition(|step| step.kind == Kind::Put).map_or(0, |last| last + 1);
        let (early, late) = run.split_at(after_puts);
        // "The newest version" means one from before the batch, so that part of a delete stays where it is.
        ordered.extend(early.iter().filter_map(|step| match step.kind {
            Kind::Delete(deletions) => only(step, deletions, Deletions::NewestVersions),
            _ => Some(*step),
        }));
        ordered.extend(early.iter().filter_map(|step| match step.kind {
            Kind::Delete(deletions) => only(step, deletions, Deletions::ByTimestamp),
            _ => None,
        }));
        ordered.extend(late);
    }
    ordered
}

fn only(step: &Step, held: Deletions, wanted: Deletions) -> Option<Step> {
    (held == wanted || held == Deletions::Both).then_some(Step { kind: Kind::Delete(wanted), ..*step })
}

#[cfg(test)]
mod tests {
    use super::*;
    use Deletions::{Both, ByTimestamp, NewestVersions};
    use Kind::{Delete, Increment, Put, Read};

    fn ordered(given: &[(u32, Kind)]) -> Vec<(u32, Kind)> {
        let steps = (0..).zip(given).map(|(order, &(group, kind))| Step { order, group, kind, ..Step::default() });
        for_row(&steps.collect::<Vec<_>>()).iter().map(|step| (step.order, step.kind)).collect()
    }

    #[test]
    fn a_delete_waits_for_the_puts_that_share_its_time() {
        let delete = Delete(ByTimestamp);
        assert_eq!(
            ordered(&[(0, delete), (0, Read), (0, Put), (0, Delete(Both))]),
            [(1, Read), (2, Put), (0, delete), (3, Delete(Both))]
        );
        assert_eq!(ordered(&[(0, Delete(Both)), (0, Put)]), [(0, Delete(NewestVersions)), (1, Put), (0, delete)]);
    }

    #[test]
    fn it_waits_for_no_other() {
        let delete = Delete(ByTimestamp);
        assert_eq!(ordered(&[(0, delete), (1, Put)]), [(0, delete), (1, Put)]);
        assert_eq!(ordered(&[(0, delete), (0, Increment), (0, Put)]), [(0, delete), (1, Increment), (2, Put)]);
    }
}
