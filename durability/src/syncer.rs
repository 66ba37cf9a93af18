//! Syncs an open RocksDB, and records how far.
//!
//! The sync mark is written after the sync that it describes, and is synced itself before the caller goes on. One sync
//! for both would not do: after a crash, a bad last record might then be torn or might have been acknowledged.

use crate::error::reading;
use crate::ffi::{self, Db};
use crate::manifest::ManifestState;
use crate::sync_mark::{MAX_WALS, SyncMark, SyncMarkFile};
use crate::{files, kind_of};
use rangebase_system::fault::{Fault, Result};
use rangebase_system::files::sync;
use std::path::{Path, PathBuf};

/// Syncs one database. It has one owner, whose thread waits for up to two fsyncs, or more when the MANIFEST has
/// changed.
pub struct Syncer {
    dir: PathBuf,
    manifest: ManifestState,
    current_wal: u64,
    /// The sync mark as it is on the disk.
    mark: SyncMark,
    file: Option<SyncMarkFile>,
}

impl Syncer {
    /// Call it as soon as `db` is open. Calls for one database must not overlap.
    pub fn start(dir: &Path, db: &Db) -> Result<Self> {
        let (dir, manifest, mark) = (dir.to_owned(), ManifestState::default(), SyncMark::default());
        let mut syncer = Self { dir, manifest, current_wal: 0, mark, file: None };
        syncer.sync_all(db).map(|()| syncer)
    }

    /// Makes all writes so far durable.
    pub fn sync_writes(&mut self, db: &Db) -> Result<()> {
        self.sync(db, false)
    }

    /// As [`Self::sync_writes`], and the mark also covers the families and files that were added or removed so far.
    pub fn sync_all(&mut self, db: &Db) -> Result<()> {
        self.sync(db, true)
    }

    fn sync(&mut self, db: &Db, with_manifest: bool) -> Result<()> {
        let flush = |sync| db.flush_wal(sync).map_err(|error| Fault::new(kind_of(error.as_ref()), error.into_string()));
        flush(false)?;
        // Measured before the sync, since others may go on writing.
        // RocksDB looks up the number and then the length, so a flush in between can take the file away.
        let (wal, length) = ffi::current_wal(db).or_else(|_| ffi::current_wal(db)).or_else(|_| ffi::current_wal(db))?;
        let mut mark = self.mark.clone();
        if self.current_wal != wal {
            self.measure_closed_wals(wal, &mut mark)?;
        }
        mark.wal_lengths.extend((length > 0).then_some((wal, length)));
        if with_manifest || self.current_wal != wal {
            match self.sync_manifest(&mut mark) {
                // An open database never reads its MANIFEST. A scrub replaces it, or else the next start finds the
                // damage.
                Err(error) if error.is_corruption() && self.file.is_some() => {}
                synced => synced?,
            }
        }
        mark.wal_lengths.retain(|&number, _| number >= self.manifest.oldest_wal);
        while mark.wal_lengths.len() > MAX_WALS {
            mark.wal_lengths.pop_first();
        }
        if mark != self.mark {
            flush(true)?;
            mark.serial += 1;
            match &self.file {
                Some(file) => file.write(&mark)?,
                None => self.file = Some(SyncMarkFile::create(&self.dir, &mark)?),
            }
        }
        (self.mark, self.current_wal) = (mark, wal);
        Ok(())
    }

    fn measure_closed_wals(&self, current: u64, mark: &mut SyncMark) -> Result<()> {
        for number in files::wal_numbers(&self.dir)?.into_iter().filter(|&number| number < current) {
            let path = files::wal_path(&self.dir, number);
            match path.metadata() {
                Ok(file) => mark.wal_lengths.extend((file.len() > 0).then_some((number, file.len()))),
                // The WAL has just become obsolete.
                Err(error) if error.kind() == std::io::ErrorKind::NotFound => {}
                Err(error) => return Err(reading(&path, error)),
            }
        }
        Ok(())
    }

    /// Reads the MANIFEST's new edits into the mark, and syncs the file: RocksDB may not have synced the last one yet.
    fn sync_manifest(&mut self, mark: &mut SyncMark) -> Result<()> {
        loop {
            let number = files::current_manifest(&self.dir)?;
            if self.manifest.number < number && files::manifest_path(&self.dir, number).exists() {
                sync(&self.dir)?;
                self.manifest = ManifestState::unread(number);
            }
            let synced = self.manifest.read_new_edits(&self.dir).and_then(|_| {
                let is_marked =
                    (self.manifest.number, self.manifest.length) == (mark.manifest_number, mark.manifest_length);
                if is_marked { Ok(()) } else { sync(&files::manifest_path(&self.dir, self.manifest.number)) }
            });
            // A MANIFEST that has grown large is replaced and deleted.
            if synced.is_ok() || files::current_manifest(&self.dir)? == number {
                return synced.map(|()| {
                    (mark.manifest_number, mark.manifest_length) = (self.manifest.number, self.manifest.length)
                });
            }
        }
    }
}
