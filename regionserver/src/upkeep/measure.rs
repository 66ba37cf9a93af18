//! Surveys a region whose size is a guess, or that needs a key to split at.

use super::note_failure;
use crate::apply::Applier;
use crate::driver::{Driver, Replica, Sizing};
use crate::node::Node;
use crate::wire::Measurement;
use crate::wire::command::Task;
use bytes::Bytes;
use rangebase_proto::Result;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::time::sleep;

const PAUSE: Duration = Duration::from_millis(100);
/// A region rests this long after a survey, and some times as long as that took.
const REST: Duration = Duration::from_millis(300);
const REST_FACTOR: u32 = 4;
/// How often a region of one row is looked at again while it is written to.
const SINGLE_ROW_REST: Duration = Duration::from_secs(10);

pub async fn run(node: &Arc<Node>) {
    loop {
        let most_urgent = |driver: &mut Driver| {
            let due = driver.leaders().filter(|replica| is_due(replica));
            Ok(due.max_by_key(|replica| (replica.is_oversized(), replica.summary.bytes())).map(|due| due.summary.id()))
        };
        let measured = match node.ask(most_urgent).await {
            Ok(Some(id)) => measure(node, id).await.map(|_| true),
            _ => Ok(false),
        };
        if measured != Ok(true) {
            note_failure("measure a region", measured);
            sleep(PAUSE).await;
        }
    }
}

fn is_due(replica: &Replica) -> bool {
    let has_rested = |sizing: &Sizing, rest| sizing.at.elapsed() > rest + sizing.took * REST_FACTOR;
    let lacks_key = replica.recent_sizing().is_none_or(|sizing| {
        sizing.middle.is_none() && replica.written_at > sizing.at && has_rested(sizing, SINGLE_ROW_REST)
    });
    !replica.summary.state.is_merging()
        && replica.damage.is_none()
        && (replica.summary.progress.needs_measuring || (replica.is_oversized() && lacks_key))
        && replica.sizing.as_ref().is_none_or(|sizing| has_rested(sizing, REST))
}

/// Corrects the region's size on every replica, and returns its middle row.
pub async fn measure(node: &Arc<Node>, id: u64) -> Result<Option<Bytes>> {
    let started = Instant::now();
    let capture =
        |applier: &mut Applier, node: &Node| Ok((applier.view(node)?, applier.machine.progress, node.store.snapshot()));
    let (view, progress, snapshot) =
        node.between_entries(id, move |driver| driver.leader(id).map(drop), capture).await?;
    let surveyed = view.clone();
    let survey =
        move |_: &Node| surveyed.vouch_for(surveyed.table.survey(&snapshot, surveyed.range(), progress.time_ms));
    let survey = node.in_background(survey).await?;
    let sizing =
        Sizing { bytes: survey.bytes, middle: survey.middle.clone(), at: Instant::now(), took: started.elapsed() };
    let correct = move |driver: &mut Driver| {
        if let Some(replica) = driver.replicas.get_mut(&id) {
            replica.sizing = Some(view.vouch_for(Ok(sizing))?);
        }
        Ok(Task::Measurement(Measurement { index: progress.index, correction: survey.bytes as i64 - progress.bytes }))
    };
    node.log(id, correct).await?;
    node.news.notify_one();
    Ok(survey.middle)
}
