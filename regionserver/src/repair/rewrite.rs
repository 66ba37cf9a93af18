//! Gets rid of a bad file, or of a replica's unreadable cells.
//!
//! One file holds rows of several regions, and cannot be deleted in part. So each sound replica among them is exported
//! as for a snapshot, and installed again once the file is gone. It votes meanwhile, and another replica leads.

use crate::driver::{Driver, Halt, Kept, Rewrite};
use crate::node::{Node, is_fault};
use crate::{failpoints, folder};
use rangebase_proto::{Result, text};
use rangebase_replication::file_error;
use rangebase_storage::Snapshot;
use std::fs;
use std::sync::Arc;
use tempfile::TempDir;

struct Exported {
    kept: Kept,
    files: TempDir,
}

pub(super) async fn run(node: &Arc<Node>, rewrite: &Rewrite) -> Result<()> {
    let kept = take_step(node, rewrite, Driver::halt_for_rewrite).await?;
    let ids: Vec<u64> = kept.iter().map(|kept| kept.view.region.id).collect();
    let plan = rewrite.clone();
    let done = match node.blocking(move |node| export_all(node, &plan, kept, &node.store.snapshot())).await {
        Ok(exported) => replace(node, rewrite, exported).await,
        Err(error) => Err(error),
    };
    node.ask(move |driver| ids.into_iter().try_for_each(|id| driver.resume(id, &Halt::Rewrite))).await?;
    done
}

async fn take_step<T: Send + 'static>(
    node: &Node,
    rewrite: &Rewrite,
    step: impl FnOnce(&mut Driver, &Rewrite) -> Result<T> + Send + 'static,
) -> Result<T> {
    let (covering, plan) = (rewrite.clone(), rewrite.clone());
    node.ask_about(move |driver| driver.regions_of_rewrite(&covering), move |driver| step(driver, &plan)).await
}

fn export_all(node: &Node, rewrite: &Rewrite, kept: Vec<Kept>, snapshot: &Snapshot) -> Result<Vec<Exported>> {
    if kept.iter().any(|kept| kept.may_lose_rows) {
        keep_originals(node, rewrite)?;
    }
    let exported = kept.into_iter().map(|kept| export(node, kept, snapshot)).collect();
    folder::sync(&node.layout.transit()).and(exported)
}

fn export(node: &Node, kept: Kept, snapshot: &Snapshot) -> Result<Exported> {
    let (view, files) = (&kept.view, node.layout.new_transit_folder()?);
    if kept.may_lose_rows {
        for rows in view.table.export_readable(snapshot, view.range(), files.path())? {
            let (from, until) = (text::excerpt(&rows.start), text::excerpt(&rows.end));
            tracing::warn!(table = view.table.schema().name, from, until, "unreadable rows are given up");
        }
    } else {
        view.table.export(snapshot, view.range(), files.path()).inspect_err(|error| view.note_failure(error))?;
    }
    folder::sync(files.path()).map(|()| Exported { kept, files })
}

/// Links the table's files elsewhere before rows are given up, for an expert who may get more out of them.
fn keep_originals(node: &Node, rewrite: &Rewrite) -> Result<()> {
    let folder = node.layout.given_up();
    fs::create_dir_all(&folder).map_err(|error| file_error(&folder, error))?;
    let files = node.store.sstables()?.into_iter();
    for file in files.filter(|file| file.table_id == rewrite.table_id && file.rows().overlaps(&rewrite.rows)) {
        if let Err(error) = fs::hard_link(node.layout.cells().join(&file.name), folder.join(&file.name)) {
            tracing::warn!(file = file.name, %error, "a damaged file could not be kept");
        }
    }
    Ok(())
}

async fn replace(node: &Arc<Node>, rewrite: &Rewrite, mut exported: Vec<Exported>) -> Result<()> {
    // No other install begins, and no family is dropped, while the file's family may be missing.
    let families = node.families.clone().write_owned().await;
    // From here on a restart may need the files.
    exported.iter_mut().for_each(|one| one.files.disable_cleanup(true));
    let name = |one: &Exported| one.files.path().file_name().unwrap_or_default().to_string_lossy().into_owned();
    let folders: Vec<_> = exported.iter().map(|one| (one.kept.view.region.id, name(one))).collect();
    let begun = take_step(node, rewrite, move |driver, plan| Ok(driver.begin_rewrite(plan, &folders))).await?;
    let finished = match begun {
        Ok(()) => install_all(node, rewrite, &exported, families).await,
        Err(error) => Err(error),
    };
    match &finished {
        Err(error) if is_fault(error) => node.fail(error.clone()),
        // Only a server that is stopping answers so, and its next start finishes the job.
        Err(_) if node.ask(|_| Ok(())).await.is_err() => {}
        _ => exported.iter_mut().for_each(|one| one.files.disable_cleanup(false)),
    }
    finished
}

async fn install_all(node: &Arc<Node>, rewrite: &Rewrite, exported: &[Exported], families: impl Send) -> Result<()> {
    node.blocking(|node| node.store.barrier()).await?;
    failpoints::visit("rewrite_intent_stored").await;
    let (file, views) = (rewrite.bad_file.clone(), exported.iter().map(|one| one.kept.view.table.clone()));
    let old_tables: Vec<_> = views.collect();
    let discard = move |node: &Node| {
        file.iter().try_for_each(|file| node.store.discard(file))?;
        let reopen =
            |old: &rangebase_storage::Table| node.store.table((**old.schema()).clone(), old.retention().clone());
        old_tables.iter().map(reopen).collect::<Result<Vec<_>>>()
    };
    let tables = node.blocking(discard).await?;
    failpoints::visit("rewrite_file_discarded").await;
    take_step(node, rewrite, Driver::reopen_tables).await?;
    drop(families);
    for (one, table) in exported.iter().zip(tables) {
        let (id, range, files) = (one.kept.view.region.id, one.kept.view.range().clone(), one.files.path().to_owned());
        let installed = node.blocking(move |_| table.replace_range(&range, Some(&files))).await;
        node.ask(move |driver| driver.end_install(id, installed, false)).await?;
    }
    node.blocking(|node| node.store.barrier()).await
}
