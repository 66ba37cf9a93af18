//! The arguments of `RegexStringComparator`.

use crate::exception::{Exception, Result};
use crate::wire;
use rangebase_proto::{Regex, text};

/// The flag of `java.util.regex.Pattern` under which no character is special.
const LITERAL: u32 = 16;
const CHARSET_NAME_BYTES: usize = 64;

pub fn regex(wire::RegexComparator { pattern, flags, charset }: wire::RegexComparator) -> Result<Regex> {
    let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.:+".contains(&byte);
    if charset.len() > CHARSET_NAME_BYTES || !charset.bytes().all(is_legal) {
        let charset = text::excerpt(charset.as_bytes());
        return Err(Exception::not_offered(format!("regular expressions over the charset {charset}")));
    }
    Ok(match charset.to_ascii_uppercase().as_str() {
        "" | "UTF-8" | "UTF8" => Regex { pattern, flags, latin1: false },
        "ISO-8859-1" | "LATIN1" => Regex { pattern, flags, latin1: true },
        // The region's server knows the other names. It takes one only from a pattern that is not literal.
        _ => {
            let pattern = match flags & LITERAL {
                0 => pattern,
                _ => format!(r"\Q{}\E", pattern.replace(r"\E", r"\E\\E\Q")),
            };
            Regex { pattern: format!("(?charset={charset}){pattern}"), flags: flags & !LITERAL, latin1: false }
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_charset_that_older_servers_lack_travels_in_the_pattern() {
        let translated = |pattern: &str, flags, charset: &str| {
            let found = regex(wire::RegexComparator { pattern: pattern.into(), flags, charset: charset.into() });
            found.map(|regex| (regex.pattern, regex.flags, regex.latin1)).ok()
        };
        assert_eq!(translated("a", 2, "iso-8859-1"), Some(("a".into(), 2, true)));
        assert_eq!(translated("a", 2, "US-ASCII"), Some(("(?charset=US-ASCII)a".into(), 2, false)));
        assert_eq!(translated(r".\E", 18, "GBK"), Some((r"(?charset=GBK)\Q.\E\\E\Q\E".into(), 2, false)));
        assert_eq!(translated("a", 0, "GBK)|("), None);
    }
}
