//! Multi: many actions in one call. Those on one row run one after another; different rows run together.
//!
//! A call may hold millions of actions, so they stay encoded, and each is decoded only while it is looked at.

mod order;
mod plan;
mod reply;
mod request;
mod run;

use crate::GatewayState;
use crate::call::{RpcCall, RpcFrame, RpcReply};
use crate::exception::{Exception, Result};
use request::MultiRequest;
use std::sync::Arc;

/// How one step ended. Actions that share one failure share its memory too.
type StepResult = Result<crate::data::ActionResult, Arc<Exception>>;

/// Each failure has its text in the reply, so past this number the call fails as a whole.
const MOST_FAILURES: usize = 100_000;

pub async fn multi(gateway: &GatewayState, frame: RpcFrame, call: RpcCall<'_>) -> Result<RpcReply> {
    let request = call.compute(|| MultiRequest::new(frame.message, frame.cell_block))?;
    let mut plan = plan::plan(gateway, &request, call).await?;
    let outcomes = run::run(gateway, &request, &plan.groups, std::mem::take(&mut plan.steps), call).await?;
    drop(request);
    Ok(call.compute(|| reply::reply(plan, outcomes, call.in_block)))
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
