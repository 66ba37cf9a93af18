//! However much a mutation or a sweep meets, a batch stays small.

use crate::support::{Replica, *};
use rangebase_proto::edit::Kind;
use rangebase_proto::*;
use rangebase_system::fault;

const KIB: usize = 1024;
const STEP: usize = 256 * KIB;
/// Columns in a wide row, or versions in a long column. Holding them all would take over 3 MiB.
const MANY: i64 = 30_000;
const LARGE: usize = 512 * KIB;
const NOW: i64 = 1_000_000;

fn replica(family: FamilySchema) -> Replica {
    Replica::new(schema(vec![family]), 64)
}

fn long_column(family: FamilySchema, ttl_ms: impl Fn(i64) -> Option<u64>) -> Replica {
    let replica = replica(family);
    replica.write(
        "r",
        (1..=MANY).map(|time| Edit { ttl_ms: ttl_ms(time), ..put("f:q", 2 * time, time.to_be_bytes()) }),
        0,
    );
    replica
}

/// Applies the mutation in steps, of which none holds more than `limit`. Returns its result and the number of batches.
fn in_steps(replica: &Replica, mutation: &Mutation, limit: usize) -> (WriteResult, usize) {
    let begin = || {
        let mut batch = replica.store.batch();
        batch.allow_steps(STEP);
        batch
    };
    let (mut batch, mut batches) = (begin(), 1);
    let mutated = batch.mutate(&replica.table, mutation, NOW).unwrap();
    let mut remainder = mutated.remainder;
    loop {
        assert!(batch.bytes() <= limit, "batch {batches} holds {}", batch.bytes());
        batch.commit().unwrap();
        let Some(left) = remainder else { return (mutated.result.unwrap(), batches) };
        assert!(left.len() < 64 && batches < 1_000);
        (batch, batches) = (begin(), batches + 1);
        remainder = batch.step(&replica.table, mutation, NOW, &left).unwrap().remainder;
    }
}

fn batches(replica: &Replica, edits: impl IntoIterator<Item = Edit>) -> usize {
    in_steps(replica, &mutation("r", edits), 3 * STEP).1
}

/// Of all the live cells, in the order of an answer.
fn timestamps(replica: &Replica) -> Vec<i64> {
    let rows = replica.scan(&whole_table(all_versions()), NOW);
    rows.iter().flat_map(|row| &row.cells).map(|cell| cell.timestamp).collect()
}

fn doubled(times: impl DoubleEndedIterator<Item = i64>) -> Vec<i64> {
    times.rev().map(|time| 2 * time).collect()
}

#[test]
fn timed_deletes_share_one_pass_over_a_wide_row() {
    let replica = replica(family(1, "f", 1));
    replica.write("r", (0..MANY).map(|column| put(&format!("f:{column:05}"), column % 1_000, "v")), NOW);
    let none = batches(&replica, [edit(Kind::DeleteFamilyVersion, "f", Some(5_000))]);
    assert!(none > 20, "a pass that removes nothing takes steps too");
    let exact = (500..755).map(|time| edit(Kind::DeleteFamilyVersion, "f", Some(time)));
    assert!(batches(&replica, exact.chain([edit(Kind::DeleteRow, "", Some(499))])) <= none + 1);
    assert_eq!(
        timestamps(&replica),
        (0..MANY).map(|time| time % 1_000).filter(|&time| time >= 755).collect::<Vec<_>>()
    );
    assert_eq!(batches(&replica, [edit(Kind::DeleteRow, "", Some(999))]), 1);
    assert!(timestamps(&replica).is_empty());
}

#[test]
fn the_few_cells_left_of_a_wide_row_are_not_sought_among_its_tombstones_again() {
    let replica = replica(family(1, "f", 1));
    let columns = (0..MANY).map(|column| put(&format!("f:{column:05}"), 1, "v"));
    replica.write("r", columns.chain([put("f:z", 9, "stays")]), NOW);
    assert!(batches(&replica, [edit(Kind::DeleteRow, "", Some(5))]) > 20);
    assert_eq!(batches(&replica, [edit(Kind::DeleteRow, "", Some(6)), put("f:a", 9, "new")]), 1);
    assert_eq!(replica.row("r", NOW), "f:a@9=new f:z@9=stays");
}

#[test]
fn a_long_column_is_edited_without_being_held() {
    let replica = long_column(family(1, "f", MANY as u32), |_| None);
    let mut expected = doubled(1..=MANY);
    for (edit, added, removed) in [
        (put("f:q", 3 * MANY, "pushes one out"), Some(3 * MANY), Some(2)),
        (put("f:q", 1, "is pushed out"), None, None),
        (edit(Kind::DeleteVersion, "f:q", Some(100)), None, Some(100)),
        (put("f:q", 51, "is old"), Some(51), None),
        (edit(Kind::DeleteVersion, "f:q", None), None, Some(3 * MANY)),
    ] {
        assert_eq!(batches(&replica, [edit]), 1);
        expected.retain(|&time| Some(time) != removed);
        expected.extend(added);
    }
    expected.sort_by_key(|time| -time);
    assert_eq!(timestamps(&replica), expected);

    let of_old = Edit { time_range: Some(TimeRange { from: 0, until: 21 }), ..increment("f:q", 1) };
    let edits = [of_old, edit(Kind::DeleteColumn, "f:q", Some(2 * MANY - 4))];
    let (result, batches) = in_steps(&replica, &mutation("r", edits), 3 * STEP);
    assert_eq!((&result.cells[0].value[..], batches > 20), (&11i64.to_be_bytes()[..], true));
    assert_eq!(timestamps(&replica), [NOW, 2 * MANY, 2 * MANY - 2]);
}

#[test]
fn without_steps_a_long_run_of_versions_is_one_tombstone() {
    let replica = long_column(family(1, "f", u32::MAX), |_| None);
    let mut batch = replica.store.batch();
    batch.mutate(&replica.table, &mutation("r", [edit(Kind::DeleteRow, "", Some(2 * MANY - 4))]), NOW).unwrap();
    assert!(batch.bytes() < 8 * KIB, "{}", batch.bytes());
    batch.commit().unwrap();
    assert_eq!(timestamps(&replica), [2 * MANY, 2 * MANY - 2]);
}

#[test]
fn conditions_hold_none_of_a_long_column() {
    let replica = long_column(family(1, "f", u32::MAX), |_| None);
    let column = ColumnCheck {
        family: "f".into(),
        qualifier: "q".into(),
        test: column_check::Test::Present.into(),
        comparison: None,
    };
    let oldest = filter(filter::Kind::Value(binary(comparison::Op::Equal, 1i64.to_be_bytes())));
    for kind in [condition::Kind::Column(column), condition::Kind::Filter(oldest)] {
        let condition =
            Some(Box::new(Condition { kind: Some(kind), time_range: Some(TimeRange { from: 0, until: 3 }) }));
        let (result, _) = in_steps(&replica, &Mutation { condition, ..mutation("r", [put("f:z", 1, "")]) }, 8 * KIB);
        assert!(!result.condition_failed);
    }
}

#[test]
fn a_put_clears_scattered_dead_versions_in_steps() {
    let replica = long_column(family(1, "f", MANY as u32), |time| (time % 2 == 0).then_some(5));
    let (result, batches) = in_steps(&replica, &mutation("r", [increment("f:q", 1)]), 3 * STEP);
    assert_eq!((&result.cells[0].value[..], batches > 20), (&MANY.to_be_bytes()[..], true));
    assert_eq!(timestamps(&replica)[1..], doubled((1..=MANY).filter(|time| time % 2 == 1)));
    assert_eq!(replica.sweep(NOW), 0);
}

#[test]
fn many_edits_clean_their_column_once() {
    let family = FamilySchema { min_versions: 1, ..family(1, "f", u32::MAX) };
    let replica = long_column(family, |_| Some(2 * NOW as u64));
    let one_walk = batches(&replica, [put("f:q", 1, "")]);
    let many = batches(&replica, (0..20).map(|index| put("f:q", 3 + 2 * index, vec![7; STEP / 2])));
    assert!(one_walk > 20 && many <= one_walk + 21, "{one_walk} and {many}");
}

#[test]
fn a_put_in_place_of_a_version_does_not_walk_a_full_column() {
    let replica = long_column(family(1, "f", MANY as u32), |_| Some(2 * NOW as u64));
    assert_eq!(batches(&replica, [put("f:q", 100, "again")]), 1);
    assert_eq!(timestamps(&replica), doubled(1..=MANY));
}

fn protected() -> FamilySchema {
    FamilySchema { min_versions: 2, ttl_ms: Some(10 * MANY as u64), ..family(1, "f", u32::MAX) }
}

/// In a `protected` family the second version dies by its own TTL, after outlasting all below it. Only that keeps the
/// third dead.
fn outlasting(time: i64) -> Option<u64> {
    (time == MANY - 1).then_some(12 * MANY as u64)
}

#[test]
fn no_version_returns_when_a_step_removes_those_that_kept_it_dead() {
    let replica = long_column(protected(), outlasting);
    assert!(batches(&replica, [edit(Kind::DeleteVersion, "f:q", Some(1))]) > 20);
    assert_eq!(timestamps(&replica), [2 * MANY]);
}

#[test]
fn no_version_returns_when_windows_are_swept_out_of_order() {
    let (replica, mut resume, mut sweeps) = (long_column(protected(), outlasting), None, Vec::new());
    while sweeps.is_empty() || resume.is_some() {
        let found = replica.table.find_expired(&EVERYTHING, resume, NOW).unwrap();
        sweeps.extend(found.sweep);
        resume = found.resume;
    }
    // The search went through the tail, and then from the top. The tail's windows come too late.
    assert_eq!(sweeps.len(), 4);
    sweeps.rotate_left(2);
    for sweep in &sweeps {
        let mut batch = replica.store.batch();
        batch.sweep(&replica.table, &EVERYTHING, sweep, NOW).unwrap();
        batch.commit().unwrap();
        assert_eq!(timestamps(&replica), [2 * MANY]);
    }
}

#[test]
fn a_late_step_carries_a_counter_past_a_delete_of_all_stored_cells() {
    let replica = replica(family(1, "f", 1));
    replica.write("r", [put("f:a", 1, vec![7; LARGE]), put("f:n", 1, 7i64.to_be_bytes())], NOW);
    let edits = [put("f:a", 2, vec![8; LARGE]), increment("f:n", 1), edit(Kind::DeleteRow, "", Some(5))];
    assert!(in_steps(&replica, &mutation("r", edits), 3 * LARGE).1 > 1);
    assert_eq!(replica.write("r", [increment("f:n", 0)], NOW).cells[0].value[..], 8i64.to_be_bytes());
}

#[test]
fn a_long_column_is_swept_in_windows_and_no_version_returns_between_them() {
    let scattered = |time| (time % 4 > 0).then_some(5);
    let qualifier = format!("f:{}", "q".repeat(500));
    for (family, ttl_ms, expected) in [
        (protected(), outlasting as fn(i64) -> Option<u64>, vec![2 * MANY]),
        (family(1, "f", u32::MAX), scattered, doubled((1..=MANY).filter(|time| time % 4 == 0))),
    ] {
        let replica = replica(family);
        replica.write("r", (1..=MANY).map(|time| Edit { ttl_ms: ttl_ms(time), ..put(&qualifier, 2 * time, "") }), 0);
        replica.write("r", [Edit { ttl_ms: Some(1), ..put("f:z", 0, "") }], 0);
        let (mut resume, mut sweeps) = (None, 0);
        while sweeps == 0 || resume.is_some() {
            let found = replica.table.find_expired(&EVERYTHING, resume, NOW).unwrap();
            let mut batch = replica.store.batch();
            found.sweep.iter().for_each(|sweep| _ = batch.sweep(&replica.table, &EVERYTHING, sweep, NOW).unwrap());
            assert!(batch.bytes() < 5_000 * KIB, "{}", batch.bytes());
            batch.commit().unwrap();
            assert_eq!(timestamps(&replica), expected);
            (resume, sweeps) = (found.resume, sweeps + 1);
        }
        assert!(sweeps > 3);
        assert_eq!(replica.survey(NOW).bytes as usize, 1 + expected.len() * 508);
    }
}

#[test]
fn small_edits_of_large_cells_hold_one_at_a_time() {
    let columns = || (0..20).map(|column| format!("f:{column:02}"));
    let replica = replica(family(1, "f", 2));
    let refill = || replica.write("r", columns().map(|column| put(&column, NOW + 1, vec![7; LARGE])), NOW);
    let run = |edits: Vec<Edit>| in_steps(&replica, &mutation("r", edits), STEP + 3 * LARGE);
    refill();
    assert_eq!(run(columns().map(|column| put(&column, NOW + 2, "")).collect()).1, 20);
    assert_eq!(timestamps(&replica), [NOW + 2, NOW + 1].repeat(20));
    run(columns().map(|column| edit(Kind::DeleteVersion, &column, None)).collect());
    let counters = columns().flat_map(|column| [put(&column, NOW + 3, [0; 8]), increment(&column, 1)]);
    assert_eq!(run(counters.collect()).0.cells.len(), 20);
    assert_eq!(timestamps(&replica), [NOW + 3, NOW + 1].repeat(20));
    run(vec![edit(Kind::DeleteRow, "", Some(NOW + 2))]);
    assert_eq!(timestamps(&replica), [NOW + 3].repeat(20));
}

#[test]
fn large_values_that_go_are_not_held_even_without_steps() {
    let replica = Replica::new(schema(vec![family(1, "f", 1), family(2, "g", 100)]), 64);
    let large = |index| [put(&format!("f:{index}"), 1, vec![7; LARGE]), put("g:q", index, vec![7; LARGE])];
    replica.write("r", (0..20).flat_map(large), NOW);
    let small = (0..20).map(|index| put(&format!("f:{index}"), 2, ""));
    let mut batch = replica.store.batch();
    batch.mutate(&replica.table, &mutation("r", small.chain([edit(Kind::DeleteColumn, "g:q", None)])), NOW).unwrap();
    assert!(batch.bytes() < 32 * KIB, "{}", batch.bytes());
    batch.commit().unwrap();
    assert_eq!(timestamps(&replica), [2; 20]);
}

#[test]
fn any_number_of_row_deletes_visit_each_family_once() {
    let replica = Replica::new(schema((0..20).map(|id| family(id + 1, &format!("f{id:02}"), 1)).collect()), 64);
    let cells = (0..20).flat_map(|family| (0..100).map(move |column| format!("f{family:02}:{column:01000}")));
    replica.write("r", cells.map(|column| put(&column, 1, "v")), NOW);
    let deletes = std::iter::repeat_n(edit(Kind::DeleteRow, "", None), limits::MUTATION_EDITS - 1);
    assert!((4..=20).contains(&batches(&replica, deletes.chain([put("f07:q", 1, "new")]))));
    assert_eq!(replica.row("r", NOW), "f07:q@1=new");
}

#[test]
fn the_most_puts_that_a_mutation_may_have_go_into_one_full_column_in_any_order() {
    let count = limits::MUTATION_EDITS as i64;
    let replica = replica(FamilySchema { min_versions: 1, ..family(1, "f", count as u32 / 2) });
    replica.write("r", (0..count).map(|index| put("f:q", index * 7_919 % count, "")), NOW);
    assert_eq!(timestamps(&replica), (count / 2..count).rev().collect::<Vec<_>>());
}

#[test]
fn a_batch_counts_what_its_commit_will_write() {
    for packed_cells in [WIDE, PACKED] {
        let replica = Replica::new(schema(vec![family(1, "f", 3)]), packed_cells);
        let row = |row| mutation(format!("{row:02000}"), (0..10).map(|time| put("f:q", time, [0; 100])));
        for _ in ["new", "stored"] {
            let mut batch = replica.store.batch();
            (0..100).for_each(|index| _ = batch.mutate(&replica.table, &row(index), NOW).unwrap());
            assert!((100 * 3 * 2_100..100 * 12 * 2_100).contains(&batch.bytes()), "{}", batch.bytes());
            batch.commit().unwrap();
        }
    }
}

#[test]
fn a_damaged_remainder_is_an_error() {
    let replica = replica(family(1, "f", 1));
    for remainder in [&b"\xff"[..], b"\x10\x09"] {
        let stepped = replica.store.batch().step(&replica.table, &mutation("r", [put("f:q", 1, "")]), NOW, remainder);
        assert_eq!(stepped.unwrap_err().kind, fault::Kind::Corruption);
    }
}
