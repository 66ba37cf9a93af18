//! The allowance of work that the mutations of one log entry share.

use crate::support::{Replica, *};
use rangebase_proto::edit::Kind;
use rangebase_proto::*;

const NOW: i64 = 1_000_000;

/// Sends the mutation again and again in one entry, and returns how often it ran before it was refused.
fn runs(replica: &Replica, level: u32, mutation: &Mutation, most: usize) -> usize {
    let mut batch = replica.store.batch();
    batch.begin_entry(level, 0);
    let mut is_refused = |_: &usize| {
        let result = batch.mutate(&replica.table, mutation, NOW).unwrap().result;
        result.is_err_and(|refusal| refusal.code() == Code::Overloaded)
    };
    (0..most).find(&mut is_refused).unwrap_or(most)
}

#[test]
fn timed_deletes_are_charged_for_what_they_leave() {
    let replica = Replica::new(schema(vec![family(1, "f", 1)]), 64);
    let delete = |row, until| mutation(row, [edit(Kind::DeleteRow, "", Some(until))]);
    replica.write("heavy", (0..100).map(|column| put(&format!("f:{column}"), 9, vec![0; 256 << 10])), NOW);
    replica.write("light", [put("f:q", 9, "v")], NOW);
    assert_eq!(runs(&replica, level::BOUNDED_APPLY, &delete("heavy", 1), 20), 11);
    assert_eq!(runs(&replica, level::FIRST, &delete("heavy", 1), 20), 20);
    assert_eq!(runs(&replica, level::BOUNDED_APPLY, &delete("light", 1), 2_000), 1_048);
    assert_eq!(runs(&replica, level::BOUNDED_APPLY, &delete("heavy", 9), 2_000), 2_000);
}

#[test]
fn the_results_of_an_entrys_appends_stay_near_32_mib() {
    let replica = Replica::new(schema(vec![family(1, "f", 1)]), 64);
    replica.write("r", [put("f:q", 1, vec![0; 1 << 20])], NOW);
    assert_eq!(runs(&replica, level::BOUNDED_APPLY, &mutation("r", [edit(Kind::Append, "f:q", None)]), 100), 29);
    // An increment that is refused has read the value all the same.
    assert_eq!(runs(&replica, level::BOUNDED_APPLY, &mutation("r", [increment("f:q", 1)]), 1_000), 256);
}

#[test]
fn a_put_is_charged_for_a_long_column_only_when_that_is_full() {
    for (max_versions, expected) in [(10_000, 105), (10_001, 200)] {
        let replica = Replica::new(schema(vec![family(1, "f", max_versions)]), 64);
        replica.write("r", (1..=10_000).map(|time| put("f:q", time, "")), NOW);
        assert_eq!(runs(&replica, level::BOUNDED_APPLY, &mutation("r", [put("f:q", 0, "")]), 200), expected);
    }
}

#[test]
fn past_the_allowance_only_cheap_mutations_run() {
    let replica = Replica::new(schema(vec![family(1, "f", 3), family(2, "long", 1_000)]), 64);
    let mut batch = replica.store.batch();
    batch.begin_entry(level::BOUNDED_APPLY, 1 << 20);
    let mut apply = |mutation: Mutation| batch.mutate(&replica.table, &mutation, NOW).unwrap().result;
    let cheap = [edit(Kind::DeleteRow, "", None), put("f:a", 1, "kept"), edit(Kind::DeleteColumn, "f:b", Some(5))];
    apply(mutation("r", cheap)).unwrap();
    let kind = Some(condition::Kind::Filter(filter(filter::Kind::Prefix("r".into()))));
    let with = |edit| mutation("r", [put("f:a", 2, "refused"), edit]);
    for (mutation, why) in [
        (with(edit(Kind::DeleteFamily, "f", Some(1))), "a delete of a row or a family by timestamp"),
        (with(edit(Kind::Append, "f:a", None)), "an increment or an append"),
        (with(put("long:q", 1, "")), "a family that keeps many versions"),
        (
            Mutation { condition: Some(Box::new(Condition { kind, time_range: None })), ..with(put("f:b", 1, "")) },
            "a condition",
        ),
    ] {
        let refusal = apply(mutation).unwrap_err();
        assert!(
            refusal.code() == Code::Overloaded && refusal.is_retryable() && refusal.message.contains(why),
            "{refusal}"
        );
    }
    batch.commit().unwrap();
    assert_eq!(replica.row("r", NOW), "f:a@1=kept");
}

#[test]
fn a_replica_that_drops_a_row_unread_counts_what_one_that_walks_it_does() {
    let work = [false, true].map(|once_held_a_later_cell| {
        let replica = Replica::new(schema(vec![family(1, "f", 300)]), 64);
        replica.write("r", (1..=300).map(|time| put("f:q", time, "")), NOW);
        if once_held_a_later_cell {
            replica.write("r", [put("f:z", 9_000, ""), edit(Kind::DeleteColumn, "f:z", None)], NOW);
        }
        let edits = [put("f:q", 400, "pushes one out"), put("f:q", 600, "stays"), edit(Kind::DeleteRow, "", Some(500))];
        let mut batch = replica.store.batch();
        batch.mutate(&replica.table, &mutation("r", edits), NOW).unwrap();
        batch.entry().1
    });
    assert_eq!(work, [1, 1]);
}
