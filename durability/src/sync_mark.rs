//! The file `SYNCED`: how much of the MANIFEST and of each WAL is known to be on the disk.
//!
//! It has two slots of one block each, which are overwritten in turn, so that a torn write spoils only one. A slot is a
//! CRC32C of its rest, the length of a [`SyncMark`] in four bytes, and that mark. Both numbers are little-endian.

use crate::error::{damaged, reading};
use prost::Message;
use rangebase_system::fault::{Fault, Result};
use rangebase_system::files::write_durably;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

const NAME: &str = "SYNCED";
const SLOT_BYTES: usize = 4096;
/// The most WALs whose lengths fit into a slot.
pub const MAX_WALS: usize = 160;

/// The synced lengths at one moment.
#[derive(Clone, PartialEq, Message)]
pub struct SyncMark {
    /// Rises with each write.
    #[prost(uint64, tag = "1")]
    pub serial: u64,
    #[prost(uint64, tag = "2")]
    pub manifest_number: u64,
    #[prost(uint64, tag = "3")]
    pub manifest_length: u64,
    /// By the WAL's number.
    #[prost(btree_map = "uint64, uint64", tag = "4")]
    pub wal_lengths: BTreeMap<u64, u64>,
}

impl SyncMark {
    fn encode_slot(&self) -> Vec<u8> {
        let mut rest = (self.encoded_len() as u32).to_le_bytes().to_vec();
        rest.extend(self.encode_to_vec());
        let slot = [&crc32c::crc32c(&rest).to_le_bytes()[..], &rest].concat();
        assert!(slot.len() <= SLOT_BYTES, "a mark names at most MAX_WALS files");
        slot
    }

    fn decode_slot(slot: &[u8]) -> Option<Self> {
        let (crc, rest) = slot.split_first_chunk()?;
        let rest = rest.get(..4 + u32::from_le_bytes(*rest.first_chunk()?) as usize)?;
        (crc32c::crc32c(rest) == u32::from_le_bytes(*crc)).then(|| Self::decode(&rest[4..]).ok())?
    }

    /// The later of the whole slots. `None` if the folder has no such file.
    pub fn read(dir: &Path) -> Result<Option<Self>> {
        let path = dir.join(NAME);
        let file = match File::open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            opened => opened.map_err(|error| reading(&path, error))?,
        };
        let slots = [0, SLOT_BYTES as u64].into_iter().filter_map(|offset| {
            let mut slot = [0; SLOT_BYTES];
            file.read_exact_at(&mut slot, offset).ok().and_then(|()| Self::decode_slot(&slot))
        });
        slots.max_by_key(|mark| mark.serial).map(Some).ok_or_else(|| damaged(&path, "both its checksums are wrong"))
    }

    pub fn remove(dir: &Path) -> Result<()> {
        match fs::remove_file(dir.join(NAME)) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(Fault::of_file(&dir.join(NAME), error)),
            _ => Ok(()),
        }
    }
}

/// The file `SYNCED`, open for writing.
pub struct SyncMarkFile {
    path: PathBuf,
    file: File,
}

impl SyncMarkFile {
    /// Creates the file, in place of any earlier one, atomically.
    pub fn create(dir: &Path, mark: &SyncMark) -> Result<Self> {
        let (path, mut slot) = (dir.join(NAME), mark.encode_slot());
        slot.resize(SLOT_BYTES, 0);
        write_durably(&path, &slot.repeat(2))?;
        let file = File::options().write(true).open(&path).map_err(|error| Fault::of_file(&path, error))?;
        Ok(Self { path, file })
    }

    /// Durably overwrites the older slot. The file keeps its length, so the sync need not wait for the file system's
    /// journal.
    pub fn write(&self, mark: &SyncMark) -> Result<()> {
        let written = self.file.write_all_at(&mark.encode_slot(), mark.serial % 2 * SLOT_BYTES as u64);
        written.and_then(|()| self.file.sync_data()).map_err(|error| Fault::of_file(&self.path, error))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_format_is_pinned_and_the_largest_mark_fits() {
        let mark = SyncMark { serial: 1, manifest_number: 2, manifest_length: 3, wal_lengths: [(4, 5)].into() };
        assert_eq!(&mark.encode_slot()[4..], b"\x0c\0\0\0\x08\x01\x10\x02\x18\x03\x22\x04\x08\x04\x10\x05");
        let wal_lengths = (0..MAX_WALS as u64).map(|number| (u64::MAX - number, u64::MAX)).collect();
        let largest = SyncMark { serial: u64::MAX, manifest_number: u64::MAX, manifest_length: u64::MAX, wal_lengths };
        assert_eq!(SyncMark::decode_slot(&largest.encode_slot()), Some(largest));
    }
}
