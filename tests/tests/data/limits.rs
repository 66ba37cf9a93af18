//! What is too large is refused by name, what is just large enough works, and the server keeps serving.

use crate::support::*;
use rangebase_client::{Comparator, Comparison, ErrorKind, Filter, Mutation, Scan, Schema};
use rangebase_proto::data_client::DataClient;
use rangebase_proto::net::Dialer;
use rangebase_proto::{self as wire, Code, comparison, filter, request, response, write};
use rangebase_tests::Cluster;

const MIB: usize = 1 << 20;

#[tokio::test]
async fn oversized_requests_are_refused_with_the_limit_named() {
    let (_cluster, table) = standalone(&[]).await;
    fill(&table, ["r"]).await;
    let scan = async |filter| table.scan(Scan::all().filter(filter)).into_vec().await;
    let regex = |pattern: &str| Filter::value(Comparison::equal(Comparator::regex(pattern)));
    let nested = |levels| (1..levels).fold(Filter::prefix("r"), |inner, _| Filter::all([inner]));
    let too_large = ErrorKind::LimitExceeded;

    assert_eq!(scan(nested(32)).await.unwrap().len(), 1);
    assert_refused(scan(nested(10_000)).await, too_large, "the limit is 32");
    assert_refused(scan(regex(&"a".repeat(MIB))).await, too_large, "the limit is 65536");
    assert_refused(scan(regex("((a{1000}){1000}){1000}")).await, too_large, "limit");
    assert_refused(scan(regex("(")).await, ErrorKind::InvalidArgument, "regular expression");
    assert_refused(table.get_many(std::iter::repeat("r")).await, too_large, "the limit is 100000");
    assert_refused(table.mutate_many(std::iter::repeat(Mutation::new("r"))).await, too_large, "the limit is 100000");
    assert_refused(table.get(vec![0; 32_768]).await, too_large, "the limit is 32767");
    assert_refused(table.put("r", "f", "q", vec![0; 10 * MIB + 1]).await, too_large, "the limit is 10485760");
    assert_refused(table.key_filter(.., f64::NAN).await, ErrorKind::InvalidArgument, "between 0 and 1");
    assert_refused(
        table.mutate(Mutation::new("r").put_at("f", "q", i64::MAX, "v")).await,
        ErrorKind::InvalidArgument,
        "limit",
    );
    table.put("large", "f", "q", vec![0; MIB]).await.unwrap();
    let costly = Filter::any((0..1000).map(|_| Filter::value(Comparison::equal(Comparator::substring("x")))));
    let guarded = Mutation::new("large").delete_row().when(rangebase_client::Condition::filter(costly));
    assert_refused(table.mutate(guarded).await, too_large, "the limit is 1000000");
    assert_eq!(cells(&table.get("r").await.unwrap()), ["f:q=r"]);
}

#[tokio::test]
async fn the_server_checks_the_limits_itself() {
    let (cluster, table) = standalone(&[]).await;
    fill(&table, ["r"]).await;
    let table_id = cluster.table("t").await.schema().id;
    let mut data = DataClient::new(Dialer::default().dial(&cluster.address()).unwrap());

    let get = |kind| {
        let filter = Some(Box::new(wire::Filter { kind: Some(kind) }));
        let selection = Some(wire::Selection { filter, ..Default::default() });
        request::Kind::Get(wire::Get { row: "r".into(), selection, ..Default::default() })
    };
    let skip = |inner, _| filter::Kind::Skip(wire::Filter { kind: Some(inner) }.into());
    let regex = comparison::Comparator::Regex(wire::Regex { pattern: "a".repeat(MIB), ..Default::default() });
    let edit = wire::Edit { family: "f".into(), ..Default::default() };
    let mutation =
        write::Kind::Mutation(wire::Mutation { row: "r".into(), edits: vec![edit; 100_001], condition: None });
    let requests = [
        (get((0..50).fold(filter::Kind::Page(1), skip)), "the limit is 32"),
        (get(filter::Kind::Value(wire::Comparison { op: 0, comparator: Some(regex) })), "the limit is 65536"),
        (request::Kind::Write(wire::Write { kind: Some(mutation), ..Default::default() }), "the limit is 100000"),
    ];
    for (kind, limit) in requests {
        let answer = data.call(wire::Request { id: 1, table_id, kind: Some(kind) }).await.unwrap().into_inner();
        let Some(response::Kind::Error(error)) = answer.kind else { panic!("{answer:?}") };
        assert!(error.code() == Code::LimitExceeded && error.message.contains(limit), "{error:?}");
    }
    assert_eq!(cells(&table.get("r").await.unwrap()), ["f:q=r"]);
}

#[tokio::test]
async fn cells_of_ten_mebibytes_are_replicated_into_blob_files() {
    let cluster = Cluster::builder().servers(3).start().await;
    let table = create(&cluster, Schema::new("t").family("f"), &[]).await;
    let value = noise(1, 10 * MIB);
    table.mutate(Mutation::new("a").put("f", "large", &value).put("f", "small", "v")).await.unwrap();
    table.put("b", "f", "large", &value).await.unwrap();
    assert_refused(table.append("b", "f", "large", "!").await, ErrorKind::LimitExceeded, "the limit is 10485760");

    cluster.wait_healthy().await;
    cluster.client().flush_table("t").await.unwrap();
    assert!(stat(&cluster, "t", |family| family.blob_bytes).await >= 3 * 20 * MIB as u64);
    assert!(stat(&cluster, "t", |family| family.sstable_bytes).await < MIB as u64);

    cluster.leader_of("t", "a").await.kill();
    assert!(table.get("a").await.unwrap().value("f", "large") == Some(&value));
    let rows = table.scan(Scan::all()).into_vec().await.unwrap();
    assert!(rows.len() == 2 && rows.iter().all(|row| row.value("f", "large") == Some(&value)));
}
