use crate::support::*;
use rangebase_tests::{PATIENCE, wait_until};
use serde_json::json;
use std::process::Stdio;
use tokio::io::AsyncWriteExt;

const CLEAN: &str = "id,name,city\n1,Ann,\"Oslo, Norway\"\n2,Zoë,\n";
const CLEAN_CELLS: [&str; 3] = ["1 f:city=Oslo, Norway", "1 f:name=Ann", "2 f:name=Zoë"];

#[tokio::test]
async fn files_as_people_save_them_give_the_clean_files_result() {
    let db = with_table("t f").await;
    let utf16: Vec<u8> = "\u{feff}id\tname\tcity\r\n1\tAnn\tOslo, Norway\r\n2\tZoë\t\r\n"
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let files: [(&str, Vec<u8>); 19] = [
        ("clean.csv", CLEAN.into()),
        ("bom.CSV", format!("\u{feff}{CLEAN}").into()),
        ("crlf.csv", CLEAN.replace('\n', "\r\n").into()),
        ("cr.csv", CLEAN.replace('\n', "\r").into()),
        ("unended.csv", CLEAN.trim_end().into()),
        ("blank-rows.csv", format!("\n{}", CLEAN.replace('\n', "\n\n,,\n  \n")).into()),
        ("title.csv", format!("\"Best\" customers\n\n{CLEAN}").into()),
        ("padded-title.csv", format!("Customers,,\n,,\n{CLEAN}").into()),
        ("header-spaces.csv", CLEAN.replace("id,name,city", " id , name , city ").into()),
        ("key-case.csv", CLEAN.replace("id,", "ID,").into()),
        ("empty-column.csv", CLEAN.replace('\n', ",\n").into()),
        ("semicolons.csv", "id;name;city\n1;Ann;Oslo, Norway\n2;Zoë;\n".into()),
        ("declared.csv", "sep=|\nid|name|city\n1|Ann|Oslo, Norway\n2|Zoë|\n".into()),
        ("spaced.csv", "id, name, city\n1, Ann, \"Oslo, Norway\"\n2, Zoë, \n".into()),
        ("spaced-unless-quoted.csv", "id, name, city\n1, Ann,\"Oslo, Norway\"\n2, Zoë, \n".into()),
        ("moved.csv", "city,id,name\n\"Oslo, Norway\",1,Ann\n,2,Zoë\n".into()),
        ("plain.tsv", "id\tname\tcity\n1\tAnn\tOslo, Norway\n2\tZoë\t\n".into()),
        ("quoted.tsv", "\"id\"\t\"name\"\t\"city\"\n\"1\"\t\"Ann\"\t\"Oslo, Norway\"\n\"2\"\t\"Zoë\"\t\"\"\n".into()),
        ("excel.txt", utf16),
    ];
    for (name, content) in files {
        db.save(name, content);
        let counts = db.json(&format!("import t {name} --key id")).await;
        assert_eq!(counts, [json!({"rows": 2, "skipped": 0, "duplicates": 0})], "{name}");
        assert_eq!(db.cells("scan t").await, CLEAN_CELLS, "{name}");
        db.run("delete-range t --start 0 --yes").await.ok();
    }
}

#[tokio::test]
async fn a_header_in_another_case_fills_the_tables_own_columns() {
    let db = with_table("t f").await;
    db.feed("import t - --header-case lower", "Id,Name,City\n1,old,old\n").await.ok();
    let output = db.feed("import t -", CLEAN.replace("id,name,city", "ID,NAME,City")).await;
    assert!(output.stderr.contains("'NAME' goes into the table's column f:name"), "{output:?}");
    assert_eq!(db.cells("scan t").await, CLEAN_CELLS);
    db.feed("import t - --header-case keep", "id,NAME\n3,x\n").await.ok();
    assert_eq!(db.cells("get t 3").await, ["3 f:NAME=x"]);
}

#[tokio::test]
async fn a_doubtful_key_or_total_is_taken_as_written_with_a_note() {
    let db = with_table("t f").await;
    let output = db.feed("import t -", "name,ID,price\nAnn,1,5\nTotal,,5\n").await;
    let notes: Vec<_> = output.stderr.lines().collect();
    assert!(notes[0].contains("'name', and not 'ID'") && notes[1].contains("line 3 looks like a total"), "{output:?}");
    assert_eq!(db.keys("scan t").await, "Ann Total");
    assert_eq!(db.feed("import t - --key name", "name,ID\ntotal,1\nZed,2\n").await.stderr, "");
}

#[tokio::test]
async fn quotes_in_tsv_and_backslashes_in_csv_are_data() {
    let db = with_table("t f").await;
    db.save("a.tsv", "id\tv\n1\t\"two b\" is the string\n2\t\"open\n3\t\"both\"\n");
    db.run("import t a.tsv").await.ok();
    db.feed("import t -", "id,v\n4, C:\\x41 \n").await.ok();
    let cells = [r#"1 f:v="two b" is the string"#, r#"2 f:v="open"#, r#"3 f:v="both""#, r"4 f:v= C:\x5cx41 "];
    assert_eq!(db.cells("scan t").await, cells);
}

#[tokio::test]
async fn a_quote_that_never_closes_names_its_line_and_glues_nothing() {
    let db = with_table("t f").await;
    for rest in ["3,c\n", "3,\"c\"\n4,d\n"] {
        let file = format!("id,v\n1,a\n2,\"open\n{rest}");
        assert_refused(db.feed("import t - --skip-bad-lines", file).await, 1, &["line 3", "quote", "1 row"]);
        assert_eq!(db.cells("scan t").await, ["1 f:v=a"]);
    }
}

#[tokio::test]
async fn a_file_that_cannot_be_read_for_certain_names_the_line_and_the_cause() {
    let db = with_table("t f").await;
    let huge_key = format!("id,v\n{},a\n", "k".repeat(40_000));
    let cell = |cell: &str| format!(r#"{{"row":"r","cells":[{cell}]}}"#).into_bytes();
    let cases: [(&[u8], &str, &str); 14] = [
        (b"id,v\n1,a,b\n", "line 2", "3 fields"),
        (b"id,a,b\n1,x\n", "line 2", "--short-lines"),
        (b"id,,b\n1,x,y\n", "line 2", "no name"),
        (b"id,v\n1,Zo\xeb\n", "line 2", "--encoding"),
        (b"id,v,v\n1,a,b\n", "line 1", "f:v"),
        (b"1,Ann\n2,Bob\n", "line 1", "--fields"),
        (b"id\n1\n", "line 1", "but the key"),
        (b"id;name, first;age\n1;Doe, J;3\n", "line 1", "--delimiter"),
        (huge_key.as_bytes(), "line 2", "32767"),
        (b"\n{\"row\":\n\"r\"}", "line 2", "one line"),
        (b"[{\"row\":\"r\",\"cells\":[]}]", "line 1", "array"),
        (&cell(r#"{"column":"g:q","value":"v"}"#), "line 1", "family 'g'"),
        (&cell(r#"{"column":"f:q","value":"v","ts":5}"#), "line 1", "`ts`"),
        (&cell(r#"{"column":"f:q","value":"C:\\temp"}"#), "line 1", r"\x5c"),
    ];
    for (file, line, cause) in cases {
        assert_refused(db.feed("import t -", file).await, 1, &[line, cause]);
    }
    assert_refused(db.feed("import t - --key nope", CLEAN).await, 1, &["'nope'", "'id', 'name', 'city'"]);
    assert_refused(db.run("import t absent.csv").await, 1, &["absent.csv"]);
    assert_eq!(db.keys("scan t").await, "");
}

#[tokio::test]
async fn the_flags_that_those_messages_name_work() {
    let db = with_table("t f g").await;
    assert_refused(db.feed("import t -", CLEAN).await, 1, &["--family"]);
    let cases: [(&str, &[u8], &str); 9] = [
        ("--encoding windows-1252 --family f", b"id,v\n1,Zo\xeb\n", "1 f:v=Zoë"),
        ("--binary --family f", b"id,v\n1,Zo\xeb\n", r"1 f:v=Zo\xeb"),
        ("--short-lines", b"id,f:a,g:b\n1,x\n", "1 f:a=x"),
        ("--fields id,g:name", b"1,Ann\n", "1 g:name=Ann"),
        ("--header-line 2 --family g", b"From,sales\nid,v\n1,a\n", "1 g:v=a"),
        ("--delimiter : --family g", b"id:v\n1:a,b\n", "1 g:v=a,b"),
        ("--quotes off --trim off --family g", b"id, v\n1, \"a\n", "1 g:v= \"a"),
        ("--key day,site --family g", b"site,day,v\na#b,mon,1\n", "mon#a#b g:v=1"),
        ("--key site --key day --key-separator / --family g", b"site,day,v\na#b,mon,1\n", "a#b/mon g:v=1"),
    ];
    for (flags, file, cell) in cases {
        db.feed(&format!("import t - {flags}"), file).await.ok();
        assert_eq!(db.cells("scan t").await, [cell], "{flags}");
        db.run("delete-range t --start 0 --yes").await.ok();
    }
    let ambiguous = db.feed("import t - --key site,day --family g", "site,day,v\na#b,mon,1\n").await;
    assert_refused(ambiguous, 1, &["line 2", "--key-separator"]);
}

#[tokio::test]
async fn duplicates_and_skipped_lines_are_counted_and_the_last_line_wins() {
    let db = with_table("t f --split-at k5").await;
    let lines: String = (0..3000).map(|line| format!("k{},{line}\n", line % 10)).collect();
    db.save("a.csv", format!("id,v\n,no key\nempty,\nid,v\nbad,1,2\n{lines}"));
    let counts = json!({"rows": 3000, "skipped": 4, "duplicates": 2990});
    assert_eq!(db.json("import t a.csv --skip-bad-lines --dry-run").await[0], counts);
    assert_eq!(db.keys("scan t").await, "");

    let output = db.run("import t a.csv --skip-bad-lines --format json").await;
    assert!((2..=5).all(|line| output.stderr.contains(&format!("skipped line {line}: "))), "{output:?}");
    assert_eq!(output.json(), [counts]);
    assert_eq!(db.cells("scan t").await, (0..10).map(|key| format!("k{key} f:v=299{key}")).collect::<Vec<_>>());
}

#[tokio::test]
async fn doubtful_bytes_and_headers_are_never_taken_in_silence() {
    let db = with_table("t f").await;
    for (flags, file, cause) in [
        ("--encoding utf-8", &b"id,name\nk\xe9,v\n"[..], "not UTF-8"),
        ("--encoding shift_jis", b"id,name\nk\xe9,v\n", "not Shift_JIS"),
        ("", b"id,a,b\nk1,1,2\nid,b,a\nk2,20,10\n", "line 3: it is the header in another order"),
        ("", b"id,a\nk1,x\nid,b\nk2,y\n", "line 3 looks like another header"),
        ("", b"id,a\nk1,1\nid,b\nTotal,1\n", "line 4 looks like a total"),
        ("", b"id,f:city\nk1,Oslo\n", "goes into f:f:city"),
    ] {
        db.save("t.csv", file);
        let output = db.run(format!("import t t.csv --dry-run {flags}").trim()).await;
        assert!(output.stderr.contains(cause), "{output:?}");
    }
}

#[tokio::test]
async fn a_failed_write_ends_an_import_that_waits_for_more_input() {
    let db = with_table("t f").await;
    let mut command = tokio::process::Command::from(db.command(&["import", "t", "-", "--file-format", "csv"]));
    let mut import = command.stdin(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let mut input = import.stdin.take().unwrap();
    // Each row fills a batch, so the import sends it at once and then waits.
    let value = "v".repeat(2 << 20);
    input.write_all(format!("id,q\nfirst,{value}\n").as_bytes()).await.unwrap();
    wait_until("the first row", async || db.keys("scan t").await == "first").await;
    db.cli(&["drop", "t", "--yes"]).await.ok();
    input.write_all(format!("second,{value}\n").as_bytes()).await.unwrap();

    let output = tokio::time::timeout(PATIENCE, import.wait_with_output()).await.unwrap().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("cannot write row 'second'"), "{output:?}");
}
