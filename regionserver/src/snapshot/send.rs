//! The sender's side: offer, export the range as SSTables, and stream them.
//!
//! The sender need not lead. If the other replicas of a region passed its split by a snapshot, they lack the right
//! half, and that has no leader until they get it.

use super::export::{Part, export};
use crate::addresses::within;
use crate::apply::Applier;
use crate::driver::Driver;
use crate::node::Node;
use crate::wire::answer::Verdict;
use crate::wire::piece::Kind;
use crate::wire::region_peer_client::RegionPeerClient;
use crate::wire::{Piece, Receipts};
use bytes::BytesMut;
use rangebase_proto::{Error, Result};
use rangebase_replication::Member;
use std::io;
use std::sync::Arc;
use std::time::Duration;
use tokio::io::AsyncReadExt;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_stream::wrappers::ReceiverStream;
use xxhash_rust::xxh3::Xxh3;

const OFFER_PATIENCE: Duration = Duration::from_secs(5);
/// For the receiver to take a piece, and to install them all. One whose disk hangs must not keep a shipping place.
const PIECE_PATIENCE: Duration = Duration::from_secs(30);
const INSTALL_PATIENCE: Duration = Duration::from_secs(120);
const PIECE_BYTES: usize = 256 << 10;

/// Tells the group how it ended, whatever happens.
pub async fn send(node: Arc<Node>, region_id: u64, to: Member) {
    let (verdict, index) = ship(&node, region_id, to).await.unwrap_or_else(|error| {
        tracing::debug!(region = region_id, server = to.node, %error, "a snapshot was not delivered");
        (Verdict::Busy, 0)
    });
    let report = move |driver: &mut Driver| {
        let reached = matches!(verdict, Verdict::Accepted | Verdict::NotNeeded).then_some(index);
        driver.host.snapshot_ended(region_id, to.id, reached);
        if let Some(replica) = driver.replicas.get_mut(&region_id).filter(|_| verdict == Verdict::Destroyed)
            && !replica.lost.contains(&to.id)
        {
            replica.lost.push(to.id);
        }
        Ok(())
    };
    let _ = node.ask(report).await;
}

/// The answer, and the log index that it is about.
async fn ship(node: &Arc<Node>, region_id: u64, to: Member) -> Result<(Verdict, u64)> {
    let cluster_id = node.identity.cluster_id;
    let mut peer = RegionPeerClient::new(node.addresses.connect(to.node)?);
    let offer = node.ask(move |driver| Ok(driver.replica(region_id)?.summary.manifest(cluster_id, to.id))).await?;
    let offered_index = offer.progress.index;
    match within(OFFER_PATIENCE, peer.offer(offer)).await?.verdict() {
        Verdict::Accepted => {}
        verdict => return Ok((verdict, offered_index)),
    }

    let _place = node.shipping.places.acquire().await;
    let is_sound = move |driver: &Driver| driver.replica(region_id)?.require_sound().map(drop);
    let capture = move |applier: &mut Applier, node: &Node| {
        let (view, machine) = (applier.view(node)?, &mut applier.machine);
        if !machine.damage.deferred.is_empty() {
            return Err(Error::unavailable(format!("this replica of region {region_id} is damaged")));
        }
        let receipts = Receipts { chunks: machine.receipts.encode_all()? };
        Ok((machine.manifest(cluster_id, to.id), receipts, view, node.store.snapshot()))
    };
    let (manifest, receipts, view, snapshot) = node.between_entries(region_id, is_sound, capture).await?;
    let folder = Arc::new(node.blocking(|node| node.layout.new_transit_folder()).await?);
    let ((finished, parts), target, index) = (mpsc::unbounded_channel(), folder.clone(), manifest.progress.index);
    let exporting = node.in_background(move |node| export(node, &view, &snapshot, target.path(), finished));

    let (sender, pieces) = mpsc::channel(2);
    let mut feed = Feed { node, sender, hash: Xxh3::new() };
    let feeding = async move {
        let unsent = |error| Error::unavailable(format!("cannot send the files: {error}"));
        feed.put(Kind::Manifest(manifest)).await.map_err(unsent)?;
        feed.put(Kind::Receipts(receipts)).await.map_err(unsent)?;
        // The hash tells the receiver that it has the whole region, so it waits for the export to succeed.
        match tokio::join!(exporting, feed.put_files(parts)) {
            (_, Err(error)) => Err(unsent(error)),
            (_, Ok(false)) => Ok(false),
            (Err(error), Ok(true)) => Err(error),
            (Ok(()), Ok(true)) => feed.put(Kind::Hash(feed.hash.digest())).await.map_err(unsent),
        }
    };
    let giving_up = async {
        if let Err(error) = feeding.await {
            return error;
        }
        sleep(INSTALL_PATIENCE).await;
        Error::unavailable("the receiver does not answer")
    };
    tokio::select! {
        answer = peer.deliver(ReceiverStream::new(pieces)) => Ok((answer?.into_inner().verdict(), index)),
        error = giving_up => Err(error),
    }
}

struct Feed<'a> {
    node: &'a Node,
    sender: mpsc::Sender<Piece>,
    hash: Xxh3,
}

impl Feed<'_> {
    /// False once the receiver has answered.
    async fn put(&mut self, kind: Kind) -> io::Result<bool> {
        Ok(timeout(PIECE_PATIENCE, self.sender.send(Piece { kind: Some(kind) })).await?.is_ok())
    }

    /// False once the receiver has answered.
    async fn put_files(&mut self, mut parts: mpsc::UnboundedReceiver<Part>) -> io::Result<bool> {
        while let Some(part) = parts.recv().await {
            let name = part.path.file_name().unwrap_or_default().to_string_lossy().into_owned();
            self.hash.update(name.as_bytes());
            self.put(Kind::FileName(name)).await?;
            let mut file = tokio::fs::File::open(&part.path).await?;
            loop {
                let mut bytes = BytesMut::with_capacity(PIECE_BYTES);
                if file.read_buf(&mut bytes).await? == 0 {
                    break;
                }
                self.hash.update(&bytes);
                sleep_until(self.book_departure(bytes.len())).await;
                if !self.put(Kind::FileBytes(bytes.freeze())).await? {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    fn book_departure(&self, bytes: usize) -> Instant {
        let mut next = self.node.shipping.next_departure.lock();
        let departure = (*next).max(Instant::now());
        *next = departure + Duration::from_secs_f64(bytes as f64 / self.node.config.tuning.move_bytes_per_sec as f64);
        departure
    }
}
