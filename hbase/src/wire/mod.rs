//! HBase's messages, generated from `proto/`. Public for Rangebase's own tests only.

pub(crate) mod layout;

use crate::exception::{Class, Exception, Result};
use crate::memory::{Charge, compute};
use bytes::{Buf, Bytes};
use layout::Layout;
use prost::Message;

pub use generated::*;

#[allow(clippy::large_enum_variant, reason = "generated")]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/hbase.rs"));
}

/// Walking so many bytes may take several milliseconds.
const LONG_WALK_BYTES: usize = 4 << 20;
/// The limit on the fields of messages that have no [`Layout`]: those of `Admin`.
const ADMIN_FIELDS: usize = 250_000;
/// A field of such a message: decoded, in a list that may be half empty, and translated.
const ADMIN_FIELD_BYTES: usize = 400;

/// Decodes a request of the data path once `charge` has grown to cover it. Byte fields share `bytes`.
pub(crate) async fn decode_request<M: Message + Default>(layout: &Layout, bytes: Bytes, charge: &Charge) -> Result<M> {
    let walked = if bytes.len() < LONG_WALK_BYTES { 0 } else { usize::MAX };
    let decoded = compute(walked, || layout::measure(layout, &bytes))?;
    charge.add(decoded).await.map_err(Exception::out_of_memory)?;
    compute(decoded.max(walked), || decode_measured(bytes))
}

/// Decodes a message whose lists have been counted.
pub(crate) fn decode_measured<M: Message + Default>(bytes: Bytes) -> Result<M> {
    M::decode(bytes).map_err(garbled)
}

/// The most that [`decode`] and the translation of its result take for a message of so many bytes.
pub(crate) fn most_decoded_bytes(message_bytes: usize) -> usize {
    2 * message_bytes + (message_bytes / 2).min(ADMIN_FIELDS) * ADMIN_FIELD_BYTES
}

/// Decodes any message, and counts its fields meanwhile.
pub(crate) fn decode<M: Message + Default>(bytes: Bytes) -> Result<M> {
    if bytes.len() <= 2 * ADMIN_FIELDS {
        return decode_measured(bytes);
    }
    let mut metered = Metered { bytes, reads_left: 2 * ADMIN_FIELDS };
    let decoded = M::decode(&mut metered);
    if metered.reads_left == 0 {
        return Err(layout::too_many_fields(ADMIN_FIELDS));
    }
    decoded.map_err(garbled)
}

fn garbled(cause: impl std::fmt::Display) -> Exception {
    Exception::refusal(format!("the request is garbled: {cause}"))
}

/// A field takes two reads: its key, and its value or length. When none are left the input turns to zeros, and
/// since zero is no key, decoding stops.
struct Metered {
    bytes: Bytes,
    reads_left: usize,
}

impl Buf for Metered {
    fn remaining(&self) -> usize {
        self.bytes.len()
    }

    fn chunk(&self) -> &[u8] {
        if self.reads_left == 0 && !self.bytes.is_empty() { &[0] } else { &self.bytes }
    }

    fn advance(&mut self, count: usize) {
        self.reads_left = self.reads_left.saturating_sub(1);
        self.bytes.advance(count);
    }

    fn copy_to_bytes(&mut self, count: usize) -> Bytes {
        self.bytes.split_to(count)
    }
}

/// Reads an enumeration's number.
pub(crate) fn known<E: TryFrom<i32>>(number: i32, what: &str) -> Result<E> {
    E::try_from(number).map_err(|_| Exception::refusal(format!("{number} is no known {what}")))
}

/// A message as HBase stores it in cells and znodes.
pub(crate) fn with_magic(message: &impl Message) -> Vec<u8> {
    [b"PBUF", &message.encode_to_vec()[..]].concat()
}

/// A failed call, in its reply's header.
impl From<&Exception> for Thrown {
    fn from(exception: &Exception) -> Self {
        let Exception { class, .. } = exception;
        Self { class: class.java_name().to_owned(), text: exception.trace(), do_not_retry: !class.is_retried() }
    }
}

impl Pair {
    /// A failed action of a batch. One reply may defer a million actions, so their text is kept short.
    pub(crate) fn thrown(exception: &Exception) -> Self {
        let text = if exception.class == Class::ResultTooLarge { exception.text.clone() } else { exception.trace() };
        Self::new(exception.class.java_name(), text)
    }

    pub fn new(name: impl Into<Bytes>, value: impl Into<Bytes>) -> Self {
        Self { name: name.into(), value: value.into() }
    }
}

impl TableName {
    pub fn parse(name: &str) -> Self {
        let (namespace, name) = name.split_once(':').unwrap_or(("default", name));
        Self { namespace: namespace.to_owned().into(), name: name.to_owned().into() }
    }

    /// As Rangebase spells it, without `default:`.
    pub fn spelled(&self) -> String {
        let name = String::from_utf8_lossy(&self.name);
        match &self.namespace[..] {
            b"" | b"default" => name.into_owned(),
            namespace => format!("{}:{name}", String::from_utf8_lossy(namespace)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_empty_fields_is_refused_and_a_large_value_is_not() {
        let flood = Bytes::from([0x0a, 0].repeat(ADMIN_FIELDS + 1));
        assert_eq!(decode::<MultiRequest>(flood.clone()).unwrap_err().class, Class::RequestTooBig);
        let large = Blob { value: flood };
        assert_eq!(decode::<Blob>(large.encode_to_vec().into()).unwrap(), large);
    }
}
