//! The Raft logs of all groups, in one RocksDB.

mod loan;
mod reader;
mod replica;
mod salvage;
mod store;
mod tail;
mod writer;

pub use loan::LogLoan;
pub use reader::{LoadedLog, LogReader};
pub(crate) use replica::ReplicaLog;
pub use salvage::{check_log, give_up_damaged_log, logged_replicas};
pub use store::LogScrub;
pub(crate) use store::{LogBatch, LogStore, corrupt};
pub use tail::CommittedEntry;
pub(crate) use writer::LogWriter;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LogPosition {
    pub index: u64,
    pub term: u64,
}
