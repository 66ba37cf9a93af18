//! A messaging inbox: threads newest first by page, unread counters, and delivery exactly once.
//!
//! | Table | Row | Cells |
//! |---|---|---|
//! | `threads` | (user, thread) | `info`: the latest message's time and sender, and counters. `messages`: a cell each |
//! | `recent` | (user, time descending, thread) | An index of `threads` |
//!
//! A message and its counter are in one row, so one conditional write stores both or neither. The index is another row.
//! Its entry is written first, and is believed only while the thread has the same time. So a delivery may stop at any
//! point, and be made again, also by two processes at once.

use rangebase_client::typed::{self, Desc};
use rangebase_client::{
    Client, Condition, ErrorKind, Get, Mutation, Operator, PageToken, Partitioning, Result, Row, Scan, Schema, Table,
};
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// How long a thread is highlighted after a message.
const FRESH_FOR: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    pub to: String,
    pub thread: u64,
    /// With `sent_ms`, it tells the message from all others of its thread.
    pub id: u64,
    pub sent_ms: i64,
    pub from: String,
    pub text: String,
}

/// The columns of `info` that follow a thread's latest message.
#[derive(Serialize)]
struct Latest<'a> {
    sent_ms: i64,
    from: &'a str,
}

/// A thread as a list shows it.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Thread {
    #[serde(skip)]
    pub id: u64,
    pub sent_ms: i64,
    pub from: String,
    pub unread: i64,
    /// All its messages. This only rises, so it tells whether one has come.
    pub total: i64,
    /// The deliveries that were repeats.
    #[serde(default)]
    pub repeats: i64,
    #[serde(default)]
    pub is_fresh: bool,
}

#[derive(Clone, Debug)]
pub struct Inbox {
    threads: Table,
    recent: Table,
}

impl Inbox {
    /// Creates the tables that are missing.
    pub async fn open(client: &Client) -> Result<Self> {
        let open = async |schema: Schema| {
            // Users spread over the servers, and each user's rows stay in order.
            let schema = schema.partitioning(Partitioning::hash_before("\0"));
            match client.create_table(schema.clone()).await {
                Err(error) if error.kind() == ErrorKind::TableExists => client.table(schema.name()).await,
                created => created,
            }
        };
        let threads = open(Schema::new("threads").family("info").family("messages")).await?;
        Ok(Self { threads, recent: open(Schema::new("recent").family("entry")).await? })
    }

    /// Stores the message, and tells whether it is new. After any error, call it again.
    #[tracing::instrument(skip_all)]
    pub async fn deliver(&self, message: &Message) -> Result<bool> {
        let Message { to, thread, id, sent_ms, from, text } = message;
        let entry = |sent_ms: i64| typed::key((to, Desc(sent_ms), *thread));
        self.recent.put(entry(*sent_ms), "entry", "", "").await?;

        let column = typed::key((*sent_ms, *id));
        let store = Mutation::new(thread_key(to, *thread))
            .when(Condition::absent("messages", &column))
            .set("messages", &column, text)
            .increment("info", "unread", 1)
            .increment("info", "total", 1)
            .put_with_ttl("info", "is_fresh", typed::encode(true), FRESH_FOR);
        let as_latest = (store.clone())
            .when(!Condition::number("info", "sent_ms", Operator::Greater, *sent_ms))
            .put_struct("info", &Latest { sent_ms: *sent_ms, from })?;
        let first_try = self.threads.mutate(as_latest.return_seen()).await?;
        // Otherwise a later message has overtaken this one, or it is here already.
        let late = store.otherwise(|edits| edits.increment("info", "repeats", 1));
        let is_new = first_try.applied() || self.threads.mutate(late).await?.applied();

        let seen = first_try.seen().expect("it was asked for");
        if let Some(earlier_ms) = seen.get::<i64>("info", "sent_ms")?.filter(|earlier_ms| earlier_ms != sent_ms) {
            self.recent.delete_row(entry(earlier_ms.min(*sent_ms))).await?;
        }
        Ok(is_new)
    }

    /// Up to `size` of the user's threads, newest first, and the token of the next page if there is one.
    ///
    /// A page is short by the index entries that deliveries under way, or cut off, have left in it.
    #[tracing::instrument(skip_all)]
    pub async fn threads(
        &self,
        user: &str,
        size: u64,
        after: Option<PageToken>,
    ) -> Result<(Vec<Thread>, Option<PageToken>)> {
        let page = self.recent.page(Scan::prefix(typed::key(user)).limit(size).after(after)).await?;
        tracing::debug!(stats = %page.stats, "read the index");
        let parse = |entry: &Row| typed::parse_key::<(String, Desc<i64>, u64)>(entry.key());
        let entries = page.rows.iter().map(parse).collect::<Result<Vec<_>>>()?;
        let gets: Vec<_> = entries.iter().map(|(_, _, id)| Get::new(thread_key(user, *id)).family("info")).collect();
        let mut threads = Vec::new();
        for ((_, Desc(listed_ms), id), row) in entries.into_iter().zip(self.threads.get_many(gets).await?) {
            let row = row?;
            match row.get::<i64>("info", "sent_ms")? {
                Some(sent_ms) if sent_ms == listed_ms => threads.push(Thread { id, ..row.to_struct("info")? }),
                // A thread's time only rises, so this entry will never be right again.
                Some(sent_ms) if sent_ms > listed_ms => {
                    self.recent.delete_row(typed::key((user, Desc(listed_ms), id))).await?
                }
                _ => {}
            }
        }
        Ok((threads, page.next))
    }

    /// The thread's messages, oldest first.
    pub async fn messages(&self, user: &str, thread: u64) -> Result<Vec<String>> {
        let row = self.threads.get(Get::new(thread_key(user, thread)).family("messages")).await?;
        row.cells().iter().map(|cell| cell.decode()).collect()
    }

    /// The user's unread messages in all threads.
    pub async fn unread(&self, user: &str) -> Result<i64> {
        let (mut rows, mut unread) = (self.threads.scan(Scan::prefix(typed::key(user)).column("info", "unread")), 0);
        while let Some(row) = rows.try_next().await? {
            unread += row.get::<i64>("info", "unread")?.unwrap_or(0);
        }
        Ok(unread)
    }

    /// Marks the thread as read, unless a message has come since it was `shown`. Tells whether it did.
    pub async fn mark_read(&self, user: &str, shown: &Thread) -> Result<bool> {
        let is_unchanged = Condition::counter("info", "total", Operator::Equal, shown.total);
        let read = Mutation::new(thread_key(user, shown.id)).when(is_unchanged).set_counter("info", "unread", 0);
        Ok(self.threads.mutate(read).await?.applied())
    }
}

pub fn thread_key(user: &str, thread: u64) -> typed::Key {
    typed::key((user, thread))
}
