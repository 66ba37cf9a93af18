use super::*;
use tokio::net::TcpListener;
use tokio_stream::wrappers::TcpListenerStream;
use tokio_util::task::AbortOnDropHandle;

/// Answers each command with all commands so far.
#[derive(Default)]
struct Journal(Vec<u8>);

impl StateMachine for Journal {
    fn apply(&mut self, command: Bytes) -> Result<Bytes, Fault> {
        self.0.extend(command);
        Ok(self.save())
    }

    fn save(&self) -> Bytes {
        self.0.clone().into()
    }

    fn load(state: Bytes) -> Result<Self, Fault> {
        Ok(Self(state.into()))
    }
}

struct Node<S = Journal> {
    journal: Replicated<S>,
    address: String,
    _server: AbortOnDropHandle<()>,
}

async fn start(dir: &tempfile::TempDir, node_id: u64, start: Start) -> Node {
    open(dir, node_id, start).await
}

/// Each start is at a new address.
async fn open<S: StateMachine>(dir: &tempfile::TempDir, node_id: u64, start: Start) -> Node<S> {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, receiver) = (listener.local_addr().unwrap().to_string(), RaftReceiver::default());
    let server =
        tonic::transport::Server::builder().serve_with_incoming(receiver.service(), TcpListenerStream::new(listener));
    let identity = Identity { cluster_id: 9, node_id };
    let dir = dir.path().join(node_id.to_string());
    let config = Config { dir, identity, address: address.clone(), dialer: Dialer::default(), receiver, start };
    let _server = AbortOnDropHandle::new(tokio::spawn(async { server.await.unwrap() }));
    Node { journal: Replicated::open(config).unwrap(), address, _server }
}

async fn until<T>(mut attempt: impl AsyncFnMut() -> Option<T>) -> T {
    let attempts = async {
        loop {
            match attempt().await {
                Some(found) => return found,
                None => tokio::time::sleep(Duration::from_millis(10)).await,
            }
        }
    };
    tokio::time::timeout(Duration::from_secs(120), attempts).await.expect("the condition never held")
}

async fn leader<'a>(nodes: &[&'a Node]) -> &'a Replicated<Journal> {
    until(async || nodes.iter().map(|node| &node.journal).find(|journal| journal.status().borrow().leading)).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_state_machine_outlives_its_leader_a_truncated_log_and_the_loss_of_its_majority() {
    let dir = tempfile::tempdir().unwrap();
    let first = start(&dir, 1, Start::Found).await;
    let (second, third) = (start(&dir, 2, Start::Join).await, start(&dir, 3, Start::Join).await);
    assert_eq!(leader(&[&first]).await.propose("a".into()).await.unwrap(), "a");
    for (node_id, node) in [(2, &second), (3, &third)] {
        until(async || first.journal.add_learner(node_id, node.address.clone()).await.ok()).await;
        until(async || first.journal.promote(node_id).await.ok()).await;
    }
    until(async || (third.journal.read().0 == b"a").then_some(())).await;
    let refusal = third.journal.propose("x".into()).await.unwrap_err();
    assert_eq!((refusal.code(), refusal.leader_address), (Code::NotLeader, first.address.clone()));

    drop(first);
    let successor = leader(&[&second, &third]).await;
    successor.read_index().await.unwrap();
    assert_eq!(successor.propose("b".into()).await.unwrap(), "ab");
    for _ in 0..30 {
        futures::future::try_join_all((0..100).map(|_| successor.propose("c".into()))).await.unwrap();
    }

    let first = start(&dir, 1, Start::Found).await;
    until(async || (first.journal.read().0.len() == 3002).then_some(())).await;
    successor.transfer_leadership().await;
    until(async || (!successor.status().borrow().leading).then_some(())).await;

    drop((first, second, third));
    let survivor = start(&dir, 1, Start::Recover).await;
    assert_eq!(leader(&[&survivor]).await.propose("d".into()).await.unwrap().len(), 3003);
    assert_eq!(survivor.journal.status().borrow().members.len(), 1);
}

/// Each command adds a mebibyte.
#[derive(Default)]
struct Ballast(usize);

impl StateMachine for Ballast {
    fn apply(&mut self, _: Bytes) -> Result<Bytes, Fault> {
        self.0 += 1 << 20;
        Ok(Bytes::new())
    }

    fn save(&self) -> Bytes {
        vec![7; self.0].into()
    }

    fn load(state: Bytes) -> Result<Self, Fault> {
        Ok(Self(state.len()))
    }

    fn level(&self) -> u32 {
        rangebase_proto::level::INCREMENTAL_MASTER
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_large_state_is_saved_after_an_urgent_command() {
    let dir = tempfile::tempdir().unwrap();
    let node = open::<Ballast>(&dir, 1, Start::Found).await;
    until(async || node.journal.status().borrow().leading.then_some(())).await;
    let saved_bytes = || Some(peek::<Ballast>(&dir.path().join("1")).ok()??.1.0);
    // Only the first finds the saved state small.
    for mebibytes in 1..=2 {
        _ = node.journal.propose("more".into()).await;
        until(async || saved_bytes().filter(|bytes| *bytes == mebibytes << 20)).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_state_larger_than_any_message_reaches_a_new_member() {
    let dir = tempfile::tempdir().unwrap();
    let (first, second) = (open::<Ballast>(&dir, 1, Start::Found).await, open::<Ballast>(&dir, 2, Start::Join).await);
    until(async || first.journal.status().borrow().leading.then_some(())).await;
    while first.journal.read().0 <= rangebase_proto::limits::MESSAGE_BYTES {
        _ = first.journal.propose("more".into()).await;
    }
    until(async || first.journal.add_learner(2, second.address.clone()).await.ok()).await;
    until(async || first.journal.promote(2).await.ok()).await;
    until(async || (second.journal.read().0 == first.journal.read().0).then_some(())).await;
}
