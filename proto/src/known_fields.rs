//! Keeps the settings that an older client does not know.
//!
//! A client alters a table by sending its whole schema back, without the fields that it dropped in decoding. This works
//! on the encoded messages, so a new field needs only a number above all earlier ones of its message.

use crate::TableSchema;
use crate::fields::take_field;
use prost::Message;

/// The highest field numbers of `TableSchema` and of `FamilySchema` that a program was built with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KnownFields {
    pub table: u32,
    pub family: u32,
}

impl KnownFields {
    /// The fields of release 42b44ae, and of any caller that names none.
    pub const FIRST: Self = Self { table: 10, family: 8 };
    pub const ALL: Self = include!(concat!(env!("OUT_DIR"), "/known_fields.rs"));

    /// Adds to `sent` the further fields of `stored`, unless it sets them. A new family gets none.
    pub fn carry_over(self, stored: &TableSchema, sent: &mut TableSchema) {
        for family in &mut sent.families {
            if let Some(kept) = stored.families.iter().find(|kept| kept.id == family.id) {
                carry_over(kept, family, self.family);
            }
        }
        carry_over(stored, sent, self.table);
    }
}

fn carry_over<M: Message>(stored: &M, sent: &mut M, highest_known: u32) {
    let (stored, sent_bytes) = (stored.encode_to_vec(), sent.encode_to_vec());
    let set: Vec<u32> = fields(&sent_bytes).map(|(number, _)| number).collect();
    for (_, field) in fields(&stored).filter(|(number, _)| *number > highest_known && !set.contains(number)) {
        sent.merge(field).expect("a message of this type encoded it");
    }
}

/// The number and the whole encoding of each field of a message that was encoded here.
fn fields(mut rest: &[u8]) -> impl Iterator<Item = (u32, &[u8])> {
    std::iter::from_fn(move || {
        let start = Some(rest).filter(|rest| !rest.is_empty())?;
        let (number, _) = take_field(&mut rest).expect("it was just encoded");
        Some((number as u32, &start[..start.len() - rest.len()]))
    })
}
