//! Space comes back by itself, on disk and in the block cache.

use crate::support::{Replica, *};
use rangebase_proto::edit::Kind;
use rangebase_proto::*;
use rangebase_storage::{Options, Retention, Store};
use std::time::{Duration, Instant};

const MIB: u64 = 1 << 20;

/// Six MiB in files, in rows of `value_bytes`.
fn filled(value_bytes: usize, ttl_ms: Option<u64>) -> (Replica, Vec<String>) {
    let replica = Replica::new(schema(vec![FamilySchema { ttl_ms, ..family(1, "f", 1) }]), 64);
    let rows: Vec<_> = (0..6 * MIB / value_bytes as u64).map(|row| format!("{row:05}")).collect();
    (0..).zip(&rows).for_each(|(seed, row)| _ = replica.write(row, [put("f:q", 1, noise(seed, value_bytes))], 1));
    replica.compact();
    assert!(replica.disk_bytes() > 5 * MIB);
    (replica, rows)
}

fn shrinks_to(replica: &Replica, bytes: u64) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while replica.disk_bytes() > bytes {
        assert!(Instant::now() < deadline, "{} bytes remain", replica.disk_bytes());
        replica.store.reclaim().unwrap();
        std::thread::sleep(Duration::from_millis(50));
    }
}

#[test]
fn after_a_sweep() {
    let (replica, _) = filled(1_000, Some(10));
    replica.sweep(100);
    shrinks_to(&replica, MIB / 2);
}

#[test]
fn after_deletes_or_a_cleared_range_and_a_restart() {
    let (replica, rows) = filled(1_000, None);
    rows.iter().for_each(|row| _ = replica.write(row, [edit(Kind::DeleteRow, "", None)], 1));
    shrinks_to(&replica.restart(), MIB / 2);

    let (replica, _) = filled(1_000, None);
    let mut batch = replica.store.batch();
    batch.delete_range(&replica.table, &KeyRange::new("00010", "")).unwrap();
    batch.commit().unwrap();
    let replica = replica.restart();
    shrinks_to(&replica, MIB / 2);
    assert_eq!(replica.scan(&whole_table(all_versions()), 1).len(), 10);
}

#[test]
fn after_a_region_moves_away() {
    for value_bytes in [1_000, 200_000] {
        let (replica, _) = filled(value_bytes, None);
        replica.table.replace_range(&KeyRange::new("00001", ""), None).unwrap();
        shrinks_to(&replica, MIB / 2);
        assert_eq!(replica.scan(&whole_table(all_versions()), 1).len(), 1);
    }
}

#[test]
fn from_a_busy_table_after_five_small_moves_or_a_large_one() {
    let file_bytes = |replica: &Replica| replica.store.stats(1)[0].sstable_bytes;
    let move_away = |replica: &Replica, first: u64, rows: u64| {
        let range = KeyRange::new(format!("{first:05}"), format!("{:05}", first + rows));
        replica.table.replace_range(&range, None).unwrap();
    };
    let shrinks_while_busy = |replica: &Replica, bytes: u64| {
        let deadline = Instant::now() + Duration::from_secs(60);
        while file_bytes(replica) > bytes {
            assert!(Instant::now() < deadline, "{} bytes remain", file_bytes(replica));
            replica.write("busy", [put("f:q", 1, "")], 1);
            replica.store.reclaim().unwrap();
        }
    };

    let (replica, rows) = filled(1_000, None);
    let full = file_bytes(&replica);
    (1..=4).for_each(|place| move_away(&replica, place * 1_000, 200));
    replica.store.reclaim().unwrap();
    assert_eq!(file_bytes(&replica), full, "nothing is flushed or compacted yet");
    assert_eq!(replica.scan(&whole_table(all_versions()), 1).len(), rows.len() - 800);
    move_away(&replica, 5_000, 200);
    shrinks_while_busy(&replica, full - 900_000);

    let (replica, _) = filled(1_000, None);
    move_away(&replica, 1_000, 2_900);
    shrinks_while_busy(&replica, full - 2_700_000);
}

#[test]
fn at_once_after_a_small_move_if_the_disk_is_near_its_reserve() {
    let (replica, _) = filled(1_000, None);
    let (schema, dir) = (replica.schema(), replica.close());
    let disk = nix::sys::statvfs::statvfs(dir.path()).unwrap();
    let disk_reserve_bytes = disk.blocks_available() * disk.fragment_size() / 4 * 3;
    let store = Store::open(dir.path(), Options { disk_reserve_bytes, ..Options::new(128 << 20) }).unwrap();
    let table = store.table(schema, Retention::default()).unwrap();
    let full = store.stats(1)[0].sstable_bytes;
    table.replace_range(&KeyRange::new("01000", "01200"), None).unwrap();
    store.reclaim().unwrap();
    assert!(store.stats(1)[0].sstable_bytes < full - 150_000);
}

#[test]
fn after_one_small_move_once_the_table_is_idle() {
    let (replica, _) = filled(1_000, None);
    let full = replica.disk_bytes();
    replica.table.replace_range(&KeyRange::new("01000", "02000"), None).unwrap();
    shrinks_to(&replica, full - 800_000);
}

#[test]
fn from_blob_files_that_keep_some_live_cells() {
    let (replica, rows) = filled(200_000, None);
    let files = &replica.store.stats(1)[0];
    assert!(
        files.blob_bytes > 5 * MIB && files.sstable_bytes < MIB / 10,
        "large cells belong in blob files: {files:?}"
    );
    rows[2..].iter().for_each(|row| _ = replica.write(row, [put("f:q", 2, "small")], 2));
    shrinks_to(&replica, MIB);
    assert_eq!(replica.scan(&whole_table(all_versions()), 2)[1].cells[0].value, noise(1, 200_000));
}

#[test]
fn after_a_change_of_compression_and_a_compaction() {
    let plain = FamilySchema { compression: Compression::Uncompressed.into(), ..family(1, "f", 1) };
    let mut replica = Replica::new(schema(vec![plain]), 64);
    (0..1_000).for_each(|row| _ = replica.write(row.to_string(), [put("f:q", 1, [b'x'; 2_000])], 1));
    replica.compact();
    assert!(replica.store.stats(1)[0].sstable_bytes > 2_000_000);
    let behind = replica.schema();
    replica.alter(1, |schema| schema.families[0].compression = Compression::Zstd.into());
    replica.store.table(behind, Default::default()).unwrap();
    replica.compact();
    assert!(replica.store.stats(1)[0].sstable_bytes < 200_000);
}

#[test]
fn in_the_block_cache_after_a_compaction() {
    let (replica, rows) = filled(1_000, None);
    for time in 2..5 {
        (0..).zip(&rows).for_each(|(seed, row)| _ = replica.write(row, [put("f:q", time, noise(seed, 1_000))], time));
        replica.compact();
    }
    let (cached, deadline) = (|| replica.store.memory_use().block_cache, Instant::now() + Duration::from_secs(60));
    while cached() > 9 * MIB {
        assert!(Instant::now() < deadline, "{} bytes are cached", cached());
        std::thread::sleep(Duration::from_millis(50));
    }
    assert!(cached() > 5 * MIB, "the live file is cached");
}
