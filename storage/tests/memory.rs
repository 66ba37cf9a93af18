//! The store stays within its memory. The measure is the whole process's, so this program holds one test.
#![cfg(target_os = "linux")]

#[allow(dead_code, reason = "shared with the other test programs")]
#[path = "storage/support.rs"]
mod support;

use nix::libc;
use rangebase_proto::{Get, TableSchema};
use rangebase_storage::heap::LongDecay;
use rangebase_storage::{Options, Retention, Store, Table};
use std::hint::black_box;
use std::time::{Duration, Instant};
use support::*;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
const BUDGET: usize = 128 * MIB;

/// A size from `/proc/self/status`.
fn status(name: &str) -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    line.trim_end_matches("kB").trim().parse::<usize>().unwrap() * KIB
}

/// Writes rows in no order as fast as the store allows, and reads an earlier one for each.
fn churn(store: &Store, table: &Table, value_bytes: usize, total_bytes: usize) {
    let (id, families) = (table.schema().id, &table.schema().families);
    let key = |number: usize| (number as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15).to_be_bytes();
    let (value, rows_in_batch) = (noise(1, value_bytes), (256 * KIB).div_ceil(value_bytes));
    for first in (0..total_bytes / value_bytes).step_by(rows_in_batch) {
        let deadline = Instant::now() + Duration::from_secs(120);
        while store.write_limits().get(&id) == Some(&0) {
            assert!(Instant::now() < deadline, "the table stays stopped");
            std::thread::sleep(Duration::from_millis(1));
        }
        let mut batch = store.batch();
        for number in first..first + rows_in_batch {
            let column = format!("{}:q", families[number % families.len()].name);
            let value = [&key(number), &value[..]].concat();
            batch.mutate(table, &mutation(key(number), [put(&column, 1, value)]), 1).unwrap().result.unwrap();
        }
        batch.commit().unwrap();
        for number in (first..first + rows_in_batch).step_by(families.len()) {
            let get = Get { row: bytes(key(number / 2)), ..Default::default() };
            assert_eq!(table.get(&get, 1).unwrap().cells.len(), 1);
        }
    }
}

fn allocate_and_free(block_bytes: usize, total_bytes: usize) {
    // SAFETY: each block is written within its length, and freed once.
    unsafe {
        let fill = |_| black_box(libc::memset(libc::malloc(block_bytes), 1, block_bytes));
        let blocks: Vec<_> = (0..total_bytes / block_bytes).map(fill).collect();
        blocks.into_iter().for_each(|block| libc::free(block));
    }
}

fn check_that_freed_pages_stay_during_a_long_decay_and_no_longer() {
    // A memtable's blocks, and some that jemalloc joins into one long run as they are freed.
    for block_bytes in [8 * KIB, 64 * KIB] {
        let (long, before) = (LongDecay::begin(), status("RssAnon:"));
        allocate_and_free(block_bytes, 32 * MIB);
        assert!(status("RssAnon:") > before + 28 * MIB);
        drop(long);
        assert!(status("RssAnon:") < before + 4 * MIB);
    }
}

#[test]
fn heavy_writes_large_cells_and_many_families_stay_within_a_quarter_more_than_the_budget() {
    check_that_freed_pages_stay_during_a_long_decay_and_no_longer();
    let (dir, before) = (tempfile::tempdir().unwrap(), status("RssAnon:"));
    let store = Store::open(dir.path(), Options::new(BUDGET as u64)).unwrap();
    let table = |id: u64, families: u64| {
        let families = (0..families).map(|index| family(id * 100 + index, &format!("f{index:02}"), 1)).collect();
        store.table(TableSchema { id, ..schema(families) }, Retention::default()).unwrap()
    };
    let check = |load: &str| {
        let peak = status("VmHWM:") - status("RssFile:") - before;
        assert!(peak <= BUDGET / 4 * 5, "{load}: {} MiB at the peak; {:?} now", peak / MIB, store.memory_use());
    };
    for (id, value_bytes) in [(1, 4 * KIB), (2, 40 * KIB), (3, MIB)] {
        churn(&store, &table(id, 1), value_bytes, BUDGET);
        check(&format!("cells of {value_bytes} bytes"));
    }
    for id in 4..9 {
        churn(&store, &table(id, 100), 16 * KIB, BUDGET / 4);
    }
    check("500 families");
}
