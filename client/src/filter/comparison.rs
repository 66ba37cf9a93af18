//! Tests of stored bytes.

use super::named::DOTALL;
use crate::IntoBytes;
use rangebase_proto::comparison::{Comparator as Kind, Op};
use rangebase_proto::{self as wire, BinaryComponent, BitMask, Empty, Regex, bit_mask};

/// A test of a stored key, name or value. It reads `stored OP given`.
///
/// ```
/// use rangebase_client::{Comparator, Comparison};
///
/// let is_open = Comparison::equal("open");
/// let in_debt = Comparison::less(Comparator::counter(0));
/// let no_image = Comparison::not_equal(Comparator::regex(r"(?i)\.(png|jpe?g)$"));
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Comparison(pub(crate) wire::Comparison);

impl Comparison {
    /// `stored = given`. For a pattern or a mask, it means that it matches.
    pub fn equal(given: impl Into<Comparator>) -> Self {
        Self::new(Op::Equal, given.into())
    }

    /// `stored != given`.
    pub fn not_equal(given: impl Into<Comparator>) -> Self {
        Self::new(Op::NotEqual, given.into())
    }

    /// `stored < given`.
    pub fn less(given: impl Into<Comparator>) -> Self {
        Self::new(Op::Less, given.into())
    }

    /// `stored <= given`.
    pub fn less_or_equal(given: impl Into<Comparator>) -> Self {
        Self::new(Op::LessOrEqual, given.into())
    }

    /// `stored > given`.
    pub fn greater(given: impl Into<Comparator>) -> Self {
        Self::new(Op::Greater, given.into())
    }

    /// `stored >= given`.
    pub fn greater_or_equal(given: impl Into<Comparator>) -> Self {
        Self::new(Op::GreaterOrEqual, given.into())
    }

    fn new(op: Op, given: Comparator) -> Self {
        Self(wire::Comparison { op: op.into(), comparator: Some(given.0) })
    }
}

/// The given side of a [`Comparison`]. Text or bytes convert into one that compares as unsigned bytes.
#[derive(Clone, Debug, PartialEq)]
pub struct Comparator(Kind);

impl<T: IntoBytes> From<T> for Comparator {
    fn from(bytes: T) -> Self {
        Self(Kind::Binary(bytes.into_bytes()))
    }
}

impl Comparator {
    /// Compares only as many stored bytes as `prefix` has.
    pub fn prefix(prefix: impl IntoBytes) -> Self {
        Self(Kind::BinaryPrefix(prefix.into_bytes()))
    }

    /// Compares the stored bytes from `offset` on, as many as `bytes` has.
    pub fn component(offset: u32, bytes: impl IntoBytes) -> Self {
        Self(Kind::BinaryComponent(BinaryComponent { value: bytes.into_bytes(), offset }))
    }

    /// Compares signed numbers that are stored as 8 bytes, big-endian.
    pub fn counter(number: i64) -> Self {
        Self(Kind::Long(number))
    }

    /// Compares with `unscaled / 10^scale` numbers that are stored as HBase stores a `BigDecimal`.
    pub fn decimal(unscaled: i128, scale: i32) -> Self {
        Self(Kind::BigDecimal([&scale.to_be_bytes()[..], &unscaled.to_be_bytes()].concat().into()))
    }

    /// HBase's `NullComparator`.
    pub fn null() -> Self {
        Self(Kind::Null(Empty {}))
    }

    /// Matches bytes of the mask's length if `stored & mask` is not zero.
    pub fn bit_and(mask: impl IntoBytes) -> Self {
        Self::bits(bit_mask::Op::And, mask)
    }

    /// Matches bytes of the mask's length if `stored | mask` is not zero.
    pub fn bit_or(mask: impl IntoBytes) -> Self {
        Self::bits(bit_mask::Op::Or, mask)
    }

    /// Matches bytes of the mask's length if `stored ^ mask` is not zero.
    pub fn bit_xor(mask: impl IntoBytes) -> Self {
        Self::bits(bit_mask::Op::Xor, mask)
    }

    /// Matches text that holds `text`, in any case.
    pub fn substring(text: impl Into<String>) -> Self {
        Self(Kind::Substring(text.into()))
    }

    /// Matches UTF-8 text in which `pattern` is found. The syntax is Java's, and `.` also matches a line break.
    ///
    /// A pattern that starts like `(?charset=GBK)` reads what is stored in that charset.
    pub fn regex(pattern: impl Into<String>) -> Self {
        Self(Kind::Regex(Regex { pattern: pattern.into(), flags: DOTALL, latin1: false }))
    }

    /// Like [`regex`](Self::regex), but each byte of the pattern and of what is stored is one character.
    pub fn byte_regex(pattern: impl AsRef<[u8]>) -> Self {
        let pattern = pattern.as_ref().iter().copied().map(char::from).collect();
        Self(Kind::Regex(Regex { pattern, flags: DOTALL, latin1: true }))
    }

    fn bits(op: bit_mask::Op, mask: impl IntoBytes) -> Self {
        Self(Kind::Bit(BitMask { value: mask.into_bytes(), op: op.into() }))
    }
}
