//! The client's spans, events and metrics.
//!
//! Each test runs on one thread, so its own subscriber and recorder see all its tasks, and nothing of other tests.

use futures::future::join_all;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusRecorder};
use parking_lot::Mutex;
use rangebase_client::{Client, Mutation, Scan, Schema, Splits, internal};
use rangebase_proto::change_request::Kind;
use rangebase_proto::net::Rights;
use rangebase_tests::{Cluster, PATIENCE, wait_until};
use serde_json::{Value, json};
use std::io::{self, Write};
use std::sync::{Arc, LazyLock};
use std::time::Duration;
use tracing::subscriber::{DefaultGuard, NoSubscriber};
use tracing::{Dispatch, Instrument, info_span};
use tracing_subscriber::fmt::format::FmtSpan;

/// With only one subscriber alive, `tracing` lets the first thread to reach a span decide for all whether it is wanted.
static SECOND_SUBSCRIBER: LazyLock<Dispatch> = LazyLock::new(|| Dispatch::new(NoSubscriber::new()));

/// A JSON log of the client's events and closed spans.
#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Log {
    fn start() -> (Self, DefaultGuard) {
        LazyLock::force(&SECOND_SUBSCRIBER);
        let log = Self::default();
        let writer = log.clone();
        let logger = tracing_subscriber::fmt().json().with_env_filter("rangebase_client=debug,operations=info");
        let logger = logger.with_span_events(FmtSpan::CLOSE).with_writer(move || writer.clone());
        (log, tracing::subscriber::set_default(logger.finish()))
    }

    fn text(&self) -> String {
        String::from_utf8(self.0.lock().clone()).unwrap()
    }

    fn lines(&self, message: &str) -> Vec<Value> {
        let lines: Vec<Value> = self.text().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        lines
            .into_iter()
            .filter(|line| line["target"] == "rangebase_client" && line["fields"]["message"] == message)
            .collect()
    }

    /// The closed spans of the requests of one kind.
    fn requests(&self, kind: &str) -> Vec<Value> {
        self.lines("close").into_iter().filter(|line| line["span"]["kind"] == kind).collect()
    }
}

/// The sum of the series that start with `rangebase_client_` and `series`.
fn metric(recorder: &PrometheusRecorder, series: &str) -> f64 {
    let text = recorder.handle().render();
    let lines = text.lines().filter(|line| line.starts_with(&format!("rangebase_client_{series}")));
    lines.map(|line| line.rsplit_once(' ').unwrap().1.parse::<f64>().unwrap()).sum()
}

async fn connect(cluster: &Cluster) -> Client {
    Client::builder(&cluster.address()).timeout(PATIENCE).connect().await.unwrap()
}

#[tokio::test]
async fn each_request_has_a_span_and_is_counted_unless_telemetry_is_off() {
    let cluster = Cluster::standalone().await;
    let client = connect(&cluster).await;
    let quiet = Client::builder(&cluster.address()).timeout(PATIENCE).telemetry(false).connect().await.unwrap();
    // Both are installed after the client was made.
    let ((log, _logging), recorder) = (Log::start(), PrometheusBuilder::new().build_recorder());
    let _recording = metrics::set_default_local_recorder(&recorder);

    quiet.create_table(Schema::new("t").family("f")).await.unwrap();
    for silent in [quiet, cluster.client(), internal::with_rights(client.clone(), Rights::Admin)] {
        let table = silent.table("t").await.unwrap();
        table.put("secret-row", "f", "q", "secret-value").await.unwrap();
        table.put("secret-row", "missing", "q", "v").await.unwrap_err();
    }
    assert_eq!((log.text(), recorder.handle().render()), Default::default());

    let work = async {
        let table = client.table("t").await.unwrap();
        table.get("secret-row").await.unwrap();
        table.increment("secret-row", "f", "q", 1).await.unwrap_err();
        let writer = table.writer();
        writer.write(Mutation::new("secret-other").put("f", "q", vec![0; 4 << 20])).await.unwrap();
        writer.flush().await.unwrap();
        assert_eq!(table.count(Scan::all()).await, Ok(2));
        assert_eq!(table.scan(Scan::all()).into_vec().await.unwrap().len(), 2);
        client.create_namespace("n").await.unwrap();
        client.list_namespaces().await.unwrap();
        assert!(futures::poll!(Box::pin(table.get("secret-row"))).is_pending());
    };
    work.instrument(info_span!("caller")).await;

    let (server, region) = (cluster.address(), cluster.route("t", "r").await.region.unwrap().id);
    let get = json!({
        "name": "rangebase.request", "kind": "get", "table": "t", "region": region, "server": server, "attempts": 1,
        "outcome": "ok",
    });
    assert_eq!(log.requests("get")[0]["span"], get);
    let outcomes = |kind| Vec::from_iter(log.requests(kind).iter().map(|line| line["span"]["outcome"].clone()));
    assert_eq!(outcomes("get"), ["ok", "cancelled"]);
    assert_eq!(outcomes("mutate"), ["not_a_counter", "ok"]);
    assert!(log.requests("scan").len() > 1, "the later pages are fetched by a task of their own");
    for kind in ["get", "mutate", "scan", "count", "locate", "change", "admin"] {
        let spans = log.requests(kind);
        assert!(!spans.is_empty(), "{kind}");
        assert!(
            spans.iter().all(|line| line["spans"][0]["name"] == "caller" && line["span"]["server"] == *server),
            "{spans:?}"
        );
        assert_eq!(metric(&recorder, &format!("requests_total{{kind=\"{kind}\"}}")), spans.len() as f64);
    }
    assert_eq!(metric(&recorder, "request_seconds_count{kind=\"mutate\"}"), 2.0);
    assert!(metric(&recorder, "request_seconds_sum{kind=\"mutate\"}") > 0.0);
    assert_eq!(metric(&recorder, "errors_total{kind=\"mutate\",error=\"not_a_counter\"}"), 1.0);
    assert_eq!(metric(&recorder, "errors_total"), 1.0);
    assert_eq!(metric(&recorder, "route_lookups_total"), log.requests("locate").len() as f64);
    assert_eq!(metric(&recorder, "failovers_total"), 0.0);
    assert!(!(log.text() + &recorder.handle().render()).contains("secret"));
}

#[tokio::test]
async fn a_failover_is_announced_once_and_each_retry_has_its_cause() {
    let cluster = Cluster::builder().masters(3).servers(3).start().await;
    cluster.admin().change(Kind::PauseBalancer(true)).await.unwrap();
    let keys: Vec<_> = (0..200).map(|number| format!("r{number:03}")).collect();
    let splits = Splits::at(Vec::from_iter(keys.iter().step_by(10).skip(1)));
    cluster.client().create_table_with_splits(Schema::new("t").family("f"), splits).await.unwrap();
    let client = connect(&cluster).await;
    let table = client.table("t").await.unwrap();
    let read_all = async || join_all(keys.iter().map(|key| async { table.get(key.as_str()).await.unwrap() })).await;
    read_all().await;
    let ((log, _logging), recorder) = (Log::start(), PrometheusBuilder::new().build_recorder());
    let _recording = metrics::set_default_local_recorder(&recorder);

    let leader = cluster.leader_of("t", &keys[0]).await;
    leader.kill();
    read_all().await;
    let followed = log.lines("following a new leader");
    let field = |line: &Value, name: &str| line["fields"][name].to_string();
    let distinct = |lines: &[&Value], names: [&str; 2]| {
        std::collections::HashSet::<_>::from_iter(lines.iter().map(|line| names.map(|name| field(line, name)))).len()
    };
    let away: Vec<_> = followed.iter().filter(|line| line["fields"]["from"] == *leader.address()).collect();
    assert!(away.len() > 2 && away.len() == distinct(&away, ["table", "region"]), "once for each region: {away:?}");
    let announced: Vec<_> = away.iter().copied().filter(|line| line["level"] == "INFO").collect();
    assert_eq!(announced.len(), distinct(&away, ["from", "to"]), "once for each successor: {announced:?}");
    assert_eq!(metric(&recorder, "failovers_total{of=\"region\"}"), followed.len() as f64);

    let retries = log.lines("retrying");
    assert_eq!(metric(&recorder, "retries_total"), retries.len() as f64);
    let is_of_the_dead = |line: &&Value| line["fields"]["server"] == *leader.address();
    let retry = retries.iter().find(is_of_the_dead).unwrap();
    assert!(["unreachable", "no_answer"].contains(&retry["fields"]["cause"].as_str().unwrap()), "{retry}");
    assert!(retry["level"] == "DEBUG" && retry["span"]["kind"] == "get", "{retry}");

    let master = cluster.leading_master().await;
    master.kill();
    client.list_namespaces().await.unwrap();
    let change = log.lines("following a new leading master").pop().unwrap();
    assert!(change["level"] == "INFO" && change["fields"]["from"] == *master.address(), "{change}");
    let span = &log.requests("admin")[0]["span"];
    assert!(span["server"] == change["fields"]["to"] && span["attempts"].as_u64().unwrap() > 1, "{span}");
    // A span closes only after the look-ups that it has caused.
    let is_retried = |line: &Value| line["span"]["attempts"].as_u64().unwrap() > 1 && line["span"]["outcome"] == "ok";
    assert!(log.requests("get").iter().any(is_retried));

    // A failover needs no pause if the first server to be asked wins the election. An outage does.
    cluster.servers.iter().for_each(|server| server.kill());
    wait_until("a retry that names its pause", async || {
        table.with_timeout(Duration::from_millis(200)).get("r000").await.unwrap_err();
        let has_paused =
            |line: &Value| line["fields"]["kind"] == "get" && line["fields"]["pause_ms"].as_u64() > Some(0);
        log.lines("retrying")[retries.len()..].iter().any(has_paused)
    })
    .await;
}
