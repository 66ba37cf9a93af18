//! What the callers saw, in the form that `chaos/checker` reads.

use crate::rows::State;
use anyhow::{Result, bail};
use parking_lot::Mutex;
use rangebase_tests::{command, run};
use serde::Serialize;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::{Instant, SystemTime, UNIX_EPOCH};

#[derive(Clone, Copy, Serialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Operation {
    Read { value: i64, count: i64 },
    Write { value: i64 },
    Swap { expected: i64, value: i64, swapped: bool },
    Increment { amount: i64, count: i64 },
}

impl From<State> for Operation {
    fn from(State { value, count }: State) -> Self {
        Self::Read { value, count }
    }
}

#[derive(Serialize)]
struct Event {
    caller: usize,
    row: String,
    call: u64,
    r#return: u64,
    unknown: bool,
    #[serde(flatten)]
    operation: Operation,
}

/// A call that has been made, and whose outcome is yet to be recorded.
#[derive(Clone, Copy)]
pub struct Call {
    caller: usize,
    at: u64,
}

impl Call {
    pub fn begin(caller: usize) -> Self {
        Self { caller, at: now() }
    }
}

/// Microseconds since 1970, on a clock that never steps.
fn now() -> u64 {
    static ORIGIN: LazyLock<(Instant, SystemTime)> = LazyLock::new(|| (Instant::now(), SystemTime::now()));
    (ORIGIN.1 + ORIGIN.0.elapsed()).duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as u64
}

#[derive(Default)]
pub struct History(Mutex<Vec<Event>>);

impl History {
    pub fn record(&self, call: Call, row: &str, operation: Operation) {
        self.push(call, row, operation, false);
    }

    /// For a write that may take effect at any time from now on, or never.
    pub fn record_unknown(&self, call: Call, row: &str, operation: Operation) {
        self.push(call, row, operation, true);
    }

    fn push(&self, Call { caller, at }: Call, row: &str, operation: Operation, unknown: bool) {
        self.0.lock().push(Event { caller, row: row.into(), call: at, r#return: now(), unknown, operation });
    }

    pub fn len(&self) -> usize {
        self.0.lock().len()
    }

    /// Whether no write to the row can still be on its way.
    pub fn is_certain(&self, row: &str) -> bool {
        !self.0.lock().iter().any(|event| event.unknown && event.row == row)
    }
}

/// The checker's verdict against a history, with the calls that show it.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NotLinearizable(String);

pub struct Checker {
    program: PathBuf,
}

impl Checker {
    pub async fn build(folder: &Path) -> Self {
        let program = folder.join("checker");
        let mut build = command("go");
        build.args(["build", "-buildvcs=false", "-o"]).arg(&program);
        build.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/chaos/checker"));
        run(build, b"").await.ok();
        Self { program }
    }

    pub async fn check(&self, history: &History) -> Result<()> {
        let lines: Vec<_> = history.0.lock().iter().map(serde_json::to_string).collect::<Result<_, _>>()?;
        let file = self.program.with_file_name("history.jsonl");
        std::fs::write(&file, lines.join("\n"))?;
        let mut check = command(&self.program);
        check.arg(file);
        let output = run(check, b"").await;
        match output.code {
            Some(0) => Ok(()),
            Some(1) => Err(NotLinearizable(output.stdout.trim_end().into()).into()),
            _ => bail!("the checker gave no verdict: {}", output.stderr.trim_end()),
        }
    }
}
