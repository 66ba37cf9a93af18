//! Finds dead cells. The list goes through the Raft log, and `Batch::sweep` removes them on every replica.

use crate::cursor::{Cells, PackedCells, Rows};
use crate::engine::{Effort, View};
use crate::expiry::{NEVER, Sieve};
use crate::read::Budget;
use crate::survey::judge;
use crate::table::Family;
use crate::value::Head;
use crate::{Table, error};
use bytes::Bytes;
use prost::Message;
use rangebase_proto::{KeyRange, Result, key_after};

/// One sweep names at most so many rows and columns, or about so many bytes of keys and doomed values.
const SWEEP_ITEMS: usize = 2_000;
const SWEEP_BYTES: usize = 4 << 20;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Expired {
    /// For `Batch::sweep`.
    pub sweep: Option<Bytes>,
    /// For the next call, or `None` at the end of the range.
    pub resume: Option<Bytes>,
    /// The first death among the cells that this call saw alive.
    pub next_expiry: Option<i64>,
    /// The share of the cells seen that were dead.
    pub dead_share: f64,
}

/// Where to look. Apply judges each cell anew, so a late or repeated sweep does no harm.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Sweep {
    #[prost(message, repeated, tag = "1")]
    pub places: Vec<Place>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Place {
    #[prost(uint64, tag = "1")]
    pub family_id: u64,
    #[prost(bytes = "bytes", tag = "2")]
    pub row: Bytes,
    /// Empty for all columns.
    #[prost(bytes = "bytes", repeated, tag = "3")]
    pub qualifiers: Vec<Bytes>,
}

struct Search {
    now: i64,
    budget: Budget,
    places: Vec<Place>,
    items: usize,
    bytes: usize,
    next_expiry: i64,
    cells: u64,
    dead_cells: u64,
}

impl Table {
    /// Looks, with bounded work, for expired or surplus cells. `resume` is the previous call's.
    pub fn find_expired(&self, range: &KeyRange, resume: Option<Bytes>, now: i64) -> Result<Expired> {
        let from = Place::decode(resume.unwrap_or_default()).map_err(|_| error::corrupt("place of a sweep"))?;
        let snapshot = self.store().snapshot();
        let view = View::of(&snapshot, Effort::Background);
        let budget = Budget::new(Effort::Background);
        let mut search =
            Search { now, budget, places: Vec::new(), items: 0, bytes: 0, next_expiry: NEVER, cells: 0, dead_cells: 0 };
        let mut families: Vec<_> = self.families().iter().filter(|family| family.cells.id >= from.family_id).collect();
        families.sort_by_key(|family| family.cells.id);
        let mut resume = None;
        for family in families {
            let from = if family.cells.id == from.family_id { from.clone() } else { Place::default() };
            let Some(range) = range.intersect(&KeyRange::new(from.row.clone(), "")) else { continue };
            resume = search.family(Rows::new(view, [&*family.cells].into_iter(), &range, false)?, family, &from)?;
            if resume.is_some() {
                break;
            }
        }
        Ok(Expired {
            sweep: (!search.places.is_empty()).then(|| Sweep { places: search.places }.encode_to_vec().into()),
            resume: resume.map(|place| place.encode_to_vec().into()),
            next_expiry: (search.next_expiry != NEVER).then_some(search.next_expiry),
            dead_share: search.dead_cells as f64 / search.cells.max(1) as f64,
        })
    }
}

impl Search {
    fn is_full(&self) -> bool {
        self.items >= SWEEP_ITEMS || self.bytes >= SWEEP_BYTES || self.budget.is_spent()
    }

    /// Returns where to go on, unless it came to the end.
    fn family(&mut self, mut rows: Rows<'_>, family: &Family, from: &Place) -> Result<Option<Place>> {
        let place = |row: &[u8], qualifiers| Place { family_id: family.cells.id, row: row.to_vec().into(), qualifiers };
        while let Some(row) = rows.row() {
            let sieve = Sieve::new(&family.policy, row, self.now);
            match rows.head(0)? {
                Some(Head::Packed { stamp, cells }) => {
                    let mut dead = false;
                    judge(PackedCells::new(stamp, cells)?, sieve, |_, version, end| {
                        dead |= self.note(version.value, end);
                        true
                    })?;
                    if dead {
                        (self.items, self.bytes) = (self.items + 1, self.bytes + row.len());
                        self.places.push(place(row, Vec::new()));
                    }
                }
                Some(Head::Wide(totals)) if totals.cell_ttls || !family.policy.keeps_everything() => {
                    let first = from.qualifiers.first().filter(|_| from.row == row).cloned().unwrap_or_default();
                    let mut dead = Vec::new();
                    let next = self.wide_row(rows.wide_cells(0), sieve, &first, &mut dead)?;
                    if !dead.is_empty() {
                        self.bytes += row.len();
                        self.places.push(place(row, dead));
                    }
                    if let Some(next) = next {
                        return Ok(Some(place(row, vec![next])));
                    }
                }
                _ => self.budget.spend(0),
            }
            if self.is_full() {
                return Ok(Some(place(&key_after(row), Vec::new())));
            }
            rows.advance()?;
        }
        Ok(None)
    }

    /// Lists the columns with a dead version, and returns the qualifier to go on from, unless it came to the end.
    fn wide_row(
        &mut self,
        mut cells: impl Cells,
        mut sieve: Sieve<'_>,
        first: &[u8],
        dead: &mut Vec<Bytes>,
    ) -> Result<Option<Bytes>> {
        let mut more = cells.seek(first)?;
        while more {
            let mut found = false;
            sieve.start_column(cells.stamp());
            while let Some(version) = cells.version() {
                found |= self.note(version.value, sieve.admit(version.timestamp, version.ttl_ms));
                cells.next_version(i64::MAX)?;
            }
            if found {
                (self.items, self.bytes) = (self.items + 1, self.bytes + cells.qualifier().len());
                dead.push(Bytes::copy_from_slice(cells.qualifier()));
            }
            if self.is_full() {
                return Ok(Some(key_after(cells.qualifier())));
            }
            more = cells.next_column()?;
        }
        Ok(None)
    }

    /// Tells whether the cell is dead.
    fn note(&mut self, value: &[u8], end: Option<i64>) -> bool {
        self.budget.spend(value.len());
        (self.cells, self.dead_cells) = (self.cells + 1, self.dead_cells + u64::from(end.is_none()));
        match end {
            Some(end) => self.next_expiry = self.next_expiry.min(end),
            None => self.bytes += value.len(),
        }
        end.is_none()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sweep_in_the_log_is_pinned() {
        let sweep = Sweep { places: vec![Place { family_id: 4, row: "r".into(), qualifiers: vec!["q".into()] }] };
        assert_eq!(sweep.encode_to_vec(), b"\x0a\x08\x08\x04\x12\x01r\x1a\x01q");
    }
}
