//! Finds the leading master, and keeps trying while there is none.

use crate::Config;
use crate::contact::Contact;
use rangebase_proto::caller::is_version_refusal;
use rangebase_proto::net::{Connection, MasterList, MasterSearch, within};
use rangebase_proto::{Code, Result};
use std::sync::Arc;
use std::time::{Duration, Instant};
use tonic::{Response, Status};

const CALL_TIMEOUT: Duration = Duration::from_secs(2);
const BACKOFF: std::ops::Range<Duration> = Duration::from_millis(5)..Duration::from_millis(250);
const FIRST_WARNING_DELAY: Duration = Duration::from_secs(2);
const WARNING_INTERVAL: Duration = Duration::from_secs(30);

/// The heartbeat's task owns it, and makes one call at a time.
pub struct Masters {
    pub contact: Arc<Contact>,
    pub list: MasterList,
    /// While no master answers: the search, since when, and when to say so next.
    outage: Option<(MasterSearch, Instant, Instant)>,
}

impl Masters {
    pub fn new(config: &Config, contact: Arc<Contact>) -> Self {
        Self { contact, list: MasterList::new(&config.masters, config.dialer.clone()), outage: None }
    }

    /// One attempt. `None`, after a pause, if another is worth making.
    pub async fn call<A, F>(&mut self, send: impl FnOnce(Connection) -> F) -> Result<Option<A>>
    where
        F: Future<Output = Result<Response<A>, Status>>,
    {
        let mut search = self.outage.as_ref().map_or_else(|| self.list.search(), |(search, ..)| search.clone());
        let address = search.next(&[]).unwrap_or_default();
        let error = match within(CALL_TIMEOUT, send(self.list.connections.to(&address)?)).await {
            Ok(answer) => {
                self.outage = None;
                self.list.note_leader(&address);
                self.contact.note_master();
                return Ok(Some(answer));
            }
            Err(error) => error,
        };
        // A master whose own disk fails is about to be replaced by another.
        let has_failed = matches!(error.code(), Code::Corruption | Code::Internal | Code::DiskFull);
        if !error.is_retryable() && !is_version_refusal(&error) && !has_failed {
            return Err(error);
        }
        let named = Some(error.leader_address.clone()).filter(|leader| !leader.is_empty());
        self.list.follow_hint(&mut search, &named.or_else(|| self.contact.take_announced_master()).unwrap_or_default());
        let now = Instant::now();
        let (since, mut warn_at) =
            self.outage.as_ref().map_or((now, now + FIRST_WARNING_DELAY), |(_, since, at)| (*since, *at));
        if now >= warn_at {
            warn_at = now + WARNING_INTERVAL;
            tracing::warn!("no master answers at {}: {error}", search.addresses().join(", "));
        }
        self.outage = Some((search, since, warn_at));
        tokio::time::sleep(((now - since) / 8).clamp(BACKOFF.start, BACKOFF.end)).await;
        Ok(None)
    }
}
