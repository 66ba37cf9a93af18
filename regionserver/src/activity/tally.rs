//! What a scan has cost so far. It travels in the cursor, so it follows the scan from server to server.
//!
//! It is one more protobuf field at the front of the cursor's opaque state. Every client echoes that state, and storage
//! skips the field, as release 42b44ae does. A caller can forge it, so only the slow log and `top` believe it.

use bytes::BytesMut;
use prost::Message;
use prost::encoding::message;
use rangebase_proto::fields::{Value, take_field};
use rangebase_proto::{ReadWork, Scan, ScanCursor};
use std::cell::RefCell;
use std::time::Duration;

const FIELD: u32 = 15;
/// No tally is longer, so a longer field is not worth decoding.
const MOST_BYTES: usize = 256;
/// A thread cuts the states of many cursors from one allocation of this size.
const SLAB_BYTES: usize = 4096;

#[derive(Clone, Copy, PartialEq, Message)]
pub struct Tally {
    #[prost(message, required, tag = "1")]
    pub work: ReadWork,
    /// That of the latest page.
    #[prost(uint64, tag = "2")]
    pub region_id: u64,
    /// How many pages had all the rows that they were asked for.
    #[prost(uint32, tag = "3")]
    pub full_pages: u32,
    /// The scan began where a region does.
    #[prost(bool, tag = "4")]
    pub began_at_edge: bool,
    /// These two are 0 until a server follows the scan.
    #[prost(fixed64, tag = "5")]
    pub scan_id: u64,
    #[prost(int64, tag = "6")]
    pub started_ms: i64,
    /// The server that has the scan among its open ones, or 0.
    #[prost(uint64, tag = "7")]
    pub holder: u64,
}

impl Tally {
    /// Empty for a first page, and after a page from a server that keeps none.
    pub fn of(scan: &Scan) -> Self {
        match scan.cursor.as_ref().and_then(|cursor| take_field(&mut &cursor.state[..])) {
            Some((field, Value::Delimited(tally))) if field == u64::from(FIELD) && tally.len() <= MOST_BYTES => {
                Self::decode(tally).unwrap_or_default()
            }
            _ => Self::default(),
        }
    }

    pub fn put_into(&self, cursor: &mut ScanCursor) {
        thread_local!(static SLAB: RefCell<BytesMut> = RefCell::default());
        cursor.state = SLAB.with_borrow_mut(|slab| {
            let needed = MOST_BYTES + cursor.state.len();
            if slab.capacity() < needed {
                *slab = BytesMut::with_capacity(needed.max(SLAB_BYTES));
            }
            message::encode(FIELD, self, slab);
            slab.extend_from_slice(&cursor.state);
            slab.split().freeze()
        });
    }

    /// Adds later work, which ended in this region.
    pub fn add(&mut self, more: &ReadWork, region_id: u64) {
        let is_same_region = region_id == self.region_id;
        let work = &mut self.work;
        for (sum, more) in [
            (&mut work.pages, more.pages),
            (&mut work.regions, more.regions.saturating_sub(is_same_region.into())),
            (&mut work.rows_examined, more.rows_examined),
            (&mut work.cells_examined, more.cells_examined),
            (&mut work.rows_returned, more.rows_returned),
            (&mut work.cells_returned, more.cells_returned),
            (&mut work.wait_us, more.wait_us),
            (&mut work.work_us, more.work_us),
        ] {
            *sum = sum.saturating_add(more);
        }
        if region_id != 0 {
            self.region_id = region_id;
        }
    }

    /// Whether the scan looks cut from a longer one, at the edge of its one region.
    pub fn is_part(&self, has_ended_at_edge: bool) -> bool {
        self.work.regions <= 1 && (self.began_at_edge || has_ended_at_edge)
    }

    /// Since the scan began, with its reader's pauses. Servers' clocks may differ, so it is at least [`Self::time`].
    pub fn age_us(&self, now_ms: i64) -> u64 {
        let by_clock = if self.started_ms == 0 { 0 } else { now_ms.saturating_sub(self.started_ms).max(0) as u64 };
        by_clock.saturating_mul(1000).max(self.time().as_micros() as u64)
    }

    /// In servers. The time between pages is the reader's.
    pub fn time(&self) -> Duration {
        Duration::from_micros(self.work.wait_us.saturating_add(self.work.work_us))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scan_at(cursor: ScanCursor) -> Scan {
        Scan { cursor: Some(cursor), ..Scan::default() }
    }

    #[test]
    fn a_tally_comes_back_and_a_forged_one_does_not_overflow() {
        let (mut tally, mut cursor) = (Tally::default(), ScanCursor { state: "\x0a\0".into(), ..Default::default() });
        assert_eq!(Tally::of(&scan_at(cursor.clone())), tally);
        let page = ReadWork { pages: 1, regions: 1, wait_us: u64::MAX, work_us: u64::MAX, ..ReadWork::default() };
        [7, 7, 8].into_iter().for_each(|region_id| tally.add(&page, region_id));
        assert_eq!((tally.work.pages, tally.work.regions, tally.time().as_micros()), (3, 2, u64::MAX.into()));
        tally.put_into(&mut cursor);
        assert!(cursor.state.ends_with(b"\x0a\0"));
        assert_eq!(Tally::of(&scan_at(cursor)), tally);
    }
}
