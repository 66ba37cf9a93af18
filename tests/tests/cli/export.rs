use crate::support::*;
use serde_json::json;

#[tokio::test]
async fn json_lines_round_trips_every_byte_version_and_timestamp() {
    let db = with_table("t f g --versions 3 --split-at m").await;
    let every_byte: String = (0..=255).map(|byte| format!(r"\x{byte:02x}")).collect();
    for time in [0, 5, 9_000_000_000_000_000_001i64] {
        db.run(&format!("put t {every_byte} f:{every_byte} {every_byte}{time} g: é --timestamp {time}")).await.ok();
    }
    db.cli(&["put", "t", "z", "f:empty", "", "--ttl", "10d"]).await.ok();
    assert_eq!(db.json("export t t.jsonl").await, [json!({"rows": 2})]);
    db.run("create copy f g --versions 3 --partition hash").await.ok();
    db.run("import copy t.jsonl").await.ok();
    for key in [&every_byte, "z"] {
        let original = db.json(&format!("get t {key} --versions all")).await;
        assert_eq!(original[0]["cells"].as_array().unwrap().len(), if key == "z" { 1 } else { 6 });
        assert_eq!(db.json(&format!("get copy {key} --versions all")).await, original);
    }
    assert_eq!(db.json("get copy z").await[0]["cells"][0]["ttl_ms"], 864_000_000);
}

#[tokio::test]
async fn backslashes_newlines_and_nul_survive_every_format() {
    let db = with_table("t f g").await;
    db.run(r#"put t a,"b" f:v \x5cn\x5c\x5cx41\x0a\x0d\x0a\x00\x09"\x20 g: ;"#).await.ok();
    db.run(r"put t \x20plain g:x,y \x20é").await.ok();
    let original = db.cells("scan t").await;
    for format in ["jsonl", "csv", "tsv"] {
        db.run(&format!("export t t.{format}")).await.ok();
        db.run(&format!("create {format} f g")).await.ok();
        db.run(&format!("import {format} t.{format}")).await.ok();
        assert_eq!(db.cells(&format!("scan {format}")).await, original, "{format}");
    }
}

#[tokio::test]
async fn many_regions_export_in_key_order_or_as_they_come() {
    let db = with_table(&format!("t f{}", (1..8).map(|at| format!(" --split-at row00{at}")).collect::<String>())).await;
    let file = numbered_csv(1000, 100);
    db.feed("import t -", &file).await.ok();
    assert_eq!(db.run("export t - --file-format csv --key id").await.ok(), file);
    let unordered = db.run("export t - --file-format csv --key id --unordered").await.ok();
    let mut lines: Vec<_> = unordered.lines().collect();
    lines.sort();
    assert_eq!(lines, file.lines().collect::<Vec<_>>());
}

#[tokio::test]
async fn no_value_runs_as_a_formula_in_a_spreadsheet() {
    let db = with_table("t f").await;
    db.run(r#"put t @key f:=a =1+1 f:b \x09+cmd f:c -2.5 f:d a"=b"#).await.ok();
    db.run("export t t.csv --spreadsheet").await.ok();
    let expected =
        "\u{feff}\"row\",\"'=a\",\"b\",\"c\",\"d\"\r\n\"'@key\",\"'=1+1\",\"'\t+cmd\",\"-2.5\",\"a\"\"=b\"\r\n";
    assert_eq!(String::from_utf8(db.load("t.csv")).unwrap(), expected);
    assert_eq!(
        db.run("export t - --file-format tsv --column f:d --column f:=a").await.ok(),
        "row\td\t=a\n@key\ta\"=b\t=1+1\n"
    );
}

#[tokio::test]
async fn a_failed_export_spares_the_earlier_file() {
    let db = with_table("t f").await;
    db.run(r"put t r f:\xff v").await.ok();
    db.save("t.csv", "earlier");
    assert_refused(db.run("export t t.csv").await, 1, &[r"f:\xff", ".jsonl"]);
    assert_eq!(db.load("t.csv"), b"earlier");
    let mut files = std::fs::read_dir(db.folder()).unwrap().map(|entry| entry.unwrap().file_name());
    assert!(!files.any(|name| name.to_string_lossy().starts_with(".rangebase-export")));
}
