//! What a request would take in memory, found before it is decoded.
//!
//! Two bytes on the wire can become a hundred in memory, so a message's size alone does not bound it. The walk here
//! allocates nothing, and stops at the first limit that is passed.

use super::{Action, ColumnEdit, Columns, Condition, FamilyEdits, FamilyTimeRange, Get, Mutation, Pair};
use crate::exception::{Class, Exception, Result};
use bytes::Bytes;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use rangebase_proto::limits;

const FIELDS_PER_REQUEST: usize = 1_000_000;
/// Twice the longest region name that is given out, which holds a row key.
pub const REGION_NAME_BYTES: usize = 64 << 10;

/// The fields of a message that allocate when they are decoded. The numbers are those of `proto/data.proto`.
pub struct Layout(&'static [Field]);

struct Field {
    number: u32,
    bytes: usize,
    inner: Option<&'static Layout>,
    tally: Option<Tally>,
    /// The field holds strings, which decoding copies.
    is_copied: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Tally {
    Actions,
    Edits,
    Columns,
    /// Not a count: each is checked for its length.
    RegionName,
}

/// An item of a list, which may be half empty.
const fn list<T>(number: u32, inner: Option<&'static Layout>, tally: Option<Tally>) -> Field {
    Field { number, bytes: 2 * size_of::<T>(), inner, tally, is_copied: false }
}

const fn single<T>(number: u32, inner: &'static Layout) -> Field {
    Field { number, bytes: size_of::<T>(), inner: Some(inner), tally: None, is_copied: false }
}

/// A filter or a condition, whose lists stay encoded for now.
const fn with_strings<T>(number: u32) -> Field {
    Field { number, bytes: size_of::<T>(), inner: None, tally: None, is_copied: true }
}

const REGION: Field = Field { number: 1, bytes: 0, inner: None, tally: Some(Tally::RegionName), is_copied: false };

const COLUMNS: Layout = Layout(&[list::<Bytes>(2, None, Some(Tally::Columns))]);
const GET: Layout = Layout(&[
    list::<Columns>(2, Some(&COLUMNS), None),
    list::<Pair>(3, None, None),
    with_strings::<()>(4),
    list::<FamilyTimeRange>(13, None, None),
]);
const SCAN: Layout = Layout(&[
    list::<Columns>(1, Some(&COLUMNS), None),
    list::<Pair>(2, None, None),
    with_strings::<()>(5),
    list::<FamilyTimeRange>(19, None, None),
]);
const FAMILY_EDITS: Layout = Layout(&[list::<ColumnEdit>(2, None, Some(Tally::Edits))]);
const MUTATION: Layout = Layout(&[list::<FamilyEdits>(3, Some(&FAMILY_EDITS), None), list::<Pair>(5, None, None)]);
pub const ACTION: Layout = Layout(&[single::<Mutation>(2, &MUTATION), single::<Get>(3, &GET)]);
pub const ATOMIC_GROUP: Layout =
    Layout(&[list::<Action>(3, Some(&ACTION), Some(Tally::Actions)), with_strings::<Condition>(4), REGION]);

pub const GET_REQUEST: Layout = Layout(&[single::<()>(2, &GET), REGION]);
pub const SCAN_REQUEST: Layout = Layout(&[single::<()>(2, &SCAN), REGION]);
pub const MUTATE_REQUEST: Layout = Layout(&[single::<()>(2, &MUTATION), with_strings::<Condition>(3), REGION]);

#[derive(Default)]
struct LayoutWalk {
    bytes: usize,
    fields: usize,
    tallies: [usize; 4],
    /// A list that is too long fails only its own action, so the batch is decoded all the same.
    in_batch: bool,
}

/// The bytes that decoding `message` allocates.
pub fn measure(layout: &Layout, message: &[u8]) -> Result<usize> {
    let mut walk = LayoutWalk::default();
    walk.visit(layout, message).map(|()| walk.bytes)
}

/// Like [`measure`], for a part of a batch.
pub fn measure_in_batch(layout: &Layout, message: &[u8]) -> Result<usize> {
    let mut walk = LayoutWalk { in_batch: true, ..LayoutWalk::default() };
    walk.visit(layout, message).map(|()| walk.bytes)
}

impl LayoutWalk {
    fn visit(&mut self, layout: &Layout, mut rest: &[u8]) -> Result<()> {
        let mut previous = 0;
        while let Some((number, content)) = next_field(&mut rest)? {
            self.fields += 1;
            if self.fields > FIELDS_PER_REQUEST {
                return Err(too_many_fields(FIELDS_PER_REQUEST));
            }
            let Some(field) = layout.0.iter().find(|field| field.number == number) else { continue };
            // A list starts with room for four.
            self.bytes +=
                if std::mem::replace(&mut previous, number) == number { field.bytes } else { 2 * field.bytes };
            self.bytes += if field.is_copied { content.len() } else { 0 };
            field.tally.map_or(Ok(()), |tally| self.count(tally, content))?;
            field.inner.map_or(Ok(()), |inner| self.visit(inner, content))?;
        }
        Ok(())
    }

    fn count(&mut self, tally: Tally, content: &[u8]) -> Result<()> {
        self.tallies[tally as usize] += 1;
        let count = self.tallies[tally as usize];
        Ok(match tally {
            Tally::Actions => limits::check("the atomic group", count, "actions or more", limits::BATCH_ITEMS),
            Tally::RegionName => limits::check("the region's name", content.len(), "bytes", REGION_NAME_BYTES),
            _ if self.in_batch => Ok(()),
            Tally::Edits => limits::check("the mutation", count, "edits or more", limits::MUTATION_EDITS),
            Tally::Columns => limits::check("the read", count, "columns or more", limits::SELECTED_COLUMNS),
        }?)
    }
}

pub fn too_many_fields(limit: usize) -> Exception {
    Exception::new(Class::RequestTooBig, format!("the request has more than {limit} fields, which is the limit"))
}

/// The contents of a message's fields with this number. It ends after an error.
pub fn repeated(mut rest: &[u8], wanted: u32) -> impl Iterator<Item = Result<&[u8]>> {
    let fields = std::iter::from_fn(move || next_field(&mut rest).inspect_err(|_| rest = &[]).transpose());
    fields.filter_map(move |field| field.map(|(number, content)| (number == wanted).then_some(content)).transpose())
}

/// The next field's number and, if it has a length, its content.
pub fn next_field<'a>(rest: &mut &'a [u8]) -> Result<Option<(u32, &'a [u8])>> {
    if rest.is_empty() {
        return Ok(None);
    }
    let (number, wire_type) = decode_key(rest).map_err(super::garbled)?;
    if wire_type != WireType::LengthDelimited {
        skip_field(wire_type, number, rest, DecodeContext::default()).map_err(super::garbled)?;
        return Ok(Some((number, &[])));
    }
    let length = usize::try_from(decode_varint(rest).map_err(super::garbled)?).unwrap_or(usize::MAX);
    let content = rest.split_off(..length).ok_or_else(|| super::garbled("a field is longer than its message"))?;
    Ok(Some((number, content)))
}

#[cfg(test)]
mod tests {
    use super::super::{MutateRequest, RegionActions};
    use super::*;
    use prost::Message;

    fn mutation(edits: usize) -> Mutation {
        let columns = vec![ColumnEdit::default(); edits];
        Mutation { families: vec![FamilyEdits { family: "f".into(), columns }], ..Default::default() }
    }

    #[test]
    fn the_measure_covers_what_decoding_allocates() {
        for edits in [1, 5, 1025, limits::MUTATION_EDITS] {
            let encoded = MutateRequest { mutation: mutation(edits), ..Default::default() }.encode_to_vec();
            let decoded = MutateRequest::decode(&encoded[..]).unwrap();
            let allocated = decoded.mutation.families[0].columns.capacity() * size_of::<ColumnEdit>();
            let measured = measure(&MUTATE_REQUEST, &encoded).unwrap();
            assert!((allocated..2 * allocated + 1024).contains(&measured), "{edits}: {measured} for {allocated}");
        }
    }

    #[test]
    fn lists_are_counted_across_the_pieces_that_decoding_would_join() {
        let piece = MutateRequest { mutation: mutation(1000), ..Default::default() }.encode_to_vec();
        let refusal = measure(&MUTATE_REQUEST, &piece.repeat(101)).unwrap_err();
        assert!(refusal.text.contains("100001 edits or more"), "{refusal:?}");
    }

    #[test]
    fn an_atomic_group_is_bounded_by_its_fields_and_actions() {
        let flood = [0x7a, 0].repeat(1_000_001);
        assert_eq!(measure_in_batch(&ATOMIC_GROUP, &flood).unwrap_err().class, Class::RequestTooBig);
        let batch =
            |actions| measure_in_batch(&ATOMIC_GROUP, &RegionActions { actions, ..Default::default() }.encode_to_vec());
        assert!(batch(vec![Action::default(); 100_001]).unwrap_err().text.contains("100001 actions"));
        assert!(batch(vec![Action { mutation: Some(mutation(100_001).into()), ..Default::default() }]).is_ok());
    }
}
