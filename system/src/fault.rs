//! Failures of this machine's disk or stored data.
//!
//! There are two kinds of error, and mixing them up loses data. A *refusal* ([`Error`]) is an answer: it goes to the
//! caller, and if apply gives it, every replica gives the same. A [`Fault`] happens on one machine only. The replica
//! that meets it must stop where it is, since skipping the entry would make it differ from the others.
//!
//! A fault converts into an `Error`, to tell a caller of it. Nothing converts the other way, so `?` cannot stop a
//! replica over a refusal.

use rangebase_proto::{Code, Error};
use std::path::Path;
use std::{fmt, io};

pub type Result<T, E = Fault> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    pub kind: Kind,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// Stored bytes are wrong or unreadable. Only another replica can replace them.
    Corruption,
    DiskFull,
    /// Stored data, or a log entry, is of a format that this release does not know.
    UnknownFormat,
    /// RocksDB's status for a read that was limited to memory or to so much work, and needed more. Only code that set
    /// such a limit sees it.
    Incomplete,
    /// The store refuses the work because the server is stopping.
    Stopping,
    Other,
}

impl Kind {
    /// For a failure to write.
    pub fn of(error: &io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Self::DiskFull,
            _ => Self::Other,
        }
    }
}

impl Fault {
    pub fn new(kind: Kind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    pub fn corruption(message: impl Into<String>) -> Self {
        Self::new(Kind::Corruption, message)
    }

    pub fn unknown_format(message: impl Into<String>) -> Self {
        Self::new(Kind::UnknownFormat, message)
    }

    /// Names the file that an I/O error is about.
    pub fn of_file(path: &Path, error: io::Error) -> Self {
        Self::new(Kind::of(&error), format!("{}: {error}", path.display()))
    }

    pub fn is_corruption(&self) -> bool {
        self.kind == Kind::Corruption
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Fault {}

impl From<Fault> for Error {
    fn from(Fault { kind, message }: Fault) -> Self {
        let code = match kind {
            Kind::Corruption => Code::Corruption,
            Kind::DiskFull => Code::DiskFull,
            Kind::UnknownFormat => Code::FailedPrecondition,
            Kind::Incomplete => Code::Overloaded,
            Kind::Stopping => Code::Unavailable,
            Kind::Other => Code::Internal,
        };
        Self::new(code, message)
    }
}
