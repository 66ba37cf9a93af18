//! RocksDB's failures in the shared vocabulary.

use rangebase_proto::{Code, Error};
use rocksdb::ErrorKind;

/// A read gave up, because it would need the disk or too much work. It never leaves this crate.
const GAVE_UP: Code = Code::Overloaded;

pub fn engine(error: rocksdb::Error) -> Error {
    let message = error.as_ref();
    let code = match error.kind() {
        ErrorKind::Corruption => Code::Corruption,
        ErrorKind::Incomplete => GAVE_UP,
        _ if message.contains("No space left") || message.contains("quota exceeded") => Code::DiskFull,
        _ => Code::Internal,
    };
    Error::new(code, format!("the cell store failed: {message}"))
}

pub fn io(error: std::io::Error) -> Error {
    let code = if error.kind() == std::io::ErrorKind::StorageFull { Code::DiskFull } else { Code::Internal };
    Error::new(code, format!("the cell store failed: {error}"))
}

#[cold]
pub fn corrupt(what: &str) -> Error {
    Error::new(Code::Corruption, format!("the cell store holds a damaged {what}"))
}

pub fn give_up() -> Error {
    Error::new(GAVE_UP, String::new())
}

pub fn gave_up(error: &Error) -> bool {
    error.code() == GAVE_UP
}
