//! What stands between the quotes of a filter string.
//!
//! Release 42b44ae reads `\xNN` as a byte on the command line and in `FromStr`. HBase, and so Thrift, does not.

use rangebase_proto::{Regex, text};

/// How a pattern names the charset of what is stored. Such a pattern is read alike everywhere.
const CHARSET: &str = "(?charset=";

/// Resolves doubled quotes and, with `escapes`, `\xNN`. Any other backslash stands for itself.
pub(super) fn bytes(written: &[u8], escapes: bool) -> Vec<u8> {
    unquote(written, escapes, false)
}

/// A pattern that holds bytes and not text is matched against bytes, one character each.
pub(super) fn regex(written: &[u8], escapes: bool, flags: u32) -> Regex {
    let bytes = unquote(written, escapes && !written.starts_with(CHARSET.as_bytes()), true);
    let high_bytes = |bytes: &[u8]| bytes.iter().filter(|byte| !byte.is_ascii()).count();
    let text = str::from_utf8(&bytes).ok().filter(|_| high_bytes(&bytes) == high_bytes(written));
    let pattern = text.map_or_else(|| bytes.iter().copied().map(char::from).collect(), str::to_owned);
    Regex { pattern, flags, latin1: text.is_none() }
}

fn unquote(written: &[u8], escapes: bool, is_regex: bool) -> Vec<u8> {
    let digit = |byte: &u8| char::from(*byte).to_digit(16);
    let mut bytes = Vec::with_capacity(written.len());
    let (mut rest, mut is_literal) = (written, !is_regex);
    loop {
        let (byte, length) = match rest {
            [] => return bytes,
            [b'\'', b'\'', ..] => (b'\'', 2),
            [b'\\', b'\\', after @ ..] if is_regex && !(is_literal && after.starts_with(b"E")) => {
                bytes.push(b'\\');
                (b'\\', 2)
            }
            [b'\\', mark @ (b'Q' | b'E'), ..] if is_regex => {
                is_literal = *mark == b'Q';
                (b'\\', 1)
            }
            [b'\\', b'x', high, low, ..] if escapes => match digit(high).zip(digit(low)) {
                // The pattern's own escape means the same, and as a byte it could be an operator.
                Some((high, low)) if is_literal || high >= 8 => ((high * 16 + low) as u8, 4),
                _ => (b'\\', 1),
            },
            [byte, ..] => (*byte, 1),
        };
        bytes.push(byte);
        rest = &rest[length..];
    }
}

/// What to tell a caller whose string HBase reads otherwise.
pub(super) fn caveat_of_bytes(written: &[u8]) -> Option<String> {
    let meant = bytes(written, true);
    (meant != bytes(written, false)).then(|| {
        let is_plain = |text: &&str| !text.contains(char::is_control) && bytes(&meant, true) == bytes(&meant, false);
        let advice = match str::from_utf8(&meant).ok().filter(is_plain) {
            Some(text) => format!("'{}' means the same everywhere", text.replace('\'', "''")),
            None => "there, put the byte itself into the string".to_owned(),
        };
        format!(r"\xNN is one byte here, but four characters to HBase and through Thrift; {advice}")
    })
}

/// The same for a pattern.
pub(super) fn caveat_of_regex(written: &[u8]) -> Option<String> {
    let meant = regex(written, true, 0);
    (meant != regex(written, false, 0)).then(|| {
        let (cause, charset) = match meant.latin1 {
            true => (r"\x80 to \xff make this pattern match bytes here, but UTF-8 text", "(?charset=ISO-8859-1)"),
            false => (r"\xNN inside \Q and \E is one byte here, but four characters", ""),
        };
        let pattern = spelled_alike(&meant).replace(r"\Q\E", "").replace('\'', "''");
        format!("{cause} to HBase and through Thrift; '{charset}{pattern}' means the same on all of Rangebase's ports")
    })
}

/// With the pattern's own escapes for bytes, which work only outside `\Q` and `\E`.
fn spelled_alike(regex: &Regex) -> String {
    let (mut spelled, mut is_quoted) = (String::new(), false);
    let mut characters = regex.pattern.chars().peekable();
    while let Some(next) = characters.next() {
        let may_start_escape = is_quoted && next == '\\' && characters.peek() == Some(&'x');
        if next.is_ascii_control() || regex.latin1 && !next.is_ascii() || may_start_escape {
            let escape = if may_start_escape { r"\\".to_owned() } else { text::escape(&[next as u8]) };
            spelled += &if is_quoted { format!(r"\E{escape}\Q") } else { escape };
            continue;
        }
        spelled.push(next);
        let is_partner = |second: &char| if is_quoted { *second == 'E' } else { second.is_ascii_graphic() };
        if let Some(second) = characters.next_if(|second| next == '\\' && is_partner(second)) {
            spelled.push(second);
            is_quoted = second == 'Q';
        }
    }
    spelled
}
