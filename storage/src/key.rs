//! The bytes of RocksDB keys.
//!
//! | Key | Holds |
//! |---|---|
//! | `r` row | the row's *head*: all its cells, or the mark of a wide row |
//! | `r` row qualifier `0` | a wide row's column: its newest version |
//! | `r` row qualifier `1` !timestamp | an older version |
//!
//! In a row or a qualifier a zero byte is written `00 ff`, and the end `00 01`, which keeps their order.

use rangebase_proto::KeyRange;

const ROWS: u8 = b'r';
const ESCAPED_ZERO: [u8; 2] = [0, 0xff];
const END: [u8; 2] = [0, 1];
/// The bytes that may follow a column's prefix. No stored key has `PAST_VERSIONS`, which is for seeks.
pub const NEWEST: u8 = 0;
pub const OLDER: u8 = 1;
pub const PAST_VERSIONS: u8 = 2;

fn escape(key: &mut Vec<u8>, name: &[u8]) {
    if !name.contains(&0) {
        return key.extend_from_slice(name);
    }
    for &byte in name {
        if byte == 0 { key.extend_from_slice(&ESCAPED_ZERO) } else { key.push(byte) }
    }
}

/// Reads the name at the start of `escaped`, and returns how many bytes spell it, without its end.
pub fn unescape(escaped: &[u8], name: &mut Vec<u8>) -> usize {
    name.clear();
    let mut rest = escaped;
    loop {
        let plain = rest.iter().position(|&byte| byte == 0).unwrap_or(rest.len());
        name.extend_from_slice(&rest[..plain]);
        let Some(more) = rest[plain..].strip_prefix(&ESCAPED_ZERO) else {
            return escaped.len() - rest.len() + plain;
        };
        name.push(0);
        rest = more;
    }
}

/// A RocksDB key above all keys of the rows below `row`, and below all keys of the other rows.
pub fn bound(row: &[u8]) -> Vec<u8> {
    let mut key = Vec::with_capacity(row.len() + 8);
    key.push(ROWS);
    escape(&mut key, row);
    key
}

pub fn bounds(range: &KeyRange) -> (Vec<u8>, Vec<u8>) {
    (bound(&range.start), if range.end.is_empty() { vec![ROWS + 1] } else { bound(&range.end) })
}

pub fn head(row: &[u8]) -> Vec<u8> {
    let mut key = bound(row);
    key.extend_from_slice(&END);
    key
}

/// Reads the row that `key` belongs to, and tells whether `key` is its head.
pub fn row_of(key: &[u8], row: &mut Vec<u8>) -> bool {
    let escaped = key.get(1..).unwrap_or_default();
    escaped[unescape(escaped, row)..] == END
}

/// A RocksDB key above all keys of the row with this head.
pub fn past_row(head: &[u8]) -> Vec<u8> {
    [&head[..head.len() - 1], &[END[1] + 1]].concat()
}

/// Appends to a row's head what all keys of a column share.
pub fn push_column(key: &mut Vec<u8>, qualifier: &[u8]) {
    escape(key, qualifier);
    key.extend_from_slice(&END);
}

pub fn column(head: &[u8], qualifier: &[u8]) -> Vec<u8> {
    let mut key = Vec::with_capacity(head.len() + qualifier.len() + 12);
    key.extend_from_slice(head);
    push_column(&mut key, qualifier);
    key
}

pub fn in_column(column: &[u8], place: u8) -> Vec<u8> {
    [column, &[place]].concat()
}

pub fn older(column: &[u8], timestamp: i64) -> Vec<u8> {
    [column, &[OLDER], &(!timestamp).to_be_bytes()].concat()
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn keys_are_pinned() {
        let head = head(b"a\0b");
        assert_eq!(head, b"ra\0\xffb\0\x01");
        let column = column(&head, b"q");
        assert_eq!(in_column(&column, NEWEST), b"ra\0\xffb\0\x01q\0\x01\0");
        assert_eq!(older(&column, 258), b"ra\0\xffb\0\x01q\0\x01\x01\xff\xff\xff\xff\xff\xff\xfe\xfd");
    }

    fn name() -> impl Strategy<Value = Vec<u8>> {
        prop::collection::vec(prop::sample::select(vec![0, 1, 2, 0xff]), 0..4)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]
        #[test]
        fn keys_sort_as_their_names_do(left in (name(), name()), right in (name(), name())) {
            let key = |(row, qualifier): &(Vec<u8>, Vec<u8>)| column(&head(row), qualifier);
            prop_assert_eq!(key(&left).cmp(&key(&right)), left.cmp(&right));
            prop_assert_eq!(key(&left) < bound(&right.0), left.0 < right.0);
            prop_assert_eq!(key(&left) < past_row(&head(&right.0)), left.0 <= right.0);
            let mut row = Vec::new();
            prop_assert!(!row_of(&key(&left), &mut row));
            prop_assert_eq!(row, left.0);
        }
    }
}
