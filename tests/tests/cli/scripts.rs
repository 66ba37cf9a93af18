//! What scripts need: values as they are, scans that go on, and conditions that combine.

use crate::support::*;
use serde_json::{Value, json};

#[tokio::test]
async fn stored_json_and_any_bytes_come_out_as_they_are() {
    let db = with_table("t f").await;
    let stored = "{\"b\":\"say \\\"hi\\\"\\n\",\n\"é\":1}";
    db.feed(r"put t a\x5c f:\x09 --value-file -", stored).await.ok();
    db.run(r"put t b f:q \xff\x00 f:n 12345678").await.ok();
    db.run(r"put t c\xff f:q v").await.ok();

    for command in [r"get t a\x5c --bytes utf8", "scan t --limit 1 --bytes UTF-8"] {
        let row = db.json(command).await.remove(0);
        assert_eq!((text(&row["row"]), text(&row["cells"][0]["column"])), ("a\\", "f:\t"));
        let value: Value = serde_json::from_str(text(&row["cells"][0]["value"])).unwrap();
        assert_eq!(value, json!({ "b": "say \"hi\"\n", "é": 1 }));
    }
    assert!(db.run(r"get t a\x5c --bytes utf8").await.ok().contains(stored));
    assert!(db.cells(r"get t a\x5c").await[0].contains(r#"say \x5c"hi"#), "the default stays");
    assert_eq!(
        db.cells("scan t --start b --bytes base64").await,
        ["Yg== Zjpu=MTIzNDU2Nzg=", "Yg== Zjpx=/wA=", "Y/8= Zjpx=dg=="]
    );
    assert_eq!(db.run("scan t --keys-only --bytes base64").await.ok(), "YVw=\nYg==\nY/8=\n");
    assert_eq!(db.cells("get t b f:n --i64 --bytes utf8").await, ["b f:n=3544952156018063160"]);

    let cut = db.run("scan t --bytes utf8 --format json").await;
    assert_eq!(cut.stdout.lines().count(), 1);
    assert!(cut.failed().contains("in row 'b', the value of f:q is not UTF-8: use --bytes base64"));
    assert_refused(db.run("scan t --start c --keys-only --bytes utf8").await, 1, &[r"'c\xff', the key"]);
    assert_refused(db.run("get t b --i64 --bytes base64").await, 2, &["--i64"]);
    assert_eq!(db.run("get t b f:q --raw --bytes base64").await.code, Some(2));
}

#[tokio::test]
async fn a_scan_goes_on_after_a_row_and_tells_its_cost() {
    let db = with_table("ordered f --split-at row00004").await;
    db.run("create hashed f --partition hash --regions 3").await.ok();
    db.save("rows.csv", numbered_csv(7, 1));
    for table in ["ordered", "hashed"] {
        db.run(&format!("import {table} rows.csv")).await.ok();
        for scan in [format!("scan {table}"), format!("scan {table} --reverse")] {
            // A script's variable is empty at first.
            let mut keys = vec![String::new()];
            for _ in 0..4 {
                let page = db.keys(&format!("{scan} --limit 3 --after {}", keys.last().unwrap())).await;
                keys.extend(page.split_whitespace().map(str::to_owned));
            }
            assert_eq!((keys.len(), keys[1..].join(" ")), (8, db.keys(&scan).await));
        }
    }
    assert_eq!(db.keys("scan ordered --start row00002 --stop row00005 --after a").await, "row00002 row00003 row00004");
    assert_eq!(
        db.keys("scan ordered --reverse --start row00005 --after row00002x").await,
        "row00002 row00001 row00000"
    );

    for (command, regions, rows) in [("scan hashed", 3, 7), ("count ordered", 2, 7), ("get ordered row00001", 1, 1)] {
        let output = db.run(&format!("{command} --stats --format json")).await;
        let stats: Value = serde_json::from_str(&output.stderr).unwrap();
        assert_eq!((&stats["regions"], &stats["rows_examined"]), (&json!(regions), &json!(rows)), "{output:?}");
        assert_eq!(output.ok(), db.run(&format!("{command} --format json")).await.ok());
    }
}

#[tokio::test]
async fn conditions_combine_compare_numbers_and_take_an_else_branch() {
    let db = with_table("t d").await;
    db.run("mutate t r increment d:n 7 put d:note x ttl 1h put d:half \\x3f\\xe0\\x00\\x00\\x00\\x00\\x00\\x00")
        .await
        .ok();
    let cells = db.json("get t r").await.remove(0)["cells"].take();
    assert_eq!([0, 1, 2].map(|at| cells[at]["ttl_ms"].as_u64()), [None, None, Some(3_600_000)]);

    assert_refused(db.run("mutate t r put d:a 1 --if d:n > 0").await, 1, &["does not hold", "--if-i64"]);
    for (flags, code) in [
        ("--if-i64 d:n > 0", 0),
        ("--if-i64 d:n > -1 --if-i64 d:n < 10 --if-i64 d:none = 0", 0),
        ("--if-i64 d:n > 7 --if-i64 d:n < 10", 1),
        ("--if-f64 d:half > -1e-3 --if-f64 d:half <= 0.5", 0),
        ("--if-absent d:n --if-absent d:none", 1),
        ("--if d:note = y --if-present d:n", 1),
        ("--if d:note = y --if-present d:n --match any", 0),
        ("--if d:note = y --if-present d:n --match none", 1),
        ("--if d:note = y --match none", 0),
        ("--match any", 2),
        ("--seen", 2),
        ("--if-i64 d:n > 0.5", 2),
    ] {
        assert_eq!(db.run(&format!("put t r d:a 1 {flags}")).await.code, Some(code), "{flags}");
    }
    assert_refused(db.run("put t r d:a 1 --if-i64 d:note > 0").await, 1, &["d:note as a counter"]);

    let take = "mutate t r increment d:n -5 else append d:missed ! --if-i64 d:n >= 5";
    assert_eq!(db.json(take).await, [json!({ "applied": true }), json!({ "column": "d:n", "value": 2 })]);
    assert_eq!(db.json(take).await, [json!({ "applied": false }), json!({ "column": "d:missed", "value": "!" })]);
    let refused = db.run("delete t r --if d:note = y --seen --format json").await;
    let answer: Value = serde_json::from_str(&refused.stdout).unwrap();
    assert_eq!((refused.code, &answer["applied"], &answer["seen"][0]["value"]), (Some(1), &json!(false), &json!("x")));
    for words in ["put d:a 1 else put d:a 2", "put d:a 1 else --if-absent d:a", "delete d:a ttl 1s", "ttl 1s"] {
        assert_refused(db.run(&format!("mutate t r {words}")).await, 2, &[]);
    }
}
