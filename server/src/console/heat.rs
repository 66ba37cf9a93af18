//! The recent traffic of key ranges, in bounded memory.
//!
//! History is kept by key, not by region, so it stays true through splits and merges.

use super::{Table, bounds, requests_per_sec};
use rangebase_proto::RegionStatus;
use serde::Deserialize;
use std::collections::{HashMap, VecDeque};

/// A sample keeps this many of the busiest tables, each in at most this many spans of keys.
const TABLES: usize = 16;
const SPANS: usize = 128;
/// Boundaries that differ only after this many bytes count as one.
const KEY_BYTES: usize = 128;

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Window {
    #[default]
    Minutes,
    Hours,
}

impl Window {
    fn length_ms(self) -> i64 {
        match self {
            Self::Minutes => 5 * 60_000,
            Self::Hours => 3 * 3_600_000,
        }
    }

    /// The least time between two samples.
    fn step_ms(self) -> i64 {
        match self {
            Self::Minutes => 1000,
            Self::Hours => 60_000,
        }
    }
}

/// Keys from `start` to the next span's start, and the requests a second of the busiest region among them.
struct Span {
    start: Box<[u8]>,
    rate: f32,
}

struct Sample {
    time_ms: i64,
    /// By table id. An idle table is absent.
    tables: HashMap<u64, Vec<Span>>,
}

/// The rates of some key ranges at one time.
pub struct Column {
    pub time_ms: i64,
    pub rates: Vec<f32>,
}

/// The samples behind the heat map. It is kept under the console's lock, and does no I/O.
#[derive(Default)]
pub struct History {
    /// For each window, oldest first.
    samples: [VecDeque<Sample>; 2],
}

impl History {
    pub fn record(&mut self, time_ms: i64, tables: &[Table]) {
        let mut busy: Vec<_> = tables.iter().map(|table| (table.requests_per_sec(), table)).collect();
        busy.retain(|&(rate, _)| rate > 0.0);
        busy.sort_by(|left, right| right.0.total_cmp(&left.0));
        busy.truncate(TABLES);
        for window in [Window::Minutes, Window::Hours] {
            let samples = &mut self.samples[window as usize];
            // The upper bound drops what a clock that stepped back has left in the future.
            samples.retain(|sample| (time_ms - window.length_ms()..=time_ms).contains(&sample.time_ms));
            if samples.back().is_none_or(|last| time_ms - last.time_ms >= window.step_ms()) {
                let tables = busy.iter().map(|(_, table)| (table.schema.id, spans(&table.regions))).collect();
                samples.push_back(Sample { time_ms, tables });
            }
        }
    }

    /// The history of the key ranges that begin at `starts`, which are in order.
    pub fn columns(&self, window: Window, table_id: u64, starts: &[&[u8]]) -> Vec<Column> {
        let column = |sample: &Sample| {
            let spans = sample.tables.get(&table_id).map_or(&[][..], Vec::as_slice);
            let rates = (0..starts.len()).map(|row| peak(spans, starts[row], starts.get(row + 1).copied()));
            Column { time_ms: sample.time_ms, rates: rates.collect() }
        };
        self.samples[window as usize].iter().map(column).collect()
    }
}

/// Cuts `regions` into at most `limit` runs of neighbours.
pub fn runs(regions: &[RegionStatus], limit: usize) -> impl Iterator<Item = &[RegionStatus]> {
    regions.chunks(regions.len().div_ceil(limit).max(1))
}

fn spans(regions: &[RegionStatus]) -> Vec<Span> {
    let span = |run: &[RegionStatus]| Span {
        start: shortened(bounds(&run[0]).0).into(),
        rate: run.iter().map(requests_per_sec).fold(0.0, f64::max) as f32,
    };
    runs(regions, SPANS).map(span).collect()
}

/// The highest rate among the spans that overlap the keys from `start` to `end`.
fn peak(spans: &[Span], start: &[u8], end: Option<&[u8]>) -> f32 {
    let first = spans.partition_point(|span| *span.start <= *shortened(start)).saturating_sub(1);
    let after = end.map_or(spans.len(), |end| spans.partition_point(|span| *span.start < *shortened(end)));
    spans.iter().take(after.max(first + 1)).skip(first).map(|span| span.rate).fold(0.0, f32::max)
}

fn shortened(key: &[u8]) -> &[u8] {
    &key[..key.len().min(KEY_BYTES)]
}

#[cfg(test)]
mod tests {
    use super::*;
    use rangebase_proto::{KeyRange, Region, RegionLoad, Route, TableSchema};

    fn table(regions: &[(&str, f64)]) -> [Table; 1] {
        let region = |&(start, reads_per_sec): &(&str, f64)| {
            let region = Region { range: Some(KeyRange::new(start.to_owned(), "")), ..Region::default() };
            RegionStatus {
                route: Some(Route { region: Some(region), ..Route::default() }),
                load: Some(RegionLoad { reads_per_sec, ..RegionLoad::default() }),
            }
        };
        [Table {
            schema: TableSchema { id: 1, ..TableSchema::default() },
            regions: regions.iter().map(region).collect(),
        }]
    }

    #[test]
    fn history_follows_keys_through_splits_and_merges() {
        let mut history = History::default();
        history.record(0, &table(&[("", 8.0)]));
        history.record(2000, &table(&[("", 1.0), ("g", 2.0), ("m", 3.0), ("t", 9.0)]));
        history.record(4000, &table(&[("", 0.0), ("m", 0.0)]));
        let columns = history.columns(Window::Minutes, 1, &[b"", b"m"]);
        let rates: Vec<_> = columns.into_iter().map(|column| column.rates).collect();
        assert_eq!(rates, [[8.0, 8.0], [2.0, 9.0], [0.0, 0.0]]);
    }

    #[test]
    fn old_samples_are_dropped() {
        let mut history = History::default();
        for second in (0..4 * 3600).step_by(2) {
            history.record(second * 1000, &table(&[("", 1.0)]));
        }
        assert_eq!(history.samples.each_ref().map(VecDeque::len), [151, 180]);
    }

    #[test]
    fn a_hot_region_shows_among_thousands() {
        let keys: Vec<_> = (0..5000).map(|number| format!("{number:04}")).collect();
        let regions: Vec<_> = keys.iter().map(|key| (key.as_str(), if key == "3333" { 70.0 } else { 1.0 })).collect();
        let spans = spans(&table(&regions)[0].regions);
        assert!(spans.len() <= SPANS);
        assert_eq!([peak(&spans, b"0000", Some(b"3000")), peak(&spans, b"3333", Some(b"3334"))], [1.0, 70.0]);
    }
}
