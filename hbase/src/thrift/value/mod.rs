//! Thrift's values as a tree, and a struct's fields by number.

pub mod encode;
mod packed;

pub use encode::EncodedRows;
pub use packed::{Packed, Packer};

use bytes::Bytes;
use rangebase_proto::{Cell, Error, Result};
use std::string::FromUtf8Error;
use thrift::protocol::TType;

const LOSSY_STRING_BYTES: usize = 64 << 10;

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Bool(bool),
    I8(i8),
    I16(i16),
    I32(i32),
    I64(i64),
    Double(f64),
    Binary(Bytes),
    Struct(Fields),
    /// Also a set. The type is that of the items.
    List(TType, Vec<Value>),
    /// The types are those of the keys and of the values.
    Map(TType, TType, Vec<(Value, Value)>),
    /// A call's list of rows. As a tree it would take many times the memory.
    Packed(Box<Packed>),
    /// A list of `TRowResult`, likewise. It can only be a call's result.
    Rows(Box<EncodedRows>),
    /// A list of `TCell`, likewise.
    Cells(Vec<Cell>),
}

impl Value {
    pub fn binary(bytes: impl Into<Bytes>) -> Self {
        Self::Binary(bytes.into())
    }

    pub fn structure(fields: impl IntoIterator<Item = (i16, Value)>) -> Self {
        Self::Struct(Fields(fields.into_iter().collect()))
    }

    pub fn structs(items: impl IntoIterator<Item = Value>) -> Self {
        Self::List(TType::Struct, items.into_iter().collect())
    }

    /// For an item of the list `name`.
    pub fn into_item<T: FromValue>(self, name: &str) -> Result<T> {
        T::from_value(self).ok_or_else(|| Error::invalid(format!("an item of '{name}' has the wrong Thrift type")))
    }

    pub fn kind(&self) -> TType {
        match self {
            Self::Bool(_) => TType::Bool,
            Self::I8(_) => TType::I08,
            Self::I16(_) => TType::I16,
            Self::I32(_) => TType::I32,
            Self::I64(_) => TType::I64,
            Self::Double(_) => TType::Double,
            Self::Binary(_) => TType::String,
            Self::Struct(_) => TType::Struct,
            Self::List(..) | Self::Packed(_) | Self::Rows(_) | Self::Cells(_) => TType::List,
            Self::Map(..) => TType::Map,
        }
    }
}

/// A struct, or the arguments of a call.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fields(pub Vec<(i16, Value)>);

impl Fields {
    /// Removes a field. One of the wrong type is an error: skipping it, as Thrift does, could widen a delete.
    pub fn optional<T: FromValue>(&mut self, id: i16, name: &str) -> Result<Option<T>> {
        let Some(at) = self.0.iter().position(|(found, _)| *found == id) else {
            return Ok(None);
        };
        let value = T::from_value(self.0.swap_remove(at).1);
        value.map(Some).ok_or_else(|| Error::invalid(format!("'{name}' (field {id}) has the wrong Thrift type")))
    }

    pub fn required<T: FromValue>(&mut self, id: i16, name: &str) -> Result<T> {
        self.optional(id, name)?.ok_or_else(|| Error::invalid(format!("'{name}' (field {id}) is missing")))
    }

    pub fn or_default<T: FromValue + Default>(&mut self, id: i16, name: &str) -> Result<T> {
        Ok(self.optional(id, name)?.unwrap_or_default())
    }

    /// Refuses fields that nobody took, as they may ask for another answer.
    pub fn finish(self, subject: &str) -> Result<()> {
        match self.0.first() {
            None => Ok(()),
            Some((id, _)) => Err(Error::invalid(format!("Rangebase does not offer field {id} of {subject}"))),
        }
    }
}

pub trait FromValue: Sized {
    fn from_value(value: Value) -> Option<Self>;
}

macro_rules! from_variant {
    ($($variant:ident => $type:ty),*) => {$(
        impl FromValue for $type {
            fn from_value(value: Value) -> Option<Self> {
                if let Value::$variant(inner) = value { Some(inner) } else { None }
            }
        }
    )*};
}

from_variant!(Bool => bool, I32 => i32, I64 => i64, Binary => Bytes, Struct => Fields, Packed => Box<Packed>);

impl FromValue for String {
    fn from_value(value: Value) -> Option<Self> {
        // Strings are names, which are short. Mending a long one could triple it.
        let lossy = |error: FromUtf8Error| {
            let bytes = error.as_bytes();
            String::from_utf8_lossy(&bytes[..bytes.len().min(LOSSY_STRING_BYTES)]).into_owned()
        };
        Some(String::from_utf8(Bytes::from_value(value)?.into()).unwrap_or_else(lossy))
    }
}

impl<T: FromValue> FromValue for Vec<T> {
    fn from_value(value: Value) -> Option<Self> {
        let Value::List(_, items) = value else {
            return None;
        };
        items.into_iter().map(T::from_value).collect()
    }
}

/// HBase's `map<Text, Text>`.
impl FromValue for Vec<(Bytes, Bytes)> {
    fn from_value(value: Value) -> Option<Self> {
        let Value::Map(_, _, entries) = value else {
            return None;
        };
        let entry = |(name, value)| Some((Bytes::from_value(name)?, Bytes::from_value(value)?));
        entries.into_iter().map(entry).collect()
    }
}
