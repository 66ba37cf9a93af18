//! Picks the ids out of a message as it passes, so that its requests can be refused without being held.

use super::Method;
use rangebase_proto::Result;
use rangebase_proto::fields::malformed;

pub struct Skimmer {
    /// The bytes of the message that are still to come.
    left: usize,
    /// Inside a request: what `left` will be at its end, and its id.
    request: Option<(usize, u64)>,
    expected: Expected,
    /// The varint so far, and its bits.
    number: (u64, u32),
}

#[derive(Clone, Copy, PartialEq)]
enum Expected {
    Key,
    /// The field numbered 1 is a batch's request, and a request's id.
    Varint {
        is_first: bool,
    },
    Length {
        is_first: bool,
    },
    Skipped(usize),
}

impl Skimmer {
    pub fn new(method: Method, length: usize) -> Self {
        let request = (method == Method::Call).then_some((0, 0));
        Self { left: length, request, expected: Expected::Key, number: (0, 0) }
    }

    pub fn is_done(&self) -> bool {
        self.left == 0 && self.request.is_none()
    }

    /// Takes from `bytes` up to the end of a request, and then gives its id.
    pub fn skim(&mut self, bytes: &mut &[u8]) -> Result<Option<u64>> {
        loop {
            let end = self.request.map_or(0, |(end, _)| end);
            if self.left == end {
                let is_between_fields = self.expected == Expected::Key && self.number.1 == 0;
                return if is_between_fields { Ok(self.request.take().map(|(_, id)| id)) } else { Err(malformed()) };
            }
            let Some(&byte) = bytes.first() else { return Ok(None) };
            let taken = match self.expected {
                Expected::Skipped(length) => {
                    let taken = length.min(bytes.len()).min(self.left - end);
                    self.expected = skipping(length - taken);
                    taken
                }
                _ if self.number.1 >= u64::BITS => return Err(malformed()),
                _ => {
                    self.number = (self.number.0 | u64::from(byte & 0x7f) << self.number.1, self.number.1 + 7);
                    1
                }
            };
            (*bytes, self.left) = (&bytes[taken..], self.left - taken);
            if self.number.1 > 0 && byte & 0x80 == 0 {
                let (number, _) = std::mem::take(&mut self.number);
                self.expected = self.after(number)?;
            }
        }
    }

    fn after(&mut self, number: u64) -> Result<Expected> {
        Ok(match (self.expected, &mut self.request) {
            (Expected::Key, _) => match (number >> 3 == 1, number & 7) {
                (is_first, 0) => Expected::Varint { is_first },
                (_, 1) => Expected::Skipped(8),
                (is_first, 2) => Expected::Length { is_first },
                (_, 5) => Expected::Skipped(4),
                _ => return Err(malformed()),
            },
            (Expected::Varint { is_first: true }, Some((_, id))) => {
                *id = number;
                Expected::Key
            }
            (Expected::Length { .. }, _) if number > self.left as u64 => return Err(malformed()),
            (Expected::Length { is_first: true }, None) => {
                self.request = Some((self.left - number as usize, 0));
                Expected::Key
            }
            (Expected::Length { .. }, _) => skipping(number as usize),
            (Expected::Varint { .. } | Expected::Skipped(_), _) => Expected::Key,
        })
    }
}

fn skipping(length: usize) -> Expected {
    if length == 0 { Expected::Key } else { Expected::Skipped(length) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use prost::Message;
    use rangebase_proto::{Get, Request, RequestBatch, request};

    fn ids(method: Method, message: &[u8], piece_bytes: usize) -> Result<Vec<u64>> {
        let (mut skimmer, mut ids) = (Skimmer::new(method, message.len()), Vec::new());
        for mut piece in message.chunks(piece_bytes) {
            while !piece.is_empty() {
                ids.extend(skimmer.skim(&mut piece)?);
            }
        }
        assert!(skimmer.is_done());
        Ok(ids)
    }

    fn get(id: u64) -> Request {
        let get = Get { row: vec![0x0a; 300].into(), ..Default::default() };
        Request { id, table_id: 7, kind: Some(request::Kind::Get(get)) }
    }

    #[test]
    fn the_ids_are_found_however_the_message_is_cut() {
        let requests = vec![get(1), Request::default(), get(u64::MAX), get(300)];
        let batch = RequestBatch { requests, table_names: vec!["t".into(); 4], abandoned: vec![9] }.encode_to_vec();
        for piece_bytes in [1, 2, 7, batch.len()] {
            assert_eq!(ids(Method::Pipe, &batch, piece_bytes).unwrap(), [1, 0, u64::MAX, 300]);
            assert_eq!(ids(Method::Call, &get(5).encode_to_vec(), piece_bytes).unwrap(), [5]);
        }
    }

    #[test]
    fn a_field_that_runs_past_its_message_is_an_error() {
        for message in [&b"\x0a\x05\x08"[..], b"\x0a\x02\x1a\x01\x00", b"\x0a\x01\x08\x01", b"\x80", &[0xff; 12]] {
            assert!(ids(Method::Pipe, message, 1).is_err(), "{message:?}");
        }
    }
}
