//! Cell values, in the encodings of HBase's `org.apache.hadoop.hbase.util.Bytes`.

use crate::{Cell, Error, IntoBytes, Mutation, Result, Row};
use bytes::Bytes;
use rangebase_proto::text::excerpt;
use std::any::type_name;

/// A type that can be written as a cell's value. The [module's page](super) lists the encodings.
pub trait Encode {
    /// The cell's value.
    fn encode(&self) -> Bytes;
}

/// A type that can be read from a cell's value. It may borrow from the value, as `&str` does.
pub trait Decode<'a>: Sized {
    /// Reads the whole of `value`. The error need not name the cell: [`Row::get`] and [`Cell::decode`] add that.
    fn decode(value: &'a [u8]) -> Result<Self>;
}

/// The bytes of `value`, for any call that takes bytes, such as [`Mutation::put_at`] or
/// [`Condition::equals`](crate::Condition::equals).
///
/// Negative numbers do not sort in this form. For row keys and qualifiers, use [`key`](super::key()).
pub fn encode(value: impl Encode) -> Bytes {
    value.encode()
}

impl Mutation {
    /// Writes a [typed value](crate::typed), stamped with the server's time.
    ///
    /// The type decides the width, and a bare `7` is an `i32`. A counter must be `7i64`.
    pub fn set(self, family: impl IntoBytes, qualifier: impl IntoBytes, value: impl Encode) -> Self {
        self.put(family, qualifier, value.encode())
    }
}

impl Row {
    /// The newest value of one column as a [typed value](crate::typed), or `None` if the column has no cell.
    pub fn get<'a, T: Decode<'a>>(
        &'a self,
        family: impl AsRef<[u8]>,
        qualifier: impl AsRef<[u8]>,
    ) -> Result<Option<T>> {
        let value = self.cell(family, qualifier).map(Cell::decode).transpose();
        value.map_err(|error| Error::new(error.kind(), format!("row '{}', {error}", excerpt(self.key()))))
    }
}

impl Cell {
    /// The value as a [typed value](crate::typed).
    pub fn decode<'a, T: Decode<'a>>(&'a self) -> Result<T> {
        T::decode(self.value()).map_err(|error| {
            Error::new(error.kind(), format!("{}: {error}", name_column(self.family(), self.qualifier())))
        })
    }
}

pub(super) fn name_column(family: &[u8], qualifier: &[u8]) -> String {
    format!("column '{}:{}'", excerpt(family), excerpt(qualifier))
}

/// The `N` bytes that a `T` takes.
fn exactly<T, const N: usize>(value: &[u8]) -> Result<[u8; N]> {
    value.try_into().map_err(|_| wrong_length(value, type_name::<T>(), N))
}

pub(super) fn wrong_length(value: &[u8], wanted: &str, length: usize) -> Error {
    Error::invalid(format!("the value has {} bytes, but {wanted} takes {length}", value.len()))
}

macro_rules! big_endian {
    ($($number:ty),*) => {$(
        impl Encode for $number {
            fn encode(&self) -> Bytes {
                Bytes::copy_from_slice(&self.to_be_bytes())
            }
        }

        impl Decode<'_> for $number {
            fn decode(value: &[u8]) -> Result<Self> {
                exactly::<Self, _>(value).map(Self::from_be_bytes)
            }
        }
    )*};
}

big_endian!(i8, i16, i32, i64, i128, u8, u16, u32, u64, u128, f32, f64);

impl Encode for bool {
    fn encode(&self) -> Bytes {
        Bytes::from_static(if *self { &[0xff] } else { &[0] })
    }
}

impl Decode<'_> for bool {
    fn decode(value: &[u8]) -> Result<Self> {
        // Like `Bytes.toBoolean`, which takes any byte but 0 for true.
        exactly::<Self, 1>(value).map(|[byte]| byte != 0)
    }
}

impl<T: Encode + ?Sized> Encode for &T {
    fn encode(&self) -> Bytes {
        T::encode(self)
    }
}

macro_rules! copied {
    ($($bytes:ty),*) => {$(
        impl Encode for $bytes {
            fn encode(&self) -> Bytes {
                Bytes::copy_from_slice(self.as_ref())
            }
        }
    )*};
}

copied!(str, String, [u8], Vec<u8>);

impl<const N: usize> Encode for [u8; N] {
    fn encode(&self) -> Bytes {
        Bytes::copy_from_slice(self)
    }
}

impl Encode for Bytes {
    fn encode(&self) -> Bytes {
        self.clone()
    }
}

impl<'a> Decode<'a> for &'a str {
    fn decode(value: &'a [u8]) -> Result<Self> {
        str::from_utf8(value).map_err(|error| {
            let (length, offset) = (value.len(), error.valid_up_to());
            Error::invalid(format!("the value has {length} bytes, but is not a string: bad UTF-8 at offset {offset}"))
        })
    }
}

impl Decode<'_> for String {
    fn decode(value: &[u8]) -> Result<Self> {
        <&str>::decode(value).map(Self::from)
    }
}

impl<'a> Decode<'a> for &'a [u8] {
    fn decode(value: &'a [u8]) -> Result<Self> {
        Ok(value)
    }
}

impl Decode<'_> for Vec<u8> {
    fn decode(value: &[u8]) -> Result<Self> {
        Ok(value.to_vec())
    }
}

impl Decode<'_> for Bytes {
    fn decode(value: &[u8]) -> Result<Self> {
        Ok(Self::copy_from_slice(value))
    }
}

impl<const N: usize> Decode<'_> for [u8; N] {
    fn decode(value: &[u8]) -> Result<Self> {
        exactly::<Self, N>(value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::typed::test_support::{hex, row};
    use std::fmt::Debug;

    #[track_caller]
    fn pinned<T: Encode + for<'a> Decode<'a> + PartialEq + Debug>(value: T, bytes: &str) {
        assert_eq!(hex(encode(&value)), bytes);
        assert_eq!(T::decode(&encode(&value)), Ok(value));
    }

    /// What `Bytes.toBytes` of HBase 2.6.4 returns.
    #[test]
    fn values_have_the_bytes_that_hbase_gives_them() {
        pinned(-2i16, "fffe");
        pinned(7i32, "00000007");
        pinned(i64::MIN, "8000000000000000");
        pinned(1_700_000_000_000i64, "0000018bcfe56800");
        pinned(1.5f32, "3fc00000");
        pinned(-0.1f64, "bfb999999999999a");
        pinned(true, "ff");
        pinned(false, "00");
        pinned("é\0😀".to_owned(), "c3a900f09f9880");
        assert_eq!(hex(encode(f64::from_bits(0xfff8_0000_0000_0001))), "fff8000000000001");
        assert_eq!(bool::decode(&[1]), Ok(true));
    }

    #[test]
    fn other_integers_are_big_endian_and_bytes_stay_as_they_are() {
        pinned(-1i8, "ff");
        pinned(258u16, "0102");
        pinned(u64::MAX - 1, "fffffffffffffffe");
        pinned(1u128, "00000000000000000000000000000001");
        pinned(vec![0u8, 0xff], "00ff");
        pinned([0u8, 0xff], "00ff");
        pinned(Bytes::new(), "");
    }

    #[test]
    fn a_row_gives_the_newest_version_or_none() {
        let row = row(&[("d", b"name", b"new"), ("d", b"name", b"old")]);
        assert_eq!(row.get::<&str>("d", "name"), Ok(Some("new")));
        assert_eq!(row.get::<i64>("d", "age"), Ok(None));
    }

    #[test]
    fn an_error_names_the_row_the_column_the_length_and_the_type() {
        let row = row(&[("d", b"n\n", b"ab\xff")]);
        assert_eq!(
            row.get::<i64>("d", "n\n").unwrap_err().to_string(),
            r"row 'ada', column 'd:n\x0a': the value has 3 bytes, but i64 takes 8"
        );
        assert_eq!(
            row.cells()[0].decode::<String>().unwrap_err().to_string(),
            r"column 'd:n\x0a': the value has 3 bytes, but is not a string: bad UTF-8 at offset 2"
        );
        assert!(bool::decode(&[]).is_err() && i16::decode(&[0; 4]).is_err() && <[u8; 2]>::decode(&[0]).is_err());
    }
}
