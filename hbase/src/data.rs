//! Get and Mutate: one row at a time.

use crate::cells::{self, BlockReader, ReplyCells};
use crate::exception::{Exception, Result};
use crate::memory::{RESULT_DROPPED, compute};
use crate::rpc::{Call, Reply, Room};
use crate::translate::write::Write;
use crate::translate::{read, weight};
use crate::wire::shape;
use crate::{Shared, meta, regions, wire};
use rangebase_client::internal::RawTable;
use rangebase_client::internal::proto::{GetResult, Row};

/// What a get or a write came to.
#[derive(Default)]
pub struct Outcome {
    /// `None` if the action has no cells to return. Boxed, as a batch keeps an outcome for each action.
    pub row: Option<Box<Row>>,
    pub exists: Option<bool>,
    pub stale: bool,
    pub condition_failed: bool,
}

impl Outcome {
    pub fn into_result(self, cells: &mut ReplyCells) -> wire::RowResult {
        let result = self.row.map(|row| cells.result(*row)).unwrap_or_default();
        wire::RowResult { exists: self.exists, stale: self.stale.then_some(true), ..result }
    }
}

pub async fn get(shared: &Shared, call: Call, room: Room<'_>) -> Result<Reply> {
    let room = Room { in_block: room.in_block && room.client.reads_block_of_get(), ..room };
    let wire::GetRequest { region, get } = wire::decode_request(&shape::GET_REQUEST, call.message, room.charge).await?;
    let weight = weight::get(&get)?;
    room.add(weight).await?;
    let outcome = if regions::is_meta(&region) {
        Box::pin(read_meta(shared, get, room)).await?
    } else {
        read_row(&shared.directory.serve(&region).await?.table, get, weight, room).await?
    };
    Ok(room.compute(|| {
        let mut cells = ReplyCells::new(room.in_block);
        let response = wire::GetResponse { result: outcome.into_result(&mut cells) };
        Reply::new(&response, cells.block)
    }))
}

pub async fn mutate(shared: &Shared, call: Call, room: Room<'_>) -> Result<Reply> {
    let wire::MutateRequest { region, mutation, condition, nonce_group } =
        wire::decode_request(&shape::MUTATE_REQUEST, call.message, room.charge).await?;
    if regions::is_meta(&region) {
        return Err(meta::read_only());
    }
    let claimed = BlockReader::new(&call.cell_block).claim(mutation.cells_in_block)?;
    let weight = weight::mutation(&mutation)? + weight::condition(condition.as_deref())?;
    weight::check_result([&mutation])?;
    room.add(weight + weight::result(&mutation, room.in_block)).await?;
    let write = compute(weight, || Write::new(mutation, claimed, nonce_group)?.only_if(condition))?;
    let has_result = write.returns_cells || !write.unreturned.is_empty();
    let outcome = write_row(&shared.directory.serve(&region).await?.table, write, room).await?;
    let mut cells = ReplyCells::new(room.in_block);
    let applied = !outcome.condition_failed;
    let response =
        wire::MutateResponse { applied, result: (applied && has_result).then(|| outcome.into_result(&mut cells)) };
    Ok(Reply::new(&response, cells.block))
}

/// The caller holds `weight` for the request. This adds the result.
pub async fn read_row(table: &RawTable, mut get: wire::Get, weight: usize, room: Room<'_>) -> Result<Outcome> {
    if read::must_list_families(&get.columns, &get.family_time_ranges) {
        get.columns = Box::pin(current_families(table)).await?;
    }
    let get = compute(weight, || read::get(get))?;
    // A row that is too large is refused below, so it needs no room.
    let weigh = |found: &GetResult| match cells::check_size(&get.row, &found.cells) {
        Ok(()) if !found.cells.is_empty() => cells::reply_memory(&get.row, &found.cells, room.in_block),
        _ => 0,
    };
    let found = room.charge.read(0, || table.get(get.clone()), weigh).await;
    let GetResult { cells, exists, stale, .. } = found.map_err(Exception::in_region)?;
    Ok(if get.existence_only {
        Outcome { exists: Some(exists), stale, ..Outcome::default() }
    } else {
        cells::check_size(&get.row, &cells)?;
        let row = (!cells.is_empty()).then(|| Box::new(Row { key: get.row, cells, partial: false }));
        Outcome { row, stale, ..Outcome::default() }
    })
}

pub async fn read_meta(shared: &Shared, get: wire::Get, room: Room<'_>) -> Result<Outcome> {
    let get = read::get(get)?;
    let row = meta::get(&shared.directory, get.row, get.selection.unwrap_or_default()).await?;
    room.add(row.as_ref().map_or(0, |row| cells::reply_memory(&row.key, &row.cells, room.in_block))).await?;
    Ok(if get.existence_only {
        Outcome { exists: Some(row.is_some()), ..Outcome::default() }
    } else {
        Outcome { row: row.map(Box::new), ..Outcome::default() }
    })
}

/// From the master, since a cached schema may lack a new family.
pub async fn current_families(table: &RawTable) -> Result<Vec<wire::Columns>> {
    Ok(read::all_families(&*table.refresh().await.map_err(Exception::in_region)?))
}

/// The caller holds the request's weight, and that of its result but for the strings, which this adds.
pub async fn write_row(table: &RawTable, write: Write, room: Room<'_>) -> Result<Outcome> {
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
        Box::new(Row { key, cells, partial: false })
    });
    if row.as_ref().is_some_and(|row| !room.charge.add_spent(cells::content_memory(&row.cells, room.in_block))) {
        return Err(Exception::refusal(RESULT_DROPPED));
    }
    Ok(Outcome { row, condition_failed: written.condition_failed, ..Outcome::default() })
}
