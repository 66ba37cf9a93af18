//! The classes that Java names in `\p{…}`.

use regex_syntax::hir::{Class, ClassUnicode, ClassUnicodeRange, HirKind};
use std::collections::HashMap;
use std::sync::LazyLock;

const ANY_CASE: &str = r"\p{Lowercase}\p{Uppercase}\p{Lt}";
const IGNORABLE: &str = r"\x00-\x08\x0e-\x1b\x7f-\x9f\p{Cf}";
const CATEGORIES: &str =
    "C Cc Cf Cn Co L LC Ll Lm Lo Lt Lu M Mc Me Mn N Nd Nl No P Pc Pd Pe Pf Pi Po Ps S Sc Sk Sm So Z Zl Zp Zs";

/// Takes what stands between brackets in the syntax of `regex-syntax`.
pub fn table(members: &str) -> Option<ClassUnicode> {
    match regex_syntax::parse(&format!("[{members}]")).ok()?.into_kind() {
        HirKind::Class(Class::Unicode(class)) => Some(class),
        HirKind::Literal(one) => {
            Some(ClassUnicode::new(str::from_utf8(&one.0).ok()?.chars().map(|it| ClassUnicodeRange::new(it, it))))
        }
        _ => None,
    }
}

/// The members of a property, for [`table`], which refuses those of an unknown name.
pub fn members(name: &str, ignores_case: bool, is_unicode: bool) -> Option<String> {
    if !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b" _-=:!&.".contains(&byte)) {
        return None;
    }
    let java = match (name.split_once('='), name.split_at_checked(2)) {
        (Some((key, value)), _) => match &key.to_ascii_lowercase()[..] {
            "sc" | "script" => script(value),
            "blk" | "block" => block(value),
            "gc" | "general_category" => exact(value, ignores_case),
            _ => None,
        },
        (_, Some(("In", name))) => block(name),
        (_, Some(("Is", name))) => binary(name, ignores_case)
            .or_else(|| posix(name, ignores_case))
            .or_else(|| exact(name, ignores_case))
            .or_else(|| script(name)),
        _ => posix(name, ignores_case).filter(|_| is_unicode).or_else(|| exact(name, ignores_case)),
    };
    // Release 42b44ae also took Unicode's own names, such as `Greek`.
    Some(java.unwrap_or_else(|| format!(r"\p{{{}}}", name.trim_start_matches("Is").trim_start_matches("java"))))
}

fn script(name: &str) -> Option<String> {
    if ["Unknown", "Zzzz"].iter().any(|unknown| unknown.eq_ignore_ascii_case(name)) {
        return Some(r"\p{Cn}\p{Co}".into());
    }
    Some(format!(r"\p{{sc={name}}}")).filter(|members| table(members).is_some())
}

/// Java takes a block's name with its spaces, without them, or with underscores, and in any case.
fn block(name: &str) -> Option<String> {
    fn plain(name: &str) -> String {
        name.to_ascii_lowercase().replace([' ', '_', '-'], "")
    }
    static BLOCKS: LazyLock<HashMap<String, unicode_blocks::UnicodeBlock>> = LazyLock::new(|| {
        let (mut blocks, mut code) = (HashMap::new(), 0);
        while code <= char::MAX.into() {
            let found = char::from_u32(code).and_then(unicode_blocks::find_unicode_block);
            blocks.extend(found.map(|block| (plain(block.name()), block)));
            // Blocks start at multiples of 16.
            code = found.map_or(code + 16, |block| block.end() + 1);
        }
        blocks
    });
    let block = BLOCKS.get(match &plain(name)[..] {
        "greek" => "greekandcoptic",
        "cyrillicsupplementary" => "cyrillicsupplement",
        "combiningmarksforsymbols" => "combiningdiacriticalmarksforsymbols",
        name => name,
    })?;
    Some(format!(r"\x{{{:x}}}-\x{{{:x}}}", block.start(), block.end()))
}

/// What may follow `Is`, in any case.
fn binary(name: &str, ignores_case: bool) -> Option<String> {
    let name = name.to_ascii_lowercase().replace('_', "");
    Some(match &name[..] {
        "lowercase" | "uppercase" | "titlecase" if ignores_case => ANY_CASE.into(),
        "titlecase" => r"\p{Lt}".into(),
        "hexdigit" => r"\p{Nd}\p{Hex_Digit}".into(),
        "word" => r"\w".into(),
        "alphabetic"
        | "assigned"
        | "control"
        | "ideographic"
        | "joincontrol"
        | "letter"
        | "lowercase"
        | "noncharactercodepoint"
        | "punctuation"
        | "uppercase"
        | "whitespace" => format!(r"\p{{{name}}}"),
        _ => return None,
    })
}

/// POSIX's classes over all of Unicode.
fn posix(name: &str, ignores_case: bool) -> Option<String> {
    let members = match &name.to_ascii_lowercase()[..] {
        "lower" => return binary("lowercase", ignores_case),
        "upper" => return binary("uppercase", ignores_case),
        "xdigit" => return binary("hexdigit", ignores_case),
        "alpha" => r"\p{Alphabetic}",
        "alnum" => r"\p{Alphabetic}\p{Nd}",
        "blank" => r"\t\p{Zs}",
        "cntrl" => r"\p{Cc}",
        "digit" => r"\p{Nd}",
        "graph" => r"^\pZ\p{Cc}\p{Cn}",
        "print" => r"^\p{Zl}\p{Zp}\p{Cc}\p{Cn}",
        "punct" => r"\pP",
        "space" => r"\s",
        _ => return None,
    };
    Some(members.into())
}

/// The names whose case matters: categories, POSIX's classes over ASCII, and the tests of `java.lang.Character`.
fn exact(name: &str, ignores_case: bool) -> Option<String> {
    let members = match name {
        "Lu" | "Ll" | "Lt" if ignores_case => r"\p{LC}",
        "Lower" | "Upper" if ignores_case => "A-Za-z",
        "javaLowerCase" | "javaUpperCase" | "javaTitleCase" => return binary(&name[4..], ignores_case),
        "ASCII" | "Alnum" | "Alpha" | "Blank" | "Cntrl" | "Digit" | "Graph" | "Lower" | "Print" | "Punct" | "Space"
        | "Upper" | "XDigit" => return Some(format!("[:{}:]", name.to_ascii_lowercase())),
        "all" => r"\x00-\x{10ffff}",
        "L1" => r"\x00-\xff",
        "LD" | "javaLetterOrDigit" => r"\pL\p{Nd}",
        "javaAlphabetic" => r"\p{Alphabetic}",
        "javaDefined" => r"\p{Assigned}",
        "javaDigit" => r"\p{Nd}",
        "javaIdeographic" => r"\p{Ideographic}",
        "javaISOControl" => r"\p{Cc}",
        "javaLetter" => r"\pL",
        "javaMirrored" => r"\p{Bidi_Mirrored}",
        "javaSpaceChar" => r"\pZ",
        "javaWhitespace" => r"\t-\r\x1c-\x1f[\pZ--[\xa0\x{2007}\x{202f}]]",
        "javaIdentifierIgnorable" => IGNORABLE,
        "javaJavaIdentifierStart" => r"\pL\p{Nl}\p{Sc}\p{Pc}",
        "javaJavaIdentifierPart" => return Some(format!(r"\pL\p{{Nl}}\p{{Sc}}\p{{Pc}}\d\p{{Mc}}\p{{Mn}}{IGNORABLE}")),
        "javaUnicodeIdentifierStart" => r"\pL\p{ID_Start}",
        "javaUnicodeIdentifierPart" => return Some(format!(r"\pL\p{{ID_Continue}}{IGNORABLE}")),
        _ => return CATEGORIES.split(' ').any(|known| known == name).then(|| format!(r"\p{{gc={name}}}")),
    };
    Some(members.into())
}
