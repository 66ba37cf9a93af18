//! The bytes of RocksDB values. Numbers are varints; a TTL is stored plus one, with zero for none.
//!
//! | Value | Layout |
//! |---|---|
//! | packed head | `1` stamp, then the cells as [`packed`] writes them |
//! | wide head | `2` cells, bytes, latest timestamp, whether a cell had a TTL |
//! | newest version | stamp, count of older versions, then as an older version |
//! | older version | timestamp, TTL, value |
//!
//! A *stamp* is the version of the schema under which the column was last written; see `retention`.

use crate::error::{corrupt, cut_short};
pub use rangebase_proto::packed::Version;
use rangebase_proto::packed::{self, CellWriter, push_number, push_ttl};
use rangebase_system::fault::Result;

const PACKED: u8 = 1;
const WIDE: u8 = 2;
const USUAL_HEAD_BYTES: usize = 2048;

#[inline(always)]
fn number(bytes: &mut &[u8]) -> Result<u64> {
    packed::take_number(bytes).map_err(cut_short)
}

/// [`packed::take_cell`] for a stored row, in which bytes that end early are corruption.
#[inline(always)]
pub fn take_cell<'a>(cells: &mut &'a [u8], previous: i64) -> Result<Option<(&'a [u8], Version<'a>)>> {
    packed::take_cell(cells, previous).map_err(cut_short)
}

/// The bytes that a cell adds to its region's size, which are the same in packed and wide rows.
pub fn weight(qualifier: &[u8], value: &[u8]) -> u64 {
    (qualifier.len() + value.len() + size_of::<i64>()) as u64
}

/// What a row holds in one family, expired cells included.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct RowTotals {
    pub cells: u64,
    pub bytes: u64,
    /// No cell is newer.
    pub latest: i64,
    /// False if no cell has a TTL of its own.
    pub cell_ttls: bool,
}

/// The value under a row's own key.
pub enum Head<'a> {
    Packed { stamp: u64, cells: &'a [u8] },
    Wide(RowTotals),
}

impl<'a> Head<'a> {
    #[inline]
    pub fn decode(value: &'a [u8]) -> Result<Self> {
        match value.split_first() {
            Some((&PACKED, mut rest)) => Ok(Self::Packed { stamp: number(&mut rest)?, cells: rest }),
            Some((&WIDE, mut rest)) => Ok(Self::Wide(RowTotals {
                cells: number(&mut rest)?,
                bytes: number(&mut rest)?,
                latest: number(&mut rest)? as i64,
                cell_ttls: number(&mut rest)? != 0,
            })),
            _ => Err(corrupt("row")),
        }
    }
}

pub fn encode_wide_head(out: &mut Vec<u8>, totals: RowTotals) {
    out.clear();
    out.push(WIDE);
    for number in [totals.cells, totals.bytes, totals.latest as u64, totals.cell_ttls.into()] {
        push_number(out, number);
    }
}

/// Starts a packed head in place of what `out` holds.
pub fn begin_packed(out: &mut Vec<u8>, stamp: u64) -> CellWriter<'_> {
    out.clear();
    out.reserve(USUAL_HEAD_BYTES);
    out.push(PACKED);
    push_number(out, stamp);
    CellWriter::new(out)
}

pub fn encode_packed<'a>(out: &mut Vec<u8>, stamp: u64, cells: impl Iterator<Item = (&'a [u8], Version<'a>)>) {
    let mut head = begin_packed(out, stamp);
    cells.for_each(|(qualifier, version)| head.push(qualifier, version));
}

/// What a wide row's newest version says about its column.
#[derive(Clone, Copy, Default)]
pub struct ColumnHeader {
    pub stamp: u64,
    pub older: u64,
}

impl ColumnHeader {
    pub fn decode(value: &mut &[u8]) -> Result<Self> {
        Ok(Self { stamp: number(value)?, older: number(value)? })
    }
}

pub fn decode_version(mut value: &[u8]) -> Result<Version<'_>> {
    Ok(Version { timestamp: number(&mut value)? as i64, ttl_ms: number(&mut value)?.checked_sub(1), value })
}

/// The newest version of a column has a `header`.
pub fn encode_version(out: &mut Vec<u8>, version: &Version<'_>, header: Option<ColumnHeader>) {
    out.clear();
    if let Some(header) = header {
        push_number(out, header.stamp);
        push_number(out, header.older);
    }
    push_number(out, version.timestamp as u64);
    push_ttl(out, version.ttl_ms);
    out.extend_from_slice(version.value);
}

#[cfg(test)]
mod tests {
    use super::*;

    const NEW: Version = Version { timestamp: 300, ttl_ms: None, value: b"new" };
    const OLD: Version = Version { timestamp: 298, ttl_ms: Some(9), value: b"" };
    const ROW: &[u8] = b"\x01\x07\x01q\xd8\x04\x00\x03new\x01q\x03\x0a\x00";

    #[test]
    fn values_are_pinned() {
        let mut out = Vec::new();
        encode_packed(&mut out, 7, [(&b"q"[..], NEW), (b"q", OLD)].into_iter());
        assert_eq!(out, ROW);
        encode_wide_head(&mut out, RowTotals { cells: 2, bytes: 21, latest: 300, cell_ttls: true });
        assert_eq!(out, b"\x02\x02\x15\xac\x02\x01");
        encode_version(&mut out, &NEW, Some(ColumnHeader { stamp: 7, older: 1 }));
        assert_eq!(out, b"\x07\x01\xac\x02\x00new");
        encode_version(&mut out, &OLD, None);
        assert_eq!(out, b"\xaa\x02\x0a");
    }

    #[test]
    fn a_cut_row_or_an_unknown_form_is_corruption() {
        assert!(take_cell(&mut &ROW[2..9], 0).unwrap_err().is_corruption());
        assert!(Head::decode(b"\x03\x00").is_err_and(|error| error.is_corruption()));
    }
}
