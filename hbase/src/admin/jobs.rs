//! Work that outlives the call that began it.

use crate::exception::{Class, Exception, Result};
use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use rangebase_client::internal::RawAdmin;
use rangebase_proto::change_request::Kind;
use std::collections::{HashMap, VecDeque};
use std::time::Duration;

const CHANGES_REMEMBERED: usize = 1024;
/// Long enough to hear of a refusal. After that a compaction goes on in the background, as in HBase.
const COMPACTION_REFUSAL_TIMEOUT: Duration = Duration::from_millis(200);

type AdminJob = Shared<BoxFuture<'static, Result<()>>>;

/// The admin changes and compactions of a gateway. Each runs as a task of its own.
#[derive(Default)]
pub struct Jobs {
    /// By nonce group and nonce, oldest first.
    changes: Mutex<VecDeque<((u64, u64), AdminJob)>>,
    /// By table.
    compactions: Mutex<HashMap<String, AdminJob>>,
}

impl Jobs {
    /// Runs a change to its end even if the client leaves. A retry with the same nonce gets the first answer.
    pub async fn once(
        &self,
        nonce: (u64, u64),
        change: impl Future<Output = Result<()>> + Send + 'static,
    ) -> Result<()> {
        let job = {
            let mut changes = self.changes.lock();
            let is_retryable = |job: &AdminJob| matches!(job.peek(), Some(Err(failure)) if failure.class.is_retried());
            changes.retain(|(_, job)| !is_retryable(job));
            match changes.iter().find(|(known, _)| *known == nonce && nonce.1 != 0) {
                Some((_, job)) => job.clone(),
                None => {
                    if changes.len() == CHANGES_REMEMBERED {
                        let finished = changes.iter().position(|(_, job)| job.peek().is_some());
                        let busy = || Exception::new(Class::PleaseHold, "too many changes are in progress");
                        changes.remove(finished.ok_or_else(busy)?);
                    }
                    let job = start(change);
                    changes.push_back((nonce, job.clone()));
                    job
                }
            }
        };
        job.await
    }

    /// Clients ask region by region, and we compact table by table: those requests join the running compaction.
    pub async fn compact(&self, admin: &RawAdmin, table: &str) -> Result<()> {
        let job = {
            let mut compactions = self.compactions.lock();
            compactions.retain(|_, job| job.peek().is_none());
            if compactions.contains_key(table) {
                return Ok(());
            }
            let (admin, change) = (admin.clone(), Kind::CompactTable(table.to_owned()));
            let job = start(async move {
                let outcome = admin.change(change).await;
                Ok(outcome.map(drop).inspect_err(|error| tracing::warn!(%error, "a compaction failed"))?)
            });
            compactions.insert(table.to_owned(), job.clone());
            job
        };
        tokio::time::timeout(COMPACTION_REFUSAL_TIMEOUT, job).await.unwrap_or(Ok(()))
    }

    pub fn is_compacting(&self, table: &str) -> bool {
        self.compactions.lock().get(table).is_some_and(|job| job.peek().is_none())
    }
}

fn start(work: impl Future<Output = Result<()>> + Send + 'static) -> AdminJob {
    let job = work.boxed().shared();
    tokio::spawn(job.clone());
    job
}
