//! Tells a caller that does not move from one whose streams share a slow connection.

/// While memory is short, a caller must move a stride within so many ticks, or finish. At other times it need only
/// move at all. Time is counted in ticks, so that a pause of the server is not held against its callers.
const STRIDE_BYTES: usize = 512 << 10;
const TICKS_FOR_A_STRIDE: u32 = 8;
const TICKS_FOR_A_BYTE: u32 = 240;

/// How a connection has moved, or a stream since the server began to wait for it.
#[derive(Clone, Copy, Default)]
pub struct TransferRate {
    stride_bytes: usize,
    ticks_in_stride: u32,
    ticks_still: u32,
    /// The most streams that have shared the connection in this stride.
    sharers: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stall {
    /// The stream lags, on a connection that moves.
    Stream,
    Connection,
}

impl TransferRate {
    pub fn moved(&mut self, bytes: usize) {
        (self.stride_bytes, self.ticks_still) = (self.stride_bytes + bytes, 0);
        if self.stride_bytes >= STRIDE_BYTES {
            *self = Self::default();
        }
    }

    pub fn tick(&mut self, sharers: u32) {
        self.ticks_in_stride = self.ticks_in_stride.saturating_add(1);
        self.ticks_still = self.ticks_still.saturating_add(1);
        self.sharers = self.sharers.max(sharers);
    }

    pub fn is_late(&self) -> bool {
        self.ticks_in_stride > TICKS_FOR_A_STRIDE
    }

    /// Whether a stream has had its time. While its connection moves, it gets the time of all the streams that share
    /// it.
    pub fn stall(&self, connection: &Self, is_memory_short: bool) -> Option<Stall> {
        if self.ticks_still > TICKS_FOR_A_BYTE || (is_memory_short && self.is_late() && connection.is_late()) {
            return Some(Stall::Connection);
        }
        (is_memory_short && self.ticks_in_stride > TICKS_FOR_A_STRIDE * self.sharers).then_some(Stall::Stream)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// When and how a stream is cut off within an hour, if it and the other streams move so many bytes a tick.
    fn cut_at(own: usize, others: usize, sharers: u32, is_memory_short: bool) -> Option<(u32, Stall)> {
        let (mut stream, mut connection) = (TransferRate::default(), TransferRate::default());
        (1..14_400).find_map(|tick| {
            (own > 0).then(|| stream.moved(own));
            connection.moved(own + others);
            stream.tick(sharers);
            connection.tick(1);
            Some((tick, stream.stall(&connection, is_memory_short)?))
        })
    }

    #[test]
    fn a_trickle_is_enough_only_while_memory_is_not_short() {
        let cut = |tick| Some((tick, Stall::Connection));
        assert_eq!([0, 1].map(|own| cut_at(own, 0, 1, false)), [cut(241), None]);
        assert_eq!([0, 1000, 100_000].map(|own| cut_at(own, 0, 1, true)), [cut(9), cut(9), None]);
    }

    #[test]
    fn a_stream_needs_only_its_part_of_a_connection_that_moves() {
        assert_eq!(cut_at(15_000, 3_000_000, 200, true), None);
        assert_eq!(cut_at(0, 3_000_000, 2, true), Some((17, Stall::Stream)));
        assert_eq!(cut_at(10, 2000, 200, true), Some((9, Stall::Connection)));
    }
}
