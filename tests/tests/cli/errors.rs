use crate::support::*;
use rangebase_tests::{Port, rangebase, run};
use serde_json::json;

#[tokio::test]
async fn each_mistake_gets_one_line_and_loses_nothing() {
    let db = with_table("t f").await;
    db.run("put t r f:q kept").await.ok();
    db.save("large", vec![0; (10 << 20) + 1]);
    for line in ["get nope r", "scan nope", "put nope r f:q v", "count nope", "describe nope", "drop nope --yes"] {
        assert_refused(db.run(line).await, 1, &["table", "nope"]);
    }
    for line in ["get t r nope", "scan t --column nope:q", "put t r f:q lost nope:q v", "delete t r f nope"] {
        assert_refused(db.run(line).await, 1, &["family", "nope"]);
    }
    assert_refused(db.cli(&["put", "t", "", "f:q", "v"]).await, 1, &["key is empty"]);
    assert_refused(db.run(&format!("put t {} f:q v", "k".repeat(40_000))).await, 1, &["key", "32767"]);
    assert_refused(db.run(&format!("put t r f:{} v", "q".repeat(70_000))).await, 1, &["qualifier", "65536"]);
    assert_refused(db.run("put t r f:q --value-file large").await, 1, &["10485760"]);
    assert_refused(db.run("put t r f:q --value-file absent").await, 1, &["absent"]);
    assert_refused(db.run("create t f").await, 1, &["exists"]);
    assert_refused(db.run("create u f --split-size 1KiB").await, 1, &["64KiB"]);
    assert_refused(db.run("drop t").await, 1, &["--yes"]);
    assert_refused(db.feed("truncate t", "y\n").await, 1, &["--yes"]);
    assert_refused(db.run("put t r f:q two words").await, 2, &["quotes"]);
    assert_eq!(db.cells("scan t").await, ["r f:q=kept"]);
}

#[tokio::test]
async fn bad_usage_exits_with_two_before_it_connects() {
    let nobody = Port::reserve();
    for (line, cause) in [
        ("put t r f v", "whole family"),
        (r"get t C:\temp", r"\x5c"),
        ("create t f,ttl=30", "30d"),
        ("create t a,b", "separate arguments"),
        ("create t f --partition hash --split-at m", "--regions"),
        ("alter t", "something to change"),
        ("import t sheet.xlsx", "--file-format"),
        ("--tls-cert c.pem tables", "--tls-key"),
        ("standalone --data /dev/null/data --tls-cert c.pem", "--config"),
    ] {
        let mut command = rangebase(&words(line));
        command.env("RANGEBASE_CLUSTER", nobody.address());
        let output = run(command, b"").await;
        assert!(output.code == Some(2) && output.stderr.contains(cause), "{output:?}");
    }
}

#[tokio::test]
async fn an_unreachable_cluster_is_named() {
    let nobody = Port::reserve();
    let address = nobody.address();
    let ask =
        async |line: &str| run(rangebase(&words(&format!("--timeout 300ms {line} --cluster {address}"))), b"").await;
    assert_refused(ask("get t r").await, 1, &[&address]);
    assert_refused(ask("status --wait 500ms").await, 1, &[&address]);
    let status = ask("status --format json").await;
    let object: serde_json::Value = serde_json::from_str(&status.stdout).unwrap();
    assert_eq!((status.code, &object["ready"], &object["servers"]), (Some(1), &json!(false), &json!([])));
}

#[tokio::test]
async fn an_attempt_that_the_deadline_cuts_short_hides_no_earlier_cause() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    // The first connection is closed, and the later ones wait in the backlog.
    let close_first = async { drop(listener.accept().await.unwrap()) };
    let ask = run(rangebase(&["--timeout", "2s", "tables", "--cluster", &address]), b"");
    let ((), output) = tokio::join!(close_first, ask);
    assert_refused(output, 1, &["did not answer", "cannot reach the master"]);
}
