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

use crate::error::corrupt;
use prost::encoding::encode_varint;
use rangebase_proto::Result;
pub use rangebase_proto::packed::Version;
use rangebase_proto::packed::{self, push_ttl, take_number as number};

const PACKED: u8 = 1;
const WIDE: u8 = 2;

/// What a cell adds to a region's size. It is the same in both forms of a row.
pub fn weight(qualifier: &[u8], value: &[u8]) -> u64 {
    (qualifier.len() + value.len() + size_of::<i64>()) as u64
}

/// What a row holds in one family, expired cells included.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Totals {
    pub cells: u64,
    pub bytes: u64,
    /// No cell is newer.
    pub latest: i64,
    /// False if no cell has a TTL of its own.
    pub cell_ttls: bool,
}

pub enum Head<'a> {
    Packed { stamp: u64, cells: &'a [u8] },
    Wide(Totals),
}

impl<'a> Head<'a> {
    #[inline]
    pub fn decode(value: &'a [u8]) -> Result<Self> {
        match value.split_first() {
            Some((&PACKED, mut rest)) => Ok(Self::Packed { stamp: number(&mut rest)?, cells: rest }),
            Some((&WIDE, mut rest)) => Ok(Self::Wide(Totals {
                cells: number(&mut rest)?,
                bytes: number(&mut rest)?,
                latest: number(&mut rest)? as i64,
                cell_ttls: number(&mut rest)? != 0,
            })),
            _ => Err(corrupt("row")),
        }
    }
}

pub fn encode_wide_head(out: &mut Vec<u8>, totals: Totals) {
    out.clear();
    out.push(WIDE);
    for number in [totals.cells, totals.bytes, totals.latest as u64, totals.cell_ttls.into()] {
        encode_varint(number, out);
    }
}

pub fn encode_packed<'a>(out: &mut Vec<u8>, stamp: u64, cells: impl Iterator<Item = (&'a [u8], Version<'a>)>) {
    out.clear();
    out.push(PACKED);
    encode_varint(stamp, out);
    packed::push_cells(out, cells);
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
        encode_varint(header.stamp, out);
        encode_varint(header.older, out);
    }
    encode_varint(version.timestamp as u64, out);
    push_ttl(out, version.ttl_ms);
    out.extend_from_slice(version.value);
}

#[cfg(test)]
mod tests {
    use super::*;
    use rangebase_proto::Code;

    const NEW: Version = Version { timestamp: 300, ttl_ms: None, value: b"new" };
    const OLD: Version = Version { timestamp: 298, ttl_ms: Some(9), value: b"" };
    const ROW: &[u8] = b"\x01\x07\x01q\xd8\x04\x00\x03new\x01q\x03\x0a\x00";

    #[test]
    fn values_are_pinned() {
        let mut out = Vec::new();
        encode_packed(&mut out, 7, [(&b"q"[..], NEW), (b"q", OLD)].into_iter());
        assert_eq!(out, ROW);
        encode_wide_head(&mut out, Totals { cells: 2, bytes: 21, latest: 300, cell_ttls: true });
        assert_eq!(out, b"\x02\x02\x15\xac\x02\x01");
        encode_version(&mut out, &NEW, Some(ColumnHeader { stamp: 7, older: 1 }));
        assert_eq!(out, b"\x07\x01\xac\x02\x00new");
        encode_version(&mut out, &OLD, None);
        assert_eq!(out, b"\xaa\x02\x0a");
    }

    #[test]
    fn a_cut_row_or_an_unknown_form_is_corruption() {
        assert_eq!(packed::take_cell(&mut &ROW[2..9], 0).unwrap_err().code(), Code::Corruption);
        assert!(Head::decode(b"\x03\x00").is_err_and(|error| error.code() == Code::Corruption));
    }
}
