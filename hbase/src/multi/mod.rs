//! Multi: many actions in one call. Those on one row run one after another; different rows run together.
//!
//! A call may hold millions of actions, so they stay encoded, and each is decoded only while it is looked at.

mod order;
mod plan;
mod reply;
mod request;
mod run;

use crate::Shared;
use crate::exception::{Exception, Result};
use crate::rpc::{Call, Reply, Room};
use request::Request;
use std::sync::Arc;

/// Actions that share one failure share its memory too.
type Outcome = Result<crate::data::Outcome, Arc<Exception>>;

/// Each failure has its text in the reply, so past this number the call fails as a whole.
const MOST_FAILURES: usize = 100_000;

pub async fn multi(shared: &Shared, call: Call, room: Room<'_>) -> Result<Reply> {
    let request = room.compute(|| Request::new(call.message, call.cell_block))?;
    let mut plan = plan::plan(shared, &request, room).await?;
    let outcomes = run::run(shared, &request, &plan.groups, std::mem::take(&mut plan.steps), room).await?;
    drop(request);
    Ok(room.compute(|| reply::reply(plan, outcomes, room.in_block)))
}

/// The class is that of the last failure, so that the client tries again if that is worth it.
fn too_many_failures(last: &Exception) -> Exception {
    let text = format!(
        "the batch was stopped at the limit of {MOST_FAILURES} failed actions, and others may have taken effect; \
         the last failure: {}",
        last.text
    );
    Exception::new(last.class, text)
}
