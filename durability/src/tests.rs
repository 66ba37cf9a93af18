//! Crash images of a real RocksDB: a copy of its folder, taken while it is open, and then edited.

use crate::files::{current_manifest, data_files, manifest_path, wal_numbers, wal_path};
use crate::{Db, Syncer, Tolerance, open_tidily, recover, scrub_logs};
use rangebase_system::fault::{Fault, Kind, Result};
use rocksdb::{DBRecoveryMode, Options};
use std::fs;
use std::path::Path;
use tempfile::TempDir;

/// A flush of one family alone switches the WAL and keeps the old one.
const FAMILIES: [&str; 2] = ["default", "other"];

struct Running {
    dir: TempDir,
    db: Db,
    syncer: Syncer,
    rows: u32,
}

fn open(dir: &Path, tolerance: Tolerance) -> Result<Db> {
    recover(dir, tolerance)?;
    let mut options = Options::default();
    options.create_if_missing(true);
    options.create_missing_column_families(true);
    options.set_wal_recovery_mode(DBRecoveryMode::AbsoluteConsistency);
    Ok(Db::open_cf(&options, dir, FAMILIES).unwrap())
}

impl Running {
    fn start() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let db = open(dir.path(), Tolerance::Strict).unwrap();
        Self { syncer: Syncer::start(dir.path(), &db).unwrap(), dir, db, rows: 0 }
    }

    fn write(&mut self, rows: u32, bytes: usize) {
        for _ in 0..rows {
            self.db.put(self.rows.to_be_bytes(), vec![7; bytes]).unwrap();
            self.rows += 1;
        }
    }

    fn sync(&mut self) {
        self.syncer.sync_all(&self.db).unwrap();
    }

    fn newest_wal(&self) -> (String, usize) {
        let path = wal_path(self.dir.path(), *wal_numbers(self.dir.path()).unwrap().last().unwrap());
        (path.file_name().unwrap().to_str().unwrap().to_owned(), path.metadata().unwrap().len() as usize)
    }

    fn manifest(&self) -> (String, usize) {
        let path = manifest_path(self.dir.path(), current_manifest(self.dir.path()).unwrap());
        (path.file_name().unwrap().to_str().unwrap().to_owned(), path.metadata().unwrap().len() as usize)
    }

    fn image(&self) -> TempDir {
        let image = tempfile::tempdir().unwrap();
        for entry in fs::read_dir(self.dir.path()).unwrap().map(Result::unwrap) {
            fs::copy(entry.path(), image.path().join(entry.file_name())).unwrap();
        }
        image
    }
}

fn edited(image: TempDir, name: &str, edit: impl FnOnce(&mut Vec<u8>)) -> TempDir {
    let mut bytes = fs::read(image.path().join(name)).unwrap();
    edit(&mut bytes);
    fs::write(image.path().join(name), bytes).unwrap();
    image
}

/// How many rows come back. They must be the first ones, without a hole.
fn rows_after(image: &TempDir, tolerance: Tolerance) -> Result<u32> {
    let db = open(image.path(), tolerance)?;
    let keys: Vec<_> = db.iterator(rocksdb::IteratorMode::Start).map(|row| row.unwrap().0).collect();
    assert!(keys.iter().zip(0_u32..).all(|(key, row)| key[..] == row.to_be_bytes()), "there is a hole");
    Ok(keys.len() as u32)
}

#[track_caller]
fn assert_damaged(image: &TempDir) {
    assert_eq!(recover(image.path(), Tolerance::Strict).unwrap_err().kind, rangebase_system::fault::Kind::Corruption);
}

#[test]
fn any_flipped_bit_in_the_synced_part_of_a_log_is_damage() {
    let mut running = Running::start();
    running.write(2, 10);
    running.db.flush().unwrap();
    running.write(3, 10);
    running.sync();
    let mut image = running.image();
    for (name, length) in [running.newest_wal(), running.manifest(), ("CURRENT".to_owned(), 16)] {
        for bit in 0..length * 8 {
            image = edited(image, &name, |bytes| bytes[bit / 8] ^= 1 << (bit % 8));
            assert_damaged(&image);
            image = edited(image, &name, |bytes| bytes[bit / 8] ^= 1 << (bit % 8));
        }
    }
    assert_eq!(rows_after(&image, Tolerance::Strict), Ok(5));
}

#[test]
fn a_synced_log_that_is_shortened_or_missing_is_damage_until_its_loss_is_accepted() {
    let mut running = Running::start();
    running.write(3, 10);
    let (name, three_rows) = running.newest_wal();
    running.write(3, 10);
    running.sync();
    let shortened = edited(running.image(), &name, |bytes| bytes.truncate(three_rows));
    assert_damaged(&shortened);
    assert_eq!(rows_after(&shortened, Tolerance::GiveUpDamaged), Ok(3));
    for name in [name, running.manifest().0, "CURRENT".to_owned()] {
        let image = running.image();
        fs::remove_file(image.path().join(name)).unwrap();
        assert_damaged(&image);
    }
}

#[test]
fn any_unsynced_block_may_be_zeroed_or_lost() {
    let mut running = Running::start();
    running.write(5, 3000);
    running.sync();
    let (name, synced) = running.newest_wal();
    running.write(12, 3000);
    running.write(1, 70_000);
    let length = running.newest_wal().1;
    for block in synced / 4096..length.div_ceil(4096) {
        let (start, end) = (synced.max(block * 4096), length.min((block + 1) * 4096));
        let zeroed = edited(running.image(), &name, |bytes| bytes[start..end].fill(0));
        let lost = edited(running.image(), &name, |bytes| bytes.truncate(start));
        for image in [zeroed, lost] {
            assert!((5..18).contains(&rows_after(&image, Tolerance::Strict).unwrap()));
        }
    }
}

#[test]
fn a_wal_is_not_replayed_after_one_that_lost_its_unsynced_end() {
    for synced_rows in [0, 4] {
        let mut running = Running::start();
        running.write(synced_rows, 10);
        running.sync();
        let ((older, synced), (manifest, edits)) = (running.newest_wal(), running.manifest());
        let other = running.db.cf_handle("other").unwrap();
        running.db.put_cf(&other, "k", "v").unwrap();
        drop(other);
        running.write(4, 10);
        running.db.flush_cf(&running.db.cf_handle("other").unwrap()).unwrap();
        running.write(4, 10);
        assert_eq!(rows_after(&running.image(), Tolerance::Strict), Ok(synced_rows + 8));

        // As just after the switch, before the flush has synced the older WAL and recorded its file.
        let image = edited(running.image(), &manifest, |bytes| bytes.truncate(edits));
        let image = edited(image, &older, |bytes| bytes.truncate(synced));
        assert_eq!(rows_after(&image, Tolerance::Strict), Ok(synced_rows));
    }
}

#[test]
fn a_torn_edit_or_a_torn_mark_loses_nothing() {
    let mut running = Running::start();
    running.write(3, 10);
    running.sync();
    let torn_edit = edited(running.image(), &running.manifest().0, |bytes| bytes.extend([[9; 40], [0; 40]].concat()));
    assert_eq!(rows_after(&torn_edit, Tolerance::Strict), Ok(3));
    for slot in [0, 4096] {
        let torn_mark = edited(running.image(), "SYNCED", |bytes| bytes[slot..slot + 4096].fill(0));
        assert_eq!(rows_after(&torn_mark, Tolerance::Strict), Ok(3));
    }
    assert_damaged(&edited(running.image(), "SYNCED", |bytes| bytes.fill(0)));
}

fn flush(db: &Db) -> Result<()> {
    db.flush().unwrap();
    Ok(())
}

#[test]
fn a_manifest_is_never_cut_before_a_whole_edit_and_no_sstable_is_lost_to_a_cut() {
    let mut running = Running::start();
    for _ in 0..12 {
        running.write(1, 10);
        running.db.flush().unwrap();
    }
    running.db.cancel_all_background_work(true);
    let (name, length) = running.manifest();
    let unmarked = |zeroed: std::ops::Range<usize>| {
        let image = edited(running.image(), &name, |bytes| bytes[zeroed].fill(0));
        fs::remove_file(image.path().join("SYNCED")).unwrap();
        image
    };
    for tolerance in [Tolerance::LenientIfUnmarked, Tolerance::GiveUpDamaged] {
        assert_eq!(
            recover(unmarked(512..1024).path(), tolerance).unwrap_err().kind,
            rangebase_system::fault::Kind::Corruption
        );
        let image = unmarked(length - 600..length);
        recover(image.path(), tolerance).unwrap();
        let count = |dir: &Path| data_files(dir).unwrap().len();
        assert_eq!(count(&image.path().join("before-cut-1")), count(running.dir.path()));
    }
}

#[test]
fn a_lost_current_file_is_damage_even_without_a_mark_and_is_mended_with_no_loss() {
    let mut running = Running::start();
    running.write(3, 10);
    let image = running.image();
    ["SYNCED", "CURRENT"].iter().for_each(|name| fs::remove_file(image.path().join(name)).unwrap());
    assert_damaged(&image);
    assert_eq!(rows_after(&image, Tolerance::GiveUpDamaged), Ok(3));
}

#[test]
fn a_failed_open_leaves_no_file_behind_and_takes_none_away() {
    let mut running = Running::start();
    running.write(3, 10);
    running.db.flush().unwrap();
    let (image, failure) = (running.image(), Fault::new(Kind::DiskFull, "full"));
    let before = data_files(image.path()).unwrap();
    let open = || {
        fs::write(image.path().join("000099.sst"), "half").unwrap();
        Err::<(), _>(failure.clone())
    };
    assert_eq!(open_tidily(image.path(), open), Err(failure.clone()));
    assert_eq!(data_files(image.path()).unwrap(), before);
}

#[test]
fn the_scrub_writes_rotten_logs_anew() {
    let mut running = Running::start();
    for file in 0..3 {
        running.write(3, 10);
        running.sync();
        let scrub = |running: &Running| scrub_logs(running.dir.path(), &running.db, || flush(&running.db));
        assert_eq!(scrub(&running), Ok(false));
        let name = [running.newest_wal().0, running.manifest().0, "CURRENT".to_owned()][file].clone();
        running.dir = edited(running.dir, &name, |bytes| bytes[12] ^= 1);
        assert_damaged(&running.image());
        running.sync();
        assert_eq!(scrub(&running), Ok(true));
        running.sync();
        assert_eq!(rows_after(&running.image(), Tolerance::Strict), Ok(running.rows));
    }
}

#[test]
fn without_a_mark_only_a_record_that_is_cut_short_passes_for_torn() {
    let mut running = Running::start();
    running.write(2, 10);
    let (name, two_rows) = running.newest_wal();
    running.write(1, 10);
    let unmarked = |edit: &dyn Fn(&mut Vec<u8>)| {
        let image = edited(running.image(), &name, edit);
        fs::remove_file(image.path().join("SYNCED")).unwrap();
        image
    };
    assert_eq!(rows_after(&unmarked(&|bytes| bytes.truncate(two_rows + 12)), Tolerance::Strict), Ok(2));
    assert_damaged(&unmarked(&|bytes| bytes[two_rows + 5] ^= 1));
    assert_eq!(rows_after(&unmarked(&|bytes| bytes[two_rows + 5] ^= 1), Tolerance::LenientIfUnmarked), Ok(2));
}
