//! Proves that a RocksDB has come through a crash with everything that was synced.
//!
//! RocksDB cannot prove that, because it does not know how far its logs were synced. It takes a flipped bit in a
//! record's length for the torn end of the file, and a torn write with a hole in it for corruption. It also replays a
//! later write-ahead log (WAL) after an earlier one that has lost its unsynced end.
//!
//! So [`Syncer`] keeps the *sync mark*: a file, `SYNCED`, with the synced length of each WAL and of the MANIFEST.
//! Before RocksDB opens, [`recover`] reads them all. A bad record within those lengths is corruption, and nothing is
//! touched. One beyond them is a torn write, and the log is truncated there. RocksDB is then allowed to skip nothing.
//!
//! All of it blocks on the disk.

mod error;
mod ffi;
mod files;
mod manifest;
mod records;
mod recovery;
mod scrub;
mod sync_mark;
mod syncer;
#[cfg(test)]
mod tests;

pub use error::{is_write_failure, kind_of};
pub use ffi::{Db, adapt_to_simulation, set_db_options, take_message, verify_sstables};
pub use files::open_tidily;
pub use recovery::{Tolerance, check_can_give_up, recover};
pub use scrub::scrub_logs;
pub use syncer::Syncer;
