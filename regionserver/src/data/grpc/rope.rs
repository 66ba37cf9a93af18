//! An encoded message that shares its large values with the response, where a plain buffer would copy them.
//!
//! A copy of megabytes takes milliseconds, for which all other callers of that Tokio thread would wait.

use super::HEADER_BYTES;
use bytes::buf::UninitSlice;
use bytes::{Buf, BufMut, Bytes};
use prost::Message;
use std::collections::VecDeque;

/// Smaller values are copied.
const SHARED_BYTES: usize = 64 << 10;
/// What is copied is kept in parts of about this size, so that no buffer grows by doubling.
const PART_BYTES: usize = 512 << 10;

pub struct Rope {
    parts: VecDeque<Bytes>,
    /// Follows the parts.
    tail: Vec<u8>,
}

impl Rope {
    /// With gRPC's header.
    pub fn framing(message: &impl Message) -> Self {
        let length = message.encoded_len();
        let mut rope = Self { parts: VecDeque::new(), tail: Vec::with_capacity(PART_BYTES.min(HEADER_BYTES + length)) };
        rope.put_u8(0);
        rope.put_u32(u32::try_from(length).expect("results are far below 4 GiB"));
        let encoded = if length < PART_BYTES { message.encode(&mut rope.tail) } else { message.encode(&mut rope) };
        encoded.expect("both grow as needed");
        rope
    }

    pub fn len(&self) -> usize {
        self.parts.iter().map(Bytes::len).sum::<usize>() + self.tail.len()
    }

    pub fn into_vec(mut self) -> Vec<u8> {
        if self.parts.is_empty() { self.tail } else { self.take(usize::MAX) }
    }

    /// Cuts up to `most` bytes off the front. They are a copy, so they keep nothing else in memory.
    pub fn take(&mut self, most: usize) -> Vec<u8> {
        self.close_part();
        self.tail.shrink_to_fit();
        let mut taken = Vec::with_capacity(most.min(self.len()));
        while taken.len() < most
            && let Some(part) = self.parts.front_mut()
        {
            taken.put(Buf::take(&mut *part, most - taken.len()));
            if part.is_empty() {
                self.parts.pop_front();
            }
        }
        taken
    }

    fn close_part(&mut self) {
        if !self.tail.is_empty() {
            self.parts.push_back(Bytes::copy_from_slice(&self.tail));
            self.tail.clear();
        }
    }
}

// SAFETY: the three required methods are those of `tail`.
unsafe impl BufMut for Rope {
    fn remaining_mut(&self) -> usize {
        self.tail.remaining_mut()
    }

    unsafe fn advance_mut(&mut self, count: usize) {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.tail.advance_mut(count) }
    }

    fn chunk_mut(&mut self) -> &mut UninitSlice {
        self.tail.chunk_mut()
    }

    fn put_slice(&mut self, bytes: &[u8]) {
        self.tail.put_slice(bytes);
    }

    /// prost hands over each `Bytes` field here.
    fn put<T: Buf>(&mut self, mut value: T) {
        let is_shared = value.remaining() >= SHARED_BYTES;
        if is_shared || self.tail.len() + 2 * SHARED_BYTES > PART_BYTES {
            self.close_part();
        }
        if is_shared { self.parts.push_back(value.copy_to_bytes(value.remaining())) } else { self.tail.put(value) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rangebase_proto::{Cell, Row};

    #[test]
    fn pieces_of_any_size_add_up_to_the_message_and_large_values_are_not_copied() {
        let cell = |bytes: usize| Cell { value: (0..bytes).map(|at| at as u8).collect(), ..Default::default() };
        for sizes in
            [&[10][..], &[SHARED_BYTES], &[1 << 20], &[3, SHARED_BYTES, 1 << 20, SHARED_BYTES - 1, 0], &[50_000; 30]]
        {
            let row = Row { cells: sizes.iter().copied().map(cell).collect(), ..Default::default() };
            let plain = [&[0][..], &(row.encoded_len() as u32).to_be_bytes(), &row.encode_to_vec()].concat();
            assert_eq!(Rope::framing(&row).into_vec(), plain);
            for most in [1000, SHARED_BYTES, 4 << 20] {
                let (mut rope, mut pieces) = (Rope::framing(&row), Vec::new());
                assert!(rope.tail.capacity() <= PART_BYTES);
                for large in row.cells.iter().filter(|cell| cell.value.len() > PART_BYTES) {
                    assert!(rope.parts.iter().any(|part| part.as_ptr() == large.value.as_ptr()));
                }
                while rope.len() > 0 {
                    pieces.push(rope.take(most));
                }
                assert!(pieces.iter().all(|piece| (1..=most).contains(&piece.len())));
                assert_eq!(pieces.concat(), plain);
            }
        }
    }
}
