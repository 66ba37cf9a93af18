//! RocksDB's failures as faults.

use rangebase_durability::kind_of;
use rangebase_proto::packed::CutShort;
use rangebase_system::fault::{Fault, Kind};
use rocksdb::ErrorKind;

pub fn engine(error: rocksdb::Error) -> Fault {
    match error.kind() {
        ErrorKind::Incomplete => Fault::new(Kind::Incomplete, error.into_string()),
        _ => status(error.as_ref()),
    }
}

/// For the text of a RocksDB status.
pub fn status(status: &str) -> Fault {
    if status.starts_with("Shutdown in progress") {
        return Fault::new(Kind::Stopping, "the server is stopping");
    }
    Fault::new(kind_of(status), format!("the cell store failed: {status}"))
}

pub fn io(error: std::io::Error) -> Fault {
    Fault::new(Kind::of(&error), format!("the cell store failed: {error}"))
}

/// For stored bytes that pass RocksDB's checksums but cannot be decoded.
#[cold]
pub fn corrupt(what: &str) -> Fault {
    Fault::corruption(format!("the cell store holds a damaged {what}"))
}

#[cold]
pub fn cut_short(_: CutShort) -> Fault {
    Fault::corruption(CutShort::MESSAGE)
}

/// Ends a read that would need the disk or more work than it may do. This fault never leaves the crate.
pub fn give_up() -> Fault {
    Fault::new(Kind::Incomplete, "")
}

pub fn gave_up(fault: &Fault) -> bool {
    fault.kind == Kind::Incomplete
}
