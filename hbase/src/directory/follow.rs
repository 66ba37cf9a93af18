//! Keeps the served names in line with the master, at no cost to it while nothing changes.
//!
//! The gateway waits at the master for changes to routes. These put the names with the same keys in doubt, and each of
//! those is looked up again. While no master answers, all names stay.

use super::{Directory, Located, Served};
use bytes::Bytes;
use rangebase_client::internal::proto::listing::PAGE_REGIONS;
use rangebase_client::internal::proto::{Code, LocateRequest, RegionLoad, Result, RouteChanges};
use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use tokio::time::sleep;

const WATCH_WAIT: Duration = Duration::from_secs(60);
/// Changes that come sooner after an answer travel together.
const WATCH_PAUSE: Duration = Duration::from_millis(250);
const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// With more of a table's names in doubt than this, look-ups grow to span the other gateways' regions between them.
const FEW_NAMES: usize = 16;
const ROUTES_PER_NAME: usize = 16;
/// With a master that cannot be watched, names in use are checked this often, and others once in this many rounds.
const POLL_INTERVAL: Duration = Duration::from_secs(3);
const IDLE_ROUNDS: u64 = 100;

impl Directory {
    /// Drops the names of regions that have changed or moved. It never returns.
    pub async fn follow_regions(&self) {
        tokio::join!(self.watch_routes(), self.settle_doubts());
    }

    async fn watch_routes(&self) {
        let mut version = None;
        for round in 1u64.. {
            while self.served.read().is_empty() {
                self.name_added.notified().await;
            }
            let pause = match self.admin.watch_routes(version, WATCH_WAIT).await {
                Ok(Some(changes)) => {
                    version = changes.version;
                    self.doubt(|served| is_affected(served, &changes));
                    WATCH_PAUSE
                }
                Ok(None) => {
                    self.doubt(|served| served.used.swap(false, Relaxed) || round.is_multiple_of(IDLE_ROUNDS));
                    POLL_INTERVAL
                }
                Err(_) => RETRY_PAUSE,
            };
            sleep(pause).await;
        }
    }

    fn doubt(&self, is_doubtful: impl Fn(&Served) -> bool) {
        let names = self.served.read();
        self.notices.fetch_add(1, Relaxed);
        names.values().filter(|served| is_doubtful(served)).for_each(|served| served.in_doubt.store(true, Relaxed));
        self.doubt_raised.notify_one();
    }

    async fn settle_doubts(&self) {
        loop {
            self.doubt_raised.notified().await;
            // The marks go first, so that a change during the look-up leaves a new one.
            let mut tables = BTreeMap::<String, Doubted>::new();
            for (name, served) in self.served.read().iter().filter(|(_, served)| served.in_doubt.swap(false, Relaxed)) {
                let doubted = tables.entry(served.table.name().to_owned()).or_default();
                doubted.insert((served.range.start.clone(), name.clone()), served.clone());
            }
            let mut has_failed = false;
            for (table, mut doubted) in tables {
                if self.settle_table(&table, &mut doubted).await.is_err() {
                    // Other tables may fare better: this one may be in the making.
                    doubted.values().for_each(|served| served.in_doubt.store(true, Relaxed));
                    has_failed = true;
                }
            }
            if has_failed {
                sleep(RETRY_PAUSE).await;
                self.doubt_raised.notify_one();
            }
        }
    }

    async fn settle_table(&self, table: &str, doubted: &mut Doubted) -> Result<()> {
        let routes = if doubted.len() <= FEW_NAMES { doubted.len() } else { doubted.len() * ROUTES_PER_NAME };
        let limit = routes.min(PAGE_REGIONS as usize) as u32;
        while let Some(start) = doubted.keys().next().map(|(start, _)| start.clone()) {
            self.settle_from(table, start, limit, doubted).await?;
        }
        Ok(())
    }

    /// Settles the first of the names, which is at `start`, and those that the same look-up covers.
    async fn settle_from(&self, table: &str, start: Bytes, limit: u32, doubted: &mut Doubted) -> Result<()> {
        let question = LocateRequest { table: table.to_owned(), key: start.clone(), before: false, limit };
        let answer = match self.admin.locate(question).await {
            Err(error) if error.code() == Code::TableNotFound => Default::default(),
            answer => answer?,
        };
        let schema = Arc::new(answer.schema.unwrap_or_default());
        let regions: Vec<Located> =
            answer.routes.into_iter().map(|route| Located::new(&schema, route, RegionLoad::default())).collect();
        let is_covered =
            |key: &Bytes| *key == start || regions.last().is_none_or(|last| last.name.range.ends_after(key));
        let here =
            regions.iter().filter(|region| schema.hash.is_none() && self.host_of(&region.route) == self.own_address);
        let current: HashSet<&Bytes> = here.map(|region| &region.name.name).collect();
        while let Some(first) = doubted.first_entry().filter(|first| is_covered(&first.key().0)) {
            let ((_, name), _) = first.remove_entry();
            if !current.contains(&name) {
                self.served.write().remove(&name);
            }
        }
        Ok(())
    }
}

/// A table's names, by start and name.
type Doubted = BTreeMap<(Bytes, Bytes), Arc<Served>>;

fn is_affected(served: &Served, changes: &RouteChanges) -> bool {
    let mut ranges = changes.ranges.iter().filter(|changed| changed.table_id == served.table_id);
    changes.unknown || ranges.any(|changed| changed.range.as_ref().is_none_or(|range| range.overlaps(&served.range)))
}
