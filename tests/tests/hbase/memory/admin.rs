//! `Admin`, health, reflection and the HTTP port.

use super::{MIB, Small};
use crate::client::{dial, field, nested};
use crate::grpc_client::{Grpc, unread_calls};
use rangebase_proto::change_request::Kind;
use rangebase_proto::{CreateTable, FamilySchema, TableSchema};
use rangebase_tests::wait_until;
use std::io::{Read, Write};

#[tokio::test(flavor = "multi_thread")]
async fn requests_that_would_blow_up_are_refused() {
    let server = Small::start().await;
    let families = nested(&[2, 1], field(4, &[]).repeat(4 * MIB));
    for (path, message, refusal) in [
        ("/rangebase.v1.Admin/Change", &families, "once decoded"),
        ("/rangebase.v1.Admin/Change", &vec![0; 17 * MIB], "the limit is 16777216"),
        ("/rangebase.v1.Admin/Locate", &families, "the limit is 131072"),
        ("/grpc.health.v1.Health/Check", &field(1, &vec![b'x'; 3 * MIB]), "the limit is 131072"),
    ] {
        let error = Grpc::to(&server.node).call(path, message.clone()).await.unwrap_err();
        assert!(error.contains(refusal), "{path}: {error}");
    }
    server.assert_grew_less_than(64);

    let mut http = dial(&server.node.port("http"));
    let _ = http.write_all(&[&b"GET /health HTTP/1.1\r\nx: "[..], &vec![b'x'; 300_000], b"\r\n\r\n"].concat());
    assert!(!matches!(http.read(&mut [0]), Ok(1)), "the server read 300 KB of headers");
    assert!(server.node.is_ready().await);
}

#[tokio::test(flavor = "multi_thread")]
async fn listings_that_nobody_reads_hold_no_more_than_the_budget() {
    let mut server = Small::start().await;
    let attributes = || [("a".to_owned(), "x".repeat(60_000))].into();
    let family =
        |number: u32| FamilySchema { name: number.to_string(), attributes: attributes(), ..Default::default() };
    let schema =
        TableSchema { name: "described".into(), families: (0..20).map(family).collect(), ..Default::default() };
    let admin = server.cluster.admin();
    admin.change(Kind::CreateTable(CreateTable { schema: Some(schema), split_at: Vec::new() })).await.unwrap();
    server.forget_peak();

    // Together their answers have 600 MB.
    let mut hog = dial(&server.node.address());
    hog.write_all(&unread_calls("/rangebase.v1.Admin/ListTables", &[], 500)).unwrap();
    server.wait_for_count("rangebase_overloaded_total").await;
    admin.status().await.unwrap();
    server.wait_for_count("rangebase_stalled_callers_total").await;
    let held = async || server.node.metric("rangebase_memory_bytes{use=\"admin\"}").await;
    wait_until("the memory to come back", async || held().await.is_some_and(|bytes| bytes < MIB as f64)).await;
    assert_eq!(admin.list_tables().await.unwrap().len(), 2);
    server.assert_grew_less_than(100);
}
