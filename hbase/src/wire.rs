//! HBase's messages, generated from `proto/`. Public for Rangebase's own tests only.

use crate::exception::{Class, Exception, Result};
use bytes::{Buf, Bytes};
use prost::Message;

pub use generated::*;

#[allow(clippy::large_enum_variant, reason = "generated")]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/hbase.rs"));
}

/// Two bytes on the wire can become a hundred in memory, so a message's size alone does not bound it.
const FIELDS_PER_MESSAGE: usize = 1_000_000;

/// Decodes without copying: byte fields share `bytes`.
pub(crate) fn decode<M: Message + Default>(bytes: Bytes) -> Result<M> {
    let decoded = if bytes.len() <= 2 * FIELDS_PER_MESSAGE {
        M::decode(bytes)
    } else {
        let mut metered = Metered { bytes, reads_left: 2 * FIELDS_PER_MESSAGE };
        let decoded = M::decode(&mut metered);
        if metered.reads_left == 0 {
            let text = format!("the request has more than {FIELDS_PER_MESSAGE} fields, which is the limit");
            return Err(Exception::new(Class::RequestTooBig, text));
        }
        decoded
    };
    decoded.map_err(|error| Exception::refusal(format!("the request is garbled: {error}")))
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

impl Pair {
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
        let flood = Bytes::from([0x0a, 0].repeat(FIELDS_PER_MESSAGE + 1));
        assert_eq!(decode::<MultiRequest>(flood.clone()).unwrap_err().class, Class::RequestTooBig);
        let large = Blob { value: flood };
        assert_eq!(decode::<Blob>(large.encode_to_vec().into()).unwrap(), large);
    }
}
