//! From columns to a struct or a map.

use super::Problem;
use crate::typed::Decode;
use crate::typed::value::wrong_length;
use crate::{Cell, Row};
use serde::de::value::{BorrowedStrDeserializer, SeqDeserializer};
use serde::de::{DeserializeSeed, Deserializer, IntoDeserializer, MapAccess, Visitor};
use serde::forward_to_deserialize_any;

type Result<T> = std::result::Result<T, Problem>;

/// Deserializes the cells of one family.
pub(super) struct Columns<'a> {
    /// Starts at the newest cell of the first column whose value has not been read.
    cells: &'a [Cell],
}

impl<'a> Columns<'a> {
    pub fn new(row: &'a Row, family: &[u8]) -> Self {
        let onwards = &row.cells()[row.cells().partition_point(|cell| cell.family() < family)..];
        Self { cells: &onwards[..onwards.partition_point(|cell| cell.family() == family)] }
    }
}

impl<'a> Deserializer<'a> for Columns<'a> {
    type Error = Problem;

    fn deserialize_any<V: Visitor<'a>>(self, _: V) -> Result<V::Value> {
        Err(Problem::not_columns())
    }

    fn deserialize_map<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_map(self)
    }

    fn deserialize_struct<V: Visitor<'a>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value> {
        visitor.visit_map(self)
    }

    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        if self.cells.is_empty() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'a>>(self, _: &str, visitor: V) -> Result<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    forward_to_deserialize_any! {
        <V: Visitor<'a>>
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit unit_struct seq tuple
        tuple_struct enum identifier ignored_any
    }
}

impl<'a> MapAccess<'a> for Columns<'a> {
    type Error = Problem;

    fn next_key_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        let Some(qualifier) = self.cells.first().map(Cell::qualifier) else { return Ok(None) };
        let key = seed.deserialize(OneCell(qualifier));
        key.map(Some).map_err(|problem| Problem::new(format!("in its qualifier, {problem}")).at(qualifier))
    }

    fn next_value_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Result<S::Value> {
        let newest = self.cells.first().ok_or_else(|| Problem::new("a value was asked for after the last column"))?;
        let versions = self.cells.iter().take_while(|cell| cell.qualifier() == newest.qualifier()).count();
        self.cells = &self.cells[versions..];
        seed.deserialize(OneCell(newest.value())).map_err(|problem| problem.at(newest.qualifier()))
    }
}

/// Deserializes a cell's value or its qualifier.
struct OneCell<'a>(&'a [u8]);

macro_rules! decoded {
    ($($method:ident $visit:ident,)*) => {$(
        fn $method<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
            visitor.$visit(Decode::decode(self.0)?)
        }
    )*};
}

impl<'a> Deserializer<'a> for OneCell<'a> {
    type Error = Problem;

    decoded! {
        deserialize_i8 visit_i8, deserialize_i16 visit_i16, deserialize_i32 visit_i32, deserialize_i64 visit_i64,
        deserialize_u8 visit_u8, deserialize_u16 visit_u16, deserialize_u32 visit_u32, deserialize_u64 visit_u64,
        deserialize_i128 visit_i128, deserialize_u128 visit_u128, deserialize_f32 visit_f32, deserialize_f64 visit_f64,
        deserialize_bool visit_bool, deserialize_char visit_borrowed_str,
        deserialize_str visit_borrowed_str, deserialize_string visit_borrowed_str,
        deserialize_bytes visit_borrowed_bytes, deserialize_byte_buf visit_borrowed_bytes,
    }

    fn deserialize_any<V: Visitor<'a>>(self, _: V) -> Result<V::Value> {
        Err(Problem::new(
            "a cell does not record its type, which #[serde(flatten)], untagged enums and types like JSON values need",
        ))
    }

    fn deserialize_identifier<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        match str::from_utf8(self.0) {
            Ok(name) => visitor.visit_borrowed_str(name),
            Err(_) => visitor.visit_borrowed_bytes(self.0),
        }
    }

    fn deserialize_ignored_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_unit()
    }

    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_some(self)
    }

    fn deserialize_unit<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        self.deserialize_unit_struct("()", visitor)
    }

    fn deserialize_unit_struct<V: Visitor<'a>>(self, name: &str, visitor: V) -> Result<V::Value> {
        if self.0.is_empty() { visitor.visit_unit() } else { Err(wrong_length(self.0, name, 0).into()) }
    }

    fn deserialize_newtype_struct<V: Visitor<'a>>(self, _: &str, visitor: V) -> Result<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'a>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value> {
        visitor.visit_enum(BorrowedStrDeserializer::new(Decode::decode(self.0)?))
    }

    fn deserialize_seq<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        // This also fails if the visitor leaves bytes over.
        SeqDeserializer::new(self.0.iter().copied().map(Byte)).deserialize_any(visitor)
    }

    fn deserialize_tuple<V: Visitor<'a>>(self, length: usize, visitor: V) -> Result<V::Value> {
        if self.0.len() != length {
            return Err(wrong_length(self.0, "the array or tuple", length).into());
        }
        self.deserialize_seq(visitor)
    }

    fn deserialize_map<V: Visitor<'a>>(self, _: V) -> Result<V::Value> {
        Err(Problem::nested("a struct or a map"))
    }

    fn deserialize_struct<V: Visitor<'a>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value> {
        self.deserialize_map(visitor)
    }

    fn deserialize_tuple_struct<V: Visitor<'a>>(self, _: &str, _: usize, visitor: V) -> Result<V::Value> {
        self.deserialize_map(visitor)
    }
}

/// Deserializes an element of a list. Serde's own for `u8` would widen each byte to fill a `Vec<u32>`.
struct Byte(u8);

impl<'a> Deserializer<'a> for Byte {
    type Error = Problem;

    fn deserialize_u8<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_u8(self.0)
    }

    fn deserialize_any<V: Visitor<'a>>(self, _: V) -> Result<V::Value> {
        Err(Problem::not_bytes())
    }

    forward_to_deserialize_any! {
        <V: Visitor<'a>>
        bool i8 i16 i32 i64 i128 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option unit unit_struct
        newtype_struct seq tuple tuple_struct map struct enum identifier ignored_any
    }
}

impl IntoDeserializer<'_, Problem> for Byte {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}
