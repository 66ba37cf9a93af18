//! The latest changes of one kind, counted, so that a reader can take up where it left off.

use std::collections::VecDeque;

const KEPT: usize = 16_384;

pub struct ChangeLog<T> {
    latest: VecDeque<T>,
    count: u64,
}

impl<T> Default for ChangeLog<T> {
    fn default() -> Self {
        Self { latest: VecDeque::new(), count: 0 }
    }
}

impl<T> ChangeLog<T> {
    pub fn push(&mut self, change: T) {
        if self.latest.len() == KEPT {
            self.latest.pop_front();
        }
        self.latest.push_back(change);
        self.count += 1;
    }

    /// How many changes there have ever been.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// All but the first `count` changes, or `None` if they are not all kept.
    pub fn since(&self, count: u64) -> Option<impl Iterator<Item = &T>> {
        let unread = usize::try_from(self.count.checked_sub(count)?).ok()?;
        Some(self.latest.range(self.latest.len().checked_sub(unread)?..))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_gets_all_that_it_missed_or_is_told_that_it_cannot() {
        let mut change_log = ChangeLog::default();
        (0..KEPT as u64 + 2).for_each(|change| change_log.push(change));
        let first = |count| change_log.since(count).map(|mut changes| changes.next().copied());
        assert_eq!([first(1), first(2)], [None, Some(Some(2))]);
        assert_eq!([first(change_log.count()), first(change_log.count() + 1)], [Some(None), None]);
    }
}
