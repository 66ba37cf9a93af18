//! Crosses a long run of tombstones in bounded steps.
//!
//! RocksDB can stop an iterator that has skipped too much, but does not say where. So this walks the tree of key
//! prefixes with small bounded iterators, and goes a level down wherever one of them is stopped.

use crate::engine::{ColumnFamily, RawIterator, ReadMode, ReadView, tombstones_crossed};
use crate::error;
use rangebase_proto::KeyRange;
use rangebase_system::fault::Result;
use rocksdb::ErrorKind;
use std::time::{Duration, Instant};

/// A crossing pauses after this time, or so many tombstones.
const CROSSING_TIMEOUT: Duration = Duration::from_millis(20);
const CROSSING_TOMBSTONES: u64 = 50_000;

/// For an iterator that holds no key: whether it stopped in a *gap*, a run of tombstones, rather than at its end.
pub fn is_ahead(view: ReadView<'_>, iterator: &RawIterator<'_>) -> Result<bool> {
    match iterator.status() {
        Ok(()) => Ok(false),
        Err(stop) if stop.kind() == ErrorKind::Incomplete && view.mode != ReadMode::Quick => Ok(true),
        Err(failure) => Err(error::engine(failure)),
    }
}

/// Goes from `near` towards `end`, and returns a key before which nothing is stored, or `None` at the end.
/// The key may be stored itself, or be any other bytes.
pub fn cross(
    view: ReadView<'_>,
    family: &ColumnFamily,
    mut near: Vec<u8>,
    end: &[u8],
    reverse: bool,
) -> Result<Option<Vec<u8>>> {
    let (started, crossed) = (Instant::now(), tombstones_crossed());
    let mut depth = near.len();
    let mut widening = true;
    let mut stops_in_a_row = 0;
    loop {
        let far = if reverse { below(&near, depth) } else { above(&near, depth) };
        let last = if reverse { &far[..] <= end } else { far.is_empty() || &far[..] >= end };
        let far = if last { end.to_vec() } else { far };
        // The limit grows where going down does not help, as in a long run of one byte.
        let limit = view.mode.skip_limit() << (stops_in_a_row / 8).min(32);
        let (low, high) = if reverse { (&far, &near) } else { (&near, &far) };
        let mut probe = view.iterator(family, low, high, limit);
        if reverse {
            probe.seek_to_last()
        } else {
            probe.seek_to_first()
        }
        if let Some(found) = probe.key() {
            return Ok(Some(found.to_vec()));
        }
        if is_ahead(view, &probe)? {
            (depth, widening, stops_in_a_row) = (depth + 1, false, stops_in_a_row + 1);
        } else if last {
            return Ok(None);
        } else if started.elapsed() > CROSSING_TIMEOUT || tombstones_crossed() - crossed > CROSSING_TOMBSTONES {
            return Ok(Some(far));
        } else {
            (depth, stops_in_a_row) = ((far.len() - usize::from(widening)).max(1), 0);
            near = far;
        }
    }
}

/// The next prefix of `depth` bytes above `key`, or a shorter one where those run out.
fn above(key: &[u8], depth: usize) -> Vec<u8> {
    let mut prefix = key.to_vec();
    prefix.resize(depth, 0);
    KeyRange::prefix(&prefix).end.into()
}

/// The next prefix of `depth` bytes below `key`, or a shorter one where those run out.
fn below(key: &[u8], depth: usize) -> Vec<u8> {
    let mut prefix = key[..depth.min(key.len())].to_vec();
    if prefix.len() == key.len()
        && let Some(lower) = prefix.pop().and_then(|last| last.checked_sub(1))
    {
        prefix.push(lower);
        prefix.resize(depth, 0xff);
    }
    prefix
}
