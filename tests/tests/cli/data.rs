use crate::support::*;
use serde_json::json;
use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

#[tokio::test]
async fn cells_have_versions_and_print_for_people_and_programs() {
    let db = with_table("t f g,versions=3").await;
    for (time, value) in [(10, "a"), (20, "b"), (30, "c"), (40, "d")] {
        assert_eq!(db.run(&format!("put t r g:q {value} f: -{time} --timestamp {time}")).await.ok(), "");
    }
    let newest = json!({"row": "r", "cells": [
        {"column": "f:", "timestamp": 40, "value": "-40"}, {"column": "g:q", "timestamp": 40, "value": "d"}]});
    assert_eq!(db.run("--format json get t r").await.json(), [newest]);
    let table = "ROW  COLUMN  TIMESTAMP  VALUE\nr    f:      40         -40\nr    g:q     40         d\n";
    assert_eq!(db.run("scan t").await.ok(), table);
    assert_eq!(db.cells("get t r --versions all").await, ["r f:=-40", "r g:q=d", "r g:q=c", "r g:q=b"]);
    assert_eq!(db.cells("get t r g:other g --versions 9 --since 20 --until 40").await, ["r g:q=c", "r g:q=b"]);
    assert_eq!(db.cells("get t r g:q --stale 5s --zone near").await, ["r g:q=d"]);
    assert_eq!(db.json("get t r f:other --exists").await, [json!({"exists": false})]);
    for line in ["get t absent", "get t absent --raw", "get t absent --format json", "scan t --prefix z"] {
        assert_eq!(db.run(line).await.ok(), "");
    }
}

#[tokio::test]
async fn any_bytes_go_in_and_what_is_printed_pastes_back() {
    let db = with_table("t f").await;
    db.run(r"put t \x20a\x1b[2J\x5c\xffé f:x:\x00 line\x0abreak").await.ok();
    let printed = db.run("scan t").await.ok();
    assert!(!printed.chars().any(|character| character.is_control() && character != '\n'), "{printed}");
    let [key, column, ..] = printed.lines().nth(1).unwrap().split_whitespace().collect::<Vec<_>>()[..] else {
        panic!()
    };
    assert_eq!(db.run(&format!("get t {key} {column} --raw")).await.ok(), "line\nbreak");

    let every_byte: Vec<u8> = (0..=255).collect();
    db.feed("put t blob f:v --value-file -", &every_byte).await.ok();
    assert_eq!(db.command(&words("get t blob --raw")).output().unwrap().stdout, every_byte);
}

#[tokio::test]
async fn deletes_take_what_they_name() {
    let db = with_table("t f g --versions 5").await;
    for time in 1..=4 {
        db.run(&format!("put t r f:a {time} g:b {time} --timestamp {time}")).await.ok();
    }
    db.run("put t r f: empty").await.ok();
    for (delete, left) in [
        ("f:", "f:a=4 f:a=3 f:a=2 f:a=1 g:b=4 g:b=3 g:b=2 g:b=1"),
        ("f:a --timestamp 3", "f:a=4 f:a=2 f:a=1 g:b=4 g:b=3 g:b=2 g:b=1"),
        ("--timestamp 2", "f:a=4 f:a=1 g:b=4 g:b=3 g:b=1"),
        ("g --until 3", "f:a=4 f:a=1 g:b=4 g:b=3"),
        ("g:b --newest", "f:a=4 f:a=1 g:b=3"),
        ("f", "g:b=3"),
    ] {
        db.run(&format!("delete t r {delete}")).await.ok();
        assert_eq!(db.cells("get t r --versions 5").await.join(" ").replace("r ", ""), left, "{delete}");
    }
    db.run("delete t r").await.ok();
    assert_eq!(db.json("count t").await, [json!({"rows": 0})]);
}

#[tokio::test]
async fn counters_appends_and_conditions() {
    let db = with_table("t f").await;
    assert_eq!(db.run("increment t r f:n").await.ok(), "1\n");
    assert_eq!(db.json("increment t r f:n -5").await, [json!({"value": -4})]);
    db.run("put t r f:text 1").await.ok();
    assert_refused(db.run("increment t r f:text").await, 1, &["f:text", "1 byte"]);
    db.run("put t r f:n --i64 -100").await.ok();
    assert_eq!(db.run("append t r f:text 23").await.ok(), "123\n");
    assert_eq!(db.cells("get t r --i64").await, ["r f:n=-100", "r f:text=123"]);

    db.run("put t lock f:owner a --if-absent f:owner").await.ok();
    assert_refused(db.run("put t lock f:owner b --if-absent f:owner").await, 1, &["condition"]);
    let refused = db.run("delete t lock --if f:owner > a --format json").await;
    assert_eq!((refused.code, refused.stdout.trim()), (Some(1), r#"{"applied":false}"#));
    let results = db.json("mutate t lock delete-row put f:owner c increment f:turns 2 --if f:owner = a").await;
    assert_eq!(results, [json!({"column": "f:turns", "value": 2})]);
    db.run("delete t lock f:turns --if-filter ValueFilter(=,'binary:c')").await.ok();
    assert_eq!(db.cells("get t lock").await, ["lock f:owner=c"]);
}

#[tokio::test]
async fn scans_keep_to_their_bounds_across_regions() {
    let db = with_table("t f --split-at b --split-at bb").await;
    db.feed("import t -", "k,v\na,1\nb,2\nba,3\nbb,4\nbc,5\nc,6\n").await.ok();
    for (bounds, keys) in [
        ("--start b --stop bc", "b ba bb"),
        ("--reverse --start bc --stop b", "bc bb ba"),
        ("--reverse --prefix b", "bc bb ba b"),
        ("--prefix b --start ba --stop z", "ba bb bc"),
        ("--reverse --prefix b --start bb --stop a", "bb ba b"),
        ("--start c --stop a", ""),
        (r"--filter ValueFilter(>,'binary:\x34')", "bc c"),
        ("--filter PageFilter(2)", "a b"),
    ] {
        assert_eq!(db.keys(&format!("scan t {bounds}")).await, keys, "{bounds}");
        assert_eq!(db.keys(&format!("scan t {bounds} --keys-only")).await, keys, "{bounds}");
        assert_eq!(db.keys(&format!("export t - {bounds}")).await, keys, "{bounds}");
        assert_eq!(db.json(&format!("count t {bounds}")).await[0]["rows"], keys.split_whitespace().count(), "{bounds}");
    }
    assert_eq!(db.run("scan t --limit 4 --keys-only").await.ok(), "a\nb\nba\nbb\n");
    assert_eq!(db.keys("scan t --limit 0").await, "");

    assert_refused(db.run("delete-range t --start b --stop bc").await, 1, &["--yes"]);
    assert_refused(db.cli(&["delete-range", "t", "--prefix", "", "--yes"]).await, 2, &["truncate"]);
    db.run("delete-range t --start b --stop bc --yes").await.ok();
    assert_eq!(db.keys("scan t").await, "a bc c");
}

#[tokio::test]
async fn a_hashed_table_scans_within_one_part() {
    let db = with_table("t f --partition hash --hash-separator / --regions 4").await;
    assert_eq!(db.json("regions t").await.len(), 4);
    db.feed("import t -", "k,v\nb/2,x\na/1,x\nb/1,x\nc/1,x\nd/1,x\n").await.ok();
    assert_eq!(db.keys("scan t --prefix b/ --reverse").await, "b/2 b/1");
    assert_eq!(db.run("count t").await.ok(), "5\n");
    assert_refused(db.run("scan t --start b").await, 1, &["hashed"]);
}

#[tokio::test]
async fn a_row_of_several_pages_is_one_object_and_a_closed_pipe_ends_quietly() {
    let db = with_table("t f").await;
    let cells: Vec<_> = (0..60)
        .map(|cell| json!({"column": format!("f:{cell:02}"), "timestamp": 1, "value": "v".repeat(100_000)}))
        .collect();
    let wide = json!({"row": "a", "cells": cells});
    db.feed("import t -", wide.to_string()).await.ok();
    db.feed("import t -", numbered_csv(500, 1000)).await.ok();
    assert!(db.json("scan t --limit 1").await == [wide]);

    for line in ["scan t", "scan t --format json", "export t -"] {
        let mut child = db.command(&words(line)).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        BufReader::new(child.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
        let ended = child.wait_with_output().unwrap();
        assert!(ended.status.success() && ended.stderr.is_empty(), "{line}: {ended:?}");
    }

    for (script, code) in [("export t -\n# the end\nexit\n", 0), ("export t -\ndrop t --yes\n", 1)] {
        let mut shell = db.command(&["shell"]);
        let mut child = shell.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(script.as_bytes()).unwrap();
        BufReader::new(child.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
        let ended = child.wait_with_output().unwrap();
        let names_the_cause = String::from_utf8_lossy(&ended.stderr).contains("line 2 was not run");
        assert_eq!((ended.status.code(), names_the_cause), (Some(code), code == 1), "{ended:?}");
    }
    assert!(db.json("scan t --limit 1").await.len() == 1);
}
