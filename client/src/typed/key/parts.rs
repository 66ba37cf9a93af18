//! The bytes of one part of a key: a tag for its type, then its value. They are stored data, and must never change.

use super::{FromKey, Key, KeyReader, ToKey};
use crate::{Error, Result};
use bytes::Bytes;

/// Declares the tags. Each is below 0x80, so that the top bit of a part's first byte says whether it descends.
macro_rules! tags {
    ($($tag:ident = $byte:literal $name:literal,)*) => {
        $(const $tag: u8 = $byte;)*

        fn type_name(tag: u8) -> Option<&'static str> {
            match tag {
                $($tag => Some($name),)*
                _ => None,
            }
        }
    };
}

tags! {
    // As in HBase's `OrderedBytes`.
    I8 = 0x29 "i8",
    I16 = 0x2a "i16",
    I32 = 0x2b "i32",
    I64 = 0x2c "i64",
    F32 = 0x30 "f32",
    F64 = 0x31 "f64",
    STRING = 0x34 "String",
    // `OrderedBytes` uses none of these tags. It lacks the types, but for two forms of bytes: one does not keep their
    // order, and the other can only end a key.
    BYTES = 0x40 "Vec<u8>",
    BOOL = 0x41 "bool",
    U8 = 0x42 "u8",
    U16 = 0x43 "u16",
    U32 = 0x44 "u32",
    U64 = 0x45 "u64",
    U128 = 0x46 "u128",
    I128 = 0x47 "i128",
}

/// Ends a string or bytes, and never occurs inside them, so a table can be hashed by what comes before it.
const END: u8 = 0;
/// Inside a string or bytes, `END` and `ESCAPE` are written as `ESCAPE` and then the byte plus one.
const ESCAPE: u8 = 1;

impl Key {
    fn push_fixed(&mut self, tag: u8, value: &[u8]) {
        self.0.push(tag);
        self.0.extend(value);
    }

    fn push_escaped(&mut self, tag: u8, value: &[u8]) {
        self.0.reserve(value.len() + 2);
        self.0.push(tag);
        for &byte in value {
            match byte {
                END | ESCAPE => self.0.extend([ESCAPE, byte + 1]),
                _ => self.0.push(byte),
            }
        }
        self.0.push(END);
    }
}

impl KeyReader<'_> {
    fn error(&self, problem: &str) -> Error {
        Error::invalid(format!("part {} {problem}", self.parts_begun))
    }

    /// Turns a byte of this part into its ascending form, or back.
    fn directed(&self, byte: u8) -> u8 {
        if self.descending { !byte } else { byte }
    }

    fn take_byte(&mut self) -> Result<u8> {
        let byte = *self.rest.split_off_first().ok_or_else(|| self.error("is cut short"))?;
        Ok(self.directed(byte))
    }

    fn take_tag(&mut self, tag: u8) -> Result<()> {
        self.parts_begun += 1;
        let wanted = self.directed(tag);
        match self.rest.split_off_first() {
            Some(&found) if found == wanted => Ok(()),
            Some(&found) => Err(self.error(&format!("is {}, not {}", describe(found), describe(wanted)))),
            None => Err(self.error("is missing")),
        }
    }

    fn take_fixed<const N: usize>(&mut self, tag: u8) -> Result<[u8; N]> {
        self.take_tag(tag)?;
        let (value, rest) = self.rest.split_first_chunk().ok_or_else(|| self.error("is cut short"))?;
        self.rest = rest;
        Ok(value.map(|byte| self.directed(byte)))
    }

    fn take_escaped(&mut self, tag: u8) -> Result<Vec<u8>> {
        self.take_tag(tag)?;
        let mut value = Vec::new();
        loop {
            value.push(match self.take_byte()? {
                END => return Ok(value),
                ESCAPE => match self.take_byte()?.wrapping_sub(1) {
                    byte @ (END | ESCAPE) => byte,
                    _ => return Err(self.error("has a bad escape")),
                },
                byte => byte,
            });
        }
    }
}

/// The type of a part that starts with `byte`.
fn describe(byte: u8) -> String {
    match (type_name(byte), type_name(!byte)) {
        (Some(name), _) => name.into(),
        (_, Some(name)) => format!("Desc<{name}>"),
        _ => format!("of an unknown type ({byte:#04x})"),
    }
}

/// Big-endian, counted from the type's least value. For a signed type, that flips the top bit.
macro_rules! integers {
    ($($integer:ident $tag:ident),*) => {$(
        impl ToKey for $integer {
            fn write_key(&self, key: &mut Key) {
                key.push_fixed($tag, &(self ^ Self::MIN).to_be_bytes());
            }
        }

        impl FromKey for $integer {
            fn read_key(reader: &mut KeyReader) -> Result<Self> {
                Ok(Self::from_be_bytes(reader.take_fixed($tag)?) ^ Self::MIN)
            }
        }
    )*};
}

integers!(i8 I8, i16 I16, i32 I32, i64 I64, i128 I128, u8 U8, u16 U16, u32 U32, u64 U64, u128 U128);

/// IEEE 754 with the sign bit flipped, and with every bit flipped in a negative number.
///
/// Processors differ in the NaN that they make, so every NaN is written as Java's, which sorts last.
macro_rules! floats {
    ($($float:ident $bits:ident $tag:ident $nan:literal),*) => {$(
        impl ToKey for $float {
            fn write_key(&self, key: &mut Key) {
                const SIGN: $bits = 1 << ($bits::BITS - 1);
                let bits = if self.is_nan() { $nan } else { self.to_bits() };
                key.push_fixed($tag, &(if bits & SIGN == 0 { bits ^ SIGN } else { !bits }).to_be_bytes());
            }
        }

        impl FromKey for $float {
            fn read_key(reader: &mut KeyReader) -> Result<Self> {
                const SIGN: $bits = 1 << ($bits::BITS - 1);
                let stored = $bits::from_be_bytes(reader.take_fixed($tag)?);
                let bits = if stored & SIGN == 0 { !stored } else { stored ^ SIGN };
                let number = Self::from_bits(bits);
                if number.is_nan() && bits != $nan { Err(reader.error("is a malformed NaN")) } else { Ok(number) }
            }
        }
    )*};
}

floats!(f32 u32 F32 0x7fc0_0000, f64 u64 F64 0x7ff8_0000_0000_0000);

impl ToKey for bool {
    fn write_key(&self, key: &mut Key) {
        key.push_fixed(BOOL, &[u8::from(*self)]);
    }
}

impl FromKey for bool {
    fn read_key(reader: &mut KeyReader) -> Result<Self> {
        match reader.take_fixed(BOOL)? {
            [0] => Ok(false),
            [1] => Ok(true),
            _ => Err(reader.error("is neither true nor false")),
        }
    }
}

macro_rules! escaped {
    ($($bytes:ty => $tag:ident),*) => {$(
        impl ToKey for $bytes {
            fn write_key(&self, key: &mut Key) {
                key.push_escaped($tag, self.as_ref());
            }
        }
    )*};
}

escaped!(str => STRING, String => STRING, [u8] => BYTES, Vec<u8> => BYTES, Bytes => BYTES);

impl<const N: usize> ToKey for [u8; N] {
    fn write_key(&self, key: &mut Key) {
        key.push_escaped(BYTES, self);
    }
}

impl FromKey for String {
    fn read_key(reader: &mut KeyReader) -> Result<Self> {
        Self::from_utf8(reader.take_escaped(STRING)?).map_err(|_| reader.error("is not UTF-8"))
    }
}

impl FromKey for Vec<u8> {
    fn read_key(reader: &mut KeyReader) -> Result<Self> {
        reader.take_escaped(BYTES)
    }
}

impl FromKey for Bytes {
    fn read_key(reader: &mut KeyReader) -> Result<Self> {
        reader.take_escaped(BYTES).map(Self::from)
    }
}

impl<const N: usize> FromKey for [u8; N] {
    fn read_key(reader: &mut KeyReader) -> Result<Self> {
        let bytes = reader.take_escaped(BYTES)?;
        Self::try_from(bytes).map_err(|bytes| reader.error(&format!("has {} bytes, not {N}", bytes.len())))
    }
}
