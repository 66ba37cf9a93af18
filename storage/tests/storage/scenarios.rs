//! Ways in which other stores have lost or revived data, and what the files promise.

use crate::support::{Replica, *};
use rangebase_proto::edit::Kind;
use rangebase_proto::*;
use rangebase_storage::{Options, Retention, Store};
use rangebase_system::fault;
use std::fs;
use std::path::{Path, PathBuf};
use tempfile::TempDir;

fn export(replica: &Replica, range: &KeyRange) -> TempDir {
    let files = TempDir::new().unwrap();
    replica.table.export(&replica.store.snapshot().unwrap(), range, files.path()).unwrap();
    files
}

fn file_ending(dir: &Path, extension: &str) -> PathBuf {
    let files = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    files.filter(|path| path.extension().is_some_and(|found| found == extension)).max().unwrap()
}

#[test]
fn deleted_data_stays_deleted_when_its_tombstone_is_in_another_file() {
    for packed_cells in [WIDE, PACKED] {
        let [source, target] = [(); 2].map(|()| Replica::new(schema(vec![family(1, "f", 1)]), packed_cells));
        for replica in [&source, &target] {
            ["a", "b", "x", "y"].iter().for_each(|row| _ = replica.write(row, [put("f:q", 1, "v")], 1));
            replica.compact();
        }
        ["a", "x"].iter().for_each(|row| _ = source.write(row, [edit(Kind::DeleteRow, "", None)], 2));
        source.store.flush_table(1).unwrap();

        // The right half moves to a server with a stale copy, and the left is compacted in mid-transfer.
        let (right, snapshot, files) =
            (KeyRange::new("m", ""), source.store.snapshot().unwrap(), TempDir::new().unwrap());
        source.compact();
        source.table.export(&snapshot, &right, files.path()).unwrap();
        target.table.replace_range(&right, Some(files.path())).unwrap();
        source.table.replace_range(&right, None).unwrap();
        drop(snapshot);
        let held = |replica: &Replica| ["a", "b", "x", "y"].map(|row| !replica.row(row, 2).is_empty());
        for (mut replica, expected) in [(source, [false, true, false, false]), (target, [true, true, false, true])] {
            assert_eq!(held(&replica), expected);
            replica = replica.restart();
            replica.store.reclaim().unwrap();
            replica.compact();
            assert_eq!(held(&replica), expected);
        }
    }
}

#[test]
fn compacting_the_old_copies_under_a_snapshot_drops_nothing_live() {
    for packed_cells in [WIDE, PACKED] {
        let family = FamilySchema { ttl_ms: Some(100), ..family(1, "f", 2) };
        let [source, target] = [(); 2].map(|()| Replica::new(schema(vec![family.clone()]), packed_cells));
        for replica in [&source, &target] {
            replica.write("r", [put("f:q", 1, "1"), put("f:q", 2, "2"), put("f:gone", 2, "")], 2);
            replica.compact();
        }
        source.write("r", [put("f:q", 3, "3"), edit(Kind::DeleteColumn, "f:gone", None)], 3);
        target.write("z", [put("f:q", 3, "neighbour")], 3);
        let (range, before) = (KeyRange::new("", "s"), target.store.snapshot().unwrap());
        let files = export(&source, &range);
        // The second time is the repeat after a crash. `reclaim` compacts just the ranges that were cleared.
        for _ in 0..2 {
            target.table.replace_range(&range, Some(files.path())).unwrap();
            // Beside a range delete, the replaced range does not wait.
            let mut batch = target.store.batch();
            batch.delete_range(&target.table, &KeyRange::new("", "a")).unwrap();
            batch.commit().unwrap();
            target.store.reclaim().unwrap();
            assert_eq!(target.row("r", 3), "f:q@3=3 f:q@2=2");
        }
        let page =
            target.table.scan(&before, &KeyRange::new("s", ""), &whole_table(all_versions()), false, 3).unwrap().page;
        assert_eq!(spell(&page.rows[0].cells), "f:q@3=neighbour");
        drop(before);
        target.compact();
        assert_eq!(target.restart().row("r", 3), "f:q@3=3 f:q@2=2");
    }
}

#[test]
fn a_version_pushed_out_never_returns_with_or_without_compaction() {
    for (packed_cells, compacts) in [(WIDE, false), (WIDE, true), (PACKED, false), (PACKED, true)] {
        let replica = Replica::new(schema(vec![family(1, "f", 2)]), packed_cells);
        for time in 1..=3 {
            replica.write("r", [put("f:q", time, "v")], 5);
            replica.store.flush_table(1).unwrap();
        }
        if compacts {
            replica.compact();
        }
        replica.write("r", [edit(Kind::DeleteVersion, "f:q", None)], 5);
        assert_eq!(replica.row("r", 5), "f:q@2=v");
    }
}

#[test]
fn a_cell_at_its_ttl_gives_one_result_whatever_a_replica_has_tidied() {
    let absent = ColumnCheck {
        family: "f".into(),
        qualifier: "lock".into(),
        test: column_check::Test::Absent.into(),
        comparison: None,
    };
    let condition = Some(Box::new(Condition { kind: Some(condition::Kind::Column(absent)), time_range: None }));
    let take_lock = Mutation { condition, ..mutation("r", [Edit { timestamp: None, ..put("f:lock", 0, "second") }]) };
    for (now, count, lock_is_held) in [(110, 6i64, true), (111, 1, false)] {
        let checksums = [(WIDE, false), (WIDE, true), (PACKED, false), (PACKED, true)].map(|(packed_cells, tidies)| {
            let replica =
                Replica::new(schema(vec![FamilySchema { ttl_ms: Some(100), ..family(1, "f", 1) }]), packed_cells);
            replica.write("r", [increment("f:n", 5), put("f:lock", 10, "first")], 10);
            if tidies {
                replica.sweep(now);
                replica.compact();
            }
            assert_eq!(replica.write("r", [increment("f:n", 1)], now).cells[0].value, &count.to_be_bytes()[..]);
            assert_eq!(replica.try_write(&take_lock, now).unwrap().condition_failed, lock_is_held);
            replica.checksum(now)
        });
        assert_eq!(checksums, [checksums[0]; 4]);
    }
}

/// Writes three overlapping files, and returns the share of gets for absent rows that read no data block.
fn share_of_absent_rows_spared(replica: &Replica) -> f64 {
    for file in 0..3 {
        let mut batch = replica.store.batch();
        for row in 0..2_000 {
            batch.mutate(&replica.table, &mutation(format!("user{row:05}-{file}"), [put("f:q", 1, "v")]), 1).unwrap();
        }
        batch.commit().unwrap();
        replica.store.flush_table(1).unwrap();
    }
    let spared = (0..2_000).filter(|row| {
        let before = replica.store.data_blocks_read();
        assert_eq!(replica.row(format!("user{row:05}-absent"), 1), "");
        replica.store.data_blocks_read() == before
    });
    spared.count() as f64 / 2_000.0
}

#[test]
fn gets_for_absent_rows_read_no_data_block() {
    let mut replica = Replica::new(schema(vec![family(1, "f", 1)]), 64);
    let share = share_of_absent_rows_spared(&replica);
    println!("{share} of gets read no data block");
    assert!(share >= 0.98, "{share}");
    assert!(replica.store.stats(1)[0].bloom_useful > 5_000);

    for (bloom_disabled, expected) in [(true, 0.0..0.02), (false, 0.98..1.01)] {
        replica.alter(1, |schema| schema.families[0].bloom_disabled = bloom_disabled);
        replica.compact();
        assert!(expected.contains(&share_of_absent_rows_spared(&replica)));
    }
}

#[test]
fn a_quick_get_gives_up_rather_than_read_the_disk() {
    let replica = Replica::new(schema(vec![family(1, "f", 1)]), 64);
    replica.write("r", [put("f:q", 1, "v")], 1);
    replica.write("s", [put("f:q", 1, noise(1, 100_000))], 1);
    let replica = replica.restart();
    let get = |row: &str| Get { row: bytes(row), ..Default::default() };
    assert!(replica.get_if_quick(&get("r"), 1).is_none());
    assert!(replica.scan_if_quick(&EVERYTHING, &whole_table(all_versions()), 1).is_none());
    assert_eq!(replica.row("r", 1), "f:q@1=v");
    assert!(replica.get_if_quick(&get("r"), 1).unwrap().unwrap().exists);
    assert!(replica.get_if_quick(&get("s"), 1).is_none());
}

#[test]
fn records_and_families_outlive_a_restart_and_a_drop_does_not_break_readers() {
    let replica = Replica::new(schema(vec![family(1, "f", 1), family(2, "g", 1)]), 64);
    let mut batch = replica.store.batch();
    ["b2", "a", "b1", "b3", "c"].iter().for_each(|key| batch.put_meta(key.as_bytes(), b"v"));
    batch.delete_meta(b"b3");
    batch.commit().unwrap();
    let replica = replica.restart();
    assert_eq!(replica.store.meta(b"b").unwrap(), [("b1".into(), "v".into()), ("b2".into(), "v".into())]);
    assert_eq!(replica.store.families(), [(1, 1), (1, 2)]);

    replica.store.drop_family(1, 2).unwrap();
    replica.write("r", [put("f:q", 1, "v"), put("g:q", 1, "v")], 1);
    replica.store.reclaim().unwrap();
    assert_eq!((replica.row("r", 1), replica.store.families()), ("f:q@1=v".to_owned(), vec![(1, 1)]));
}

#[test]
fn an_unknown_format_is_refused_untouched() {
    let dir = TempDir::new().unwrap();
    fs::write(dir.path().join("FORMAT"), "rangebase cells 2\n").unwrap();
    let refusal = Store::open(dir.path(), Options::new(1 << 20)).err().unwrap();
    assert!(refusal.message.ends_with("has the format 'rangebase cells 2'; this release reads 'rangebase cells 1'"));
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 1);
}

fn flip_a_byte(path: &Path, at: usize) {
    let mut content = fs::read(path).unwrap();
    content[at] ^= 0xff;
    fs::write(path, content).unwrap();
}

#[test]
fn damage_to_the_synced_log_or_to_a_file_is_corruption() {
    let written = || {
        let replica = Replica::new(schema(vec![family(1, "f", 1)]), 64);
        (0..100).for_each(|row| _ = replica.write(format!("{row:03}"), [put("f:q", 1, noise(row, 1_000))], 1));
        replica
    };
    let dir = written().close();
    flip_a_byte(&file_ending(dir.path(), "log"), 50_000);
    for _ in 0..2 {
        assert_eq!(Store::open(dir.path(), Options::new(1 << 20)).err().unwrap().kind, fault::Kind::Corruption);
    }

    let dir = written().restart().close();
    flip_a_byte(&file_ending(dir.path(), "sst"), 50_000);
    let replica = Replica::open(dir, schema(vec![family(1, "f", 1)]), Retention::default(), 64);
    let failure =
        replica.table.scan(&replica.store.snapshot().unwrap(), &EVERYTHING, &whole_table(all_versions()), false, 1);
    assert_eq!(failure.unwrap_err().code(), Code::Corruption);
}

#[test]
fn a_bad_sstable_is_found_under_the_cache_and_its_readable_rows_are_saved() {
    let replica = Replica::new(schema(vec![family(1, "f", 1)]), 64);
    (0..300).for_each(|row| _ = replica.write(format!("{row:03}"), [put("f:q", 1, noise(row, 1_000))], 1));
    replica.store.flush_table(1).unwrap();
    let [file] = &replica.store.sstables().unwrap()[..] else { panic!("one file was flushed") };
    assert_eq!((file.rows(), replica.store.verify(file)), (KeyRange::new("000", "299\0"), Ok(true)));
    let path = replica.dir.path().join(&file.name);
    [50_000, 200_000].into_iter().for_each(|at| flip_a_byte(&path, at));
    assert_eq!(replica.store.verify(file), Ok(false));

    let replica = replica.restart();
    let (snapshot, saved) = (replica.store.snapshot().unwrap(), TempDir::new().unwrap());
    assert_eq!(replica.table.read_through(&snapshot, &EVERYTHING).unwrap_err().kind, fault::Kind::Corruption);
    let lost = replica.table.export_readable(&snapshot, &EVERYTHING, saved.path()).unwrap();
    replica.store.discard(file).unwrap();
    drop(snapshot);
    let replica = replica.restart();
    replica.table.replace_range(&EVERYTHING, Some(saved.path())).unwrap();
    assert!(!path.exists());

    let is_lost = |row: &String| lost.iter().any(|rows| rows.contains(row.as_bytes()));
    let rows = || (0..300).map(|row| format!("{row:03}"));
    assert!(rows().all(|row| replica.row(&row, 1).is_empty() == is_lost(&row)));
    // A block of 8 KiB holds up to nine of these rows.
    assert!(lost.len() == 2 && (2..=18).contains(&rows().filter(is_lost).count()), "{lost:?}");
}

#[test]
fn a_flush_or_compaction_that_meets_a_stopping_store_may_be_tried_again() {
    let replica = Replica::new(schema(vec![family(1, "f", 1)]), PACKED);
    replica.write("flushed", [put("f:q", 1, "v")], 1);
    replica.store.flush_table(1).unwrap();
    replica.store.stop();
    replica.write("unflushed", [put("f:q", 1, "v")], 1);
    for error in [replica.store.flush_table(1).unwrap_err().into(), replica.store.compact_table(1).unwrap_err()] {
        assert_eq!((error.code(), &*error.message), (Code::Unavailable, "the server is stopping"));
    }
}
