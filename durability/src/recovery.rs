//! Checks a closed RocksDB's MANIFEST and WALs against the sync mark, and truncates what a crash has torn.

use crate::error::{damaged, reading};
use crate::files::{self, manifest_path, wal_path};
use crate::manifest::ManifestState;
use crate::records::{self, BadRecord, LogReader};
use crate::sync_mark::SyncMark;
use rangebase_system::fault::{Fault, Result};
use rangebase_system::files::sync;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

const SECTOR_BYTES: usize = 512;
const ORIGINALS: &str = "before-cut";

/// What [`recover`] may truncate.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tolerance {
    /// What lies beyond the sync mark. If a release without one ran last, only a record that the file's end cuts short.
    Strict,
    /// What lies beyond the sync mark. If a release without one ran last, any bad record: the caller has a check of its
    /// own.
    LenientIfUnmarked,
    /// Synced records too, from the first bad one on. An operator has accepted their loss.
    GiveUpDamaged,
}

/// What one WAL holds.
struct Wal {
    number: u64,
    /// The sequence number of its first batch, and the one after its last.
    sequences: Option<(u64, u64)>,
    /// The end of its last whole record.
    end: u64,
    bad_record: Option<BadRecord>,
}

#[derive(Default)]
pub(crate) struct RecoveryPlan {
    /// The files to truncate, each with its new length.
    lengths: Vec<(PathBuf, u64)>,
    /// No sync mark proves that all that is truncated was unsynced.
    is_doubtful: bool,
}

/// Truncates torn writes. Call it before RocksDB opens `dir`. If synced bytes are lost, it fails with `Corruption` and
/// changes nothing.
pub fn recover(dir: &Path, tolerance: Tolerance) -> Result<()> {
    let gives_up = tolerance == Tolerance::GiveUpDamaged;
    if gives_up {
        files::restore_current(dir)?;
    }
    let RecoveryPlan { lengths, is_doubtful } = plan(dir, tolerance)?;
    if is_doubtful || gives_up {
        keep_originals(dir, &lengths)?;
    }
    lengths.into_iter().try_for_each(|(path, length)| truncate(path, length))?;
    if gives_up { SyncMark::remove(dir) } else { Ok(()) }
}

/// Fails unless `dir` holds a database that [`Tolerance::GiveUpDamaged`] can recover. It truncates nothing.
pub fn check_can_give_up(dir: &Path) -> Result<()> {
    files::restore_current(dir)?;
    files::current_manifest(dir)?;
    plan(dir, Tolerance::GiveUpDamaged).map(drop)
}

pub(crate) fn plan(dir: &Path, tolerance: Tolerance) -> Result<RecoveryPlan> {
    let gives_up = tolerance == Tolerance::GiveUpDamaged;
    let mark = if gives_up { None } else { SyncMark::read(dir)? };
    if mark.is_none() && !dir.join("CURRENT").exists() && !files::holds_data(dir)? {
        return Ok(RecoveryPlan::default());
    }
    let mut manifest = ManifestState::unread(files::current_manifest(dir)?);
    let (bad_edit, path) = (manifest.read_new_edits(dir)?, manifest_path(dir, manifest.number));
    let is_behind = |mark: &SyncMark| (manifest.number, manifest.length) < (mark.manifest_number, mark.manifest_length);
    if mark.as_ref().is_some_and(is_behind) {
        return Err(damaged(&path, format_args!("its synced edits end at byte {}", manifest.length)));
    }
    // Every start makes a new MANIFEST, so a mark of another one is from before the last run.
    let is_marked = mark.as_ref().is_some_and(|mark| mark.manifest_number == manifest.number);
    let is_doubtful = bad_edit == Some(BadRecord::Corrupt) && !is_marked;
    if is_doubtful && !may_truncate_manifest(&path, manifest.length, gives_up)? {
        return Err(damaged(&path, format_args!("the edit at byte {} is garbled", manifest.length)));
    }

    let numbers = files::wal_numbers(dir)?.into_iter().filter(|&number| number >= manifest.oldest_wal);
    let wals: Vec<Wal> = numbers.map(|number| Wal::read(dir, number, gives_up)).collect::<Result<_>>()?;
    let mark = mark.unwrap_or_default();
    for (&number, &length) in mark.wal_lengths.range(manifest.oldest_wal..) {
        let end = wals.iter().find(|wal| wal.number == number).map_or(0, |wal| wal.end);
        if end < length {
            let cause = format_args!("{length} bytes of it were synced, and its records end at byte {end}");
            return Err(damaged(&wal_path(dir, number), cause));
        }
    }
    let last_synced = mark.wal_lengths.keys().copied().fold(manifest.flushed_before_wal, u64::max);
    let first_bad = wals.iter().position(|wal| gives_up && wal.bad_record.is_some());
    let kept = contiguous_wals(&wals, last_synced).min(first_bad.map_or(usize::MAX, |index| index + 1));
    let torn = wals[..kept].last().filter(|wal| wal.bad_record.is_some());
    let is_strict = !is_marked && tolerance == Tolerance::Strict;
    if let Some(wal) = torn.filter(|wal| is_strict && wal.bad_record == Some(BadRecord::Corrupt)) {
        return Err(damaged(&wal_path(dir, wal.number), format_args!("the record at byte {} is garbled", wal.end)));
    }

    // Latest first, so that a crash in between leaves no hole that looks whole.
    let later = wals[kept..].iter().rev().map(|wal| (wal_path(dir, wal.number), 0));
    let ends = torn.map(|wal| (wal_path(dir, wal.number), wal.end));
    let lengths = later.chain(ends).chain(bad_edit.map(|_| (path, manifest.length))).collect();
    Ok(RecoveryPlan { lengths, is_doubtful })
}

/// How many of the WALs make an unbroken history. Those before `last_synced` are whole, or else obsolete.
fn contiguous_wals(wals: &[Wal], last_synced: u64) -> usize {
    for (index, wal) in wals.iter().enumerate().filter(|(_, wal)| wal.number >= last_synced) {
        if wal.number > last_synced && index > 0 {
            // RocksDB starts a WAL only when the one before has a record. An ingested file takes a sequence number too,
            // and then we truncate more than we must; but the sync mark covers none of that.
            let expected = wals[index - 1].sequences.map(|(_, next)| next);
            if wal.sequences.is_some_and(|(first, _)| expected.is_none_or(|expected| first > expected)) {
                return index;
            }
        }
        if wal.bad_record.is_some() {
            return index + 1;
        }
    }
    wals.len()
}

impl Wal {
    fn read(dir: &Path, number: u64, tolerates_io_errors: bool) -> Result<Self> {
        let path = wal_path(dir, number);
        let (mut reader, mut sequences) = (LogReader::open(&path, 0).map_err(|error| reading(&path, error))?, None);
        let bad_record = loop {
            let head = match reader.next_head() {
                Ok(Some(head)) => head,
                Ok(None) => break reader.bad_record,
                Err(_) if tolerates_io_errors => break Some(BadRecord::Corrupt),
                Err(error) => return Err(reading(&path, error)),
            };
            // A batch starts with its first sequence number and the count of its operations.
            let header = head.split_first_chunk().and_then(|(first, rest)| Some((*first, *rest.first_chunk()?)));
            let (first, count) = header.ok_or_else(|| damaged(&path, "a record holds no batch"))?;
            let (first, count) = (u64::from_le_bytes(first), u32::from_le_bytes(count));
            sequences = Some((sequences.map_or(first, |(first, _)| first), first.saturating_add(count.into())));
        };
        Ok(Self { number, sequences, end: reader.end, bad_record })
    }
}

/// Whether a MANIFEST may be truncated at a bad record that no sync mark covers. RocksDB syncs each edit, so only the
/// last can be torn. It deletes the files that an edit makes obsolete, so there is no going back to an earlier one
/// either.
fn may_truncate_manifest(path: &Path, from: u64, gives_up: bool) -> Result<bool> {
    let bytes = fs::read(path).map_err(|error| reading(path, error))?;
    let rest = &bytes[from as usize..];
    // A torn write leaves zeros up to the end of a sector, which no edit holds.
    let (first, others) = rest.split_at(rest.len().min(SECTOR_BYTES - from as usize % SECTOR_BYTES));
    let is_torn =
        [first].into_iter().chain(others.chunks(SECTOR_BYTES)).any(|sector| sector.iter().all(|&byte| byte == 0));
    Ok((is_torn || gives_up) && !records::holds_a_record(rest))
}

/// Keeps the files as they are in a folder beside them. RocksDB deletes every file that its MANIFEST does not name, and
/// if truncating was a mistake, an expert may need those.
fn keep_originals(dir: &Path, lengths: &[(PathBuf, u64)]) -> Result<()> {
    let kept = (1..).map(|number| dir.join(format!("{ORIGINALS}-{number}"))).find(|path| !path.exists());
    let kept = kept.expect("a folder holds fewer names than there are numbers");
    let name = |path: &Path| kept.join(path.file_name().unwrap_or_default());
    fs::create_dir(&kept).map_err(|error| Fault::of_file(&kept, error))?;
    for path in files::data_files(dir)? {
        fs::hard_link(&path, name(&path)).map_err(|error| Fault::of_file(&kept, error))?;
    }
    let manifest = manifest_path(dir, files::current_manifest(dir)?);
    for path in lengths.iter().map(|(path, _)| path).chain([&manifest]) {
        if let Err(error) = fs::copy(path, name(path)) {
            tracing::warn!(file = %path.display(), %error, "no whole copy could be kept");
        }
    }
    tracing::warn!(folder = %kept.display(), "the files as they were are kept; delete them once all is well");
    sync(&kept).and_then(|()| sync(dir))
}

fn truncate(path: PathBuf, length: u64) -> Result<()> {
    tracing::info!(file = %path.display(), length, "cutting off the end of a log");
    let truncate = || {
        let file = File::options().write(true).open(&path)?;
        file.set_len(length)?;
        file.sync_all()
    };
    truncate().map_err(|error| Fault::of_file(&path, error))
}
