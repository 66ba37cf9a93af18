//! A cheap first attempt for many writes that are safe to repeat, at the region server in this process.
//!
//! They need no ids, copies or timers of their own. A retry cannot overtake such an attempt: that has either been
//! refused, or is ahead of the retry in its leader's queue or in the region's log.

use super::RawTable;
use bytes::Bytes;
use rangebase_proto::{Mutation, Position, Request, Write, request, write};
use std::time::Duration;
use tokio::time::timeout;

/// Longer than a write may wait in a leader's queue.
const PATIENCE: Duration = Duration::from_secs(10);

impl RawTable {
    /// Whether the server in this process leads the row's region, as far as is known.
    pub fn is_led_here(&self, row: &Bytes) -> bool {
        self.locator.view(|view| {
            let region = view.routes.find(Position::At(&view.schema.placement_key(row)));
            region.is_some_and(|region| region.replicas[region.leader()].link.is_local())
        })
    }

    /// Hands the mutations to that server together, and tells which it has acknowledged. Any other may or may not have
    /// taken effect, and [`Self::mutate`] finds out why.
    pub async fn offer_here(&self, mutations: Vec<Mutation>) -> Vec<bool> {
        assert!(self.pinned.is_none(), "an offer follows the table's name");
        let (table_id, mut acknowledged) = (self.latest_schema().id, vec![false; mutations.len()]);
        let Some(local) = self.session.cache.links.local.as_ref().filter(|_| !mutations.is_empty()) else {
            return acknowledged;
        };
        let request = |(mutation, id)| {
            let write = Write { kind: Some(write::Kind::Mutation(mutation)), ..Write::default() };
            Request { id, table_id, kind: Some(request::Kind::Write(write)) }
        };
        let requests = mutations.into_iter().zip(0..).map(request).collect();
        let done = local.server.write_all(requests, self.name(), local.rights.min(self.session.rights));
        let done = timeout(PATIENCE.min(self.timeout), done);
        done.await.into_iter().flatten().for_each(|id| acknowledged[id as usize] = true);
        acknowledged
    }
}
