//! A backup's objects as files. `object_store` can write files too, but it syncs none.

use super::WriteOutcome;
use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use object_store::path::Path as ObjectPath;
use rangebase_system::files::{sync_folder, sync_parents};
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use tokio::sync::RwLock;
use tokio::task::spawn_blocking;

#[derive(Clone)]
pub struct Folder {
    root: PathBuf,
    /// Shared by writes, and exclusive to a removal: a write whose caller gave up still runs to its end.
    writing: Arc<RwLock<()>>,
}

impl Folder {
    pub fn create(path: &Path) -> Result<Self> {
        let created = fs::create_dir_all(path).and_then(|()| sync_parents(path));
        created.with_context(|| format!("cannot create the folder {}", path.display()))?;
        Self::open(path)
    }

    pub fn open(path: &Path) -> Result<Self> {
        ensure!(path.is_dir(), "there is no folder {}", path.display());
        Ok(Self { root: path.canonicalize()?, writing: Arc::default() })
    }

    fn file(&self, path: &ObjectPath) -> PathBuf {
        self.root.join(path.as_ref())
    }

    pub async fn exists(&self, path: &ObjectPath) -> Result<bool> {
        Ok(tokio::fs::try_exists(self.file(path)).await?)
    }

    pub async fn read(&self, path: &ObjectPath, most_bytes: u64) -> Result<Option<Bytes>> {
        let file = self.file(path);
        let read = move || {
            let file = match File::open(file) {
                Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
                opened => opened?,
            };
            let size = file.metadata()?.len();
            ensure!(size <= most_bytes, "it has {size} bytes, and should have {most_bytes} at most");
            let mut bytes = Vec::with_capacity(size as usize);
            file.take(most_bytes).read_to_end(&mut bytes)?;
            Ok(Some(bytes.into()))
        };
        spawn_blocking(read).await?.with_context(|| format!("cannot read {path}"))
    }

    pub async fn write(&self, path: &ObjectPath, bytes: Bytes) -> Result<()> {
        let (root, file) = (self.root.clone(), self.file(path));
        let writing = self.writing.clone().read_owned().await;
        let write = move || {
            let _writing = writing;
            fs::create_dir_all(file.parent().unwrap_or(&root))?;
            fill(&File::create(&file)?, &bytes)?;
            file.ancestors().skip(1).take_while(|folder| folder.starts_with(&root)).try_for_each(sync_folder)
        };
        spawn_blocking(write).await?.with_context(|| format!("cannot write {path}"))
    }

    /// `path` must be directly in the folder.
    pub async fn write_new(&self, path: &ObjectPath, bytes: Bytes) -> WriteOutcome {
        let (root, name) = (self.root.clone(), path.to_string());
        assert!(!name.contains('/'), "only the folder itself is synced");
        let write = move || {
            let failure = create_exclusively(&root, &name, &bytes).err();
            // Over NFS a call can take effect and fail all the same, so the file's content decides.
            if let Some(error) = failure {
                match holds(&root.join(&name), &bytes) {
                    Ok(true) if error.kind() == ErrorKind::AlreadyExists => {}
                    Ok(false) if error.kind() == ErrorKind::AlreadyExists => return WriteOutcome::Taken,
                    Err(unread) if unread.kind() == ErrorKind::NotFound => return WriteOutcome::Failed(error.into()),
                    _ => return WriteOutcome::InDoubt(error.into()),
                }
            }
            sync_folder(&root).map_or_else(|error| WriteOutcome::InDoubt(error.into()), |()| WriteOutcome::Stored)
        };
        spawn_blocking(write).await.unwrap_or_else(|error| WriteOutcome::InDoubt(error.into()))
    }

    /// Removes the file's own folder too, once that is empty.
    pub async fn remove(&self, path: &ObjectPath) -> Result<()> {
        let (file, _writing) = (self.file(path), self.writing.write().await);
        match tokio::fs::remove_file(&file).await {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            removed => removed.with_context(|| format!("cannot remove {path}"))?,
        }
        if let Some(folder) = file.parent().filter(|folder| *folder != self.root) {
            let _ = tokio::fs::remove_dir(folder).await;
        }
        Ok(())
    }
}

fn fill(mut file: &File, bytes: &[u8]) -> io::Result<()> {
    file.write_all(bytes)?;
    file.sync_all()
}

fn holds(file: &Path, bytes: &[u8]) -> io::Result<bool> {
    Ok(file.metadata()?.len() == bytes.len() as u64 && fs::read(file)? == bytes)
}

/// The content is synced before it gets its name, so that a power cut leaves the whole file or none.
fn create_exclusively(folder: &Path, name: &str, bytes: &[u8]) -> io::Result<()> {
    // The umask narrows it.
    let permissions = Permissions::from_mode(0o666);
    let draft = tempfile::Builder::new().prefix(&format!(".{name}-")).permissions(permissions).tempfile_in(folder)?;
    fill(draft.as_file(), bytes)?;
    // Some FUSE file systems store a file only when it is closed.
    match draft.into_temp_path().persist_noclobber(folder.join(name)).map_err(io::Error::from) {
        // The file system has neither an exclusive rename nor hard links. A file cut short fails its checksum.
        Err(error) if matches!(error.kind(), ErrorKind::Unsupported | ErrorKind::PermissionDenied) => {
            fill(&File::create_new(folder.join(name))?, bytes)
        }
        named => named,
    }
}
