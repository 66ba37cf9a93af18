//! A family's files, and which blob files to empty next.
//!
//! RocksDB empties blob files oldest first, by moving their live values while it compacts the SSTables that point to
//! them. Only the property `rocksdb.sstables` tells a C caller what each blob file holds, so that text is parsed here.

use crate::engine::ColumnFamily;
use crate::error;
use rangebase_system::fault::{Fault, Kind, Result};

/// A family's SSTables and blob files at one moment.
#[derive(Default)]
pub struct FileListing {
    sstables: Vec<ListedSst>,
    /// Oldest first.
    blobs: Vec<BlobFile>,
}

pub struct ListedSst {
    pub number: u64,
    level: usize,
    bytes: u64,
    /// Its first and its last key.
    pub low: Vec<u8>,
    pub high: Vec<u8>,
    oldest_blob_file: Option<u64>,
}

struct BlobFile {
    number: u64,
    bytes: u64,
    garbage: u64,
}

impl FileListing {
    pub fn of(family: &ColumnFamily) -> Result<Self> {
        let listing = family.db().property_value_cf(family.handle(), "rocksdb.sstables").map_err(error::engine)?;
        let unreadable = || Fault::new(Kind::Other, "RocksDB lists its files in an unknown form");
        listing.as_deref().and_then(Self::parse).ok_or_else(unreadable)
    }

    fn parse(listing: &str) -> Option<Self> {
        let (mut files, mut level) = (Self::default(), 0);
        for line in listing.lines() {
            if line.starts_with("--- level") {
                level = number_after(line, "level ")? as usize;
            } else if line.starts_with("blob_file_number") {
                files.blobs.push(BlobFile {
                    number: number_after(line, "blob_file_number: ")?,
                    bytes: number_after(line, "total_blob_bytes: ")?,
                    garbage: number_after(line, "garbage_blob_bytes: ")?,
                });
            } else if !line.starts_with("--- blob files") {
                let mut keys = line.split('\'').skip(1).step_by(2).map(from_hex);
                files.sstables.push(ListedSst {
                    number: number_after(line, " ")?,
                    level,
                    bytes: number_after(line, ":")?,
                    low: keys.next()??,
                    high: keys.next()??,
                    oldest_blob_file: number_after(line, "blob_file:"),
                });
            }
        }
        Some(files)
    }

    pub fn newest_blob_file(&self) -> Option<u64> {
        self.blobs.last().map(|file| file.number)
    }

    /// The newest blob file up to which garbage is one part in `share` of all that has to be read to remove it.
    pub fn worth_emptying(&self, share: u64) -> Option<u64> {
        let mut linked: Vec<_> =
            self.sstables.iter().filter_map(|table| Some((table.oldest_blob_file?, table.bytes))).collect();
        linked.sort_unstable();
        let (mut linked, mut bytes, mut garbage, mut newest) = (linked.into_iter().peekable(), 0, 0, None);
        for file in &self.blobs {
            while let Some((_, table_bytes)) = linked.next_if(|(oldest, _)| *oldest <= file.number) {
                bytes += table_bytes;
            }
            (bytes, garbage) = (bytes + file.bytes, garbage + file.garbage);
            if file.garbage > 0 && garbage * share >= bytes {
                newest = Some(file.number);
            }
        }
        newest
    }

    /// The newest of `among` up to which the live values come to at most `bytes`, or else the oldest of them.
    pub fn next_to_empty(&self, among: std::ops::RangeInclusive<u64>, bytes: u64) -> Option<u64> {
        let mut files = self.blobs.iter().filter(|file| among.contains(&file.number));
        let oldest = files.next()?;
        let mut live = oldest.live();
        let fitting = files.take_while(|file| {
            live += file.live();
            live <= bytes
        });
        Some(fitting.last().unwrap_or(oldest).number)
    }

    /// An SSTable that keeps some blob file up to `newest` alive.
    pub fn pointing_into(&self, newest: u64) -> Option<&ListedSst> {
        self.sstables.iter().find(|table| table.oldest_blob_file.is_some_and(|oldest| oldest <= newest))
    }

    /// Whether compacting this SSTable's keys would involve others, and so take several compactions.
    pub fn is_overlapped(&self, table: &ListedSst) -> bool {
        let stacked =
            |other: &&ListedSst| other.number != table.number && (other.level != table.level || table.level == 0);
        self.sstables.iter().filter(stacked).any(|other| other.low <= table.high && table.low <= other.high)
    }

    /// The `blob_garbage_collection_age_cutoff` that means the blob files up to `newest`. RocksDB multiplies it by
    /// the number of blob files, and rounds down.
    pub fn cutoff(&self, newest: u64) -> f64 {
        let count = self.blobs.partition_point(|file| file.number <= newest);
        ((count as f64 + 0.01) / self.blobs.len() as f64).min(1.0)
    }
}

impl BlobFile {
    fn live(&self) -> u64 {
        self.bytes.saturating_sub(self.garbage)
    }
}

fn number_after(line: &str, label: &str) -> Option<u64> {
    line.split_once(label)?.1.split(|letter: char| !letter.is_ascii_digit()).next()?.parse().ok()
}

fn from_hex(digits: &str) -> Option<Vec<u8>> {
    (0..digits.len()).step_by(2).map(|at| u8::from_str_radix(digits.get(at..at + 2)?, 16).ok()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Blob files numbered from one, each of 100 bytes with this much garbage, under one SSTable.
    fn files(garbage: &[u64], sstable_bytes: u64) -> FileListing {
        let (low, high) = (Vec::new(), Vec::new());
        FileListing {
            sstables: vec![ListedSst {
                number: 99,
                level: 6,
                bytes: sstable_bytes,
                low,
                high,
                oldest_blob_file: Some(1),
            }],
            blobs: (1..).zip(garbage).map(|(number, &garbage)| BlobFile { number, bytes: 100, garbage }).collect(),
        }
    }

    #[test]
    fn blob_files_are_emptied_as_far_as_their_garbage_pays_for_it() {
        assert_eq!(files(&[50, 90, 0, 0, 10], 1).worth_emptying(3), Some(2));
        assert_eq!(files(&[50, 90, 0, 0, 10], 1).worth_emptying(20), Some(5));
        assert_eq!(files(&[50, 90, 0, 0, 10], 1000).worth_emptying(3), None);
        assert_eq!(files(&[0, 0], 1).worth_emptying(100), None);
    }

    #[test]
    fn a_step_takes_the_files_whose_live_values_fit_and_at_least_one() {
        let files = files(&[50, 90, 0, 0, 10], 1);
        assert_eq!([10, 60, 159, 160, 999].map(|bytes| files.next_to_empty(1..=4, bytes)), [1, 2, 2, 3, 4].map(Some));
        assert_eq!(files.next_to_empty(6..=9, 999), None);
        for newest in 1..=5 {
            assert_eq!((files.cutoff(newest) * 5.0) as u64, newest);
        }
    }
}
