//! Gathers responses into messages, and hands those to HTTP/2 in pieces.
//!
//! What HTTP/2 has been given stays in memory until it is sent or the stream ends. So it is given little at a time, and
//! the rest of a large reply stays here, where it can be dropped if the caller stalls.

use super::Method;
use super::rope::Rope;
use super::stream_state::StreamState;
use crate::calls::{CallPools, Charge, Outgoing, TINY_BYTES};
use bytes::Bytes;
use prost::Message;
use rangebase_proto::{Response, ResponseBatch};
use std::sync::Arc;

/// A batch of responses is sent once it has so many bytes or items.
const BATCH_BYTES: usize = 256 << 10;
const BATCH_ITEMS: usize = 512;
/// A usual batch is one piece, and is not copied.
const PIECE_BYTES: usize = BATCH_BYTES + (64 << 10);

pub struct ResponseBuffer {
    responses: Vec<Response>,
    charges: Vec<Charge>,
    bytes: usize,
    byte_limit: usize,
}

impl ResponseBuffer {
    pub fn new(pools: &CallPools) -> Self {
        let byte_limit = if pools.is_backed_up() { TINY_BYTES } else { BATCH_BYTES };
        Self { responses: Vec::new(), charges: Vec::new(), bytes: 0, byte_limit }
    }

    pub fn add(&mut self, (response, charge): Outgoing) {
        self.bytes += response.encoded_len();
        self.responses.push(response);
        self.charges.extend(charge);
    }

    pub fn is_empty(&self) -> bool {
        self.responses.is_empty()
    }

    pub fn has_room(&self) -> bool {
        self.bytes < self.byte_limit && self.responses.len() < BATCH_ITEMS
    }

    pub fn encode(self, method: Method) -> Unsent {
        let Self { responses, charges, .. } = self;
        let rest = match method {
            Method::Pipe => Rope::framing(&ResponseBatch { responses }),
            Method::Call => {
                let [response] = <[_; 1]>::try_from(responses).expect("a call has one request");
                Rope::framing(&response)
            }
        };
        Unsent { rest, has_begun: false, charge: charges.into_iter().max_by_key(Charge::bytes) }
    }
}

/// A message of which HTTP/2 has not been given all.
pub struct Unsent {
    rest: Rope,
    has_begun: bool,
    charge: Option<Charge>,
}

impl Unsent {
    /// The next piece, and the message if there is more of it.
    pub fn next_piece(mut self, pools: &Arc<CallPools>, state: &Arc<StreamState>) -> (Bytes, Option<Self>) {
        let is_jammed = pools.is_backed_up() || state.is_connection_crowded();
        let (length, most) = (self.rest.len(), if is_jammed { TINY_BYTES } else { PIECE_BYTES });
        if !self.has_begun {
            if length <= most {
                return (state.give_to_http2(self.rest.into_vec()), None);
            }
            self.charge.get_or_insert_with(|| pools.outgoing(0)).set(length);
        }
        let piece = state.give_to_http2(self.rest.take(most.min(BATCH_BYTES)));
        (piece, (self.rest.len() > 0).then_some(Self { has_begun: true, ..self }))
    }
}
