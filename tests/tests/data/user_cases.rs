//! Small inputs that broke similar stores.

use crate::support::*;
use rangebase_client::{Comparator, Comparison, ErrorKind, Filter, Mutation, Scan, Schema};
use rangebase_tests::Cluster;
use std::time::Duration;

#[tokio::test]
async fn incrementing_text_names_the_cell_and_changes_nothing() {
    let (_cluster, table) = standalone(&[]).await;
    table.put("r", "f", "hits", "1").await.unwrap();
    let both = Mutation::new("r").put("g", "seen", "yes").increment("f", "hits", 1);
    let refusal = table.mutate(both).await;
    assert_refused(refusal.clone(), ErrorKind::NotACounter, "f:hits");
    assert_refused(refusal, ErrorKind::NotACounter, "1 byte");
    assert_eq!(cells(&table.get("r").await.unwrap()), ["f:hits=1"]);

    table.mutate(Mutation::new("r").set_counter("f", "hits", 1)).await.unwrap();
    assert_eq!(table.increment("r", "f", "hits", -3).await, Ok(-2));
}

#[tokio::test]
async fn a_delete_takes_only_what_it_names() {
    let (_cluster, table) = standalone(&[]).await;
    let row = || Mutation::new("r1");
    let after = async |mutation| {
        table.mutate(mutation).await.unwrap();
        cells(&table.get("r1").await.unwrap())
    };
    let all = after(row().put("f", "", "a").put("f", "1", "b").put_at("g", "1", 5, "c")).await;

    assert_eq!(after(row().delete_columns("f", Vec::<String>::new())).await, all);
    assert_refused(table.mutate(row().delete_family("")).await, ErrorKind::FamilyNotFound, "no family");
    assert_refused(table.mutate(row().delete_family_version("", 5)).await, ErrorKind::InvalidArgument, "empty");
    table.delete_range("a".."").await.unwrap();
    assert_eq!(after(row().delete_column("f", "")).await, ["f:1=b", "g:1=c"]);
    assert_eq!(after(row().delete_family("f")).await, ["g:1=c"]);
}

#[tokio::test]
async fn a_put_in_the_millisecond_of_a_delete_is_visible() {
    let (_cluster, table) = standalone(&[]).await;
    table.mutate(Mutation::new("at once").delete_row().put("f", "q", "new")).await.unwrap();
    table.mutate(Mutation::new("in turn").delete_row_up_to(1000)).await.unwrap();
    table.mutate(Mutation::new("in turn").put_at("f", "q", 1000, "new")).await.unwrap();
    for row in ["at once", "in turn"] {
        assert_eq!(cells(&table.get(row).await.unwrap()), ["f:q=new"]);
    }
}

#[tokio::test]
async fn a_reverse_scan_crosses_regions() {
    let (_cluster, table) = standalone(&["r0010", "r0015x"]).await;
    fill(&table, numbered(0..20)).await;
    assert_eq!(keys(&table, Scan::range("r0005"..="r0017").reverse()).await, numbered((5..=17).rev()));
    assert_eq!(keys(&table, Scan::range("r0005".."r0010").reverse()).await, numbered((5..10).rev()));
    assert_eq!(keys(&table, Scan::range(..="r0010").reverse().page_bytes(1)).await, numbered((0..=10).rev()));
}

#[tokio::test]
async fn high_bytes_end_prefixes_and_resume_scans() {
    let (_cluster, table) = standalone(&[]).await;
    let rows: [&[u8]; 9] =
        [b"abc\xff", b"abc\xff\xff", b"abc\xff\xff\xff", b"abd", b"\x7f", b"\x80", b"\x80\0", b"\xff", b"\xff\xff"];
    fill(&table, rows).await;
    let rows = rows.map(text);
    assert_eq!(keys(&table, Scan::prefix(b"abc\xff\xff")).await, rows[1..3]);
    assert_eq!(keys(&table, Scan::prefix(b"\xff")).await, rows[7..]);
    assert_eq!(keys(&table, Scan::all().page_bytes(1)).await, rows);
    assert!(keys(&table, Scan::all().page_bytes(1).reverse()).await.iter().eq(rows.iter().rev()));
}

#[tokio::test]
async fn a_row_regex_matches_quoted_high_bytes() {
    let (_cluster, table) = standalone(&[]).await;
    let tag = b"\x00\x00\x80\xfe.\xc3";
    let rows = [[b"metric\n", &tag[..]].concat(), [b"metric\xff", &b"other\xff"[..], tag].concat()];
    let others = [[&b"metric1x"[..], tag].concat(), b"metric2\x00\x00\x80\xfex\xc3".to_vec()];
    fill(&table, rows.iter().chain(&others)).await;

    let typed = Comparator::byte_regex([br"(?s)^.{7}(?:.{6})*\Q", &tag[..], br"\E"].concat());
    let parsed = r"RowFilter(=, 'regexstring:(?s)^.{7}(?:.{6})*\Q\x00\x00\x80\xfe.\xc3\E')".parse().unwrap();
    for filter in [Filter::row(Comparison::equal(typed)), parsed] {
        assert_eq!(keys(&table, Scan::all().filter(filter)).await, [text(&rows[0]), text(&rows[1])]);
    }
}

#[tokio::test]
async fn a_scan_goes_on_after_a_pause_beyond_its_lease_and_its_timeout() {
    let cluster = Cluster::builder().config("[regionserver]\nscan_lease = \"200ms\"").start().await;
    let table = create(&cluster, Schema::new("t").family("f"), &[]).await;
    fill(&table, numbered(0..50)).await;
    let timeout = Duration::from_secs(5);
    let mut rows = table.with_timeout(timeout).scan(Scan::all().page_bytes(100));
    let mut seen = vec![rows.try_next().await.unwrap().unwrap()];
    tokio::time::sleep(timeout + Duration::from_millis(500)).await;
    seen.extend(rows.into_vec().await.unwrap());
    assert_eq!(seen.iter().map(|row| text(row.key())).collect::<Vec<_>>(), numbered(0..50));
}

#[tokio::test]
async fn a_huge_qualifier_is_refused_and_awkward_bytes_are_kept() {
    let (_cluster, table) = standalone(&[]).await;
    assert_refused(table.put("r", "f", vec![b'q'; 200_000], "v").await, ErrorKind::LimitExceeded, "limit is 65536");
    let awkward = b"\\x41\\\n\r\0\x1b[2J\xff";
    table.put(awkward, "f", awkward, awkward).await.unwrap();
    let rows = table.scan(Scan::all()).into_vec().await.unwrap();
    assert_eq!((rows.len(), rows[0].key(), rows[0].value("f", awkward)), (1, &awkward[..], Some(&awkward[..])));
}
