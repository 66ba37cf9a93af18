//! The `raft` crate's messages as our own, so that its protobuf library never parses bytes from the network.
//!
//! An entry's payload rides in `Entry::context`, because `raft` parses the `data` of a membership change.

use raft::eraftpb::{Entry, EntryType, Message, MessageType};

mod generated {
    tonic::include_proto!("rangebase.raft.v1");
}

pub use generated::envelope::Kind;
pub use generated::{Closed, Envelope, Frame, Health, LogEntry, Support, raft_client, raft_server};

const KINDS: [(Kind, MessageType); 11] = [
    (Kind::Append, MessageType::MsgAppend),
    (Kind::AppendResponse, MessageType::MsgAppendResponse),
    (Kind::Heartbeat, MessageType::MsgHeartbeat),
    (Kind::HeartbeatResponse, MessageType::MsgHeartbeatResponse),
    (Kind::PreVote, MessageType::MsgRequestPreVote),
    (Kind::PreVoteResponse, MessageType::MsgRequestPreVoteResponse),
    (Kind::Vote, MessageType::MsgRequestVote),
    (Kind::VoteResponse, MessageType::MsgRequestVoteResponse),
    (Kind::TimeoutNow, MessageType::MsgTimeoutNow),
    (Kind::ReadIndex, MessageType::MsgReadIndex),
    (Kind::ReadIndexResponse, MessageType::MsgReadIndexResp),
];

impl From<Entry> for LogEntry {
    fn from(entry: Entry) -> Self {
        let changes_members = entry.entry_type == EntryType::EntryConfChange;
        Self { index: entry.index, term: entry.term, changes_members, payload: entry.context }
    }
}

impl From<LogEntry> for Entry {
    fn from(entry: LogEntry) -> Self {
        let entry_type = if entry.changes_members { EntryType::EntryConfChange } else { EntryType::EntryNormal };
        Self { index: entry.index, term: entry.term, entry_type, context: entry.payload, ..Self::default() }
    }
}

impl Envelope {
    /// The answer for a replica that its node does not hold, or that has left its group.
    pub(crate) fn missing(&self) -> Self {
        Self { group: self.group, from: self.to, to: self.from, kind: Kind::ReplicaStatus.into(), ..Self::default() }
    }

    /// Such an answer gets none in turn.
    pub(crate) fn says_missing(&self) -> bool {
        self.kind() == Kind::ReplicaStatus && self.health() == Health::Sound
    }

    /// `None` for the kinds that never leave a node.
    pub(crate) fn wrap(mut message: Message) -> Option<Self> {
        let (kind, _) = *KINDS.iter().find(|(_, known)| *known == message.msg_type)?;
        if matches!(kind, Kind::ReadIndex | Kind::ReadIndexResponse) {
            message.context = message.entries.pop()?.data;
        }
        Some(Self {
            from: message.from,
            to: message.to,
            kind: kind.into(),
            term: message.term,
            log_term: message.log_term,
            index: message.index,
            entries: message.entries.into_iter().map(LogEntry::from).collect(),
            commit: message.commit,
            commit_term: message.commit_term,
            reject: message.reject,
            reject_hint: message.reject_hint,
            context: message.context,
            ..Self::default()
        })
    }

    pub(crate) fn into_message(self) -> Option<Message> {
        let (kind, msg_type) = *KINDS.iter().find(|(known, _)| *known == self.kind())?;
        let entries = match kind {
            Kind::ReadIndex | Kind::ReadIndexResponse => vec![Entry { data: self.context.clone(), ..Entry::default() }],
            _ => self.entries.into_iter().map(Entry::from).collect(),
        };
        Some(Message {
            msg_type,
            from: self.from,
            to: self.to,
            term: self.term,
            log_term: self.log_term,
            index: self.index,
            entries: entries.into(),
            commit: self.commit,
            commit_term: self.commit_term,
            reject: self.reject,
            reject_hint: self.reject_hint,
            context: self.context,
            ..Message::default()
        })
    }
}
