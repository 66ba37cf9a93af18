//! Counts distinct keys in fixed memory, by spreading their 128-bit hashes over temporary files.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};
use xxhash_rust::xxh3::xxh3_128;

pub const SPILL_FAILED: &str = "cannot count duplicate keys in the temporary folder";

const HELD_HASHES: usize = 32 * 1024;
const BUCKET_BITS: u32 = 4;

#[derive(Default)]
pub struct Distinct {
    held: Vec<u128>,
    /// Empty until `held` first overflows. Equal hashes land in the same one.
    buckets: Vec<BufWriter<File>>,
    /// The low bits that all hashes here share. A spill drops repeats, so only distinct hashes can drive it up.
    shared_bits: u32,
}

impl Distinct {
    pub fn add(&mut self, key: &[u8]) -> io::Result<()> {
        self.add_hash(xxh3_128(key))
    }

    fn add_hash(&mut self, hash: u128) -> io::Result<()> {
        self.held.push(hash);
        if self.held.len() >= HELD_HASHES { self.spill() } else { Ok(()) }
    }

    fn drop_repeats(&mut self) {
        self.held.sort_unstable();
        self.held.dedup();
    }

    fn spill(&mut self) -> io::Result<()> {
        while self.buckets.len() < 1 << BUCKET_BITS {
            self.buckets.push(BufWriter::new(tempfile::tempfile()?));
        }
        self.drop_repeats();
        for hash in self.held.drain(..) {
            let bucket = hash.rotate_right(self.shared_bits) as usize % self.buckets.len();
            self.buckets[bucket].write_all(&hash.to_le_bytes())?;
        }
        Ok(())
    }

    pub fn count(mut self) -> io::Result<u64> {
        if self.buckets.is_empty() {
            self.drop_repeats();
            return Ok(self.held.len() as u64);
        }
        self.spill()?;
        drop(self.held);
        let mut count = 0;
        for bucket in self.buckets {
            let mut file = bucket.into_inner()?;
            let hashes = file.stream_position()? / size_of::<u128>() as u64;
            file.rewind()?;
            let mut file = BufReader::new(file);
            let mut part = Self { shared_bits: self.shared_bits + BUCKET_BITS, ..Self::default() };
            for _ in 0..hashes {
                let mut hash = [0; size_of::<u128>()];
                file.read_exact(&mut hash)?;
                part.add_hash(u128::from_le_bytes(hash))?;
            }
            count += part.count()?;
        }
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeats_are_found_across_spills() {
        let mut keys = Distinct::default();
        // All in one bucket, so that it spills in its turn.
        (0..150_000u128).try_for_each(|number| keys.add_hash((number % 70_000) << BUCKET_BITS)).unwrap();
        assert_eq!(keys.count().unwrap(), 70_000);
    }

    #[test]
    fn one_key_repeated_ends() {
        let mut keys = Distinct::default();
        (0..3 * HELD_HASHES).try_for_each(|_| keys.add(b"same")).unwrap();
        assert_eq!(keys.count().unwrap(), 1);
    }
}
