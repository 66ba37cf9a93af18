//! What HBase's RPC protocol adds to the registry of scanners: numbered calls, and calls after the end.

use super::scanner::RegionScanner;
use crate::exception::{Class, Exception, Result};
use crate::memory::{CallMemory, Charge};
use crate::scanners::{OPEN_SCANNERS, OpenScanner, ScannerRegistry};
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// Some clients ask once more after the end, and must not be told that their scanner was lost.
const ENDED_REMEMBERED: usize = 16_384;

pub struct RpcScanners {
    pub registry: ScannerRegistry<Box<RegionScanner>>,
    ended: Mutex<VecDeque<u64>>,
}

pub fn new_id() -> u64 {
    rand::random_range(1..1 << 62)
}

impl RpcScanners {
    pub fn new(idle_timeout: Duration, memory: &CallMemory) -> Self {
        Self { registry: ScannerRegistry::new(idle_timeout, memory), ended: Mutex::default() }
    }

    pub fn insert(&self, scanner: Box<RegionScanner>, charge: Charge) -> Result<u64> {
        let too_many = || format!("{OPEN_SCANNERS} scanners are open, which is the limit");
        self.registry.insert(scanner, charge, new_id).ok_or_else(|| Exception::new(Class::RegionTooBusy, too_many()))
    }

    /// Counts a call on the scanner. `None` if it has ended.
    pub fn begin_call(&self, id: u64, number: Option<u64>) -> Result<Option<Arc<OpenScanner<Box<RegionScanner>>>>> {
        let Some(open) = self.registry.find(id) else {
            let timeout = self.registry.idle_timeout;
            let text = format!(
                "scanner {id} is unknown here; an idle one is closed after {timeout:?}, or sooner if memory is short"
            );
            let has_ended = self.ended.lock().iter().rev().any(|&ended| ended == id);
            return if has_ended { Ok(None) } else { Err(Exception::new(Class::UnknownScanner, text)) };
        };
        if let Some(number) = number
            && let Err(expected) = open.next_call.compare_exchange(number, number.wrapping_add(1), Relaxed, Relaxed)
        {
            let text = format!("the scanner expected call {expected} and got {number}");
            return Err(Exception::new(Class::OutOfOrderScan, text));
        }
        Ok(Some(open))
    }

    /// Ends a scan that succeeded. One that failed is only removed from the registry, so that a further call fails too.
    pub fn close(&self, id: u64) {
        let mut ended = self.ended.lock();
        if ended.len() == ENDED_REMEMBERED {
            ended.pop_front();
        }
        ended.push_back(id);
        self.registry.remove(id);
    }
}
