//! Divides a call's cells into writes: by row, in the source's order, and within the limits on a mutation. No I/O.

use super::edit::{Meaning, meaning};
use super::request::{Entry, WalBatch};
use super::survey::Survey;
use crate::cells::CellRef;
use crate::exception::{Exception, Result};
use rangebase_proto::edit::Kind;
use rangebase_proto::limits;
use std::cmp::Ordering;
use std::ops::{Add, Range};

/// The most that an encoded edit has beside its family, qualifier and value.
const EDIT_OVERHEAD: usize = 48;
/// Where a KeyValue in a block has its row.
const ROW_AT: usize = 14;
/// A piece keeps so much of its row key, as the keys lie scattered in the block and are slow to reach.
const PREFIX_BYTES: usize = 16;

/// The most that one mutation may hold, with room for its row key.
const LARGEST: Size = Size {
    edits: limits::MUTATION_EDITS as u32,
    bytes: (limits::MUTATION_BYTES - 2 * limits::ROW_KEY_BYTES) as u32,
    family_deletes: 256,
};
/// Entries of one row share a write up to this size.
const JOINED: Size = Size { edits: 4096, bytes: 1 << 20, ..LARGEST };

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Size {
    pub edits: u32,
    pub bytes: u32,
    family_deletes: u32,
}

impl Size {
    fn of(cell: &CellRef<'_>, kind: Kind) -> Self {
        let bytes = EDIT_OVERHEAD + cell.family.len() + cell.qualifier.len() + cell.value.len();
        let family_deletes = matches!(kind, Kind::DeleteFamily | Kind::DeleteFamilyVersion).into();
        Self { edits: 1, bytes: bytes as u32, family_deletes }
    }

    fn fits(self, limit: Self) -> bool {
        self.edits <= limit.edits && self.bytes <= limit.bytes && self.family_deletes <= limit.family_deletes
    }
}

impl Add for Size {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            edits: self.edits + other.edits,
            bytes: self.bytes + other.bytes,
            family_deletes: self.family_deletes + other.family_deletes,
        }
    }
}

/// Neighbouring cells of one entry and one row, which fit one mutation.
#[derive(Default)]
pub struct Piece {
    /// Its table's position in the survey.
    pub table: u32,
    entry: u32,
    start: u32,
    end: u32,
    size: Size,
    /// Padded with zeros.
    prefix: [u8; PREFIX_BYTES],
    pub row_bytes: u16,
}

impl Piece {
    fn new(table: u32, entry: u32, start: u32, row: &[u8]) -> Self {
        let (mut prefix, kept) = ([0; PREFIX_BYTES], row.len().min(PREFIX_BYTES));
        prefix[..kept].copy_from_slice(&row[..kept]);
        let row_bytes = row.len().try_into().expect("a KeyValue has two bytes for it");
        Self { table, entry, start, prefix, row_bytes, ..Self::default() }
    }

    /// By table, and then by row.
    pub fn compare(&self, other: &Self, block: &[u8]) -> Ordering {
        let known = |piece: &Self| (piece.table, u128::from_be_bytes(piece.prefix));
        known(self).cmp(&known(other)).then_with(|| self.row(block).cmp(other.row(block)))
    }

    /// Where its cells are in the block.
    pub fn cells(&self) -> Range<usize> {
        self.start as usize..self.end as usize
    }

    pub fn row<'a>(&self, block: &'a [u8]) -> &'a [u8] {
        &block[self.start as usize + ROW_AT..][..self.row_bytes.into()]
    }
}

/// Finds where pieces start, as the cells pass by.
#[derive(Default)]
pub struct Cutter<'a> {
    entry: u32,
    row: &'a [u8],
    end: usize,
    size: Size,
}

pub struct Cut {
    pub starts_piece: bool,
    /// Of the piece, up to and with this cell.
    size: Size,
}

impl<'a> Cutter<'a> {
    pub fn add(&mut self, entry: &Entry, cell: &CellRef<'a>, kind: Kind, place: Range<usize>) -> Cut {
        let own = Size::of(cell, kind);
        let is_next = (self.entry, self.end, self.row) == (entry.number, place.start, cell.row);
        let joined = Some(self.size + own).filter(|size| is_next && size.fits(LARGEST));
        *self = Self { entry: entry.number, row: cell.row, end: place.end, size: joined.unwrap_or(own) };
        Cut { starts_piece: joined.is_none(), size: self.size }
    }
}

/// The pieces of all edits, and how many come before the call's first bulk load. Those and the rest are each sorted by
/// table, row and place in the call.
pub fn pieces(batch: &WalBatch, survey: &Survey<'_>) -> Result<(Vec<Piece>, usize)> {
    let tables: Vec<_> = survey.tables.keys().collect();
    let (mut pieces, mut cutter) = (Vec::with_capacity(survey.pieces), Cutter::default());
    let narrow = |offset| u32::try_from(offset).expect("a block is shorter than 4 GiB");
    batch.walk::<Exception>(|entry, cell, place| {
        let Meaning::Edit(kind) = meaning(&cell) else { return Ok(()) };
        let Cut { starts_piece, size } = cutter.add(entry, &cell, kind, place.clone());
        if starts_piece {
            let table = tables.binary_search(&&entry.table).expect("the survey has every table") as u32;
            pieces.push(Piece::new(table, entry.number, narrow(place.start), cell.row));
        }
        let piece = pieces.last_mut().expect("the first edit starts a piece");
        (piece.end, piece.size) = (narrow(place.end), size);
        Ok(())
    })?;
    let early = pieces.partition_point(|piece| survey.first_load_at.is_none_or(|at| piece.cells().start < at));
    for part in <[_; 2]>::from(pieces.split_at_mut(early)) {
        part.sort_unstable_by(|left, right| left.compare(right, &batch.block).then(left.start.cmp(&right.start)));
    }
    Ok((pieces, early))
}

/// Divides one row's pieces into writes. An entry is divided only if no mutation can hold it.
pub fn writes(mut row: &[Piece]) -> impl Iterator<Item = (&[Piece], Size)> {
    std::iter::from_fn(move || {
        let first_entry = row.first()?.entry;
        let (mut size, mut write) = (Size::default(), (0, Size::default()));
        for (index, piece) in row.iter().enumerate() {
            let is_first_entry = piece.entry == first_entry;
            size = size + piece.size;
            if !size.fits(if is_first_entry { LARGEST } else { JOINED }) {
                break;
            }
            if is_first_entry || row.get(index + 1).is_none_or(|next| next.entry != piece.entry) {
                write = (index + 1, size);
            }
        }
        assert!(write.0 > 0, "a piece fits a mutation");
        Some((row.split_off(..write.0)?, write.1))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The lengths of the writes of pieces that are given by entry, kibibytes and deletes of a family.
    fn lengths(pieces: &[(u32, u32, u32)]) -> Vec<usize> {
        let piece = |&(entry, kibibytes, family_deletes): &(u32, u32, u32)| Piece {
            entry,
            size: Size { edits: 1, bytes: kibibytes << 10, family_deletes },
            ..Piece::default()
        };
        writes(&pieces.iter().map(piece).collect::<Vec<_>>()).map(|(write, _)| write.len()).collect()
    }

    #[test]
    fn pieces_compare_as_their_rows_do_whatever_their_prefixes() {
        let long = [7; PREFIX_BYTES];
        let rows = [&b"\0"[..], b"\0\0", b"\0\x01", &long[1..], &long, &[&long[..], b"\0"].concat(), &[7; 40], b"\xff"];
        let mut block = Vec::new();
        let pieces = rows.map(|row| {
            let piece = Piece::new(0, 0, block.len() as u32, row);
            block.extend([0; ROW_AT].iter().chain(row));
            piece
        });
        for (left, right) in (0..rows.len()).flat_map(|left| (0..rows.len()).map(move |right| (left, right))) {
            assert_eq!(pieces[left].compare(&pieces[right], &block), rows[left].cmp(rows[right]), "{left} {right}");
        }
    }

    #[test]
    fn entries_are_joined_whole() {
        assert_eq!(lengths(&[(0, 1, 0), (1, 1, 0), (1, 1, 0), (2, 1, 0)]), [4]);
        assert_eq!(lengths(&[(0, 400, 0), (1, 400, 0), (1, 400, 0), (2, 1, 0)]), [1, 3]);
        assert_eq!(lengths(&[(0, 1, 200), (1, 1, 50), (1, 1, 50)]), [1, 2]);
    }

    #[test]
    fn an_entry_is_divided_only_at_the_limits_of_a_mutation() {
        assert_eq!(lengths(&[(0, 10_000, 0), (0, 10_000, 0), (0, 10_000, 0), (0, 10_000, 0), (1, 1, 0)]), [3, 1, 1]);
        assert_eq!(lengths(&[(0, 1, 256), (0, 1, 1), (1, 1, 255)]), [1, 2]);
    }
}
