//! A server's own records in the cell store. A key is one byte for its kind, and then big-endian ids.

use prost::Message;
use rangebase_storage::Store;
use rangebase_system::fault::{Fault, Result};

/// No region has this id.
pub const ANY_REGION: u64 = 0;

#[derive(Clone, Copy)]
#[repr(u8)]
pub enum Record {
    /// `StoredReplica`, by region.
    Replica = b's',
    /// `ApplyState`, by region.
    ApplyState = b'p',
    /// `RetryChunk`, by region, client and chunk number.
    RetryChunk = b'r',
    /// The highest id of a destroyed replica, by region. It stays for ever, so that no replica votes twice.
    /// The one under [`ANY_REGION`] holds for every replica that the server no longer has.
    Tombstone = b't',
    /// `OrphanRange`, by a random id.
    OrphanRange = b'l',
    /// `AddressBook`, under the id 0.
    Addresses = b'a',
    /// The `SsTable` that a rewrite is about to discard, under the id 0.
    Discard = b'd',
    /// `PartialEntry`, by region.
    PartialEntry = b'e',
    /// The `Mutation` that is being stored in steps, by region.
    UnfinishedMutation = b'u',
    /// Its `Remainder`, by region.
    Remainder = b'v',
}

impl Record {
    pub fn key(self, id: u64) -> [u8; 9] {
        let mut key = [self as u8; 9];
        key[1..].copy_from_slice(&id.to_be_bytes());
        key
    }

    /// Every record of this kind, with the first id in its key.
    pub fn load<M: Message + Default>(self, store: &Store) -> Result<Vec<(u64, M)>> {
        Self::load_under(&[self as u8], store)
    }

    /// For a kind that has at most one record for an id.
    pub fn get<M: Message + Default>(self, id: u64, store: &Store) -> Result<Option<M>> {
        let decode = |value| M::decode(value).map_err(|_| damaged("record of a region"));
        store.get_meta(&self.key(id))?.map(decode).transpose()
    }

    /// Those with this first id.
    pub fn load_of<M: Message + Default>(self, id: u64, store: &Store) -> Result<impl Iterator<Item = M> + use<M>> {
        Ok(Self::load_under(&self.key(id), store)?.into_iter().map(|(_, record)| record))
    }

    fn load_under<M: Message + Default>(prefix: &[u8], store: &Store) -> Result<Vec<(u64, M)>> {
        let decode = |(key, value): (bytes::Bytes, bytes::Bytes)| {
            let id = key.get(1..).and_then(<[u8]>::first_chunk).map(|id| u64::from_be_bytes(*id));
            id.zip(M::decode(value).ok()).ok_or_else(|| damaged("record of a region"))
        };
        store.meta(prefix)?.into_iter().map(decode).collect()
    }
}

pub fn damaged(what: &str) -> Fault {
    Fault::corruption(format!("the server holds a damaged {what}"))
}
