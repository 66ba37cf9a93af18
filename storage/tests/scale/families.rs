//! The work on one family does not grow with the number of the others.

use crate::support::{Replica, *};
use rangebase_proto::*;
use rangebase_storage::{Options, Retention, Store, Table};
use std::fs;
use tempfile::TempDir;

const FAMILIES: u64 = 100;
const TABLES: u64 = 20;

fn wide_schema(id: u64, version: u64, compression: Compression) -> TableSchema {
    let family = |index| FamilySchema {
        compression: compression.into(),
        ..family(id * FAMILIES + index, &format!("f{index:02}"), 1)
    };
    TableSchema { id, version, ..schema((0..FAMILIES).map(family).collect()) }
}

/// The bytes that this thread has read and written.
fn bytes_moved() -> u64 {
    let counters = fs::read_to_string("/proc/thread-self/io").unwrap();
    let moved = counters.lines().filter_map(|line| line.strip_prefix("rchar: ").or(line.strip_prefix("wchar: ")));
    moved.map(|count| count.parse::<u64>().unwrap()).sum()
}

fn cost(work: impl FnOnce()) -> u64 {
    let before = bytes_moved();
    work();
    bytes_moved() - before
}

fn table(store: &Store, id: u64, version: u64, compression: Compression) -> Table {
    store.table(wide_schema(id, version, compression), Retention::default()).unwrap()
}

/// Of creating a table, of altering it, of holding its compactions, and of dropping one of its families.
fn costs_of_table(store: &Store, id: u64) -> [u64; 4] {
    [
        cost(|| drop(table(store, id, 1, Compression::Lz4))),
        cost(|| drop(table(store, id, 2, Compression::Zstd))),
        cost(|| [[id].into(), [].into()].iter().for_each(|tables| store.hold_compactions(tables).unwrap())),
        cost(|| store.drop_family(id, id * FAMILIES).unwrap()),
    ]
}

#[test]
fn the_last_table_of_two_thousand_families_costs_what_the_first_did() {
    let dir = TempDir::new().unwrap();
    let store = Store::open(dir.path(), Options::new(256 << 20)).unwrap();
    let first = costs_of_table(&store, 1);
    for id in 2..=TABLES {
        let later = costs_of_table(&store, id);
        assert!(first.iter().zip(later).all(|(first, later)| later <= 2 * first), "{first:?}, table {id}: {later:?}");
    }

    // RocksDB copies the options of all families whenever it tries to write them down, and logs each attempt.
    drop(store);
    let attempts = fs::read_to_string(dir.path().join("LOG")).unwrap().matches("to persist options").count() as u64;
    assert_eq!(attempts, 5 * TABLES);
}

#[test]
fn families_that_were_created_together_keep_their_cells_through_a_restart() {
    let mut replica = Replica::new(wide_schema(1, 1, Compression::Zstd), 64);
    replica.alter(1, |schema| schema.families.push(family(1, "later", 1)));
    replica.write("row", [put("f00:q", 1, "first"), put("f99:q", 1, "last"), put("later:q", 1, "added")], 1);
    let replica = replica.restart();
    assert_eq!(replica.store.families().len() as u64, FAMILIES + 1);
    assert_eq!(replica.row("row", 1), "f00:q@1=first f99:q@1=last later:q@1=added");
}
