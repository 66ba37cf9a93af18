//! The row cache, held batches and light mutations.

use crate::support::{Replica, *};
use rangebase_proto::edit::Kind;
use rangebase_proto::{Cell, FamilySelection, Get, KeyRange, Mutation, Selection};
use rangebase_storage::{ReadEffort, Retention};
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::SeqCst};
use tempfile::TempDir;

fn two_families() -> Replica {
    Replica::new(schema(vec![family(1, "f", 1), family(2, "g", 1)]), 64)
}

/// What a crash would leave of the files as they are now.
fn copy_of(replica: &Replica) -> Replica {
    let copy = TempDir::new().unwrap();
    for file in std::fs::read_dir(replica.dir.path()).unwrap().map(Result::unwrap) {
        std::fs::copy(file.path(), copy.path().join(file.file_name())).unwrap();
    }
    Replica::open(copy, replica.schema(), Retention::default(), 64)
}

#[test]
fn a_row_that_was_read_or_updated_is_read_again_without_rocksdb() {
    let replica = two_families();
    ["read", "updated"].iter().for_each(|row| _ = replica.write(row, [put("f:a", 1, "1"), put("g:a", 1, "1")], 1));
    replica.store.flush_table(1).unwrap();
    let before = replica.store.data_blocks_read();
    replica.row("read", 1);
    replica.write("updated", [put("f:b", 2, "2"), put("g:a", 2, "2")], 2);
    replica.store.flush_table(1).unwrap();
    let blocks = replica.store.data_blocks_read();
    assert!(blocks > before);
    assert_eq!(replica.row("read", 2), "f:a@1=1 g:a@1=1");
    assert_eq!(replica.row("updated", 2), "f:a@1=1 f:b@2=2 g:a@2=2");
    assert_eq!(replica.store.data_blocks_read(), blocks);
    assert!(replica.store.memory_use().row_cache > 0);
}

#[test]
fn no_cached_row_outlives_its_range_or_its_family() {
    let (replica, other, files) = (two_families(), two_families(), TempDir::new().unwrap());
    let cache = |replica: &Replica| {
        replica.write("r", [put("f:q", 1, "old")], 1);
        replica.store.write_back().unwrap();
        assert_eq!(replica.row("r", 1), "f:q@1=old");
    };
    cache(&replica);
    let mut batch = replica.store.batch();
    batch.delete_range(&replica.table, &KeyRange::new("a", "z")).unwrap();
    batch.commit().unwrap();
    assert_eq!(replica.row("r", 1), "");

    cache(&replica);
    other.write("r", [put("f:q", 1, "new")], 1);
    other.table.export(&other.store.snapshot().unwrap(), &EVERYTHING, files.path()).unwrap();
    replica.table.replace_range(&EVERYTHING, Some(files.path())).unwrap();
    assert_eq!(replica.row("r", 1), "f:q@1=new");

    cache(&replica);
    replica.compact();
    let file = replica.store.sstables().unwrap().into_iter().find(|file| file.table_id == 1).unwrap();
    assert!(!file.takes_family);
    replica.store.discard(&file).unwrap();
    assert_eq!(replica.row("r", 1), "");

    let mut replica = replica;
    cache(&replica);
    replica.store.drop_family(1, 1).unwrap();
    replica.table = replica.store.table(replica.schema(), Retention::default()).unwrap();
    assert_eq!(replica.row("r", 1), "");
}

#[test]
fn a_sync_covers_held_batches_and_a_written_batch_overtakes_none() {
    let replica = two_families();
    let commit = |number: u8, value_bytes: usize| {
        let mut batch = replica.store.batch();
        let write = mutation([number], [put("f:q", 1, vec![number; value_bytes])]);
        batch.mutate(&replica.table, &write, 1).unwrap().result.unwrap();
        batch.put_meta(b"applied", [number]);
        batch.commit().unwrap();
        assert_eq!(replica.store.get_meta(b"applied").unwrap().unwrap()[..], [number]);
    };
    let check = |last: u8| {
        replica.store.sync_wal().unwrap();
        let copy = copy_of(&replica);
        assert_eq!(copy.store.get_meta(b"applied").unwrap().unwrap()[..], [last]);
        assert!((1..=last).all(|number| !copy.row([number], 1).is_empty()));
    };
    commit(1, 10);
    assert!(replica.table.snapshot(ReadEffort::Quick).is_none(), "the batch is held");
    check(1);
    (2..100).for_each(|number| commit(number, 10));
    // A wide row is never held.
    commit(100, 10_000);
    assert!(replica.table.snapshot(ReadEffort::Quick).is_some());
    check(100);
}

#[test]
fn batches_are_not_held_while_reads_want_snapshots_and_are_again_afterwards() {
    let replica = two_families();
    let write = || _ = replica.write("r", [put("f:q", 1, "v")], 1);
    for _ in 0..100 {
        assert!(replica.table.snapshot(ReadEffort::Quick).is_some());
        write();
    }
    (0..100).for_each(|_| write());
    assert!(replica.table.snapshot(ReadEffort::Quick).is_none());
    assert!(replica.table.snapshot(ReadEffort::Brief).is_some());
}

#[test]
fn what_is_held_stays_bounded_when_nobody_writes_it_back() {
    let replica = two_families();
    (0..3_000_u64).for_each(|row| _ = replica.write(row.to_be_bytes(), [put("f:q", 1, noise(row, 1_000))], 1));
    assert!(replica.store.memory_use().memtables > 1_900_000, "{:?}", replica.store.memory_use());
}

#[test]
fn only_named_columns_of_cached_rows_that_stay_packed_are_light() {
    let replica = two_families();
    replica.write("cold", [put("f:q", 1, "v")], 1);
    replica.write("wide", [put("f:q", 1, [0; 5_000])], 1);
    replica.store.flush_table(1).unwrap();
    let replica = replica.restart();
    // This read caches the block of both rows, and asks for no store snapshot.
    replica.row("cold", 1);
    let are_light =
        |mutations: &[Mutation]| replica.store.batch().take_if_light(&replica.table, mutations.iter()).unwrap();
    let half = |column| mutation("new", [put(column, 1, [0; 2_100])]);
    let columns = |count: usize| mutation("new", (0..count).map(|column| put(&format!("f:{column}"), 1, "")));
    assert!(are_light(&[half("f:a"), half("g:a"), mutation("other", [increment("f:n", 1)])]));
    assert!(are_light(&[columns(64)]));
    for heavy in [
        vec![half("f:a"), half("f:b")],
        vec![columns(65)],
        vec![mutation("wide", [put("f:r", 1, "v")])],
        vec![mutation("new", [edit(Kind::DeleteRow, "", None)])],
        vec![mutation("new", [put("missing:q", 1, "v")])],
    ] {
        assert!(!are_light(&heavy), "{heavy:?}");
    }
    let replica = replica.restart();
    let update = mutation("cold", [put("f:q", 2, "w")]);
    let is_light = || replica.store.batch().take_if_light(&replica.table, [&update].into_iter()).unwrap();
    assert!(!is_light());
    replica.row("cold", 2);
    assert!(is_light());
}

#[test]
fn an_append_that_keeps_the_old_version_is_not_light() {
    let replica = Replica::new(schema(vec![family(1, "f", 1), family(2, "g", 2)]), 64);
    replica.write("r", [put("f:q", 1, [0; 3_000]), put("g:q", 1, [0; 3_000])], 1);
    let is_light = |column| {
        let append = mutation("r", [edit(Kind::Append, column, None)]);
        replica.store.batch().take_if_light(&replica.table, [&append].into_iter()).unwrap()
    };
    assert_eq!([is_light("f:q"), is_light("g:q")], [true, false]);
}

/// One thread counts up in both families of some rows, by every way that a batch can take. Whatever the way of a read,
/// it sees both counts equal, and no lower than any that was committed or seen before it began.
#[test]
fn reads_never_go_back_or_see_half_a_row_whichever_way_batches_take() {
    const ROWS: usize = 3;
    const ROUNDS: i64 = 6_000;
    let (replica, is_done) = (two_families(), AtomicBool::new(false));
    let least = [const { AtomicI64::new(0) }; ROWS];
    let check = |row: usize, read: &dyn Fn() -> Vec<Cell>| {
        let before = least[row].load(SeqCst);
        let counts: Vec<_> = read().iter().map(|cell| i64::from_be_bytes(cell.value[..].try_into().unwrap())).collect();
        let count = counts.first().copied().unwrap_or(0);
        assert!(count >= before && counts.iter().all(|other| *other == count), "{counts:?} after {before}");
        least[row].fetch_max(count, SeqCst);
    };
    let get = |row: usize, families: &[&str]| {
        let named = |name: &&str| FamilySelection { family: bytes(name), ..Default::default() };
        let selection = Some(Selection { families: families.iter().map(named).collect(), ..Default::default() });
        replica.table.get(&Get { row: bytes([row as u8]), selection, ..Default::default() }, 1).unwrap().cells
    };
    let scan = |row: usize| {
        let snapshot = replica.table.snapshot(ReadEffort::Brief).unwrap().unwrap();
        let range = KeyRange::new(vec![row as u8], vec![row as u8 + 1]);
        let scanned = replica.table.scan(&snapshot, &range, &whole_table(all_versions()), false, 1).unwrap();
        scanned.page.rows.into_iter().flat_map(|row| row.cells).collect()
    };
    let read = |turn: usize| match turn % 1_000 {
        // Rare, or no batch would be held.
        0 => check(turn % ROWS, &|| scan(turn % ROWS)),
        1..50 => replica.store.write_back().unwrap(),
        _ => check(turn % ROWS, &|| get(turn % ROWS, [&["f"][..], &["g"], &["f", "g"], &["f", "g"]][turn % 4])),
    };
    std::thread::scope(|scope| {
        for first in [0, 400, 700] {
            let (read, is_done) = (&read, &is_done);
            scope.spawn(move || (first..).take_while(|_| !is_done.load(SeqCst)).for_each(read));
        }
        let writer = scope.spawn(|| {
            for round in 0..ROUNDS {
                let (mut batch, row) = (replica.store.batch(), round as usize % ROWS);
                match round % 7 {
                    0 => batch.delete_range(&replica.table, &KeyRange::new("x", "y")).unwrap(),
                    1 => batch.put_meta(b"too large to hold", vec![0; 70_000]),
                    _ => {}
                }
                let count = mutation([row as u8], [increment("f:n", 1), increment("g:n", 1)]);
                batch.mutate(&replica.table, &count, 1).unwrap().result.unwrap();
                batch.commit().unwrap();
                least[row].fetch_max(round / ROWS as i64 + 1, SeqCst);
            }
        });
        let written = writer.join();
        is_done.store(true, SeqCst);
        written.unwrap();
    });
    (0..ROWS).for_each(|row| check(row, &|| scan(row)));
    assert_eq!(least.map(AtomicI64::into_inner), [ROUNDS / ROWS as i64; ROWS]);
}

#[test]
fn a_large_batch_updates_the_cached_rows_and_caches_few_others() {
    let replica = two_families();
    let write_all = |now: i64| {
        let mut batch = replica.store.batch();
        for row in 0..1_000 {
            let edits = [put("f:a", now, now.to_string()), put("f:pad", 1, [b'x'; 200])];
            batch.mutate(&replica.table, &mutation(row.to_string(), edits), now).unwrap().result.unwrap();
        }
        batch.commit().unwrap();
        replica.store.flush_table(1).unwrap();
    };
    let assert_read = |now: i64| {
        (0..10).for_each(|row| assert!(replica.row(row.to_string(), now).starts_with(&format!("f:a@{now}={now} "))));
    };
    write_all(1);
    assert_read(1);
    let bytes_of_ten = replica.store.memory_use().row_cache;
    write_all(2);
    let blocks = replica.store.data_blocks_read();
    assert_read(2);
    assert_eq!(replica.store.data_blocks_read(), blocks);
    // About 60 more.
    assert!((2 * bytes_of_ten..25 * bytes_of_ten).contains(&replica.store.memory_use().row_cache));
}
