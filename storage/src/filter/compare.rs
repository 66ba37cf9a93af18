//! Comparators. Each test reads `stored OP given`.

use super::regex::RegexSearch;
use crate::meter::{Cause, Meter};
use bytes::Bytes;
use num_bigint::BigInt;
use rangebase_proto::comparison::{Comparator, Op};
use rangebase_proto::{BitMask, Comparison, Error, KeyRange, Result, bit_mask, key_after, limits};
use std::cmp::Ordering;

/// The longest decimal, of some 9,800 digits. Comparing longer ones would take more than linear time.
const DECIMAL_BYTES: usize = 4096;
/// The memory for the lazy DFAs of all regular expressions of one request.
pub const DFA_BYTES: usize = 4 << 20;
/// Comparing so many bytes is one step.
pub const BYTES_PER_STEP: usize = 16;

pub struct Test<'a> {
    op: Op,
    given: Given<'a>,
    passing: Option<Vec<KeyRange>>,
}

enum Given<'a> {
    Binary(&'a [u8]),
    /// Compared with as many stored bytes, from this offset.
    Part(&'a [u8], usize),
    Long(i64),
    Decimal(Decimal),
    Null,
    Bits(&'a BitMask),
    /// In lower case.
    Substring(String),
    Regex(Box<RegexSearch>),
}

impl<'a> Test<'a> {
    /// Compiles a comparison, and refuses a missing one. A regular expression's DFA may take `dfa_bytes`.
    pub fn required(comparison: Option<&'a Comparison>, dfa_bytes: usize, meter: &Meter<'_>) -> Result<Self> {
        let comparison = comparison.ok_or_else(|| Error::invalid("a test of a column lacks its comparison"))?;
        let (op, mut passing) = (comparison.op(), None);
        let kind = comparison.comparator.as_ref().ok_or_else(|| Error::invalid("a comparator is of no known kind"))?;
        let given = match kind {
            Comparator::Binary(value) => {
                passing = passing_ranges(op, KeyRange::new(value.clone(), key_after(value)));
                Given::Binary(value)
            }
            Comparator::BinaryPrefix(prefix) => {
                passing = passing_ranges(op, KeyRange::prefix(prefix));
                Given::Part(prefix, 0)
            }
            Comparator::BinaryComponent(part) => Given::Part(&part.value, part.offset as usize),
            Comparator::Long(number) => Given::Long(*number),
            Comparator::BigDecimal(bytes) => {
                limits::check("the decimal", bytes.len(), "bytes", DECIMAL_BYTES)?;
                let decimal =
                    Decimal::decode(bytes).ok_or_else(|| Error::invalid("a decimal takes at least 5 bytes"))?;
                Given::Decimal(decimal)
            }
            Comparator::Null(_) => Given::Null,
            Comparator::Bit(mask) => Given::Bits(mask),
            Comparator::Substring(text) => match pay_for_lower_case(text.as_bytes(), meter) {
                true => Given::Substring(text.to_lowercase()),
                false => return Err(meter.refusal("the filter")),
            },
            Comparator::Regex(regex) => Given::Regex(RegexSearch::new(regex, dfa_bytes, meter)?.into()),
        };
        Ok(Self { op, given, passing })
    }

    /// A value that is not a number of the comparator's kind passes no test. Once the meter has stopped, the answer
    /// means nothing.
    pub fn passes(&self, stored: &[u8], meter: &Meter<'_>) -> bool {
        self.given.compare(stored, meter).is_some_and(|order| match self.op {
            Op::Equal => order.is_eq(),
            Op::NotEqual => order.is_ne(),
            Op::Less => order.is_lt(),
            Op::LessOrEqual => order.is_le(),
            Op::Greater => order.is_gt(),
            Op::GreaterOrEqual => order.is_ge(),
            Op::Never => false,
        })
    }

    /// The ranges that hold all that passes, if the test follows the order of keys.
    pub fn passing(&self) -> Option<&[KeyRange]> {
        self.passing.as_deref()
    }

    pub fn regex_memory(&self) -> Option<usize> {
        if let Given::Regex(regex) = &self.given { Some(regex.memory()) } else { None }
    }
}

fn passing_ranges(op: Op, equal: KeyRange) -> Option<Vec<KeyRange>> {
    let below = (!equal.start.is_empty()).then(|| KeyRange::new(Bytes::new(), equal.start.clone()));
    let (above, equal) = (KeyRange::default().above(&equal), Some(equal));
    let parts = match op {
        Op::Equal => [equal, None],
        Op::NotEqual => [below, above],
        Op::Less => [below, None],
        Op::LessOrEqual => [below, equal],
        Op::Greater => [above, None],
        Op::GreaterOrEqual => [equal, above],
        Op::Never => return None,
    };
    Some(parts.into_iter().flatten().collect())
}

impl Given<'_> {
    fn compare(&self, stored: &[u8], meter: &Meter<'_>) -> Option<Ordering> {
        let pay = |given: &[u8], bytes_per_step: usize| {
            meter.charge((stored.len().min(given.len()) / bytes_per_step) as u64, Cause::Parts).then_some(())
        };
        // In HBase, what such a comparator does not match counts as less.
        let equal_if = |matches| if matches { Ordering::Equal } else { Ordering::Less };
        Some(match self {
            Self::Binary(given) => pay(given, BYTES_PER_STEP).map(|()| stored.cmp(given))?,
            Self::Part(given, offset) => {
                pay(given, BYTES_PER_STEP)?;
                let rest = stored.get(*offset..).unwrap_or_default();
                rest[..rest.len().min(given.len())].cmp(given)
            }
            Self::Long(given) => i64::from_be_bytes(stored.try_into().ok()?).cmp(given),
            Self::Decimal(_) if !meter.charge(stored.len().min(DECIMAL_BYTES) as u64, Cause::Decimal) => return None,
            Self::Decimal(given) => Decimal::decode(stored)?.compare(given, meter)?,
            Self::Null => equal_if(false),
            Self::Bits(mask) => {
                pay(&mask.value, 1)?;
                let combine = |(stored, given): (&u8, &u8)| match mask.op() {
                    bit_mask::Op::And => stored & given,
                    bit_mask::Op::Or => stored | given,
                    bit_mask::Op::Xor => stored ^ given,
                };
                let is_as_long = stored.len() == mask.value.len();
                equal_if(is_as_long && stored.iter().zip(&mask.value).any(|pair| combine(pair) != 0))
            }
            Self::Substring(_) if !pay_for_lower_case(stored, meter) => return None,
            // Each search prepares its needle anew.
            Self::Substring(given) if !meter.charge(2 * given.len() as u64, Cause::Substring) => return None,
            Self::Substring(given) => equal_if(String::from_utf8_lossy(stored).to_lowercase().contains(given)),
            Self::Regex(regex) => equal_if(regex.is_found_in(stored, meter)),
        })
    }
}

/// The price covers a search of the result too. Outside ASCII, each character is looked up in a table.
fn pay_for_lower_case(text: &[u8], meter: &Meter<'_>) -> bool {
    let length = text.len() as u64;
    meter.charge(50 + length, Cause::Substring) && (text.is_ascii() || meter.charge(20 * length, Cause::Substring))
}

/// `unscaled` times ten to the power of minus `scale`.
struct Decimal {
    unscaled: BigInt,
    scale: i64,
}

impl Decimal {
    fn decode(bytes: &[u8]) -> Option<Self> {
        let (scale, unscaled) = bytes.split_first_chunk().filter(|_| (5..=DECIMAL_BYTES).contains(&bytes.len()))?;
        Some(Self { unscaled: BigInt::from_signed_bytes_be(unscaled), scale: i32::from_be_bytes(*scale).into() })
    }

    /// `None` if the meter stops it.
    fn compare(&self, other: &Self, meter: &Meter<'_>) -> Option<Ordering> {
        if self.scale > other.scale {
            return other.compare(self, meter).map(Ordering::reverse);
        }
        // More zeros than the other number has bits cannot change the outcome.
        let zeros = ((other.scale - self.scale) as u64).min(other.unscaled.bits() + 1);
        // In words of 64 bits. Multiplying takes the product of two lengths.
        let (power, own, others) = (zeros / 19 + 1, self.unscaled.bits() / 64, other.unscaled.bits() / 64);
        let steps = 200 + 16 * (own + others) + power * (power / 2 + own + 50);
        let compare = || (&self.unscaled * BigInt::from(10).pow(zeros as u32)).cmp(&other.unscaled);
        meter.charge(steps, Cause::Decimal).then(compare)
    }
}
