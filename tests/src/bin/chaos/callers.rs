//! The clients: each has its own connections and cached routes, and records all that it learns.

use crate::Counts;
use crate::history::{Call, History, Operation};
use crate::operator::Harm;
use crate::rows::{self, SLOTS, State, TABLE};
use anyhow::{Context, Result, ensure};
use futures::future::join_all;
use futures::stream::{FuturesUnordered, StreamExt};
use parking_lot::Mutex;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use rangebase_client::internal::RawTable;
use rangebase_proto::data_client::DataClient;
use rangebase_proto::net::Dialer;
use rangebase_proto::{Code, Error, Get, KeyRange, Request, Scan, request, response};
use rangebase_tests::{Cluster, Node};
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Duration;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

const CALLERS: usize = 12;
/// Some callers wait out a fault. The rest give up, and carry on with the regions that still serve.
const TIMEOUTS: [Duration; 3] = [Duration::from_secs(30), Duration::from_secs(3), Duration::from_millis(700)];
const PAUSE_MS: Range<u64> = 0..50;
const PROBE_EVERY: Duration = Duration::from_millis(25);
const PROBES_IN_FLIGHT: usize = 400;

/// Every value is written once, so a read names the write that it saw.
static NEXT_VALUE: AtomicI64 = AtomicI64::new(1);

pub struct Callers {
    tasks: JoinSet<Result<Counts>>,
    stop: CancellationToken,
}

impl Callers {
    pub async fn start(
        cluster: &Cluster,
        round: u32,
        history: &Arc<History>,
        harm: &Arc<Mutex<Harm>>,
        rng: &mut SmallRng,
    ) -> Self {
        let (mut tasks, stop) = (JoinSet::new(), CancellationToken::new());
        for id in 0..CALLERS + cluster.servers.len() {
            let table = cluster.table(TABLE).await.with_timeout(TIMEOUTS[id % TIMEOUTS.len()]);
            let (history, rng) = (history.clone(), SmallRng::from_rng(rng));
            let caller = Caller { id, round, table, history, harm: harm.clone(), rng, counts: Counts::default() };
            match id.checked_sub(CALLERS) {
                None => tasks.spawn(caller.work(stop.clone())),
                Some(server) => {
                    tasks.spawn(caller.probe(cluster.servers[server].clone(), cluster.dialer().clone(), stop.clone()))
                }
            };
        }
        Self { tasks, stop }
    }

    /// Returns when a caller gets an answer that no fault excuses.
    pub async fn failure(&mut self) -> anyhow::Error {
        match self.tasks.join_next().await {
            Some(Ok(Err(cause))) => cause,
            Some(Err(panic)) => panic.into(),
            _ => unreachable!("callers work until they are stopped"),
        }
    }

    pub async fn stop(self) -> Result<Counts> {
        self.stop.cancel();
        let mut counts = Counts::default();
        for caller in self.tasks.join_all().await {
            counts.absorb(caller?);
        }
        ensure!(counts.0.contains_key("increments"), "no increment succeeded in a whole round");
        Ok(counts)
    }
}

struct Caller {
    id: usize,
    round: u32,
    table: RawTable,
    history: Arc<History>,
    harm: Arc<Mutex<Harm>>,
    rng: SmallRng,
    counts: Counts,
}

impl Caller {
    async fn work(mut self, stop: CancellationToken) -> Result<Counts> {
        while !stop.is_cancelled() {
            let slot = self.rng.random_range(0..SLOTS);
            let (row, value) = (rows::key(slot, self.round), NEXT_VALUE.fetch_add(1, Relaxed));
            match self.rng.random_range(0..20) {
                0..4 => drop(self.read(&row).await?),
                4..8 => self.write(&row, Operation::Write { value }).await?,
                8 => self.write(&row, Operation::Write { value: 0 }).await?,
                9..14 => self.write(&row, Operation::Increment { amount: 1 + value % 1000, count: 0 }).await?,
                14..18 => {
                    let seen = self.read(&row).await?.unwrap_or_default();
                    // Leaves others time to get in between.
                    self.pause().await;
                    self.write(&row, Operation::Swap { expected: seen.value, value, swapped: false }).await?;
                }
                choice => self.scan(slot..SLOTS.min(slot + 8), choice == 18).await?,
            }
            self.pause().await;
        }
        Ok(self.counts)
    }

    async fn pause(&mut self) {
        tokio::time::sleep(Duration::from_millis(self.rng.random_range(PAUSE_MS))).await;
    }

    async fn read(&mut self, row: &str) -> Result<Option<State>> {
        let call = Call::begin(self.id);
        match self.table.get(get(row)).await {
            Ok(found) => {
                let state = rows::state(row, &found.cells)?;
                self.history.record(call, row, state.into());
                self.counts.add("reads", 1);
                Ok(Some(state))
            }
            Err(error) => self.refused(error).map(|()| None),
        }
    }

    async fn write(&mut self, row: &str, mut operation: Operation) -> Result<()> {
        let (mutation, name) = match operation {
            Operation::Write { value } => (rows::write(row, value), "puts and deletes"),
            Operation::Swap { expected, value, .. } => (rows::swap(row, expected, value), "check-and-mutates"),
            Operation::Increment { amount, .. } => (rows::increment(row, amount), "increments"),
            Operation::Read { .. } => unreachable!("a read is no write"),
        };
        let call = Call::begin(self.id);
        match self.table.mutate(mutation, None, None).await {
            Ok(result) => {
                match &mut operation {
                    Operation::Swap { swapped, .. } => *swapped = !result.condition_failed,
                    Operation::Increment { count, .. } => {
                        *count = rows::decode(result.cells.first().context("an increment returned no cell")?)?;
                    }
                    _ => {}
                }
                self.history.record(call, row, operation);
                self.counts.add(name, 1);
            }
            Err(error) if error.code() == Code::OutcomeUnknown => {
                self.history.record_unknown(call, row, operation);
                self.counts.add("writes with an unknown outcome", 1);
            }
            // The rest are left out of the history, which is then not linearizable if one took effect after all.
            Err(error) if error.code() == Code::DiskFull && self.harm.lock().is_disk_full => {
                self.counts.add("writes that a full disk refused", 1);
            }
            Err(error) => self.refused(error)?,
        }
        Ok(())
    }

    async fn scan(&mut self, slots: Range<usize>, reverse: bool) -> Result<()> {
        let call = Call::begin(self.id);
        let range = KeyRange::new(rows::key(slots.start, self.round), rows::slot_start(slots.end));
        // A few pages, so that regions change between them.
        let page_rows = self.rng.random_range(2..6) * (1 + self.round);
        match scan(&self.table, Scan { ranges: vec![range], reverse, page_rows, ..Scan::default() }).await? {
            Ok(found) => {
                record_scan(&self.history, call, slots.map(|slot| rows::key(slot, self.round)), &found);
                self.counts.add("scans", 1);
                Ok(())
            }
            Err(error) => self.refused(error),
        }
    }

    fn refused(&mut self, error: Error) -> Result<()> {
        ensure!(error.is_retryable(), "a call failed with {:?}: {error}", error.code());
        self.counts.add("calls that timed out without effect", 1);
        Ok(())
    }

    /// Asks one server for rows whether it leads or not, and goes on asking while it is frozen.
    /// A routing client would leave a deposed leader before it could be told anything stale.
    async fn probe(mut self, server: Node, dialer: Dialer, stop: CancellationToken) -> Result<Counts> {
        let data = DataClient::new(dialer.dial(&server.address())?);
        let (mut ticks, mut probes) = (tokio::time::interval(PROBE_EVERY), FuturesUnordered::new());
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Skip);
        loop {
            tokio::select! {
                () = stop.cancelled() => return Ok(self.counts),
                _ = ticks.tick(), if probes.len() < PROBES_IN_FLIGHT => {
                    let (mut data, call) = (data.clone(), Call::begin(self.id));
                    let row = rows::key(self.rng.random_range(0..SLOTS), self.round);
                    let kind = Some(request::Kind::Get(get(&row)));
                    let request = Request { id: 1, table_id: self.table.schema().id, kind };
                    probes.push(async move { (call, row, data.call(request).await) });
                }
                Some((call, row, answer)) = probes.next() => match answer.ok().and_then(|answer| answer.into_inner().kind) {
                    Some(response::Kind::Get(found)) => {
                        self.history.record(call, &row, rows::state(&row, &found.cells)?.into());
                        self.counts.add("reads sent straight to a server", 1);
                    }
                    Some(response::Kind::Error(error)) if !error.is_retryable() => {
                        let is_excused = self.harm.lock().touches(&server);
                        ensure!(is_excused, "{} failed a read with {:?}: {error}", server.name(), error.code());
                    }
                    _ => {}
                },
            }
        }
    }
}

fn get(row: &str) -> Get {
    Get { row: row.to_owned().into(), ..Get::default() }
}

/// The outer error is a wrong answer, the inner one a failed call.
async fn scan(table: &RawTable, mut scan: Scan) -> Result<Result<BTreeMap<String, State>, Error>> {
    let mut found = BTreeMap::new();
    loop {
        let page = match table.scan_page(&scan).await {
            Ok(page) => page,
            Err(error) => return Ok(Err(error)),
        };
        for row in page.rows {
            let key = String::from_utf8(row.key.to_vec())?;
            let in_order = match scan.reverse {
                false => found.last_key_value().is_none_or(|(last, _)| key > *last),
                true => found.first_key_value().is_none_or(|(last, _)| key < *last),
            };
            ensure!(in_order && scan.ranges[0].contains(&row.key), "a scan returned row {key} out of place");
            ensure!(!row.partial, "a scan cut the tiny row {key} in two");
            let state = rows::state(&key, &row.cells)?;
            found.insert(key, state);
        }
        scan.cursor = page.next;
        if scan.cursor.is_none() {
            return Ok(Ok(found));
        }
    }
}

/// A scan is a read of each row in its range, also of those that it did not return.
fn record_scan(history: &History, call: Call, rows: impl Iterator<Item = String>, found: &BTreeMap<String, State>) {
    rows.for_each(|row| history.record(call, &row, found.get(&row).copied().unwrap_or_default().into()));
}

/// Scans the whole table, and ends the round's history with that.
pub async fn read_everything(cluster: &Cluster, round: u32, history: &History) -> Result<BTreeMap<String, State>> {
    let (table, call) = (cluster.table(TABLE).await, Call::begin(0));
    let found = scan(&table, Scan { ranges: vec![KeyRange::default()], ..Scan::default() }).await??;
    record_scan(history, call, rows::of_round(round), &found);
    Ok(found)
}

/// Ends the round's history with a read of each row whose region answers. Returns the number of the others.
pub async fn read_what_serves(cluster: &Cluster, round: u32, history: &History) -> Result<usize> {
    let (table, call) = (cluster.table(TABLE).await, Call::begin(0));
    let read = async |row: String| match table.get(get(&row)).await {
        Ok(found) => {
            history.record(call, &row, rows::state(&row, &found.cells)?.into());
            Ok(0)
        }
        Err(error) if error.is_retryable() => Ok(1),
        Err(error) => Err(error).with_context(|| format!("the last read of row {row} failed")),
    };
    join_all(rows::of_round(round).map(read)).await.into_iter().sum()
}
