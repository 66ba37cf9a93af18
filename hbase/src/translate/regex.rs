//! The arguments of `RegexStringComparator`.

use crate::exception::{Exception, Result};
use crate::wire;
use rangebase_client::internal::proto::{Regex, text};

pub fn regex(wire::RegexComparator { pattern, flags, charset }: wire::RegexComparator) -> Result<Regex> {
    let latin1 = match charset.to_ascii_uppercase().as_str() {
        "" | "UTF-8" | "UTF8" => false,
        "ISO-8859-1" | "LATIN1" => true,
        _ => {
            let charset = text::excerpt(charset.as_bytes());
            return Err(Exception::not_offered(format!("regular expressions over the charset {charset}")));
        }
    };
    Ok(Regex { pattern, flags, latin1 })
}
