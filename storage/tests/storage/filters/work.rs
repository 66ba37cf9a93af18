//! The work of reads and conditions is counted, limited, and called off with the caller.

use super::list;
use crate::support::{Replica, *};
use rangebase_proto::comparison::Comparator as C;
use rangebase_proto::comparison::Op::*;
use rangebase_proto::filter::Kind as F;
use rangebase_proto::*;
use rangebase_storage::{Allowance, ReadCaller, ReadEffort, check_condition};

const MIB: usize = 1 << 20;
/// Thousands of matches are under way at each byte of [`letters`], and none succeeds.
const EXPLOSIVE: &str = "[a-f].{5000}[x-z]";

fn letters(length: usize) -> Vec<u8> {
    noise(1, length).iter().map(|byte| b'a' + byte % 16).collect()
}

fn regex(pattern: &str) -> Comparison {
    compare(Equal, C::Regex(Regex { pattern: pattern.into(), ..Default::default() }))
}

fn substring(text: &str) -> F {
    F::Value(compare(Equal, C::Substring(text.into())))
}

fn with_cell(value: &[u8]) -> Replica {
    let replica = Replica::new(schema(vec![family(1, "f", 1)]), PACKED);
    replica.write("r", [put("f:q", 1, value)], 1);
    replica
}

fn on_filter(kind: F) -> Condition {
    Condition { kind: Some(condition::Kind::Filter(filter(kind))), time_range: None }
}

fn on_column(comparison: Comparison) -> Condition {
    let check = ColumnCheck { family: "f".into(), qualifier: "q".into(), test: 0, comparison: Some(comparison) };
    Condition { kind: Some(condition::Kind::Column(check)), time_range: None }
}

/// Whether the condition holds for row `r`, and the work that it adds to its entry.
fn judge(replica: &Replica, level: u32, condition: Condition, now: i64) -> (Result<bool>, u64) {
    let mut batch = replica.store.batch();
    batch.begin_entry(level, 0);
    let conditional = Mutation { condition: Some(condition.into()), ..mutation("r", []) };
    let result = batch.mutate(&replica.table, &conditional, now).unwrap().result;
    (result.map(|result| !result.condition_failed), batch.entry().1)
}

fn get(kind: F) -> Get {
    Get { row: "r".into(), selection: Some(filtered(kind)), ..Default::default() }
}

#[track_caller]
fn assert_overdrawn<T: std::fmt::Debug>(result: Result<T>, cause: &str) {
    let refusal = result.unwrap_err();
    assert!(refusal.code() == Code::LimitExceeded && refusal.message.contains(cause), "{refusal}");
}

#[test]
fn a_condition_with_an_explosive_expression_is_refused() {
    let replica = with_cell(&letters(MIB));
    for condition in [on_filter(F::Value(regex(EXPLOSIVE))), on_column(regex(EXPLOSIVE))] {
        let (verdict, work) = judge(&replica, level::BOUNDED_APPLY, condition, 1);
        assert_overdrawn(verdict, "matching a regular expression; the limit is 1000000");
        assert!((1_000_000..1_001_100).contains(&work), "{work}");
    }
}

#[test]
fn ordinary_tests_of_the_largest_cell_pass() {
    let replica = with_cell(&[&letters(10 * MIB - 20)[..], b" user@example.com "].concat());
    for kind in [F::Value(regex(r"\b\w+@\w+\.(com|org)\b")), substring("EXAMPLE")] {
        assert_eq!(judge(&replica, level::BOUNDED_APPLY, on_filter(kind.clone()), 1).0, Ok(true));
        assert!(replica.get_if_quick(&get(kind.clone()), 1).is_none());
        assert!(replica.table.get(&get(kind), 1).unwrap().exists);
    }
}

#[test]
fn an_entry_of_the_first_level_keeps_its_meaning() {
    // Too costly for the new rules, and cheap by the old ones, which count a cell's bytes alone.
    let small = with_cell(&[&[0, 0, 0, 0][..], &[0x7f; 4000]].concat());
    let tiny_decimal = F::Value(compare(Equal, C::BigDecimal([&[0, 0, 0x7f, 0][..], &[0x7f; 4000]].concat().into())));
    let costly = on_filter(F::Any(list(vec![tiny_decimal; 140])));
    assert_eq!(judge(&small, level::FIRST, costly.clone(), 1).0, Ok(false));
    assert_overdrawn(judge(&small, level::BOUNDED_APPLY, costly, 1).0, "comparing decimals");

    // And the reverse.
    let (large, wordy) = (with_cell(&letters(MIB)), on_filter(F::Any(list(vec![F::Value(binary(Equal, "")); 1000]))));
    assert_overdrawn(judge(&large, level::FIRST, wordy.clone(), 1).0, "its parts times the cells");
    assert_eq!(judge(&large, level::BOUNDED_APPLY, wordy, 1).0, Ok(false));
}

/// Replicas of different releases must agree on these. If one changes, so has a rule of apply.
#[test]
fn the_costs_of_conditions_are_pinned_whatever_the_row_form_the_caches_and_the_dead_cells() {
    let fuzzy = FuzzyRowFilter { keys: vec![FuzzyKey { key: "r".into(), mask: bytes([0]) }; 100] };
    let decimal = compare(Less, C::BigDecimal(bytes([0, 0, 0, 2, 1])));
    let conditions = [
        on_filter(F::Value(regex("[a-f].{20}[x-z]"))),
        on_filter(F::Value(regex(r"(?iU)\b\p{Greek}\w{3}$"))),
        on_column(regex("^(ab|cd)+z")),
        on_filter(substring("é")),
        on_filter(F::All(list([F::FuzzyRow(fuzzy), F::Value(decimal)]))),
        Condition { time_range: Some(TimeRange { from: 50, until: 60 }), ..on_filter(substring("x")) },
    ];
    let mut costs = Vec::new();
    for (packed_cells, has_dead_cells) in [(WIDE, false), (PACKED, false), (WIDE, true), (PACKED, true)] {
        let replica = Replica::new(schema(vec![family(1, "f", 3)]), packed_cells);
        let columns = || ["f:q".to_owned()].into_iter().chain((0..20).map(|column| format!("f:{column}")));
        replica.write("r", columns().flat_map(|column| [1, 70].map(|time| put(&column, time, letters(40)))), 1);
        if has_dead_cells {
            let doomed = columns().chain(["f:z".into()]).map(|column| Edit { ttl_ms: Some(1), ..put(&column, 2, "x") });
            replica.write("r", doomed, 1);
        }
        costs.push(conditions.clone().map(|condition| {
            let (verdict, work) = judge(&replica, level::BOUNDED_APPLY, condition, 100);
            verdict.map(|_| work).unwrap()
        }));
    }
    assert_eq!(costs, [[1539, 4032, 89, 1056, 1028, 1040]; 4]);
}

#[test]
fn a_condition_that_is_too_costly_to_compile_is_known_without_a_row() {
    let folded = format!("(?iu){}", r"[\s\S]".repeat(5000));
    let tables = r"\p{L}".repeat(10_000);
    for pattern in [folded, tables] {
        assert_overdrawn(check_condition(&on_column(regex(&pattern))), "the work of compiling it");
    }
    let many = (0..200).map(|part| F::Value(regex(&format!("{part}a{{30000}}"))));
    assert_overdrawn(check_condition(&on_filter(F::Any(list(many)))), "compiling regular expressions");
    assert_eq!(check_condition(&on_column(regex("("))).unwrap_err().code(), Code::InvalidArgument);
    assert_eq!(check_condition(&on_column(regex(EXPLOSIVE))), Ok(()));
}

#[test]
fn every_kind_of_costly_read_gives_up_or_is_refused_by_its_cause() {
    let replica = Replica::new(schema(vec![family(1, "f", 1)]), 64);
    let row = bytes(letters(30_000));
    let long_column = format!("f:{}", "q".repeat(60_000));
    let decimal = [&[0, 0, 0, 0][..], &[0x7f; 4000]].concat();
    replica.write(&row, [put("f:a", 1, letters(100_000)), put("f:d", 1, decimal), put(&long_column, 1, "")], 1);
    let tiny_decimal = F::Value(compare(Equal, C::BigDecimal([&[0, 0, 0x7f, 0][..], &[0x7f; 4000]].concat().into())));
    let fuzzy = FuzzyKey { key: row.clone(), mask: vec![1; row.len()].into() };
    let any = |part: F, parts| F::Any(list(vec![part; parts]));
    for (kind, cause) in [
        (F::Value(regex(EXPLOSIVE)), "matching a regular expression"),
        (F::Row(regex(EXPLOSIVE)), "matching a regular expression"),
        (any(substring("x"), 200), "substrings"),
        (any(tiny_decimal, 10), "decimals"),
        (F::FuzzyRow(FuzzyRowFilter { keys: vec![fuzzy; 400] }), "fuzzy row keys"),
        (any(F::Qualifier(binary(Equal, "")), 5000), "the parts of its filter"),
    ] {
        let (scan, get) = (whole_table(filtered(kind.clone())), Get { row: row.clone(), ..get(kind) });
        let get = |effort| replica.table.get_within(None, &get, 1.into(), Allowance::patient(effort));
        let snapshot = replica.store.snapshot().unwrap();
        let page = |effort| {
            replica.table.scan_within(&snapshot, &EVERYTHING, &scan, false, 1.into(), Allowance::patient(effort))
        };
        for effort in [ReadEffort::Quick, ReadEffort::Brief] {
            assert!(get(effort).is_none() && page(effort).is_none(), "{cause} at {effort:?}");
        }
        assert_overdrawn(get(ReadEffort::Long(30_000)).unwrap(), cause);
        assert_overdrawn(page(ReadEffort::Long(30_000)).unwrap(), cause);
    }
}

/// Leaves when it has been asked so often.
struct Fickle {
    patience: std::cell::Cell<u32>,
    room: usize,
}

impl ReadCaller for Fickle {
    fn is_waiting(&self) -> bool {
        self.patience.replace(self.patience.get().saturating_sub(1)) > 0
    }

    fn make_room(&self, _: usize) -> usize {
        self.room
    }
}

#[test]
fn a_read_stops_inside_a_cell_when_its_caller_leaves() {
    let (replica, caller) = (with_cell(&letters(MIB)), Fickle { patience: 10.into(), room: usize::MAX });
    let allowance = Allowance { effort: ReadEffort::LONG, caller: &caller };
    assert!(replica.table.get_within(None, &get(F::Value(regex(EXPLOSIVE))), 1.into(), allowance).is_none());
    assert_eq!(caller.patience.get(), 0);
}

fn long_row() -> Replica {
    let replica = Replica::new(schema(vec![family(1, "f", 2), family(2, "g", 1)]), 64);
    let versions = (0..20_000).flat_map(|column| [1, 2].map(|time| put(&format!("f:{column}"), time, "value")));
    replica.write("r", versions.chain([put("g:q", 1, "last")]), 1);
    replica
}

#[test]
fn without_room_a_get_gives_up_and_a_page_ends_early() {
    let (replica, caller) = (long_row(), Fickle { patience: u32::MAX.into(), room: 600 << 10 });
    let allowance = Allowance { effort: ReadEffort::LONG, caller: &caller };
    assert!(
        replica.table.get_within(None, &Get { row: "r".into(), ..Default::default() }, 1.into(), allowance).is_none()
    );

    let (mut scan, snapshot, mut pages) = (whole_table(all_versions()), replica.store.snapshot().unwrap(), Vec::new());
    while pages.is_empty() || scan.cursor.is_some() {
        let page =
            replica.table.scan_within(&snapshot, &EVERYTHING, &scan, true, 1.into(), allowance).unwrap().unwrap().page;
        assert!(page.rows.iter().all(|row| row.cells.len() * size_of::<Cell>() < caller.room));
        scan.cursor = page.next.clone();
        pages.push(page);
    }
    assert_eq!(assemble(pages)[0].cells.len(), 40_001);
}

#[test]
fn a_long_row_is_packed_as_it_is_read_and_comes_from_its_snapshot() {
    let replica = long_row();
    let plain = Get { row: "r".into(), selection: Some(all_versions()), ..Default::default() };
    let (expected, snapshot) = (replica.table.get(&plain, 1).unwrap(), replica.store.snapshot().unwrap());
    replica.write("r", [put("f:0", 3, "later")], 3);
    let (request, long) = (Get { takes_packed: true, ..plain }, Allowance::patient(ReadEffort::LONG));
    let packed = replica.table.get_within(Some(&snapshot), &request, 3.into(), long).unwrap().unwrap();
    assert!(packed.cells.len() < 10_000);
    assert!(packed.unpack().unwrap() == expected);

    // What was packed before the filter turned against the row is not returned.
    let comparison = Some(binary(Equal, "other"));
    let test = SingleColumnValueFilter { family: "g".into(), qualifier: "q".into(), comparison, ..Default::default() };
    let rejected = Get { takes_packed: true, ..get(F::SingleColumnValue(test)) };
    assert_eq!(replica.table.get(&rejected, 3).unwrap(), GetResult::default());
}

#[test]
fn a_cursor_with_more_parts_than_any_filter_is_refused_undecoded() {
    let cursor = Some(ScanCursor { position: "a".into(), state: b"\x0a\0".repeat(30_000).into(), lease: 0 });
    let (replica, scan) = (with_cell(b""), Scan { cursor, ..whole_table(filtered(F::Page(1))) });
    let refusal = replica.table.scan(&replica.store.snapshot().unwrap(), &EVERYTHING, &scan, false, 1).unwrap_err();
    assert_eq!(refusal.code(), Code::InvalidArgument);
}
