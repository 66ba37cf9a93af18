//! The threads of apply, and the queues between them.

use super::fetch::{self, Fetcher, Parked};
use super::turn::TurnLimits;
use super::{Applier, Entry};
use crate::MemoryShares;
use crate::calls::Delivery;
use metrics::Histogram;
use parking_lot::Mutex;
use rangebase_proto::level;
use rangebase_replication::{FeatureLevel, LogReader};
use rangebase_storage::priority::Priority;
use rangebase_storage::{Batch, Store};
use rangebase_system::fault::Result;
use rangebase_system::memory::ByteBudget;
use rangebase_system::simulation::{self, Wait};
use rangebase_system::threads::{self, Condvar, Thread};
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A thread of the quick lane takes regions until they have so many bytes of entries, and leaves the rest to others.
const TAKE_BYTES: usize = 64 << 10;
const BATCH_BYTES: std::ops::RangeInclusive<usize> = 1 << 20..=8 << 20;

struct Queue<T> {
    /// `None` once it is closed.
    items: Mutex<Option<VecDeque<T>>>,
    filled: Condvar,
}

impl<T> Queue<T> {
    fn new() -> Self {
        Self { items: Some(VecDeque::new()).into(), filled: Condvar::default() }
    }

    fn push(&self, new: impl IntoIterator<Item = T>) {
        self.items.lock().iter_mut().zip([new]).for_each(|(items, new)| items.extend(new));
        self.filled.notify_one();
    }

    /// Waits for an item, and takes more while the one before `leaves_room`. `None` once it is closed.
    async fn take(&self, mut leaves_room: impl FnMut(&T) -> bool) -> Option<Vec<T>> {
        let look = |items: &mut Option<VecDeque<T>>| {
            let Some(items) = items else { return Some(None) };
            let count = items.iter().position(|item| !leaves_room(item)).map_or(items.len(), |last| last + 1);
            if count < items.len() {
                self.filled.notify_one();
            }
            (count > 0).then(|| Some(items.drain(..count).collect()))
        };
        self.filled.wait_for(&self.items, look).await
    }

    fn close(&self) {
        let _items = self.items.lock().take();
        self.filled.notify_all();
    }
}

/// The driver owns it, and none of its methods blocks. Dropping it waits for the turns that have begun, light ones too.
pub struct Pool {
    shared: Arc<Shared>,
    threads: Vec<Thread>,
    /// Each [`LightLane`] has a clone.
    lent: Arc<()>,
}

/// Takes appliers whose turns have ended, or the fault that has stopped the pool, on a thread of that lane.
type Callback = Box<dyn Fn(Result<Vec<Box<Applier>>>, Lane) + Send + Sync>;

struct Shared {
    store: Store,
    level: FeatureLevel,
    report: Callback,
    runtime: tokio::runtime::Handle,
    retry_caches: Arc<ByteBudget>,
    log: LogReader,
    quick: Queue<Box<Applier>>,
    slow: Queue<Box<Applier>>,
    cold: Queue<Arc<Parked>>,
    /// Has an item while a write-back of the store is due and has not begun.
    write_backs: Queue<()>,
    fetcher: Fetcher,
    batch_bytes: usize,
    /// In the batches that are being committed.
    committing: ByteBudget,
    /// By [`Lane`].
    seconds: [Histogram; 3],
}

#[derive(Clone, Copy, PartialEq)]
pub enum Lane {
    /// On the thread of Tokio that has found the entries committed.
    Light,
    Quick,
    Slow,
}

/// Lets a thread make light turns after it has let go of the driver.
pub struct LightLane {
    shared: Arc<Shared>,
    /// As the later field it is dropped last.
    _lent: Arc<()>,
}

impl LightLane {
    /// For appliers that [look light](Applier::look_light). Those that turn out not to be go to the pool.
    pub fn run(&self, appliers: Vec<Box<Applier>>) {
        simulation::reached("light turn");
        self.shared.run_batches(appliers, Lane::Light);
    }
}

impl Pool {
    /// Needs a Tokio runtime.
    pub fn start(store: Store, level: FeatureLevel, log: LogReader, shares: MemoryShares, report: Callback) -> Self {
        let (cores, memory) = (threads::cores(), shares.apply as usize);
        // Each thread may hold a batch, so a server with little memory does not use all of a large machine's cores.
        let threads = cores.min(memory / 2 / BATCH_BYTES.start()).max(2);
        let slow_threads = (threads / 2).max(2);
        let batch_bytes = (memory / 2 / (threads + slow_threads)).clamp(*BATCH_BYTES.start(), *BATCH_BYTES.end());
        let (quick, slow, cold, fetcher) = (Queue::new(), Queue::new(), Queue::new(), Fetcher::new(memory / 4));
        let (retry_caches, committing) = (ByteBudget::new(shares.retry_cache as usize).into(), ByteBudget::default());
        let write_backs = Queue::new();
        let shared = Arc::new(Shared {
            store,
            level,
            report,
            runtime: tokio::runtime::Handle::current(),
            retry_caches,
            log,
            quick,
            slow,
            cold,
            write_backs,
            fetcher,
            batch_bytes,
            committing,
            seconds: ["light", "quick", "slow"]
                .map(|lane| metrics::histogram!("rangebase_apply_seconds", "lane" => lane)),
        });
        let quick = (0..threads).map(|_| threads::spawn("apply", shared.clone().work(Lane::Quick)));
        let slow = (0..slow_threads).map(|_| threads::spawn("apply-slow", shared.clone().work(Lane::Slow)));
        let fetching = (0..fetch::THREADS).map(|_| threads::spawn("apply-fetch", shared.clone().fetch()));
        let threads =
            quick.chain(slow).chain(fetching).chain([threads::spawn("write-back", shared.clone().write_back())]);
        let threads = threads.map(|thread| thread.expect("a thread can be started")).collect();
        Self { shared, threads, lent: Arc::default() }
    }

    pub fn batch_bytes(&self) -> usize {
        self.shared.committing.used()
    }

    pub fn retry_cache_bytes(&self) -> usize {
        self.shared.retry_caches.used()
    }

    /// Gives each a turn, after which it comes back through the callback.
    pub fn dispatch(&self, appliers: Vec<Box<Applier>>) {
        self.shared.quick.push(appliers);
    }

    pub fn light_lane(&self) -> LightLane {
        LightLane { shared: self.shared.clone(), _lent: self.lent.clone() }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.shared.quick.close();
        self.shared.slow.close();
        self.shared.cold.close();
        self.shared.write_backs.close();
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
        while Arc::get_mut(&mut self.lent).is_none() {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

impl Shared {
    async fn work(self: Arc<Self>, lane: Lane) {
        let queue = if lane == Lane::Quick { &self.quick } else { &self.slow };
        if lane == Lane::Slow {
            Priority::Background.adopt();
        }
        loop {
            let mut bytes = 0;
            let mut leaves_room = |applier: &Applier| {
                bytes += applier.entries.iter().map(|entry| entry.payload_bytes).sum::<usize>();
                lane == Lane::Quick && bytes < TAKE_BYTES
            };
            let Some(appliers) = queue.take(|applier| leaves_room(applier)).await else { return };
            simulation::wait(if lane == Lane::Quick { Wait::Core } else { Wait::Disk }).await;
            if !self.run_batches(appliers, lane) {
                return;
            }
        }
    }

    /// Returns false after a fault that stops the pool.
    fn run_batches(&self, appliers: Vec<Box<Applier>>, lane: Lane) -> bool {
        let mut appliers = appliers.into_iter();
        while appliers.len() > 0 {
            if let Err(fault) = self.run_batch(&mut appliers, lane) {
                (self.report)(Err(fault), lane);
                return false;
            }
        }
        if self.store.is_write_back_due() {
            self.write_backs.push([()]);
        }
        true
    }

    async fn write_back(self: Arc<Self>) {
        while self.write_backs.take(|()| true).await.is_some() {
            simulation::wait(Wait::Core).await;
            // Requests that came during the last one may be out of date.
            if self.store.is_write_back_due()
                && let Err(fault) = self.store.write_back()
            {
                return (self.report)(Err(fault), Lane::Slow);
            }
        }
    }

    async fn fetch(self: Arc<Self>) {
        while let Some(parked) = self.cold.take(|_| false).await.and_then(|mut taken| taken.pop()) {
            simulation::wait(Wait::Disk).await;
            if self.fetcher.advance(&parked) {
                self.cold.push([parked]);
            } else if let Some(applier) = self.fetcher.unpark(parked) {
                self.quick.push([applier]);
            }
        }
    }

    fn send_to_slow_lane(&self, mut applier: Box<Applier>) {
        applier.entries.iter_mut().for_each(Entry::unload);
        self.slow.push([applier]);
    }

    /// Gives turns to as many of `waiting` as fill one batch. Damage to one replica's cells goes into its report; a
    /// fault returned from here is one of the whole store, or of the log.
    fn run_batch(&self, waiting: &mut impl Iterator<Item = Box<Applier>>, lane: Lane) -> Result<()> {
        let (store, is_light, started) = (&self.store, lane == Lane::Light, Instant::now());
        let may_step = !is_light && self.level.in_force() >= level::BOUNDED_APPLY;
        let limits = TurnLimits { batch_bytes: self.batch_bytes, may_step, is_light };
        let (mut batch, mut members, mut filled) = (limits.open(store), Vec::new(), Ok(()));
        while filled.is_ok()
            && batch.bytes() < limits.batch_bytes / 4
            && let Some(applier) = waiting.next()
        {
            let Some(mut applier) = self.prepare(applier, lane)? else { continue };
            filled = match applier.machine.unfinished {
                Some(_) => applier.step(&mut batch),
                // Damage too is left for a thread that may read the disk.
                None if is_light && !applier.take_if_light(&mut batch).unwrap_or(false) => {
                    self.quick.push([applier]);
                    continue;
                }
                None if is_light => applier.fill(store, &mut batch, limits),
                None => match self.read_ahead(&mut applier, &mut batch, limits) {
                    Ok(cold) if !cold.is_empty() => {
                        self.cold.push(self.fetcher.park(applier, cold));
                        continue;
                    }
                    read => read.and_then(|_| applier.fill(store, &mut batch, limits)),
                },
            };
            members.push(applier);
        }
        if members.is_empty() {
            return Ok(());
        }
        let commit = |()| {
            members.iter().try_for_each(|applier| applier.publish_before_write(store))?;
            let bytes = batch.bytes();
            self.committing.add(bytes);
            let committed = if is_light { batch.commit_light() } else { batch.commit() };
            self.committing.release(bytes);
            committed
        };
        match filled.and_then(commit) {
            Ok(()) => {
                let mut answers = Vec::new();
                let published =
                    members.iter_mut().try_for_each(|applier| applier.publish_and_answer(store, &mut answers));
                self.deliver(answers, lane);
                published?;
            }
            Err(damage) if damage.is_corruption() => {
                members.iter_mut().try_for_each(|applier| applier.roll_back(store))?;
                if let [alone] = &mut members[..] {
                    alone.report.damage = Some(damage);
                } else {
                    // One of them cannot be read. Each goes on alone, so that only that one suffers.
                    members.drain(..).for_each(|applier| self.send_to_slow_lane(applier));
                }
            }
            Err(fault) => return Err(fault),
        }
        members.iter_mut().try_for_each(|applier| applier.trim(&self.retry_caches))?;
        self.seconds[lane as usize].record(started.elapsed());
        (self.report)(Ok(members), lane);
        Ok(())
    }

    /// The pool's answers go to Tokio together. Sent one by one, each would wake a thread, which would write it to its
    /// socket before the next came.
    fn deliver(&self, answers: Vec<Delivery>, lane: Lane) {
        if lane == Lane::Light || answers.len() <= 1 {
            answers.into_iter().for_each(Delivery::send);
        } else {
            self.runtime.spawn(async move { answers.into_iter().for_each(Delivery::send) });
        }
    }

    /// Runs the applier's captures and decodes its entries. `None` if it has gone to the slow lane or back to the
    /// driver.
    fn prepare(&self, mut applier: Box<Applier>, lane: Lane) -> Result<Option<Box<Applier>>> {
        if lane == Lane::Quick && applier.is_known_slow(Instant::now()) {
            self.send_to_slow_lane(applier);
            return Ok(None);
        }
        if applier.machine.unfinished.is_some() {
            return Ok(Some(applier));
        }
        if applier.has_side_work() && applier.machine.is_between_entries() {
            applier.run_side_work(&self.store, self.level.in_force())?;
        }
        if applier.entries.is_empty() {
            (self.report)(Ok(vec![applier]), lane);
            return Ok(None);
        }
        let replica_id = applier.machine.replica_id;
        applier.entries.iter_mut().try_for_each(|entry| entry.decode(&self.log, replica_id))?;
        if lane == Lane::Quick && applier.entries.iter().any(Entry::is_costly) {
            self.send_to_slow_lane(applier);
            return Ok(None);
        }
        Ok(Some(applier))
    }

    /// Returns the rows that the turn must wait for.
    fn read_ahead(
        &self,
        applier: &mut Applier,
        batch: &mut Batch<'_>,
        limits: TurnLimits,
    ) -> Result<Vec<rangebase_storage::ColdRow>> {
        // An applier that defers must meet each unreadable row by itself. Large cells are never cached, so would be
        // read twice.
        if applier.is_fetched || applier.defers() || applier.has_large_cells {
            return Ok(Vec::new());
        }
        let mut cold = applier.prefetch(batch, limits.batch_bytes / 2)?;
        // One read shows whether the disk is still quick. The turn makes the others as it goes.
        if !self.fetcher.is_disk_slow()
            && let Some(sample) = cold.pop()
        {
            self.fetcher.sample(&sample);
            if !self.fetcher.is_disk_slow() {
                cold.clear();
            }
        }
        Ok(cold)
    }
}
