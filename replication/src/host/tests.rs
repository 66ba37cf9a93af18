use super::*;
use crate::wire::Health;

#[tokio::test]
async fn a_message_for_a_missing_replica_is_answered_unless_it_is_such_an_answer() {
    let dir = tempfile::tempdir().unwrap();
    let mut host = Host::<()>::open(HostConfig {
        log_dir: dir.path().into(),
        create_log: true,
        memory_bytes: 1 << 20,
        identity: Identity { cluster_id: 1, node_id: 1 },
        address: String::new(),
        dialer: Dialer::default(),
        receiver: RaftReceiver::default(),
    })
    .unwrap();

    // A halted follower asks its leader nothing, and only reports its health.
    for (kind, health) in [(Kind::ReadIndex, Health::Sound), (Kind::ReplicaStatus, Health::Halted)] {
        let (kind, health) = (kind.into(), health.into());
        host.deliver(2, Envelope { group: 7, from: 20, to: 10, kind, health, ..Envelope::default() });
        let (node, answer) = host.output.envelopes.pop().unwrap();
        assert_eq!((node, answer.group, answer.from, answer.to), (2, 7, 10, 20));
        assert!(answer.says_missing());

        host.deliver(2, answer);
        assert!(host.output.envelopes.is_empty());
    }
}
