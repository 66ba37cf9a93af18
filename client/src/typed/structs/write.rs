//! From a struct or a map to columns.

use super::Problem;
use crate::typed::Encode;
use bytes::Bytes;
use serde::ser::{Impossible, Serialize, SerializeMap, SerializeSeq, SerializeStruct, SerializeTuple, Serializer};

type Result<T> = std::result::Result<T, Problem>;

/// A qualifier and its value. `None` deletes the column.
type Column = (Bytes, Option<Bytes>);

/// Methods of `Serializer` that only fail.
macro_rules! refuse {
    ($problem:expr; $($method:ident$(<$value:ident>)?($($argument:ty),*) -> $output:ty;)*) => {$(
        fn $method$(<$value: Serialize + ?Sized>)?(self, $(_: $argument),*) -> Result<$output> {
            Err($problem)
        }
    )*};
}

/// Serializes a struct or a map.
#[derive(Default)]
pub(super) struct Columns {
    columns: Vec<Column>,
    /// A map's key, until its value comes.
    qualifier: Option<Bytes>,
}

impl Columns {
    fn push(&mut self, qualifier: Bytes, value: &(impl Serialize + ?Sized)) -> Result<()> {
        let value = value.serialize(OneCell).map_err(|problem| problem.at(&qualifier))?;
        self.columns.push((qualifier, value.into_bytes()));
        Ok(())
    }
}

impl Serializer for Columns {
    type Ok = Vec<Column>;
    type Error = Problem;
    type SerializeStruct = Self;
    type SerializeMap = Self;
    type SerializeSeq = Impossible<Self::Ok, Problem>;
    type SerializeTuple = Self::SerializeSeq;
    type SerializeTupleStruct = Self::SerializeSeq;
    type SerializeTupleVariant = Self::SerializeSeq;
    type SerializeStructVariant = Self::SerializeSeq;

    fn serialize_struct(self, _: &'static str, _: usize) -> Result<Self> {
        Ok(self)
    }

    fn serialize_map(self, length: Option<usize>) -> Result<Self> {
        // This is all that serde shows of `flatten`. It could be written, but never read back.
        let flattened = "#[serde(flatten)] and maps of unknown length are not supported: \
                         write each part with a put_struct of its own";
        length.map(|_| self).ok_or_else(|| Problem::new(flattened))
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &'static str, value: &T) -> Result<Self::Ok> {
        value.serialize(self)
    }

    refuse! {
        Problem::not_columns();
        serialize_bool(bool) -> Self::Ok;
        serialize_i8(i8) -> Self::Ok;
        serialize_i16(i16) -> Self::Ok;
        serialize_i32(i32) -> Self::Ok;
        serialize_i64(i64) -> Self::Ok;
        serialize_u8(u8) -> Self::Ok;
        serialize_u16(u16) -> Self::Ok;
        serialize_u32(u32) -> Self::Ok;
        serialize_u64(u64) -> Self::Ok;
        serialize_f32(f32) -> Self::Ok;
        serialize_f64(f64) -> Self::Ok;
        serialize_char(char) -> Self::Ok;
        serialize_str(&str) -> Self::Ok;
        serialize_bytes(&[u8]) -> Self::Ok;
        serialize_none() -> Self::Ok;
        serialize_some<T>(&T) -> Self::Ok;
        serialize_unit() -> Self::Ok;
        serialize_unit_struct(&'static str) -> Self::Ok;
        serialize_unit_variant(&'static str, u32, &'static str) -> Self::Ok;
        serialize_newtype_variant<T>(&'static str, u32, &'static str, &T) -> Self::Ok;
        serialize_seq(Option<usize>) -> Self::SerializeSeq;
        serialize_tuple(usize) -> Self::SerializeSeq;
        serialize_tuple_struct(&'static str, usize) -> Self::SerializeSeq;
        serialize_tuple_variant(&'static str, u32, &'static str, usize) -> Self::SerializeSeq;
        serialize_struct_variant(&'static str, u32, &'static str, usize) -> Self::SerializeSeq;
    }
}

impl SerializeStruct for Columns {
    type Ok = Vec<Column>;
    type Error = Problem;

    fn serialize_field<T: Serialize + ?Sized>(&mut self, name: &'static str, value: &T) -> Result<()> {
        self.push(name.into(), value)
    }

    fn end(self) -> Result<Self::Ok> {
        Ok(self.columns)
    }
}

impl SerializeMap for Columns {
    type Ok = Vec<Column>;
    type Error = Problem;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<()> {
        self.qualifier =
            key.serialize(OneCell).map_err(|problem| Problem::new(format!("in a key, {problem}")))?.into_bytes();
        Ok(())
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<()> {
        let qualifier = self.qualifier.take().ok_or_else(|| Problem::new("a map's key is None"))?;
        self.push(qualifier, value)
    }

    fn end(self) -> Result<Self::Ok> {
        Ok(self.columns)
    }
}

/// What a field serializes to.
enum Value {
    None,
    /// A plain `u8`. Serde presents `Vec<u8>` and `[u8; N]` as lists of these.
    Byte(u8),
    Bytes(Bytes),
}

impl Value {
    fn into_bytes(self) -> Option<Bytes> {
        match self {
            Self::None => None,
            Self::Byte(byte) => Some(byte.encode()),
            Self::Bytes(bytes) => Some(bytes),
        }
    }
}

/// Serializes a field, or a map's key or value.
struct OneCell;

macro_rules! encoded {
    ($($method:ident($value:ty))*) => {$(
        fn $method(self, value: $value) -> Result<Value> {
            Ok(Value::Bytes(value.encode()))
        }
    )*};
}

impl Serializer for OneCell {
    type Ok = Value;
    type Error = Problem;
    type SerializeSeq = ByteList;
    type SerializeTuple = ByteList;
    type SerializeStruct = Impossible<Value, Problem>;
    type SerializeMap = Self::SerializeStruct;
    type SerializeTupleStruct = Self::SerializeStruct;
    type SerializeTupleVariant = Self::SerializeStruct;
    type SerializeStructVariant = Self::SerializeStruct;

    encoded! {
        serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64) serialize_i128(i128)
        serialize_u16(u16) serialize_u32(u32) serialize_u64(u64) serialize_u128(u128)
        serialize_f32(f32) serialize_f64(f64) serialize_bool(bool) serialize_str(&str) serialize_bytes(&[u8])
    }

    fn serialize_u8(self, byte: u8) -> Result<Value> {
        Ok(Value::Byte(byte))
    }

    fn serialize_char(self, character: char) -> Result<Value> {
        self.serialize_str(character.encode_utf8(&mut [0; 4]))
    }

    fn serialize_none(self) -> Result<Value> {
        Ok(Value::None)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<Value> {
        let bytes = value.serialize(self)?.into_bytes();
        bytes.map(Value::Bytes).ok_or_else(|| Problem::new("Some(None) would be read back as None"))
    }

    fn serialize_unit(self) -> Result<Value> {
        Ok(Value::Bytes(Bytes::new()))
    }

    fn serialize_unit_struct(self, _: &'static str) -> Result<Value> {
        self.serialize_unit()
    }

    fn serialize_unit_variant(self, _: &'static str, _: u32, variant: &'static str) -> Result<Value> {
        self.serialize_str(variant)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &'static str, value: &T) -> Result<Value> {
        Ok(value.serialize(self)?.into_bytes().map_or(Value::None, Value::Bytes))
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<ByteList> {
        Ok(ByteList(Vec::new()))
    }

    fn serialize_tuple(self, _: usize) -> Result<ByteList> {
        Ok(ByteList(Vec::new()))
    }

    refuse! {
        Problem::nested("a struct or a map");
        serialize_map(Option<usize>) -> Self::SerializeStruct;
        serialize_struct(&'static str, usize) -> Self::SerializeStruct;
        serialize_tuple_struct(&'static str, usize) -> Self::SerializeStruct;
    }

    refuse! {
        Problem::nested("a variant with data");
        serialize_newtype_variant<T>(&'static str, u32, &'static str, &T) -> Value;
        serialize_tuple_variant(&'static str, u32, &'static str, usize) -> Self::SerializeStruct;
        serialize_struct_variant(&'static str, u32, &'static str, usize) -> Self::SerializeStruct;
    }
}

/// Serializes a list or a tuple that holds only bytes.
struct ByteList(Vec<u8>);

impl SerializeSeq for ByteList {
    type Ok = Value;
    type Error = Problem;

    fn serialize_element<T: Serialize + ?Sized>(&mut self, element: &T) -> Result<()> {
        let Value::Byte(byte) = element.serialize(OneCell)? else { return Err(Problem::not_bytes()) };
        self.0.push(byte);
        Ok(())
    }

    fn end(self) -> Result<Value> {
        Ok(Value::Bytes(self.0.into()))
    }
}

impl SerializeTuple for ByteList {
    type Ok = Value;
    type Error = Problem;

    fn serialize_element<T: Serialize + ?Sized>(&mut self, element: &T) -> Result<()> {
        SerializeSeq::serialize_element(self, element)
    }

    fn end(self) -> Result<Value> {
        SerializeSeq::end(self)
    }
}
