//! The same filter strings on the command line, in the Rust client and through Thrift.

use crate::thrift_client::{Binary, Int, List, Long, Text, Thrift, puts};
use futures::TryStreamExt;
use rangebase_client::{Filter, Scan};
use rangebase_tests::Cluster;

/// A row's letter, and its value of `f:q`. Row `g` has another column instead.
const ROWS: [(char, &[u8]); 7] = [
    ('a', b"A"),
    ('b', br"\x41"),
    ('c', "un été".as_bytes()),
    ('d', b"\xe9"),
    ('e', br"C:\temp"),
    ('f', "it's\n中".as_bytes()),
    ('g', b"other"),
];

async fn server() -> Cluster {
    let cluster = Cluster::builder().port("thrift").start().await;
    cluster.cli(&["create", "t", "f", "--split-at", "row-c"]).await.ok();
    for (letter, value) in ROWS {
        let cell = (if letter == 'g' { "f:z" } else { "f:q" }.into(), value.into());
        Thrift::to(&cluster.servers[0]).call("mutateRow", &puts("t", format!("row-{letter}"), [cell])).unwrap();
    }
    cluster
}

/// The letters of the rows that some output names.
fn letters(output: &[u8]) -> String {
    output.windows(5).filter_map(|five| Some(char::from(five.strip_prefix(b"row-")?[0]))).collect()
}

async fn in_client(cluster: &Cluster, filter: Filter) -> String {
    let table = cluster.client().table("t").await.unwrap();
    table.scan(Scan::all().filter(filter)).map_ok(|row| letters(row.key())).try_collect().await.unwrap()
}

/// What the command line and `FromStr` find, what Thrift and `from_hbase` find, and the command's warning.
async fn found_by(cluster: &Cluster, text: &'static str) -> (String, String, String) {
    let output = cluster.cli(&["scan", "t", "--filter", text]).await;
    let (warning, in_cli) = (output.stderr.clone(), letters(output.ok().as_bytes()));
    assert_eq!(in_client(cluster, text.parse().unwrap()).await, in_cli, "{text}");

    let mut thrift = Thrift::to(&cluster.servers[0]);
    let scan = vec![Text(""), Text(""), Long(i64::MAX), List(Vec::new()), Int(1), Binary(text.into())];
    let scanner = thrift.open_scanner("t", scan).unwrap();
    let in_thrift = letters(&thrift.call("scannerGetList", &[Int(scanner), Int(100)]).unwrap());
    assert_eq!(in_client(cluster, Filter::from_hbase(text).unwrap()).await, in_thrift, "{text}");
    (in_cli, in_thrift, warning)
}

#[tokio::test]
async fn a_string_without_a_warning_means_the_same_everywhere() {
    let cluster = server().await;
    for (text, expected) in [
        ("SingleColumnValueFilter('f', 'q', =, 'binary:A')", "ag"),
        ("SingleColumnValueFilter('f', 'q', =, 'binary:A', true, true)", "a"),
        ("SingleColumnValueFilter('f' 'q' = 'binary:A',)", "ag"),
        (r"ValueFilter(=, 'binary:C:\temp')", "e"),
        ("ValueFilter(=, 'substring:IT''S')", "f"),
        ("ValueFilter(=, 'regexstring:s.中')", "f"),
        (r"ValueFilter(=, 'regexstring:\bé|\p{InCJK_Unified_Ideographs}')", "cf"),
        (r"ValueFilter(=, 'regexstring:^\x41')", "a"),
        (r"ValueFilter(=, 'regexstring:\x{e9}')", "c"),
        (r"ValueFilter(=, 'regexstring:(?charset=ISO-8859-1)\xe9')", "d"),
        ("ValueFilter(=, 'regexstringnocase:^a|É')", "a"),
        ("PrefixFilter('row-a') OR PrefixFilter('row-b') AND PrefixFilter('row-c')", "a"),
        ("skip valuefilter(!=, 'BINARY:A') and RandomRowFilter(1)", "bcdefg"),
        ("PageFilter(3)", "abc"),
        ("WHILE RowFilter(!=, 'binary:row-b')", "a"),
    ] {
        assert_eq!(found_by(&cluster, text).await, (expected.into(), expected.into(), String::new()), "{text}");
    }
}

#[tokio::test]
async fn the_command_line_warns_of_a_string_that_thrift_reads_otherwise() {
    let cluster = server().await;
    for (text, expected, advice) in [
        (r"ValueFilter(=, 'binary:\x41')", ("a", "b"), "'A' means the same everywhere"),
        (r"ValueFilter(=, 'binary:\xe9')", ("d", ""), "put the byte itself"),
        (r"ValueFilter(=, 'regexstring:\xe9')", ("d", "c"), r"'(?charset=ISO-8859-1)\xe9' means the same"),
        (r"ValueFilter(=, 'regexstring:\Q\x41\E')", ("a", "b"), r"'\QA\E' means the same"),
    ] {
        let (in_cli, in_thrift, warning) = found_by(&cluster, text).await;
        assert_eq!((&in_cli[..], &in_thrift[..]), expected, "{text}");
        assert!(warning.starts_with("warning: in ValueFilter, ") && warning.contains(advice), "{warning}");
    }
}
