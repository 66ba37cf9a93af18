//! What a read cost the servers.

use rangebase_proto as wire;
use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

/// What a read cost the servers, summed over its answers. It prints as one line.
///
/// The network, the pauses between retries and attempts that got no answer are not in it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ReadStats {
    region_ids: BTreeSet<u64>,
    requests: u64,
    /// Answers that came without statistics.
    unreported: u64,
    sums: wire::ReadStats,
}

impl ReadStats {
    /// The regions that answered.
    pub fn regions(&self) -> u64 {
        self.region_ids.len() as u64
    }

    /// The answers: one for a get, and one for each page of a scan.
    pub fn requests(&self) -> u64 {
        self.requests
    }

    /// The rows that were looked at, returned or not.
    pub fn rows_examined(&self) -> u64 {
        self.sums.rows_examined
    }

    /// The cells that were looked at, with those that were filtered, expired or not selected.
    pub fn cells_examined(&self) -> u64 {
        self.sums.cells_examined
    }

    /// The time spent on the servers waiting for a leader, memory or a thread.
    pub fn waiting(&self) -> Duration {
        Duration::from_micros(self.sums.wait_us)
    }

    /// The time spent on the servers reading, from memory or from disk.
    pub fn working(&self) -> Duration {
        Duration::from_micros(self.sums.work_us)
    }

    /// False if a server of release 42b44ae gave an answer. It reports nothing, so the figures are too low.
    pub fn is_complete(&self) -> bool {
        self.unreported == 0
    }

    pub(crate) fn add(&mut self, answer: Option<wire::ReadStats>) {
        self.requests += 1;
        let Some(answer) = answer else { return self.unreported += 1 };
        self.region_ids.insert(answer.region_id);
        self.sums.rows_examined = self.sums.rows_examined.saturating_add(answer.rows_examined);
        self.sums.cells_examined = self.sums.cells_examined.saturating_add(answer.cells_examined);
        self.sums.wait_us = self.sums.wait_us.saturating_add(answer.wait_us);
        self.sums.work_us = self.sums.work_us.saturating_add(answer.work_us);
    }
}

impl fmt::Display for ReadStats {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "regions {}, requests {}, ", self.regions(), self.requests)?;
        write!(formatter, "rows examined {}, cells examined {}, ", self.rows_examined(), self.cells_examined())?;
        write!(formatter, "waiting {:?}, working {:?}", self.waiting(), self.working())?;
        match self.unreported {
            0 => Ok(()),
            count => write!(formatter, "; left out are {count} from servers of a release that reports nothing"),
        }
    }
}
