//! Removes the cells and the column families that no replica owns any more.

use super::note_failure;
use crate::driver::Driver;
use crate::failpoints;
use crate::node::Node;
use rangebase_proto::{Result, TableSchema};
use rangebase_storage::Retention;
use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

const PERIOD: Duration = Duration::from_secs(5);

pub async fn run(node: &Arc<Node>) {
    loop {
        note_failure("remove a destroyed replica's cells", clear_leftovers(node).await);
        note_failure("drop a column family", drop_unwanted_families(node).await);
        let _ = tokio::time::timeout(PERIOD, node.garbage.notified()).await;
    }
}

/// No replica is installed over a leftover, so its range is this task's alone until the record is gone.
async fn clear_leftovers(node: &Arc<Node>) -> Result<()> {
    let first = |driver: &mut Driver| Ok(driver.leftovers.first_key_value().map(|(id, range)| (*id, range.clone())));
    while let Some((id, leftover)) = node.ask(first).await? {
        failpoints::visit("replica_destroyed").await;
        let clear = move |node: &Node| {
            // The schema may be older than its neighbours', and must not shape the files.
            let schema = TableSchema { version: 0, ..leftover.schema };
            node.store.table(schema, Retention::default())?.replace_range(&leftover.range, None)
        };
        node.blocking(clear).await?;
        node.ask(move |driver| driver.forget_leftover(id)).await?;
    }
    Ok(())
}

pub async fn drop_unwanted_families(node: &Arc<Node>) -> Result<()> {
    if unwanted_families(node).await?.is_empty() {
        return Ok(());
    }
    let guard = node.families.clone().write_owned().await;
    let unwanted = unwanted_families(node).await?;
    let drop_all = move |node: &Node| {
        let _guard = guard;
        unwanted.into_iter().try_for_each(|(table_id, family_id)| node.store.drop_family(table_id, family_id))
    };
    node.blocking(drop_all).await
}

async fn unwanted_families(node: &Node) -> Result<Vec<(u64, u64)>> {
    let mut families = node.store.families();
    let subtract = move |driver: &mut Driver| {
        let leftovers = driver.leftovers.values().map(|leftover| &leftover.schema);
        let schemas = driver.summaries().map(|summary| &summary.state.schema).chain(leftovers);
        let wanted: HashSet<u64> = schemas.flat_map(|schema| &schema.families).map(|family| family.id).collect();
        families.retain(|(_, family_id)| !wanted.contains(family_id));
        Ok(families)
    };
    node.ask(subtract).await
}
