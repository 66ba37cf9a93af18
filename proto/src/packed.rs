//! Packed rows as they are stored, and as they travel to a caller that takes them so. `data.proto` gives the layout.

use crate::fields::take_varint;
use crate::{Cell, Code, Error, GetResult, Result, Row, ScanPage};
use bytes::Bytes;

/// Room for the cells of a usual row, so that their list is allocated once.
pub const USUAL_CELLS: usize = 12;

/// One version of a column, borrowed from where it is stored.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Version<'a> {
    pub timestamp: i64,
    pub ttl_ms: Option<u64>,
    pub value: &'a [u8],
}

/// The bytes end in the middle of a number or a string, or hold a number of more than 64 bits.
#[derive(Debug, PartialEq)]
pub struct CutShort;

impl CutShort {
    pub const MESSAGE: &str = "a packed row is cut short";
}

impl From<CutShort> for Error {
    fn from(_: CutShort) -> Self {
        Self::new(Code::Corruption, CutShort::MESSAGE)
    }
}

#[inline(always)]
pub fn take_number(bytes: &mut &[u8]) -> Result<u64, CutShort> {
    if let [small @ 0..0x80, rest @ ..] = *bytes {
        *bytes = rest;
        return Ok(u64::from(*small));
    }
    take_long_number(bytes)
}

/// Not inlined, which keeps [`take_number`] small: the usual number has one byte.
#[inline(never)]
fn take_long_number(bytes: &mut &[u8]) -> Result<u64, CutShort> {
    let before = *bytes;
    let number = take_varint(bytes).ok_or(CutShort)?;
    // Only one bit of a tenth byte fits, and `take_varint` drops the others.
    let overflows = before.len() - bytes.len() == 10 && before[9] > 1;
    if overflows { Err(CutShort) } else { Ok(number) }
}

/// Appends a varint: seven bits a byte, lowest first, with the top bit set in all bytes but the last.
#[inline]
pub fn push_number(out: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

#[inline(always)]
fn take_string<'a>(bytes: &mut &'a [u8]) -> Result<&'a [u8], CutShort> {
    let length = take_number(bytes)? as usize;
    bytes.split_off(..length).ok_or(CutShort)
}

#[inline]
pub fn push_string(out: &mut Vec<u8>, string: &[u8]) {
    push_number(out, string.len() as u64);
    out.extend_from_slice(string);
}

#[inline]
pub fn push_ttl(out: &mut Vec<u8>, ttl_ms: Option<u64>) {
    push_number(out, ttl_ms.map_or(0, |ttl| ttl.saturating_add(1)));
}

/// Appends the cells of one family of a row, which must come in order.
pub struct CellWriter<'a> {
    out: &'a mut Vec<u8>,
    previous: i64,
}

impl<'a> CellWriter<'a> {
    pub fn new(out: &'a mut Vec<u8>) -> Self {
        Self { out, previous: 0 }
    }

    #[inline(always)]
    pub fn push(&mut self, qualifier: &[u8], version: Version<'_>) {
        push_string(self.out, qualifier);
        let change = version.timestamp.wrapping_sub(self.previous);
        self.previous = version.timestamp;
        push_number(self.out, ((change << 1) ^ (change >> 63)) as u64);
        push_ttl(self.out, version.ttl_ms);
        push_string(self.out, version.value);
    }
}

pub fn push_cells<'a>(out: &mut Vec<u8>, cells: impl Iterator<Item = (&'a [u8], Version<'a>)>) {
    let mut writer = CellWriter::new(out);
    cells.for_each(|(qualifier, version)| writer.push(qualifier, version));
}

/// Reads the next cell's qualifier and version. `previous` is the timestamp of the cell before it, or zero.
#[inline(always)]
pub fn take_cell<'a>(cells: &mut &'a [u8], previous: i64) -> Result<Option<(&'a [u8], Version<'a>)>, CutShort> {
    if cells.is_empty() {
        return Ok(None);
    }
    let qualifier = take_string(cells)?;
    let zigzag = take_number(cells)?;
    let timestamp = previous.wrapping_add((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
    let ttl_ms = take_number(cells)?.checked_sub(1);
    Ok(Some((qualifier, Version { timestamp, ttl_ms, value: take_string(cells)? })))
}

/// Shows `visit` the family, the qualifier and the version of each cell in one row's families.
#[inline]
pub fn visit_cells<'a>(
    mut families: &'a [u8],
    mut visit: impl FnMut(&'a [u8], &'a [u8], Version<'a>),
) -> Result<(), CutShort> {
    while !families.is_empty() {
        let (family, mut rest, mut previous) = (take_string(&mut families)?, take_string(&mut families)?, 0);
        while let Some((qualifier, version)) = take_cell(&mut rest, previous)? {
            previous = version.timestamp;
            visit(family, qualifier, version);
        }
    }
    Ok(())
}

/// Unpacks one row's families, whose buffer the cells share.
pub fn unpack_families(families: &Bytes) -> Result<Vec<Cell>> {
    let mut cells = Vec::with_capacity(USUAL_CELLS);
    visit_cells(families, |family, qualifier, Version { timestamp, ttl_ms, value }| {
        let [family, qualifier, value] = [family, qualifier, value].map(|string| families.slice_ref(string));
        cells.push(Cell { family, qualifier, timestamp, value, ttl_ms });
    })?;
    Ok(cells)
}

/// The key and the families of each of a page's packed rows.
pub fn rows(packed: &Bytes) -> impl Iterator<Item = Result<(Bytes, Bytes), CutShort>> {
    let mut rest = &packed[..];
    std::iter::from_fn(move || {
        let mut row = Some(std::mem::take(&mut rest)).filter(|row| !row.is_empty())?;
        let strings = take_string(&mut row).and_then(|key| Ok((key, take_string(&mut row)?)));
        Some(strings.map(|(key, families)| {
            rest = row;
            (packed.slice_ref(key), packed.slice_ref(families))
        }))
    })
}

impl GetResult {
    /// The result as a caller that takes nothing packed would have got it.
    pub fn unpack(mut self) -> Result<Self> {
        let packed = std::mem::take(&mut self.packed_cells);
        if !packed.is_empty() {
            let mut later = std::mem::replace(&mut self.cells, unpack_families(&packed)?);
            self.cells.append(&mut later);
        }
        Ok(self)
    }
}

impl ScanPage {
    /// The page as a caller that takes nothing packed would have got it.
    pub fn unpack(mut self) -> Result<Self> {
        let packed = std::mem::take(&mut self.packed_rows);
        let mut later = std::mem::take(&mut self.rows);
        for row in rows(&packed) {
            let (key, families) = row?;
            self.rows.push(Row { key, cells: unpack_families(&families)?, partial: false });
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
    fn numbers_are_protobuf_varints() {
        for number in (0..64).flat_map(|bit| [(1 << bit) - 1, 1 << bit]).chain([u64::MAX]) {
            let (mut ours, mut theirs) = (Vec::new(), Vec::new());
            push_number(&mut ours, number);
            prost::encode_length_delimiter(number as usize, &mut theirs).unwrap();
            assert_eq!(ours, theirs);
            assert_eq!(take_number(&mut &ours[..]), Ok(number));
            assert_eq!(take_number(&mut &ours[..ours.len() - 1]), Err(CutShort));
        }
        assert_eq!(take_number(&mut &b"\xff\xff\xff\xff\xff\xff\xff\xff\xff\x02"[..]), Err(CutShort));
    }

    #[test]
    fn a_cut_page_is_an_error() {
        for length in 1..PAGE.len() {
            assert!(ScanPage { packed_rows: PAGE[..length].into(), ..Default::default() }.unpack().is_err());
        }
    }
}
