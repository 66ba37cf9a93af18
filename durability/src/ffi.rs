//! The parts of RocksDB's C interface that its Rust binding lacks.

use crate::kind_of;
use librocksdb_sys as ffi;
use rangebase_system::fault::{Fault, Result};
use rocksdb::{AsRawPtr, DBWithThreadMode, MultiThreaded, Options};
use std::ffi::{CStr, CString, c_char};

pub type Db = DBWithThreadMode<MultiThreaded>;

/// The message that a call left in its `errptr`, if it failed.
///
/// # Safety
/// `message` is null, or a string from RocksDB that nothing else frees.
pub unsafe fn take_message(message: *mut c_char) -> Option<String> {
    // SAFETY: as the caller promises.
    (!message.is_null()).then(|| unsafe {
        let text = CStr::from_ptr(message).to_string_lossy().into_owned();
        ffi::rocksdb_free(message.cast());
        text
    })
}

/// Turns a message into a fault. `message` must be as for [`take_message`].
unsafe fn check(message: *mut c_char) -> Result<()> {
    // SAFETY: as the caller promises.
    unsafe { take_message(message) }.map_or(Ok(()), |message| Err(Fault::new(kind_of(&message), message)))
}

/// Gives the simulator, if there is one, the background work of a database that is opened with these options.
pub fn adapt_to_simulation(options: &mut Options) {
    if let Some(simulator) = rangebase_system::simulation::current() {
        // SAFETY: the options are borrowed for the call.
        unsafe { simulator.adapt_rocksdb(options.as_raw_ptr().cast()) }
    }
}

/// Changes options of the whole database.
pub fn set_db_options(db: &Db, options: &[(&str, &str)]) -> Result<()> {
    let terminated = |text: &str| CString::new(text).expect("an option holds no NUL");
    let options: Vec<_> = options.iter().map(|(name, value)| (terminated(name), terminated(value))).collect();
    let (names, values): (Vec<_>, Vec<_>) = options.iter().map(|(name, value)| (name.as_ptr(), value.as_ptr())).unzip();
    let (count, mut message) = (options.len() as _, std::ptr::null_mut());
    // SAFETY: `db` and the strings outlive the call, and each list has `count` of them.
    unsafe {
        ffi::rocksdb_set_db_options(db.as_raw_ptr(), count, names.as_ptr(), values.as_ptr(), &raw mut message);
        check(message)
    }
}

/// Reads every block of every SSTable, without a pause.
pub fn verify_sstables(db: &Db) -> Result<()> {
    let mut message = std::ptr::null_mut();
    // SAFETY: `db` outlives the call.
    unsafe {
        ffi::rocksdb_verify_checksum(db.as_raw_ptr(), &raw mut message);
        check(message)
    }
}

/// The number of the WAL that takes writes now, and the length of its file.
pub(crate) fn current_wal(db: &Db) -> Result<(u64, u64)> {
    let mut message = std::ptr::null_mut();
    // SAFETY: `db` outlives the call, and a call that leaves no message returns a file for us to destroy.
    unsafe {
        let file = ffi::rocksdb_get_current_wal_file(db.as_raw_ptr(), &raw mut message);
        check(message)?;
        let found = (ffi::rocksdb_wal_file_log_number(file), ffi::rocksdb_wal_file_size_file_bytes(file));
        ffi::rocksdb_wal_file_destroy(file);
        Ok(found)
    }
}
