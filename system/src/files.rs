//! Making files survive a power cut. A name is durable once the folder that holds it has been synced. All of it blocks.

use crate::fault::{Fault, Result};
use nix::unistd::{AccessFlags, access};
use rangebase_proto::Error;
use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// Syncs a file or a folder of a server's own.
pub fn sync(path: &Path) -> Result<()> {
    File::open(path).and_then(|file| file.sync_all()).map_err(|error| Fault::of_file(path, error))
}

/// Replaces a file so that a crash leaves the old contents or the new.
pub fn write_durably(path: &Path, contents: &[u8]) -> Result<()> {
    let draft = path.with_extension("new");
    let written = File::create(&draft).and_then(|mut file| file.write_all(contents).and_then(|()| file.sync_all()));
    written.and_then(|()| fs::rename(&draft, path)).map_err(|error| Fault::of_file(path, error))?;
    sync(path.parent().unwrap_or(path))
}

/// Keeps other processes out of the data folder `folder` for as long as `file` is open.
pub fn lock(file: &File, folder: &Path) -> Result<(), Error> {
    file.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => {
            Error::precondition(format!("the data folder {} is locked: another server is using it", folder.display()))
        }
        TryLockError::Error(error) => Fault::of_file(folder, error).into(),
    })
}

/// As [`sync`] for a folder that a user has named, which may be on any file system and not ours to read.
pub fn sync_folder(folder: &Path) -> io::Result<()> {
    match File::open(folder).and_then(|folder| folder.sync_all()) {
        // Some network file systems cannot sync a folder, and leave that to their server.
        Err(error) if matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::Unsupported) => Ok(()),
        // A folder that we may write to but not list cannot be opened, so only a sync of everything reaches it.
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            nix::unistd::sync();
            Ok(())
        }
        synced => synced,
    }
}

/// Makes the path to `folder` durable, by syncing the folders above it on its file system.
///
/// That includes those which were there before: another process may have made one a moment ago, and not synced it.
pub fn sync_parents(folder: &Path) -> io::Result<()> {
    let folder = folder.canonicalize()?;
    let device = folder.metadata()?.dev();
    for parent in folder.ancestors().skip(1) {
        if parent.metadata()?.dev() != device {
            break;
        }
        // One that is closed to us, as `/home` often is, holds no name of our making.
        if [AccessFlags::R_OK, AccessFlags::W_OK].into_iter().any(|right| access(parent, right).is_ok()) {
            sync_folder(parent)?;
        }
    }
    Ok(())
}
