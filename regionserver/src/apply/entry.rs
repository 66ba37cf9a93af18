//! A committed entry on its way through apply.

use crate::calls::Reply;
use crate::region::mutation_of;
use crate::wire::Command;
use crate::wire::command::Admin;
use bytes::Bytes;
use rangebase_proto::comparison::Comparator;
use rangebase_proto::{Condition, Write, condition};
use rangebase_replication::{CommittedEntry, LogPosition, LogReader};
use rangebase_system::fault::Result;
use tokio::sync::oneshot;

/// A condition of more tests counts as costly, as each may read the disk.
const CHEAP_TESTS: usize = 16;
/// Up to this size an entry is not worth reading and decoding twice.
const SMALL_BYTES: usize = 16 << 10;

/// Hears whether the admin command of an entry was applied or refused.
pub type Waiter = oneshot::Sender<Result<(), rangebase_proto::Error>>;

/// A log entry, with the callers that wait for it if it was proposed here. Dropping it tells them that the outcome is
/// unknown, and they retry.
pub struct Entry {
    pub position: LogPosition,
    pub payload_bytes: usize,
    pub(super) body: Body,
    /// It was proposed here, and has a reply for each write.
    pub is_own: bool,
    pub replies: Vec<Reply>,
    pub waiter: Option<Waiter>,
}

pub(super) enum Body {
    /// The payload has left memory.
    InLog,
    Payload(Bytes),
    Command(Command),
    /// From a later release. It says what is unknown.
    Unknown(String),
}

impl Entry {
    pub fn logged(CommittedEntry { index, term, payload_bytes, payload }: CommittedEntry) -> Self {
        let (position, body) = (LogPosition { index, term }, payload.map_or(Body::InLog, Body::Payload));
        Self { position, payload_bytes, body, is_own: false, replies: Vec::new(), waiter: None }
    }

    /// The leader need not decode its own entry.
    pub fn own(
        position: LogPosition,
        payload_bytes: usize,
        command: Command,
        replies: Vec<Reply>,
        waiter: Option<Waiter>,
    ) -> Self {
        assert_eq!(replies.len(), command.writes.len(), "each write has its reply");
        Self { position, payload_bytes, body: Body::Command(command), is_own: true, replies, waiter }
    }

    /// Whether it is known to change the region itself.
    pub fn is_change(&self) -> bool {
        self.command().is_some_and(|command| matches!(command.admin, Some(Admin::Change(_))))
    }

    /// Frees its memory while it waits, unless its callers' requests hold that anyway.
    pub fn unload(&mut self) {
        let is_for_driver = self.is_change() || matches!(self.body, Body::Unknown(_));
        if !self.is_own && self.payload_bytes > SMALL_BYTES && !is_for_driver {
            self.body = Body::InLog;
        }
    }

    /// Reads the payload back from the log, if it has left memory.
    pub(super) fn decode(&mut self, log: &LogReader, replica_id: u64) -> Result<()> {
        let payload = match &mut self.body {
            Body::InLog => log.payload(replica_id, self.position)?,
            Body::Payload(payload) => std::mem::take(payload),
            Body::Command(_) | Body::Unknown(_) => return Ok(()),
        };
        // A leader opens its term with an empty entry.
        let command = if payload.is_empty() { Ok(Command::default()) } else { Command::decode_known(payload) };
        self.body = command.map_or_else(Body::Unknown, Body::Command);
        Ok(())
    }

    pub(super) fn command(&self) -> Option<&Command> {
        if let Body::Command(command) = &self.body { Some(command) } else { None }
    }

    /// Whether some part of it that cannot be interrupted may take long.
    pub(super) fn is_costly(&self) -> bool {
        let is_costly = |command: &Command| {
            matches!(command.admin, Some(Admin::Sweep(_) | Admin::ExpireRetries(_)))
                || command.writes.iter().any(has_costly_condition)
        };
        self.command().is_some_and(is_costly)
    }
}

fn has_costly_condition(write: &Write) -> bool {
    let is_costly = |(place, (test, _)): (usize, (&Condition, _))| match &test.kind {
        Some(condition::Kind::Filter(_)) => true,
        _ if place >= CHEAP_TESTS => true,
        Some(condition::Kind::Column(check)) => {
            let comparator = check.comparison.as_ref().and_then(|comparison| comparison.comparator.as_ref());
            matches!(comparator, Some(Comparator::Regex(_) | Comparator::Substring(_)))
        }
        _ => false,
    };
    mutation_of(write).is_some_and(|mutation| mutation.tests().enumerate().any(is_costly))
}
