//! The latest things that this master did or saw, each with its reason. They also go to its log.

use parking_lot::Mutex;
use rangebase_proto::Event;
use rangebase_system::wall_clock_ms;
use std::collections::VecDeque;

const KEPT: usize = 200;
/// The reason for whatever an administrative call does.
pub const BY_OPERATOR: &str = "an operator asked for it";

/// Any task may record an event, also under other locks: the mutex here is always the last one taken.
#[derive(Default)]
pub struct Events(Mutex<VecDeque<Event>>);

impl Events {
    pub fn of_cluster(&self, kind: &'static str, detail: String, reason: &str) {
        self.record(kind, "", 0, None, detail, reason);
    }

    pub fn of_server(&self, server: u64, detail: String, reason: &str) {
        self.record("server", "", 0, Some(server), detail, reason);
    }

    /// A `region_id` of 0 stands for the whole table.
    pub fn of_region(&self, kind: &'static str, table: &str, region_id: u64, detail: String, reason: &str) {
        self.record(kind, table, region_id, None, detail, reason);
    }

    /// `server` goes only to the log.
    pub fn record(&self, kind: &'static str, table: &str, id: u64, server: Option<u64>, detail: String, reason: &str) {
        let (named_table, region) = ((!table.is_empty()).then_some(table), (id != 0).then_some(id));
        tracing::info!(kind, table = named_table, region, server, reason, "{detail}");
        metrics::counter!("rangebase_master_events_total", "kind" => kind).increment(1);
        let (kind, table, reason) = (kind.to_owned(), table.to_owned(), reason.to_owned());
        let mut events = self.0.lock();
        events.truncate(KEPT - 1);
        events.push_front(Event { time_ms: wall_clock_ms(), kind, table, region_id: id, detail, reason });
    }

    pub fn newest_first(&self) -> Vec<Event> {
        self.0.lock().iter().cloned().collect()
    }
}
