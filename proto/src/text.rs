//! Bytes as people type and read them: UTF-8 text, with `\xNN` for anything else and for the backslash.

use crate::{Error, Result};
use std::fmt::Write;

const EXCERPT_BYTES: usize = 100;

/// Prints `bytes` so that [`unescape`] gives them back and no control character reaches a terminal.
pub fn escape(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            if needs_escape(character) {
                push_escaped(&mut text, character.encode_utf8(&mut [0; 4]).as_bytes());
            } else {
                text.push(character);
            }
        }
        push_escaped(&mut text, chunk.invalid());
    }
    text
}

/// The start of `bytes`, escaped, for a message.
pub fn excerpt(bytes: &[u8]) -> String {
    if bytes.len() <= EXCERPT_BYTES { escape(bytes) } else { escape(&bytes[..EXCERPT_BYTES]) + "…" }
}

/// Reads typed text. A backslash must start `\xNN`.
pub fn unescape(text: &str) -> Result<Vec<u8>> {
    let mut pieces = text.split('\\');
    let mut bytes = pieces.next().unwrap_or_default().as_bytes().to_vec();
    for piece in pieces {
        let digit = |at: usize| piece.as_bytes().get(at).and_then(|&byte| char::from(byte).to_digit(16));
        let (true, Some(high), Some(low)) = (piece.starts_with('x'), digit(1), digit(2)) else {
            let after: String = piece.chars().take(3).flat_map(char::escape_debug).collect();
            return Err(Error::invalid(format!(
                "'\\{after}' is not an escape: write a byte as \\xNN and a backslash as \\x5c"
            )));
        };
        bytes.push((high * 16 + low) as u8);
        bytes.extend_from_slice(&piece.as_bytes()[3..]);
    }
    Ok(bytes)
}

/// Controls, and the marks that break a line or reorder it on screen.
fn needs_escape(character: char) -> bool {
    character.is_control() || matches!(character, '\\' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{feff}')
}

fn push_escaped(text: &mut String, bytes: &[u8]) {
    for byte in bytes {
        let _ = write!(text, "\\x{byte:02x}");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_printed_pastes_back() {
        let bytes: Vec<u8> = (0..=255).chain("é\u{202e}\\x41".bytes()).collect();
        let text = escape(&bytes);
        assert!(text.contains('é') && !text.chars().any(char::is_control));
        assert_eq!(unescape(&text).unwrap(), bytes);
    }

    #[test]
    fn a_lone_backslash_is_refused() {
        for text in ["a\\", "a\\n", "\\x4", "\\x+1", "\\xé1"] {
            assert!(unescape(text).unwrap_err().message.contains("\\x5c"), "{text}");
        }
    }
}
