//! Exports a region in parts while they are being sent, so that even a full disk can send a region of any size.

use crate::directory::ReadView;
use crate::node::Node;
use rangebase_proto::Result;
use rangebase_storage::{Parts, StoreSnapshot};
use rangebase_system::fault::{Fault, Kind};
use rangebase_system::memory::{ByteBudget, Reservation};
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use tokio::sync::mpsc::UnboundedSender;

const MIB: u64 = 1 << 20;
const PART_BYTES: std::ops::RangeInclusive<u64> = MIB..=64 * MIB;
/// Near the reserve, a part takes this share of the free space.
const FREE_SHARE: u64 = 16;
/// How long a part waits for room, which other transfers may have for the moment.
const SPACE_TIMEOUT: Duration = Duration::from_secs(20);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// A finished file. It is deleted when dropped.
pub struct Part {
    pub path: PathBuf,
    /// The exporter waits for this to close.
    _in_use: mpsc::Sender<()>,
}

impl Drop for Part {
    fn drop(&mut self) {
        // Otherwise it goes with its folder.
        let _ = std::fs::remove_file(&self.path);
    }
}

/// Blocks until the last part is written. The parts are the whole region only if it succeeds. `space` counts the disk
/// space that the parts now being written, by all exports, may take.
pub fn export(
    node: &Node,
    space: &Arc<ByteBudget>,
    view: &ReadView,
    snapshot: &StoreSnapshot,
    folder: &Path,
    out: UnboundedSender<Part>,
) -> Result<()> {
    let mut exporter = Exporter { node, out, space, unsent: Vec::new(), reserved: None };
    view.validate(view.table.export_in_parts(snapshot, view.range(), folder, &mut exporter))
}

struct Exporter<'a> {
    node: &'a Node,
    out: UnboundedSender<Part>,
    unsent: Vec<mpsc::Receiver<()>>,
    space: &'a Arc<ByteBudget>,
    reserved: Option<Reservation>,
}

impl Exporter<'_> {
    /// Sets aside as much of the free space as `size` asks for, if it asks for any.
    fn reserve(&mut self, size: impl Fn(u64) -> Option<u64>) -> Result<Option<u64>, Fault> {
        let (others, free) = (self.space.used(), self.node.disk.measure()?);
        let Some(bytes) = size(free.saturating_sub(others as u64)) else { return Ok(None) };
        // If another export has just set space aside, the size is worked out again.
        self.reserved = self.space.reserve_if(bytes as usize, |now| now <= others);
        if self.reserved.is_some() { Ok(Some(bytes)) } else { self.reserve(size) }
    }
}

impl Parts for Exporter<'_> {
    fn begin(&mut self, first_entry_bytes: u64) -> Result<u64, Fault> {
        // With room to spare it runs ahead of the sending, and so lets go of the store's snapshot early.
        let (most, reserve) = (PART_BYTES.end().max(&first_entry_bytes), self.node.disk.reserve_bytes);
        if let Some(bytes) = self.reserve(|free| (free / 2 > reserve.saturating_add(*most)).then_some(*most))? {
            return Ok(bytes);
        }
        for part in self.unsent.drain(..) {
            while part.recv_timeout(POLL_INTERVAL) == Err(mpsc::RecvTimeoutError::Timeout) && !self.out.is_closed() {}
        }
        let started = Instant::now();
        while started.elapsed() < SPACE_TIMEOUT && !self.out.is_closed() {
            let size = |free: u64| {
                let bytes = (free / FREE_SHARE).clamp(*PART_BYTES.start(), *PART_BYTES.end()).max(first_entry_bytes);
                (bytes <= free / 2).then_some(bytes)
            };
            if let Some(bytes) = self.reserve(size)? {
                return Ok(bytes);
            }
            std::thread::sleep(POLL_INTERVAL);
        }
        Err(Fault::new(Kind::DiskFull, "the disk is too full to export a part of the region"))
    }

    fn end(&mut self, path: PathBuf) -> Result<(), Fault> {
        self.reserved = None;
        let (_in_use, unsent) = mpsc::channel();
        self.unsent.push(unsent);
        self.out.send(Part { path, _in_use }).map_err(|_| Fault::new(Kind::Other, "the snapshot transfer has ended"))
    }
}
