//! A node's data folder: its lock, and the file that says whose it is.

use crate::identity::Contents;
use crate::{FeatureLevel, Identity};
use rangebase_proto::{Error, Result};
use rangebase_system::{Fault, files};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

/// Holds the folder's lock until it is dropped.
pub struct DataFolder {
    path: PathBuf,
    level: FeatureLevel,
    _lock: File,
}

impl DataFolder {
    pub fn open(path: &Path, role: &str) -> Result<Self> {
        let failed = |error| Fault::of_file(path, error);
        fs::create_dir_all(path).map_err(failed)?;
        let lock = File::open(path).map_err(failed)?;
        files::lock(&lock, path)?;
        let file = path.join("identity");
        let of_folder =
            |cause: Error| Error { message: format!("the data folder {} {cause}", path.display()), ..cause };
        let stored = match fs::read(&file) {
            Ok(bytes) => Some(Contents::parse(&bytes, role).map_err(of_folder)?),
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            Err(error) => return Err(Fault::of_file(&file, error).into()),
        };
        Ok(Self { path: path.to_owned(), level: FeatureLevel::new(file, role, stored), _lock: lock })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn identity(&self) -> Option<Identity> {
        self.level.identity()
    }

    /// Its identity file may then be damaged, and its owner should hold the id against its data.
    pub fn lacks_checksum(&self) -> bool {
        self.level.lacks_checksum()
    }

    pub fn level(&self) -> FeatureLevel {
        self.level.clone()
    }

    pub fn set_identity(&mut self, identity: Identity) -> Result<()> {
        self.level.set_identity(identity)?;
        // The folder may be new, and is only as durable as its name.
        for parent in self.path.ancestors().skip(1).take(2).filter(|parent| parent.is_dir()) {
            files::sync(parent)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_is_refused_while_locked_or_for_another_role() {
        let dir = tempfile::tempdir().unwrap();
        let refusal = |role| DataFolder::open(dir.path(), role).err().unwrap().message;
        let mut folder = DataFolder::open(dir.path(), "master").unwrap();
        folder.set_identity(Identity { cluster_id: 0xab, node_id: 7 }).unwrap();
        assert!(refusal("master").contains("locked"));
        drop(folder);

        assert_eq!(DataFolder::open(dir.path(), "master").unwrap().identity().unwrap().node_id, 7);
        assert!(refusal("region server").contains("belongs to a master"));
    }

    #[test]
    fn the_level_is_stored_and_never_falls() {
        let dir = tempfile::tempdir().unwrap();
        let open = || DataFolder::open(dir.path(), "master").unwrap();
        let mut folder = open();
        folder.level().raise(2).unwrap();
        folder.set_identity(Identity { cluster_id: 0xab, node_id: 7 }).unwrap();
        folder.level().raise(1).unwrap();
        assert!(folder.level().raise(rangebase_proto::level::SUPPORTED + 1).is_err());
        drop(folder);
        assert_eq!(open().level().in_force(), 2);
    }
}
