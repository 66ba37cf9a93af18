//! A node's data folder: its lock, and the file that says whose it is.

use crate::file_error;
use rangebase_proto::{Error, Result};
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

/// Covers the identity file and the layout of the folder around it.
const FOLDER_FORMAT: &str = "1";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identity {
    pub cluster_id: u64,
    pub node_id: u64,
}

/// Holds the folder's lock until it is dropped.
pub struct DataFolder {
    path: PathBuf,
    role: String,
    identity: Option<Identity>,
    _lock: File,
}

impl DataFolder {
    pub fn open(path: &Path, role: &str) -> Result<Self> {
        let failed = |error| file_error(path, error);
        fs::create_dir_all(path).map_err(failed)?;
        let lock = File::open(path).map_err(failed)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => {
                Error::precondition(format!("the data folder {} is locked by another process", path.display()))
            }
            TryLockError::Error(error) => failed(error),
        })?;
        let identity = match fs::read_to_string(path.join("identity")) {
            Ok(text) => Some(
                parse(&text, role)
                    .map_err(|cause| Error::precondition(format!("the data folder {} {cause}", path.display())))?,
            ),
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            Err(error) => return Err(file_error(&path.join("identity"), error)),
        };
        Ok(Self { path: path.to_owned(), role: role.to_owned(), identity, _lock: lock })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn identity(&self) -> Option<Identity> {
        self.identity
    }

    pub fn set_identity(&mut self, identity: Identity) -> Result<()> {
        let Identity { cluster_id, node_id } = identity;
        let text = format!("format {FOLDER_FORMAT}\nrole {}\ncluster {cluster_id:016x}\nnode {node_id}\n", self.role);
        write_durably(&self.path.join("identity"), text.as_bytes())?;
        // The folder may be new, and is only as durable as its name.
        for parent in self.path.ancestors().skip(1).take(2).filter(|parent| parent.is_dir()) {
            File::open(parent).and_then(|folder| folder.sync_all()).map_err(|error| file_error(parent, error))?;
        }
        self.identity = Some(identity);
        Ok(())
    }
}

fn parse(text: &str, role: &str) -> Result<Identity, String> {
    let damaged = || "has a damaged identity file".to_owned();
    let field =
        |name: &str| text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')).ok_or_else(damaged);
    if field("format")? != FOLDER_FORMAT {
        return Err(format!("has format {}, and this release reads format {FOLDER_FORMAT}", field("format")?));
    }
    if field("role")? != role {
        return Err(format!("belongs to a {}, not a {role}", field("role")?));
    }
    Ok(Identity {
        cluster_id: u64::from_str_radix(field("cluster")?, 16).map_err(|_| damaged())?,
        node_id: field("node")?.parse().map_err(|_| damaged())?,
    })
}

/// Replaces a file so that a crash leaves the old contents or the new.
pub fn write_durably(path: &Path, contents: &[u8]) -> Result<()> {
    let write = || -> io::Result<()> {
        let draft = path.with_extension("new");
        let mut file = File::create(&draft)?;
        file.write_all(contents)?;
        file.sync_all()?;
        fs::rename(&draft, path)?;
        File::open(path.parent().unwrap_or(path))?.sync_all()
    };
    write().map_err(|error| file_error(path, error))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_is_refused_while_locked_or_for_another_role_or_format() {
        let dir = tempfile::tempdir().unwrap();
        let refusal = |role| DataFolder::open(dir.path(), role).err().unwrap().message;
        let mut folder = DataFolder::open(dir.path(), "master").unwrap();
        folder.set_identity(Identity { cluster_id: 0xab, node_id: 7 }).unwrap();
        assert!(refusal("master").contains("locked"));
        drop(folder);

        let file = dir.path().join("identity");
        assert_eq!(fs::read_to_string(&file).unwrap(), "format 1\nrole master\ncluster 00000000000000ab\nnode 7\n");
        assert_eq!(DataFolder::open(dir.path(), "master").unwrap().identity().unwrap().node_id, 7);
        assert!(refusal("region server").contains("belongs to a master"));
        fs::write(&file, "format 2\n").unwrap();
        assert!(refusal("master").contains("has format 2"));
    }
}
