//! What a run measured.

use crate::workload::OperationKind;
use hdrhistogram::Histogram;
use serde::Serialize;
use std::collections::BTreeMap;
use std::time::Duration;

#[derive(Debug, Serialize)]
pub struct Report {
    pub ops_per_sec: f64,
    /// Calls that failed, and reads that returned something wrong.
    pub errors: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_error: Option<String>,
    pub seconds: f64,
    #[serde(flatten)]
    pub all: Latency,
    pub kinds: BTreeMap<&'static str, Latency>,
}

/// The latencies of the operations that succeeded, to within 1%.
#[derive(Debug, Serialize)]
pub struct Latency {
    pub operations: u64,
    pub p50_ms: f64,
    pub p95_ms: f64,
    pub p99_ms: f64,
    pub p999_ms: f64,
    pub max_ms: f64,
}

/// One worker's measurements, so that workers share nothing while they run.
#[derive(Default)]
pub(crate) struct Recorder(BTreeMap<OperationKind, Samples>);

struct Samples {
    operations: u64,
    micros: Histogram<u64>,
}

impl Default for Samples {
    fn default() -> Self {
        Self { operations: 0, micros: Histogram::new(2).expect("a valid precision") }
    }
}

impl Samples {
    fn add(&mut self, other: &Self) {
        self.operations += other.operations;
        self.micros.add(&other.micros).expect("the histogram grows");
    }

    fn latency(&self) -> Latency {
        let [p50_ms, p95_ms, p99_ms, p999_ms, max_ms] =
            [0.5, 0.95, 0.99, 0.999, 1.0].map(|quantile| self.micros.value_at_quantile(quantile) as f64 / 1000.0);
        Latency { operations: self.operations, p50_ms, p95_ms, p99_ms, p999_ms, max_ms }
    }
}

impl Recorder {
    pub fn record(&mut self, kind: OperationKind, operations: u64, took: Duration) {
        let samples = self.0.entry(kind).or_default();
        samples.operations += operations;
        samples.micros.record(took.as_micros() as u64).expect("the histogram grows");
    }
}

impl Report {
    pub(crate) fn new(recorders: &[Recorder], elapsed: Duration, errors: u64, first_error: Option<String>) -> Self {
        let (mut all, mut kinds) = (Samples::default(), BTreeMap::<_, Samples>::new());
        for (kind, samples) in recorders.iter().flat_map(|recorder| &recorder.0) {
            all.add(samples);
            kinds.entry(kind.name()).or_default().add(samples);
        }
        let seconds = elapsed.as_secs_f64();
        let kinds = kinds.into_iter().map(|(name, samples)| (name, samples.latency())).collect();
        Self { ops_per_sec: all.operations as f64 / seconds, errors, first_error, seconds, all: all.latency(), kinds }
    }
}
