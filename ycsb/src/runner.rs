//! Workers that issue operations, pace them and check their answers.

use crate::distribution::{Chooser, RunPoint};
use crate::report::Recorder;
use crate::rows::{self, FIELDS, SERIES};
use crate::workload::OperationKind;
use crate::{Distribution, KeyOrder, Report, Target, Workload};
use bytes::Bytes;
use parking_lot::Mutex;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use rangebase_client::internal::RowAssembler;
use rangebase_proto::{Cell, Get, KeyRange, Scan, text};
use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

const LONGEST_SCAN_ROWS: u64 = 100;
/// Timers fire up to this late, which would count as latency if a worker did not wake early by as much.
const TIMER_DELAY: Duration = Duration::from_millis(1);

#[derive(Clone, Debug)]
pub struct Settings {
    pub workload: Workload,
    pub distribution: Distribution,
    pub keys: KeyOrder,
    /// The records that exist at the start. Inserts go on from here.
    pub records: u64,
    pub concurrency: usize,
    /// With a rate, a latency counts from when its operation was due, so that a stall shows in all that it delays.
    pub ops_per_sec: Option<f64>,
    pub verify: bool,
    /// A run ends early at this many errors.
    pub max_errors: u64,
}

/// A run ends at whichever comes first.
#[derive(Clone, Copy, Debug)]
pub struct Limit {
    pub operations: Option<u64>,
    pub duration: Option<Duration>,
}

/// A workload on a target. A second run builds on the inserts of the first.
pub struct Bench<T> {
    target: T,
    settings: Settings,
    next_insert: AtomicU64,
    /// The inserts of all records below this have ended.
    present: AtomicU64,
    ended_out_of_order: Mutex<BTreeSet<u64>>,
}

struct RunState {
    limit: Limit,
    started: Instant,
    issued: AtomicU64,
    errors: AtomicU64,
    first_error: OnceLock<String>,
}

impl<T: Target> Bench<T> {
    pub fn new(target: T, settings: Settings) -> Arc<Self> {
        let (next_insert, present) = (settings.records.into(), settings.records.into());
        Arc::new(Self { target, settings, next_insert, present, ended_out_of_order: Mutex::default() })
    }

    /// Runs to the limit, and now and then tells `progress` the operations and errors so far.
    pub async fn run(self: &Arc<Self>, limit: Limit, mut progress: impl FnMut(u64, u64)) -> Report {
        let (issued, errors, first_error) = Default::default();
        let run = Arc::new(RunState { limit, started: Instant::now(), issued, errors, first_error });
        let spawn = |_| {
            let rng = SmallRng::from_os_rng();
            let worker = Worker { bench: self.clone(), run: run.clone(), rng, recorder: Recorder::default() }.call();
            let runtime = tokio::runtime::Handle::current();
            if T::BLOCKS { tokio::task::spawn_blocking(move || runtime.block_on(worker)) } else { tokio::spawn(worker) }
        };
        let mut workers = futures::future::try_join_all((0..self.settings.concurrency).map(spawn));
        let recorders = loop {
            match tokio::time::timeout(Duration::from_millis(200), &mut workers).await {
                Ok(recorders) => break recorders.expect("a caller panicked"),
                Err(_) => progress(run.issued.load(Relaxed), run.errors.load(Relaxed)),
            }
        };
        Report::new(&recorders, run.started.elapsed(), run.errors.load(Relaxed), run.first_error.get().cloned())
    }

    async fn insert(&self, version: u64) -> Result<(), String> {
        let record = self.next_insert.fetch_add(1, Relaxed);
        let result = self.target.put(rows::put(self.settings.keys.key(record), 0..FIELDS.len(), version)).await;
        let mut ended = self.ended_out_of_order.lock();
        ended.insert(record);
        while ended.remove(&self.present.load(Relaxed)) {
            self.present.fetch_add(1, Relaxed);
        }
        result.map_err(|error| error.message)
    }

    async fn update(&self, row: Bytes, version: u64) -> Result<(), String> {
        let field = version as usize % FIELDS.len();
        self.target.put(rows::put(row, field..field + 1, version)).await.map_err(|error| error.message)
    }

    async fn read(&self, row: Bytes) -> Result<(), String> {
        let found = self.target.get(Get { row: row.clone(), ..Get::default() }).await.map_err(|error| error.message)?;
        self.verify(&row, &found.cells)
    }

    async fn scan(&self, row: Bytes, rows: u64) -> Result<(), String> {
        let mut progress = ScanProgress::from(self.target.schema().placement_key(&row));
        progress.must_start_at = Some(row);
        while progress.rows < rows && !progress.ended {
            progress.scan.page_rows = (rows - progress.rows) as u32;
            self.page(&mut progress).await?;
        }
        progress.must_start_at.map_or(Ok(()), |row| Err(format!("a scan missed row {}", text::excerpt(&row))))
    }

    async fn page(&self, progress: &mut ScanProgress) -> Result<(), String> {
        let mut page = self.target.scan_page(&progress.scan).await.map_err(|error| error.message)?;
        let schema = self.target.schema();
        progress.assembler.take_back(&page);
        progress.assembler.add(&mut page).map_err(|error| error.message)?;
        for row in progress.assembler.complete.drain(..) {
            self.verify(&row.key, &row.cells)?;
            let place = schema.placement_key(&row.key);
            if place <= progress.last {
                return Err(format!("a scan returned row {} out of order", text::excerpt(&row.key)));
            }
            progress.must_start_at.take_if(|first| *first == row.key);
            progress.last = place;
            progress.rows += 1;
        }
        progress.ended = page.next.is_none();
        progress.scan.cursor = page.next;
        Ok(())
    }

    fn verify(&self, row: &[u8], cells: &[Cell]) -> Result<(), String> {
        if cells.is_empty() {
            return Err(format!("row {} is missing", text::excerpt(row)));
        }
        if self.settings.verify { rows::verify(row, cells) } else { Ok(()) }
    }
}

/// A scan in progress.
#[derive(Default)]
struct ScanProgress {
    scan: Scan,
    /// Cleared when that row is seen.
    must_start_at: Option<Bytes>,
    last: Bytes,
    assembler: RowAssembler,
    rows: u64,
    ended: bool,
}

impl From<Bytes> for ScanProgress {
    fn from(start: Bytes) -> Self {
        Self { scan: Scan { ranges: vec![KeyRange::new(start, "")], ..Scan::default() }, ..Self::default() }
    }
}

struct Worker<T> {
    bench: Arc<Bench<T>>,
    run: Arc<RunState>,
    rng: SmallRng,
    recorder: Recorder,
}

impl<T: Target> Worker<T> {
    async fn call(mut self) -> Recorder {
        if self.bench.settings.workload == Workload::Scan {
            self.scan_everything().await;
        } else {
            self.mix().await;
        }
        self.recorder
    }

    async fn mix(&mut self) {
        let bench = self.bench.clone();
        let Settings { workload, distribution, keys, records, .. } = bench.settings;
        let mut chooser = Chooser::new(distribution);
        loop {
            let operation = self.run.issued.fetch_add(1, Relaxed);
            let Some(start) = self.wait_until_due(operation).await else { return };
            let (present, version) = (bench.present.load(Relaxed), self.rng.random());
            let kind = if present == 0 { OperationKind::Insert } else { workload.kind(self.rng.random_range(0..100)) };
            let point = RunPoint { loaded: records, present, operation, elapsed: start - self.run.started };
            let mut pick = || chooser.pick(&mut self.rng, point);
            let result = match kind {
                OperationKind::Insert => bench.insert(version).await,
                OperationKind::Read => bench.read(keys.key(pick())).await,
                OperationKind::Update => bench.update(keys.key(pick()), version).await,
                OperationKind::ReadUpdate => {
                    let row = keys.key(pick());
                    bench.read(row.clone()).await.and(bench.update(row, version).await)
                }
                OperationKind::Scan => {
                    let (record, rows) = (pick(), 1 + version % LONGEST_SCAN_ROWS);
                    // In a series, the scan covers the points that lead up to the record.
                    let earlier = if keys == KeyOrder::Series { (rows - 1).min(record / SERIES) * SERIES } else { 0 };
                    bench.scan(keys.key(record - earlier), rows).await
                }
            };
            self.account(kind, result.map(|()| 1), start);
        }
    }

    async fn scan_everything(&mut self) {
        let records = self.bench.settings.records;
        let mut progress = ScanProgress::from(Bytes::new());
        while let Some(start) = self.wait_until_due(self.run.issued.load(Relaxed)).await {
            let before = progress.rows;
            let mut result = self.bench.page(&mut progress).await.map(|()| progress.rows - before);
            self.run.issued.fetch_add(progress.rows - before, Relaxed);
            if progress.ended && progress.rows < records.max(1) {
                result = Err(format!("a full scan found {} of {records} rows", progress.rows));
            }
            if progress.ended || result.is_err() {
                progress = ScanProgress::from(Bytes::new());
            }
            self.account(OperationKind::Scan, result, start);
        }
    }

    /// Waits until an operation is due, and says when its latency starts. `None` once the run is over.
    async fn wait_until_due(&self, operation: u64) -> Option<Instant> {
        let RunState { limit, started, errors, .. } = &*self.run;
        let settings = &self.bench.settings;
        let now = Instant::now();
        let due = settings.ops_per_sec.map_or(now, |rate| *started + Duration::from_secs_f64(operation as f64 / rate));
        let over = limit.operations.is_some_and(|operations| operation >= operations)
            || limit.duration.is_some_and(|duration| due.max(now) - *started >= duration)
            || errors.load(Relaxed) >= settings.max_errors;
        if over {
            return None;
        }
        if due > now + TIMER_DELAY {
            tokio::time::sleep_until((due - TIMER_DELAY).into()).await;
            return Some(due.min(Instant::now()));
        }
        Some(due.min(now))
    }

    fn account(&mut self, kind: OperationKind, result: Result<u64, String>, start: Instant) {
        match result {
            Ok(operations) => self.recorder.record(kind, operations, start.elapsed()),
            Err(message) => {
                self.run.errors.fetch_add(1, Relaxed);
                self.run.first_error.get_or_init(|| message);
            }
        }
    }
}
