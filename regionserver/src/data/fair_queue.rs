//! Decides which waiting read gets the next free thread.

use std::collections::{BTreeMap, HashMap, VecDeque};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    /// It holds memory that others may be waiting for.
    Urgent,
    Usual,
}

pub type JobKey = (Rank, u64);

/// Tables take turns, and within a table jobs go by rank and then by age.
pub struct FairQueue<J> {
    /// The most jobs of one table that run at once.
    per_table: usize,
    tables: HashMap<u64, Table<J>>,
    /// The tables with waiting jobs.
    turns: VecDeque<u64>,
    last_number: u64,
    pub waiting: usize,
    pub running: usize,
}

struct Table<J> {
    jobs: BTreeMap<JobKey, J>,
    running: usize,
}

impl<J> FairQueue<J> {
    pub fn new(per_table: usize) -> Self {
        Self { per_table, tables: HashMap::new(), turns: VecDeque::new(), last_number: 0, waiting: 0, running: 0 }
    }

    /// Returns the job's key, and whether its table may have one more thread for it.
    pub fn push(&mut self, table_id: u64, rank: Rank, job: J) -> (JobKey, bool) {
        let table = self.tables.entry(table_id).or_insert_with(|| Table { jobs: BTreeMap::new(), running: 0 });
        if table.jobs.is_empty() {
            self.turns.push_back(table_id);
        }
        (self.last_number, self.waiting) = (self.last_number + 1, self.waiting + 1);
        table.jobs.insert((rank, self.last_number), job);
        ((rank, self.last_number), table.running + table.jobs.len() <= self.per_table)
    }

    /// `None` if the job has started.
    pub fn withdraw(&mut self, table_id: u64, key: JobKey) -> Option<J> {
        let table = self.tables.get_mut(&table_id)?;
        let job = table.jobs.remove(&key)?;
        self.waiting -= 1;
        if table.jobs.is_empty() {
            self.turns.retain(|&id| id != table_id);
        }
        self.forget_if_idle(table_id);
        Some(job)
    }

    /// The next job of the table that has the fewest running, with that table's id for [`Self::finish`].
    pub fn start(&mut self) -> Option<(u64, J)> {
        let running = self.turns.iter().map(|id| self.tables[id].running).enumerate();
        let (turn, _) = running.filter(|&(_, running)| running < self.per_table).min_by_key(|&(_, running)| running)?;
        let table_id = self.turns.remove(turn)?;
        let table = self.tables.get_mut(&table_id).expect("a table with a turn is known");
        let (_, job) = table.jobs.pop_first().expect("a table with a turn has a job");
        (table.running, self.running, self.waiting) = (table.running + 1, self.running + 1, self.waiting - 1);
        if !table.jobs.is_empty() {
            self.turns.push_back(table_id);
        }
        Some((table_id, job))
    }

    pub fn finish(&mut self, table_id: u64) {
        self.tables.get_mut(&table_id).expect("a table with a running job is known").running -= 1;
        self.running -= 1;
        self.forget_if_idle(table_id);
    }

    fn forget_if_idle(&mut self, table_id: u64) {
        if self.tables.get(&table_id).is_some_and(|table| table.running == 0 && table.jobs.is_empty()) {
            self.tables.remove(&table_id);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_with_a_backlog_keeps_to_its_share_and_does_not_go_before_another() {
        let mut queue = FairQueue::new(2);
        assert_eq!(["a", "b", "c", "d"].map(|job| queue.push(1, Rank::Usual, job).1), [true, true, false, false]);
        assert_eq!([queue.start(), queue.start(), queue.start()], [Some((1, "a")), Some((1, "b")), None]);
        queue.push(2, Rank::Usual, "other");
        queue.finish(1);
        assert_eq!([queue.start(), queue.start(), queue.start()], [Some((2, "other")), Some((1, "c")), None]);
        queue.push(1, Rank::Urgent, "urgent");
        queue.finish(1);
        assert_eq!(queue.start(), Some((1, "urgent")));
    }

    #[test]
    fn a_withdrawn_job_leaves_nothing_behind() {
        let mut queue = FairQueue::new(1);
        let [(first, _), (second, _)] = ["a", "b"].map(|job| queue.push(1, Rank::Usual, job));
        queue.start();
        assert_eq!([queue.withdraw(1, first), queue.withdraw(1, second)], [None, Some("b")]);
        queue.finish(1);
        assert!(queue.start().is_none() && queue.tables.is_empty() && queue.waiting + queue.running == 0);
    }
}
