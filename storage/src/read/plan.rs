//! A selection, resolved against a table's families.

use crate::Table;
use crate::table::Family;
use rangebase_proto::{Result, Selection, TimeRange};
use std::ops::Range;

/// The families, columns and versions that a read asks for.
pub struct ReadPlan<'a> {
    /// Sorted by name.
    pub families: Vec<FamilyPlan<'a>>,
    pub max_versions: u64,
    /// Which of a row's passing cells in one family are returned, counted from zero.
    pub window: Range<u64>,
}

pub struct FamilyPlan<'a> {
    pub family: &'a Family,
    /// Sorted, or empty for all.
    pub qualifiers: Vec<&'a [u8]>,
    pub timestamps: Range<i64>,
}

impl<'a> ReadPlan<'a> {
    pub fn new(table: &'a Table, selection: Option<&'a Selection>) -> Result<Self> {
        let span = |range: Option<TimeRange>| range.map_or(0..i64::MAX, |range| range.from..range.until);
        let time_range = selection.and_then(|selection| selection.time_range);
        let mut families: Vec<FamilyPlan> = Vec::new();
        for chosen in selection.iter().flat_map(|selection| &selection.families) {
            let qualifiers = chosen.qualifiers.iter().map(|qualifier| &qualifier[..]);
            match families.binary_search_by(|plan| plan.family.name.cmp(&chosen.family)) {
                Err(index) => {
                    let (family, timestamps) = (table.family(&chosen.family)?, span(chosen.time_range.or(time_range)));
                    families.insert(index, FamilyPlan { family, qualifiers: qualifiers.collect(), timestamps });
                }
                // A family that is named twice gets both choices.
                Ok(index) => {
                    let plan = &mut families[index];
                    match plan.qualifiers.is_empty() || chosen.qualifiers.is_empty() {
                        true => plan.qualifiers.clear(),
                        false => plan.qualifiers.extend(qualifiers),
                    }
                    if chosen.time_range.is_some() {
                        plan.timestamps = span(chosen.time_range);
                    }
                }
            }
        }
        for plan in &mut families {
            plan.qualifiers.sort_unstable();
            plan.qualifiers.dedup();
        }
        if families.is_empty() {
            let whole = |family| FamilyPlan { family, qualifiers: Vec::new(), timestamps: span(time_range) };
            families.extend(table.families().iter().map(|family| whole(&**family)));
        }
        let offset = selection.map_or(0, |selection| u64::from(selection.family_offset));
        let end = selection.and_then(|selection| selection.family_limit).map(|limit| offset + u64::from(limit));
        let max_versions = selection.map_or(1, |selection| selection.max_versions.max(1)).into();
        Ok(Self { families, max_versions, window: offset..end.unwrap_or(u64::MAX) })
    }
}
