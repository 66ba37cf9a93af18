//! The limits on rows, writes, reads and filters.

use super::caller::{Caller, Cells, Filter, Port, selection, value_is};
use super::case::{Cases, Limit, Outcome};
use super::{KIB, MIB};
use bytes::Bytes;
use rangebase_proto::comparison::Comparator;
use rangebase_proto::{self as proto, Edit, KeyRange, edit, filter, request, response};

const ALL: &[Port] = &[Port::Grpc, Port::Rpc, Port::Thrift];
const GRPC: &[Port] = &[Port::Grpc];

pub const SMALL_ROW: &str = "0small";
/// Its qualifiers are the sizes of its values.
pub const LARGE_ROW: &str = "1large";
/// With 100,000 empty cells, or 500,000 in a long run.
pub const WIDE_ROW: &str = "2wide";
pub const LARGEST_VALUE: usize = 10 * MIB;

/// `LARGE_ROW` has a cell of each of these sizes, so that some of them add up to just what a limit allows.
fn large_sizes() -> impl Iterator<Item = usize> {
    (0..4).map(|less| LARGEST_VALUE - less).chain((10..24).map(|power| 1 << power))
}

/// Columns of `LARGE_ROW` whose values have `bytes` in all, or up to a KiB more.
fn columns_of(bytes: usize) -> Vec<Bytes> {
    let mut left = bytes + KIB - 1;
    let mut sizes: Vec<_> = large_sizes().collect();
    sizes.sort_by(|left, right| right.cmp(left));
    sizes.retain(|&size| left.checked_sub(size).map(|rest| left = rest).is_some());
    sizes.into_iter().map(|size| size.to_string().into()).collect()
}

pub fn filler(bytes: usize) -> Bytes {
    vec![b'x'; bytes].into()
}

fn names(numbers: std::ops::Range<usize>) -> impl Iterator<Item = Bytes> {
    numbers.map(|number| format!("{number:x}").into())
}

fn empty_cells(numbers: std::ops::Range<usize>) -> Cells {
    names(numbers).map(|name| (name, Bytes::new())).collect()
}

/// Strings of `bytes` in all, in so many pieces.
fn pieces(bytes: usize, count: usize) -> impl Iterator<Item = Bytes> {
    (0..count).map(move |index| filler((bytes + index) / count))
}

pub fn fill(caller: &mut Caller<'_>, is_long: bool) {
    let table = caller.setting.runtime.block_on(caller.setting.cluster.table("t"));
    let put = |row: &'static str, cells: Cells| {
        let edit = |(qualifier, value)| Edit { family: "f".into(), qualifier, value, ..Default::default() };
        let mutation =
            proto::Mutation { row: row.into(), edits: cells.into_iter().map(edit).collect(), condition: None };
        caller.setting.runtime.block_on(table.mutate(mutation, None, None)).unwrap();
    };
    put(SMALL_ROW, vec![("q".into(), "v".into())]);
    large_sizes().for_each(|size| put(LARGE_ROW, vec![(size.to_string().into(), filler(size))]));
    (0..if is_long { 50 } else { 10 }).for_each(|part| put(WIDE_ROW, empty_cells(part * 10_000..(part + 1) * 10_000)));
}

pub fn add(cases: &mut Cases) {
    add_writes(cases);
    add_reads(cases);
    add_filters(cases);
}

fn put_in_new_row(caller: &mut Caller<'_>, cells: Cells) -> Outcome {
    let row = caller.row();
    caller.put(&row, cells)
}

fn add_writes(cases: &mut Cases) {
    cases.around(Limit::new("a row key", 32_767), ALL, |caller, bytes| {
        let row = [caller.row(), filler(bytes)].concat()[..bytes].to_vec().into();
        caller.put(&row, empty_cells(0..1)).and_then(|()| caller.get(&row, Vec::new()))
    });
    cases.around(Limit::new("a qualifier", 64 * KIB), ALL, |caller, bytes| {
        put_in_new_row(caller, vec![(filler(bytes), Bytes::new())])
    });
    cases.around(Limit::new("a value", LARGEST_VALUE).heavy(), ALL, |caller, bytes| {
        put_in_new_row(caller, vec![("q".into(), filler(bytes))])
    });
    cases.around(Limit::new("a value after an append", LARGEST_VALUE).heavy(), ALL, |caller, bytes| {
        let row = caller.row();
        pieces(bytes, 2).try_for_each(|half| caller.append(&row, vec![("q".into(), half)]))
    });
    cases.around(Limit::new("a mutation's bytes", 32 * MIB).slack(256).heavy(), ALL, |caller, bytes| {
        put_in_new_row(caller, names(0..4).zip(pieces(bytes, 4)).collect())
    });
    cases.around(Limit::new("a mutation's edits", 100_000).heavy(), ALL, |caller, edits| {
        put_in_new_row(caller, empty_cells(0..edits))
    });
    let result_of_appends = || Limit::new("the result of appends", 32 * MIB).slack(4 * KIB).heavy();
    cases.around(result_of_appends(), &[Port::Rpc, Port::Thrift], |caller, bytes| {
        let row = caller.row();
        names(0..4).zip(pieces(bytes, 4)).try_for_each(|cell| caller.put(&row, vec![cell]))?;
        caller.append(&row, empty_cells(0..4))
    });
    cases.around(result_of_appends(), GRPC, |caller, bytes| {
        // Each returns the whole cell. On HBase's ports only the last would count.
        let (row, values) = (caller.row(), [filler(bytes.div_ceil(32))].into_iter().chain(vec![Bytes::new(); 31]));
        caller.append(&row, values.map(|value| ("q".into(), value)).collect())
    });
    let at_time = |kind: edit::Kind, timestamp| Edit {
        kind: kind.into(),
        family: "f".into(),
        timestamp: Some(timestamp),
        ..Default::default()
    };
    cases.around(Limit::new("deletes by timestamp", 256), GRPC, move |caller, count| {
        let row = caller.row();
        caller.mutate(
            &row,
            (0..count as i64).map(|time| at_time(edit::Kind::DeleteFamilyVersion, time)).collect(),
            None,
        )
    });
    // The next larger timestamp stands for the region's time, so only the lower bound can be passed.
    for timestamp in [0, 1, i64::MAX - 2, i64::MAX - 1, -1] {
        let send = move |caller: &mut Caller<'_>| {
            let row = caller.row();
            caller.mutate(&row, vec![at_time(edit::Kind::Put, timestamp)], None)
        };
        let name = format!("Grpc: a timestamp of {timestamp}");
        if timestamp < 0 { cases.refused(&name, "is negative", send) } else { cases.answered(&name, send) }
    }
}

/// Reads the pages of `scan`, which lies in the region of `row`.
pub fn read_pages(caller: &mut Caller<'_>, row: &str, mut scan: proto::Scan) -> Outcome {
    loop {
        let response::Kind::Scan(page) = caller.data(row.as_bytes(), request::Kind::Scan(scan.clone()))? else {
            panic!("a scan was not answered with a page")
        };
        let values = page.rows.iter().flat_map(|row| &row.cells).map(|cell| cell.value.len());
        // A page ends with the cell that fills it, unless a filter needs the whole row.
        let is_filtered = scan.selection.as_ref().is_some_and(|selection| selection.filter.is_some());
        assert!(is_filtered || values.sum::<usize>() <= 16 * MIB + LARGEST_VALUE);
        scan.cursor = page.next;
        if scan.cursor.is_none() {
            return Ok(());
        }
    }
}

pub fn scan_of(row: &'static str) -> proto::Scan {
    proto::Scan { ranges: vec![KeyRange::prefix(row.as_bytes())], ..Default::default() }
}

fn add_reads(cases: &mut Cases) {
    cases.around(Limit::new("a get's result", 48 * MIB).slack(4 * KIB).heavy(), ALL, |caller, bytes| {
        caller.get(&LARGE_ROW.into(), columns_of(bytes))
    });
    cases.around(Limit::new("a read's columns", 100_000).heavy(), ALL, |caller, count| {
        caller.get(&SMALL_ROW.into(), names(0..count).collect())
    });
    cases.around(Limit::new("a read's bytes", 32 * MIB).slack(8 * KIB).heavy(), ALL, |caller, bytes| {
        let distinct = names(0x100..0x400).zip(pieces(bytes - 3 * 0x300, 0x300));
        caller.get(&SMALL_ROW.into(), distinct.map(|(name, rest)| [name, rest].concat().into()).collect())
    });
    cases.around(Limit::new("a scan's ranges", 100_000), GRPC, |caller, count| {
        let ranges = (0..count).map(|number| KeyRange::new(format!("0s{number:06}"), format!("0s{number:06}a")));
        let scan = proto::Scan { ranges: ranges.collect(), ..Default::default() };
        caller.data(SMALL_ROW.as_bytes(), request::Kind::Scan(scan)).map(drop)
    });
    // A larger page is not refused: it is made smaller.
    for page_bytes in [(16 << 20) - 1, 16 << 20, (16 << 20) + 1, u32::MAX] {
        cases.answered(&format!("Grpc: a page of {page_bytes}"), move |caller| {
            read_pages(caller, LARGE_ROW, proto::Scan { page_bytes, ..scan_of(LARGE_ROW) })
        });
    }
    for (rate, is_allowed) in [(0.9e-12, false), (1e-12, true), (1.1e-12, true), (0.999, true), (1.0, false)] {
        let order = proto::BuildKeyFilter { range: Some(KeyRange::new("0", "1")), false_positive_rate: rate };
        let send = move |caller: &mut Caller<'_>| caller.data(b"0", request::Kind::KeyFilter(order.clone())).map(drop);
        let name = format!("Grpc: a key filter's rate of {rate:e}");
        if is_allowed { cases.answered(&name, send) } else { cases.refused(&name, "between 1e-12 and 1", send) }
    }
}

fn add_filters(cases: &mut Cases) {
    let prefix = || Filter::Prefix("0".into());
    cases.around(Limit::new("a filter's bytes", 4 * MIB).slack(32), ALL, |caller, bytes| {
        caller.read_filtered(&Filter::Prefix("x".repeat(bytes)))
    });
    cases.around(Limit::new("a filter's parts", 10_000), ALL, move |caller, parts| {
        caller.read_filtered(&Filter::Any(vec![prefix(); parts - 1]))
    });
    cases.around(Limit::new("a filter's levels", 32), ALL, move |caller, levels| {
        caller.read_filtered(&(1..levels).fold(prefix(), |inner, _| Filter::Skip(inner.into())))
    });
    cases.around(Limit::new("a regular expression's bytes", 64 * KIB).heavy(), ALL, |caller, bytes| {
        caller.read_filtered(&Filter::Regex("x".repeat(bytes)))
    });
    cases.around(Limit::new("a regular expression's levels", 100), ALL, |caller, levels| {
        caller.read_filtered(&Filter::Regex(format!("{}x{}", "(".repeat(levels), ")".repeat(levels))))
    });
    cases.around(Limit::new("a filter's regular expressions", 256), ALL, |caller, count| {
        caller.read_filtered(&Filter::Any((0..count).map(|number| Filter::Regex(format!("x{number}"))).collect()))
    });
    // The compiled size cannot be aimed at, so these lie well to either side.
    let repeats = |count: usize| Filter::Regex(format!("(x{{1000}}){{{count}}}"));
    cases.answered("Grpc: a large compiled expression", move |caller| caller.read_filtered(&repeats(100)));
    cases.refused("Grpc: a huge compiled expression", "8388608", move |caller| caller.read_filtered(&repeats(1000)));
    cases.refused("Grpc: many large compiled expressions", "limit", move |caller| {
        caller.read_filtered(&Filter::Any((100..140).map(repeats).collect()))
    });
    cases.around(Limit::new("a decimal", 4096), GRPC, |caller, bytes| {
        let decimal = [&[0; 4][..], &filler(bytes - 4)].concat();
        caller.get_filtered(&SMALL_ROW.into(), value_is(Comparator::BigDecimal(decimal.into())))
    });
    cases.around(Limit::new("a row under DependentColumnFilter", 32 * MIB).slack(4 * KIB), GRPC, |caller, bytes| {
        let dependent =
            proto::DependentColumnFilter { family: "f".into(), qualifier: "1024".into(), ..Default::default() };
        let selection = Some(selection(columns_of(bytes), Some(filter::Kind::DependentColumn(dependent))));
        read_pages(caller, LARGE_ROW, proto::Scan { selection, ..scan_of(LARGE_ROW) })
    });
    cases.around(Limit::new("a condition's work", 1_000_000), GRPC, |caller, work| {
        let row = caller.row();
        // The limit allows for the dearest kind of part. So the refusal is asked for with one, and four times the work.
        let (cells, comparator) = match work > 1_000_000 {
            true => (vec![("q".into(), filler(MIB))], Comparator::Substring("never".into())),
            false => (empty_cells(0..1000), Comparator::Binary("never".into())),
        };
        caller.put(&row, cells)?;
        let (never, parts) = (proto::Filter { kind: Some(value_is(comparator)) }, work / 1000 - 1);
        let any = proto::Filter { kind: Some(filter::Kind::Any(proto::FilterList { filters: vec![never; parts] })) };
        let condition = proto::Condition { kind: Some(proto::condition::Kind::Filter(any)), time_range: None };
        caller.mutate(&row, vec![Edit { family: "f".into(), ..Default::default() }], Some(condition))
    });
}
