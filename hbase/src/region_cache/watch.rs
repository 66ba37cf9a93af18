//! Keeps the served names in line with the master, at no cost to it while nothing changes.
//!
//! The gateway waits at the master for changes to routes. A change marks the names that it overlaps as stale, and
//! each of those is looked up again. While no master answers, all names stay.

use super::{LocatedRegion, RegionCache, ServedRegion};
use bytes::Bytes;
use rangebase_proto::listing::PAGE_REGIONS;
use rangebase_proto::{Code, LocateRequest, Result, RouteChanges};
use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use tokio::time::sleep;

const WATCH_TIMEOUT: Duration = Duration::from_secs(60);
/// Changes that come sooner after an answer travel together.
const WATCH_DELAY: Duration = Duration::from_millis(250);
const RETRY_BACKOFF: Duration = Duration::from_secs(1);
/// With more of a table's names marked than this, look-ups grow to span the other gateways' regions between them.
const FEW_NAMES: usize = 16;
const ROUTES_PER_NAME: usize = 16;
/// With a master that cannot be watched, names in use are checked this often, and others once in this many rounds.
const POLL_INTERVAL: Duration = Duration::from_secs(3);
const IDLE_ROUNDS: u64 = 100;

impl RegionCache {
    /// Drops the names of regions that have changed or moved. Never returns.
    pub async fn watch_regions(&self) {
        tokio::join!(self.watch_routes(), self.revalidate_marked());
    }

    async fn watch_routes(&self) {
        let mut version = None;
        for round in 1u64.. {
            while self.served.read().is_empty() {
                self.name_added.notified().await;
            }
            let pause = match self.admin.watch_routes(version, WATCH_TIMEOUT).await {
                Ok(Some(changes)) => {
                    version = changes.version;
                    self.mark_stale(|served| is_affected(served, &changes));
                    WATCH_DELAY
                }
                Ok(None) => {
                    self.mark_stale(|served| served.used.swap(false, Relaxed) || round.is_multiple_of(IDLE_ROUNDS));
                    POLL_INTERVAL
                }
                Err(_) => RETRY_BACKOFF,
            };
            sleep(pause).await;
        }
    }

    fn mark_stale(&self, may_be_stale: impl Fn(&ServedRegion) -> bool) {
        let names = self.served.read();
        self.invalidations.fetch_add(1, Relaxed);
        names.values().filter(|served| may_be_stale(served)).for_each(|served| served.maybe_stale.store(true, Relaxed));
        self.stale_marked.notify_one();
    }

    async fn revalidate_marked(&self) {
        loop {
            self.stale_marked.notified().await;
            // The marks go first, so that a change during the look-up leaves a new one.
            let mut tables = BTreeMap::<String, MarkedNames>::new();
            for (name, served) in
                self.served.read().iter().filter(|(_, served)| served.maybe_stale.swap(false, Relaxed))
            {
                let marked = tables.entry(served.table.name().to_owned()).or_default();
                marked.insert((served.range.start.clone(), name.clone()), served.clone());
            }
            let mut has_failed = false;
            for (table, mut marked) in tables {
                if self.revalidate_table(&table, &mut marked).await.is_err() {
                    // Other tables may fare better: this one may be in the making.
                    marked.values().for_each(|served| served.maybe_stale.store(true, Relaxed));
                    has_failed = true;
                }
            }
            if has_failed {
                sleep(RETRY_BACKOFF).await;
                self.stale_marked.notify_one();
            }
        }
    }

    async fn revalidate_table(&self, table: &str, marked: &mut MarkedNames) -> Result<()> {
        let routes = if marked.len() <= FEW_NAMES { marked.len() } else { marked.len() * ROUTES_PER_NAME };
        let limit = routes.min(PAGE_REGIONS as usize) as u32;
        while let Some(start) = marked.keys().next().map(|(start, _)| start.clone()) {
            self.revalidate_from(table, start, limit, marked).await?;
        }
        Ok(())
    }

    /// Revalidates the first marked name, which is at `start`, and those that the same look-up covers.
    async fn revalidate_from(&self, table: &str, start: Bytes, limit: u32, marked: &mut MarkedNames) -> Result<()> {
        let request = LocateRequest { table: table.to_owned(), key: start.clone(), before: false, limit };
        let answer = match self.admin.locate(request).await {
            Err(error) if error.code() == Code::TableNotFound => Default::default(),
            answer => answer?,
        };
        let (schema, regions) = LocatedRegion::all_in(answer);
        let is_covered =
            |key: &Bytes| *key == start || regions.last().is_none_or(|last| last.name.range.ends_after(key));
        let here =
            regions.iter().filter(|region| schema.hash.is_none() && self.host_of(&region.route) == self.own_address);
        let current: HashSet<&Bytes> = here.map(|region| &region.name.name).collect();
        while let Some(first) = marked.first_entry().filter(|first| is_covered(&first.key().0)) {
            let ((_, name), _) = first.remove_entry();
            if !current.contains(&name) {
                self.served.write().remove(&name);
            }
        }
        Ok(())
    }
}

/// A table's names, by start and name.
type MarkedNames = BTreeMap<(Bytes, Bytes), Arc<ServedRegion>>;

fn is_affected(served: &ServedRegion, changes: &RouteChanges) -> bool {
    let mut ranges = changes.ranges.iter().filter(|changed| changed.table_id == served.table_id);
    changes.unknown || ranges.any(|changed| changed.range.as_ref().is_none_or(|range| range.overlaps(&served.range)))
}
