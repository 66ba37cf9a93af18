//! Metrics, probes, reflection and logs.

use crate::secured::http;
use futures::stream;
use rangebase_proto::admin_client::AdminClient;
use rangebase_proto::caller::VERSION_HEADER;
use rangebase_proto::net::Dialer;
use rangebase_tests::{Cluster, Node, wait_for, wait_until};
use serde_json::Value;
use std::collections::BTreeSet;
use tonic_health::pb::health_client::HealthClient;
use tonic_health::pb::{HealthCheckRequest, health_check_response::ServingStatus};
use tonic_reflection::pb::v1::ServerReflectionRequest;
use tonic_reflection::pb::v1::server_reflection_client::ServerReflectionClient;
use tonic_reflection::pb::v1::server_reflection_request::MessageRequest;
use tonic_reflection::pb::v1::server_reflection_response::MessageResponse;

const MANUAL: &str = include_str!("../../../docs/operations.md");
const ALERTS: &str = include_str!("../../../deploy/alerts.yml");

async fn get(node: &Node, route: &str) -> Option<(u16, String)> {
    let response = http().build().unwrap().get(format!("http://{}{route}", node.port("http"))).send().await.ok()?;
    Some((response.status().as_u16(), response.text().await.ok()?))
}

/// What /health, /ready and gRPC's health service say.
async fn probes(node: &Node) -> Option<(u16, u16, ServingStatus)> {
    let mut health = HealthClient::new(Dialer::default().dial(&node.address()).unwrap());
    let status = health.check(HealthCheckRequest::default()).await.ok()?.into_inner().status();
    Some((get(node, "/health").await?.0, get(node, "/ready").await?.0, status))
}

fn metric_names(text: &str) -> BTreeSet<&str> {
    let words = text.split(|character: char| !character.is_ascii_alphanumeric() && character != '_');
    let names = words.filter(|word| word.starts_with("rangebase_") || word.starts_with("process_"));
    names.map(|name| name.trim_end_matches("_bucket").trim_end_matches("_sum").trim_end_matches("_count")).collect()
}

#[tokio::test]
async fn servers_are_healthy_at_once_and_ready_when_they_can_serve() {
    let cluster = Cluster::builder().masters(3).servers(1).prepare();
    let waiting = [&cluster.masters[0], &cluster.servers[0]];
    for node in waiting {
        node.start().await;
        assert_eq!(wait_for("the probes", async || probes(node).await).await, (200, 503, ServingStatus::NotServing));
    }
    cluster.start().await;
    for node in cluster.nodes() {
        wait_until("readiness", async || probes(node).await == Some((200, 200, ServingStatus::Serving))).await;
    }
}

#[tokio::test]
async fn metrics_follow_the_work_and_match_the_manual() {
    let cluster = Cluster::standalone().await;
    let node = &cluster.servers[0];
    cluster.cli(&["create", "t", "f"]).await.ok();
    cluster.cli(&["bench", "load", "--records", "200"]).await.ok();
    cluster.cli(&["get", "t", "row"]).await.ok();
    wait_until("the requests to be counted", async || node.metric("rangebase_requests_total").await > Some(200.0))
        .await;
    wait_until("the regions to be counted", async || node.metric("rangebase_leaders").await == Some(2.0)).await;
    assert!(node.metric("rangebase_log_sync_seconds_count").await > Some(0.0));
    assert!(node.metric("process_cpu_seconds_total").await > Some(0.0));

    let needed = metric_names(ALERTS);
    let page = wait_for("every metric that the alerts use", async || {
        get(node, "/metrics").await.map(|(_, page)| page).filter(|page| metric_names(page).is_superset(&needed))
    })
    .await;
    for line in page.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        assert!(line.rsplit(' ').next().unwrap().parse::<f64>().is_ok(), "{line}");
    }
    let mut unexplained = &metric_names(&page) - &metric_names(MANUAL);
    // Release builds have no failpoints.
    unexplained.remove("rangebase_failpoint_reached_total");
    assert!(unexplained.is_empty(), "docs/operations.md lacks {unexplained:?}");
}

#[tokio::test]
async fn reflection_describes_the_public_services_and_other_protocol_versions_are_refused() {
    let cluster = Cluster::standalone().await;
    let channel =
        tonic::transport::Endpoint::from_shared(format!("http://{}", cluster.address())).unwrap().connect_lazy();
    let ask = async |question| {
        let request = ServerReflectionRequest { host: String::new(), message_request: Some(question) };
        let answers =
            ServerReflectionClient::new(channel.clone()).server_reflection_info(stream::iter([request])).await;
        answers.unwrap().into_inner().message().await.unwrap().unwrap().message_response.unwrap()
    };
    let MessageResponse::ListServicesResponse(list) = ask(MessageRequest::ListServices(String::new())).await else {
        panic!("no list");
    };
    let names: BTreeSet<_> = list.service.into_iter().map(|service| service.name).collect();
    assert_eq!(names, ["grpc.health.v1.Health", "rangebase.v1.Admin", "rangebase.v1.Data"].map(String::from).into());
    for name in names {
        assert!(matches!(
            ask(MessageRequest::FileContainingSymbol(name)).await,
            MessageResponse::FileDescriptorResponse(_)
        ));
    }

    let mut request = tonic::Request::new(rangebase_proto::Empty {});
    request.metadata_mut().insert(VERSION_HEADER, 999.into());
    let refusal = AdminClient::new(channel).status(request).await.unwrap_err();
    assert!(refusal.message().contains("protocol version 999"), "{refusal}");
}

#[tokio::test]
async fn json_logs_name_slow_requests_and_keep_keys_as_text() {
    let cluster =
        Cluster::builder().config("[log]\nformat = 'json'\n[regionserver]\nslow_request = '50ms'").start().await;
    let node = &cluster.servers[0];
    cluster.cli(&["create", "slow-table", "f"]).await.ok();
    node.failpoint("log_sync", "sleep(100)").await;
    cluster.cli(&["put", "slow-table", "a\"}\\x0a\\x1b[2J", "f:q", "value"]).await.ok();
    node.failpoint("log_sync", "off").await;
    assert!(node.stop().await.success());

    let log = node.log();
    assert!(!log.contains('\x1b'));
    let records: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).expect(line)).collect();
    assert!(records.iter().all(|record| record["timestamp"].is_string() && record["level"].is_string()));
    let find = |message: &str| records.iter().find(|record| record["message"] == message).expect(message);
    assert_eq!(find("listening")["address"], node.address());
    let slow = find("slow request");
    assert_eq!([&slow["table"], &slow["kind"], &slow["row"]], ["slow-table", "write", "a\"}\\x0a\\x1b[2J"]);
    assert!(slow["seconds"].is_f64() && slow["region"].is_u64() && slow["caller"].is_string(), "{slow}");
    find("stopped");
}
