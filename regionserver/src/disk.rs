//! Free disk space. Writes stop while less than the reserve is free, so that deletes and compactions have room.
//!
//! Another program may take the reserve too. A ballast file is then given up, so that the server can still start.

use crate::folder::FolderLayout;
use nix::sys::statvfs::statvfs;
use parking_lot::RwLock;
use rangebase_proto::{Code, Error, Region, Result};
use rangebase_system::Fault;
use rangebase_system::memory::{ByteBudget, Reservation};
use std::fs::{self, File};
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const MOST_BALLAST_BYTES: u64 = 256 << 20;
/// What writes may take in a fraction of a second, with their copies in both logs.
const BURST_BYTES: u64 = 256 << 20;

/// Any thread may use it. Only `look`, `measure` and `take_room_to_copy` block; the rest go by the last look.
pub struct Disk {
    pub layout: FolderLayout,
    pub reserve_bytes: u64,
    free_bytes: AtomicU64,
    full_peers: RwLock<Vec<u64>>,
    /// The free space that installs under way are counting on.
    copying: Arc<ByteBudget>,
}

impl Disk {
    pub fn new(layout: FolderLayout, reserve_bytes: u64) -> Result<Self> {
        let (full_peers, copying) = Default::default();
        let disk = Self { layout, reserve_bytes, free_bytes: 0.into(), full_peers, copying };
        disk.look()?;
        Ok(disk)
    }

    /// Measures the free space, and lays down or gives up the ballast.
    pub fn look(&self) -> Result<(), Fault> {
        let (path, ballast_bytes) = (self.layout.ballast(), MOST_BALLAST_BYTES.min(self.reserve_bytes / 2));
        let free = self.measure()?;
        let adjusted = match path.exists() {
            true if free < ballast_bytes => fs::remove_file(&path),
            false if ballast_bytes > 0 && free > 2 * self.reserve_bytes => allocate(&path, ballast_bytes),
            _ => Ok(()),
        };
        let was_full = self.is_full() && self.free_bytes() > 0;
        self.free_bytes.store(self.measure()?, Relaxed);
        if let Some(refusal) = self.refusal().filter(|_| !was_full) {
            tracing::warn!("{refusal}");
        }
        adjusted.map_err(|error| Fault::of_file(&path, error))
    }

    /// The free bytes at this moment.
    pub fn measure(&self) -> Result<u64, Fault> {
        let disk = statvfs(&self.layout.0).map_err(|error| Fault::of_file(&self.layout.0, error.into()))?;
        #[allow(clippy::useless_conversion, reason = "narrower on other systems")]
        Ok((u64::from(disk.blocks_available()) * u64::from(disk.fragment_size())).max(1))
    }

    pub fn free_bytes(&self) -> u64 {
        self.free_bytes.load(Relaxed)
    }

    pub fn is_full(&self) -> bool {
        self.free_bytes() < self.reserve_bytes
    }

    /// It takes writes, and a burst of them could use all that is free.
    pub fn may_run_out_soon(&self) -> bool {
        !self.is_full() && self.free_bytes() < BURST_BYTES
    }

    /// Neither writes nor compactions could reach the reserve within seconds.
    pub fn has_ample_room(&self) -> bool {
        self.free_bytes() > self.reserve_bytes.saturating_add(8 * BURST_BYTES)
    }

    /// Fails unless a copy of so many bytes fits beside those under way. They may take half of the reserve, since
    /// their originals go afterwards.
    pub fn take_room_to_copy(&self, bytes: u64) -> Result<Reservation> {
        // A copy that ends during the measurement may be missing from it, so it still counts.
        let (before, free) = (self.copying.used(), self.measure()?);
        let fits = |copying| free.saturating_sub(before.max(copying) as u64 + self.reserve_bytes / 2) >= bytes;
        self.copying.reserve_if(bytes as usize, fits).ok_or_else(|| {
            let free = free.saturating_sub(self.copying.used() as u64);
            let message = format!("the disk is too full to install {} MiB: {} MiB are free", bytes >> 20, free >> 20);
            Error::new(Code::DiskFull, message)
        })
    }

    pub fn note_full_peers(&self, servers: Vec<u64>) {
        *self.full_peers.write() = servers;
    }

    /// A follower must store whatever its leader accepts, so its reserve is the leader's to keep.
    pub fn refusal_for(&self, region: &Region) -> Option<Error> {
        self.refusal().or_else(|| {
            let full_peers = self.full_peers.read();
            region.voters().any(|voter| full_peers.contains(&voter.server_id)).then(|| {
                let message = format!(
                    "the disk of a replica of region {} is full (see `rangebase status`); reads and deletes still work",
                    region.id
                );
                Error::new(Code::DiskFull, message)
            })
        })
    }

    pub fn refusal(&self) -> Option<Error> {
        self.is_full().then(|| {
            let (free, reserve) = (self.free_bytes() >> 20, self.reserve_bytes >> 20);
            let message = format!(
                "the disk is full: {free} MiB are free and disk_reserve_bytes is {reserve} MiB; reads and deletes still work"
            );
            Error::new(Code::DiskFull, message)
        })
    }
}

#[cfg(target_os = "linux")]
fn allocate(path: &std::path::Path, bytes: u64) -> io::Result<()> {
    let file = File::create(path)?;
    nix::fcntl::posix_fallocate(&file, 0, bytes as _)?;
    // A power cut could otherwise leave an empty file, which would pass for the ballast.
    file.sync_all()
}

#[cfg(not(target_os = "linux"))]
fn allocate(path: &std::path::Path, bytes: u64) -> io::Result<()> {
    io::copy(&mut io::Read::take(io::repeat(0), bytes), &mut File::create(path)?).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_copies_cannot_count_on_the_same_room() {
        let folder = tempfile::tempdir().unwrap();
        let disk = Disk::new(FolderLayout(folder.path().to_owned()), 0).unwrap();
        let bytes = disk.measure().unwrap() / 3 * 2;
        let first = disk.take_room_to_copy(bytes).unwrap();
        assert_eq!(disk.take_room_to_copy(bytes).err().map(|error| error.code()), Some(Code::DiskFull));
        drop(first);
        assert!(disk.take_room_to_copy(bytes).is_ok());
    }
}
