//! A row of a reply. One that was read as it is stored goes from that form straight into KeyValues.

use super::{CELL_MEMORY, CELL_OVERHEAD, encoding_memory, push_key_value};
use bytes::Bytes;
use rangebase_proto::{Row, packed};

pub enum ResultRow {
    Cells(Row),
    Packed(PackedRow),
}

/// A whole row, whose bytes are known to be sound.
pub struct PackedRow {
    key: Bytes,
    families: Bytes,
    size: RowSize,
}

#[derive(Clone, Copy)]
pub struct RowSize {
    key_bytes: usize,
    pub cells: usize,
    /// Of the cells' families, qualifiers and values.
    pub content_bytes: usize,
}

impl RowSize {
    pub fn of(key: &[u8], cells: &[rangebase_proto::Cell]) -> Self {
        Self { key_bytes: key.len(), cells: cells.len(), content_bytes: super::content_bytes(cells) }
    }

    /// HBase's form repeats the row key in every cell.
    pub fn encoded_bytes(self) -> usize {
        self.cells * (CELL_OVERHEAD + self.key_bytes) + self.content_bytes
    }

    /// The memory of the row as cells. A packed row counts as much, as it may yet be unpacked.
    pub fn memory(self) -> usize {
        size_of::<ResultRow>() + self.key_bytes + self.cells * CELL_MEMORY + self.content_bytes
    }

    /// The most that the row takes from its read until the socket has taken it.
    pub fn reply_memory(self, in_block: bool) -> usize {
        self.memory() + encoding_memory(self.cells, self.encoded_bytes(), in_block)
    }

    /// The part of [`Self::reply_memory`] that the cells' strings take.
    pub fn content_memory(self, in_block: bool) -> usize {
        self.content_bytes + encoding_memory(0, self.content_bytes, in_block)
    }
}

impl PackedRow {
    pub fn new(key: Bytes, families: Bytes) -> rangebase_proto::Result<Self> {
        let mut size = RowSize::of(&key, &[]);
        packed::visit_cells(&families, |family, qualifier, version| {
            size.cells += 1;
            size.content_bytes += family.len() + qualifier.len() + version.value.len();
        })?;
        Ok(Self { key, families, size })
    }

    pub fn size(&self) -> RowSize {
        self.size
    }

    pub fn unpack(self) -> Row {
        let cells = packed::unpack_families(&self.families).expect("it has been read before");
        Row { key: self.key, cells, partial: false }
    }
}

impl ResultRow {
    pub fn key(&self) -> &[u8] {
        let (Self::Cells(Row { key, .. }) | Self::Packed(PackedRow { key, .. })) = self;
        key
    }

    pub fn size(&self) -> RowSize {
        match self {
            Self::Cells(row) => RowSize::of(&row.key, &row.cells),
            Self::Packed(row) => row.size,
        }
    }

    pub fn is_partial(&self) -> bool {
        matches!(self, Self::Cells(Row { partial: true, .. }))
    }

    pub fn into_cells(self) -> Row {
        match self {
            Self::Cells(row) => row,
            Self::Packed(row) => row.unpack(),
        }
    }

    /// Copies its strings, so that the buffers that they came in can be freed.
    pub fn detach(&mut self) {
        match self {
            Self::Cells(row) => super::detach(row),
            Self::Packed(PackedRow { key, families, .. }) => {
                *families = [&key[..], families].concat().into();
                *key = families.split_to(key.len());
            }
        }
    }

    /// Appends its KeyValues.
    pub fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Self::Cells(Row { key, cells, .. }) => {
                for cell in cells {
                    push_key_value(out, key, &cell.family, &cell.qualifier, cell.timestamp, &cell.value);
                }
            }
            Self::Packed(PackedRow { key, families, .. }) => {
                let encoded = packed::visit_cells(families, |family, qualifier, version| {
                    push_key_value(out, key, family, qualifier, version.timestamp, version.value);
                });
                encoded.expect("it has been read before");
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FAMILIES: &[u8] = b"\x01f\x0c\x01q\xd8\x04\x00\x01v\x01q\x03\x0a\x00\x02gg\x06\x00\x02\x00\x02vw";

    #[test]
    fn a_packed_row_gives_the_bytes_and_the_sizes_of_its_cells() {
        let packed = || PackedRow::new("row".into(), FAMILIES.into()).unwrap();
        let mut detached = ResultRow::Packed(packed());
        detached.detach();
        let [cells, packed, detached] = [ResultRow::Cells(packed().unpack()), ResultRow::Packed(packed()), detached]
            .map(|row| {
                let mut block = Vec::new();
                row.encode(&mut block);
                assert_eq!((row.size().cells, row.size().encoded_bytes()), (3, block.len()));
                (block, row.size().reply_memory(true))
            });
        assert_eq!([&packed, &detached], [&cells; 2]);
    }

    #[test]
    fn a_cut_row_is_an_error() {
        assert!(PackedRow::new("row".into(), FAMILIES[..FAMILIES.len() - 1].into()).is_err());
    }
}
