//! Rules of writing, each by a worked example.

use crate::support::{Replica, *};
use rangebase_proto::edit::Kind;
use rangebase_proto::*;

fn in_both_forms(family: FamilySchema, test: impl Fn(Replica)) {
    for packed_cells in [WIDE, PACKED] {
        test(Replica::new(schema(vec![family.clone()]), packed_cells));
    }
}

#[test]
fn a_delete_hides_only_what_was_written_before_it() {
    in_both_forms(family(1, "f", 3), |replica| {
        replica.write("r", [put("f:q", 5, "old"), edit(Kind::DeleteRow, "", Some(9)), put("f:q", 3, "new")], 10);
        assert_eq!(replica.row("r", 10), "f:q@3=new");
    });
}

#[test]
fn a_refused_mutation_changes_nothing_and_its_batch_goes_on() {
    in_both_forms(family(1, "f", 1), |replica| {
        let mut batch = replica.store.batch();
        let mut apply = |edits: Vec<Edit>| batch.mutate(&replica.table, &mutation("r", edits), 10).unwrap().result;
        apply(vec![put("f:a", 1, "kept")]).unwrap();
        let refusal =
            apply(vec![edit(Kind::DeleteRow, "", None), put("f:n", 1, "abc"), increment("f:n", 1)]).unwrap_err();
        assert_eq!(
            (refusal.code(), &refusal.message[..]),
            (Code::NotACounter, "f:n holds 3 bytes, and a counter has 8")
        );
        assert_eq!(apply(vec![put("f:b", 1, ""), put("x:b", 1, "")]).unwrap_err().code(), Code::FamilyNotFound);
        let append = Edit { value: vec![0; limits::VALUE_BYTES].into(), ..edit(Kind::Append, "f:a", None) };
        assert_eq!(apply(vec![append]).unwrap_err().code(), Code::LimitExceeded);
        apply(vec![put("f:z", 1, "later")]).unwrap();
        batch.commit().unwrap();
        assert_eq!(replica.row("r", 10), "f:a@1=kept f:z@1=later");
    });
}

#[test]
fn a_long_mutation_is_refused_whole_and_may_walk_the_row_only_so_often() {
    let replica = Replica::new(schema(vec![family(1, "f", u32::MAX)]), 64);
    // A copy of the column before each of these puts would come to 300 GB.
    let history = (1..100_000).map(|time| put("f:q", time, "text"));
    let refusal = replica.try_write(&mutation("r", history.chain([increment("f:q", 1)])), 1).unwrap_err();
    assert_eq!((refusal.code(), replica.row("r", 1)), (Code::NotACounter, String::new()));

    let deletes = |count| mutation("r", (0..count).map(|time| edit(Kind::DeleteFamilyVersion, "f", Some(time))));
    replica.try_write(&deletes(256), 1).unwrap();
    assert!(replica.try_write(&deletes(257), 1).unwrap_err().message.ends_with("the limit is 256"));
}

#[test]
fn a_busy_counter_stays_in_the_present() {
    in_both_forms(family(1, "f", 1), |replica| {
        let cells = replica.write("r", vec![increment("f:n", 2); 50], 10).cells;
        assert_eq!((cells[49].timestamp, &cells[49].value[..]), (10, &100i64.to_be_bytes()[..]));
        replica.write("r", [put("f:n", 10, "reset")], 10);
        assert_eq!(replica.row("r", 10), "f:n@10=reset");
    });
}

#[test]
fn minimum_versions_outlive_the_family_ttl_but_not_their_own() {
    in_both_forms(FamilySchema { min_versions: 1, ttl_ms: Some(10), ..family(1, "f", 3) }, |replica| {
        replica.write(
            "r",
            [put("f:a", 1, "1"), put("f:a", 2, "2"), Edit { ttl_ms: Some(50), ..put("f:b", 2, "3") }],
            5,
        );
        assert_eq!(replica.row("r", 11), "f:a@2=2 f:a@1=1 f:b@2=3");
        assert_eq!(replica.row("r", 52), "f:a@2=2 f:b@2=3");
        assert_eq!(replica.row("r", 53), "f:a@2=2");
        assert_eq!(replica.survey(20).next_expiry, Some(20));
        replica.sweep(20);
        assert_eq!(replica.survey(20).next_expiry, Some(53));
    });
}

#[test]
fn raising_a_limit_revives_nothing_and_admits_old_timestamps() {
    in_both_forms(FamilySchema { ttl_ms: Some(10), ..family(1, "f", 3) }, |mut replica| {
        replica.write("r", [put("f:a", 1, "expires"), put("f:b", 18, "surplus"), put("f:b", 19, "stays")], 5);
        replica.alter(6, |schema| schema.families[0].max_versions = 1);
        replica.alter(20, |schema| schema.families[0] = family(1, "f", 3));
        assert_eq!(replica.row("r", 99), "f:b@19=stays");
        replica.write("r", [put("f:c", 1, "backfilled")], 99);
        assert_eq!(replica.row("r", 99), "f:b@19=stays f:c@1=backfilled");
    });
}

#[test]
fn merged_regions_each_keep_the_time_at_which_they_raised_a_ttl() {
    in_both_forms(FamilySchema { ttl_ms: Some(10), ..family(1, "f", 1) }, |mut replica| {
        replica.write("left", [put("f:q", 5, "v")], 5);
        replica.write("right", [put("f:q", 5, "v")], 5);
        let new = TableSchema { version: 2, ..schema(vec![family(1, "f", 1)]) };
        let raised_at = |now| replica.table.retention().after_change(replica.table.schema(), &new, now);
        let merged = raised_at(12).merge(&raised_at(18), b"m");
        replica.table = replica.store.table(new, merged).unwrap();
        assert_eq!([replica.row("left", 30), replica.row("right", 30)], ["f:q@5=v", ""]);
    });
}

#[test]
fn a_very_wide_row_is_deleted_and_written_again_in_one_mutation() {
    let replica = Replica::new(schema(vec![family(1, "f", 1)]), 64);
    replica.write("r", (0..3_000).map(|column| put(&format!("f:{column}"), 1, "v")), 1);
    replica.write("r\0", [put("f:q", 1, "neighbour")], 1);
    replica.write("r", [edit(Kind::DeleteRow, "", Some(REGION_TIME)), put("f:7", 1, "again")], 2);
    replica.write("r", (0..100).map(|column| put("f:8", column, "v")).chain([put("f:9", 1, vec![b'w'; 5_000])]), 2);
    replica.write("r", [edit(Kind::DeleteColumn, "f:9", None)], 2);
    assert_eq!([replica.row("r", 2), replica.row("r\0", 2)], ["f:7@1=again f:8@99=v", "f:q@1=neighbour"]);
}

#[test]
fn adding_to_a_long_history_reads_none_of_it() {
    let replica = Replica::new(schema(vec![family(1, "f", u32::MAX)]), 64);
    replica.write("r", (0..5_000).map(|time| put("f:q", time, noise(time as u64, 100))), 1);
    replica.compact();
    let before = replica.store.data_blocks_read();
    replica.write("r", [put("f:q", 5_000, "v")], 1);
    let selection = Selection { time_range: Some(TimeRange { from: 0, until: 10 }), ..Default::default() };
    let old = replica.table.get(&Get { row: "r".into(), selection: Some(selection), ..Default::default() }, 1).unwrap();
    assert_eq!(old.cells[0].timestamp, 9);
    assert!(replica.store.data_blocks_read() - before < 15, "the history takes about 70 blocks");
}

#[test]
fn a_sweep_spares_other_regions_and_cells_written_since() {
    in_both_forms(FamilySchema { ttl_ms: Some(10), ..family(1, "f", 1) }, |replica| {
        for row in ["a", "b", "z"] {
            replica.write(row, [put("f:q", 1, "old")], 1);
        }
        let sweep = replica.table.find_expired(&EVERYTHING, None, 50).unwrap().sweep.unwrap();
        replica.write("b", [put("f:q", 50, "new")], 50);
        let mut batch = replica.store.batch();
        assert_eq!(batch.sweep(&replica.table, &KeyRange::new("", "m"), &sweep, 50).unwrap(), -13);
        batch.commit().unwrap();
        assert_eq!(["a", "b", "z"].map(|row| replica.row(row, 1)), ["", "f:q@50=new", "f:q@1=old"]);
    });
}
