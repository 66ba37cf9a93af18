//! The names of the files in a RocksDB's folder.

use crate::error::{damaged, reading};
use rangebase_system::fault::{Fault, Result};
use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

pub fn wal_path(dir: &Path, number: u64) -> PathBuf {
    dir.join(format!("{number:06}.log"))
}

pub fn manifest_path(dir: &Path, number: u64) -> PathBuf {
    dir.join(format!("MANIFEST-{number:06}"))
}

/// The numbers of the WALs, oldest first.
pub fn wal_numbers(dir: &Path) -> Result<Vec<u64>> {
    numbers(dir, |name| name.strip_suffix(".log"))
}

fn list(dir: &Path) -> Result<Vec<PathBuf>> {
    let paths = fs::read_dir(dir).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    paths.map_err(|error| reading(dir, error))
}

/// The numbers in the names of one kind of file, sorted.
fn numbers(dir: &Path, digits_of: impl Fn(&str) -> Option<&str>) -> Result<Vec<u64>> {
    let number = |path: &PathBuf| digits_of(path.file_name()?.to_str()?)?.parse().ok();
    let mut numbers: Vec<u64> = list(dir)?.iter().filter_map(number).collect();
    numbers.sort_unstable();
    Ok(numbers)
}

/// The SSTables and blob files.
pub fn data_files(dir: &Path) -> Result<BTreeSet<PathBuf>> {
    let is_data = |path: &PathBuf| path.extension().is_some_and(|extension| extension == "sst" || extension == "blob");
    Ok(list(dir)?.into_iter().filter(is_data).collect())
}

/// Whether a database has ever stored anything here.
pub fn holds_data(dir: &Path) -> Result<bool> {
    let has_records = |number: &u64| wal_path(dir, *number).metadata().is_ok_and(|wal| wal.len() > 0);
    Ok(dir.exists() && (wal_numbers(dir)?.iter().any(has_records) || !data_files(dir)?.is_empty()))
}

/// Runs `open`. If that fails, it removes the files that it flushed, which RocksDB does only once it has opened: a
/// disk that is nearly full would otherwise fill further with each attempt.
pub fn open_tidily<T>(dir: &Path, open: impl FnOnce() -> Result<T>) -> Result<T> {
    let before = current_manifest(dir).and_then(|manifest| Ok((manifest, data_files(dir)?)));
    open().inspect_err(|_| {
        // Only a new MANIFEST can name a new file.
        if let Ok((manifest, earlier)) = before
            && current_manifest(dir) == Ok(manifest)
        {
            data_files(dir).unwrap_or_default().difference(&earlier).for_each(|path| _ = fs::remove_file(path));
        }
    })
}

/// The number of the MANIFEST that the file `CURRENT` names.
pub fn current_manifest(dir: &Path) -> Result<u64> {
    let path = dir.join("CURRENT");
    let bytes = fs::read(&path).map_err(|error| reading(&path, error))?;
    let digits = str::from_utf8(&bytes).ok().and_then(|text| text.strip_prefix("MANIFEST-")?.strip_suffix('\n'));
    digits.and_then(|digits| digits.parse().ok()).ok_or_else(|| damaged(&path, "it names no MANIFEST"))
}

/// Has `CURRENT` name the latest MANIFEST, if it names none that exists.
pub fn restore_current(dir: &Path) -> Result<()> {
    let (path, present) = (dir.join("CURRENT"), numbers(dir, |name| name.strip_prefix("MANIFEST-"))?);
    let is_valid = current_manifest(dir).is_ok_and(|number| present.contains(&number));
    let Some(latest) = present.last().filter(|_| !is_valid) else { return Ok(()) };
    fs::write(&path, format!("MANIFEST-{latest:06}\n")).map_err(|error| Fault::of_file(&path, error))
}
