use crate::support::*;
use rangebase_tests::{Cluster, wait_until};
use serde_json::json;

#[tokio::test]
async fn a_table_is_created_altered_and_dropped_in_its_namespace() {
    let db = Cluster::standalone().await;
    assert_refused(db.run("create web:pages f").await, 1, &["namespace", "web"]);
    db.run("namespace create web").await.ok();
    db.run("create web:pages page,versions=3,ttl=30d meta --versions 2 --split-size 64KiB").await.ok();
    db.run("create web:pages other --if-not-exists").await.ok();
    assert_eq!(db.json("tables").await, [json!({"table": "web:pages", "families": ["meta", "page"]})]);
    assert!(db.json("namespace list").await.contains(&json!({"namespace": "web", "tables": 1})));
    let settings = async || {
        let families = db.json("describe web:pages").await[0]["families"].as_array().unwrap().clone();
        families.iter().map(|f| format!("{} {} {}", text(&f["name"]), f["versions"], f["ttl_ms"])).collect::<Vec<_>>()
    };
    assert_eq!(settings().await, ["meta 2 null", "page 3 2592000000"]);

    db.run("put web:pages r page:html x meta:size 1").await.ok();
    db.run("flush web:pages").await.ok();
    db.run("compact web:pages").await.ok();
    assert_eq!(db.json("describe web:pages").await[0]["families"][1]["sstables"], 1);
    let described = db.run("describe web:pages").await.ok();
    assert!(["30d", "64.0 KiB", "MEMTABLE", "BLOOM HITS"].iter().all(|part| described.contains(part)), "{described}");

    for destructive in ["--drop-family meta", "--family page,versions=1", "--ttl 1d"] {
        assert_refused(db.run(&format!("alter web:pages {destructive}")).await, 1, &["--yes"]);
    }
    assert_refused(db.run("alter web:pages --family pgae,versions=9").await, 1, &["pgae"]);
    db.run("alter web:pages page,ttl=none --add-family links,compression=zstd").await.ok();
    db.run("alter web:pages --drop-family meta --yes").await.ok();
    assert_eq!(settings().await, ["links 1 null", "page 3 null"]);
    assert_eq!(db.cells("scan web:pages").await, ["r page:html=x"]);

    db.run("rename web:pages web:old").await.ok();
    db.run("truncate web:old --yes").await.ok();
    assert_eq!(db.run("count web:old").await.ok(), "0\n");
    db.run("namespace drop web").await.failed();
    db.run("drop web:old --yes").await.ok();
    db.run("namespace drop web").await.ok();
    db.run("drop web:old --yes --if-exists").await.ok();
    assert_eq!(db.run("tables").await.ok(), "");
}

#[tokio::test]
async fn an_operator_splits_moves_merges_drains_and_decommissions() {
    let db = Cluster::builder().servers(3).start().await;
    db.run("balancer pause").await.ok();
    db.run("create t f --replicas 2").await.ok();
    db.feed("import t -", numbered_csv(100, 10)).await.ok();
    db.run("split t row00050").await.ok();
    let regions = db.json("regions t").await;
    let bounds: Vec<_> = regions.iter().map(|region| (text(&region["start"]), text(&region["end"]))).collect();
    assert_eq!(bounds, [("", "row00050"), ("row00050", "")]);

    let holders = regions[1]["replicas"].as_array().unwrap();
    let spare = db.servers.iter().map(|server| server.address()).find(|it| !holders.contains(&json!(it))).unwrap();
    db.run(&format!("move t row00070 --to {spare}")).await.ok();
    let moved = &db.json("regions t").await[1];
    assert_eq!((text(&moved["leader"]), moved["replicas"].as_array().unwrap().len()), (&*spare, 2));

    db.run(&format!("drain {spare}")).await.ok();
    let status = &db.json("status --wait 60s").await[0];
    let drained = status["servers"].as_array().unwrap().iter().find(|server| server["address"] == spare).unwrap();
    assert_eq!((text(&drained["state"]), &drained["leaders"]), ("drained", &json!(0)));
    assert_eq!((&status["ready"], text(&status["master"])), (&json!(true), &*db.address()));
    db.run(&format!("undrain {spare}")).await.ok();

    assert_refused(db.run("merge t row00010").await, 1, &["first"]);
    db.run("merge t row00050").await.ok();
    db.run(&format!("decommission {spare}")).await.ok();
    db.run("balancer resume").await.ok();
    let regions = db.json("regions t").await;
    assert!(regions.len() == 1 && !regions[0].to_string().contains(&spare), "{regions:?}");
    assert_eq!(db.run("count t").await.ok(), "100\n");
    db.wait_healthy().await;
    assert_eq!(db.json("check").await, [json!({"ok": true, "problems": []})]);
    assert!(db.run("status --events").await.ok().contains("split"));
    db.run(&format!("remove-master {}", db.address())).await.failed();
}

#[tokio::test]
async fn a_lost_majority_shows_in_status_and_check_and_is_recovered_only_when_asked() {
    let db = Cluster::builder().servers(2).start().await;
    db.run("create t f --replicas 2").await.ok();
    db.run("put t r f:q kept").await.ok();
    db.wait_healthy().await;
    assert_eq!(db.run("recover").await.ok(), "No region needs recovery.\n");
    db.servers[0].kill();
    wait_until("status to fail", async || db.run("status").await.code == Some(1)).await;
    let check = db.run("check --format json").await;
    assert!(check.code == Some(1) && check.stdout.contains(r#""ok":false"#), "{check:?}");
    wait_until("an offer to recover", async || db.run("recover").await.stderr.contains("--yes")).await;
    db.run("status").await.failed();
    db.run("recover --yes").await.ok();
    db.run("status --wait 60s").await.ok();
    assert_eq!(db.cells("get t r").await, ["r f:q=kept"]);
}
