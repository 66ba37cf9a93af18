//! Typed values, composite keys and, with the `serde` feature, rows as structs.
//!
//! ```
//! use rangebase_client::typed::{self, Desc};
//! use rangebase_client::{Condition, Mutation, Scan};
//!
//! // A user's messages, newest first.
//! let key = typed::key(("ada", Desc(1_700_000_000_000i64), 7u64));
//! let inbox = Scan::prefix(typed::key(("ada",)));
//! let (user, Desc(sent), id) = typed::parse_key::<(String, Desc<i64>, u64)>(&key)?;
//! assert_eq!((user.as_str(), sent, id), ("ada", 1_700_000_000_000, 7));
//!
//! let mark = Mutation::new(key).set("d", "read", true).set("d", "score", 0.5f64);
//! let unread = Condition::equals("d", "read", typed::encode(false));
//! # Ok::<(), rangebase_client::Error>(())
//! ```
//!
//! [`Mutation::set`](crate::Mutation::set) writes a value and [`Row::get`](crate::Row::get) reads one, in the
//! encodings of HBase's `Bytes` class. A cell does not record its type.
//!
//! | Type | Value |
//! |---|---|
//! | Integers | Big-endian, in the type's width. An `i64` is a counter |
//! | `f32`, `f64` | IEEE 754, big-endian |
//! | `bool` | `0xff` or `0x00`. Any byte but `0x00` reads as true |
//! | Strings | UTF-8 |
//! | Bytes | As they are |

mod key;
#[cfg(feature = "serde")]
mod structs;
#[cfg(test)]
mod test_support;
mod value;

pub use key::{FromKey, Key, KeyReader, ToKey, key, parse_key};
/// Makes a part of a [`key`](key()) sort from high to low. It is the standard library's `Reverse`.
#[doc(no_inline)]
pub use std::cmp::Reverse as Desc;
pub use value::{Decode, Encode, encode};
