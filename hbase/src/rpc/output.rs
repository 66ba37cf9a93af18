//! The replies that a connection has yet to send, and how many more calls it may start.

use super::{Reply, frame};
use crate::Shared;
use crate::exception::Result;
use crate::memory::{Charge, Pace, compute};
use std::collections::VecDeque;

/// Calls in progress. A result that finds no room is read twice, so the number starts low, grows with each small
/// reply, and shrinks to what `WINDOW_BYTES` allows after a large one.
const LEAST_WINDOW: usize = 8;
const MOST_WINDOW: usize = 256;
const WINDOW_BYTES: usize = 64 << 20;
/// Past this, the connection starts no call.
const UNSENT_BYTES: usize = 1 << 20;
/// Replies share a chunk, and so a system call, while they stay below this.
const CHUNK_BYTES: usize = 256 << 10;
/// Room for a few small replies, so that a chunk seldom grows.
const LEAST_CHUNK_BYTES: usize = 4 << 10;

/// Whole replies, with the memory of their calls. Both go when the socket has taken the last byte.
struct Chunk {
    bytes: Vec<u8>,
    charge: Charge,
}

pub struct Output {
    chunks: VecDeque<Chunk>,
    /// Of the first chunk.
    sent: usize,
    /// Of all chunks, with what was sent of the first.
    bytes: usize,
    /// Some of them found no room in the budget.
    exceeds_budget: bool,
    window: usize,
    pace: Pace,
}

impl Default for Output {
    fn default() -> Self {
        Self {
            chunks: VecDeque::new(),
            sent: 0,
            bytes: 0,
            exceeds_budget: false,
            window: LEAST_WINDOW,
            pace: Pace::default(),
        }
    }
}

impl Output {
    pub fn of(bytes: Vec<u8>, charge: Charge) -> Self {
        Self { bytes: bytes.len(), chunks: [Chunk { bytes, charge }].into(), ..Self::default() }
    }

    /// The next bytes to send. Empty only if there are none.
    pub fn unsent(&self) -> &[u8] {
        self.chunks.front().map_or(&[], |chunk| &chunk.bytes[self.sent..])
    }

    /// Whether another call may join so many.
    pub fn takes_more_than(&self, calls: usize) -> bool {
        calls < self.window && self.bytes < UNSENT_BYTES && !self.exceeds_budget
    }

    pub fn add(&mut self, shared: &Shared, call_id: u32, outcome: Result<Reply>, charge: Charge) {
        if let Err(exception) = &outcome {
            shared.calls.failed.increment(1);
            tracing::debug!(class = exception.class.java_name(), text = exception.text, "an HBase call failed");
        }
        // A call holds more than its reply takes, so this is known without a look at its cells.
        let held = charge.bytes();
        let joins_last = self.chunks.back().is_some_and(|last| last.bytes.len() + held < CHUNK_BYTES);
        if !joins_last {
            let bytes = Vec::with_capacity(LEAST_CHUNK_BYTES);
            self.chunks.push_back(Chunk { bytes, charge: charge.empty() });
        }
        let chunk = self.chunks.back_mut().expect("one was just added");
        let before = chunk.bytes.len();
        compute(held, || {
            frame::write_reply(call_id, &outcome, &mut chunk.bytes);
            drop(outcome);
        });
        let length = chunk.bytes.len() - before;
        charge.settle(length);
        // A refusal has no call whose memory it could take over. If it finds no room, the connection waits.
        self.exceeds_budget |= !charge.try_add_within_budget(length.saturating_sub(held));
        chunk.charge.absorb(&charge);
        self.bytes += length;
        self.window = (WINDOW_BYTES / length).min(self.window + 1).clamp(LEAST_WINDOW, MOST_WINDOW);
    }

    pub fn mark_sent(&mut self, count: usize) {
        self.sent += count;
        self.pace.moved(count);
        if self.unsent().is_empty() {
            self.bytes -= std::mem::take(&mut self.sent);
            self.chunks.pop_front();
        }
        if self.chunks.is_empty() {
            (self.pace, self.exceeds_budget) = (Pace::default(), false);
        }
    }

    /// To be asked at each tick.
    pub fn is_stalled(&mut self) -> bool {
        !self.chunks.is_empty() && self.pace.is_stalled(self.chunks.iter().any(|chunk| chunk.charge.is_in_the_way()))
    }
}
