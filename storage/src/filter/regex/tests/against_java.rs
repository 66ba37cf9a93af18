//! Puts many questions to both this engine and Java's. It needs Java 17 as `java`, so it runs only with `--ignored`.

use super::super::charset::Charset;
use super::{finds_each, regex};
use rand::prelude::*;
use std::io::Write;
use std::process::{Command, Stdio};

fn hex(bytes: impl AsRef<[u8]>) -> String {
    bytes.as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

fn ask_java(questions: impl Iterator<Item = String>) -> Vec<String> {
    let oracle = concat!(env!("CARGO_MANIFEST_DIR"), "/src/filter/regex/tests/Oracle.java");
    let mut java = Command::new("java").arg(oracle).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut input, questions) = (java.stdin.take().unwrap(), questions.collect::<Vec<_>>());
    let count = questions.len();
    std::thread::spawn(move || input.write_all(questions.join("\n").as_bytes()));
    let output = String::from_utf8(java.wait_with_output().unwrap().stdout).unwrap();
    assert_eq!(output.lines().count(), count);
    output.lines().map(String::from).collect()
}

/// Each case is a pattern, its flags and its texts. What Java takes gets its answers, or is refused as not supported.
fn assert_agreement(cases: &[(String, u32, Vec<String>)]) {
    let question = |(pattern, flags, texts): &(String, u32, Vec<String>)| {
        format!("find,{flags},{},{}", hex(pattern), texts.iter().map(hex).collect::<Vec<_>>().join(","))
    };
    let (mut faults, mut compared) = (Vec::new(), 0);
    for ((pattern, flags, texts), java) in cases.iter().zip(ask_java(cases.iter().map(question))) {
        match finds_each(&regex(pattern, *flags), texts) {
            _ if java == "refused" => {}
            Err(refusal) if refusal.message.contains("which is not supported") => {}
            Err(refusal) => faults.push(format!("{pattern:?} with {flags}: {refusal}")),
            Ok(ours) => {
                compared += 1;
                let all = texts.iter().zip(ours).zip(java.chars());
                let differing: Vec<_> = all.filter(|((_, ours), java)| *ours != (*java == '1')).take(5).collect();
                faults.extend((!differing.is_empty()).then(|| format!("{pattern:?} with {flags}: {differing:?}")));
            }
        }
    }
    assert!(faults.is_empty(), "{} of {compared}:\n{}", faults.len(), faults[..faults.len().min(40)].join("\n"));
    assert!(compared > cases.len() / 5, "{compared}");
}

fn joined(random: &mut StdRng, pieces: &[&str], most: usize) -> String {
    (0..random.random_range(0..=most)).map(|_| *pieces.choose(random).unwrap()).collect()
}

#[test]
#[ignore = "needs Java 17"]
fn random_patterns() {
    let syntax = r"a b é k ( ( ) ) (?: (?i) (?-i) (?x) (?U) (?-u) (?m) (?<n> | * + ? {2} {0,1} {1,} . ^ $ \b \B \R \Z \z
                   \A \w \W \s \d \Q \E \n \r \x41 \01 \cJ # } ] \\ \p{Lu} \P{L} [a-k] [^a] ß İ ſ _";
    let brackets = r"[ [ [^ ] ] ] a b k z A - - & && ^ \w \S \v \Q \E \p{Lower} \P{Lu} é É \] \- # \x4b ı";
    let lines = r"^ $ $ \Z \z \R \R \n \r . \s a ( ) * ? + {2} \b \B";
    let letters = ["a", "a", "b", "A", "k", "K", "\u{212a}", "é", "É", "\u{301}", "_", "1", " ", "\n", "\r", "ß", "ẞ"];
    let others = ["i", "I", "ı", "S", "-", "&", "^", "]", "#", "\\", "\x0b", "中", "\u{85}", "\u{2028}", "𝒜", "😀"];
    let ends = ["a", "\n", "\r", "\r\n", "\u{85}", "\u{2029}", " ", "     "];
    let (mut random, mut cases, all) = (StdRng::seed_from_u64(1), Vec::new(), [&letters[..], &others].concat());
    for (pieces, characters, around) in [
        (syntax, &letters[..], ["", ""]),
        (syntax, &all, ["", ""]),
        (brackets, &all, ["^[", "]"]),
        (lines, &ends, ["", ""]),
    ] {
        let pieces: Vec<_> = pieces.split_whitespace().chain([" ", "\n"]).collect();
        for _ in 0..10_000 {
            let pattern = [around[0], &joined(&mut random, &pieces, 7), around[1]].concat();
            let flags = *[0, 0, 1, 2, 4, 8, 9, 18, 32, 66, 66, 256, 258].choose(&mut random).unwrap();
            // Java also tries `\B` between the halves of a character.
            let fits = |text: &String| !pattern.contains(r"\B") || text.chars().all(|it| it.len_utf16() == 1);
            let texts = std::iter::repeat_with(|| joined(&mut random, characters, 5)).filter(fits).take(30).collect();
            cases.push((pattern, flags, texts));
        }
    }
    assert_agreement(&cases);
}

#[test]
#[ignore = "needs Java 17"]
fn nested_repetitions() {
    fn pattern(random: &mut StdRng, depth: usize) -> String {
        if depth == 0 {
            return joined(random, &["a", "b", " ", "a?", r"\b", r"\B", "^", "$", r"\R", r"\n"], 2);
        }
        let (first, second) = (pattern(random, depth - 1), pattern(random, depth - 1));
        let count = ["", "", "?", "*", "+", "{2}", "{3}", "{2,}", "{2,3}?"].choose(random).unwrap();
        format!("({first}{}{second}){count}", if random.random() { "|" } else { "" })
    }
    let mut random = StdRng::seed_from_u64(1);
    let case = |number: usize| {
        let texts = (0..30).map(|_| joined(&mut random, &["a", "a", "b", " ", "\n"], 4)).collect();
        (format!(r"^{}\z", pattern(&mut random, 1 + number % 3)), 0, texts)
    };
    assert_agreement(&(0..6000).map(case).collect::<Vec<_>>());
}

/// A sample of Unicode 13, which is Java 17's, without the combining letters that later became alphabetic.
fn settled_characters(step: usize) -> Vec<String> {
    let table = super::super::property::table(r"\p{Age=13.0}--\x{1dd3}-\x{1de6}").unwrap();
    let all = table.iter().flat_map(|range| range.start()..=range.end());
    let chosen = all.enumerate().filter(|(index, it)| *it < '\u{250}' || index % step == 0);
    chosen.map(|(_, character)| character.into()).collect()
}

#[test]
#[ignore = "needs Java 17"]
fn properties() {
    let names = "L Lu Ll Lt LC LD L1 all C Cf Cn Co Sc Mn Z P IsL IsLu IsSc gc=Nd general_category=Lu ASCII Alnum \
        Blank Cntrl Digit Graph Lower Print Punct Space Upper XDigit IsAlnum IsAlpha IsBlank IsCntrl IsDigit IsGraph \
        Alpha IsLower IsPrint IsPunct IsSpace IsUpper IsXDigit IsASCII IsAlphabetic IsAssigned IsControl IsHex_Digit \
        IsIdeographic IsJoin_Control IsLetter IsLowercase IsUppercase IsTitlecase IsNoncharacter_Code_Point \
        IsPunctuation IsWhite_Space IsWord javaLowerCase javaUpperCase javaTitleCase javaAlphabetic javaIdeographic \
        javaDigit javaDefined javaLetter javaLetterOrDigit javaJavaIdentifierStart javaJavaIdentifierPart \
        javaUnicodeIdentifierStart javaUnicodeIdentifierPart javaIdentifierIgnorable javaSpaceChar javaWhitespace \
        javaISOControl javaMirrored IsLatin IsHan IsCommon IsUnknown sc=Cyrl script=GREEK InGreek InBasicLatin \
        InCJK_Unified_Ideographs blk=Latin-1Supplement block=CYRILLIC_SUPPLEMENTARY InPrivateUseArea";
    let texts = settled_characters(211);
    let patterns =
        names.split(' ').map(|name| format!(r"\p{{{name}}}")).chain([r"\w", r"\s", r"\d", r"\b"].map(String::from));
    let cases = patterns.flat_map(|pattern| [0, 66, 256].map(|flags| (pattern.clone(), flags, texts.clone())));
    assert_agreement(&cases.collect::<Vec<_>>());
}

#[test]
#[ignore = "needs Java 17"]
fn cases() {
    let table = super::super::property::table(r"\p{Changes_When_Casemapped}&&\p{Age=13.0}").unwrap();
    let mut cases = Vec::new();
    for literal in table.iter().flat_map(|range| range.start()..=range.end()) {
        let others = super::super::case::of_literal(literal, false).chain(literal.to_uppercase()).chain("iıİ".chars());
        let is_known = |other: &char| table.iter().any(|range| (range.start()..=range.end()).contains(other));
        let texts: Vec<_> = others.chain(literal.to_lowercase()).filter(is_known).map(|it| format!("{it}1")).collect();
        let patterns = [format!("^{literal}"), format!("^{literal}1"), format!("^[{literal}-{literal}]")];
        cases.extend(patterns.map(|pattern| (pattern, 66, texts.clone())));
    }
    assert_agreement(&cases);
}

#[test]
#[ignore = "needs Java 17"]
fn charsets() {
    let numbered = |prefix: &'static str, numbers: &[u32]| numbers.iter().map(|it| format!("{prefix}{it}")).collect();
    let wide = "UTF-8 UTF-16 UTF-16BE UTF-16LE GBK GB2312 EUC-KR Shift_JIS windows-31j";
    let names: [Vec<String>; 3] = [
        wide.split(' ').chain(["US-ASCII", "KOI8-R", "IBM866"]).map(String::from).collect(),
        numbered("ISO-8859-", &[1, 2, 3, 4, 5, 6, 7, 8, 9, 13, 15, 16]),
        numbered("windows-125", &[0, 1, 2, 3, 4, 5, 6, 7, 8]),
    ];
    let (names, mut random) = (names.concat(), StdRng::seed_from_u64(1));
    let bytes =
        [0, 0x41, 0x7f, 0x80, 0x8f, 0x90, 0xa0, 0xbf, 0xc0, 0xc2, 0xd8, 0xdc, 0xe0, 0xed, 0xf0, 0xf4, 0xfe, 0xff];
    let mut texts: Vec<Vec<u8>> = (0..=u8::MAX).map(|byte| vec![byte]).collect();
    texts.extend((0x8000..=u16::MAX).map(|pair| pair.to_be_bytes().into()));
    texts.extend((0..20_000).map(|at| (0..3 + at % 5).map(|_| *bytes.choose(&mut random).unwrap()).collect()));
    let texts_of = |name: &str| if wide.contains(name) { &texts[..] } else { &texts[..256] };
    let question =
        |name: &String| format!("decode,{name},{}", texts_of(name).iter().map(hex).collect::<Vec<_>>().join(","));
    let mut faults = Vec::new();
    for (name, java) in names.iter().zip(ask_java(names.iter().map(question))) {
        let (charset, _) = Charset::of(&regex(&format!("(?charset={name})"), 0)).unwrap();
        let differing = texts_of(name).iter().zip(java.split(',')).filter_map(|(stored, java)| {
            let java: String =
                java.split_whitespace().filter_map(|code| char::from_u32(code.parse().unwrap())).collect();
            let ours = charset.decode(stored);
            (ours != java).then(|| format!("{}: {} for {}", hex(stored), ours.escape_default(), java.escape_default()))
        });
        let differing: Vec<_> = differing.collect();
        if !differing.is_empty() {
            faults.push(format!("{name}, {}: {}", differing.len(), differing[..differing.len().min(20)].join("; ")));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
#[ignore = "needs Java 17"]
fn the_listed_cases() {
    let case = |&(pattern, flags, one, other): &(&str, u32, &str, &str)| {
        (pattern.into(), flags, vec![one.into(), other.into()])
    };
    assert_agreement(&super::CASES.iter().map(case).collect::<Vec<_>>());
}
