use super::*;
use crate::Cell;
use crate::typed::test_support::row;
use std::collections::BTreeMap;
use std::fmt::Debug;
use std::net::IpAddr;

#[derive(Serialize, Deserialize, Debug, PartialEq)]
struct One<T> {
    x: T,
}

#[derive(Serialize, Deserialize, Debug, PartialEq)]
struct Id(u64);

#[derive(Serialize, Deserialize, Debug, PartialEq)]
#[serde(rename_all = "lowercase")]
enum State {
    Open,
    Moved(u8),
}

#[derive(Serialize, Deserialize, Debug, PartialEq)]
struct Thread<'a> {
    #[serde(rename = "s")]
    subject: &'a str,
    #[serde(default)]
    unread: i64,
    label: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pinned: Option<bool>,
}

#[derive(Serialize, Deserialize, Debug)]
struct Flat {
    #[serde(flatten)]
    inner: One<i64>,
}

fn start() -> Mutation {
    Mutation::new("ada")
}

#[track_caller]
fn stored_as<T: Serialize + de::DeserializeOwned + Debug + PartialEq>(x: T, value: &[u8]) {
    let one = One { x };
    assert_eq!(start().put_struct("d", &one), Ok(start().put("d", "x", value)));
    assert_eq!(row(&[("d", b"x", value)]).to_struct("d"), Ok(one));
}

#[track_caller]
fn refused<T: Debug>(result: Result<T>, words: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(words) && !message.contains(char::is_control) && message.len() < 2000, "{message}");
}

#[test]
fn a_field_is_a_cell_in_the_encoding_of_its_type() {
    stored_as(-2i64, &(-2i64).to_be_bytes());
    stored_as(7u8, &[7]);
    stored_as(1.5f32, &[0x3f, 0xc0, 0, 0]);
    stored_as(true, &[0xff]);
    stored_as('é', "é".as_bytes());
    stored_as(Some(String::new()), b"");
    stored_as(vec![0u8, 0xff], &[0, 0xff]);
    stored_as([1u8, 2], &[1, 2]);
    stored_as(Id(7), &7u64.to_be_bytes());
    stored_as(State::Open, b"open");
    stored_as((), b"");
    stored_as(IpAddr::from([127, 0, 0, 1]), b"127.0.0.1");
}

#[test]
fn none_deletes_its_column_and_a_skipped_field_leaves_it() {
    let thread = Thread { subject: "hi", unread: 2, label: None, pinned: None };
    let wanted = start().put("d", "s", "hi").set_counter("d", "unread", 2).delete_column("d", "label");
    assert_eq!(start().put_struct("d", &thread), Ok(wanted));
}

#[test]
fn a_read_takes_the_newest_cells_that_it_knows_of_one_family() {
    let row = row(&[
        ("c", b"label", b"other"),
        ("d", b"extra", b"?"),
        ("d", b"s", b"new"),
        ("d", b"s", b"old"),
        ("d", b"\xff", b"?"),
        ("e", b"unread", b"other"),
    ]);
    assert_eq!(row.to_struct("d"), Ok(Thread { subject: "new", unread: 0, label: None, pinned: None }));
    assert_eq!(row.to_struct::<Option<Thread>>("a"), Ok(None));
    refused(row.to_struct::<Option<Thread>>("c"), "row 'ada', column 'c:s': it has no cell");
    refused(Row { partial: true, ..row.clone() }.to_struct::<Thread>("d"), "only a piece of the row");

    #[derive(Deserialize, Debug)]
    #[serde(deny_unknown_fields)]
    struct Strict {}
    refused(row.to_struct::<Strict>("d"), "column 'd:extra': in its qualifier, unknown field");
}

#[test]
fn a_map_has_a_column_for_each_entry() {
    let map = BTreeMap::from([(1u16, "a"), (258, "b")]);
    assert_eq!(start().put_struct("d", &map), Ok(start().put("d", [0, 1], "a").put("d", [1, 2], "b")));
    assert_eq!(row(&[("d", &[0, 1], b"a"), ("d", &[1, 2], b"b")]).to_struct("d"), Ok(map));
    refused(start().put_struct("d", &BTreeMap::from([(None::<u8>, 1)])), "a map's key is None");
}

#[test]
fn a_write_refuses_what_could_not_be_read_back() {
    refused(start().put_struct("d", &One { x: One { x: 1 } }), "row 'ada', column 'd:x': a struct or a map does not");
    refused(start().put_struct("d", &One { x: vec![1u32] }), "column 'd:x': a list or a tuple of anything but u8");
    refused(start().put_struct("d", &One { x: [Some(1u8)] }), "column 'd:x': a list or a tuple of anything but u8");
    refused(start().put_struct("d", &One { x: State::Moved(1) }), "column 'd:x': a variant with data");
    refused(start().put_struct("d", &One { x: Some(None::<u8>) }), "column 'd:x': Some(None)");
    refused(start().put_struct("d", &Flat { inner: One { x: 1 } }), "Flat to row 'ada', family 'd': #[serde(flatten)]");
    refused(start().put_struct("d", &7), "only a struct with named fields or a map");
}

#[test]
fn a_read_refuses_a_cell_that_is_not_of_the_fields_type() {
    let row = row(&[("d", b"x", b"a\nc")]);
    refused(row.to_struct::<One<i64>>("d"), "row 'ada', column 'd:x': the value has 3 bytes, but i64 takes 8");
    refused(row.to_struct::<One<[u8; 2]>>("d"), "the value has 3 bytes, but the array or tuple takes 2");
    refused(row.to_struct::<One<()>>("d"), "the value has 3 bytes, but () takes 0");
    refused(row.to_struct::<One<char>>("d"), "expected a character");
    refused(row.to_struct::<One<Vec<u32>>>("d"), "column 'd:x': a list or a tuple of anything but u8");
    refused(row.to_struct::<One<One<u8>>>("d"), "column 'd:x': a struct or a map does not fit");
    refused(row.to_struct::<One<State>>("d"), r"column 'd:x': unknown variant `a\x0ac`");
    refused(row.to_struct::<Flat>("d"), "column 'd:x': a cell does not record its type");
    refused(row.to_struct::<String>("d"), "only a struct with named fields or a map");
    let huge = Row::new("ada", [Cell::new("d", "x", 0, "é".repeat(10_000))]);
    refused(huge.to_struct::<One<State>>("d"), "é…");
}
