//! Cutting ranges where regions meet, so that the parts can be read at once.

use super::RawTable;
use crate::raw::connector::is_rejection;
use bytes::Bytes;
use rangebase_proto::{KeyRange, Result};
use std::time::Duration;

/// Any cut gives the right rows, so absent masters cost only this long, and then the cached routes do.
const ROUTES_TIMEOUT: Duration = Duration::from_secs(2);

impl RawTable {
    /// Groups sorted, disjoint ranges of placement keys by region.
    pub async fn cut_by_region(&self, ranges: Vec<KeyRange>) -> Result<Vec<Vec<KeyRange>>> {
        let (Some(first), Some(last)) = (ranges.first(), ranges.last()) else { return Ok(Vec::new()) };
        let hull = KeyRange::new(first.start.clone(), last.end.clone());
        match self.with_timeout(self.timeout.min(ROUTES_TIMEOUT)).refresh_routes(&hull).await {
            Err(error) if !error.is_retryable() && !is_rejection(&error) => Err(error),
            _ => Ok(cut(ranges, &self.locator.view(|view| view.routes.starts()))),
        }
    }
}

fn cut(ranges: Vec<KeyRange>, starts: &[Bytes]) -> Vec<Vec<KeyRange>> {
    let region_of = |range: &KeyRange| starts.partition_point(|start| *start <= range.start);
    let mut pieces = Vec::new();
    for mut rest in ranges {
        while let Some(border) = starts.get(region_of(&rest)).filter(|border| rest.ends_after(border)) {
            pieces.push(KeyRange::new(std::mem::replace(&mut rest.start, border.clone()), border.clone()));
        }
        pieces.push(rest);
    }
    pieces.chunk_by(|left, right| region_of(left) == region_of(right)).map(<[_]>::to_vec).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_are_cut_at_borders_and_grouped_between_them() {
        let range = KeyRange::new;
        let ranges = vec![range("a", "b"), range("c", "h"), range("k", "m"), range("x", "")];
        let parts = cut(ranges, &["", "g", "m", "t", "y"].map(Bytes::from));
        let expected = [
            vec![range("a", "b"), range("c", "g")],
            vec![range("g", "h"), range("k", "m")],
            vec![range("x", "y")],
            vec![range("y", "")],
        ];
        assert_eq!(parts, expected);
    }
}
