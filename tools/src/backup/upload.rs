//! The objects that one run of `backup` stores, and how it makes sure to be the only run that finishes there.
//!
//! Each run keeps its parts under a name of its own, so runs compete only for the manifest. An exclusive create
//! settles that, or a lock where an S3 server has none. A run removes only what it wrote itself, and nothing while
//! its manifest may be stored.

use super::WriteOutcome;
use super::format::{MANIFEST, MANIFEST_BYTES};
use super::location::Location;
use super::s3::S3Bucket;
use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use parking_lot::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

const LOCKS: &str = "locks";
const LOCK_ATTEMPTS: usize = 20;
const LONGEST_LOCK_BACKOFF: Duration = Duration::from_secs(1);
const PARALLEL_REMOVALS: usize = 8;

pub struct Upload<'a> {
    location: Location,
    url: &'a str,
    pub id: String,
    /// Each part is noted before it is written: a write that fails or is abandoned may have taken effect.
    parts: Mutex<Vec<Path>>,
    /// The probe and the lock, which are no part of the backup.
    scratch: Mutex<Vec<Path>>,
    needs_lock: AtomicBool,
    may_be_committed: AtomicBool,
}

impl<'a> Upload<'a> {
    pub fn new(location: Location, url: &'a str) -> Self {
        Self {
            location,
            url,
            id: format!("{:016x}", rand::random::<u64>()),
            parts: Mutex::default(),
            scratch: Mutex::default(),
            needs_lock: false.into(),
            may_be_committed: false.into(),
        }
    }

    /// The folder of this run's parts, below the location.
    pub fn folder(&self) -> String {
        format!("parts-{}", self.id)
    }

    /// Fails before the table is read if it is plain that the backup cannot be finished.
    pub async fn begin(&self) -> Result<()> {
        let known_vacant = self.check_vacant().await?;
        if let Location::S3Bucket(bucket) = &self.location {
            let probe = Path::from(self.folder()).child("probe");
            let conditional = bucket.detect_conditional_put(&probe).await?;
            self.scratch.lock().push(probe);
            self.needs_lock.store(!conditional, Ordering::Relaxed);
            ensure!(conditional || known_vacant, cannot_rule_out_overwrite());
        }
        Ok(())
    }

    /// Fails if there is a backup. Returns false if we are not allowed to know.
    async fn check_vacant(&self) -> Result<bool> {
        let exists = self.location.exists(MANIFEST).await.with_context(|| format!("cannot reach {}", self.url))?;
        ensure!(exists != Some(true), self.taken());
        Ok(exists.is_some())
    }

    fn taken(&self) -> anyhow::Error {
        anyhow!("{} already holds a backup, which is never overwritten: name a new place", self.url)
    }

    pub async fn write_part(&self, path: &str, bytes: Bytes) -> Result<()> {
        let path = Path::parse(path)?;
        self.parts.lock().push(path.clone());
        self.location.write(&path, bytes).await
    }

    /// Stores the manifest, which makes the parts a backup.
    pub async fn commit(&self, manifest: Bytes) -> Result<()> {
        ensure!(
            manifest.len() as u64 <= MANIFEST_BYTES,
            "the table is too large: {MANIFEST} would have {} bytes, and `restore` reads {MANIFEST_BYTES} at most",
            manifest.len()
        );
        if let Location::S3Bucket(bucket) = &self.location
            && self.needs_lock.load(Ordering::Relaxed)
        {
            self.lock(bucket).await?;
            ensure!(self.check_vacant().await?, cannot_rule_out_overwrite());
        }
        // Set first, as an interrupt drops this future in the middle of the write.
        self.may_be_committed.store(true, Ordering::Relaxed);
        let outcome = self.location.write_new(&MANIFEST.into(), manifest).await;
        self.may_be_committed
            .store(matches!(outcome, WriteOutcome::Stored | WriteOutcome::InDoubt(_)), Ordering::Relaxed);
        match outcome {
            WriteOutcome::Stored => Ok(()),
            WriteOutcome::Taken => Err(self.taken()),
            WriteOutcome::Failed(error) | WriteOutcome::InDoubt(error) => {
                Err(error.context(format!("cannot write {MANIFEST}")))
            }
        }
    }

    /// A run holds the lock if it writes an object and then lists no other. Of two runs, the later to write lists both.
    async fn lock(&self, bucket: &S3Bucket) -> Result<()> {
        let mut rival = Path::default();
        for attempt in 0..LOCK_ATTEMPTS {
            // A new name each time, so that a delayed removal cannot take away a lock that is held.
            let ours = Path::from(LOCKS).child(format!("{}-{attempt}", self.id));
            self.scratch.lock().push(ours.clone());
            bucket.write(&ours, Bytes::from_static(b"lock")).await?;
            let Some(locks) = bucket.list(&LOCKS.into(), 2).await? else {
                bucket.observer.note(
                    "warning: this S3 server has no conditional PUT, and a lock needs s3:ListBucket: \
                     a backup to the same place at the same moment would not be noticed",
                );
                return Ok(());
            };
            let Some(other) = locks.into_iter().find(|lock| *lock != ours) else { return Ok(()) };
            rival = other;
            bucket.remove(&ours).await?;
            self.scratch.lock().pop();
            tokio::time::sleep(LONGEST_LOCK_BACKOFF.mul_f64(rand::random())).await;
            self.check_vacant().await?;
        }
        bail!("another backup holds the lock there: if none is running, remove {rival}")
    }

    /// Whether the parts must stay, because a manifest that names them may be stored.
    pub fn may_be_committed(&self) -> bool {
        self.may_be_committed.load(Ordering::Relaxed)
    }

    pub async fn remove_scratch(&self) -> Result<()> {
        let scratch = std::mem::take(&mut *self.scratch.lock());
        self.remove(scratch).await
    }

    /// Removes all that this run wrote.
    pub async fn abort(&self) -> Result<()> {
        assert!(!self.may_be_committed(), "a manifest may name these parts");
        self.remove_scratch().await?;
        let parts = std::mem::take(&mut *self.parts.lock());
        self.remove(parts).await
    }

    async fn remove(&self, paths: Vec<Path>) -> Result<()> {
        let remove = |path| async move { self.location.remove(&path).await };
        stream::iter(paths).map(remove).buffer_unordered(PARALLEL_REMOVALS).try_collect().await
    }
}

fn cannot_rule_out_overwrite() -> anyhow::Error {
    anyhow!(
        "the S3 server answered 403 Forbidden for {MANIFEST} and has no conditional PUT, so an earlier backup might be \
         overwritten (this needs s3:GetObject and s3:ListBucket)"
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backup::folder::Folder;

    #[tokio::test]
    async fn a_manifest_that_restore_would_refuse_is_not_stored() {
        let folder = tempfile::tempdir().unwrap();
        let upload = Upload::new(Location::Folder(Folder::open(folder.path()).unwrap()), "here");
        let error = upload.commit(vec![0; MANIFEST_BYTES as usize + 1].into()).await.unwrap_err();
        assert!(error.to_string().contains("too large"), "{error}");
        assert!(!upload.may_be_committed() && !folder.path().join(MANIFEST).exists());
    }
}
