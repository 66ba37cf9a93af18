//! The order of one row's steps.
//!
//! HBase gives a batch's neighbouring puts and deletes one timestamp, and a delete's markers hide every put that
//! their timestamps cover, whichever came first. OpenTSDB relies on that. Here a delete removes only what is there, so
//! it waits for the puts that follow it.

use super::plan::{Step, StepKind};

/// `steps` come in the request's order.
pub fn arrange(steps: &mut [Step]) {
    let share_a_time = |step: &Step| step.kind.is_plain_write() || step.kind == StepKind::Read;
    for run in steps.chunk_by_mut(|left, right| left.group == right.group && share_a_time(left) && share_a_time(right))
    {
        let after_puts = run.iter().rposition(|step| step.kind == StepKind::Put).map_or(0, |last| last + 1);
        run[..after_puts].sort_unstable_by_key(|step| (step.kind == StepKind::DeleteByTimestamp, step.order));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use StepKind::{DeleteByTimestamp as Delete, DeleteOfNewest, Increment, Put, Read};

    fn arranged(given: &[(u32, StepKind)]) -> Vec<u32> {
        let steps = (0..).zip(given).map(|(order, &(group, kind))| Step { order, group, kind, ..Step::default() });
        let mut steps: Vec<_> = steps.collect();
        arrange(&mut steps);
        steps.iter().map(|step| step.order).collect()
    }

    #[test]
    fn a_delete_waits_for_the_puts_that_share_its_time() {
        assert_eq!(arranged(&[(0, Delete), (0, Read), (0, Put), (0, Delete), (0, Read)]), [1, 2, 0, 3, 4]);
    }

    #[test]
    fn it_waits_for_no_other_and_not_if_it_would_take_the_new_version() {
        assert_eq!(arranged(&[(0, Delete), (1, Put)]), [0, 1]);
        assert_eq!(arranged(&[(0, Delete), (0, Increment), (0, Put)]), [0, 1, 2]);
        assert_eq!(arranged(&[(0, DeleteOfNewest), (0, Put)]), [0, 1]);
    }
}
