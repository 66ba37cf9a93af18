//! What the threads and tasks of a running region server share, beneath the driver.

use crate::Config;
use crate::addresses::Addresses;
use crate::directory::{Directory, ReadView};
use crate::disk::Disk;
use bytes::Bytes;
use parking_lot::Mutex;
use rangebase_proto::{Code, Error, Position, Result, Write, write};
use rangebase_replication::{FeatureLevel, Identity};
use rangebase_storage::{SsTable, Store};
use rangebase_system::{Fault, threads, wall_clock_ms};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed, Ordering::SeqCst};
use tokio::sync::{Notify, RwLock, Semaphore, watch};

const CHECKSUMS_AT_ONCE: usize = 4;

/// The server's resources. Any thread may use it; calls on `store` and `disk` block, so async code makes them through
/// [`Self::blocking`]. It holds no replica: those are the driver's.
pub struct Node {
    pub config: Config,
    pub identity: Identity,
    /// A leader proposes only what this allows. No outcome of apply depends on it: replicas hear of a rise at
    /// different times.
    pub level: FeatureLevel,
    pub store: Store,
    pub disk: Disk,
    pub directory: Arc<Directory>,
    pub addresses: Addresses,
    /// Read while a column family is wanted that no replica names yet; written while unwanted ones are dropped.
    pub families: Arc<RwLock<()>>,
    pub damage: Mutex<FileDamage>,
    pub wake: Wakeups,
    pub counters: Counters,
    pub started_ms: i64,
    /// The wall clock agrees with the other servers'. The driver keeps this current.
    pub clock_is_sound: AtomicBool,
    /// Something was stored in the last few seconds. The driver keeps this current too.
    pub is_storing: watch::Sender<bool>,
    /// For the replicas that are hashed at once.
    pub checksum_places: Semaphore,
    fault: watch::Sender<Option<Fault>>,
}

/// The damage that belongs to no single replica. Repair finds it, and the driver reports it.
#[derive(Default)]
pub struct FileDamage {
    /// The store's bad files, each with the cause.
    pub bad_files: Vec<(SsTable, Fault)>,
    pub in_log: Option<Fault>,
    /// The table of which repair may be about to give up even sound replicas, for lack of disk space. No other server
    /// may rely on those meanwhile.
    pub giving_up: Option<u64>,
}

impl FileDamage {
    /// Damage in the files that all replicas share, the Raft log and the server's records. Only a rebuild mends it.
    pub fn shared(&self) -> Option<Fault> {
        let in_records = self.bad_files.iter().find(|(file, _)| file.table_id == 0);
        in_records.map(|(_, cause)| cause).or(self.in_log.as_ref()).cloned()
    }
}

/// Each has a periodic task run now.
#[derive(Default)]
pub struct Wakeups {
    pub heartbeat: Notify,
    pub garbage: Notify,
    pub repair: Notify,
    pub measure: Notify,
}

/// Since the start, for the master.
#[derive(Default)]
pub struct Counters {
    pub requests: AtomicU64,
    pub elections: AtomicU64,
    pub snapshot_bytes_received: AtomicU64,
}

pub fn stopping() -> Error {
    Error::unavailable("the region server is stopping")
}

/// For a periodic job, which is done again in its time. Regions that change or move make some failures routine.
pub fn log_failure<T>(job: &str, result: Result<T>) {
    if let Some(error) = result.err().filter(|error| !error.is_retryable()) {
        tracing::warn!(%error, "the server could not {job}");
    }
}

impl Node {
    pub fn new(config: Config, identity: Identity, level: FeatureLevel, store: Store, disk: Disk) -> Self {
        Self {
            addresses: Addresses::new(config.dialer.clone()),
            config,
            identity,
            level,
            store,
            disk,
            directory: Arc::default(),
            families: Arc::default(),
            damage: Mutex::default(),
            wake: Wakeups::default(),
            counters: Counters::default(),
            started_ms: wall_clock_ms(),
            clock_is_sound: true.into(),
            is_storing: watch::Sender::new(true),
            checksum_places: Semaphore::new(CHECKSUMS_AT_ONCE),
            fault: watch::Sender::default(),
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

    /// Runs work that blocks, off the async threads. The error is only that the server is stopping.
    pub async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> Result<T> {
        let node = self.clone();
        threads::spawn_blocking(move || work(&node)).await.map_err(|_| stopping())
    }

    /// The same for work that computes for long, and so must not delay calls.
    pub async fn in_background<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> Result<T> {
        self.blocking(|node| rangebase_storage::priority::in_background(|| Ok(work(node)))).await?
    }

    /// Stops the server, after a failure of what all its replicas share. Returns what to tell a caller.
    pub fn fail(&self, fault: Fault) -> Error {
        self.fault.send_if_modified(|first| first.is_none() && first.replace(fault.clone()).is_none());
        self.directory.withdraw_all();
        fault.into()
    }

    /// The first fault given to [`Self::fail`]. Nothing is served after it.
    pub fn fault(&self) -> Option<Fault> {
        self.fault.borrow().clone()
    }

    pub async fn failed(&self) {
        let _ = self.fault.subscribe().wait_for(Option::is_some).await;
    }

    /// The time by which a read judges expiry.
    pub fn now(&self, view: &ReadView) -> i64 {
        let region_time = view.shared.time_ms.load(SeqCst);
        if self.clock_is_sound.load(Relaxed) { region_time.max(wall_clock_ms()) } else { region_time }
    }

    /// The replica that holds the write's placement key, and that key.
    pub fn locate_write(&self, table_id: u64, write: &Write) -> Result<(Arc<ReadView>, Bytes)> {
        let found = match &write.kind {
            Some(write::Kind::Mutation(mutation)) => self.directory.find_row(table_id, &mutation.row),
            Some(write::Kind::DeleteRange(range)) => {
                self.directory.find(table_id, Position::At(&range.start)).map(|view| (view, range.start.clone()))
            }
            None => return Err(Error::invalid("the write is of no known kind")),
        };
        found.ok_or_else(|| self.wrong_server())
    }

    pub fn wrong_server(&self) -> Error {
        let stopped = self.fault().map(|fault| format!("the server has stopped serving: {fault}"));
        Error::new(Code::WrongServer, stopped.unwrap_or_else(|| "the server has no region for this key".to_owned()))
    }
}
