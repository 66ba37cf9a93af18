//! Composite keys, whose bytes sort as their tuples do.
//!
//! A key is its parts, one after another. No part's bytes are a prefix of another's. So two keys first differ inside
//! their first unequal parts, and inverting a part's bits reverses its order.

mod parts;
#[cfg(test)]
mod tests;

use crate::{Error, IntoBytes, Result};
use bytes::Bytes;
use rangebase_proto::text;
use std::cmp::Reverse;
use std::fmt;

/// A row key or a qualifier from a tuple of up to 8 parts, or from one part.
///
/// A part is a string, bytes, an integer, a float or a `bool`, and [`Desc`](super::Desc) makes it descend. Keys sort as
/// their tuples do. The key of a tuple's first parts is a prefix of exactly the keys that have those parts.
///
/// A part's type is stored with it, so `7i32` and `7i64` make different keys, and a bare `7` is an `i32`.
///
/// `Partitioning::hash_before("\0")` hashes a table by a first part that is an ascending string or bytes.
pub fn key(parts: impl ToKey) -> Key {
    // Room for a typical key, which then takes one allocation.
    let mut key = Key(Vec::with_capacity(48));
    parts.write_key(&mut key);
    key
}

/// Reads back what [`key`] made. `T` must name every part, each with the type and direction that it was written in.
pub fn parse_key<T: FromKey>(key: impl AsRef<[u8]>) -> Result<T> {
    let key = key.as_ref();
    let mut reader = KeyReader { rest: key, parts_begun: 0, descending: false };
    let parsed = T::read_key(&mut reader).and_then(|parts| match reader.rest.len() {
        0 => Ok(parts),
        left => Err(Error::invalid(format!("{left} more bytes follow part {}", reader.parts_begun))),
    });
    parsed.map_err(|error| Error::new(error.kind(), format!("cannot parse the key '{}': {error}", text::excerpt(key))))
}

/// The bytes that [`key`] makes. Any call that takes a row key, a prefix or a qualifier takes it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(Vec<u8>);

impl AsRef<[u8]> for Key {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl IntoBytes for Key {
    fn into_bytes(self) -> Bytes {
        self.0.into()
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "Key(b\"{}\")", self.0.escape_ascii())
    }
}

/// One or more parts of a [`key`]. Implement it for a type of your own by passing the call on to its fields.
pub trait ToKey {
    /// Adds the parts to the end of `key`.
    fn write_key(&self, key: &mut Key);
}

/// What [`parse_key`] can read. Implement it for a type of your own by passing the call on to its fields.
pub trait FromKey: Sized {
    /// Takes the next parts from `reader`.
    fn read_key(reader: &mut KeyReader) -> Result<Self>;
}

/// The parts of a key that [`FromKey`] has not taken yet.
#[derive(Debug)]
pub struct KeyReader<'a> {
    rest: &'a [u8],
    parts_begun: usize,
    descending: bool,
}

impl<T: ToKey + ?Sized> ToKey for &T {
    fn write_key(&self, key: &mut Key) {
        T::write_key(self, key);
    }
}

/// A key as the first part of another extends it.
impl ToKey for Key {
    fn write_key(&self, key: &mut Key) {
        key.0.extend(&self.0);
    }
}

impl<T: ToKey> ToKey for Reverse<T> {
    fn write_key(&self, key: &mut Key) {
        let start = key.0.len();
        self.0.write_key(key);
        key.0[start..].iter_mut().for_each(|byte| *byte = !*byte);
    }
}

impl<T: FromKey> FromKey for Reverse<T> {
    fn read_key(reader: &mut KeyReader) -> Result<Self> {
        reader.descending ^= true;
        let part = T::read_key(reader);
        reader.descending ^= true;
        part.map(Reverse)
    }
}

macro_rules! tuples {
    ($(($($part:ident $index:tt),+))*) => {$(
        impl<$($part: ToKey),+> ToKey for ($($part,)+) {
            fn write_key(&self, key: &mut Key) {
                $(self.$index.write_key(key);)+
            }
        }

        impl<$($part: FromKey),+> FromKey for ($($part,)+) {
            fn read_key(reader: &mut KeyReader) -> Result<Self> {
                Ok(($($part::read_key(reader)?,)+))
            }
        }
    )*};
}

tuples! {
    (A 0)
    (A 0, B 1)
    (A 0, B 1, C 2)
    (A 0, B 1, C 2, D 3)
    (A 0, B 1, C 2, D 3, E 4)
    (A 0, B 1, C 2, D 3, E 4, F 5)
    (A 0, B 1, C 2, D 3, E 4, F 5, G 6)
    (A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7)
}
