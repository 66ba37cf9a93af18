//! Records failed compactions, and keeps them from stopping the store.
//!
//! A compaction that fails has changed nothing, yet RocksDB would refuse every write after it. Its C interface also
//! drops the status of a manual compaction. An event listener solves both problems.

use crate::engine::ColumnFamily;
use crate::error;
use librocksdb_sys as ffi;
use parking_lot::Mutex;
use rangebase_durability::take_message;
use rangebase_system::fault::Fault;
use rocksdb::AsRawPtr;
use std::collections::{BTreeSet, HashMap};
use std::ffi::{c_char, c_void};
use std::sync::Arc;

/// Values of RocksDB's `BackgroundErrorReason`. The other reasons are failures to make writes durable.
const COMPACTION: u32 = 1;
const OPENING_A_FILE: u32 = 7;

/// The state of the event listener. RocksDB's compaction threads write to it.
#[derive(Default)]
pub struct CompactionListener {
    /// By the name of the column family: how many have failed, and why the last one did.
    failures: Mutex<HashMap<String, (u64, Fault)>>,
    /// The paths of the files that compactions were reading when they met damage.
    suspects: Mutex<BTreeSet<String>>,
}

impl CompactionListener {
    /// How many of the family's compactions have failed, and why the last one did.
    pub fn failures(&self, family: &ColumnFamily) -> Option<(u64, Fault)> {
        self.failures.lock().get(&ColumnFamily::name(family.table_id, family.id)).cloned()
    }

    pub fn take_suspects(&self) -> BTreeSet<String> {
        std::mem::take(&mut self.suspects.lock())
    }

    /// Adds the listener to `options`, and so to any database that is opened with them.
    pub fn listen(self: &Arc<Self>, options: &mut rocksdb::Options) {
        // SAFETY: the options own the listener, which owns this reference until it calls `release`. It calls every
        // callback without a check for null, so each is given.
        unsafe {
            let listener = ffi::rocksdb_eventlistener_create(
                Arc::into_raw(self.clone()).cast_mut().cast(),
                Some(release),
                Some(ignore_in_database),
                Some(ignore_in_database),
                Some(ignore_in_database),
                Some(on_compaction_completed),
                Some(ignore),
                Some(ignore),
                Some(ignore_in_database),
                Some(on_background_error),
                Some(ignore),
                Some(ignore),
            );
            ffi::rocksdb_options_add_eventlistener(options.as_raw_ptr(), listener);
        }
    }
}

unsafe extern "C" fn release(state: *mut c_void) {
    // SAFETY: `state` is the reference that `listen` gave away.
    drop(unsafe { Arc::from_raw(state.cast::<CompactionListener>()) });
}

unsafe extern "C" fn ignore<T>(_: *mut c_void, _: *const T) {}

unsafe extern "C" fn ignore_in_database<T>(_: *mut c_void, _: *mut ffi::rocksdb_t, _: *const T) {}

unsafe extern "C" fn on_background_error(_: *mut c_void, reason: u32, status: *mut ffi::rocksdb_status_ptr_t) {
    if matches!(reason, COMPACTION | OPENING_A_FILE) {
        // SAFETY: RocksDB lends the status for this call.
        unsafe { ffi::rocksdb_reset_status(status) }
    }
}

unsafe extern "C" fn on_compaction_completed(
    state: *mut c_void,
    _: *mut ffi::rocksdb_t,
    job: *const ffi::rocksdb_compactionjobinfo_t,
) {
    // SAFETY: `state` lives as long as the listener. RocksDB lends the job, and with it the strings, for this call.
    unsafe {
        let mut message = std::ptr::null_mut();
        ffi::rocksdb_compactionjobinfo_status(job, &raw mut message);
        let Some(failure) = take_message(message).as_deref().map(error::status) else { return };
        let compactions = &*state.cast::<CompactionListener>();
        if failure.is_corruption() {
            let inputs = (0..ffi::rocksdb_compactionjobinfo_input_files_count(job))
                .map(|index| text(|length| ffi::rocksdb_compactionjobinfo_input_file_at(job, index, length)));
            compactions.suspects.lock().extend(inputs);
        }
        let mut failures = compactions.failures.lock();
        let name = text(|length| ffi::rocksdb_compactionjobinfo_cf_name(job, length));
        let before = failures.get(&name).map_or(0, |(count, _)| *count);
        failures.insert(name, (before + 1, failure));
    }
}

/// `get` must return a string, and store its length.
unsafe fn text(get: impl FnOnce(*mut usize) -> *const c_char) -> String {
    let mut length = 0;
    let start = get(&raw mut length);
    // SAFETY: as the caller promises.
    String::from_utf8_lossy(unsafe { std::slice::from_raw_parts(start.cast(), length) }).into_owned()
}
