//! What it takes `regex-syntax` to parse a character class. A few bytes of one can take milliseconds.

// Prices in steps.
/// Looking up a Unicode table, and joining it with the rest of the class.
const TABLE: u64 = 100_000;
const FOLDING_A_CHARACTER: u64 = 4;

const RANGES_IN_A_TABLE: u64 = 1_000;
const ALL_CHARACTERS: u64 = 0x11_0000;
const WORD_CHARACTERS: u64 = 150_000;

/// `class` is respelled, so a literal character in it is always a `\x` escape. Its own ranges span `characters`.
pub fn steps(class: &str, characters: u64, ignores_case: bool) -> u64 {
    let count = |text| class.matches(text).count() as u64;
    let (properties, shorthands) = (count(r"\p"), count(r"\w") + count(r"\d") + count(r"\s"));
    let tables = properties + shorthands;
    // Each range is merged into those before it.
    let ranges = count(r"\x") / 2 + count("[");
    let merging = 2 * ranges * (ranges + RANGES_IN_A_TABLE * tables.min(3));
    if !ignores_case {
        return TABLE * tables + merging;
    }
    // Case is folded one character at a time, in each pair of brackets and on each side of an intersection.
    let folds = count("[").max(properties) + 2 * count("&&");
    let has_inner_negation = class.get(1..).is_some_and(|inner| inner.contains("[^"));
    let characters = match properties > 0 || has_inner_negation {
        true => ALL_CHARACTERS,
        false => ALL_CHARACTERS.min(characters + WORD_CHARACTERS * shorthands.min(1)),
    };
    TABLE * tables + merging + FOLDING_A_CHARACTER * folds * (characters + 100)
}
