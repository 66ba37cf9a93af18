//! Finds the leading master, and keeps trying while there is none.

use crate::Config;
use crate::addresses::within;
use crate::contact::Contact;
use rangebase_proto::caller::is_version_refusal;
use rangebase_proto::cluster::coordinator_client::CoordinatorClient;
use rangebase_proto::net::{Connection, Dialer};
use rangebase_proto::{Result, limits};
use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};
use tonic::{Response, Status};

const PATIENCE: Duration = Duration::from_secs(2);
const PAUSES: std::ops::Range<Duration> = Duration::from_millis(5)..Duration::from_millis(250);
const FIRST_WARNING: Duration = Duration::from_secs(2);
const NEXT_WARNING: Duration = Duration::from_secs(30);

pub struct Masters {
    pub contact: Arc<Contact>,
    dialer: Dialer,
    configured: Vec<String>,
    /// The one to ask next comes first.
    addresses: VecDeque<String>,
    connections: HashMap<String, Connection>,
    /// Since when no master has answered, and when to say so.
    silence: Option<(Instant, Instant)>,
}

impl Masters {
    pub fn new(config: &Config, contact: Arc<Contact>) -> Self {
        Self {
            contact,
            dialer: config.dialer.clone(),
            configured: config.masters.clone(),
            addresses: config.masters.clone().into(),
            connections: HashMap::new(),
            silence: None,
        }
    }

    /// One attempt. `None`, after a pause, if another is worth making.
    pub async fn call<A, F>(&mut self, send: impl FnOnce(CoordinatorClient<Connection>) -> F) -> Result<Option<A>>
    where
        F: Future<Output = Result<Response<A>, Status>>,
    {
        self.call_on(|link| send(CoordinatorClient::new(link).max_decoding_message_size(limits::MESSAGE_BYTES))).await
    }

    /// As [`Self::call`], for any of a master's services.
    pub async fn call_on<A, F>(&mut self, send: impl FnOnce(Connection) -> F) -> Result<Option<A>>
    where
        F: Future<Output = Result<Response<A>, Status>>,
    {
        let address = self.addresses.front().cloned().unwrap_or_default();
        let connection = match self.connections.get(&address) {
            Some(connection) => connection.clone(),
            None => self.dialer.dial(&address)?,
        };
        self.connections.insert(address, connection.clone());
        let error = match within(PATIENCE, send(connection)).await {
            Ok(answer) => {
                self.silence = None;
                self.contact.note_master();
                return Ok(Some(answer));
            }
            Err(error) if error.is_retryable() || is_version_refusal(&error) || crate::node::is_fault(&error) => error,
            Err(error) => return Err(error),
        };
        self.addresses.rotate_left(1);
        let named = Some(error.leader_address.clone()).filter(|leader| !leader.is_empty());
        if let Some(leader) = named.or_else(|| self.contact.take_summoner()) {
            self.addresses.retain(|address| *address != leader);
            self.addresses.push_front(leader);
        }
        let now = Instant::now();
        let (since, warn_at) = self.silence.get_or_insert((now, now + FIRST_WARNING));
        if now >= *warn_at {
            *warn_at = now + NEXT_WARNING;
            tracing::warn!("no master answers at {}: {error}", self.addresses.make_contiguous().join(", "));
        }
        tokio::time::sleep(((now - *since) / 8).clamp(PAUSES.start, PAUSES.end)).await;
        Ok(None)
    }

    /// Takes the list from the master that has just answered.
    pub fn learn(&mut self, masters: Vec<String>) {
        self.addresses.truncate(1);
        for address in masters.into_iter().chain(self.configured.clone()) {
            if !self.addresses.contains(&address) {
                self.addresses.push_back(address);
            }
        }
        self.connections.retain(|address, _| self.addresses.contains(address));
    }
}
