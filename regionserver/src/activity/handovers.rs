//! Tells a server that a scan of which it served a page has gone on here. It would else log that scan as abandoned.

use crate::addresses::Addresses;
use futures::future::join_all;
use parking_lot::Mutex;
use rangebase_proto::cluster::region_activity_client::RegionActivityClient;
use rangebase_proto::cluster::{TakenScan, TakenScans};
use std::collections::BTreeMap;
use std::time::Duration;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

/// A notice that finds no room, or is lost, costs at most a second line in the slow log.
const MOST_WAITING: usize = 4096;
const TIMEOUT: Duration = Duration::from_secs(1);
/// Notices gather for so long after each round.
const PAUSE: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Handovers {
    /// Each with the id of the server that is to hear it.
    waiting: Mutex<Vec<(u64, TakenScan)>>,
    has_news: Notify,
}

impl Handovers {
    pub fn add(&self, server_id: u64, scan: TakenScan) {
        let mut waiting = self.waiting.lock();
        if waiting.len() < MOST_WAITING {
            waiting.push((server_id, scan));
            self.has_news.notify_one();
        }
    }

    pub async fn send(&self, addresses: &Addresses) -> ! {
        loop {
            self.has_news.notified().await;
            let mut by_server = BTreeMap::<u64, TakenScans>::new();
            for (server_id, scan) in std::mem::take(&mut *self.waiting.lock()) {
                by_server.entry(server_id).or_default().scans.push(scan);
            }
            let tell = async |(server_id, scans): (u64, TakenScans)| {
                let mut server = RegionActivityClient::new(addresses.connect(server_id).ok()?);
                timeout(TIMEOUT, server.take_over(scans)).await.ok()?.ok()
            };
            join_all(by_server.into_iter().map(tell)).await;
            sleep(PAUSE).await;
        }
    }
}
