//! Which failures mean that stored data is lost, and which only that the disk takes no writes for now.

use rangebase_proto::{Code, Error};
use rangebase_system::fault::{Fault, Kind};
use std::io;
use std::path::Path;

/// What the C library calls EIO, and the errors of file systems that have checksums of their own.
const BAD_MEDIUM: [&str; 3] = ["Input/output error", "Bad message", "Structure needs cleaning"];
/// How RocksDB says that it was reading. Its C interface gives only the text of a status.
const READING: [&str; 6] = [
    "While pread",
    "While reading file",
    "While prefetching",
    "for random read",
    "for sequentially reading",
    "while stat a file",
];

fn mentions(message: &str, phrases: &[&str]) -> bool {
    phrases.iter().any(|phrase| message.contains(phrase))
}

/// The kind of fault for the text of a RocksDB status. Bytes that cannot be read are as lost as bytes that are wrong.
pub fn kind_of(status: &str) -> Kind {
    let is_lost = mentions(status, &BAD_MEDIUM) || status.contains("No such file");
    if status.starts_with("Corruption") || (is_lost && mentions(status, &READING)) {
        Kind::Corruption
    } else if mentions(status, &["No space left", "quota exceeded"]) {
        Kind::DiskFull
    } else {
        Kind::Other
    }
}

/// Whether the disk refused a write or a sync. What was synced before is whole, so a restart recovers it.
pub fn is_write_failure(error: &Error) -> bool {
    // Once a file has failed, RocksDB's further errors about it name no cause.
    let is_refusal = mentions(&error.message, &BAD_MEDIUM) || mentions(&error.message, &["IO error", "Read-only file"]);
    error.code() == Code::DiskFull || (error.code() == Code::Internal && is_refusal)
}

pub(crate) fn damaged(path: &Path, cause: impl std::fmt::Display) -> Fault {
    Fault::corruption(format!("{} is damaged: {cause}", path.display()))
}

pub(crate) fn reading(path: &Path, error: io::Error) -> Fault {
    match error.kind() == io::ErrorKind::NotFound || mentions(&error.to_string(), &BAD_MEDIUM) {
        true => damaged(path, error),
        false => Fault::new(Kind::Other, format!("{}: {error}", path.display())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_failure_to_read_is_damage() {
        let cases = [
            ("Corruption: block checksum mismatch", Kind::Corruption),
            ("IO error: While pread offset 0 len 9: 7.sst: Input/output error", Kind::Corruption),
            ("IO error: No such file or directory: While open a file for random read: 7.sst", Kind::Corruption),
            ("IO error: While open a file for random read: 7.sst: Too many open files", Kind::Other),
            ("IO error: While fdatasync: 7.log: Input/output error", Kind::Other),
            ("IO error: No space left on device: While appending to file: 7.sst", Kind::DiskFull),
        ];
        cases.into_iter().for_each(|(status, kind)| assert_eq!(kind_of(status), kind, "{status}"));
    }

    #[test]
    fn a_write_after_a_failed_one_is_a_write_failure_too() {
        let error = |status| Error::from(Fault::new(kind_of(status), status));
        assert!(is_write_failure(&error("IO error: Seen error. Skip writing buffer.")));
        assert!(!is_write_failure(&error("IO error: While pread offset 0 len 9: 7.sst: Input/output error")));
    }
}
