//! Disks that are slow, fail or rot. All but [`flip_bit`] need [`install_shim`](crate::Cluster::install_shim).

use crate::Node;
use crate::machine::{HAS_BAD_SECTORS, READ_DELAY, SYNC_DELAY, SYNC_ERROR, WRITE_ERROR};
use nix::errno::Errno;
use nix::libc;
use std::ffi::{CStr, CString};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

const SYNCED_LENGTH: &CStr = c"user.synced";
const SYNCABLE_BYTES: &CStr = c"user.syncable";
const UNREADABLE_RANGES: &CStr = c"user.unreadable";
/// As much as the shim reads: 64 ranges.
const MOST_ATTRIBUTE_BYTES: usize = 1024;

impl Node {
    /// Makes every sync take this much longer, those under way included.
    pub fn delay_syncs(&self, delay: Duration) {
        self.control(SYNC_DELAY, &(delay.as_millis() as i64).to_ne_bytes());
    }

    /// Makes every read of an SSTable or a blob file take this much longer, unless the server has read it ahead.
    pub fn delay_reads(&self, delay: Duration) {
        self.control(READ_DELAY, &(delay.as_micros() as i64).to_ne_bytes());
    }

    /// Reads that touch these bytes of a file answer EIO, across restarts and renames, until
    /// [`heal_disk`](Self::heal_disk). A file that has been deleted meanwhile is left alone.
    pub fn fail_reads(&self, path: &Path, bytes: Range<u64>) {
        let mut ranges = attribute(path, UNREADABLE_RANGES);
        ranges.extend([bytes.start, bytes.end].into_iter().flat_map(u64::to_ne_bytes));
        set_attribute(path, UNREADABLE_RANGES, &ranges);
        self.control(HAS_BAD_SECTORS, &1_i64.to_ne_bytes());
    }

    /// Writes, syncs and creations in its data folder fail, across restarts, until [`heal_disk`](Self::heal_disk).
    pub fn fail_writes(&self, error: Errno) {
        self.control(WRITE_ERROR, &(error as i64).to_ne_bytes());
        self.fail_syncs(error);
    }

    /// As [`fail_writes`](Self::fail_writes), but only syncs fail. What they should have covered stays unsynced.
    pub fn fail_syncs(&self, error: Errno) {
        self.control(SYNC_ERROR, &(error as i64).to_ne_bytes());
    }

    /// Ends the failures of reads, writes and syncs. Flipped bits stay.
    pub fn heal_disk(&self) {
        [WRITE_ERROR, SYNC_ERROR, HAS_BAD_SECTORS].into_iter().for_each(|field| self.control(field, &[0; 8]));
        for path in self.files().iter().filter(|path| !attribute(path, UNREADABLE_RANGES).is_empty()) {
            set_attribute(path, UNREADABLE_RANGES, &[]);
        }
    }
}

/// Flips bit 0 to 7 of one byte, in place: a running server reads the change too.
pub fn flip_bit(path: &Path, offset: u64, bit: u8) -> io::Result<()> {
    let (file, mut byte) = (File::options().read(true).write(true).open(path)?, [0]);
    file.read_exact_at(&mut byte, offset)?;
    file.write_all_at(&[byte[0] ^ (1 << bit)], offset)
}

/// From now on a sync of this file answers EIO, unless the file has grown by at most `most_bytes` since the last.
pub fn fail_syncs_of(path: &Path, most_bytes: u64) {
    set_attribute(path, SYNCABLE_BYTES, &most_bytes.to_ne_bytes());
}

/// The length of a file when its last sync began. 0 if it was never synced, or is gone.
pub fn synced_length(path: &Path) -> u64 {
    attribute(path, SYNCED_LENGTH).try_into().map_or(0, u64::from_ne_bytes)
}

pub(crate) fn set_synced_length(path: &Path, length: u64) {
    set_attribute(path, SYNCED_LENGTH, &length.to_ne_bytes());
}

fn c_path(path: &Path) -> CString {
    CString::new(path.as_os_str().as_bytes()).expect("a path holds no NUL")
}

/// Empty if the file or the attribute is missing.
fn attribute(path: &Path, name: &CStr) -> Vec<u8> {
    let mut value = vec![0; MOST_ATTRIBUTE_BYTES];
    // SAFETY: both strings end with NUL, and the buffer has the size given.
    let size = unsafe { libc::getxattr(c_path(path).as_ptr(), name.as_ptr(), value.as_mut_ptr().cast(), value.len()) };
    value.truncate(size.try_into().unwrap_or(0));
    value
}

fn set_attribute(path: &Path, name: &CStr, value: &[u8]) {
    assert!(value.len() <= MOST_ATTRIBUTE_BYTES, "{} has too many unreadable ranges", path.display());
    // SAFETY: as above.
    let result = unsafe { libc::setxattr(c_path(path).as_ptr(), name.as_ptr(), value.as_ptr().cast(), value.len(), 0) };
    let error = io::Error::last_os_error();
    assert!(result == 0 || error.kind() == ErrorKind::NotFound, "cannot mark {}: {error}", path.display());
}
