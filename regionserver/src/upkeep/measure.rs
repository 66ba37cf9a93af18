//! Surveys a region whose size is a guess, or that needs a key to split at.

use crate::apply::Applier;
use crate::driver::{Driver, DriverHandle, LocalReplica, SizeSurvey};
use crate::node::{Node, log_failure};
use crate::wire::Measurement;
use crate::wire::command::Admin;
use bytes::Bytes;
use rangebase_proto::Result;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A region is not surveyed again for this long, and for a multiple of the time that its survey took.
const SURVEY_BACKOFF: Duration = Duration::from_millis(300);
const BACKOFF_FACTOR: u32 = 4;
/// How often a region of one row is looked at again while it is written to.
const SINGLE_ROW_BACKOFF: Duration = Duration::from_secs(10);

pub async fn run(node: &Arc<Node>, driver: &DriverHandle) {
    loop {
        let most_urgent = |driver: &mut Driver| {
            let due = driver.awake_leaders().filter(|replica| is_due(replica));
            Ok(due.max_by_key(|replica| (replica.is_oversized(), replica.summary.bytes())).map(|due| due.summary.id()))
        };
        let measured = match driver.ask(most_urgent).await {
            Ok(Some(id)) => measure(node, driver, id).await.map(|_| true),
            _ => Ok(false),
        };
        if measured != Ok(true) {
            log_failure("measure a region", measured);
            // The driver does so in each tick in which a leader may need a survey.
            node.wake.measure.notified().await;
        }
    }
}

fn is_due(replica: &LocalReplica) -> bool {
    let has_waited = |survey: &SizeSurvey, backoff| survey.at.elapsed() > backoff + survey.took * BACKOFF_FACTOR;
    let lacks_key = replica.recent_survey().is_none_or(|survey| {
        survey.middle.is_none() && replica.written_at > survey.at && has_waited(survey, SINGLE_ROW_BACKOFF)
    });
    !replica.summary.state.is_merging()
        && replica.damage.is_none()
        && (replica.summary.applied.needs_measuring || (replica.is_oversized() && lacks_key))
        && replica.survey.as_ref().is_none_or(|survey| has_waited(survey, SURVEY_BACKOFF))
}

/// Corrects the region's size on every replica, and returns its middle row.
pub async fn measure(node: &Arc<Node>, driver: &DriverHandle, id: u64) -> Result<Option<Bytes>> {
    let started = Instant::now();
    let (directory, store) = (node.directory.clone(), node.store.clone());
    let capture =
        move |applier: &mut Applier| Ok((applier.view(&directory)?, applier.machine.applied, store.snapshot()?));
    let (view, applied, snapshot) =
        driver.between_entries(id, move |driver| driver.leader(id).map(drop), capture).await?;
    let surveyed = view.clone();
    let survey = move |_: &Node| surveyed.validate(surveyed.table.survey(&snapshot, surveyed.range(), applied.time_ms));
    let survey = node.in_background(survey).await??;
    let size =
        SizeSurvey { bytes: survey.bytes, middle: survey.middle.clone(), at: Instant::now(), took: started.elapsed() };
    let correct = move |driver: &mut Driver| {
        if let Some(replica) = driver.replicas.get_mut(&id) {
            replica.survey = Some(view.validate(Result::<_>::Ok(size))?);
        }
        Ok(Admin::Measurement(Measurement { index: applied.index, correction: survey.bytes as i64 - applied.bytes }))
    };
    driver.propose(id, correct).await?;
    node.wake.heartbeat.notify_one();
    Ok(survey.middle)
}
