//! Which big-endian bit patterns a comparison of signed numbers passes, so that comparing bytes can test it.

use rangebase_proto::comparison::Op;
use std::ops::RangeInclusive;

#[derive(Clone, Copy)]
pub struct NumberFormat {
    pub bytes: usize,
    /// Its bits, if the numbers have a floating point.
    infinity: Option<i128>,
}

pub const SHORT: NumberFormat = NumberFormat { bytes: 2, infinity: None };
pub const INT: NumberFormat = NumberFormat { bytes: 4, infinity: None };
pub const LONG: NumberFormat = NumberFormat { bytes: 8, infinity: None };
pub const FLOAT: NumberFormat = NumberFormat { bytes: 4, infinity: Some(f32::INFINITY.to_bits() as i128) };
pub const DOUBLE: NumberFormat = NumberFormat { bytes: 8, infinity: Some(f64::INFINITY.to_bits() as i128) };

impl NumberFormat {
    fn sign(self) -> i128 {
        1 << (8 * self.bytes - 1)
    }

    pub fn all_ones(self) -> i128 {
        2 * self.sign() - 1
    }

    /// The number's place in Java's order, where -0 comes just before 0, and every NaN just after infinity.
    fn rank(self, number: &[u8]) -> i128 {
        let bits = number.iter().fold(0, |bits, &byte| (bits << 8) | i128::from(byte));
        let (negative, magnitude) = (bits >= self.sign(), bits % self.sign());
        match self.infinity {
            Some(infinity) if magnitude > infinity => infinity + 1,
            Some(_) if negative => -1 - magnitude,
            None if negative => magnitude - self.sign(),
            _ => bits,
        }
    }

    /// The patterns for which `stored OP given` holds, as at most two ranges. `given` has the format's length.
    pub fn passing(self, op: Op, given: &[u8]) -> Vec<RangeInclusive<i128>> {
        let (sign, rank) = (self.sign(), self.rank(given));
        let (least, most) = self.infinity.map_or((-sign, sign - 1), |infinity| (-1 - infinity, infinity + 1));
        // To Spark the two zeros are equal.
        let is_zero = self.infinity.is_some() && matches!(rank, -1 | 0);
        let (first_equal, last_equal) = if is_zero { (-1, 0) } else { (rank, rank) };
        let (low, high) = match op {
            Op::Less => (least, rank - 1),
            Op::LessOrEqual => (least, last_equal),
            Op::Greater => (rank + 1, most),
            Op::GreaterOrEqual => (first_equal, most),
            _ => (first_equal, last_equal),
        };
        let (positive, negative) = ((low.max(0), high), (low, high.min(-1)));
        let pieces = match self.infinity {
            None => vec![positive, (2 * sign + negative.0, 2 * sign + negative.1)],
            Some(infinity) => {
                let last_nan = if (low..=high).contains(&most) { sign - 1 } else { infinity };
                vec![
                    (positive.0, positive.1.min(infinity)),
                    (infinity + 1, last_nan),
                    (sign - 1 - negative.1, sign - 1 - negative.0),
                    (sign + infinity + 1, sign + last_nan),
                ]
            }
        };
        let mut ranges: Vec<RangeInclusive<i128>> = Vec::new();
        for (first, last) in pieces.into_iter().filter(|(first, last)| first <= last) {
            let adjoining = ranges.pop_if(|before| before.end() + 1 == first);
            ranges.push(adjoining.map_or(first, |before| *before.start())..=last);
        }
        ranges
    }
}
