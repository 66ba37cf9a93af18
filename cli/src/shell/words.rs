//! Splits a line into words. Quotes group as in `sh`, but a backslash is left alone, so a printed `\xNN` pastes back.

pub struct Word {
    pub text: String,
    /// Where it starts in the line, in bytes.
    pub start: usize,
}

#[derive(Default)]
pub struct Words {
    pub words: Vec<Word>,
    /// The line ends inside its last word.
    pub in_word: bool,
    pub open_quote: Option<char>,
}

pub fn split(line: &str) -> Words {
    let mut split = Words::default();
    for (start, character) in line.char_indices() {
        if split.open_quote.is_none() && character.is_ascii_whitespace() {
            split.in_word = false;
            continue;
        }
        if !std::mem::replace(&mut split.in_word, true) {
            split.words.push(Word { text: String::new(), start });
        }
        match (split.open_quote, character) {
            (None, '\'' | '"') => split.open_quote = Some(character),
            (Some(quote), _) if quote == character => split.open_quote = None,
            _ => split.words.last_mut().expect("pushed above").text.push(character),
        }
    }
    split
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_group_and_backslashes_stay() {
        let words = split(r#"put  t a\x00#b f:'c d' "it's" ''"#).words;
        let texts: Vec<_> = words.iter().map(|word| word.text.as_str()).collect();
        assert_eq!(texts, ["put", "t", r"a\x00#b", "f:c d", "it's", ""]);
        assert_eq!(split("put 'a").open_quote, Some('\''));
    }
}
