//! What the threads and tasks of a running region server share.

use crate::Config;
use crate::addresses::Addresses;
use crate::apply::Applier;
use crate::data::Serving;
use crate::directory::{Directory, View};
use crate::disk::Disk;
use crate::driver::{Command, Driver, Question};
use crate::folder::Layout;
use crate::region::ReceiptMemory;
use crate::repair::SharedDamage;
use crate::snapshot::Shipping;
use crate::wire::command::Task;
use parking_lot::Mutex;
use rangebase_proto::{Code, Error, Result, ServerCounters};
use rangebase_replication::{FeatureLevel, Handle, Identity, wall_clock_ms};
use rangebase_storage::{SsTable, Store};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use tokio::sync::{Notify, RwLock, Semaphore, oneshot, watch};

pub struct Node {
    pub config: Config,
    pub identity: Identity,
    /// A leader proposes only what this allows. No outcome of apply depends on it: replicas hear of a rise at
    /// different times.
    pub level: FeatureLevel,
    pub layout: Layout,
    pub store: Store,
    pub disk: Disk,
    pub driver: Handle<Command>,
    pub directory: Directory,
    pub addresses: Addresses,
    pub serving: Serving,
    pub shipping: Shipping,
    pub receipt_memory: Arc<ReceiptMemory>,
    pub checksum_threads: Semaphore,
    /// Read while a column family is wanted that no replica names yet; written while unwanted ones are dropped.
    pub families: Arc<RwLock<()>>,
    /// The master should hear from this server now.
    pub news: Notify,
    /// There may be leftovers or families to remove.
    pub garbage: Notify,
    /// A master of this server's own cluster has answered since it started.
    pub is_enrolled: AtomicBool,
    pub clock_is_sound: AtomicBool,
    pub elections: AtomicU64,
    /// A replica or a file has been found damaged.
    pub damage_found: Notify,
    /// The store's bad files, each with the cause.
    pub bad_files: Mutex<Vec<(SsTable, Error)>>,
    pub shared_damage: Mutex<SharedDamage>,
    /// The table of which even sound replicas may be about to be given up. They vouch for no other server's.
    pub giving_up: Mutex<Option<u64>>,
    /// The first failure of what all replicas share. Nothing is served after it.
    pub fault: watch::Sender<Option<Error>>,
    started_ms: i64,
}

/// The services are routed before the server has an id, and with it a node.
#[derive(Clone, Default)]
pub struct Slot(Arc<OnceLock<Arc<Node>>>);

impl Slot {
    pub fn fill(&self, node: &Arc<Node>) {
        self.0.get_or_init(|| node.clone());
    }

    pub fn get(&self) -> Result<&Arc<Node>> {
        self.0.get().ok_or_else(|| Error::unavailable("the region server is starting, or its data is damaged"))
    }
}

/// The store and the log fail with these codes, and no refusal has one.
pub fn is_fault(error: &Error) -> bool {
    matches!(error.code(), Code::Corruption | Code::Internal | Code::DiskFull)
}

pub fn stopping() -> Error {
    Error::unavailable("the region server is stopping")
}

impl Node {
    pub fn new(
        config: Config,
        identity: Identity,
        level: FeatureLevel,
        store: Store,
        disk: Disk,
        driver: Handle<Command>,
    ) -> Self {
        Self {
            layout: Layout(config.data_dir.clone()),
            directory: Directory::default(),
            addresses: Addresses::new(config.dialer.clone()),
            serving: Serving::new(&config),
            shipping: Shipping::default(),
            receipt_memory: ReceiptMemory::new(config.memory().receipts as usize),
            checksum_threads: Semaphore::new(crate::checksum::THREADS),
            families: Arc::default(),
            news: Notify::new(),
            garbage: Notify::new(),
            damage_found: Notify::new(),
            bad_files: Mutex::default(),
            shared_damage: Mutex::default(),
            giving_up: Mutex::default(),
            is_enrolled: false.into(),
            clock_is_sound: true.into(),
            elections: 0.into(),
            fault: watch::Sender::default(),
            started_ms: wall_clock_ms(),
            config,
            identity,
            level,
            store,
            disk,
            driver,
        }
    }

    pub fn id(&self) -> u64 {
        self.identity.node_id
    }

    pub fn check_cluster(&self, cluster_id: u64) -> Result<()> {
        if cluster_id == self.identity.cluster_id {
            return Ok(());
        }
        Err(Error::precondition("this address now belongs to another cluster"))
    }

    /// Runs `question` on the driver's thread, between two rounds. It must not block. The answer comes once what it
    /// has changed is stored.
    pub async fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&mut Driver) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.ask_about(|_| Vec::new(), question).await
    }

    /// As [`Self::ask`], at a moment when none of these `regions` is being applied.
    pub async fn ask_about<T: Send + 'static>(
        &self,
        regions: impl Fn(&Driver) -> Vec<u64> + Send + 'static,
        question: impl FnOnce(&mut Driver) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        let run = move |driver: &mut Driver| match question(driver) {
            Err(error) if is_fault(&error) => Err(error),
            answer => {
                driver.once_stored(move || drop(reply.send(answer)));
                Ok(())
            }
        };
        self.driver.send(Command::Ask(Question::needing(regions, Box::new(run))));
        answer.await.map_err(|_| stopping())?
    }

    /// Runs `look` on a thread of apply, between two of the region's entries, if `check` passes on the driver first.
    pub async fn between_entries<T: Send + 'static>(
        &self,
        region_id: u64,
        check: impl FnOnce(&Driver) -> Result<()> + Send + 'static,
        look: impl FnOnce(&mut Applier, &Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        let errand = Box::new(move |applier: &mut Applier, node: &Self| drop(reply.send(look(applier, node))));
        self.ask(move |driver| check(driver).and_then(|()| driver.send_errand(region_id, errand))).await?;
        answer.await.map_err(|_| Error::unavailable(format!("region {region_id} has stopped on this server")))?
    }

    /// Has the region's leader, which must be here, log the task that `plan` gives. Returns once it is applied.
    pub async fn log(
        &self,
        region_id: u64,
        plan: impl FnOnce(&mut Driver) -> Result<Task> + Send + 'static,
    ) -> Result<()> {
        let applied =
            self.ask(move |driver| plan(driver).and_then(|task| driver.propose_task(region_id, task))).await?;
        applied.await.map_err(|_| Error::unavailable(format!("region {region_id} lost its leader or its majority")))?
    }

    /// Runs work that blocks, off the async threads.
    pub async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let node = self.clone();
        tokio::task::spawn_blocking(move || work(&node)).await.map_err(|_| stopping())?
    }

    /// The same for work that computes for long, and so must not delay calls.
    pub async fn in_background<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.blocking(|node| rangebase_storage::priority::in_background(|| work(node))).await
    }

    pub fn fail(&self, error: Error) {
        self.fault.send_if_modified(|fault| fault.is_none() && fault.replace(error).is_none());
        self.directory.withdraw_all();
        self.driver.send(Command::Stop);
    }

    /// The time by which a read judges expiry.
    pub fn now(&self, view: &View) -> i64 {
        let region_time = view.live.time_ms.load(SeqCst);
        if self.clock_is_sound.load(Relaxed) { region_time.max(wall_clock_ms()) } else { region_time }
    }

    pub fn counters(&self) -> ServerCounters {
        ServerCounters {
            requests: self.serving.requests.load(Relaxed),
            elections: self.elections.load(Relaxed),
            snapshot_bytes_received: self.shipping.bytes_received.load(Relaxed),
            data_blocks_read: self.store.data_blocks_read(),
            disk_free_bytes: self.disk.free_bytes(),
            disk_reserve_bytes: self.disk.reserve_bytes(),
            disk_full: self.disk.is_full(),
            started_ms: self.started_ms,
        }
    }
}
