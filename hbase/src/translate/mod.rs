//! HBase's requests in Rangebase's terms. Nothing here does I/O.

pub mod filter;
pub mod read;
mod regex;
pub mod spark;
pub mod weight;
pub mod write;

use crate::exception::{Class, Exception, Result};
use crate::wire;
use rangebase_proto::{TimeRange, limits};

/// `None` for all time, which the Java client spells out.
fn time_range(range: Option<wire::TimeRange>) -> Option<TimeRange> {
    range.map(|wire::TimeRange { from, until }| TimeRange { from, until }).filter(|range| *range != ALL_TIME)
}

const ALL_TIME: TimeRange = TimeRange { from: 0, until: i64::MAX };

/// Refuses a long row key in HBase's words, which programs match.
fn check_row_length(row: &[u8]) -> Result<()> {
    if row.len() <= limits::ROW_KEY_BYTES {
        return Ok(());
    }
    Err(Exception::new(Class::RowKeyTooLong, format!("Row length {} is > {}", row.len(), limits::ROW_KEY_BYTES)))
}

/// Refuses the attributes on which HBase itself acts and we do not. Others are for coprocessors, and change nothing.
fn check_attribute(attribute: &wire::Pair) -> Result<()> {
    match &attribute.name[..] {
        b"VISIBILITY" => Err(Exception::not_offered("cell visibility")),
        b"acl" => Err(Exception::not_offered("cell ACLs")),
        b"_raw_" if is_true(attribute) => Err(Exception::not_offered("raw scans: deleted cells are not kept")),
        _ => Ok(()),
    }
}

fn is_true(attribute: &wire::Pair) -> bool {
    attribute.value.iter().any(|&byte| byte != 0)
}
