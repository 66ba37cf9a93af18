//! The sender's side: offer, export the range as SSTables, and stream them.
//!
//! The sender need not lead. If the other replicas of a region passed its split by a snapshot, they lack the right
//! half, and that has no leader until they get it.

use super::export::{Part, export};
use crate::apply::Applier;
use crate::driver::{Driver, DriverHandle, SnapshotRequest};
use crate::node::Node;
use crate::wire::region_peer_client::RegionPeerClient;
use crate::wire::snapshot_answer::Verdict;
use crate::wire::snapshot_chunk::Kind;
use crate::wire::{RetryChunks, SnapshotChunk};
use parking_lot::Mutex;
use rangebase_proto::net::within;
use rangebase_proto::{Error, Result};
use rangebase_replication::Member;
use rangebase_system::memory::ByteBudget;
use rangebase_system::threads::spawn_blocking;
use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Semaphore, mpsc};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_stream::wrappers::ReceiverStream;
use xxhash_rust::xxh3::Xxh3;

const OFFER_TIMEOUT: Duration = Duration::from_secs(5);
/// For the receiver to take a chunk, and to install them all. One whose disk hangs must not keep one of the transfers'
/// places.
const CHUNK_TIMEOUT: Duration = Duration::from_secs(30);
const INSTALL_TIMEOUT: Duration = Duration::from_secs(120);
const CHUNK_BYTES: usize = 256 << 10;
/// Snapshots that a server makes or sends at once.
const TRANSFERS: usize = 4;
/// A transfer that keeps failing is tried several times a second, and logged this seldom.
const LOG_INTERVAL: Duration = Duration::from_secs(10);

/// Sends the snapshots that the driver asks for, each in a Tokio task.
pub struct SnapshotSender {
    node: Arc<Node>,
    driver: DriverHandle,
    transfers: Semaphore,
    /// All transfers share one rate: the next chunk may leave at this time.
    next_departure: Mutex<Instant>,
    export_space: Arc<ByteBudget>,
    /// When a transfer to each replica was last logged.
    logged_at: Mutex<HashMap<u64, Instant>>,
}

impl SnapshotSender {
    /// Ends with the driver.
    pub async fn run(node: Arc<Node>, driver: DriverHandle, mut requests: mpsc::UnboundedReceiver<SnapshotRequest>) {
        let (transfers, next_departure) = (Semaphore::new(TRANSFERS), Instant::now().into());
        let (export_space, logged_at) = Default::default();
        let sender = Arc::new(Self { node, driver, transfers, next_departure, export_space, logged_at });
        while let Some(request) = requests.recv().await {
            tokio::spawn(sender.clone().send(request));
        }
    }

    /// Tells the group how it ended, whatever happens.
    async fn send(self: Arc<Self>, SnapshotRequest { region_id, to, reason }: SnapshotRequest) {
        let (verdict, index) = self.transfer(region_id, to, reason).await.unwrap_or_else(|error| {
            tracing::debug!(region = region_id, server = to.node, %error, "a snapshot was not delivered");
            (Verdict::Busy, 0)
        });
        self.driver.tell(move |driver| {
            let reached = matches!(verdict, Verdict::Accepted | Verdict::NotNeeded).then_some(index);
            driver.host.snapshot_ended(region_id, to.id, reached);
            driver.rouse(region_id);
            if let Some(replica) = driver.replicas.get_mut(&region_id).filter(|_| verdict == Verdict::Destroyed)
                && !replica.lost.contains(&to.id)
            {
                replica.lost.push(to.id);
            }
        });
    }

    fn should_log(&self, replica_id: u64) -> bool {
        let (mut logged_at, now) = (self.logged_at.lock(), Instant::now());
        logged_at.retain(|_, at| now - *at < LOG_INTERVAL);
        *logged_at.entry(replica_id).or_insert(now) == now
    }

    /// The receiver's answer, and the log index that it is about.
    async fn transfer(&self, region_id: u64, to: Member, reason: &str) -> Result<(Verdict, u64)> {
        let (node, driver, cluster_id) = (&self.node, &self.driver, self.node.identity.cluster_id);
        let mut peer = RegionPeerClient::new(node.addresses.connect(to.node)?);
        let offer =
            driver.ask(move |driver| Ok(driver.replica(region_id)?.summary.snapshot_header(cluster_id, to.id))).await?;
        let offered_index = offer.applied.index;
        match within(OFFER_TIMEOUT, peer.offer(offer)).await?.verdict() {
            Verdict::Accepted => {}
            verdict => return Ok((verdict, offered_index)),
        }

        let _place = self.transfers.acquire().await;
        let is_sound = move |driver: &Driver| driver.replica(region_id)?.require_sound().map(drop);
        let (directory, store) = (node.directory.clone(), node.store.clone());
        let capture = move |applier: &mut Applier| {
            let (view, machine) = (applier.view(&directory)?, &mut applier.machine);
            if !machine.damage.deferred.is_empty() {
                return Err(Error::unavailable(format!("this replica of region {region_id} is damaged")));
            }
            let retry_cache = RetryChunks { chunks: machine.retry_cache.encode_all()? };
            Ok((machine.snapshot_header(cluster_id, to.id), retry_cache, view, store.snapshot()?))
        };
        let (header, retry_cache, view, snapshot) = driver.between_entries(region_id, is_sound, capture).await?;
        let folder = Arc::new(node.blocking(|node| node.disk.layout.new_transit_folder()).await??);
        let ((finished, parts), target, index) = (mpsc::unbounded_channel(), folder.clone(), header.applied.index);
        let (space, started, bytes) = (self.export_space.clone(), Instant::now(), header.applied.bytes);
        let (region, replica, should_log) = (region_id, to.id, self.should_log(to.id));
        if should_log {
            tracing::info!(region, replica, server = to.node, index, bytes, reason, "sending a snapshot");
        }
        let exporting = node.in_background(move |node| export(node, &space, &view, &snapshot, target.path(), finished));

        let (sender, chunks) = mpsc::channel(2);
        let mut feed = Feed { shared: self, sender, hash: Xxh3::new() };
        let feeding = async move {
            let unsent = |error| Error::unavailable(format!("cannot send the files: {error}"));
            feed.put(Kind::Header(header)).await.map_err(unsent)?;
            feed.put(Kind::RetryChunks(retry_cache)).await.map_err(unsent)?;
            // The hash tells the receiver that it has the whole region, so it waits for the export to succeed.
            match tokio::join!(exporting, feed.put_files(parts)) {
                (_, Err(error)) => Err(unsent(error)),
                (_, Ok(false)) => Ok(false),
                (exported, Ok(true)) => {
                    exported??;
                    feed.put(Kind::Hash(feed.hash.digest())).await.map_err(unsent)
                }
            }
        };
        let giving_up = async {
            if let Err(error) = feeding.await {
                return error;
            }
            sleep(INSTALL_TIMEOUT).await;
            Error::unavailable("the receiver does not answer")
        };
        let verdict = tokio::select! {
            answer = peer.deliver(ReceiverStream::new(chunks)) => answer.map_err(Error::from),
            error = giving_up => Err(error),
        }
        .map(|answer| answer.get_ref().verdict());
        if should_log || verdict == Ok(Verdict::Accepted) {
            let verdict = verdict.as_ref().map_err(|error| &error.message);
            tracing::info!(region, replica, ?verdict, took = ?started.elapsed(), "a snapshot transfer has ended");
        }
        Ok((verdict?, index))
    }
}

/// Blocks. It is empty at the end of the file.
fn read_chunk(file: &File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(CHUNK_BYTES);
    file.take(CHUNK_BYTES as u64).read_to_end(&mut bytes).map(|_| bytes)
}

struct Feed<'a> {
    shared: &'a SnapshotSender,
    sender: mpsc::Sender<SnapshotChunk>,
    hash: Xxh3,
}

impl Feed<'_> {
    /// False once the receiver has answered.
    async fn put(&mut self, kind: Kind) -> io::Result<bool> {
        Ok(timeout(CHUNK_TIMEOUT, self.sender.send(SnapshotChunk { kind: Some(kind) })).await?.is_ok())
    }

    /// False once the receiver has answered.
    async fn put_files(&mut self, mut parts: mpsc::UnboundedReceiver<Part>) -> io::Result<bool> {
        while let Some(part) = parts.recv().await {
            let name = part.path.file_name().unwrap_or_default().to_string_lossy().into_owned();
            self.hash.update(name.as_bytes());
            self.put(Kind::FileName(name)).await?;
            let path = part.path.clone();
            let file = Arc::new(spawn_blocking(|| File::open(path)).await??);
            loop {
                let file = file.clone();
                let bytes = spawn_blocking(move || read_chunk(&file)).await??;
                if bytes.is_empty() {
                    break;
                }
                self.hash.update(&bytes);
                sleep_until(self.next_send_time(bytes.len())).await;
                if !self.put(Kind::FileBytes(bytes.into())).await? {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    fn next_send_time(&self, bytes: usize) -> Instant {
        let mut next = self.shared.next_departure.lock();
        let departure = (*next).max(Instant::now());
        *next = departure
            + Duration::from_secs_f64(bytes as f64 / self.shared.node.config.tuning.move_bytes_per_sec as f64);
        departure
    }
}
