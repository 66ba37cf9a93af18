//! The fields of an encoded protobuf message, read without decoding it.

use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<'a> {
    Varint(u64),
    /// A string, a message or a packed list.
    Delimited(&'a [u8]),
    Fixed,
}

#[cold]
pub fn malformed() -> Error {
    Error::invalid("the message is not valid protobuf")
}

/// `None` if `bytes` end inside the number, or it is longer than any number.
#[inline]
pub fn take_varint(bytes: &mut &[u8]) -> Option<u64> {
    let mut number = 0;
    for (index, byte) in bytes.iter().take(10).enumerate() {
        number |= u64::from(byte & 0x7f) << (7 * index);
        if byte & 0x80 == 0 {
            *bytes = &bytes[index + 1..];
            return Some(number);
        }
    }
    None
}

/// The number and value of the first field. `None` if it is malformed, or a group, which proto3 does not have.
#[inline]
pub fn take_field<'a>(bytes: &mut &'a [u8]) -> Option<(u64, Value<'a>)> {
    let key = take_varint(bytes)?;
    let value = match key & 7 {
        0 => Value::Varint(take_varint(bytes)?),
        1 => bytes.split_off(..8).map(|_| Value::Fixed)?,
        2 => {
            let length = usize::try_from(take_varint(bytes)?).ok()?;
            Value::Delimited(bytes.split_off(..length)?)
        }
        5 => bytes.split_off(..4).map(|_| Value::Fixed)?,
        _ => return None,
    };
    Some((key >> 3, value))
}

/// As [`take_field`], with `None` at the message's end.
#[inline]
pub fn next_field<'a>(bytes: &mut &'a [u8]) -> Result<Option<(u64, Value<'a>)>> {
    if bytes.is_empty() { Ok(None) } else { take_field(bytes).map(Some).ok_or_else(malformed) }
}
