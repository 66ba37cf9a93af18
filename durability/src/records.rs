//! Reads the format in which RocksDB writes its WALs and its MANIFEST, and stops at the first bad record.
//!
//! A file is a sequence of 32 KiB blocks. A record is one or more fragments, none of which crosses a block. A fragment
//! is a masked CRC32C of its type and payload, the payload's length, its type, and the payload.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

const BLOCK_BYTES: u64 = 32 << 10;
const HEADER_BYTES: usize = 7;
const FULL: u8 = 1;
const FIRST: u8 = 2;
const MIDDLE: u8 = 3;
const LAST: u8 = 4;
/// What we read of a record, a batch's header or an edit's numbers, lies within its first bytes.
const HEAD_BYTES: usize = 256;

/// Why a file's records end before the file does.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BadRecord {
    /// The file ends inside a record, and is right as far as it goes.
    Truncated,
    Corrupt,
}

pub struct LogReader {
    file: File,
    /// The file's length when it was opened. What is appended later is not read.
    length: u64,
    /// The end of the last whole record.
    pub end: u64,
    /// Set once [`Self::next_head`] has returned `None`, unless the file ends with a whole record.
    pub bad_record: Option<BadRecord>,
    block: Vec<u8>,
    block_start: Option<u64>,
}

fn masked(crc: u32) -> u32 {
    crc.rotate_right(15).wrapping_add(0xa282_ead8)
}

impl LogReader {
    /// Opens a log at `offset`, which must be the start of a record.
    pub fn open(path: &Path, offset: u64) -> io::Result<Self> {
        let file = File::open(path)?;
        let length = file.metadata()?.len();
        Ok(Self { length, file, end: offset, bad_record: None, block: Vec::new(), block_start: None })
    }

    /// The first bytes of the next record, all of which has been checked.
    pub fn next_head(&mut self) -> io::Result<Option<Vec<u8>>> {
        let (mut at, mut head, mut has_begun) = (self.end, Vec::new(), false);
        while at < self.length {
            let room = BLOCK_BYTES - at % BLOCK_BYTES;
            if room < HEADER_BYTES as u64 {
                at += room;
                continue;
            }
            let (kind, payload) = match fragment(self.rest_of_block(at)?, room as usize) {
                Ok((kind @ (FULL | FIRST), payload)) if !has_begun => (kind, payload),
                Ok((kind @ (MIDDLE | LAST), payload)) if has_begun => (kind, payload),
                found => {
                    self.bad_record = Some(found.err().unwrap_or(BadRecord::Corrupt));
                    return Ok(None);
                }
            };
            head.extend(payload.iter().take(HEAD_BYTES - head.len()));
            (at, has_begun) = (at + (HEADER_BYTES + payload.len()) as u64, true);
            if matches!(kind, FULL | LAST) {
                self.end = at;
                return Ok(Some(head));
            }
        }
        self.bad_record = (self.end < self.length).then_some(BadRecord::Truncated);
        Ok(None)
    }

    fn rest_of_block(&mut self, at: u64) -> io::Result<&[u8]> {
        let start = at - at % BLOCK_BYTES;
        if self.block_start != Some(start) {
            self.block.resize(BLOCK_BYTES.min(self.length - start) as usize, 0);
            self.file.read_exact_at(&mut self.block, start)?;
            self.block_start = Some(start);
        }
        Ok(&self.block[(at - start) as usize..])
    }
}

/// Whether a whole record starts anywhere in these bytes.
pub fn holds_a_record(bytes: &[u8]) -> bool {
    let fits = |at: usize, header: &[u8]| {
        let end = at + HEADER_BYTES + usize::from(u16::from_le_bytes([header[4], header[5]]));
        header[6] == FULL && bytes.get(at..end).is_some_and(|record| fragment(record, record.len()).is_ok())
    };
    bytes.windows(HEADER_BYTES).enumerate().any(|(at, header)| fits(at, header))
}

/// The type and payload of the fragment at the start of `bytes`, which has `room` bytes to the end of its block.
fn fragment(bytes: &[u8], room: usize) -> Result<(u8, &[u8]), BadRecord> {
    let Some((&[a, b, c, d, low, high, kind], rest)) = bytes.split_first_chunk::<HEADER_BYTES>() else {
        return Err(BadRecord::Truncated);
    };
    let (stored, length) = (u32::from_le_bytes([a, b, c, d]), usize::from(u16::from_le_bytes([low, high])));
    let mut crc = crc32c::crc32c(&[kind]);
    match rest.get(..length) {
        Some(payload) if masked(crc32c::crc32c_append(crc, payload)) == stored => Ok((kind, payload)),
        Some(_) => Err(BadRecord::Corrupt),
        None => {
            // The checksum does not cover the length. If it fits a shorter payload, the length is what is wrong.
            let fits_shorter = rest.chunks(1).any(|byte| {
                crc = crc32c::crc32c_append(crc, byte);
                masked(crc) == stored
            });
            Err(if fits_shorter || HEADER_BYTES + length > room { BadRecord::Corrupt } else { BadRecord::Truncated })
        }
    }
}
