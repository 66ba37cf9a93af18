use super::*;
use crate::typed::Desc;
use crate::typed::test_support::hex;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use rangebase_proto::{HashPartitioning, TableSchema};
use std::fmt::Debug;

#[track_caller]
fn pinned<T: ToKey + FromKey + PartialEq + Debug>(part: T, ascending: &str, descending: &str) {
    assert_eq!((hex(key(&part)).as_str(), hex(key(Desc(&part))).as_str()), (ascending, descending));
    assert_eq!(parse_key::<T>(key(&part)).as_ref(), Ok(&part));
    assert_eq!(parse_key(key(Desc(&part))), Ok(Desc(part)));
}

/// What `OrderedBytes` of HBase 2.6.4 writes, in both directions.
#[test]
fn parts_that_hbase_has_get_its_bytes() {
    pinned(-2i8, "297e", "d681");
    pinned(300i16, "2a812c", "d57ed3");
    pinned(-7i32, "2b7ffffff9", "d480000006");
    pinned(1_700_000_000_000i64, "2c8000018bcfe56800", "d37ffffe74301a97ff");
    pinned(1.5f32, "30bfc00000", "cf403fffff");
    pinned(-0.1f64, "314046666666666665", "cebfb999999999999a");
    pinned(-0.0f64, "317fffffffffffffff", "ce8000000000000000");
    pinned("ada".to_owned(), "3461646100", "cb9e9b9eff");
    pinned("é".to_owned(), "34c3a900", "cb3c56ff");
    pinned(String::new(), "3400", "cbff");
    assert_eq!(hex(key(f64::from_bits(0xfff8_0000_0000_0001))), "31fff8000000000000");
    assert_eq!(hex(key(f32::from_bits(0xffc0_0001))), "30ffc00000");
}

#[test]
fn the_other_parts_keep_their_stored_form() {
    pinned("\0\x01\x02".to_owned(), "34010101020200", "cbfefefefdfdff");
    pinned(vec![0u8, 1, 0xff], "4001010102ff00", "bffefefefd00ff");
    pinned([7u8], "400700", "bff8ff");
    pinned(Bytes::new(), "4000", "bfff");
    pinned(true, "4101", "befe");
    pinned(7u8, "4207", "bdf8");
    pinned(7u16, "430007", "bcfff8");
    pinned(7u32, "4400000007", "bbfffffff8");
    pinned(7u64, "450000000000000007", "bafffffffffffffff8");
    pinned(7u128, "4600000000000000000000000000000007", "b9fffffffffffffffffffffffffffffff8");
    pinned(7i128, "4780000000000000000000000000000007", "b87ffffffffffffffffffffffffffffff8");
    pinned(("a".to_owned(), Desc(7u8)), "346100bdf8", "cb9eff4207");
    assert_eq!(key((key("a"), 7u8)), key(("a", 7u8)));
}

#[test]
fn floats_sort_by_value_with_nan_last() {
    let rising = [f64::NEG_INFINITY, f64::MIN, -1.0, -5e-324, -0.0, 0.0, 5e-324, 1.0, f64::INFINITY, -f64::NAN];
    assert!(rising.map(key).is_sorted_by(|low, high| low < high));
    assert!(rising.map(|number| key(number as f32)).is_sorted());
    assert!(parse_key::<f64>(key(f64::NAN)).unwrap().is_nan());
}

#[test]
fn an_error_names_the_key_the_part_and_the_fault() {
    #[track_caller]
    fn refused<T: FromKey + Debug>(key: impl AsRef<[u8]>, ending: &str) {
        let message = parse_key::<T>(key).unwrap_err().to_string();
        assert!(message.ends_with(ending), "{message}");
    }
    refused::<String>("ada\n", r"cannot parse the key 'ada\x0a': part 1 is of an unknown type (0x61), not String");
    refused::<(String, Desc<i64>)>(key(("ada", 7)), "part 2 is i32, not Desc<i64>");
    refused::<i64>(key(Desc(7i64)), "part 1 is Desc<i64>, not i64");
    refused::<(String, u8)>(key("ada"), "part 2 is missing");
    refused::<(String,)>(key(("ada", 7u8)), "2 more bytes follow part 1");
    refused::<[u8; 2]>(key(b"abc"), "part 1 has 3 bytes, not 2");
    refused::<i16>(b"\x2a\x80", "part 1 is cut short");
    refused::<String>(b"\x34ada", "part 1 is cut short");
    refused::<String>(b"\x34\x01\x00\x00", "part 1 has a bad escape");
    refused::<String>(b"\x34\xff\x00", "part 1 is not UTF-8");
    refused::<bool>(b"\x41\x02", "part 1 is neither true nor false");
    refused::<f32>(b"\x30\x00\x00\x00\x00", "part 1 is a malformed NaN");
}

// Few and awkward values, so that parts are often equal, or prefixes of each other.
fn bytes() -> impl Strategy<Value = Vec<u8>> {
    prop::collection::vec(select(&[0, 1, 2, 0xfe, 0xff][..]), 0..3)
}

fn string() -> impl Strategy<Value = String> {
    prop::collection::vec(select(&['\0', '\x01', '\x02', 'a', char::MAX][..]), 0..3).prop_map(String::from_iter)
}

fn integer() -> impl Strategy<Value = i64> {
    prop_oneof![select(&[i64::MIN, -1, 0, 1, 255, 256, i64::MAX][..]), any::<i64>()]
}

type Parts = (String, Desc<Vec<u8>>, Desc<i64>, Vec<u8>, Desc<String>, bool, u64, Desc<(i8, Desc<u16>)>);

fn parts() -> impl Strategy<Value = Parts> {
    (string(), bytes(), integer(), bytes(), string(), any::<(bool, u64, i8, u16)>())
        .prop_map(|(a, b, c, d, e, (f, g, h, i))| (a, Desc(b), Desc(c), d, Desc(e), f, g, Desc((h, Desc(i)))))
}

/// Two tuples that agree in at least some number of their first parts.
fn neighbours() -> impl Strategy<Value = (Parts, Parts)> {
    (parts(), parts(), 0..=8).prop_map(|(one, mut other, shared)| {
        macro_rules! share {
            ($($index:tt)*) => {$(if $index < shared { other.$index.clone_from(&one.$index) })*};
        }
        share!(0 1 2 3 4 5 6 7);
        (one, other)
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000, rng_seed: prop::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn keys_sort_as_their_tuples_and_parse_back((one, other) in neighbours()) {
        prop_assert_eq!(key(&one).as_ref().cmp(key(&other).as_ref()), one.cmp(&other));
        prop_assert_eq!(parse_key(key(&one)), Ok(one));
    }

    #[test]
    fn floats_sort_and_parse_back(one: f64, other: f64) {
        prop_assert_eq!(key(one).cmp(&key(other)), one.total_cmp(&other));
        prop_assert_eq!(parse_key(key(one)).map(f64::to_bits), Ok(one.to_bits()));
    }

    #[test]
    fn first_parts_are_a_prefix_of_just_the_keys_that_have_them((one, other) in neighbours()) {
        macro_rules! check {
            ($([$($index:tt)*])*) => {$(
                let matches = key(&other).as_ref().starts_with(key(($(&one.$index,)*)).as_ref());
                prop_assert_eq!(matches, ($(&one.$index,)*) == ($(&other.$index,)*));
            )*};
        }
        check!([0] [0 1] [0 1 2] [0 1 2 3] [0 1 2 3 4] [0 1 2 3 4 5] [0 1 2 3 4 5 6]);
    }

    #[test]
    fn a_damaged_key_is_refused_or_is_the_key_of_what_it_parses_to(
        parts in parts(), place: Index, removed in 0..3usize, inserted in bytes(),
    ) {
        let mut damaged = key(parts).0;
        let start = place.index(damaged.len());
        prop_assert!(parse_key::<Parts>(&damaged[..start]).is_err());
        damaged.splice(start..damaged.len().min(start + removed), inserted);
        match parse_key::<Parts>(&damaged) {
            Ok(parsed) => prop_assert_eq!(key(parsed).0, damaged),
            Err(error) => prop_assert!(!error.to_string().contains(char::is_control)),
        }
    }

    #[test]
    fn a_zero_separator_hashes_all_of_a_first_string_and_no_more(parts in parts()) {
        let schema = TableSchema { hash: Some(HashPartitioning { separator: "\0".into() }), ..Default::default() };
        let (first, whole) = (key(&parts.0).0, key(&parts).0);
        prop_assert_eq!(schema.hashed_part(&whole), Some(&first[..first.len() - 1]));
    }
}
