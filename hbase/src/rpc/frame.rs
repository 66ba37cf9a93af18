//! Calls out of a stream of bytes, and replies into one.
//!
//! A frame is a 32-bit length, a delimited header, a delimited message and a cell block.

use super::{Call, Reply};
use crate::budget::{Budget, Charge};
use crate::exception::{Class, Exception, Result};
use crate::{cells, wire};
use bytes::{Buf, Bytes, BytesMut};
use prost::Message;
use rangebase_client::internal::proto::limits;

const FRAME_BYTES: usize = limits::MESSAGE_BYTES;
pub const HEADER_BYTES: usize = 64 << 10;
const READ_BYTES: usize = 32 << 10;
/// In place of a length: an old client's keep-alive.
const PING: u32 = u32::MAX;
/// The call id of a reply that speaks of the connection.
pub const CONNECTION: u32 = u32::MAX;

pub enum Incoming {
    Call(Call, Charge),
    /// The call with this id is not served, but the connection goes on.
    Refused(u32, Exception),
}

pub struct Input {
    buffer: BytesMut,
    /// Bytes of a refused frame that are yet to come.
    to_skip: usize,
    /// For the frame that is arriving. It grows with the bytes that came, not with those announced.
    charge: Charge,
    budget: Budget,
    takes_blocks: bool,
}

impl Input {
    pub fn new(budget: Budget, takes_blocks: bool) -> Self {
        Self { buffer: BytesMut::new(), to_skip: 0, charge: budget.charge(), budget, takes_blocks }
    }

    /// Where to read to.
    pub fn space(&mut self) -> &mut BytesMut {
        if self.buffer.capacity() - self.buffer.len() < READ_BYTES / 8 {
            self.buffer.reserve(READ_BYTES);
        }
        &mut self.buffer
    }

    pub fn is_inside_frame(&self) -> bool {
        !self.buffer.is_empty() || self.to_skip > 0
    }

    /// The next call that has arrived whole. After an error the stream makes no more sense.
    pub fn next(&mut self) -> Result<Option<Incoming>> {
        let skipped = self.to_skip.min(self.buffer.len());
        self.buffer.advance(skipped);
        self.to_skip -= skipped;
        while self.buffer.starts_with(&PING.to_be_bytes()) {
            self.buffer.advance(4);
        }
        let Some((length, arrived)) = self.buffer.split_first_chunk() else { return Ok(None) };
        let (length, arrived) = (u32::from_be_bytes(*length) as usize, arrived.len());
        if length > FRAME_BYTES {
            let text = format!("the request has {length} bytes; the limit is {FRAME_BYTES}");
            return self.refuse(length, Exception::new(Class::RequestTooBig, text));
        }
        if let Err(error) = self.charge.set(arrived.min(length)) {
            return self.refuse(length, Exception::new(Class::CallQueueTooBig, error.message));
        }
        if arrived < length {
            return Ok(None);
        }
        self.buffer.advance(4);
        let mut frame = self.buffer.split_to(length).freeze();
        if length > READ_BYTES {
            self.leave_large_buffer();
        }
        let charge = std::mem::replace(&mut self.charge, self.budget.charge());
        let header = delimited(&mut frame).and_then(|header| wire::CallHeader::decode(header).ok());
        let header = header.ok_or_else(garbled_header)?;
        let block_bytes = header.cell_block.map_or(0, |block| block.bytes as usize);
        let message = if header.has_message { message(&mut frame) } else { Some(Bytes::new()) };
        Ok(Some(match message {
            Some(message) if block_bytes <= frame.len() => {
                frame.truncate(block_bytes);
                Incoming::Call(Call { header, message, cell_block: frame, takes_blocks: self.takes_blocks }, charge)
            }
            _ => Incoming::Refused(header.call_id, Exception::refusal("the request is longer than its frame")),
        }))
    }

    /// Drops the frame at the front as soon as its header tells whom to answer.
    fn refuse(&mut self, length: usize, exception: Exception) -> Result<Option<Incoming>> {
        let mut frame = &self.buffer[4..];
        let header_bytes = match prost::decode_length_delimiter(&mut frame) {
            Ok(bytes) if bytes <= HEADER_BYTES => bytes,
            Err(_) if self.buffer.len() < 16 => return Ok(None),
            _ => return Err(garbled_header()),
        };
        let Some(header) = frame.get(..header_bytes) else { return Ok(None) };
        let call_id = wire::CallHeader::decode(header).map_err(|_| garbled_header())?.call_id;
        let here = self.buffer.len().min(4 + length);
        self.buffer.advance(here);
        self.to_skip = 4 + length - here;
        self.leave_large_buffer();
        self.charge = self.budget.charge();
        Ok(Some(Incoming::Refused(call_id, exception)))
    }

    /// Lets the memory of a large frame go with its call.
    fn leave_large_buffer(&mut self) {
        self.buffer = BytesMut::from(&self.buffer[..]);
    }
}

fn delimited(frame: &mut Bytes) -> Option<Bytes> {
    let length = prost::decode_length_delimiter(&mut *frame).ok()?;
    (length <= frame.len()).then(|| frame.split_to(length))
}

/// hbase-driver overstates every length past 127, and HBase then reads to the end of the frame.
fn message(frame: &mut Bytes) -> Option<Bytes> {
    let length = prost::decode_length_delimiter(&mut *frame).ok()?;
    Some(frame.split_to(length.min(frame.len())))
}

fn garbled_header() -> Exception {
    Exception::new(Class::FatalConnection, "a request's header is garbled")
}

pub fn write_reply(call_id: u32, outcome: &Result<Reply>, out: &mut Vec<u8>) {
    let start = out.len();
    out.extend_from_slice(&[0; 4]);
    let mut header = wire::ReplyHeader { call_id, ..Default::default() };
    let unbounded = "a vector has room";
    match outcome {
        Ok(Reply { message, cell_block }) => {
            let block_bytes: usize = cell_block.iter().map(cells::encoded_bytes).sum();
            header.cell_block = (block_bytes > 0).then_some(wire::CellBlock { bytes: block_bytes as u32 });
            out.reserve(32 + message.len() + block_bytes);
            header.encode_length_delimited(out).expect(unbounded);
            prost::encode_length_delimiter(message.len(), out).expect(unbounded);
            out.extend_from_slice(message);
            cell_block.iter().for_each(|row| cells::encode(row, out));
        }
        Err(exception) => {
            header.thrown = Some(exception.for_header());
            header.encode_length_delimited(out).expect(unbounded);
        }
    }
    let length = (out.len() - start - 4) as u32;
    out[start..start + 4].copy_from_slice(&length.to_be_bytes());
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(call_id: u32, message_bytes: usize) -> Vec<u8> {
        let header = wire::CallHeader { call_id, has_message: true, ..Default::default() };
        let mut body = header.encode_length_delimited_to_vec();
        prost::encode_length_delimiter(message_bytes, &mut body).unwrap();
        body.resize(body.len() + message_bytes, 1);
        [&(body.len() as u32).to_be_bytes()[..], &body].concat()
    }

    #[test]
    fn a_frame_past_the_budget_is_refused_and_its_neighbours_are_served() {
        let stream = [frame(1, 10), PING.to_be_bytes().to_vec(), frame(2, 300_000), frame(3, 100_000)].concat();
        for piece_bytes in [1, 7, 4096, stream.len()] {
            let mut input = Input::new(Budget::new(100_000), true);
            let mut seen = Vec::new();
            for piece in stream.chunks(piece_bytes) {
                input.space().extend_from_slice(piece);
                while let Some(incoming) = input.next().unwrap() {
                    seen.push(match incoming {
                        Incoming::Call(call, _) => (call.header.call_id, Ok(call.message.len())),
                        Incoming::Refused(call_id, exception) => (call_id, Err(exception.class)),
                    });
                }
            }
            assert_eq!(seen, [(1, Ok(10)), (2, Err(Class::CallQueueTooBig)), (3, Ok(100_000))]);
            assert!(!input.is_inside_frame());
        }
    }
}
