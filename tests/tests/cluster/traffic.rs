//! Writers and a scanner that run in the background and remember what was acknowledged.

use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{RngCore, SeedableRng};
use rangebase_client::{Scan, Table};
use rangebase_tests::wait_until;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

const WRITERS: usize = 8;
/// Keeps the machine free for the servers' own work.
const WRITE_PAUSE: Duration = Duration::from_millis(10);
const SCAN_PAUSE: Duration = Duration::from_millis(200);

/// The rows that the table must hold.
#[derive(Clone)]
pub struct Ledger {
    value_bytes: usize,
    next: Arc<AtomicU32>,
    acknowledged: Arc<Mutex<BTreeSet<String>>>,
}

impl Ledger {
    pub fn new(value_bytes: usize) -> Self {
        Self { value_bytes, next: Arc::default(), acknowledged: Arc::default() }
    }

    /// Writes `rows` small rows, and returns their ledger.
    pub async fn fill(table: &Table, rows: usize) -> Self {
        let ledger = Self::new(100);
        futures::future::try_join_all((0..rows).map(|_| ledger.write(table))).await.unwrap();
        ledger
    }

    /// Writes one more row. The keys are hexadecimal and spread evenly.
    pub async fn write(&self, table: &Table) -> rangebase_client::Result<()> {
        let key = format!("{:08x}", self.next.fetch_add(1, SeqCst).wrapping_mul(0x9e37_79b1));
        table.put(&key, "f", "q", self.value(&key)).await?;
        self.acknowledged.lock().insert(key);
        Ok(())
    }

    pub fn rows(&self) -> usize {
        self.acknowledged.lock().len()
    }

    pub async fn wait_for_more(&self, rows: usize) {
        let wanted = self.rows() + rows;
        wait_until("more acknowledged writes", async || self.rows() >= wanted).await;
    }

    /// Scans the table: in order, no row twice, every value right, and no acknowledged row missing.
    pub async fn verify(&self, table: &Table) {
        let mut missing = self.acknowledged.lock().clone();
        let (mut rows, mut previous) = (table.scan(Scan::all().page_bytes(64 << 10)), String::new());
        while let Some(row) = rows.try_next().await.unwrap() {
            let key = String::from_utf8(row.key().to_vec()).unwrap();
            assert!(key > previous, "the scan gave {key} after {previous}");
            assert!(row.value("f", "q") == Some(&self.value(&key)), "row {key} has a wrong value");
            missing.remove(&key);
            previous = key;
        }
        assert!(missing.is_empty(), "the scan missed {} rows, such as {:?}", missing.len(), missing.first());
    }

    /// Noise, so that compression does not hide it on disk.
    fn value(&self, key: &str) -> Vec<u8> {
        let mut value = vec![0; self.value_bytes];
        StdRng::seed_from_u64(u64::from_str_radix(key, 16).unwrap()).fill_bytes(&mut value);
        value
    }
}

/// Any failed call fails the test, at [`Traffic::stop`].
pub struct Traffic {
    tasks: JoinSet<()>,
    stop: CancellationToken,
}

impl Traffic {
    pub fn start(table: &Table, ledger: &Ledger) -> Self {
        let mut traffic = Self { tasks: JoinSet::new(), stop: CancellationToken::new() };
        for task in 0..=WRITERS {
            let (table, ledger, stop) = (table.clone(), ledger.clone(), traffic.stop.clone());
            traffic.tasks.spawn(async move {
                while !stop.is_cancelled() {
                    if task < WRITERS {
                        ledger.write(&table).await.unwrap();
                        tokio::time::sleep(WRITE_PAUSE).await;
                    } else {
                        ledger.verify(&table).await;
                        tokio::time::sleep(SCAN_PAUSE).await;
                    }
                }
            });
        }
        traffic
    }

    pub async fn stop(self) {
        self.stop.cancel();
        self.tasks.join_all().await;
    }
}
