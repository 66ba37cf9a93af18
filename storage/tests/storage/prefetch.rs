//! Reading ahead from memory alone.

use crate::support::{Replica, *};
use rangebase_proto::Mutation;
use rangebase_proto::edit::Kind;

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
    let mut batch = replica.store.batch();
    assert!(batch.prefetch_cached(&replica.table, &increments(), 50_000).unwrap().is_empty());
    assert!((50_000..60_000).contains(&batch.bytes()), "{}", batch.bytes());
}
