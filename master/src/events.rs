//! The latest things that this master did or saw, each with its reason. They also go to its log.

use parking_lot::Mutex;
use rangebase_proto::Event;
use rangebase_replication::wall_clock_ms;
use std::collections::VecDeque;

const KEPT: usize = 200;

#[derive(Default)]
pub struct Events(Mutex<VecDeque<Event>>);

impl Events {
    pub fn of_cluster(&self, kind: &'static str, detail: String, reason: &str) {
        self.of_region(kind, "", 0, detail, reason);
    }

    pub fn of_region(&self, kind: &'static str, table: &str, region_id: u64, detail: String, reason: &str) {
        let (named_table, region) =
            (Some(table).filter(|name| !name.is_empty()), Some(region_id).filter(|id| *id != 0));
        tracing::info!(kind, table = named_table, region, reason, "{detail}");
        metrics::counter!("rangebase_master_events_total", "kind" => kind).increment(1);
        let (kind, table, reason) = (kind.to_owned(), table.to_owned(), reason.to_owned());
        let mut events = self.0.lock();
        events.truncate(KEPT - 1);
        events.push_front(Event { time_ms: wall_clock_ms(), kind, table, region_id, detail, reason });
    }

    pub fn newest_first(&self) -> Vec<Event> {
        self.0.lock().iter().cloned().collect()
    }
}
