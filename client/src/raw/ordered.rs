//! Keeps the writes to one row in order, for the client's batches and writers and for HBase's `Multi`. No I/O.
//!
//! A retry can overtake a later write. So a row has one request under way at a time, and neighbouring writes share it.

/// The writes of one row that are not answered yet.
pub struct OrderedWrites<'a, W> {
    rest: &'a [W],
    /// So many of the first were refused together, and go one by one, so that each gets its own answer.
    to_send_alone: usize,
}

/// What the answer to a request means for the row's other writes.
#[derive(Clone, Copy, PartialEq)]
pub enum WriteAnswer {
    /// The answer holds for each write in the request.
    Final,
    /// Nothing was applied, and one of the writes may be the cause.
    Refused,
    /// The request may be sent again, or may yet take effect. Later writes must not go ahead of it.
    Unsettled,
}

impl<'a, W> OrderedWrites<'a, W> {
    pub fn new(writes: &'a [W]) -> Self {
        Self { rest: writes, to_send_alone: 0 }
    }

    /// The writes of the next request. `joinable` tells how many at the start of a list may share one.
    pub fn next(&self, joinable: impl FnOnce(&[W]) -> usize) -> Option<&'a [W]> {
        self.rest.first()?;
        Some(&self.rest[..if self.to_send_alone > 0 { 1 } else { joinable(self.rest).max(1) }])
    }

    /// Takes the answer to a request of `sent` writes, and returns the writes that end with it: none if they are to go
    /// again one by one, and also those that were never sent if it is unsettled.
    pub fn answer(&mut self, sent: usize, answer: WriteAnswer) -> &'a [W] {
        let (ended, to_send_alone) = match answer {
            WriteAnswer::Unsettled => (self.rest.len(), 0),
            WriteAnswer::Refused if sent > 1 => (0, sent),
            _ => (sent, self.to_send_alone.saturating_sub(1)),
        };
        self.to_send_alone = to_send_alone;
        self.rest.split_off(..ended).expect("they are the first of the rest")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use WriteAnswer::{Final, Refused, Unsettled};

    #[test]
    fn refused_writes_go_alone_and_none_follows_an_unsettled_one() {
        let mut writes = OrderedWrites::new(&[1, 2, 3, 4, 5]);
        let rounds = [Refused, Final, Refused, Unsettled].map(|answer| {
            let sent = writes.next(|_| 2).unwrap();
            (sent.to_vec(), writes.answer(sent.len(), answer).to_vec())
        });
        assert_eq!(rounds, [(vec![1, 2], vec![]), (vec![1], vec![1]), (vec![2], vec![2]), (vec![3, 4], vec![3, 4, 5])]);
        assert!(writes.next(|_| 2).is_none());
    }
}
