//! Builds one part of a Bloom filter of row keys.

use crate::directory::ReadView;
use bloomfilter::Bloom;
use bytes::Bytes;
use rangebase_proto::{BuildKeyFilter, Error, HASH_BYTES, KeyFilterPart, KeyRange, Result};
use rangebase_storage::{ReadCaller, ReadCounts, ReadTime, StoreSnapshot};
use std::time::{Duration, Instant};

/// A part ends after so many bytes of keys, or so much time.
const PART_BYTES: usize = 8 << 20;
const PART_TIME: Duration = Duration::from_secs(1);
/// A part that is refused more memory ends there, if it has so much.
const LEAST_ROOM: usize = 256 << 10;
/// A key's place in the list, which doubles as it grows, and its bits in the filter and in two copies of that.
const KEY_OVERHEAD_BYTES: usize = 40;
/// A smaller filter strays too far from its rate.
const LEAST_CAPACITY: usize = 64;
const LEAST_RATE: f64 = 1e-12;

pub fn validate(order: &BuildKeyFilter) -> Result<()> {
    let rate = order.false_positive_rate;
    if !(LEAST_RATE..1.0).contains(&rate) {
        return Err(Error::invalid(format!(
            "the false-positive rate is {rate}; it must lie between {LEAST_RATE:e} and 1"
        )));
    }
    Ok(())
}

/// `None` if the caller has left, or has too little room.
pub fn build(
    view: &ReadView,
    snapshot: &StoreSnapshot,
    order: &BuildKeyFilter,
    time: ReadTime<'_>,
    caller: &dyn ReadCaller,
) -> Option<Result<KeyFilterPart>> {
    let asked = order.range.clone().unwrap_or_default();
    let Some(mut covered) = asked.intersect(view.range()) else {
        return Some(Err(Error::invalid("the key filter's range is empty")));
    };
    let mut room = Some(caller.make_room(LEAST_ROOM)).filter(|&room| room >= LEAST_ROOM)?;
    let hash_bytes = if view.table.schema().hash.is_some() { HASH_BYTES } else { 0 };
    let (mut keys, mut ends, mut stopped_at, started) = (Vec::new(), vec![0], None, Instant::now());
    let mut rows_examined = 0;
    let walked = view.table.walk_rows(snapshot, &covered, time, &mut |key, is_live| {
        let needed = 2 * (keys.len() + key.len()) + KEY_OVERHEAD_BYTES * ends.len();
        if needed > room {
            room = caller.make_room(needed);
        }
        let is_full = keys.len() >= PART_BYTES || needed > room || started.elapsed() > PART_TIME;
        if (is_full && key > &covered.start[..]) || !caller.is_waiting() {
            stopped_at = Some(Bytes::copy_from_slice(key));
            return false;
        }
        rows_examined += 1;
        if is_live {
            keys.extend_from_slice(&key[hash_bytes..]);
            ends.push(keys.len());
        }
        true
    });
    caller.note_counts(ReadCounts { rows_examined, rows_returned: ends.len() as u64 - 1, ..ReadCounts::default() });
    if let Some(end) = stopped_at {
        covered = KeyRange { end, ..covered };
    }
    caller.is_waiting().then(|| walked.map_err(Error::from).and_then(|()| part(covered, &keys, &ends, order)))
}

/// `ends` starts with zero, and then tells where each key ends.
fn part(covered: KeyRange, keys: &[u8], ends: &[usize], order: &BuildKeyFilter) -> Result<KeyFilterPart> {
    let count = ends.len() - 1;
    let mut bloom = Bloom::<[u8]>::new_for_fp_rate(count.max(LEAST_CAPACITY), order.false_positive_rate)
        .map_err(Error::unavailable)?;
    ends.windows(2).for_each(|key| bloom.set(&keys[key[0]..key[1]]));
    let bloom = if count == 0 { Bytes::new() } else { bloom.into_bytes().into() };
    Ok(KeyFilterPart { covered: Some(covered), bloom, keys: count as u64 })
}
