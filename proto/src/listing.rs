//! Joins pages of a table's regions into a list that covers every key once, though regions change between pages.

use crate::{Error, KeyRange, Region, RegionStatus, Result};
use bytes::Bytes;
use std::sync::LazyLock;

/// The most regions in one page.
pub const PAGE_REGIONS: u32 = 1000;

/// The regions of one table that have been listed so far. It does no I/O.
#[derive(Default)]
pub struct Listing {
    /// Neighbours, from the table's start on.
    regions: Vec<RegionStatus>,
}

impl Listing {
    /// The key at which the next page starts, or `None` once the list is whole.
    pub fn next_start(&self) -> Option<Bytes> {
        match self.regions.last() {
            None => Some(Bytes::new()),
            Some(last) => Some(range_of(last).end.clone()).filter(|end| !end.is_empty()),
        }
    }

    /// Adds the page for [`Self::next_start`]. The page replaces the regions that it overlaps, which may move that key
    /// back.
    pub fn add(&mut self, page: Vec<RegionStatus>) -> Result<()> {
        let (Some(wanted), Some(first), Some(last)) = (self.next_start(), page.first(), page.last()) else {
            return Err(Error::unavailable("the master sent an empty page of regions"));
        };
        if range_of(first).start > wanted || !range_of(last).ends_after(&wanted) {
            return Err(Error::unavailable("the master sent a page of regions that lacks the key asked for"));
        }
        // The table's name now belongs to another table.
        if self.regions.last().is_some_and(|known| region(known).table_id != region(first).table_id) {
            self.regions.clear();
        }
        while self.regions.pop_if(|known| range_of(known).end > range_of(first).start).is_some() {}
        if self.next_start().as_ref() == Some(&range_of(first).start) {
            self.regions.extend(page);
        }
        Ok(())
    }

    pub fn into_regions(self) -> Vec<RegionStatus> {
        self.regions
    }
}

fn region(status: &RegionStatus) -> &Region {
    static NONE: LazyLock<Region> = LazyLock::new(Region::default);
    status.route.as_ref().and_then(|route| route.region.as_ref()).unwrap_or(&NONE)
}

pub fn range_of(status: &RegionStatus) -> &KeyRange {
    region(status).range()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Route;

    fn page(table_id: u64, bounds: &[&'static str]) -> Vec<RegionStatus> {
        let status = |pair: &[&'static str]| {
            let region = Region { table_id, range: Some(KeyRange::new(pair[0], pair[1])), ..Region::default() };
            RegionStatus { route: Some(Route { region: Some(region), ..Route::default() }), load: None }
        };
        bounds.windows(2).map(status).collect()
    }

    #[test]
    fn a_change_between_pages_leaves_neither_a_gap_nor_an_overlap() {
        let mut listing = Listing::default();
        listing.add(page(1, &["", "a", "c"])).unwrap();
        listing.add(page(1, &["a", "d"])).unwrap();
        assert_eq!(listing.next_start().unwrap(), "d");

        // That region has split at b, and its right half has absorbed the next.
        listing.add(page(1, &["b", "e"])).unwrap();
        assert_eq!(listing.next_start().unwrap(), "a");
        listing.add(page(1, &["a", "b", "e", ""])).unwrap();
        assert_eq!(listing.next_start(), None);
        assert_eq!(listing.into_regions(), page(1, &["", "a", "b", "e", ""]));
    }

    #[test]
    fn a_page_of_another_table_starts_the_list_anew_and_a_whole_list_ends_it() {
        let mut listing = Listing::default();
        listing.add(page(1, &["", "m"])).unwrap();
        listing.add(page(2, &["m", ""])).unwrap();
        assert_eq!(listing.next_start().unwrap(), "");
        listing.add(page(2, &["", "m"])).unwrap();
        assert!(listing.add(Vec::new()).is_err() && listing.add(page(2, &["n", ""])).is_err());
        listing.add(page(2, &["", "g", "m", ""])).unwrap();
        assert_eq!(listing.into_regions(), page(2, &["", "g", "m", ""]));
    }
}
