//! The replies that a connection has yet to send, and how many more calls it may start.

use super::frame;
use crate::GatewayState;
use crate::call::RpcReply;
use crate::exception::Result;
use crate::memory::{Charge, StallDetector, compute};
use std::collections::VecDeque;

/// Calls in progress. A result that finds no memory is read twice, so the number starts low, grows with each small
/// reply, and shrinks to what `WINDOW_BYTES` allows after a large one.
const LEAST_WINDOW: usize = 8;
const MOST_WINDOW: usize = 256;
const WINDOW_BYTES: usize = 64 << 20;
/// Past so many unsent bytes, the connection starts no call.
const UNSENT_BYTES: usize = 1 << 20;
/// Replies share a chunk, and so a system call, while they stay below this.
const CHUNK_BYTES: usize = 256 << 10;
/// A chunk starts with twice the room that the last one needed, within these bounds, so that it seldom grows.
const FIRST_ROOM_BYTES: std::ops::RangeInclusive<usize> = 4 << 10..=32 << 10;

/// Whole replies, with the memory of their calls. Both go when the socket has taken the last byte.
struct ReplyChunk {
    bytes: Vec<u8>,
    charge: Charge,
}

/// The encoded replies of one connection, in the order of sending. The connection's task owns it.
#[derive(Default)]
pub struct ReplyQueue {
    chunks: VecDeque<ReplyChunk>,
    /// The bytes sent of the first chunk.
    sent: usize,
    /// The bytes of all chunks, with what was sent of the first.
    bytes: usize,
    /// Some of those bytes did not fit the memory budget.
    exceeds_budget: bool,
    /// How many calls beyond [`LEAST_WINDOW`] may be in progress.
    extra_calls: usize,
    /// See [`FIRST_ROOM_BYTES`].
    next_room_bytes: usize,
    stall: StallDetector,
}

impl ReplyQueue {
    pub fn of(bytes: Vec<u8>, charge: Charge) -> Self {
        Self { bytes: bytes.len(), chunks: [ReplyChunk { bytes, charge }].into(), ..Self::default() }
    }

    /// The next bytes to send. Empty only if there are none.
    pub fn unsent(&self) -> &[u8] {
        self.chunks.front().map_or(&[], |chunk| &chunk.bytes[self.sent..])
    }

    /// Whether another call may start while `calls` are in progress.
    pub fn takes_more_than(&self, calls: usize) -> bool {
        calls < LEAST_WINDOW + self.extra_calls && self.bytes < UNSENT_BYTES && !self.exceeds_budget
    }

    pub fn add(&mut self, gateway: &GatewayState, call_id: u32, outcome: Result<RpcReply>, charge: Charge) {
        if let Err(exception) = &outcome {
            gateway.calls.failed.increment(1);
            tracing::debug!(class = exception.class.java_name(), text = exception.text, "an HBase call failed");
        }
        // A call holds more than its reply takes, so this is known without a look at its cells.
        let held = charge.bytes();
        let joins_last = self.chunks.back().is_some_and(|last| last.bytes.len() + held < CHUNK_BYTES);
        if !joins_last {
            // The room is not charged, so only the chunk that is sent next has more than the least.
            let room = if self.chunks.is_empty() { self.next_room_bytes } else { 0 };
            let bytes = Vec::with_capacity(room.clamp(*FIRST_ROOM_BYTES.start(), *FIRST_ROOM_BYTES.end()));
            self.chunks.push_back(ReplyChunk { bytes, charge: charge.empty() });
        }
        let chunk = self.chunks.back_mut().expect("one was just added");
        let before = chunk.bytes.len();
        compute(held, || {
            frame::write_reply(call_id, &outcome, &mut chunk.bytes);
            drop(outcome);
        });
        let length = chunk.bytes.len() - before;
        charge.settle(length);
        // A refusal has no call whose memory it could take over. If the budget is spent, the connection waits.
        self.exceeds_budget |= !charge.try_add_within_budget(length.saturating_sub(held));
        chunk.charge.absorb(&charge);
        self.bytes += length;
        let window = (WINDOW_BYTES / length).clamp(LEAST_WINDOW, MOST_WINDOW);
        self.extra_calls = (window - LEAST_WINDOW).min(self.extra_calls + 1);
    }

    pub fn mark_sent(&mut self, count: usize) {
        self.sent += count;
        self.stall.record_progress(count);
        if self.unsent().is_empty() {
            self.next_room_bytes = 2 * self.sent;
            self.bytes -= std::mem::take(&mut self.sent);
            self.chunks.pop_front();
        }
        if self.chunks.is_empty() {
            (self.stall, self.exceeds_budget) = (StallDetector::default(), false);
        }
    }

    /// Whether the client is too slow to take its replies. Call it once for each tick.
    pub fn is_stalled(&mut self) -> bool {
        !self.chunks.is_empty() && self.stall.is_stalled(self.chunks.iter().any(|chunk| chunk.charge.is_in_the_way()))
    }
}
