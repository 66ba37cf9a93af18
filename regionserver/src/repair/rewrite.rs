//! Gets rid of a bad file, or of a replica's unreadable cells.
//!
//! One file holds rows of several regions, and cannot be deleted in part. So each sound replica among them is exported
//! as for a snapshot, and installed again once the file is gone. It votes meanwhile, and another replica leads.

use crate::driver::{Driver, DriverHandle, Halt, KeptReplica, Rewrite};
use crate::node::Node;
use rangebase_proto::{Error, Result, text};
use rangebase_storage::StoreSnapshot;
use rangebase_system::{Fault, failpoint, files};
use std::fs;
use std::sync::Arc;
use tempfile::TempDir;

struct Exported {
    kept: KeptReplica,
    files: TempDir,
}

pub(super) async fn run(node: &Arc<Node>, driver: &DriverHandle, rewrite: &Rewrite) -> Result<()> {
    let kept = take_step(driver, rewrite, Driver::halt_for_rewrite).await?;
    let ids: Vec<u64> = kept.iter().map(|kept| kept.view.region.id).collect();
    let (plan, file) = (rewrite.clone(), rewrite.bad_file.as_ref().map(|file| &file.name));
    tracing::debug!(table_id = rewrite.table_id, file, regions = ?ids, "writing replicas anew");
    let done = match node.blocking(move |node| export_all(node, &plan, kept, &node.store.snapshot()?)).await.flatten() {
        Ok(exported) => replace(node, driver, rewrite, exported).await,
        Err(error) => Err(error),
    };
    driver.run(move |driver| ids.into_iter().try_for_each(|id| driver.resume(id, &Halt::Rewrite))).await?;
    done
}

async fn take_step<T: Send + 'static>(
    driver: &DriverHandle,
    rewrite: &Rewrite,
    step: impl FnOnce(&mut Driver, &Rewrite) -> Result<T> + Send + 'static,
) -> Result<T> {
    let (covering, plan) = (rewrite.clone(), rewrite.clone());
    driver.ask_about(move |driver| driver.regions_of_rewrite(&covering), move |driver| step(driver, &plan)).await
}

fn export_all(
    node: &Node,
    rewrite: &Rewrite,
    kept: Vec<KeptReplica>,
    snapshot: &StoreSnapshot,
) -> Result<Vec<Exported>> {
    if kept.iter().any(|kept| kept.may_lose_rows) {
        keep_originals(node, rewrite)?;
    }
    let exported = kept.into_iter().map(|kept| export(node, kept, snapshot)).collect();
    files::sync(&node.disk.layout.transit())?;
    exported
}

fn export(node: &Node, kept: KeptReplica, snapshot: &StoreSnapshot) -> Result<Exported> {
    let (view, files) = (&kept.view, node.disk.layout.new_transit_folder()?);
    if kept.may_lose_rows {
        for rows in view.table.export_readable(snapshot, view.range(), files.path())? {
            let (from, until) = (text::excerpt(&rows.start), text::excerpt(&rows.end));
            tracing::warn!(table = view.table.schema().name, from, until, "unreadable rows are given up");
        }
    } else {
        let exported = view.table.export(snapshot, view.range(), files.path());
        exported.map_err(Error::from).inspect_err(|error| view.note_failure(error))?;
    }
    files::sync(files.path())?;
    Ok(Exported { kept, files })
}

/// Links the table's files elsewhere before rows are given up, for an expert who may get more out of them.
fn keep_originals(node: &Node, rewrite: &Rewrite) -> Result<()> {
    let folder = node.disk.layout.given_up();
    fs::create_dir_all(&folder).map_err(|error| Fault::of_file(&folder, error))?;
    let files = node.store.sstables()?.into_iter();
    for file in files.filter(|file| file.table_id == rewrite.table_id && file.rows().overlaps(&rewrite.rows)) {
        if let Err(error) = fs::hard_link(node.disk.layout.cells().join(&file.name), folder.join(&file.name)) {
            tracing::warn!(file = file.name, %error, "a damaged file could not be kept");
        }
    }
    Ok(())
}

async fn replace(
    node: &Arc<Node>,
    driver: &DriverHandle,
    rewrite: &Rewrite,
    mut exported: Vec<Exported>,
) -> Result<()> {
    // No other install begins, and no family is dropped, while the file's family may be missing.
    let families = node.families.clone().write_owned().await;
    // From here on a restart may need the files.
    exported.iter_mut().for_each(|one| one.files.disable_cleanup(true));
    let name = |one: &Exported| one.files.path().file_name().unwrap_or_default().to_string_lossy().into_owned();
    let folders: Vec<_> = exported.iter().map(|one| (one.kept.view.region.id, name(one))).collect();
    let begun = take_step(driver, rewrite, move |driver, plan| Ok(driver.begin_rewrite(plan, &folders))).await?;
    if begun.is_ok() {
        // After a fault or a stop, the next start finishes the job from the files.
        install_all(node, driver, rewrite, &exported, families).await?;
    }
    exported.iter_mut().for_each(|one| one.files.disable_cleanup(false));
    begun
}

/// A fault in here stops the server, as the replicas are neither whole nor given up until it ends.
async fn install_all(
    node: &Arc<Node>,
    driver: &DriverHandle,
    rewrite: &Rewrite,
    exported: &[Exported],
    families: impl Send,
) -> Result<()> {
    let fail = |fault| node.fail(fault);
    node.blocking(|node| node.store.sync_wal()).await?.map_err(fail)?;
    failpoint::visit("rewrite_intent_stored").await;
    let (file, views) = (rewrite.bad_file.clone(), exported.iter().map(|one| one.kept.view.table.clone()));
    let old_tables: Vec<_> = views.collect();
    let discard = move |node: &Node| {
        file.iter().try_for_each(|file| node.store.discard(file))?;
        let reopen =
            |old: &rangebase_storage::Table| node.store.table((**old.schema()).clone(), old.retention().clone());
        old_tables.iter().map(reopen).collect::<Result<Vec<_>, Fault>>()
    };
    let tables = node.blocking(discard).await?.map_err(fail)?;
    failpoint::visit("rewrite_file_discarded").await;
    take_step(driver, rewrite, Driver::reopen_tables).await?;
    drop(families);
    for (one, table) in exported.iter().zip(tables) {
        let (id, range, files) = (one.kept.view.region.id, one.kept.view.range().clone(), one.files.path().to_owned());
        let installed = node.blocking(move |_| table.replace_range(&range, Some(&files))).await?;
        driver.ask(move |driver| driver.end_install(id, installed, false)).await?;
    }
    node.blocking(|node| node.store.sync_wal()).await?.map_err(fail)
}
