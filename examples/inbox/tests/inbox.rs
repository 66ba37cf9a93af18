//! The inbox on real servers.

use futures::{StreamExt, stream};
use inbox::{Inbox, Message, Thread, thread_key};
use rangebase_client::{ErrorKind, Scan};
use rangebase_testing::TestServer;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

fn message(to: &str, thread: u64, sent_ms: i64) -> Message {
    Message { to: to.into(), thread, id: 7, sent_ms, from: format!("sender {sent_ms}"), text: format!("at {sent_ms}") }
}

async fn all_threads(inbox: &Inbox, user: &str) -> Vec<Thread> {
    let (mut all, mut after) = inbox.threads(user, 3, None).await.unwrap();
    while after.is_some() {
        let (threads, next) = inbox.threads(user, 3, after).await.unwrap();
        all.extend(threads);
        after = next;
    }
    all
}

/// The program's threads, and its token. Each run is a process of its own.
async fn list(server: &TestServer, words: &[&str]) -> Result<(Vec<u64>, Option<String>), String> {
    let mut command = tokio::process::Command::new(env!("CARGO_BIN_EXE_inbox"));
    let output = command.arg("list").args(words).env("RANGEBASE_CLUSTER", server.address()).output().await.unwrap();
    if !output.status.success() {
        return Err(String::from_utf8(output.stderr).unwrap());
    }
    let printed = String::from_utf8(output.stdout).unwrap();
    let threads = printed.lines().filter_map(|line| line.strip_prefix("thread ")?.split(':').next()?.parse().ok());
    let token = printed.lines().find_map(|line| line.strip_prefix("next page: "));
    Ok((threads.collect(), token.map(str::to_owned)))
}

#[tokio::test]
async fn threads_come_newest_first_by_page_in_any_process() {
    let server = TestServer::start().await;
    let inbox = Inbox::open(&server.client()).await.unwrap();
    for thread in 0..20 {
        inbox.deliver(&message("ada", thread, 100 + thread as i64)).await.unwrap();
    }
    inbox.deliver(&message("adam", 99, 110)).await.unwrap();
    // A reply lifts its thread, and a message that comes late does not.
    inbox.deliver(&message("ada", 3, 200)).await.unwrap();
    inbox.deliver(&message("ada", 19, 1)).await.unwrap();

    let (first, token) = list(&server, &["ada"]).await.unwrap();
    let token = token.unwrap();
    assert_eq!(first, [3, 19, 18, 17, 16, 15, 14, 13, 12, 11]);
    inbox.deliver(&message("ada", 20, 300)).await.unwrap();
    assert_eq!(list(&server, &["ada", &token]).await.unwrap(), (vec![10, 9, 8, 7, 6, 5, 4, 2, 1, 0], None));

    assert!(list(&server, &["adam", &token]).await.unwrap_err().contains("other ranges"));
    assert!(list(&server, &["ada", &token[1..]]).await.unwrap_err().contains("not a paging token"));
}

#[tokio::test]
async fn unread_counters_miss_no_message_and_count_none_twice() {
    let server = TestServer::start().await;
    let inbox = Inbox::open(&server.client()).await.unwrap();
    for (thread, sent_ms, is_new) in [(1, 10, true), (1, 30, true), (1, 20, true), (1, 30, false), (2, 5, true)] {
        assert_eq!(inbox.deliver(&message("ada", thread, sent_ms)).await, Ok(is_new));
    }
    let shown = all_threads(&inbox, "ada").await.remove(0);
    assert_eq!(shown, Thread { id: 1, sent_ms: 30, from: "sender 30".into(), unread: 3, repeats: 1, ..shown.clone() });
    assert_eq!(inbox.messages("ada", 1).await.unwrap(), ["at 10", "at 20", "at 30"]);
    assert_eq!((inbox.unread("ada").await, inbox.unread("bo").await), (Ok(4), Ok(0)));

    inbox.deliver(&message("ada", 1, 25)).await.unwrap();
    assert_eq!(inbox.mark_read("ada", &shown).await, Ok(false), "a message has come that was not shown");
    assert_eq!(inbox.mark_read("ada", &all_threads(&inbox, "ada").await[0]).await, Ok(true));
    assert_eq!(inbox.deliver(&message("ada", 1, 25)).await, Ok(false));
    assert_eq!(inbox.unread("ada").await, Ok(1));

    // The count of unread messages and the time are as they were shown, but these are other messages.
    for sent_ms in 1..=shown.unread {
        inbox.deliver(&message("ada", 1, sent_ms)).await.unwrap();
    }
    assert_eq!(inbox.mark_read("ada", &shown).await, Ok(false));
}

#[tokio::test(flavor = "multi_thread")]
async fn each_message_is_delivered_once_through_killed_servers() {
    const THREADS: u64 = 8;
    const EACH: i64 = 25;
    let cluster = TestServer::cluster(3).await;
    let inbox = Inbox::open(&cluster.client()).await.unwrap();
    let (new, repeated) = (AtomicUsize::new(0), AtomicUsize::new(0));
    let deliver = async |message: Message| loop {
        match inbox.deliver(&message).await {
            Ok(is_new) => return new.fetch_add(is_new.into(), Relaxed),
            Err(error) if error.is_retryable() || error.kind() == ErrorKind::OutcomeUnknown => {
                repeated.fetch_add(1, Relaxed)
            }
            Err(error) => panic!("{error}"),
        };
    };
    // As from a queue that delivers at least once: out of order, and each message twice at the same time.
    let messages =
        (0..EACH).flat_map(|turn| (0..THREADS).map(move |thread| (thread, turn * 7 % EACH * 10 + thread as i64)));
    let messages =
        messages.flat_map(|(thread, sent_ms)| [message("ada", thread, sent_ms), message("ada", thread, sent_ms)]);
    let mut deliveries = stream::iter(messages).map(deliver).buffer_unordered(32).enumerate();
    let mut killed = None;
    while let Some((done, _)) = deliveries.next().await {
        // The other 31 deliveries are under way.
        if done % 150 == 50 {
            if let Some(server) = killed {
                cluster.restart(server).await;
            }
            let leader = cluster.leader_of("threads", thread_key("ada", 0)).await;
            cluster.kill(leader);
            killed = Some(leader);
        }
    }

    let total = THREADS as usize * EACH as usize;
    // A delivery that ended in an error may have been the one that stored its message.
    assert!((total.saturating_sub(repeated.load(Relaxed))..=total).contains(&new.load(Relaxed)));
    assert_eq!(inbox.unread("ada").await, Ok(total as i64));
    let threads = all_threads(&inbox, "ada").await;
    assert!(threads.iter().map(|thread| thread.id).eq((0..THREADS).rev()), "{threads:?}");
    for thread in threads {
        let texts: Vec<_> = (0..EACH).map(|turn| format!("at {}", turn * 10 + thread.id as i64)).collect();
        assert_eq!((inbox.messages("ada", thread.id).await.unwrap(), thread.unread), (texts, EACH));
    }
    let index = cluster.client().table("recent").await.unwrap();
    assert_eq!(index.count(Scan::all()).await, Ok(THREADS));
}
