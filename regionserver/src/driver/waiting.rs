//! Lists the writes that wait for their answers, from the queues in which they wait.

use super::Driver;
use crate::activity::WaitingWrite;
use crate::apply::Applier;
use crate::calls::Reply;

impl Driver {
    /// The oldest writes, each with its state, and how many more there are. `table_id` is 0 for all tables.
    pub fn waiting_writes(&self, table_id: u64, limit: usize) -> (Vec<(WaitingWrite, &'static str)>, usize) {
        let (mut oldest, mut count) = (Vec::new(), 0);
        for replica in self.awake_replicas().filter(|replica| [0, replica.summary.table_id()].contains(&table_id)) {
            let before = oldest.len();
            let applying = replica.applier.iter().flat_map(|applier| writes_with(applier));
            oldest.extend(applying.chain(replica.writes_away.iter().cloned()).map(|write| (write, "applying")));
            let proposed = replica.proposed.iter().flat_map(|proposed| &proposed.entry.replies);
            oldest.extend(proposed.filter_map(Reply::waiting_write).map(|write| (write, "committing")));
            // Entries are bounded, and a queue is not: its end is only counted.
            let queued = replica.to_precheck.iter().chain(replica.queue.iter().take(limit));
            oldest.extend(queued.filter_map(|pending| pending.reply.waiting_write()).map(|write| (write, "queued")));
            count += oldest.len() - before + replica.queue.len().saturating_sub(limit);
            if oldest.len() > limit {
                oldest.select_nth_unstable_by_key(limit, |(write, _)| write.started);
                oldest.truncate(limit);
            }
        }
        let left_out = count - oldest.len();
        (oldest, left_out)
    }
}

pub(super) fn writes_with(applier: &Applier) -> impl Iterator<Item = WaitingWrite> {
    let logged = applier.entries.iter().flat_map(|entry| &entry.replies);
    logged.chain(applier.to_precheck.iter().map(|pending| &pending.reply)).filter_map(Reply::waiting_write)
}
