//! The lines of the slow log, and the bound on their rate.

use super::Kind;
use parking_lot::Mutex;
use rangebase_proto::{Code, ReadWork, RunningRequest, text};
use std::time::{Duration, Instant};

const PERIOD: Duration = Duration::from_secs(1);
/// For each kind of request. The last is kept for the slowest of those that found no room.
const LINES_PER_PERIOD: u32 = 10;

/// How a request ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Done,
    Failed(Code),
    /// A scan got all the rows that it asked for, and asked for no more.
    Limit,
    /// The caller stopped waiting, or closed its stream or its scanner.
    Left,
    /// A scan asked for no page within its lease.
    Idle,
}

pub struct Line {
    pub request: RunningRequest,
    pub took: Duration,
    pub outcome: Outcome,
}

/// Each kind has lines of its own, so that a flood of gets cannot hide a scan. Only slow requests take the locks.
#[derive(Default)]
pub struct SlowLog([Mutex<Ration>; Kind::ALL.len()]);

#[derive(Default)]
struct Ration {
    began: Option<Instant>,
    written: u32,
    /// The slowest that found no room, and how many others did not.
    held: Option<(Line, u64)>,
}

impl Ration {
    /// Returns the line that was held for the end of the period, if that has come.
    fn renew(&mut self, now: Instant) -> Option<(Line, u64)> {
        self.began.take_if(|began| now >= *began + PERIOD)?;
        self.written = 0;
        self.held.take()
    }

    /// Tells whether the line may be written now. If not, it is held or counted.
    fn admit(&mut self, now: Instant, took: Duration, line: impl FnOnce() -> Line) -> bool {
        self.began.get_or_insert(now);
        if self.written + 1 < LINES_PER_PERIOD {
            self.written += 1;
            return true;
        }
        self.held = Some(match self.held.take() {
            None => (line(), 0),
            Some((held, others)) => (if took > held.took { line() } else { held }, others + 1),
        });
        false
    }
}

impl SlowLog {
    /// `describe` is called only for a line that may come to be written.
    pub fn add(&self, kind: Kind, took: Duration, outcome: Outcome, describe: impl Fn() -> RunningRequest) {
        let (now, line) = (Instant::now(), || Line { request: describe(), took, outcome });
        let mut ration = self.0[kind as usize].lock();
        let (held, is_admitted) = (ration.renew(now), ration.admit(now, took, line));
        drop(ration);
        held.into_iter().chain(is_admitted.then(|| (line(), 0))).for_each(write);
    }

    /// Writes the lines whose period has ended by `now`.
    pub fn flush(&self, now: Instant) {
        self.0.iter().filter_map(|ration| ration.lock().renew(now)).for_each(write);
    }
}

fn write((Line { request, took, outcome }, left_out): (Line, u64)) {
    let (outcome, error) = match outcome {
        Outcome::Done => ("done", None),
        Outcome::Failed(code) => ("failed", Some(code.as_str_name())),
        Outcome::Limit => ("limit", None),
        Outcome::Left => ("left", None),
        Outcome::Idle => ("idle", None),
    };
    let count = |field: fn(ReadWork) -> u64| request.work.map(field);
    let paged = |field| count(field).filter(|_| request.range.is_some());
    let seconds = |field| count(field).map(|micros| micros as f64 / 1e6);
    let unless_empty = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
    tracing::warn!(
        table = request.table,
        kind = request.kind,
        seconds = took.as_secs_f64(),
        caller = unless_empty(&request.caller),
        protocol = request.protocol,
        region = Some(request.region_id).filter(|&id| id != 0),
        row = request.row.as_ref().map(|row| text::excerpt(row)),
        start = request.range.as_ref().map(|range| text::excerpt(&range.start)),
        end = request.range.as_ref().map(|range| text::excerpt(&range.end)),
        ranges = Some(request.ranges).filter(|&ranges| ranges > 1),
        reverse = request.reverse.then_some(true),
        count_only = request.count_only.then_some(true),
        filter = unless_empty(&request.filter),
        outcome,
        error,
        pages = paged(|work| work.pages),
        regions = paged(|work| work.regions),
        rows_examined = count(|work| work.rows_examined),
        cells_examined = count(|work| work.cells_examined),
        rows_returned = count(|work| work.rows_returned),
        cells_returned = count(|work| work.cells_returned),
        wait_seconds = seconds(|work| work.wait_us),
        work_seconds = seconds(|work| work.work_us),
        left_out = Some(left_out).filter(|&count| count > 0),
        "slow request"
    );
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_line_of_a_period_is_the_slowest_of_the_rest_and_counts_them() {
        let (mut ration, now) = (Ration::default(), Instant::now());
        let mut admit = |seconds| {
            let took = Duration::from_secs(seconds);
            ration.admit(now, took, || Line { request: RunningRequest::default(), took, outcome: Outcome::Done })
        };
        assert_eq!((0..100).filter(|&turn| admit(if turn == 50 { 9 } else { 1 })).count(), 9);
        assert!(ration.renew(now + PERIOD / 2).is_none());
        let (slowest, left_out) = ration.renew(now + PERIOD).unwrap();
        assert_eq!((slowest.took.as_secs(), left_out, ration.written), (9, 90, 0));
    }
}
