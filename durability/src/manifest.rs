//! What a MANIFEST says about the WALs.
//!
//! Each of its records is an edit: a row of fields, each a tag and a value. RocksDB writes those that we need first.

use crate::error::reading;
use crate::files::manifest_path;
use crate::records::{BadRecord, LogReader};
use rangebase_proto::packed::take_number;
use rangebase_system::fault::Result;
use std::path::Path;

const LOG_NUMBER: u64 = 2;
const NEXT_FILE_NUMBER: u64 = 3;
const PREVIOUS_LOG_NUMBER: u64 = 9;
const MIN_LOG_NUMBER_TO_KEEP: u64 = 10;
const MAX_COLUMN_FAMILY: u64 = 203;

/// What the edits that have been read so far come to.
#[derive(Default)]
pub struct ManifestState {
    pub number: u64,
    /// The end of the last whole edit that was read.
    pub length: u64,
    /// Earlier WALs are obsolete.
    pub oldest_wal: u64,
    /// A family has flushed all that it wrote to earlier WALs. RocksDB syncs those first, if they are still needed.
    pub flushed_before_wal: u64,
}

impl ManifestState {
    pub fn unread(number: u64) -> Self {
        Self { number, ..Self::default() }
    }

    /// Takes in the edits that have been added since the last call.
    pub fn read_new_edits(&mut self, dir: &Path) -> Result<Option<BadRecord>> {
        let path = manifest_path(dir, self.number);
        let mut reader = LogReader::open(&path, self.length).map_err(|error| reading(&path, error))?;
        while let Some(edit) = reader.next_head().map_err(|error| reading(&path, error))? {
            self.note(&edit);
        }
        self.length = reader.end;
        Ok(reader.bad_record)
    }

    /// Takes the WAL numbers from one edit. An edit that creates a family starts with another field, so its log number,
    /// which implies no sync, is left out.
    fn note(&mut self, mut edit: &[u8]) {
        while let (Ok(tag), Ok(value)) = (take_number(&mut edit), take_number(&mut edit)) {
            let field = match tag {
                LOG_NUMBER => &mut self.flushed_before_wal,
                MIN_LOG_NUMBER_TO_KEEP => &mut self.oldest_wal,
                NEXT_FILE_NUMBER | PREVIOUS_LOG_NUMBER | MAX_COLUMN_FAMILY => continue,
                _ => return,
            };
            *field = value.max(*field);
        }
    }
}
