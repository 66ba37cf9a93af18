//! Multi: many actions in one call. Those on one row run in the order given; different rows run together.

mod plan;
mod run;

use crate::cells::ReplyCells;
use crate::data::Outcome;
use crate::exception::Result;
use crate::rpc::{Call, Reply, Room};
use crate::wire::shape;
use crate::{Shared, wire};
use plan::Group;
use rangebase_client::internal::proto::limits;

/// What an action takes beside its lists and cells: its step, its outcome, and its entry in the reply.
const ACTION_BYTES: usize = 768;

pub async fn multi(shared: &Shared, call: Call, room: Room<'_>) -> Result<Reply> {
    let request: wire::MultiRequest = wire::decode_request(&shape::MULTI_REQUEST, call.message, room.charge).await?;
    let actions = request.regions.iter().map(|group| group.actions.len().max(1)).sum();
    limits::check("the batch", actions, "actions", limits::BATCH_ITEMS)?;
    room.add(actions * ACTION_BYTES).await?;
    let nonce_group = request.nonce_group;
    let (groups, steps) = plan::plan(shared, request, &call.cell_block, room.in_block).await?;
    let outcomes = run::run(shared, &groups, steps, nonce_group, room).await?;
    Ok(room.compute(|| reply(groups, outcomes, room.in_block)))
}

fn reply(groups: Vec<Group>, outcomes: Vec<Result<Outcome>>, takes_blocks: bool) -> Reply {
    let mut outcomes = outcomes.into_iter();
    let mut cells = ReplyCells::new(takes_blocks);
    let mut response = wire::MultiResponse::default();
    let mut entry = |(index, outcome): (u32, Result<Outcome>)| match outcome {
        Ok(outcome) => wire::ActionOutcome { index, result: Some(outcome.into_result(&mut cells)), thrown: None },
        Err(exception) => wire::ActionOutcome { index, result: None, thrown: Some(exception.for_action()) },
    };
    for Group { indexes, atomic, region } in groups {
        let whole = region.and_then(|_| if atomic { outcomes.next().transpose() } else { Ok(None) });
        let mut answer = wire::RegionOutcome::default();
        match whole {
            Err(exception) => answer.thrown = Some(exception.for_action()),
            Ok(None) => answer.actions = indexes.into_iter().zip(&mut outcomes).map(&mut entry).collect(),
            Ok(Some(outcome)) => {
                answer.applied = Some(!outcome.condition_failed);
                response.applied = answer.applied;
                let first_has_all = std::iter::once(outcome).chain(std::iter::repeat_with(Outcome::default));
                // Java gives an atomic group's actions no numbers, and expects their positions.
                answer.actions = (0..indexes.len() as u32).zip(first_has_all.map(Ok)).map(&mut entry).collect();
            }
        }
        response.regions.push(answer);
    }
    Reply::new(&response, cells.block)
}
