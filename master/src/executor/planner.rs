//! Runs the scheduler when something has changed, on a copy of its input that is updated region by region.
//!
//! A plan weighs every region, so it runs outside the master's locks and is followed by a pause in proportion
//! to its cost.

use super::step;
use crate::leader::LeaderState;
use crate::observed::{REGIONS_PER_BATCH, Urgency};
use crate::scheduler::{self, PlanInput, RegionView, ServerView};
use crate::view::ClusterView;
use bytes::Bytes;
use rangebase_system::threads::spawn_blocking;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::task::yield_now;
use tokio::time::sleep;

const MIN_PLAN_INTERVAL: Duration = Duration::from_millis(50);
/// How long changes of low urgency wait after a plan, for each region: 3 s for 100,000.
const LOW_URGENCY_DELAY: Duration = Duration::from_micros(30);
/// Free disk space that has changed by less than this share of the room above the reserve waits this long.
const NOTABLE_ROOM_DIVISOR: u64 = 32;
const DISK_DRIFT_DELAY: Duration = Duration::from_secs(30);

/// A region's table and start, by which the scheduler wants it ordered.
type SortKey = (u64, Bytes);

/// The new views of regions, by id. `None` for a region that is gone.
type Updates = HashMap<u64, Option<(SortKey, RegionView)>>;

/// When time alone next changes each region's view.
#[derive(Default)]
struct Timers {
    by_region: HashMap<u64, Instant>,
    by_time: BTreeSet<(Instant, u64)>,
}

/// The last plan's input. The planner's task owns it, and moves it to the blocking pool for each plan.
#[derive(Default)]
struct InputCache {
    cluster: PlanInput,
    /// The sort key of each of the cluster's regions.
    keys: Vec<SortKey>,
    indexes: HashMap<u64, usize>,
}

pub async fn run(master: &Arc<LeaderState>) {
    master.once_informed(|_| ()).await;
    let (mut cache, mut timers, mut wakeups) = (InputCache::default(), Timers::default(), master.wakeups());
    // A large cluster is searched for moves one part in each round, so a change may need many rounds.
    let (mut planned_at, mut rounds_left) = (Instant::now(), 0_usize);
    loop {
        let since_plan = planned_at.elapsed();
        let urgency = master.with_stats(|view| {
            let servers = urgency_of_servers(&cache.cluster, &view.servers_input(), since_plan);
            let timers = if timers.is_due(view.now) { Urgency::Low } else { Urgency::None };
            if view.is_informed() { view.observed.urgency.max(servers).max(timers) } else { Urgency::None }
        });
        let urgency = urgency.await;
        let has_waited = since_plan >= LOW_URGENCY_DELAY * cache.keys.len() as u32;
        if urgency == Urgency::High || has_waited && (urgency == Urgency::Low || rounds_left > 0) {
            let started = Instant::now();
            if let Some((servers, updates)) = gather(master, &mut timers, &mut cache).await {
                let planning = spawn_blocking(move || {
                    cache.update(servers, updates);
                    (scheduler::plan(&cache.cluster), cache)
                });
                // This fails only if the scheduler has panicked, or the process is ending.
                let (plan, seen) = planning.await.unwrap_or_else(|_| {
                    master.view(|view| view.observed.touch_all(view.catalog));
                    Default::default()
                });
                cache = seen;
                rounds_left = match urgency {
                    Urgency::None => rounds_left.saturating_sub(1).min(plan.further_rounds),
                    Urgency::Low | Urgency::High => plan.further_rounds,
                };
                plan.steps.into_iter().for_each(|step| step::start(master, step));
                metrics::histogram!("rangebase_master_plan_seconds").record(started.elapsed());
            }
            planned_at = Instant::now();
            sleep(4 * started.elapsed()).await;
        }
        sleep(MIN_PLAN_INTERVAL).await;
        wakeups.changed().await;
    }
}

/// The servers, and the views of the touched regions. They are taken in batches, the last of which leaves no
/// region touched, so together they show one instant. `None` if this master has stalled meanwhile.
async fn gather(master: &LeaderState, timers: &mut Timers, cache: &mut InputCache) -> Option<(PlanInput, Updates)> {
    let mut updates = Updates::new();
    loop {
        let look = master.with_stats(|view| {
            for _ in 0..REGIONS_PER_BATCH {
                let Some(id) = view.observed.unplanned.pop_first().or_else(|| timers.pop_due(view.now)) else {
                    // The urgency stays until there has been a plan.
                    let servers = view.is_informed().then(|| view.servers_input());
                    view.observed.urgency = if servers.is_some() { Urgency::None } else { Urgency::High };
                    return Some(servers);
                };
                updates.insert(id, view_with_timer(view, id, timers));
            }
            None
        });
        match look.await {
            Some(Some(servers)) => return Some((servers, updates)),
            Some(None) => {
                cache.update_regions(updates);
                return None;
            }
            None => yield_now().await,
        }
    }
}

fn view_with_timer(view: &ClusterView, id: u64, timers: &mut Timers) -> Option<(SortKey, RegionView)> {
    let found = view.catalog.region(id);
    timers.set(id, found.and_then(|(_, mapped)| view.view_expires_at(mapped.region())));
    let (table, mapped) = found?;
    Some(((table.schema.id, mapped.region().range().start.clone()), view.view_of(table, mapped)))
}

fn urgency_of_servers(planned: &PlanInput, now: &PlanInput, since_plan: Duration) -> Urgency {
    let switches = |cluster: &PlanInput| (cluster.paused, cluster.splits_off, cluster.merges_off);
    if switches(planned) != switches(now) || !planned.servers.keys().eq(now.servers.keys()) {
        return Urgency::High;
    }
    let of_server = |(old, new): (&ServerView, &ServerView)| match (old.disk, new.disk) {
        _ if old == new => Urgency::None,
        (Some(was), Some(is)) if *old == (ServerView { disk: old.disk, ..*new }) => {
            let room = was.free_bytes.abs_diff(was.reserve_bytes);
            let is_notable = was.reserve_bytes != is.reserve_bytes
                || was.free_bytes.abs_diff(is.free_bytes) > room / NOTABLE_ROOM_DIVISOR;
            if is_notable || since_plan >= DISK_DRIFT_DELAY { Urgency::Low } else { Urgency::None }
        }
        _ => Urgency::High,
    };
    planned.servers.values().zip(now.servers.values()).map(of_server).max().unwrap_or_default()
}

impl Timers {
    fn set(&mut self, id: u64, at: Option<Instant>) {
        if let Some(old) = self.by_region.remove(&id) {
            self.by_time.remove(&(old, id));
        }
        if let Some(at) = at {
            self.by_region.insert(id, at);
            self.by_time.insert((at, id));
        }
    }

    fn is_due(&self, now: Instant) -> bool {
        self.by_time.first().is_some_and(|(at, _)| *at <= now)
    }

    fn pop_due(&mut self, now: Instant) -> Option<u64> {
        let &(_, id) = self.by_time.first().filter(|_| self.is_due(now))?;
        self.set(id, None);
        Some(id)
    }
}

impl InputCache {
    fn update(&mut self, servers: PlanInput, updates: Updates) {
        self.update_regions(updates);
        let (regions, round) = (std::mem::take(&mut self.cluster.regions), self.cluster.round + 1);
        self.cluster = PlanInput { regions, round, ..servers };
    }

    fn update_regions(&mut self, updates: Updates) {
        let (mut added, mut is_reshaped) = (Vec::new(), false);
        for (id, update) in updates {
            match (self.indexes.get(&id), update) {
                (Some(&index), Some((key, view))) if self.keys[index] == key => {
                    self.cluster.regions[index] = view;
                }
                (_, update) => {
                    is_reshaped |= self.indexes.remove(&id).is_some() || update.is_some();
                    added.extend(update);
                }
            }
        }
        if is_reshaped {
            let known = self.keys.drain(..).zip(self.cluster.regions.drain(..));
            let mut all: Vec<_> = known.filter(|(_, view)| self.indexes.contains_key(&view.id)).chain(added).collect();
            all.sort_by(|left, right| left.0.cmp(&right.0));
            (self.keys, self.cluster.regions) = all.into_iter().unzip();
            self.indexes.extend(self.cluster.regions.iter().enumerate().map(|(index, view)| (view.id, index)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scheduler::{DiskView, ServerHealth};

    #[test]
    fn the_view_stays_in_key_order_through_splits_and_merges() {
        let at = |id, table, start: &'static str, bytes| {
            (id, Some(((table, start.into()), RegionView { id, bytes, ..RegionView::default() })))
        };
        let mut view = InputCache::default();
        view.update_regions([at(1, 9, "", 0), at(2, 9, "m", 0), at(3, 4, "", 0)].into());
        view.update_regions([at(4, 9, "g", 0), (2, None), (77, None), at(1, 9, "", 5)].into());
        view.update_regions([at(4, 9, "g", 6)].into());
        let seen: Vec<_> = view.cluster.regions.iter().map(|region| (region.id, region.bytes)).collect();
        assert_eq!(seen, [(3, 0), (1, 5), (4, 6)]);
    }

    #[test]
    fn a_servers_health_calls_for_a_plan_at_once_and_a_drift_of_its_disk_late() {
        let cluster = |health, free_bytes| {
            let disk = Some(DiskView { free_bytes, reserve_bytes: 1000 });
            PlanInput {
                servers: [(1, ServerView { health, disk, ..Default::default() })].into(),
                ..PlanInput::default()
            }
        };
        let urgency = |now, since_plan| urgency_of_servers(&cluster(ServerHealth::Live, 4200), &now, since_plan);
        assert_eq!(urgency(cluster(ServerHealth::Live, 4200), DISK_DRIFT_DELAY), Urgency::None);
        assert_eq!(urgency(cluster(ServerHealth::Live, 4150), Duration::ZERO), Urgency::None);
        assert_eq!(urgency(cluster(ServerHealth::Live, 4150), DISK_DRIFT_DELAY), Urgency::Low);
        assert_eq!(urgency(cluster(ServerHealth::Live, 4000), Duration::ZERO), Urgency::Low);
        assert_eq!(urgency(cluster(ServerHealth::Dead, 4200), Duration::ZERO), Urgency::High);
    }
}
