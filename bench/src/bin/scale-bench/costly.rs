//! Small requests that ask a server for a great deal of work or memory. A refusal is as good an outcome as an answer.

use crate::scattered;
use futures::future::join_all;
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use rand::{Rng, RngCore, SeedableRng, rngs::SmallRng};
use rangebase_client::{
    Bytes, Comparator, Comparison, Condition, Filter, Get, Mutation, Result, Schema, Splits, Table,
};
use rangebase_proto::data_client::DataClient;
use rangebase_proto::{self as wire, Request, RequestBatch, request};
use rangebase_tests::Cluster;
use std::collections::BTreeMap;
use std::time::Duration;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

const MIB: usize = 1 << 20;
/// Each kind of row has a region of its own, so that no kind of request waits behind another.
const LARGE: &str = "large";
const TEXT: &str = "text";
const UNREAD: &str = "unread";
const WIDE: &str = "wide";

/// It never matches, and no automaton of a sane size can tell.
const PATTERN: &str = "[a-f].{5000}[x-z]";
const LARGE_ROWS: usize = 32;
const GETS: usize = 16;
const SILENT_CLIENTS: usize = 10;
const CELLS_PER_MUTATION: u64 = 1000;
/// Timestamps in the wide row.
const OLD: i64 = 1;
const NEW: i64 = 2;
/// How long a caller waits for a get, or leaves its replies unread.
const PATIENCE: Duration = Duration::from_secs(2);
/// Before a request comes again, so that quick refusals do not make this program the load.
const PAUSE: Duration = Duration::from_millis(100);

pub struct Costly<'a> {
    cluster: &'a Cluster,
    table: Table,
    table_id: u64,
    cells: u64,
    /// How often each kind of request has ended in each way.
    outcomes: Mutex<BTreeMap<&'static str, BTreeMap<String, u64>>>,
}

impl<'a> Costly<'a> {
    pub const TABLE: &'static str = "costly";

    pub async fn prepare(cluster: &'a Cluster, cells: u64) -> Self {
        let (schema, splits) = (Schema::new(Self::TABLE).family("f"), Splits::at([TEXT, UNREAD, WIDE]));
        let table = cluster.client().create_table_with_splits(schema, splits).await.unwrap();
        let mut random = SmallRng::seed_from_u64(1);
        let text: Vec<u8> = (0..MIB).map(|_| random.random_range(b'a'..b'x')).collect();
        let mut noise = vec![0; 10 * MIB];
        random.fill_bytes(&mut noise);
        let noise = Bytes::from(noise);
        table.put(TEXT, "f", "q", text).await.unwrap();
        table.put(UNREAD, "f", "q", noise.clone()).await.unwrap();
        for row in 0..LARGE_ROWS {
            table.put(format!("{LARGE}{row}"), "f", "q", noise.slice(..4 * MIB)).await.unwrap();
        }
        let table_id = cluster.table(Self::TABLE).await.schema().id;
        let costly = Self { cluster, table, table_id, cells, outcomes: Mutex::default() };
        costly.fill(cells / 3, cells, NEW).await;
        costly
    }

    /// Writes the cells that the delete removes.
    pub async fn refill(&self) {
        self.fill(0, self.cells / 3, OLD).await;
    }

    async fn fill(&self, start: u64, end: u64, timestamp: i64) {
        let write = async |first: u64| {
            let names = (first..end.min(first + CELLS_PER_MUTATION)).map(scattered);
            let put = |row: Mutation, name| row.put_at("f", name, timestamp, name);
            self.table.mutate(names.fold(Mutation::new(WIDE), put)).await.unwrap();
        };
        stream::iter((start..end).step_by(CELLS_PER_MUTATION as usize)).for_each_concurrent(4, write).await;
    }

    /// Sends all kinds side by side, each again and again. It ends once the last request has.
    pub async fn repeat_until(&self, ended: &CancellationToken) {
        // A new client's connections run on the caller's runtime.
        let table = self.cluster.client().table(Self::TABLE).await.unwrap();
        let filter = Filter::value(Comparison::equal(Comparator::regex(PATTERN)));
        let (impatient, patient) = (table.with_timeout(PATIENCE), table.with_timeout(Duration::from_secs(300)));
        let put = async || {
            let put = Mutation::new(TEXT).put("f", "other", "value").when(Condition::filter(filter.clone()));
            self.note("puts with a costly condition", [table.mutate(put).await]);
        };
        let get = async || {
            let gets = (0..GETS).map(|_| impatient.get(Get::new(TEXT).filter(filter.clone())));
            self.note("gets with a costly filter", join_all(gets).await);
        };
        let delete = async || {
            self.note("deletes in a wide row", [patient.mutate(Mutation::new(WIDE).delete_row_up_to(OLD)).await]);
        };
        let append = async || {
            let appends =
                (0..LARGE_ROWS).map(async |row| table.append(format!("{LARGE}{row}"), "f", "q", "!").await.map(drop));
            self.note("appends to large cells", join_all(appends).await);
        };
        let leave_unread = async || {
            let leader = self.cluster.leader_of(Self::TABLE, UNREAD).await.address();
            join_all((0..SILENT_CLIENTS).map(|_| self.ask_and_read_nothing(&leader))).await;
        };
        tokio::join!(
            repeat(ended, put),
            repeat(ended, get),
            repeat(ended, delete),
            repeat(ended, append),
            repeat(ended, leave_unread)
        );
    }

    async fn ask_and_read_nothing(&self, address: &str) {
        let get = request::Kind::Get(wire::Get { row: UNREAD.into(), ..Default::default() });
        let request = |id| Request { id, table_id: self.table_id, kind: Some(get.clone()) };
        let batch = RequestBatch { requests: (1..=GETS as u64).map(request).collect(), ..Default::default() };
        let mut data = DataClient::new(self.cluster.dialer().dial(address).unwrap());
        let replies = data.pipe(stream::iter([batch]).chain(stream::pending())).await;
        sleep(PATIENCE).await;
        self.count(
            "streams with unread replies",
            replies.map_or_else(|status| format!("{:?}", status.code()), |_| "opened".into()),
        );
    }

    fn note<T>(&self, kind: &'static str, results: impl IntoIterator<Item = Result<T>>) {
        for result in results {
            self.count(kind, result.map_or_else(|error| format!("{:?}", error.kind()), |_| "done".into()));
        }
    }

    fn count(&self, kind: &'static str, outcome: String) {
        *self.outcomes.lock().entry(kind).or_default().entry(outcome).or_default() += 1;
    }

    pub fn print_outcomes(&self) {
        for (kind, outcomes) in &*self.outcomes.lock() {
            let outcomes: Vec<_> = outcomes.iter().map(|(outcome, count)| format!("{count} {outcome}")).collect();
            println!("{kind}: {}", outcomes.join(", "));
        }
    }
}

async fn repeat(ended: &CancellationToken, send: impl AsyncFn()) {
    while !ended.is_cancelled() {
        send().await;
        sleep(PAUSE).await;
    }
}
