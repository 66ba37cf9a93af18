//! Get and Mutate: one row at a time.

use crate::cells::{self, BlockReader, ReplyCells};
use crate::exception::{Exception, Result};
use crate::rpc::{Call, Reply};
use crate::translate::read;
use crate::translate::write::Write;
use crate::{Shared, meta, regions, wire};
use rangebase_client::internal::RawTable;
use rangebase_client::internal::proto::{GetResult, Row};

/// What a get or a write came to.
#[derive(Default)]
pub struct Outcome {
    /// `None` if the action has no cells to return.
    pub row: Option<Row>,
    pub exists: Option<bool>,
    pub stale: bool,
    pub condition_failed: bool,
}

impl Outcome {
    pub fn into_result(self, cells: &mut ReplyCells) -> wire::RowResult {
        let result = self.row.map(|row| cells.result(row)).unwrap_or_default();
        wire::RowResult { exists: self.exists, stale: self.stale.then_some(true), ..result }
    }
}

pub async fn get(shared: &Shared, call: Call) -> Result<Reply> {
    let wire::GetRequest { region, get } = wire::decode(call.message)?;
    let outcome = if regions::is_meta(&region) {
        Box::pin(read_meta(shared, get)).await?
    } else {
        read_row(&shared.directory.serve(&region).await?.table, get).await?
    };
    let mut cells = ReplyCells::new(call.takes_blocks);
    let response = wire::GetResponse { result: outcome.into_result(&mut cells) };
    Ok(Reply::new(&response, cells.block))
}

pub async fn mutate(shared: &Shared, call: Call) -> Result<Reply> {
    let wire::MutateRequest { region, mutation, condition, nonce_group } = wire::decode(call.message)?;
    if regions::is_meta(&region) {
        return Err(meta::read_only());
    }
    let claimed = BlockReader::new(&call.cell_block).claim(mutation.cells_in_block)?;
    let write = Write::new(mutation, claimed, nonce_group)?.only_if(condition)?;
    let outcome = write_row(&shared.directory.serve(&region).await?.table, write).await?;
    let mut cells = ReplyCells::new(call.takes_blocks);
    let response =
        wire::MutateResponse { applied: !outcome.condition_failed, result: outcome.row.map(|row| cells.result(row)) };
    Ok(Reply::new(&response, cells.block))
}

pub async fn read_row(table: &RawTable, mut get: wire::Get) -> Result<Outcome> {
    if read::must_list_families(&get.columns, &get.family_time_ranges) {
        get.columns = Box::pin(current_families(table)).await?;
    }
    let get = read::get(get)?;
    let (key, existence_only) = (get.row.clone(), get.existence_only);
    let GetResult { cells, exists, stale, .. } = table.get(get).await.map_err(Exception::in_region)?;
    Ok(if existence_only {
        Outcome { exists: Some(exists), stale, ..Outcome::default() }
    } else {
        cells::check_size(&key, &cells)?;
        Outcome { row: Some(Row { key, cells, partial: false }), stale, ..Outcome::default() }
    })
}

pub async fn read_meta(shared: &Shared, get: wire::Get) -> Result<Outcome> {
    let get = read::get(get)?;
    let row = meta::get(&shared.directory, get.row, get.selection.unwrap_or_default()).await?;
    Ok(if get.existence_only {
        Outcome { exists: Some(row.is_some()), ..Outcome::default() }
    } else {
        Outcome { row: Some(row.unwrap_or_default()), ..Outcome::default() }
    })
}

/// From the master, since a cached schema may lack a new family.
pub async fn current_families(table: &RawTable) -> Result<Vec<wire::Columns>> {
    Ok(read::all_families(&*table.refresh().await.map_err(Exception::in_region)?))
}

pub async fn write_row(table: &RawTable, write: Write) -> Result<Outcome> {
    let Write { mutation, id, durability, returns_cells, unreturned } = write;
    let key = returns_cells.then(|| mutation.row.clone());
    let written = table.mutate(mutation, id, durability).await.map_err(Exception::in_region)?;
    let row = key.filter(|_| !written.condition_failed).map(|key| {
        // Clients search a result by bisection. A column that was changed twice shows its last value.
        let mut cells = written.cells;
        cells.retain(|cell| !unreturned.contains(&(cell.family.clone(), cell.qualifier.clone())));
        cells.reverse();
        cells.sort_by(|left, right| (&left.family, &left.qualifier).cmp(&(&right.family, &right.qualifier)));
        cells.dedup_by(|next, kept| (&next.family, &next.qualifier) == (&kept.family, &kept.qualifier));
        Row { key, cells, partial: false }
    });
    Ok(Outcome { row, condition_failed: written.condition_failed, ..Outcome::default() })
}
