//! A Bloom filter of row keys, built by the servers and tested in the client.

use crate::raw::RawTable;
use crate::{Error, ErrorKind, Result, RowRange, Table};
use bloomfilter::Bloom;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use rangebase_proto::{BuildKeyFilter, KeyRange, TableSchema};
use std::fmt;
use std::sync::Arc;

const PARALLEL_REGIONS: usize = 4;

impl Table {
    /// Has the servers build a [`KeyFilter`] of the rows in `range`. They read each row key once.
    ///
    /// `false_positive_rate` is the share of absent keys that pass. A key costs 1.2 bytes at 0.01, and 1.8 at 0.001.
    ///
    /// ```no_run
    /// # async fn example(pages: rangebase_client::Table, url: &str) -> rangebase_client::Result<()> {
    /// let seen = pages.key_filter(.., 0.01).await?;
    /// let is_new = !seen.may_contain(url) || !pages.exists(url).await?;
    /// # Ok(()) }
    /// ```
    pub async fn key_filter(&self, range: impl Into<RowRange>, false_positive_rate: f64) -> Result<KeyFilter> {
        if !(false_positive_rate > 0.0 && false_positive_rate < 1.0) {
            let message = format!("the false-positive rate is {false_positive_rate}; it must lie between 0 and 1");
            return Err(Error::invalid(message));
        }
        let range = range.into().0;
        let build = |raw: RawTable, ranges| async move {
            let ranges: Vec<KeyRange> = raw.cut_by_region(ranges).await?.concat();
            let builds = stream::iter(ranges).map(|range| fetch(&raw, range, false_positive_rate));
            let parts = builds.buffered(PARALLEL_REGIONS).try_concat().await?;
            Ok(KeyFilter { schema: raw.schema(), parts: parts.into() })
        };
        self.placed(range.as_slice(), build).await
    }
}

async fn fetch(raw: &RawTable, range: KeyRange, false_positive_rate: f64) -> Result<Vec<RegionBloom>> {
    let malformed = |cause| Error::new(ErrorKind::Internal, format!("the server sent a malformed key filter: {cause}"));
    let mut parts = Vec::new();
    let mut rest = Some(range);
    while let Some(range) = rest {
        let part = raw.key_filter_part(BuildKeyFilter { range: Some(range.clone()), false_positive_rate }).await?;
        let covered = part.covered.filter(|covered| covered.contains(&range.start));
        let covered = covered.and_then(|covered| covered.intersect(&range)).ok_or_else(|| malformed("no progress"))?;
        let bloom = (!part.bloom.is_empty()).then(|| Bloom::from_slice(&part.bloom)).transpose().map_err(malformed)?;
        // Copied, or the keys would keep a second copy of the filter alive.
        let covered = KeyRange::new(covered.start.to_vec(), covered.end.to_vec());
        rest = range.above(&covered);
        parts.push(RegionBloom { covered, bloom, keys: part.keys });
    }
    Ok(parts)
}

/// Tells, without a request, that a row did not exist. It is cheap to clone.
///
/// It knows every row that existed from before [`Table::key_filter`] was called until that returned. It never learns
/// of later writes, so guard a write that must be unique with a [`Condition`](crate::Condition).
#[derive(Clone)]
pub struct KeyFilter {
    schema: Arc<TableSchema>,
    /// In the order of their placement keys.
    parts: Arc<[RegionBloom]>,
}

struct RegionBloom {
    covered: KeyRange,
    bloom: Option<Bloom<[u8]>>,
    keys: u64,
}

impl KeyFilter {
    /// False only if the row did not exist. A key outside the filter's range gives true, as nothing is known of it.
    pub fn may_contain(&self, row: impl AsRef<[u8]>) -> bool {
        let row = row.as_ref();
        let place = self.schema.placement_key(&Bytes::copy_from_slice(row));
        let candidate = self.parts.get(self.parts.partition_point(|part| !part.covered.ends_after(&place)));
        let part = candidate.filter(|part| part.covered.contains(&place));
        part.is_none_or(|part| part.bloom.as_ref().is_some_and(|bloom| bloom.check(row)))
    }

    /// How many rows went into it.
    pub fn keys(&self) -> u64 {
        self.parts.iter().map(|part| part.keys).sum()
    }

    /// The memory that its bits take.
    pub fn size_bytes(&self) -> usize {
        self.parts.iter().filter_map(|part| part.bloom.as_ref()).map(|bloom| bloom.as_slice().len()).sum()
    }
}

impl fmt::Debug for KeyFilter {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("KeyFilter").field("keys", &self.keys()).finish_non_exhaustive()
    }
}
