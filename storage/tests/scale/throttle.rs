//! A table whose compactions lag is limited, and no other.

use crate::support::{Replica, *};
use rangebase_proto::*;
use rangebase_storage::Retention;
use std::time::{Duration, Instant};

/// Returns the table's limit after each new file.
fn pile_up_files(replica: &Replica, files: i64) -> Vec<Option<u64>> {
    let add_file = |now| {
        replica.write("row", [put("f:q", now, "value")], now);
        replica.store.flush_table(1).unwrap();
        replica.store.write_limits().get(&1).copied()
    };
    (0..files).map(add_file).collect()
}

fn await_no_limits(replica: &Replica) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !replica.store.write_limits().is_empty() {
        assert!(Instant::now() < deadline, "a limit remains");
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[test]
fn limits_fall_as_files_pile_up_and_end_with_their_compaction() {
    let replica = Replica::new(schema(vec![family(1, "f", 1)]), 64);
    replica.store.postpone_compactions(1, true).unwrap();
    let limits = pile_up_files(&replica, 32);
    assert_eq!(limits[..16], [None; 16]);
    assert!(limits[16..].is_sorted_by(|earlier, later| earlier > later), "{limits:?}");
    assert_eq!(limits[31], Some(0));

    let other = TableSchema { id: 2, ..schema(vec![family(2, "f", 1)]) };
    let (other, mut batch) = (replica.store.table(other, Retention::default()).unwrap(), replica.store.batch());
    batch.mutate(&other, &mutation("row", [put("f:q", 1, "value")]), 1).unwrap();
    batch.commit().unwrap();
    assert_eq!(replica.store.write_limits(), [(1, 0)].into());
    assert!(!replica.store.is_stalled());

    replica.store.postpone_compactions(1, false).unwrap();
    await_no_limits(&replica);
}

#[test]
fn held_compactions_limit_nothing_and_their_release_stalls_no_other_table() {
    let replica = Replica::new(schema(vec![family(1, "f", 1)]), 64);
    replica.store.hold_compactions(&[1].into()).unwrap();
    assert_eq!(pile_up_files(&replica, 50), [None; 50]);

    replica.store.postpone_compactions(1, true).unwrap();
    replica.store.hold_compactions(&[].into()).unwrap();
    assert_eq!(pile_up_files(&replica, 1), [Some(0)]);
    assert!(!replica.store.is_stalled());
}
