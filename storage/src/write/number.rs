//! A condition's comparison of numbers.

use rangebase_proto::comparison::Op;
use rangebase_proto::number_check::Given;
use rangebase_proto::{Code, Error, NumberCheck, Result, text};
use std::cmp::Ordering::{Equal, Greater, Less};

/// Refuses a stored value that is no number of the given type: to fail the test would hide the mistake.
pub fn passes(check: &NumberCheck, stored: Option<&[u8]>) -> Result<bool> {
    let given = check.given.ok_or_else(|| Error::invalid("a test of a number is of no known type"))?;
    let order = match (given, stored) {
        (Given::Counter(given), None) => 0.partial_cmp(&given),
        (_, None) => return Ok(false),
        (Given::Counter(given), Some(stored)) => {
            i64::from_be_bytes(sized(check, stored, "a counter")?).partial_cmp(&given)
        }
        (Given::I64(given), Some(stored)) => i64::from_be_bytes(sized(check, stored, "an i64")?).partial_cmp(&given),
        (Given::I32(given), Some(stored)) => i32::from_be_bytes(sized(check, stored, "an i32")?).partial_cmp(&given),
        (Given::I16(given), Some(stored)) => {
            i32::from(i16::from_be_bytes(sized(check, stored, "an i16")?)).partial_cmp(&given)
        }
        (Given::F64(given), Some(stored)) => f64::from_be_bytes(sized(check, stored, "an f64")?).partial_cmp(&given),
        (Given::F32(given), Some(stored)) => f32::from_be_bytes(sized(check, stored, "an f32")?).partial_cmp(&given),
    };
    Ok(match check.op() {
        Op::Equal => order == Some(Equal),
        Op::NotEqual => order != Some(Equal),
        Op::Less => order == Some(Less),
        Op::LessOrEqual => matches!(order, Some(Less | Equal)),
        Op::Greater => order == Some(Greater),
        Op::GreaterOrEqual => matches!(order, Some(Greater | Equal)),
        Op::Never => false,
    })
}

fn sized<const BYTES: usize>(check: &NumberCheck, stored: &[u8], kind: &str) -> Result<[u8; BYTES]> {
    stored.try_into().map_err(|_| {
        let (family, qualifier, length) = (text::excerpt(&check.family), text::excerpt(&check.qualifier), stored.len());
        let message = format!(
            "the condition compares {family}:{qualifier} as {kind}, which has {BYTES} bytes, but its value has {length}"
        );
        Error::new(Code::NotACounter, message)
    })
}
