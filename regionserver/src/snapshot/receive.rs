//! The receiver's side: store the files durably, record the intent, and replace the range.

use crate::disk::RoomToCopy;
use crate::driver::Driver;
use crate::node::{Node, is_fault, stopping};
use crate::region::{Machine, Receipts};
use crate::wire::answer::Verdict;
use crate::wire::piece::Kind;
use crate::wire::{Manifest, Piece};
use crate::{failpoints, folder, peer};
use bytes::Bytes;
use rangebase_proto::{Error, Result};
use rangebase_replication::file_error;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use tempfile::TempDir;
use tokio::fs::File;
use tokio::io::AsyncWriteExt;
use tonic::Streaming;
use xxhash_rust::xxh3::Xxh3;

/// How long a sender may be silent.
const PATIENCE: Duration = Duration::from_secs(60);

fn malformed() -> Error {
    Error::invalid("the snapshot is incomplete or garbled")
}

async fn next(pieces: &mut Streaming<Piece>) -> Result<Kind> {
    let piece = tokio::time::timeout(PATIENCE, pieces.message()).await.map_err(|_| malformed())??;
    piece.and_then(|piece| piece.kind).ok_or_else(malformed)
}

pub async fn receive(node: &Arc<Node>, mut pieces: Streaming<Piece>) -> Result<Verdict> {
    let (Kind::Manifest(manifest), Kind::Receipts(receipts)) = (next(&mut pieces).await?, next(&mut pieces).await?)
    else {
        return Err(malformed());
    };
    node.check_cluster(manifest.cluster_id)?;
    peer::check_addressee(&manifest, node.id())?;
    let files = node.blocking(|node| node.layout.new_transit_folder()).await?;
    let room = store_files(node, &mut pieces, files.path()).await?;
    failpoints::visit("snapshot_received").await;
    install(node, manifest, receipts.chunks, Some((files, room)), false).await
}

async fn store_files(node: &Arc<Node>, pieces: &mut Streaming<Piece>, folder: &Path) -> Result<RoomToCopy> {
    let failed = |error| file_error(folder, error);
    let is_plain = |name: &str| {
        name.strip_suffix(".sst").is_some_and(|stem| stem.bytes().all(|byte| b"-0123456789".contains(&byte)))
    };
    let (mut hash, mut file, mut stored_bytes) = (Xxh3::new(), None::<File>, 0);
    loop {
        let piece = next(pieces).await?;
        if let Some(mut whole) = file.take_if(|_| !matches!(piece, Kind::FileBytes(_))) {
            whole.flush().await.map_err(failed)?;
            whole.sync_all().await.map_err(failed)?;
        }
        match (piece, &mut file) {
            (Kind::FileName(name), _) if is_plain(&name) => {
                hash.update(name.as_bytes());
                file = Some(File::create_new(folder.join(name)).await.map_err(failed)?);
            }
            (Kind::FileBytes(bytes), Some(file)) => {
                node.disk.refusal().map_or(Ok(()), Err)?;
                hash.update(&bytes);
                file.write_all(&bytes).await.map_err(failed)?;
                stored_bytes += bytes.len() as u64;
                node.shipping.bytes_received.fetch_add(bytes.len() as u64, Relaxed);
            }
            (Kind::Hash(sent), _) if sent == hash.digest() => break,
            _ => return Err(malformed()),
        }
    }
    // Installing copies the files, and cannot be given up once it has begun.
    let room = node.disk.take_room_to_copy(stored_bytes)?;
    let folder = folder.to_owned();
    node.blocking(move |node| folder::sync(&folder).and_then(|()| folder::sync(&node.layout.transit()))).await?;
    Ok(room)
}

/// Without files, the replica starts empty. It goes on to its end even if the caller leaves.
pub async fn install(
    node: &Arc<Node>,
    manifest: Manifest,
    receipts: Vec<Bytes>,
    files: Option<(TempDir, RoomToCopy)>,
    preferred: bool,
) -> Result<Verdict> {
    let node = node.clone();
    let task = tokio::spawn(async move {
        let (files, room) = files.unzip();
        // From here on a restart may need the files, so a failure leaves them for it.
        let files = files.map(TempDir::keep);
        let name = files.as_deref().and_then(Path::file_name).unwrap_or_default().to_string_lossy().into_owned();
        let verdict = replace(&node, manifest, receipts, name, preferred).await.inspect_err(|error| {
            if is_fault(error) {
                node.fail(error.clone());
            }
        })?;
        drop(room);
        if let Some(files) = files {
            node.blocking(|node| node.store.barrier()).await?;
            tokio::fs::remove_dir_all(&files).await.map_err(|error| file_error(&files, error))?;
        }
        Ok(verdict)
    });
    task.await.map_err(|_| stopping())?
}

async fn replace(
    node: &Arc<Node>,
    manifest: Manifest,
    receipts: Vec<Bytes>,
    installing: String,
    preferred: bool,
) -> Result<Verdict> {
    let Manifest { replica_id, state, progress, .. } = manifest.clone();
    let (id, range, files) = (state.region.id, state.region.range().clone(), node.layout.files(&installing));
    let decode =
        move |node: &Node| Receipts::received(&node.store, id, progress.receipts, receipts).map_err(|_| malformed());
    let receipts = node.blocking(decode).await?;
    let families = node.families.read().await;
    let (schema, retention) = (state.schema.clone(), state.retention.clone());
    let table = node.blocking(|node| node.store.table(schema, retention)).await?;
    let mut machine = Machine::new(replica_id, state, table.clone(), progress, receipts);
    machine.installing = Some(installing);
    let offered = manifest.clone();
    let displaced = move |driver: &Driver| driver.judge(&offered).unwrap_or_default();
    let verdict = node.ask_about(displaced, move |driver| Ok(driver.begin_install(&manifest, machine))).await?;
    drop(families);
    if verdict == Verdict::Accepted {
        failpoints::visit("snapshot_intent_stored").await;
        let installed = node.blocking(move |_| table.replace_range(&range, files.as_deref())).await;
        node.ask(move |driver| driver.end_install(id, installed, preferred)).await?;
    }
    Ok(verdict)
}
