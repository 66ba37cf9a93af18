//! Every expectation here is Java 17's answer, unless a test says otherwise.

mod against_java;

use super::*;

fn regex(pattern: &str, flags: u32) -> Regex {
    Regex { pattern: pattern.into(), flags, latin1: false }
}

/// It searches with and without room for what it learns.
fn finds_each(source: &Regex, texts: &[impl AsRef<[u8]>]) -> Result<Vec<bool>> {
    let meter = Meter::new(Rules::Condition, u64::MAX);
    let (roomy, cramped) = (RegexSearch::new(source, 1 << 20, &meter)?, RegexSearch::new(source, 0, &meter)?);
    let finds = |text: &[u8]| {
        let is_found = roomy.is_found_in(text, &meter);
        assert_eq!(cramped.is_found_in(text, &meter), is_found, "{source:?} in {text:?}");
        is_found
    };
    Ok(texts.iter().map(|text| finds(text.as_ref())).collect())
}

/// A pattern, its flags, a text in which it is found, and one in which it is not.
const CASES: &[(&str, u32, &str, &str)] = &[
    (r"\bé", 0, "un été", "café"),
    (r"caf\b", 0, "caf!", "café"),
    (r"\B文", 0, "中文", "- 文"),
    (r"e\b", 0, "e×", "e\u{301}"),
    (r"\b\u0301", 256, " \u{301}", "e\u{301}"),
    (r"\p{InCJK_Unified_Ideographs}", 0, "a中", "aあ"),
    (r"\p{InCJK Unified Ideographs}\p{blk=cjkunifiedideographs}", 0, "中文", "中a"),
    (r"\p{block=Latin-1 Supplement}\P{InGreek}", 0, "éa", "éα"),
    (r"\p{IsHan}\p{sc=Latn}\p{script=cyrillic}", 0, "中éя", "中яя"),
    (r"\p{IsAlphabetic}\p{IsHex_Digit}\p{IsAlnum}", 0, "Ⅷ٣é", "1aa"),
    (r"\p{javaLowerCase}\p{javaLetterOrDigit}\p{javaWhitespace}", 0, "é٣\x1c", "é٣\u{a0}"),
    (r"\p{javaJavaIdentifierStart}\p{L1}\p{LD}\p{all}", 0, "$é1\n", "1é1\n"),
    (r"\p{Graph}\p{XDigit}\p{Blank}", 256, "é٣\u{3000}", "é٣\n"),
    (r"\p{Lu}", 2, "é", "1"),
    (r"\p{InBasicLatin}", 66, "k", "\u{212a}"),
    (r"\w", 66, "k", "\u{212a}"),
    (r"i", 66, "İ", "l"),
    (r"[A-Z]", 66, "ſ", "\u{212a}"),
    (r"(?iU-u)é", 0, "é", "É"),
    (r"a$\n", 0, "a\n", "a\n\n"),
    (r"\r$", 0, "\r", "\r\n."),
    (r"^$", 8, "a\n\nb", "a\n"),
    (r"^", 8, "a", ""),
    (r"^b$", 8, "a\u{2028}b\u{85}c", "a\x0bb"),
    (r"^\R{2}$", 0, "\r\n\n", "\r\n"),
    (r"^(^|a){2}b", 0, "aab", "ab"),
    (r"^a{2}{3}$", 0, "aa", "aaaaaa"),
    (r"^a+ ?$", 4, "a", ""),
    ("a#\rb", 4, "ab", "a"),
    (r"[^\x20-\uD7FF\uE000-\uFFFD]", 0, "\x01", "\u{d7ff}\u{e000}"),
    (r"[&&a]", 0, "a", "&"),
    (r"abc", 128, "abc", "ab"),
];

#[test]
fn patterns_mean_what_they_do_in_java() {
    for &(pattern, flags, found_in, not_in) in CASES {
        assert_eq!(finds_each(&regex(pattern, flags), &[found_in, not_in]), Ok(vec![true, false]), "{pattern}");
    }
}

#[test]
fn stored_bytes_are_read_in_the_named_charset() {
    for (pattern, found_in, not_in) in [
        (r"(?charset=US-ASCII)^a\ufffd{2}$", "aé".as_bytes(), &b"a\xe9"[..]),
        (r"(?charset=latin1)^é$", b"\xe9", "é".as_bytes()),
        (r"(?charset=Cp1252)€\ufffd", b"\x80\x81", b"\x80\x80"),
        (r"(?charset=UTF-16)^ab$", b"\xff\xfea\0b\0", b"ab"),
        (r"(?charset=GBK)^中\ufffda$", b"\xd6\xd0\xffa", "中a".as_bytes()),
        (r"(?charset=Shift_JIS)^表$", b"\x95\x5c", b"\x95"),
        (r"^.{2}$", b"\xed\xa0\x80a", b"\xff\xff\xff"),
    ] {
        assert_eq!(finds_each(&regex(pattern, 0), &[found_in, not_in]), Ok(vec![true, false]), "{pattern}");
    }
}

/// Java takes all but the last.
#[test]
fn what_cannot_be_matched_as_in_java_is_refused_by_name() {
    for (pattern, flags, cause) in [
        ("(?charset=EUC-TW)a", 0, "the charset EUC-TW"),
        ("é", 128, "the flag CANON_EQ"),
        (r"\X", 0, "a grapheme cluster"),
        (r"\b{g}", 0, "a grapheme boundary"),
        (r"\N{DIGIT ONE}", 0, "a character's name"),
        (r"[\ud800-\udbff]", 0, "half of a surrogate pair"),
        (r"\p{InHighSurrogates}", 0, "property 'InHighSurrogates'"),
        ("[a&&]", 0, "nothing on its right"),
        ("a+ +", 4, "a possessive repetition"),
        ("(?<!a)b", 0, "a look-around"),
        (r"\p{InNowhere}", 0, "property 'InNowhere'"),
    ] {
        let refusal = finds_each(&regex(pattern, flags), &[""]).unwrap_err();
        assert!(refusal.code() == Code::InvalidArgument && refusal.message.contains(cause), "{refusal}");
    }
}

/// Java refuses these.
#[test]
fn what_the_first_release_took_stays_accepted() {
    for (pattern, found_in) in
        [(r"\p{Greek}", "α"), (r"\p{Inherited}", "\u{301}"), ("ab**", "a"), ("(?<a_b>c{1, 2})", "c")]
    {
        assert_eq!(finds_each(&regex(pattern, 0), &[found_in, "-"]), Ok(vec![true, false]), "{pattern}");
    }
}

#[test]
fn a_condition_of_the_first_level_is_judged_as_the_first_release_does() {
    let meter = Meter::new(Rules::FirstLevel, u64::MAX);
    let finds =
        |pattern, text: &str| Ok(RegexSearch::new(&regex(pattern, 0), 0, &meter)?.is_found_in(text.as_bytes(), &meter));
    assert_eq!((finds(r"\bé", "un é"), finds(r"\bé", "café")), (Ok(false), Ok(true)));
    for pattern in [r"\p{InGreek}", "(?charset=US-ASCII)a"] {
        assert_eq!(finds(pattern, "a").map_err(|refusal: Error| refusal.code()), Err(Code::InvalidArgument));
    }
}

#[test]
fn a_match_is_found_wherever_it_lies_in_a_long_text() {
    for pattern in ["néedle", "néedle$", r"\bnéedle\b", r"(?mU)\bnéedle$"] {
        for before in (16 << 10) - 10..(16 << 10) + 2 {
            let texts = ["néedle", "néedle\u{2028}", "néedl"].map(|end| " ".repeat(before) + end);
            assert_eq!(finds_each(&regex(pattern, 0), &texts), Ok(vec![true, true, false]), "{pattern}");
        }
    }
}

#[test]
fn repetitions_that_would_grow_without_bound_are_refused() {
    let doubling = [r"(\b|a?^".repeat(40), "){2}".repeat(40)].concat();
    assert_eq!(finds_each(&regex(&doubling, 0), &[""]).unwrap_err().code(), Code::LimitExceeded);
}

#[test]
fn the_deepest_expression_fits_the_stack_and_a_deeper_one_is_refused() {
    let nested = |groups| ["(a|b".repeat(groups), "c".into(), "*?".repeat(100), ")+".repeat(groups)].concat();
    for deepest in [nested(30), "(a|b".repeat(95) + &")".repeat(95)] {
        assert_eq!(finds_each(&regex(&deepest, 0), &["a", "c"]), Ok(vec![true, false]));
    }
    for deeper in [nested(31), nested(100), format!("a{}", "*".repeat(60_000)), format!("[{}]", "a&&".repeat(20_000))] {
        assert!(finds_each(&regex(&deeper, 0), &[""]).unwrap_err().message.contains("0 levels of"));
    }
}
