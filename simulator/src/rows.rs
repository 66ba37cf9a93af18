//! The table under test. A row is a register, kept in two families to show a torn write, and a counter.

use crate::report;
use bytes::Bytes;
use rangebase_proto::column_check::Test;
use rangebase_proto::comparison::Comparator;
use rangebase_proto::{Cell, ColumnCheck, Comparison, Condition, Edit, Mutation, condition, edit};

pub const TABLE: &str = "rows";
pub const FAMILIES: [&str; 2] = ["a", "b"];
pub const REGISTER: &str = "register";
pub const COUNTER: &str = "counter";

pub fn key(row: usize) -> Bytes {
    format!("{row:02}").into()
}

fn encode(number: i64) -> Bytes {
    Bytes::copy_from_slice(&number.to_be_bytes())
}

fn edit(kind: edit::Kind, family: &'static str, qualifier: &'static str) -> Edit {
    Edit { kind: kind.into(), family: family.into(), qualifier: qualifier.into(), ..Edit::default() }
}

/// Writing 0 deletes the register.
pub fn write(row: usize, value: i64) -> Mutation {
    let edits = FAMILIES.map(|family| match value {
        0 => edit(edit::Kind::DeleteColumn, family, REGISTER),
        _ => Edit { value: encode(value), ..edit(edit::Kind::Put, family, REGISTER) },
    });
    Mutation { row: key(row), edits: edits.into(), condition: None }
}

pub fn swap(row: usize, expected: i64, value: i64) -> Mutation {
    let column = ColumnCheck { family: FAMILIES[0].into(), qualifier: REGISTER.into(), ..ColumnCheck::default() };
    let equals = Comparison { comparator: Some(Comparator::Binary(encode(expected))), ..Comparison::default() };
    let check = match expected {
        0 => ColumnCheck { test: Test::Absent.into(), ..column },
        _ => ColumnCheck { comparison: Some(equals), ..column },
    };
    let condition = Condition { kind: Some(condition::Kind::Column(check)), time_range: None };
    Mutation { condition: Some(condition.into()), ..write(row, value) }
}

/// Adds 1 to the row's counter, and to the column `tally`, which is one caller's own.
pub fn increment(row: usize, tally: Bytes) -> Mutation {
    let counter = Edit { amount: 1, ..edit(edit::Kind::Increment, FAMILIES[0], COUNTER) };
    let edits = vec![Edit { qualifier: tally, ..counter.clone() }, counter];
    Mutation { row: key(row), edits, condition: None }
}

/// 0 for a missing cell.
pub fn number(cells: &[Cell], family: &str, qualifier: &[u8]) -> i64 {
    let cell = cells.iter().find(|cell| cell.family == family && cell.qualifier == qualifier);
    cell.map_or(0, |cell| i64::from_be_bytes(cell.value[..].try_into().expect("a cell holds what was written")))
}

/// The row's register and its counter.
pub fn decode(row: usize, cells: &[Cell]) -> (i64, i64) {
    let number = |family, qualifier: &str| number(cells, family, qualifier.as_bytes());
    let [register, copy] = FAMILIES.map(|family| number(family, REGISTER));
    if register != copy {
        report::fail(format_args!("torn write: the families of row {row} hold {register} and {copy}"));
    }
    (register, number(FAMILIES[0], COUNTER))
}
