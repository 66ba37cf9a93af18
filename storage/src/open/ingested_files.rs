//! Keeps the files of a failed ingest if the MANIFEST may name them.
//!
//! RocksDB deletes its copies of the files after any failure. But a record whose sync has failed may still reach the
//! disk, and the next start would then find those files missing. So the store's file system holds back the deletions of
//! an ingest until its outcome is known. A file that is kept in vain goes when RocksDB next looks for strays, at the
//! latest as it opens.

use rocksdb::{Error, ErrorKind};

unsafe extern "C" {
    safe fn rangebase_hold_deletions();
    safe fn rangebase_release_deletions(keeps_files: bool);
}

/// `ingest` must be one call of RocksDB's, on a database from [`super::open`].
pub fn guard(ingest: impl FnOnce() -> Result<(), Error>) -> Result<(), Error> {
    rangebase_hold_deletions();
    let outcome = ingest();
    rangebase_release_deletions(outcome.as_ref().is_err_and(may_be_recorded));
    outcome
}

/// The files are copied first, and a failure of that names one. Its room is needed at once if the disk is full.
fn may_be_recorded(failure: &Error) -> bool {
    failure.kind() == ErrorKind::IOError && !failure.as_ref().contains(".sst: ")
}
