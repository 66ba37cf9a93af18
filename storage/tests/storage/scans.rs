//! Pages stay small in bytes and in work, and rows stay whole.

use crate::support::{Replica, *};
use rangebase_proto::edit::Kind;
use rangebase_proto::*;
use rocksdb::{PerfContext, PerfMetric, PerfStatsLevel};

const TOMBSTONES: usize = 1_000_000;

/// A store with what `write` wrote, and a tombstone for each of `keys`.
fn with_tombstones(write: impl Fn(&Replica), keys: impl Iterator<Item = Vec<u8>>) -> Replica {
    let replica = Replica::new(schema(vec![family(1, "f", 1)]), 1);
    write(&replica);
    let dir = replica.close();
    // Straight into RocksDB, which is many times quicker in a debug build than writing and deleting each cell.
    let db = rocksdb::DB::open_cf(&rocksdb::Options::default(), dir.path(), ["1.1"]).unwrap();
    let mut batch = rocksdb::WriteBatch::default();
    let family_handle = db.cf_handle("1.1").unwrap();
    keys.for_each(|key| batch.delete_cf(&family_handle, key));
    db.write(batch).unwrap();
    drop(family_handle);
    drop(db);
    Replica::open(dir, schema(vec![family(1, "f", 1)]), Default::default(), 1)
}

/// The rows, and the most tombstones that one page crossed.
fn scan_counting_tombstones(replica: &Replica, reverse: bool) -> (Vec<Row>, u64) {
    rocksdb::perf::set_perf_stats(PerfStatsLevel::EnableCount);
    let (mut scan, snapshot) = (Scan { reverse, ..whole_table(all_versions()) }, replica.store.snapshot().unwrap());
    let (mut pages, mut most, counters) = (Vec::new(), 0, PerfContext::default());
    loop {
        let before = counters.metric(PerfMetric::InternalDeleteSkippedCount);
        let page = replica.table.scan(&snapshot, &EVERYTHING, &scan, true, 1).unwrap().page;
        most = most.max(counters.metric(PerfMetric::InternalDeleteSkippedCount) - before);
        assert_ne!(page.next, scan.cursor, "the scan does not advance");
        scan.cursor = page.next.clone();
        pages.push(page);
        if scan.cursor.is_none() {
            return (assemble(pages), most);
        }
    }
}

#[test]
fn a_page_crosses_only_part_of_a_long_run_of_deleted_rows() {
    let live = ["a", "row0150000+", "z"];
    let write = |replica: &Replica| live.iter().for_each(|row| _ = replica.write(row, [put("f:q", 1, "v")], 1));
    let replica = with_tombstones(write, (0..TOMBSTONES).map(|row| format!("rrow{row:07}\0\x01").into_bytes()));
    assert!(replica.scan_if_quick(&EVERYTHING, &whole_table(all_versions()), 1).is_none());
    for reverse in [false, true] {
        let (mut rows, most) = scan_counting_tombstones(&replica, reverse);
        if reverse {
            rows.reverse();
        }
        assert_eq!(rows.iter().map(|row| &row.key).collect::<Vec<_>>(), live);
        assert!((1..250_000).contains(&most), "{most}");
    }
}

#[test]
fn a_page_crosses_only_part_of_a_long_run_of_deleted_columns() {
    let write = |replica: &Replica| _ = replica.write("r", [put("f:", 1, "first"), put("f:\u{ff}", 1, "last")], 1);
    let key = |column: usize| {
        [
            &b"rr\0\x01\x01"[..],
            &column.to_be_bytes()[5..].iter().map(|byte| byte | 1).collect::<Vec<_>>(),
            format!("{column}\0\x01\0").as_bytes(),
        ]
        .concat()
    };
    let replica = with_tombstones(write, (0..TOMBSTONES).map(key));
    for reverse in [false, true] {
        let (rows, most) = scan_counting_tombstones(&replica, reverse);
        assert_eq!(rows.iter().map(|row| row.cells.len()).collect::<Vec<_>>(), [2]);
        assert!((1..250_000).contains(&most), "{most}");
    }
}

#[test]
fn a_queue_of_deleted_versions_and_rows_hides_nothing_live() {
    let replica = Replica::new(schema(vec![family(1, "f", u32::MAX)]), 1);
    replica.write("r", (0..25_000).map(|time| put("f:q", time, "")).chain([put("f:z", 1, "z")]), 1);
    replica.write("r", [edit(Kind::DeleteColumn, "f:q", Some(24_998)), put("f:q", 0, "oldest")], 1);
    let rows = replica.scan(&whole_table(all_versions()), 1);
    assert_eq!(spell(&rows[0].cells), "f:q@24999= f:q@0=oldest f:z@1=z");
}

#[test]
fn filtered_cells_end_a_page_too() {
    let replica = Replica::new(schema(vec![family(1, "f", 1)]), 64);
    replica.write("r", (0..1_000).map(|column| put(&format!("f:{column}"), 1, vec![0; 60_000])), 1);
    let nothing = filtered(filter::Kind::Value(binary(comparison::Op::Equal, "")));
    let pages = replica.pages(&whole_table(nothing), &[EVERYTHING], 1, || false);
    assert!(pages.len() > 1 && pages.iter().all(|page| page.rows.is_empty()));

    let whole_row = Get { row: "r".into(), ..Default::default() };
    assert!(replica.get_if_quick(&whole_row, 1).is_none());
    assert!(replica.table.get(&whole_row, 1).unwrap_err().message.contains("limit of 50331648 bytes"));
    let pages = replica.pages(&whole_table(all_versions()), &[EVERYTHING], 1, || false);
    assert!(pages.iter().all(|page| prost::Message::encoded_len(page) < limits::DEFAULT_PAGE_BYTES + 61_000));
    assert_eq!(assemble(pages)[0].cells.len(), 1_000);
}

#[test]
fn a_row_in_pages_shows_one_state_or_starts_again() {
    let replica = Replica::new(schema(vec![FamilySchema { ttl_ms: Some(10), ..family(1, "f", 1) }]), WIDE);
    let write = |value: &str, now| replica.write("r", ["f:a", "f:b"].map(|column| put(column, now, value)), now);
    write("old", 1);
    let (snapshot, scan) = (replica.store.snapshot().unwrap(), Scan { page_bytes: 1, ..whole_table(all_versions()) });
    let first = replica.table.scan(&snapshot, &EVERYTHING, &scan, false, 1).unwrap();
    assert!(first.inside_row);
    write("new", 50);
    let scan = Scan { cursor: first.page.next.clone(), page_bytes: 0, ..scan };
    for (snapshot, same, expected) in
        [(snapshot, true, "f:a@1=old f:b@1=old"), (replica.store.snapshot().unwrap(), false, "f:a@50=new f:b@50=new")]
    {
        let second = replica.table.scan(&snapshot, &EVERYTHING, &scan, same, 50).unwrap().page;
        assert_eq!(spell(&assemble(vec![first.page.clone(), second])[0].cells), expected);
    }
}

#[test]
fn a_made_up_cursor_is_refused() {
    let replica = Replica::new(schema(vec![family(1, "f", 1)]), PACKED);
    for state in [&b"\xff"[..], b"\x0a\x02\x08\x09"] {
        let cursor = Some(ScanCursor { position: "a".into(), state: bytes(state), lease: 0 });
        let scan = Scan { cursor, ..whole_table(filtered(filter::Kind::Page(1))) };
        let refusal = replica.table.scan(&replica.store.snapshot().unwrap(), &EVERYTHING, &scan, false, 1).unwrap_err();
        assert_eq!(refusal.code(), Code::InvalidArgument);
    }
}

#[test]
fn the_middle_divides_bytes_and_is_never_the_first_row() {
    let replica = Replica::new(schema(vec![family(1, "f", 1), family(2, "g", 1)]), 64);
    replica.write("0000", [put("f:q", 1, vec![0; 100_000]), put("g:q", 1, "")], 1);
    assert_eq!(replica.survey(1).middle, None);
    replica.write("0001", [put("g:q", 1, vec![0; 87])], 1);
    assert_eq!(replica.survey(1).middle.unwrap(), "0001");
    (2..=3_000).for_each(|row| _ = replica.write(format!("{row:04}"), [put("g:q", 1, vec![0; 87])], 1));
    let survey = replica.survey(1);
    assert_eq!(survey.bytes, 400_026);
    assert!(("0980".."1020").contains(&str::from_utf8(&survey.middle.unwrap()).unwrap()));
}
