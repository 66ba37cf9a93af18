//! The long list of a batch, kept in about the bytes that it came in. As a tree it would take ten times as many.

use super::{Fields, Value};
use bytes::Bytes;
use prost::encoding::{decode_varint, encode_varint};
use thrift::protocol::TType;

/// No item starts later than this in its chunk.
const CHUNK_BITS: u32 = 16;

// A value starts with a number that holds one of these, and above them its field's id.
const KIND_BITS: u32 = 3;
const FALSE: u64 = 0;
const TRUE: u64 = 1;
const LONG: u64 = 2;
const BINARY: u64 = 3;
const STRUCT: u64 = 4;
const LIST: u64 = 5;
/// A type that no item of a batch has. It comes back as another such, and is refused like that.
const FOREIGN: u64 = 6;

#[derive(Default)]
pub struct Packer {
    packed: Packed,
    open: Vec<u8>,
}

impl Packer {
    pub fn push(&mut self, item: Value) {
        let before = self.open.len();
        pack(0, item, &mut self.open);
        self.packed.bytes += self.open.len() - before;
        self.packed.count += 1;
        if self.open.len() >> CHUNK_BITS > 0 {
            self.close_chunk();
        }
    }

    pub fn bytes(&self) -> usize {
        self.packed.bytes
    }

    pub fn finish(mut self) -> Packed {
        self.close_chunk();
        self.packed
    }

    fn close_chunk(&mut self) {
        self.packed.chunks.push(std::mem::take(&mut self.open).into_boxed_slice().into());
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Packed {
    chunks: Vec<Bytes>,
    pub count: usize,
    pub bytes: usize,
}

impl Packed {
    /// The items, each with its position, which rises. Their strings share the list's memory.
    pub fn items(&self) -> impl Iterator<Item = (u32, Value)> + Clone + Send {
        let (mut number, mut offset) = (0, 0);
        std::iter::from_fn(move || {
            while offset == self.chunks.get(number)?.len() {
                (number, offset) = (number + 1, 0);
            }
            let (chunk, position) = (&self.chunks[number], (number << CHUNK_BITS | offset) as u32);
            let mut rest = &chunk[offset..];
            let (_, item) = unpack(chunk, &mut rest);
            offset = chunk.len() - rest.len();
            Some((position, item))
        })
    }

    pub fn at(&self, position: u32) -> Value {
        let chunk = &self.chunks[(position >> CHUNK_BITS) as usize];
        unpack(chunk, &mut &chunk[(position % (1 << CHUNK_BITS)) as usize..]).1
    }
}

fn pack(id: i16, value: Value, out: &mut Vec<u8>) {
    let mut start = |kind: u64, number: Option<u64>| {
        encode_varint(u64::from(id.cast_unsigned()) << KIND_BITS | kind, out);
        number.into_iter().for_each(|number| encode_varint(number, out));
    };
    match value {
        Value::Bool(flag) => start(if flag { TRUE } else { FALSE }, None),
        Value::I64(number) => start(LONG, Some(number.cast_unsigned())),
        Value::Binary(bytes) => {
            start(BINARY, Some(bytes.len() as u64));
            out.extend_from_slice(&bytes);
        }
        Value::Struct(Fields(fields)) => {
            start(STRUCT, Some(fields.len() as u64));
            fields.into_iter().for_each(|(id, value)| pack(id, value, out));
        }
        Value::List(_, items) => {
            start(LIST, Some(items.len() as u64));
            items.into_iter().for_each(|item| pack(0, item, out));
        }
        _ => start(FOREIGN, None),
    }
}

fn unpack(chunk: &Bytes, rest: &mut &[u8]) -> (i16, Value) {
    let mut number = || decode_varint(rest).expect("it was packed here");
    let start = number();
    let value = match start % (1 << KIND_BITS) {
        FALSE => Value::Bool(false),
        TRUE => Value::Bool(true),
        LONG => Value::I64(number().cast_signed()),
        BINARY => {
            let length = number() as usize;
            Value::Binary(chunk.slice_ref(rest.split_off(..length).expect("it was packed here")))
        }
        STRUCT => Value::Struct(Fields((0..number()).map(|_| unpack(chunk, rest)).collect())),
        LIST => Value::List(TType::Struct, (0..number()).map(|_| unpack(chunk, rest).1).collect()),
        _ => Value::I8(0),
    };
    ((start >> KIND_BITS) as i16, value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn items_come_back_in_order_and_by_place_across_chunks() {
        let item = |number: usize| {
            let inner =
                Value::structure([(1, Value::Bool(number.is_multiple_of(2))), (300, Value::I64(-(number as i64)))]);
            Value::structure([(1, Value::binary(vec![7; number % 5 * number])), (2, Value::structs([inner]))])
        };
        let items: Vec<_> = (0..2000).chain([40_002, 0, 40_002]).map(item).collect();
        let mut packer = Packer::default();
        items.iter().for_each(|item| packer.push(item.clone()));
        let packed = packer.finish();
        assert!(packed.items().map(|(_, item)| item).eq(items));
        assert!(packed.items().all(|(position, item)| packed.at(position) == item));
    }
}
