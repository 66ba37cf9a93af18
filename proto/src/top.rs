//! The order in which `top` lists requests, on each server and at the master.

use crate::RunningRequest;
use std::cmp::Reverse;

impl RunningRequest {
    /// The state of a scan that waits for its reader.
    pub const BETWEEN_PAGES: &str = "between pages";

    /// Requests in a server come first, by age, so that idle scanners cannot hide them. Those follow by their work.
    pub fn rank(&self) -> (bool, Reverse<u64>) {
        let is_paused = self.state == Self::BETWEEN_PAGES;
        let work = self.work.filter(|_| is_paused);
        (is_paused, Reverse(work.map_or(self.age_us, |work| work.wait_us.saturating_add(work.work_us))))
    }
}
