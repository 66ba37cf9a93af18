//! All that happens in a run: its log, a digest of that and of each packet's time and size, and counts.

use super::agenda::now;
use super::process::running;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::Write;
use xxhash_rust::xxh3::Xxh3;

#[derive(Default)]
struct Trace {
    is_printed: bool,
    digest: Xxh3,
    counts: BTreeMap<String, u64>,
}

thread_local! {
    static TRACE: RefCell<Trace> = RefCell::default();
}

pub fn print_from_now_on() {
    TRACE.with_borrow_mut(|trace| trace.is_printed = true);
}

/// Logs a line, with the true time and the machine that it comes from.
pub fn note(text: impl Display) {
    let process = running();
    if process.is_some_and(|process| !process.is_alive()) {
        return;
    }
    let machine = process.map_or("", |process| &process.machine.name);
    let line = format!("{:10.6} {machine:8} {text}\n", now().as_secs_f64());
    TRACE.with_borrow_mut(|trace| {
        trace.digest.update(line.as_bytes());
        if trace.is_printed {
            // The reader may have left, as `head` does.
            let _ = std::io::stdout().write_all(line.as_bytes());
        }
    });
}

/// For what is too frequent to be logged.
pub fn digest_numbers(numbers: &[u64]) {
    TRACE.with_borrow_mut(|trace| numbers.iter().for_each(|number| trace.digest.update(&number.to_le_bytes())));
}

pub fn count(what: &str, times: u64) {
    TRACE.with_borrow_mut(|trace| match trace.counts.get_mut(what) {
        Some(count) => *count += times,
        None => drop(trace.counts.insert(what.to_owned(), times)),
    });
}

pub fn digest_and_counts() -> (u64, BTreeMap<String, u64>) {
    TRACE.with_borrow(|trace| (trace.digest.digest(), trace.counts.clone()))
}
