//! Reads of one row.

use super::row::Bookmark;
use super::{Allowance, ReadEffort, ReadOutput, ReadPlan, RowReader};
use crate::cursor::{PackedCells, WideCells};
use crate::engine::ReadView;
use crate::filter::{self, Matcher};
use crate::meter::Meter;
use crate::row_cache::HeadRead;
use crate::value::Head;
use crate::{ReadTime, StoreSnapshot, Table, error, key};
use rangebase_proto::packed::USUAL_CELLS;
use rangebase_proto::{Code, Error, Get, GetResult, Result, limits};

/// A write to the row's shard of the cache, between the reads of two families, spoils them. So many tries are made
/// before a store snapshot is taken.
const ATTEMPTS: usize = 3;
/// A long row is packed in pieces of this size, as a `Cell` takes several times the memory of a small cell's bytes.
const PIECE_BYTES: usize = 256 << 10;

impl Table {
    /// Reads the row as it is now, atomically across families.
    pub fn get<'a>(&self, get: &Get, now: impl Into<ReadTime<'a>>) -> Result<GetResult> {
        let allowance = Allowance::patient(ReadEffort::LONG);
        self.get_within(None, get, now.into(), allowance).expect("a long read does not give up")
    }

    /// Reads the row at `snapshot`, or else as it is now. `None` if the get gave up.
    pub fn get_within(
        &self,
        snapshot: Option<&StoreSnapshot>,
        get: &Get,
        now: ReadTime<'_>,
        allowance: Allowance<'_>,
    ) -> Option<Result<GetResult>> {
        allowance.run(get.selection.as_ref(), |meter| {
            let plan = ReadPlan::new(self, get.selection.as_ref())?;
            let read = |snapshot: Option<&StoreSnapshot>| {
                self.get_in(ReadView { snapshot, mode: allowance.mode() }, &plan, get, now, allowance, meter)
            };
            if let Some(result) = read(snapshot)? {
                return Ok(result);
            }
            let snapshot = self.snapshot(allowance.effort).ok_or_else(error::give_up)??;
            Ok(read(Some(&snapshot))?.unwrap_or_default())
        })
    }

    /// Reads the heads through the row cache, and tells whether they are of one instant.
    fn read_heads(&self, key: &[u8], heads: &mut [HeadRead<'_>], view: ReadView<'_>) -> Result<bool> {
        for _ in 0..ATTEMPTS {
            if self.store().0.row_cache.read(key, heads, view.mode, true)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// `None` if it needs a store snapshot, as a wide row does, and `view` has none.
    fn get_in(
        &self,
        view: ReadView<'_>,
        plan: &ReadPlan<'_>,
        get: &Get,
        now: ReadTime<'_>,
        allowance: Allowance<'_>,
        meter: &Meter<'_>,
    ) -> Result<Option<GetResult>> {
        // The row may have been begun without a store snapshot.
        meter.counts.take();
        let filter = Matcher::of(get.selection.as_ref(), filter::Order::Forward, meter)?;
        let output = if get.existence_only { ReadOutput::Existence } else { ReadOutput::Cells };
        let mut reader = RowReader::new(plan, filter, output, now, allowance.get_budget(), meter);
        if !reader.start_row(&get.row) {
            return Ok(Some(GetResult::default()));
        }
        let row = self.schema().placement_key(&get.row);
        let head = key::head(&row);
        let mut latest: Vec<_> = plan.families.iter().map(|chosen| HeadRead::of(&chosen.family.cells)).collect();
        if view.snapshot.is_none() && !self.read_heads(&head, &mut latest, view)? {
            return Ok(None);
        }
        let mut packed = Vec::new();
        for (index, &HeadRead { family, head: ref cached, .. }) in latest.iter().enumerate() {
            let stored = view.snapshot.map(|_| family.counting_bloom_checks(|| view.get(family, &head))).transpose()?;
            let stored = stored.flatten();
            let Some(value) = stored.as_deref().or_else(|| cached.as_ref()?.value()) else { continue };
            meter.count(|counts| counts.rows_examined = 1);
            match Head::decode(value)? {
                Head::Packed { stamp, cells } => {
                    let may_pack = get.takes_packed && reader.cells.is_empty();
                    if may_pack && reader.take_as_stored(index, &row, stamp, cells, &mut packed)? {
                        continue;
                    }
                    reader.cells.reserve(USUAL_CELLS);
                    reader.read_family(index, &row, &mut PackedCells::new(stamp, cells)?, None)?;
                }
                Head::Wide(_) if view.snapshot.is_none() => return Ok(None),
                Head::Wide(_) => {
                    let packed = (get.takes_packed && !reader.needs_whole_row()).then_some(&mut packed);
                    read_wide(&mut reader, index, &row, || WideCells::new(view, family, head.clone()), packed)?;
                }
            }
            if reader.is_settled() {
                break;
            }
        }
        let exists = reader.finish_row();
        let (cells, packed) =
            if exists && output == ReadOutput::Cells { (reader.cells, packed) } else { Default::default() };
        meter.count(|counts| {
            counts.rows_returned = exists.into();
            counts.cells_returned = if exists { counts.cells_returned + cells.len() as u64 } else { 0 };
        });
        Ok(Some(GetResult { cells, exists, stale: false, packed_cells: packed.into(), stats: None }))
    }
}

/// Reads the family at `index` to its end.
fn read_wide<'a>(
    reader: &mut RowReader<'_>,
    index: usize,
    row: &[u8],
    cells: impl Fn() -> WideCells<'a>,
    mut packed: Option<&mut Vec<u8>>,
) -> Result<()> {
    let (mut from, mut piece_bytes) = (None::<Bookmark>, PIECE_BYTES);
    let can_seek = reader.plan.families[index].family.policy.expires_singly(0);
    loop {
        // Without seeks, each piece walks its column from the start. Doubling keeps that linear.
        let walks_again = !can_seek && from.as_ref().is_some_and(Bookmark::is_inside_column);
        piece_bytes = if walks_again { 2 * piece_bytes } else { PIECE_BYTES };
        let piece_end = if packed.is_some() { reader.bytes + piece_bytes } else { usize::MAX };
        reader.byte_limit = piece_end.min(limits::GET_RESULT_BYTES);
        from = reader.read_family(index, row, &mut cells(), from)?;
        if from.is_none() {
            return Ok(());
        }
        if reader.bytes >= limits::GET_RESULT_BYTES {
            return Err(too_large());
        }
        match &mut packed {
            Some(packed) if !reader.is_out_of_work() => reader.pack_cells(packed),
            _ => return Err(error::give_up().into()),
        }
    }
}

fn too_large() -> Error {
    let limit = limits::GET_RESULT_BYTES;
    Error::new(Code::LimitExceeded, format!("the row's cells pass the limit of {limit} bytes for a get; scan the row"))
}
