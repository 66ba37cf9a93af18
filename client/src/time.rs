//! Durations and ranges of time, in the wire's milliseconds.

use rangebase_proto::TimeRange;
use std::ops::{Bound, RangeBounds};
use std::time::Duration;

pub(crate) fn millis(duration: Duration) -> u64 {
    duration.as_millis().min(i64::MAX as u128) as u64
}

pub(crate) fn time_range(timestamps: impl RangeBounds<i64>) -> TimeRange {
    let from = match timestamps.start_bound() {
        Bound::Included(&first) => first,
        Bound::Excluded(&before) => before.saturating_add(1),
        Bound::Unbounded => 0,
    };
    let until = match timestamps.end_bound() {
        Bound::Included(&last) => last.saturating_add(1),
        Bound::Excluded(&after) => after,
        Bound::Unbounded => i64::MAX,
    };
    TimeRange { from, until }
}
