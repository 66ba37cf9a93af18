//! Get and Mutate: one row at a time.

use crate::call::{RpcCall, RpcFrame, RpcReply};
use crate::cells::{self, BlockReader, PackedRow, ReplyCells, ResultRow};
use crate::exception::{Exception, Result};
use crate::memory::{RESULT_DROPPED, compute};
use crate::translate::write::{Write, keep_last_of_each_column};
use crate::translate::{read, weight};
use crate::wire::layout;
use crate::{GatewayState, meta, regions, wire};
use rangebase_client::internal::RawTable;
use rangebase_proto::{Get, GetResult, Row};

/// The result of one get or write.
#[derive(Default)]
pub struct ActionResult {
    /// `None` if the action has no cells to return. Boxed, as a batch keeps an outcome for each action.
    pub row: Option<Box<ResultRow>>,
    pub exists: Option<bool>,
    pub stale: bool,
    pub condition_failed: bool,
}

impl ActionResult {
    pub fn into_result(self, cells: &mut ReplyCells) -> wire::RowResult {
        let result = self.row.map(|row| cells.result(*row)).unwrap_or_default();
        wire::RowResult { exists: self.exists, stale: self.stale.then_some(true), ..result }
    }
}

pub async fn get(gateway: &GatewayState, frame: RpcFrame, call: RpcCall<'_>) -> Result<RpcReply> {
    let call = RpcCall { in_block: call.in_block && call.client.reads_block_of_get(), ..call };
    let wire::GetRequest { region, get } =
        wire::decode_request(&layout::GET_REQUEST, frame.message, call.charge).await?;
    let weight = weight::get(&get)?;
    call.reserve(weight).await?;
    let outcome = if regions::is_meta(&region) {
        Box::pin(read_meta(gateway, get, call)).await?
    } else {
        read_row(&gateway.cache.serve(&region).await?.table, get, weight, call).await?
    };
    Ok(call.compute(|| {
        let mut cells = ReplyCells::new(call.in_block);
        let response = wire::GetResponse { result: outcome.into_result(&mut cells) };
        RpcReply::new(&response, cells.block)
    }))
}

pub async fn mutate(gateway: &GatewayState, frame: RpcFrame, call: RpcCall<'_>) -> Result<RpcReply> {
    let wire::MutateRequest { region, mutation, condition, nonce_group } =
        wire::decode_request(&layout::MUTATE_REQUEST, frame.message, call.charge).await?;
    if regions::is_meta(&region) {
        return Err(meta::read_only());
    }
    let claimed = BlockReader::new(&frame.cell_block).claim(mutation.cells_in_block)?;
    let weight = weight::mutation(&mutation)? + weight::condition(condition.as_deref())?;
    weight::check_result([&mutation])?;
    call.reserve(weight + weight::result(&mutation, call.in_block)).await?;
    let write = compute(weight, || Write::new(mutation, claimed, nonce_group)?.only_if(condition))?;
    let has_result = write.returns_cells || !write.unreturned.is_empty();
    let outcome = write_row(&gateway.cache.serve(&region).await?.table, write, call).await?;
    let mut cells = ReplyCells::new(call.in_block);
    let applied = !outcome.condition_failed;
    let response =
        wire::MutateResponse { applied, result: (applied && has_result).then(|| outcome.into_result(&mut cells)) };
    Ok(RpcReply::new(&response, cells.block))
}

/// Runs one get. The caller has reserved `weight` for the request; this reserves the result's memory.
pub async fn read_row(table: &RawTable, mut get: wire::Get, weight: usize, call: RpcCall<'_>) -> Result<ActionResult> {
    if read::must_list_families(&get.columns, &get.family_time_ranges) {
        get.columns = Box::pin(current_families(table)).await?;
    }
    let get = compute(weight, || read::get(get))?;
    let check = |row: &ResultRow| cells::check_size(row.key(), row.size());
    // A row that is too large is refused below, so it needs no memory.
    let weigh = |found: &ActionResult| {
        found.row.as_ref().filter(|row| check(row).is_ok()).map_or(0, |row| row.size().reply_memory(call.in_block))
    };
    let read = || async { result_of(&get, table.get_packed(get.clone()).await?) };
    let found = call.charge.read(0, read, weigh).await.map_err(Exception::in_region)?;
    found.row.as_deref().map(check).transpose().map(|_| found)
}

fn result_of(get: &Get, found: GetResult) -> rangebase_proto::Result<ActionResult> {
    let (key, result) = (get.row.clone(), ActionResult { stale: found.stale, ..ActionResult::default() });
    let row = match found {
        _ if get.existence_only => return Ok(ActionResult { exists: Some(found.exists), ..result }),
        GetResult { cells, packed_cells, .. } if cells.is_empty() => {
            ResultRow::Packed(PackedRow::new(key, packed_cells)?)
        }
        _ => ResultRow::Cells(Row { key, cells: found.unpack()?.cells, partial: false }),
    };
    Ok(ActionResult { row: (row.size().cells > 0).then(|| Box::new(row)), ..result })
}

pub async fn read_meta(gateway: &GatewayState, get: wire::Get, call: RpcCall<'_>) -> Result<ActionResult> {
    let get = read::get(get)?;
    let row = meta::get(&gateway.cache, get.row, get.selection.unwrap_or_default()).await?.map(ResultRow::Cells);
    call.reserve(row.as_ref().map_or(0, |row| row.size().reply_memory(call.in_block))).await?;
    Ok(if get.existence_only {
        ActionResult { exists: Some(row.is_some()), ..ActionResult::default() }
    } else {
        ActionResult { row: row.map(Box::new), ..ActionResult::default() }
    })
}

/// Lists the table's families. It asks the master, since a cached schema may lack a new family.
pub async fn current_families(table: &RawTable) -> Result<Vec<wire::Columns>> {
    let schema = table.refresh().await.map_err(Exception::in_region)?;
    let whole = |name: &String| wire::Columns { family: name.clone().into(), qualifiers: Vec::new() };
    Ok(schema.families.iter().map(|family| whole(&family.name)).collect())
}

/// Runs one write. The caller has reserved its memory, except for the strings of the result, which this adds.
pub async fn write_row(table: &RawTable, write: Write, call: RpcCall<'_>) -> Result<ActionResult> {
    let Write { mutation, id, durability, returns_cells, unreturned } = write;
    let key = returns_cells.then(|| mutation.row.clone());
    let written = table.mutate(mutation, id, durability).await.map_err(Exception::in_region)?;
    let row = key.filter(|_| !written.condition_failed).map(|key| {
        // Clients search a result by bisection. A column that was changed twice shows its last value.
        let mut cells = written.cells;
        cells.retain(|cell| !unreturned.contains(&(cell.family.clone(), cell.qualifier.clone())));
        keep_last_of_each_column(&mut cells, |cell| (&cell.family, &cell.qualifier));
        Box::new(ResultRow::Cells(Row { key, cells, partial: false }))
    });
    if row.as_ref().is_some_and(|row| !call.charge.add_spent(row.size().content_memory(call.in_block))) {
        return Err(Exception::refusal(RESULT_DROPPED));
    }
    Ok(ActionResult { row, condition_failed: written.condition_failed, ..ActionResult::default() })
}
