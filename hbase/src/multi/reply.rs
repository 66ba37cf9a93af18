//! A batch's reply, encoded entry by entry.

use super::Outcome;
use super::plan::{Form, Group, Plan};
use crate::cells::ReplyCells;
use crate::exception::Exception;
use crate::rpc::Reply;
use crate::wire;
use prost::Message;
use prost::encoding::{bytes, message};

const GROUPS_FIELD: u32 = 1;
const ACTIONS_FIELD: u32 = 1;

pub fn reply(plan: Plan, outcomes: Vec<Outcome>, takes_blocks: bool) -> Reply {
    let mut outcomes = plan.indexes.into_iter().zip(outcomes);
    let mut cells = ReplyCells::new(takes_blocks);
    let (mut encoded, mut applied) = (Vec::new(), None);
    for Group { actions, form, region } in plan.groups {
        let mut entries = Vec::new();
        let mut add = |entry: wire::ActionOutcome| message::encode(ACTIONS_FIELD, &entry, &mut entries);
        let whole = match region {
            Err(exception) => failed(&exception),
            Ok(_) if form == Form::Separate => {
                for (index, outcome) in outcomes.by_ref().take(actions as usize) {
                    let thrown = outcome.as_ref().err().map(|exception| exception.for_action());
                    let result = outcome.ok().map(|outcome| outcome.into_result(&mut cells));
                    add(wire::ActionOutcome { index, result, thrown });
                }
                wire::RegionOutcome::default()
            }
            Ok(_) => match outcomes.next().expect("an atomic group has one step").1 {
                Err(exception) => failed(&exception),
                Ok(outcome) => {
                    applied = Some(!outcome.condition_failed);
                    // Before 2.4, Java takes an entry with a result for one that it asked for, and fails on it.
                    let has_results = form != Form::UnderBatchCondition;
                    let mut first_has_all = has_results.then(|| outcome.into_result(&mut cells));
                    // Java gives an atomic group's actions no numbers, and expects their positions.
                    for index in 0..actions {
                        let result = first_has_all.take().or(has_results.then(wire::RowResult::default));
                        add(wire::ActionOutcome { index, result, thrown: None });
                    }
                    wire::RegionOutcome { applied, ..Default::default() }
                }
            },
        };
        entries.extend(whole.encode_to_vec());
        bytes::encode(GROUPS_FIELD, &entries, &mut encoded);
    }
    encoded.extend(wire::MultiResponse { regions: Vec::new(), applied }.encode_to_vec());
    Reply { message: encoded, cell_block: cells.block }
}

fn failed(exception: &Exception) -> wire::RegionOutcome {
    wire::RegionOutcome { thrown: Some(exception.for_action()), ..Default::default() }
}
