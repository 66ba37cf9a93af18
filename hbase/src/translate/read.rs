//! Gets and scans.

use super::{check_attribute, check_row_length, filter, time_range};
use crate::exception::{Class, Exception, Result};
use crate::wire;
use rangebase_proto::{FamilySelection, Get, KeyRange, Selection, TimeRange};
use std::mem::take;

/// HBase puts no bound on a timeline read's staleness; Rangebase needs one.
pub const TIMELINE_STALENESS_MS: u64 = 60 * 60 * 1000;

/// A time range for one family says nothing of which families to read. Rangebase takes it with the family's name,
/// so a read of all families must then list them.
pub fn must_list_families(columns: &[wire::Columns], ranges: &[wire::FamilyTimeRange]) -> bool {
    columns.is_empty() && !ranges.is_empty()
}

pub fn get(get: wire::Get) -> Result<Get> {
    check_row_length(&get.row)?;
    get.attributes.iter().try_for_each(check_attribute)?;
    if get.closest_row_before {
        // By this class asynchbase learns that it must find regions in the way of HBase 2.
        let text = "Rangebase, like HBase 2, does not offer closest_row_before: use a reversed scan";
        return Err(Exception::new(Class::UnknownProtocol, text));
    }
    let selection = Selection {
        families: families(get.columns, &get.family_time_ranges),
        time_range: time_range(get.time_range),
        max_versions: get.max_versions,
        filter: get.filter.map(filter::filter).transpose()?.map(Box::new),
        family_offset: get.family_offset,
        family_limit: get.family_limit,
    };
    Ok(Get {
        row: get.row,
        selection: Some(selection),
        existence_only: get.existence_only,
        max_staleness_ms: get.timeline.then_some(TIMELINE_STALENESS_MS),
        ..Get::default()
    })
}

/// Takes from `scan` what it selects in each row.
pub fn scan_selection(scan: &mut wire::Scan) -> Result<Selection> {
    scan.attributes.iter().try_for_each(check_attribute)?;
    Ok(Selection {
        families: families(take(&mut scan.columns), &scan.family_time_ranges),
        time_range: time_range(scan.time_range),
        max_versions: scan.max_versions,
        filter: scan.filter.take().map(filter::filter).transpose()?.map(Box::new),
        family_offset: scan.family_offset,
        family_limit: scan.family_limit,
    })
}

/// The scan's bounds from low to high, whichever way it runs.
pub fn scan_bounds(scan: &wire::Scan) -> wire::Bounds {
    // Clients older than the flag ask for one row by giving it twice.
    let include_stop = scan.include_stop.unwrap_or(scan.start == scan.stop);
    let (start, stop) = ((scan.start.clone(), scan.include_start), (scan.stop.clone(), include_stop));
    let ((low, low_inclusive), (high, high_inclusive)) = if scan.reversed { (stop, start) } else { (start, stop) };
    wire::Bounds { low, low_inclusive, high, high_inclusive }
}

/// The keys that the scan covers in `region`, if any.
pub fn scan_range(scan: &wire::Scan, region: &KeyRange) -> Option<KeyRange> {
    filter::row_range(scan_bounds(scan)).intersect(region)
}

/// Whether the scan has keys left where it leaves `region`.
pub fn goes_past(scan: &wire::Scan, region: &KeyRange) -> bool {
    let wanted = filter::row_range(scan_bounds(scan));
    if scan.reversed { wanted.start < region.start } else { !region.end.is_empty() && wanted.ends_after(&region.end) }
}

fn families(columns: Vec<wire::Columns>, ranges: &[wire::FamilyTimeRange]) -> Vec<FamilySelection> {
    if columns.is_empty() {
        return Vec::new();
    }
    let ranges: std::collections::BTreeMap<_, _> = ranges.iter().map(|own| (&own.family, own.range)).collect();
    let family = |wire::Columns { family, qualifiers }| {
        let time_range = ranges.get(&family).map(|range| TimeRange { from: range.from, until: range.until });
        FamilySelection { family, qualifiers, time_range }
    };
    columns.into_iter().map(family).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bounds_follow_the_direction_and_stay_inside_the_region() {
        let range = |start: &'static str, stop: &'static str, reversed, include_stop| {
            let scan =
                wire::Scan { start: start.into(), stop: stop.into(), reversed, include_stop, ..Default::default() };
            scan_range(&scan, &KeyRange::new("b", "y"))
        };
        assert_eq!(range("", "", true, None), Some(KeyRange::new("b", "y")));
        assert_eq!(range("m", "c", true, None), Some(KeyRange::new("c\0", "m\0")));
        assert_eq!(range("m", "m", false, None), Some(KeyRange::new("m", "m\0")));
        assert_eq!(range("m", "m", false, Some(false)), None);
        assert_eq!(range("m", "c", false, None), None);
    }
}
