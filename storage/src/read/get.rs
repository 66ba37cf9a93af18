//! Reads of one row.

use super::row::Bookmark;
use super::{Allowance, Meter, Pace, Plan, RowReader, Want};
use crate::cursor::{PackedCells, WideCells};
use crate::engine::View;
use crate::filter::{self, Matcher};
use crate::value::Head;
use crate::{ReadTime, Snapshot, Table, error, key};
use rangebase_proto::packed::USUAL_CELLS;
use rangebase_proto::{Code, Error, Get, GetResult, Result, limits};

/// A long row is packed in pieces of this size, as a `Cell` takes several times the memory of a small cell's bytes.
const PIECE_BYTES: usize = 256 << 10;

impl Table {
    /// Atomic across families.
    pub fn get<'a>(&self, get: &Get, now: impl Into<ReadTime<'a>>) -> Result<GetResult> {
        self.get_within(None, get, now.into(), Allowance::patient(Pace::LONG)).expect("a long read does not give up")
    }

    pub fn get_at<'a>(&self, snapshot: &Snapshot, get: &Get, now: impl Into<ReadTime<'a>>) -> Result<GetResult> {
        let read = self.get_within(Some(snapshot), get, now.into(), Allowance::patient(Pace::LONG));
        read.expect("a long read does not give up")
    }

    /// `None` if the get needs the disk or much work.
    pub fn get_if_quick<'a>(&self, get: &Get, now: impl Into<ReadTime<'a>>) -> Option<Result<GetResult>> {
        self.get_within(None, get, now.into(), Allowance::patient(Pace::Quick))
    }

    /// Reads the row at `snapshot`, or else as it is now. `None` if the get gave up.
    pub fn get_within(
        &self,
        snapshot: Option<&Snapshot>,
        get: &Get,
        now: ReadTime<'_>,
        allowance: Allowance<'_>,
    ) -> Option<Result<GetResult>> {
        allowance.run(get.selection.as_ref(), |meter| {
            let plan = Plan::new(self, get.selection.as_ref())?;
            let read = |snapshot: Option<&Snapshot>| {
                self.get_in(View { snapshot, effort: allowance.effort() }, &plan, get, now, allowance, meter)
            };
            // A packed row in one family is a single lookup, which is atomic without a snapshot.
            if (snapshot.is_some() || plan.families.len() == 1)
                && let Some(result) = read(snapshot)?
            {
                return Ok(result);
            }
            Ok(read(Some(&self.store().snapshot()))?.unwrap_or_default())
        })
    }

    /// `None` if the row is wide and `view` has no snapshot.
    fn get_in(
        &self,
        view: View<'_>,
        plan: &Plan<'_>,
        get: &Get,
        now: ReadTime<'_>,
        allowance: Allowance<'_>,
        meter: &Meter<'_>,
    ) -> Result<Option<GetResult>> {
        let filter = Matcher::of(get.selection.as_ref(), filter::Order::Forward, meter)?;
        let want = if get.existence_only { Want::Existence } else { Want::Cells };
        let mut reader = RowReader::new(plan, filter, want, now, allowance.get_budget(), meter);
        if !reader.start_row(&get.row) {
            return Ok(Some(GetResult::default()));
        }
        let row = self.schema().placement_key(&get.row);
        let head = key::head(&row);
        let mut packed = Vec::new();
        for (index, chosen) in plan.families.iter().enumerate() {
            let family = &*chosen.family.cells;
            let Some(value) = family.counting_bloom_checks(|| view.get(family, &head))? else { continue };
            match Head::decode(&value)? {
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
        let (cells, packed) = if exists && want == Want::Cells { (reader.cells, packed) } else { Default::default() };
        Ok(Some(GetResult { cells, exists, stale: false, packed_cells: packed.into() }))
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
    let can_leap = reader.plan.families[index].family.policy.judges_singly(0);
    loop {
        // Without leaps each piece walks its column from the start. Doubling keeps that linear.
        let walks_again = !can_leap && from.as_ref().is_some_and(Bookmark::is_inside_column);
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
            _ => return Err(error::give_up()),
        }
    }
}

fn too_large() -> Error {
    let limit = limits::GET_RESULT_BYTES;
    Error::new(Code::LimitExceeded, format!("the row's cells pass the limit of {limit} bytes for a get; scan the row"))
}
