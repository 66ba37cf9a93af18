//! Ignoring case as Java does: by a character's upper case and the lower case of that, not by Unicode's folding.

use super::property;
use std::ops::RangeInclusive;
use std::sync::LazyLock;

struct Cased {
    character: char,
    upper: char,
    /// The lower case of `upper`.
    lower: char,
}

/// Sorted by `lower`. It keeps to the characters of the pinned tables, so that a newer compiler changes no verdict.
static CASED: LazyLock<Vec<Cased>> = LazyLock::new(|| {
    let table = property::table(r"\p{Changes_When_Casemapped}").expect("the table is built in");
    let all: Vec<char> = table.iter().flat_map(|range| range.start()..=range.end()).collect();
    let known = |mapped: char, own| if all.binary_search(&mapped).is_ok() { mapped } else { own };
    let cased = |&character: &char| {
        let upper = known(simple_upper(character), character);
        Cased { character, upper, lower: known(simple_lower(upper), upper) }
    };
    let mut cased: Vec<_> = all.iter().map(cased).collect();
    cased.sort_by_key(|cased| cased.lower);
    cased
});

/// The standard library has only the full mappings, which may give several characters.
fn simple_upper(character: char) -> char {
    let shifted = |by| char::from_u32(u32::from(character) + by).unwrap_or(character);
    match (character, character.to_uppercase()) {
        ('\u{1f80}'..='\u{1f87}' | '\u{1f90}'..='\u{1f97}' | '\u{1fa0}'..='\u{1fa7}', _) => shifted(8),
        ('\u{1fb3}' | '\u{1fc3}' | '\u{1ff3}', _) => shifted(9),
        (_, mut full) if full.len() == 1 => full.next().unwrap_or(character),
        _ => character,
    }
}

fn simple_lower(character: char) -> char {
    character.to_lowercase().next().unwrap_or(character)
}

/// What a literal matches beside itself. Java treats one that stands alone a little differently from a run of them.
pub fn of_literal(literal: char, is_alone: bool) -> impl Iterator<Item = char> {
    static BY_CHARACTER: LazyLock<Vec<&Cased>> = LazyLock::new(|| {
        let mut cased: Vec<_> = CASED.iter().collect();
        cased.sort_by_key(|cased| cased.character);
        cased
    });
    let own = BY_CHARACTER.binary_search_by_key(&literal, |cased| cased.character).ok().map(|at| BY_CHARACTER[at]);
    own.filter(|own| !is_alone || own.upper != own.lower).into_iter().flat_map(|own| {
        let first = CASED.partition_point(|cased| cased.lower < own.lower);
        CASED[first..].iter().take_while(|cased| cased.lower == own.lower).map(|cased| cased.character)
    })
}

/// What a range matches beside its own characters.
pub fn of_range(range: RangeInclusive<char>) -> impl Iterator<Item = char> {
    let joins = move |cased: &&Cased| {
        !range.contains(&cased.character) && (range.contains(&cased.upper) || range.contains(&cased.lower))
    };
    CASED.iter().filter(joins).map(|cased| cased.character)
}

/// The same, where only ASCII's letters have a case.
pub fn of_ascii_range(range: RangeInclusive<char>) -> impl Iterator<Item = (char, char)> {
    let other_case = |letter: char| char::from(letter as u8 ^ 0x20);
    [('a', 'z'), ('A', 'Z')].into_iter().filter_map(move |(first, last)| {
        let (low, high) = (first.max(*range.start()), last.min(*range.end()));
        (low <= high).then(|| (other_case(low), other_case(high)))
    })
}
