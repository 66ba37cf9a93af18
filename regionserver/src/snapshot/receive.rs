//! The receiver's side: store the files durably, record the intent, and replace the range.

use crate::driver::{Driver, DriverHandle};
use crate::node::{Node, stopping};
use crate::region::{RegionStateMachine, RetryCache};
use crate::wire::snapshot_answer::Verdict;
use crate::wire::snapshot_chunk::Kind;
use crate::wire::{SnapshotChunk, SnapshotHeader};
use bytes::Bytes;
use rangebase_proto::{Error, Result};
use rangebase_system::memory::Reservation;
use rangebase_system::{Fault, failpoint, files};
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use tempfile::TempDir;
use tonic::Streaming;
use xxhash_rust::xxh3::Xxh3;

/// How long a sender may be silent.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(60);

fn malformed() -> Error {
    Error::invalid("the snapshot is incomplete or garbled")
}

async fn next(chunks: &mut Streaming<SnapshotChunk>) -> Result<Kind> {
    let chunk = tokio::time::timeout(SILENCE_TIMEOUT, chunks.message()).await.map_err(|_| malformed())??;
    chunk.and_then(|chunk| chunk.kind).ok_or_else(malformed)
}

pub async fn receive(node: &Arc<Node>, driver: &DriverHandle, mut chunks: Streaming<SnapshotChunk>) -> Result<Verdict> {
    let (Kind::Header(header), Kind::RetryChunks(retry_cache)) = (next(&mut chunks).await?, next(&mut chunks).await?)
    else {
        return Err(malformed());
    };
    node.check_cluster(header.cluster_id)?;
    check_addressee(&header, node.id())?;
    let files = node.blocking(|node| node.disk.layout.new_transit_folder()).await??;
    let room = store_files(node, &mut chunks, files.path()).await?;
    failpoint::visit("snapshot_received").await;
    install(node, driver, header, retry_cache.chunks, Some((files, room)), false).await
}

/// A server that was wiped has the address of its earlier self, and must not take that one's replicas.
pub fn check_addressee(header: &SnapshotHeader, server_id: u64) -> Result<()> {
    match header.state.region.replica_on(server_id) {
        Some(replica) if replica.id == header.replica_id => Ok(()),
        _ => Err(Error::precondition("the replica belongs to another server, or has been removed")),
    }
}

async fn store_files(node: &Arc<Node>, chunks: &mut Streaming<SnapshotChunk>, folder: &Path) -> Result<Reservation> {
    let failed = |error| Fault::of_file(folder, error);
    let is_plain = |name: &str| {
        name.strip_suffix(".sst").is_some_and(|stem| stem.bytes().all(|byte| b"-0123456789".contains(&byte)))
    };
    let (mut hash, mut file, mut stored_bytes) = (Xxh3::new(), None::<Arc<File>>, 0);
    loop {
        let chunk = next(chunks).await?;
        if let Some(whole) = file.take_if(|_| !matches!(chunk, Kind::FileBytes(_))) {
            node.blocking(move |_| whole.sync_all()).await?.map_err(failed)?;
        }
        match (chunk, &mut file) {
            (Kind::FileName(name), _) if is_plain(&name) => {
                hash.update(name.as_bytes());
                let path = folder.join(name);
                file = Some(node.blocking(|_| File::create_new(path)).await?.map_err(failed)?.into());
            }
            (Kind::FileBytes(bytes), Some(file)) => {
                node.disk.refusal().map_or(Ok(()), Err)?;
                hash.update(&bytes);
                let (mut file, length) = (file.clone(), bytes.len() as u64);
                node.blocking(move |_| file.write_all(&bytes)).await?.map_err(failed)?;
                stored_bytes += length;
                node.counters.snapshot_bytes_received.fetch_add(length, Relaxed);
            }
            (Kind::Hash(sent), _) if sent == hash.digest() => break,
            _ => return Err(malformed()),
        }
    }
    // Installing copies the files, and cannot be given up once it has begun.
    let room = node.disk.take_room_to_copy(stored_bytes)?;
    let folder = folder.to_owned();
    node.blocking(move |node| files::sync(&folder).and_then(|()| files::sync(&node.disk.layout.transit()))).await??;
    Ok(room)
}

/// Makes a replica of a snapshot or, without files, an empty one. It goes on to its end even if the caller leaves.
pub async fn install(
    node: &Arc<Node>,
    driver: &DriverHandle,
    header: SnapshotHeader,
    retry_cache: Vec<Bytes>,
    files: Option<(TempDir, Reservation)>,
    preferred: bool,
) -> Result<Verdict> {
    let (node, driver) = (node.clone(), driver.clone());
    let task = tokio::spawn(async move {
        let (files, room) = files.unzip();
        // From here on a restart may need the files, so a failure leaves them for it.
        let files = files.map(TempDir::keep);
        let name = files.as_deref().and_then(Path::file_name).unwrap_or_default().to_string_lossy().into_owned();
        let verdict = replace(&node, &driver, header, retry_cache, name, preferred).await?;
        drop(room);
        if let Some(files) = files {
            node.blocking(|node| node.store.sync_wal()).await??;
            node.blocking(move |_| fs::remove_dir_all(&files).map_err(|error| Fault::of_file(&files, error))).await??;
        }
        Ok(verdict)
    });
    task.await.map_err(|_| stopping())?
}

async fn replace(
    node: &Arc<Node>,
    driver: &DriverHandle,
    header: SnapshotHeader,
    retry_cache: Vec<Bytes>,
    installing: String,
    preferred: bool,
) -> Result<Verdict> {
    let SnapshotHeader { replica_id, state, applied, .. } = header.clone();
    let (id, range, files) = (state.region.id, state.region.range().clone(), node.disk.layout.files(&installing));
    let decode = move |node: &Node| {
        RetryCache::received(&node.store, id, applied.retry_clock, retry_cache).map_err(|_| malformed())
    };
    let retry_cache = node.blocking(decode).await??;
    let families = node.families.read().await;
    let (schema, retention) = (state.schema.clone(), state.retention.clone());
    let table = node.blocking(|node| node.store.table(schema, retention)).await?.map_err(|fault| node.fail(fault))?;
    let mut machine = RegionStateMachine::new(replica_id, state, table.clone(), applied, retry_cache);
    machine.installing = Some(installing);
    let offered = header.clone();
    let displaced = move |driver: &Driver| driver.check_snapshot(&offered).unwrap_or_default();
    let verdict = driver.ask_about(displaced, move |driver| Ok(driver.begin_install(&header, machine))).await?;
    drop(families);
    if verdict == Verdict::Accepted {
        failpoint::visit("snapshot_intent_stored").await;
        let is_snapshot = files.is_some();
        let installed = node.blocking(move |_| table.replace_range(&range, files.as_deref())).await?;
        if is_snapshot && installed.is_ok() {
            tracing::info!(region = id, replica = replica_id, index = applied.index, "snapshot installed");
        }
        driver.ask(move |driver| driver.end_install(id, installed, preferred)).await?;
    }
    Ok(verdict)
}
