//! Narrow rows as they are stored, and as they travel to a caller that takes them so. `data.proto` gives the layout.

use crate::{Cell, Code, Error, GetResult, Result, Row, ScanPage};
use bytes::Bytes;
use prost::encoding::{decode_varint, encode_varint};

/// Room for the cells of a usual row, so that their list is allocated once.
pub const USUAL_CELLS: usize = 12;

/// One version of a column, borrowed from where it is stored.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Version<'a> {
    pub timestamp: i64,
    pub ttl_ms: Option<u64>,
    pub value: &'a [u8],
}

#[cold]
fn cut_short() -> Error {
    Error::new(Code::Corruption, "a packed row is cut short")
}

#[inline(always)]
pub fn take_number(bytes: &mut &[u8]) -> Result<u64> {
    if let [small @ 0..0x80, rest @ ..] = *bytes {
        *bytes = rest;
        return Ok(u64::from(*small));
    }
    take_long_number(bytes)
}

/// Apart, so that the usual number of one byte is read without a call.
#[inline(never)]
fn take_long_number(bytes: &mut &[u8]) -> Result<u64> {
    decode_varint(bytes).map_err(|_| cut_short())
}

#[inline(always)]
fn take_string<'a>(bytes: &mut &'a [u8]) -> Result<&'a [u8]> {
    let length = take_number(bytes)? as usize;
    bytes.split_off(..length).ok_or_else(cut_short)
}

pub fn push_string(out: &mut Vec<u8>, string: &[u8]) {
    encode_varint(string.len() as u64, out);
    out.extend_from_slice(string);
}

pub fn push_ttl(out: &mut Vec<u8>, ttl_ms: Option<u64>) {
    encode_varint(ttl_ms.map_or(0, |ttl| ttl.saturating_add(1)), out);
}

pub fn push_cells<'a>(out: &mut Vec<u8>, cells: impl Iterator<Item = (&'a [u8], Version<'a>)>) {
    let mut previous = 0;
    for (qualifier, version) in cells {
        push_string(out, qualifier);
        let change = version.timestamp.wrapping_sub(previous);
        previous = version.timestamp;
        encode_varint(((change << 1) ^ (change >> 63)) as u64, out);
        push_ttl(out, version.ttl_ms);
        push_string(out, version.value);
    }
}

/// `previous` is the timestamp of the cell before this one, or zero.
#[inline]
pub fn take_cell<'a>(cells: &mut &'a [u8], previous: i64) -> Result<Option<(&'a [u8], Version<'a>)>> {
    if cells.is_empty() {
        return Ok(None);
    }
    let qualifier = take_string(cells)?;
    let zigzag = take_number(cells)?;
    let timestamp = previous.wrapping_add((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
    let ttl_ms = take_number(cells)?.checked_sub(1);
    Ok(Some((qualifier, Version { timestamp, ttl_ms, value: take_string(cells)? })))
}

/// `families` lies within `buffer`, which the cells share.
fn unpack_families(buffer: &Bytes, mut families: &[u8]) -> Result<Vec<Cell>> {
    let mut cells = Vec::with_capacity(USUAL_CELLS);
    while !families.is_empty() {
        let family = buffer.slice_ref(take_string(&mut families)?);
        let (mut rest, mut previous) = (take_string(&mut families)?, 0);
        while let Some((qualifier, Version { timestamp, ttl_ms, value })) = take_cell(&mut rest, previous)? {
            let (qualifier, value) = (buffer.slice_ref(qualifier), buffer.slice_ref(value));
            cells.push(Cell { family: family.clone(), qualifier, timestamp, value, ttl_ms });
            previous = timestamp;
        }
    }
    Ok(cells)
}

impl GetResult {
    /// The result as a caller that takes nothing packed would have got it.
    pub fn unpack(mut self) -> Result<Self> {
        let packed = std::mem::take(&mut self.packed_cells);
        if !packed.is_empty() {
            let mut later = std::mem::replace(&mut self.cells, unpack_families(&packed, &packed)?);
            self.cells.append(&mut later);
        }
        Ok(self)
    }
}

impl ScanPage {
    /// The page as a caller that takes nothing packed would have got it.
    pub fn unpack(mut self) -> Result<Self> {
        let packed = std::mem::take(&mut self.packed_rows);
        let (mut rest, mut later) = (&packed[..], std::mem::take(&mut self.rows));
        while !rest.is_empty() {
            let key = packed.slice_ref(take_string(&mut rest)?);
            self.rows.push(Row { key, cells: unpack_families(&packed, take_string(&mut rest)?)?, partial: false });
        }
        self.rows.append(&mut later);
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PAGE: &[u8] = b"\x01r\x0f\x01f\x0c\x01q\xd8\x04\x00\x01v\x01q\x03\x0a\x00";

    #[test]
    fn the_layout_is_pinned() {
        let cell = |timestamp, value: &'static str, ttl_ms| Cell {
            family: "f".into(),
            qualifier: "q".into(),
            timestamp,
            value: value.into(),
            ttl_ms,
        };
        let page = ScanPage { packed_rows: PAGE.into(), ..Default::default() }.unpack().unwrap();
        let cells = vec![cell(300, "v", None), cell(298, "", Some(9))];
        assert_eq!(page.rows, [Row { key: "r".into(), cells, partial: false }]);
    }

    #[test]
    fn a_cut_page_is_an_error() {
        for length in 1..PAGE.len() {
            assert!(ScanPage { packed_rows: PAGE[..length].into(), ..Default::default() }.unpack().is_err());
        }
    }
}
