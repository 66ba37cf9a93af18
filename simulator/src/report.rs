//! How a run ends, and what it tells.

use crate::world::{agenda, trace};
use serde::{Deserialize, Serialize};
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::Write;
use std::time::Duration;
use tempfile::TempDir;

#[derive(Default, Serialize, Deserialize)]
pub struct Report {
    pub failure: Option<String>,
    /// Of the log, and of each packet's time and size.
    pub digest: u64,
    pub simulated: Duration,
    /// From the end of the faults until every row had served.
    pub recovery: Duration,
    pub counts: BTreeMap<String, u64>,
}

thread_local! {
    static SCRATCH: RefCell<Option<TempDir>> = const { RefCell::new(None) };
    static IS_JSON: Cell<bool> = const { Cell::new(false) };
    static RECOVERY: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

/// The scratch folder is removed at the end.
pub fn begin(scratch: TempDir, is_json: bool) {
    SCRATCH.set(Some(scratch));
    IS_JSON.set(is_json);
}

pub fn note_recovery(took: Duration) {
    RECOVERY.set(took);
}

pub fn fail(cause: impl Display) -> ! {
    end(Some(cause.to_string()))
}

pub fn pass() -> ! {
    end(None)
}

fn end(failure: Option<String>) -> ! {
    let ((digest, counts), simulated) = (trace::digest_and_counts(), agenda::now());
    let report = Report { failure, digest, simulated, recovery: RECOVERY.get(), counts };
    let text = match &report.failure {
        _ if IS_JSON.get() => serde_json::to_string(&report).expect("a report is plain data"),
        Some(cause) => format!("FAILED after {simulated:.6?}, with the digest {digest:016x}: {cause}"),
        None => format!("passed after {simulated:.6?}, with the digest {digest:016x}"),
    };
    let _ = writeln!(std::io::stdout(), "{text}");
    SCRATCH.take();
    // SAFETY: it has no preconditions. RocksDB's destructors must not run while its databases are open.
    unsafe { nix::libc::_exit(report.failure.is_some().into()) }
}
