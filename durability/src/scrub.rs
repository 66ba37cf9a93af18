//! Finds corruption in the logs of an open RocksDB, which nothing reads until the next start, and writes them anew.

use crate::ffi::{self, Db};
use crate::recovery::{self, Tolerance};
use rangebase_system::fault::Result;
use std::path::Path;

/// RocksDB's defaults for when it replaces its MANIFEST, and values with which it does so at its next edit.
const USUALLY: [(&str, &str); 2] = [("max_manifest_file_size", "1073741824"), ("max_manifest_space_amp_pct", "500")];
const AT_ONCE: [(&str, &str); 2] = [("max_manifest_file_size", "1"), ("max_manifest_space_amp_pct", "0")];

/// Returns whether it found damage. `flush` must write something and flush every family; a sync must follow.
///
/// All that the WALs and the MANIFEST hold is also in memory, so nothing is lost.
pub fn scrub_logs(dir: &Path, db: &Db, flush: impl FnOnce() -> Result<()>) -> Result<bool> {
    // Files come and go meanwhile, which can look like damage once.
    let check = || recovery::plan(dir, Tolerance::LenientIfUnmarked).map(drop);
    let damage = match check().or_else(|_| check()).or_else(|_| check()) {
        Err(error) if error.is_corruption() => error,
        checked => return checked.map(|()| false),
    };
    tracing::warn!(%damage, "a log is written anew from memory");
    ffi::set_db_options(db, &AT_ONCE)?;
    flush().and(ffi::set_db_options(db, &USUALLY)).map(|()| true)
}
