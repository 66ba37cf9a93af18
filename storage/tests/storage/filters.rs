//! Each filter and comparator by worked examples. `random` covers their combinations and paging.

mod work;

use crate::support::{Replica, *};
use rangebase_proto::comparison::Comparator as C;
use rangebase_proto::comparison::Op::{self, *};
use rangebase_proto::filter::Kind::{self as F};
use rangebase_proto::*;

struct People([Replica; 2]);

impl People {
    fn new() -> Self {
        Self([WIDE, PACKED].map(|packed_cells| {
            let replica = Replica::new(schema(vec![family(1, "f", 3), family(2, "g", 3)]), packed_cells);
            replica.write("r1", [put("f:a", 2, "x"), put("f:a", 1, "y"), put("f:b", 1, "x"), put("g:a", 2, "x")], 5);
            replica.write("r2", [put("f:a", 1, "y"), put("f:b", 1, "zz")], 5);
            replica.write("s1", [put("f:b", 3, "x")], 5);
            replica
        }))
    }

    #[track_caller]
    fn check(&self, kind: F, expected: &str) {
        for replica in &self.0 {
            let rows = replica.scan(&whole_table(filtered(kind.clone())), 5);
            let rows = rows.iter().map(|row| format!("{} {}", text::escape(&row.key), spell(&row.cells)));
            assert_eq!(rows.collect::<Vec<_>>().join(", "), expected);
        }
    }
}

const R1: &str = "r1 f:a@2=x f:b@1=x g:a@2=x";
const R2: &str = "r2 f:a@1=y f:b@1=zz";
const S1: &str = "s1 f:b@3=x";

fn list(parts: impl IntoIterator<Item = F>) -> FilterList {
    FilterList { filters: parts.into_iter().map(filter).collect() }
}

fn a_is(value: &str) -> SingleColumnValueFilter {
    let comparison = Some(binary(Equal, value));
    SingleColumnValueFilter {
        family: "f".into(),
        qualifier: "a".into(),
        comparison,
        latest_version_only: true,
        ..Default::default()
    }
}

#[test]
fn a_single_column_decides_for_the_whole_row() {
    let (people, single) = (People::new(), F::SingleColumnValue);
    people.check(single(a_is("y")), &[R2, S1].join(", "));
    people.check(single(SingleColumnValueFilter { filter_if_missing: true, ..a_is("y") }), R2);
    people.check(single(SingleColumnValueFilter { latest_version_only: false, ..a_is("y") }), &[R1, R2, S1].join(", "));
    people.check(single(SingleColumnValueFilter { exclude_column: true, ..a_is("y") }), "r2 f:b@1=zz, s1 f:b@3=x");
    people.check(F::Any(list([single(a_is("y")), F::Prefix("r1".into())])), &[R1, R2, S1].join(", "));
}

#[test]
fn a_filter_can_surface_an_older_version() {
    People::new().check(F::Value(binary(Equal, "y")), "r1 f:a@1=y, r2 f:a@1=y");
}

#[test]
fn skip_drops_the_row_and_while_match_ends_the_scan() {
    let (people, not_zz) = (People::new(), Box::new(filter(F::Value(binary(NotEqual, "zz")))));
    people.check(F::Skip(not_zz.clone()), &[R1, S1].join(", "));
    people.check(F::WhileMatch(not_zz), &[R1, "r2 f:a@1=y"].join(", "));
    people.check(F::WhileMatch(Box::new(filter(F::Row(binary(NotEqual, "r2"))))), R1);
}

#[test]
fn order_matters_in_an_and() {
    let (people, only_b) = (People::new(), F::Qualifier(binary(Equal, "b")));
    people.check(F::All(list([only_b.clone(), F::FirstKeyOnly(Empty {})])), "r1 f:b@1=x, r2 f:b@1=zz, s1 f:b@3=x");
    people.check(F::All(list([F::FirstKeyOnly(Empty {}), only_b])), S1);
    let has_a = F::SingleColumnValue(SingleColumnValueFilter { filter_if_missing: true, ..a_is("y") });
    people.check(F::All(list([has_a, F::Page(1)])), R2);
}

#[test]
fn rows_and_columns_are_counted() {
    let people = People::new();
    let page = |limit, offset, from: Option<&str>| {
        F::ColumnPagination(ColumnPaginationFilter { limit, offset, from_qualifier: from.map(bytes) })
    };
    people.check(F::Page(2), &[R1, R2].join(", "));
    people.check(F::Page(0), "");
    people.check(F::InclusiveStop("r2".into()), &[R1, R2].join(", "));
    people.check(page(2, 1, None), "r1 f:b@1=x g:a@2=x, r2 f:b@1=zz");
    people.check(page(1, 0, Some("b")), "r1 f:b@1=x, r2 f:b@1=zz, s1 f:b@3=x");
    people.check(F::ColumnCount(2), "r1 f:a@2=x f:b@1=x");
    let up_to_b = F::FirstKeyMatchingQualifiers(ByteStrings { values: vec!["b".into()] });
    people.check(up_to_b, &["r1 f:a@2=x f:b@1=x", R2, S1].join(", "));
}

#[test]
fn values_are_dropped_only_by_the_branch_that_passed_the_cell() {
    let people = People::new();
    let key_only = |length_as_value| F::KeyOnly(KeyOnlyFilter { length_as_value });
    let keys_of_r2 = F::All(list([F::Prefix("r2".into()), key_only(false)]));
    people.check(F::Any(list([keys_of_r2, F::Prefix("s".into())])), "r2 f:a@1= f:b@1=, s1 f:b@3=x");
    people.check(F::All(list([F::Value(binary(Equal, "zz")), key_only(true)])), r"r2 f:b@1=\x00\x00\x00\x02");
}

#[test]
fn a_dependent_column_keeps_the_cells_of_its_timestamps() {
    let people = People::new();
    let on = |family: &str, drop_dependent_column, comparison| {
        F::DependentColumn(DependentColumnFilter {
            family: bytes(family),
            qualifier: "a".into(),
            drop_dependent_column,
            comparison,
        })
    };
    people.check(on("g", false, None), "r1 f:a@2=x g:a@2=x");
    people.check(on("f", true, Some(binary(Equal, "y"))), "r1 f:b@1=x, r2 f:b@1=zz");
}

#[test]
fn random_rows_come_at_their_chance_and_conditions_draw_the_same_on_every_replica() {
    let replicas = [WIDE, PACKED].map(|packed_cells| Replica::new(schema(vec![family(1, "f", 1)]), packed_cells));
    let quarter = F::RandomRow(RandomRowFilter { chance: 0.25 });
    let condition = Condition { kind: Some(condition::Kind::Filter(filter(quarter.clone()))), time_range: None };
    for (row, replica) in (0..1_000).flat_map(|row| replicas.iter().map(move |replica| (row.to_string(), replica))) {
        replica.write(&row, [put("f:a", 1, "")], 1);
        let drawn = Mutation { condition: Some(Box::new(condition.clone())), ..mutation(&row, [put("f:b", 1, "")]) };
        replica.try_write(&drawn, 1).unwrap();
    }
    assert_eq!(replicas[0].checksum(1), replicas[1].checksum(1));
    for kind in [quarter, F::Qualifier(binary(Equal, "b"))] {
        assert!((150..350).contains(&replicas[0].scan(&whole_table(filtered(kind)), 1).len()));
    }
}

struct Judge(Replica);

impl Judge {
    fn new() -> Self {
        Self(Replica::new(schema(vec![family(1, "f", 1)]), PACKED))
    }

    fn passes(&self, stored: impl AsRef<[u8]>, op: Op, given: C) -> Result<bool> {
        self.0.write("r", [put("f:q", 1, stored)], 1);
        let get =
            Get { row: "r".into(), selection: Some(filtered(F::Value(compare(op, given)))), ..Default::default() };
        Ok(self.0.table.get(&get, 1)?.exists)
    }

    fn finds(&self, pattern: &str, flags: u32, stored: &str) -> Result<bool> {
        self.passes(stored, Equal, C::Regex(Regex { pattern: pattern.into(), flags, latin1: false }))
    }
}

#[test]
fn comparators_read_stored_op_given() {
    let decimal = |unscaled: i16, scale: i32| [&scale.to_be_bytes()[..], &unscaled.to_be_bytes()].concat();
    let bits = |op: bit_mask::Op| C::Bit(BitMask { value: bytes([1, 2]), op: op.into() });
    let part = C::BinaryComponent(BinaryComponent { value: "cd".into(), offset: 2 });
    let cases: [(&[u8], Op, C, bool); 19] = [
        (b"abcde", Equal, part.clone(), true),
        (b"a", Less, part, true),
        (&(-2i64).to_be_bytes(), Less, C::Long(1), true),
        (b"short", NotEqual, C::Long(1), false),
        (&decimal(150, 2), Equal, C::BigDecimal(decimal(15, 1).into()), true),
        (&decimal(-151, 2), Less, C::BigDecimal(decimal(-15, 1).into()), true),
        (&decimal(1, i32::MIN), Greater, C::BigDecimal(decimal(999, i32::MAX).into()), true),
        (&decimal(0, -9), Equal, C::BigDecimal(decimal(0, 9).into()), true),
        (b"", NotEqual, C::BigDecimal(decimal(1, 0).into()), false),
        (b"", Equal, C::Null(Empty {}), false),
        (b"", NotEqual, C::Null(Empty {}), true),
        (&[0, 3], Equal, bits(bit_mask::Op::And), true),
        (&[2, 1], Equal, bits(bit_mask::Op::And), false),
        (&[0, 0], Equal, bits(bit_mask::Op::Or), true),
        (&[1, 2], Equal, bits(bit_mask::Op::Xor), false),
        (&[1], Equal, bits(bit_mask::Op::Or), false),
        ("Grüße aus KÖLN".as_bytes(), Equal, C::Substring("Köln".into()), true),
        (b"Bonn", NotEqual, C::Substring("Köln".into()), true),
        (b"a", Never, C::Binary("a".into()), false),
    ];
    let judge = Judge::new();
    for (stored, op, given, expected) in cases {
        assert_eq!(judge.passes(stored, op, given.clone()).unwrap(), expected, "{stored:?} {op:?} {given:?}");
    }
}

#[test]
fn regular_expressions_mean_what_they_do_in_java() {
    let (ignore_case, comments, multiline, literal, dotall, unicode_case) = (2, 4, 8, 16, 32, 64);
    let judge = Judge::new();
    for (pattern, flags, found_in, not_in) in [
        (r"b+c", 0, "abbcd", "ac"),
        (r"^\Qa.*\E$", 0, "a.*", "ab"),
        (r"\Qa\\E\\E\Qb", 0, r"a\\Eb", r"a\b"),
        (r"a.c", literal, "a.c", "abc"),
        (r"a.c", 0, "aéc", "a\rc"),
        (r"a.c", dotall, "a\nc", "ac"),
        (r"a$", 0, "a\r\n", "a\nb"),
        (r"^b$", multiline, "a\r\nb\r\nc", "ab"),
        (r"[a-c]é", ignore_case, "Bé", "bÉ"),
        (r"é", ignore_case | unicode_case, "É", "e"),
        (r"(?i:a)b(?i)[^c]", 0, "AbD", "AbC"),
        ("a b # note\nc", comments, "abc", "a bc"),
        (r"^\d\w\s\S", 0, "1_ é", "١_ é"),
        (r"(?U)^\w$", 0, "é", "-"),
        (r"^[a-z&&[^aeiou]]{2,3}?$", 0, "xyz", "xa"),
        (r"^[]~~\-^]+$", 0, "]~-^", "a"),
        (r"\p{Upper}\P{Alpha}\p{IsGreek}\pL", 0, "A1αé", "É1αé"),
        (r"\x41\u00e9\0101\cA\x{1F600}\uD83D\uDE00", 0, "AéA\x01😀😀", "A"),
        (r"(?<word>\bcat\b)|dog}", 0, "a cat.", "concat dog"),
        (r"\<a\>", 0, "<a>", " a "),
    ] {
        assert!(judge.finds(pattern, flags, found_in).unwrap(), "{pattern} in {found_in}");
        assert!(!judge.finds(pattern, flags, not_in).unwrap(), "{pattern} not in {not_in}");
    }
}

#[test]
fn a_pattern_in_latin1_matches_raw_bytes_as_opentsdb_needs() {
    let pattern = "(?s)^.{7}(?:.{6})*\\Q\0\0\u{1}\0\u{ff}\u{a}\\E(?:.{6})*$";
    let regex = C::Regex(Regex { pattern: pattern.into(), flags: 0, latin1: true });
    let judge = Judge::new();
    assert!(judge.passes(b"\0\0\x01\xc3\xa9\x85\n\0\0\x01\0\xff\n\x80\x81\x82\r\n\0", Equal, regex.clone()).unwrap());
    assert!(!judge.passes(b"\0\0\x01\xc3\xa9\x85\n\0\0\x01\0\xfe\n", Equal, regex).unwrap());
}

#[test]
fn a_bad_or_huge_regular_expression_is_refused_with_its_cause() {
    let judge = Judge::new();
    for (pattern, code, cause) in [
        ("ab(c", Code::InvalidArgument, "a group that is not closed, at character 4"),
        ("[z-a]", Code::InvalidArgument, "invalid character class range"),
        (r"\y", Code::InvalidArgument, "an unknown escape"),
        (&"(".repeat(30_000), Code::InvalidArgument, "the limit of 100 levels"),
        (&"[".repeat(30_000), Code::InvalidArgument, "the limit of 100 levels"),
        ("((a{1000}){1000}){1000}", Code::LimitExceeded, "the limit of 8388608 bytes"),
    ] {
        let refusal = judge.finds(pattern, 0, "").unwrap_err();
        assert!(refusal.code() == code && refusal.message.contains(cause), "{refusal}");
    }
}

#[test]
fn filters_seek_past_rows_and_columns() {
    let replica = Replica::new(schema(vec![family(1, "f", 1)]), 64);
    let mut batch = replica.store.batch();
    for number in 0..5_000 {
        let value = noise(number, 200);
        batch.mutate(&replica.table, &mutation(format!("{number:04}"), [put("f:q", 1, &value)]), 1).unwrap();
        batch.mutate(&replica.table, &mutation("wide", [put(&format!("f:{number:04}"), 1, &value)]), 1).unwrap();
    }
    batch.commit().unwrap();
    replica.compact();
    let (narrow, wide) = (KeyRange::new("", "w"), KeyRange::new("w", ""));
    let fuzzy = FuzzyKey { key: "?123".into(), mask: bytes([1, 0, 0, 0]) };
    let ranges = vec![KeyRange::new("4000", "4002"), KeyRange::new("1000", "1003")];
    let columns =
        ColumnRangeFilter { min: "3000".into(), max: "3004".into(), max_inclusive: true, ..Default::default() };
    for (range, kind, cells) in [
        (&narrow, F::Prefix("321".into()), 10),
        (&narrow, F::Row(binary(Equal, "2500")), 1),
        (&narrow, F::FuzzyRow(FuzzyRowFilter { keys: vec![fuzzy] }), 5),
        (&narrow, F::Any(list([F::RowRanges(RowRangesFilter { ranges }), F::Prefix("2222".into())])), 6),
        (&wide, F::ColumnPrefixes(ByteStrings { values: vec!["400".into(), "100".into()] }), 20),
        (&wide, F::All(list([F::Value(binary(Equal, "")), F::ColumnRange(columns.clone())])), 0),
        (&wide, F::ColumnRange(columns), 4),
        (&wide, F::Qualifier(binary(Equal, "2500")), 1),
        (
            &wide,
            F::ColumnPagination(ColumnPaginationFilter { limit: 3, offset: 0, from_qualifier: Some("4".into()) }),
            3,
        ),
    ] {
        for reverse in [false, true] {
            let before = replica.store.data_blocks_read();
            let rows =
                replica.scan(&Scan { ranges: vec![range.clone()], reverse, ..whole_table(filtered(kind.clone())) }, 1);
            assert_eq!(rows.iter().map(|row| row.cells.len()).sum::<usize>(), cells, "{kind:?}");
            let blocks = replica.store.data_blocks_read() - before;
            assert!(blocks < 30, "{kind:?} read {blocks} of about 130 blocks");
        }
    }
}
