//! Reading ahead the rows that are in memory.

use crate::support::{Replica, *};
use rangebase_proto::edit::Kind;
use rangebase_proto::{KeyRange, Mutation};
use std::fs::OpenOptions;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

const ROWS: usize = 200;

fn increments() -> Vec<Mutation> {
    (0..ROWS).map(|row| mutation(format!("{row:03}"), [increment("f:n", 1)])).collect()
}

/// Each counter is 2, in a newer file than its 1, and no data block is cached.
fn cold_counters(packed_cells: usize) -> Replica {
    let replica = Replica::new(schema(vec![family(1, "f", 1)]), packed_cells);
    for now in [1, 2] {
        for row in 0..ROWS {
            replica.write(format!("{row:03}"), [increment("f:n", 1), put("f:pad", now, noise(row as u64, 500))], now);
        }
        replica.store.flush_table(1).unwrap();
    }
    replica.restart()
}

#[test]
fn uncached_rows_come_back_cold_and_are_never_taken_for_absent_or_older() {
    for (packed_cells, fetches) in [(PACKED, true), (PACKED, false), (WIDE, true), (WIDE, false)] {
        let (replica, mutations) = (cold_counters(packed_cells), increments());
        let mut batch = replica.store.batch();
        let cold = batch.prefetch_cached(&replica.table, mutations.iter().chain(&mutations), usize::MAX).unwrap();
        assert_eq!(cold.len(), ROWS);
        assert_eq!(batch.prefetch_cached(&replica.table, &mutations[..1], usize::MAX).unwrap().len(), 1);
        if fetches {
            let fetch = move || cold.iter().filter(|row| row.fetch_head()).for_each(|row| _ = row.fetch_columns());
            std::thread::spawn(fetch).join().unwrap();
            assert!(batch.prefetch_cached(&replica.table, &mutations, usize::MAX).unwrap().is_empty());
        }
        let blocks = replica.store.data_blocks_read();
        for mutation in &mutations {
            let result = batch.mutate(&replica.table, mutation, 3).unwrap().result.unwrap();
            assert_eq!(result.cells[0].value[..], 3i64.to_be_bytes());
        }
        assert_eq!(replica.store.data_blocks_read() == blocks, fetches);
    }
}

#[test]
fn a_fetch_tells_a_large_cell_from_a_small_one() {
    let replica = Replica::new(schema(vec![family(1, "f", 1)]), PACKED);
    let sizes = [("large", 2 << 20), ("small", 500)];
    for (row, bytes) in sizes {
        replica.write(row, [put("f:q", 1, noise(1, bytes))], 1);
    }
    replica.store.flush_table(1).unwrap();
    let replica = replica.restart();
    let appends = sizes.map(|(row, _)| mutation(row, [edit(Kind::Append, "f:q", None)]));
    let cold = replica.store.batch().prefetch_cached(&replica.table, &appends, usize::MAX).unwrap();
    assert_eq!(cold.len(), 2);
    assert!(cold[0].fetch_head() && !cold[1].fetch_head());
    assert!((2 << 20..(2 << 20) + 100).contains(&cold[0].fetch_columns()));
}

#[test]
fn a_fetch_adds_up_the_columns_that_the_cache_does_not_keep() {
    let replica = Replica::new(schema(vec![family(1, "f", 1)]), WIDE);
    let (columns, sizes) = (["f:a", "f:b", "f:c", "f:d"], [("blobs", 200_000), ("blocks", 50_000)]);
    for (row, bytes) in sizes {
        replica.write(row, columns.map(|column| put(column, 1, noise(1, bytes))), 1);
    }
    replica.store.flush_table(1).unwrap();
    let replica = replica.restart();
    let appends = sizes.map(|(row, _)| mutation(row, columns.map(|column| edit(Kind::Append, column, None))));
    let cold = replica.store.batch().prefetch_cached(&replica.table, &appends, usize::MAX).unwrap();
    assert!((800_000..800_400).contains(&cold[0].fetch_columns()));
    assert_eq!(cold[1].fetch_columns(), 0);
}

#[test]
fn reading_ahead_stops_when_its_room_is_used() {
    let replica = Replica::new(schema(vec![family(1, "f", 1)]), PACKED);
    (0..ROWS).for_each(|row| _ = replica.write(format!("{row:03}"), [put("f:pad", 1, [0; 3_000])], 1));
    // The second ends among rows that are read together.
    for room in [50_000, 600_000] {
        let mut batch = replica.store.batch();
        assert!(batch.prefetch_cached(&replica.table, &increments(), room).unwrap().is_empty());
        assert!((room..room + 10_000).contains(&batch.bytes()), "{}", batch.bytes());
    }
}

fn increments_of(rows: impl Iterator<Item = usize>) -> Vec<Mutation> {
    rows.map(|row| mutation(format!("{row:03}"), [increment("f:n", 1), increment("g:n", 1)])).collect()
}

#[test]
fn many_rows_are_read_ahead_as_they_are_wherever_they_lie() {
    let replica = Replica::new(schema(vec![family(1, "f", 1), family(2, "g", 1)]), PACKED);
    let (mut counts, key) = ([0_i64; 600], |row: usize| format!("{row:03}"));
    // The last level, level 0, the memtable, and batches that are held.
    for (layer, (written, deleted)) in [(2, 7), (3, 11), (5, 13), (17, 19)].into_iter().enumerate() {
        for row in (0..counts.len()).step_by(written) {
            replica.try_write(&increments_of([row].into_iter())[0], 1).unwrap();
            counts[row] += 1;
        }
        for row in (0..counts.len()).step_by(deleted) {
            replica.write(key(row), [edit(Kind::DeleteRow, ":", None)], 1);
            counts[row] = 0;
        }
        match layer {
            0 => replica.compact(),
            1 => replica.store.flush_table(1).unwrap(),
            2 => {
                let mut batch = replica.store.batch();
                batch.delete_range(&replica.table, &KeyRange::new("200", "250")).unwrap();
                batch.commit().unwrap();
                counts[200..250].fill(0);
            }
            _ => {}
        }
    }
    let mut batch = replica.store.batch();
    batch.delete_range(&replica.table, &KeyRange::new("400", "450")).unwrap();
    counts[400..450].fill(0);
    // Out of order, and with repeats close together.
    let rows: Vec<_> = (0..900).map(|index| index * 2 / 3 * 7 % counts.len()).collect();
    let mutations = increments_of(rows.iter().copied());
    assert!(batch.prefetch_cached(&replica.table, &mutations, usize::MAX).unwrap().is_empty());
    let blocks = replica.store.data_blocks_read();
    for (&row, mutation) in rows.iter().zip(&mutations) {
        counts[row] += 1;
        let cells = batch.mutate(&replica.table, mutation, 2).unwrap().result.unwrap().cells;
        let values: Vec<_> = cells.iter().map(|cell| &cell.value[..]).collect();
        assert_eq!(values, [counts[row].to_be_bytes(); 2], "row {row}");
    }
    assert_eq!(replica.store.data_blocks_read(), blocks);
    batch.commit().unwrap();
}

fn increments_after_new_rows() -> Vec<Mutation> {
    (0..128).map(|row| mutation(format!("new {row}"), [increment("f:n", 1)])).chain(increments()).collect()
}

#[test]
fn a_damaged_row_in_a_group_is_not_taken_for_absent_or_older() {
    let replica = cold_counters(PACKED);
    let files = std::fs::read_dir(replica.dir.path()).unwrap().map(|file| file.unwrap().path());
    let is_of_rows =
        |path: &PathBuf| path.extension() == Some("sst".as_ref()) && path.metadata().unwrap().len() > 50_000;
    let newest = OpenOptions::new().write(true).open(files.filter(is_of_rows).max().unwrap()).unwrap();
    newest.write_all_at(b"damage", 1_000).unwrap();
    let (mutations, mut batch) = (increments_after_new_rows(), replica.store.batch());
    batch.prefetch_cached(&replica.table, &mutations, usize::MAX).unwrap();
    assert!(batch.mutate(&replica.table, &mutations[128], 3).unwrap_err().is_corruption());
}

#[test]
fn after_rows_in_memory_only_one_group_is_read_from_the_disk() {
    let replica = cold_counters(PACKED);
    let mutations = increments_after_new_rows();
    let mut batch = replica.store.batch();
    let cold = batch.prefetch_cached(&replica.table, &mutations, usize::MAX).unwrap();
    // The group's last block holds a few more rows.
    assert!((ROWS - 64 - 16..=ROWS - 64).contains(&cold.len()), "{}", cold.len());
    for mutation in &mutations[128..] {
        let result = batch.mutate(&replica.table, mutation, 3).unwrap().result.unwrap();
        assert_eq!(result.cells[0].value[..], 3i64.to_be_bytes());
    }
}
