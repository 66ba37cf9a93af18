//! A state machine's stored forms. The file `checkpoint` is a format byte, an XXH3 of the rest, and a [`Checkpoint`].
//!
//! A lone master has nobody to copy it from, so it is kept twice. The copy is written first, and is never the older.

use crate::LogPosition;
use bytes::Bytes;
use prost::Message;
use rangebase_system::fault::{Fault, Result};
use rangebase_system::files::write_durably;
use std::path::Path;
use xxhash_rust::xxh3::xxh3_64;

const FORMAT: u8 = 1;
const FILE: &str = "checkpoint";
const COPY: &str = "checkpoint.copy";

#[derive(Clone, PartialEq, Message)]
pub(super) struct MemberRecord {
    #[prost(uint64, tag = "1")]
    pub node_id: u64,
    #[prost(string, tag = "2")]
    pub address: String,
    #[prost(bool, tag = "3")]
    pub learner: bool,
}

/// Also the payload of an entry that changes the members, which holds only if its epoch is the next.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Membership {
    #[prost(uint64, tag = "1")]
    pub epoch: u64,
    #[prost(message, repeated, tag = "2")]
    pub members: Vec<MemberRecord>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Checkpoint {
    #[prost(uint64, tag = "1")]
    pub index: u64,
    #[prost(uint64, tag = "2")]
    pub term: u64,
    #[prost(message, required, tag = "3")]
    pub membership: Membership,
    #[prost(bytes = "bytes", tag = "4")]
    pub state: Bytes,
}

pub(super) fn corrupt(cause: impl std::fmt::Display) -> Fault {
    Fault::corruption(format!("the master's state is corrupt: {cause}"))
}

impl Checkpoint {
    pub(super) fn position(&self) -> LogPosition {
        LogPosition { index: self.index, term: self.term }
    }

    pub(super) fn seal(&self) -> Bytes {
        let body = self.encode_to_vec();
        [&[FORMAT][..], &xxh3_64(&body).to_be_bytes(), &body].concat().into()
    }

    pub(super) fn unseal(sealed: &[u8]) -> Result<Self> {
        match sealed.split_first_chunk::<9>() {
            Some(([FORMAT, hash @ ..], body)) if *hash == xxh3_64(body).to_be_bytes() => {
                Self::decode(body).map_err(corrupt)
            }
            Some(([FORMAT, ..], _)) | None => Err(corrupt("its checksum is wrong")),
            Some(([other, ..], _)) => Err(Fault::unknown_format(format!(
                "the master's state has format {other}, and this release reads format {FORMAT}"
            ))),
        }
    }

    pub(super) fn read(dir: &Path) -> Result<Option<Self>> {
        match Self::read_file(&dir.join(FILE)) {
            Ok(None) => Self::read_file(&dir.join(COPY)),
            Err(damage) => {
                let copy = Self::read_file(&dir.join(COPY)).ok().flatten().ok_or_else(|| damage.clone())?;
                tracing::warn!(%damage, "the checkpoint is read from its copy");
                Ok(Some(copy))
            }
            read => read,
        }
    }

    /// Whether both files can be read.
    pub(super) fn is_sound(dir: &Path) -> bool {
        [FILE, COPY].iter().all(|name| matches!(Self::read_file(&dir.join(name)), Ok(Some(_))))
    }

    fn read_file(path: &Path) -> Result<Option<Self>> {
        match std::fs::read(path) {
            Ok(sealed) => Self::unseal(&sealed).map(Some),
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(Fault::of_file(path, error)),
        }
    }

    pub(super) fn write(&self, dir: &Path) -> Result<()> {
        let sealed = self.seal();
        metrics::counter!("rangebase_master_checkpoint_bytes_total").increment(sealed.len() as u64);
        [COPY, FILE].iter().try_for_each(|name| write_durably(&dir.join(name), &sealed))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_format_is_pinned_and_damage_is_found() {
        let membership =
            Membership { epoch: 3, members: vec![MemberRecord { node_id: 4, address: "a".into(), learner: true }] };
        let checkpoint = Checkpoint { index: 1, term: 2, membership, state: "s".into() };
        let mut sealed = checkpoint.seal().to_vec();
        assert_eq!(&sealed[9..], b"\x08\x01\x10\x02\x1a\x0b\x08\x03\x12\x07\x08\x04\x12\x01a\x18\x01\x22\x01s");
        assert_eq!(Checkpoint::unseal(&sealed).unwrap(), checkpoint);
        sealed[10] ^= 2;
        assert!(Checkpoint::unseal(&sealed).unwrap_err().is_corruption());
        sealed[0] = 2;
        assert!(Checkpoint::unseal(&sealed).unwrap_err().message.contains("has format 2"));
    }
}
