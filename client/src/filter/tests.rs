use super::parse::parse_filter;
use super::*;
use crate::ErrorKind;
use proptest::prelude::*;
use rangebase_proto::validate;

fn parse(text: &str) -> Filter {
    text.parse().unwrap_or_else(|error| panic!("{text}: {error}"))
}

fn problem(text: &str) -> String {
    text.parse::<Filter>().unwrap_err().to_string()
}

fn forms() -> Vec<(&'static str, Filter)> {
    let test = || ColumnTest::new("f", "q", Comparison::equal("v"));
    vec![
        ("RowFilter(<=, 'binary:a:b')", Filter::row(Comparison::less_or_equal("a:b"))),
        ("FamilyFilter(>, 'binaryprefix:f')", Filter::family(Comparison::greater(Comparator::prefix("f")))),
        ("QualifierFilter(!=,'substring:x')", Filter::qualifier(Comparison::not_equal(Comparator::substring("x")))),
        (r"ValueFilter(=, 'regexstring:^\d+é')", Filter::value(Comparison::equal(Comparator::regex(r"^\d+é")))),
        (
            r"RowFilter(=, 'regexstring:\Q\xff\E')",
            Filter::row(Comparison::equal(Comparator::byte_regex(b"\\Q\xff\\E"))),
        ),
        (
            r"RowFilter(=, 'regexstring:a\x2a\Q\x2e\E')",
            Filter::row(Comparison::equal(Comparator::regex(r"a\x2a\Q.\E"))),
        ),
        ("SingleColumnValueFilter('f', 'q', =, 'binary:v')", Filter::single_column_value(test())),
        (
            "SingleColumnValueExcludeFilter('f', 'q', =, 'binary:v', TRUE, false)",
            Filter::single_column_value(test().required().any_version().exclude_column()),
        ),
        ("ColumnValueFilter('f', 'q', <, 'binary:')", Filter::column_value("f", "q", Comparison::less(""))),
        ("DependentColumnFilter('f', 'q', true)", Filter::dependent_column("f", "q", None, true)),
        (r"PrefixFilter('it''s (a) AND \x00\x5c')", Filter::prefix("it's (a) AND \0\\")),
        ("InclusiveStopFilter('z')", Filter::inclusive_stop("z")),
        ("\u{feff} pagefilter ( 10 )\r\n", Filter::page(10)),
        ("ColumnPrefixFilter('a')", Filter::column_prefix("a")),
        ("MultipleColumnPrefixFilter('a', 'b')", Filter::column_prefixes(["a", "b"])),
        ("ColumnRangeFilter('a', true, 'm', false)", Filter::column_range("a".."m")),
        ("ColumnPaginationFilter(2, 5)", Filter::column_pagination(2, 5)),
        ("ColumnCountGetFilter(4)", Filter::column_count(4)),
        ("KeyOnlyFilter()", Filter::key_only()),
        ("KeyOnlyFilter(true)", Filter::value_length()),
        ("FirstKeyOnlyFilter()", Filter::first_key_only()),
        ("FirstKeyValueMatchingQualifiersFilter('a')", Filter::first_key_matching_qualifiers(["a"])),
        ("TimestampsFilter(1, 2)", Filter::timestamps([1, 2])),
        ("RandomRowFilter(0.25)", Filter::random_row(0.25)),
    ]
}

#[test]
fn each_string_form_equals_its_typed_form() {
    for (text, typed) in forms() {
        assert_eq!(parse(text), typed, "{text}");
    }
}

#[test]
fn skip_and_while_bind_tightest_then_and_then_or() {
    let page = Filter::page;
    assert_eq!(
        parse("SKIP PageFilter(1) AND PageFilter(2) OR WHILE (PageFilter(3) or PageFilter(4)) AND PageFilter(5)"),
        Filter::skip(page(1)).and(page(2)).or(Filter::while_match(page(3).or(page(4))).and(page(5)))
    );
}

#[test]
fn errors_point_at_their_place() {
    let cases = [
        ("", "character 1, its end: expected a filter"),
        ("PrefixFilter('é') AND", "character 22, its end: expected a filter"),
        ("PrefixFilter('a') PageFilter(1)", "character 19, `PageFilter(1)`: expected AND, OR or the end"),
        ("PrefixFilter('a)", "character 14, `'a)`: this quote is never closed"),
        ("PrefixFilter(\"a\")", "character 14, `\"a\")`: strings stand in plain single quotes"),
        ("PrefixFilter(‘a’)", "strings stand in plain single quotes"),
        ("PrefxFilter('a')", "the nearest is PrefixFilter('abc')"),
        ("ValueFilter(=, 'abc')", "character 17, `abc')`: a comparator starts with binary:"),
        ("ValueFilter(<, 'substring:a')", "character 13, `<, 'substring:a')`: substrings and regular"),
        ("PageFilter(-1)", "character 12, `-1)`: expected a number"),
        (r"ValueFilter(=, 'substring:\xff')", "character 17"),
        ("(PageFilter(1)", "character 15, its end: expected AND, OR or ')'"),
    ];
    for (text, expected) in cases {
        assert!(problem(text).contains(expected), "{text}: {}", problem(text));
    }
}

#[test]
fn what_hbase_takes_means_the_same_here() {
    let regex = |pattern| Filter::row(Comparison::equal(Comparator::regex(pattern)));
    for (text, typed) in [
        (r"PrefixFilter('C:\temp\x4')", Filter::prefix(r"C:\temp\x4")),
        ("MultipleColumnPrefixFilter(,'a' 'b',,)", Filter::column_prefixes(["a", "b"])),
        ("RowFilter(= 'binary:a')", Filter::row(Comparison::equal("a"))),
        (r"RowFilter(=, 'regexstring:(?x)\x0a\Q\\E\x2a')", regex(r"(?x)\x0a\Q\\E\x2a")),
        (r"RowFilter(=, 'regexstring:(?charset=latin1)\xff')", regex(r"(?charset=latin1)\xff")),
    ] {
        assert_eq!([parse(text), Filter::from_hbase(text).unwrap()], [typed.clone(), typed], "{text}");
        assert_eq!(Filter::string_caveat(text), None);
    }
}

#[test]
fn a_string_that_hbase_reads_otherwise_has_a_caveat() {
    for (text, expected) in [
        (r"PageFilter(1) OR PrefixFilter('\xc3\xa9\x27')", "; 'é''' means the same everywhere"),
        (r"ValueFilter(=, 'binary:a\x5c')", r"; 'a\' means the same everywhere"),
        (r"PrefixFilter('\x00')", "put the byte itself into the string"),
        (r"PrefixFilter('\x5cx41')", "put the byte itself into the string"),
        (r"RowFilter(=, 'regexstring:^\xff\Qa\x80\E')", r"; '(?charset=ISO-8859-1)^\xff\Qa\E\x80' means"),
        (r"RowFilter(=, 'regexstring:\Q\x2e\x00\E')", r"; '\Q.\E\x00' means"),
    ] {
        assert_ne!(parse(text), Filter::from_hbase(text).unwrap());
        let caveat = Filter::string_caveat(text).unwrap();
        assert!(caveat.contains(expected), "{caveat}");
    }
}

#[test]
fn deep_nesting_is_refused_before_it_overflows_the_stack() {
    for opening in ["(", "SKIP "] {
        let error = (opening.repeat(500_000) + "PageFilter(1)").parse::<Filter>().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::LimitExceeded);
        assert!(error.to_string().ends_with("the limit is 32"), "{error}");
    }
    let wraps: [fn(Filter) -> Filter; 3] =
        [Filter::skip, |inner| Filter::any([inner]), |inner| Filter::all([Filter::page(1)]).and(inner)];
    for wrap in wraps {
        let typed = (0..50_000).fold(Filter::page(1), |inner, _| wrap(inner));
        assert!(validate::filter(&typed.wire).unwrap_err().message.ends_with("the limit is 32"));
    }
}

#[test]
fn a_long_chain_is_not_nested() {
    let chain = (0..1000).fold(Filter::page(1), |chain, rows| chain.or(Filter::page(rows)));
    validate::filter(&chain.wire).unwrap();
}

/// Valid filters joined by keywords, then cut and spliced with arbitrary bytes.
fn mangled() -> impl Strategy<Value = Vec<u8>> {
    let forms = prop::sample::select(forms().into_iter().map(|(text, _)| text).collect::<Vec<_>>());
    let glue = prop::sample::select(vec![" AND ", " OR ", " AND SKIP ", " OR WHILE ", " AND (", ") OR "]);
    let byte = prop_oneof![any::<u8>(), prop::sample::select(b"'\\x(),:=".to_vec())];
    let splice = (any::<prop::sample::Index>(), 0..4usize, prop::collection::vec(byte, 0..3));
    let parts = (forms.clone(), prop::collection::vec((glue, forms), 0..3), prop::collection::vec(splice, 0..3));
    parts.prop_map(|(first, rest, splices)| {
        let mut text = rest.into_iter().fold(first.to_owned(), |text, (glue, form)| text + glue + form).into_bytes();
        for (place, removed, inserted) in splices {
            let start = place.index(text.len() + 1);
            text.splice(start..text.len().min(start + removed), inserted);
        }
        text
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 10_000, rng_seed: prop::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn any_text_parses_or_gets_one_line_with_a_place(text in mangled(), escapes: bool) {
        if let Err(error) = parse_filter(&text, escapes) {
            prop_assert!(error.message.starts_with("in the filter at character "), "{}", error.message);
            prop_assert!(!error.message.contains(char::is_control));
        }
    }

    #[test]
    fn a_printed_key_pastes_into_a_filter(key: Vec<u8>) {
        let quoted = rangebase_proto::text::escape(&key).replace('\'', "''");
        prop_assert_eq!(parse(&format!("PrefixFilter('{quoted}')")), Filter::prefix(key));
    }
}
