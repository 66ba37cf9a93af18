//! Typed values, composite keys and structs, through a real server.

use crate::support::*;
use rangebase_client::typed::{self, Desc};
use rangebase_client::{Condition, ErrorKind, Mutation, Partitioning, Scan, Schema, Splits, Table};
use serde::{Deserialize, Serialize};

type Parts = (String, Desc<i64>, u64);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Thread {
    subject: String,
    unread: i64,
    label: Option<String>,
    icon: Vec<u8>,
}

async fn scanned(table: &Table, scan: Scan) -> Vec<Parts> {
    table.scan(scan).into_vec().await.unwrap().iter().map(|row| typed::parse_key(row.key()).unwrap()).collect()
}

#[tokio::test]
async fn composite_keys_scan_in_tuple_order_and_structs_come_back() {
    let (cluster, ordered) = standalone(&[]).await;
    let hashed = async |name, separator: &[u8]| {
        let schema = Schema::new(name).family("f").partitioning(Partitioning::hash_before(separator));
        cluster.client().create_table_with_splits(schema, Splits::even(4)).await.unwrap()
    };
    let by_name = hashed("by_name", b"\0").await;

    let users = ["adam", "ada\0x", "", "ada", "ada\x01"];
    let times = [0, i64::MIN, 256, -1, i64::MAX];
    let of_user = |user: &str| times.map(|time| [256, 0].map(|id| (user.to_owned(), Desc(time), id))).concat();
    let mut all: Vec<Parts> = users.map(of_user).concat();
    all.sort();
    for table in [&ordered, &by_name] {
        fill(table, all.iter().map(typed::key)).await;
        for user in users {
            let mut wanted: Vec<_> = all.iter().filter(|parts| parts.0 == user).cloned().collect();
            let inbox = Scan::prefix(typed::key((user,)));
            assert_eq!(scanned(table, inbox.clone()).await, wanted);
            let period = Scan::range(typed::key((user, Desc(256i64)))..typed::key((user, Desc(-1i64))));
            assert_eq!(scanned(table, period).await, wanted[2..6]);
            wanted.reverse();
            assert_eq!(scanned(table, inbox.reverse()).await, wanted);
        }
    }
    assert_eq!(scanned(&ordered, Scan::all()).await, all);

    // A number has no end mark, so a constant part serves as the separator. This id holds that part's bytes itself.
    let by_id = hashed("by_id", typed::key("/").as_ref()).await;
    let ids = [1u64, 2, 0x34_2f00];
    fill(&by_id, ids.iter().flat_map(|id| [1u8, 2].map(|item| typed::key((id, "/", item))))).await;
    for id in ids {
        assert_eq!(by_id.count(Scan::prefix(typed::key((id, "/")))).await, Ok(2));
    }

    let key = typed::key(("thread", 7u64));
    let read = async || ordered.get(&key).await.unwrap().to_struct::<Option<Thread>>("g").unwrap();
    assert_eq!(read().await, None);
    let mut thread = Thread { subject: "Engines".into(), unread: 2, label: Some("work".into()), icon: vec![0, 0xff] };
    for label in [Some("work"), None, Some("")] {
        thread.label = label.map(String::from);
        ordered.mutate(Mutation::new(&key).put_struct("g", &thread).unwrap()).await.unwrap();
        assert_eq!(read().await.as_ref(), Some(&thread));
    }

    let mark = Mutation::new(&key).increment("g", "unread", -3).set("f", "score", 0.5f64);
    let outcome = ordered.mutate(mark.when(Condition::equals("g", "unread", typed::encode(2i64)))).await.unwrap();
    assert_eq!(outcome.cells()[0].decode(), Ok(-1i64));
    assert_eq!(read().await, Some(Thread { unread: -1, ..thread }));
    let row = ordered.get(&key).await.unwrap();
    assert_eq!(row.get("f", "score"), Ok(Some(0.5f64)));
    assert_refused(row.get::<i32>("g", "unread"), ErrorKind::InvalidArgument, "has 8 bytes, but i32 takes 4");
}
