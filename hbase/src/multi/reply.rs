//! A batch's reply, encoded entry by entry.

use super::StepResult;
use super::plan::{ActionGroup, Atomicity, MultiPlan};
use crate::call::RpcReply;
use crate::cells::ReplyCells;
use crate::exception::Exception;
use crate::wire;
use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint, message};
use std::sync::Arc;

const GROUPS_FIELD: u32 = 1;
const ACTIONS_FIELD: u32 = 1;
const ENTRY_BYTES: usize = 16;

pub fn reply(plan: MultiPlan, outcomes: Vec<StepResult>, takes_blocks: bool) -> RpcReply {
    let thrown_bytes = |failure: &Arc<Exception>| 2 * failure.class.java_name().len() + failure.text.len();
    let failures = outcomes.iter().filter_map(|outcome| outcome.as_ref().err());
    // Enough for most replies, so that a large one is not copied as it grows.
    let capacity = failures.map(thrown_bytes).sum::<usize>() + (plan.groups.len() + outcomes.len()) * ENTRY_BYTES;
    let mut outcomes = plan.indexes.into_iter().zip(outcomes);
    let mut cells = ReplyCells::new(takes_blocks);
    let (mut encoded, mut applied) = (Vec::with_capacity(capacity), None);
    for ActionGroup { actions, atomicity, region } in plan.groups {
        let start = encoded.len();
        let mut add = |entry: wire::ActionOutcome| message::encode(ACTIONS_FIELD, &entry, &mut encoded);
        let whole = match region {
            Err(exception) => failed(&exception),
            Ok(_) if atomicity == Atomicity::Separate => {
                for (index, outcome) in outcomes.by_ref().take(actions as usize) {
                    let thrown = outcome.as_ref().err().map(|exception| wire::Pair::thrown(exception));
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
                    let has_results = atomicity != Atomicity::UnderBatchCondition;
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
        encoded.extend(whole.encode_to_vec());
        // Only now is the group's length known. Moving it up spares a second copy.
        let mut prefix = Vec::new();
        encode_key(GROUPS_FIELD, WireType::LengthDelimited, &mut prefix);
        encode_varint((encoded.len() - start) as u64, &mut prefix);
        encoded.splice(start..start, prefix);
    }
    encoded.extend(wire::MultiResponse { regions: Vec::new(), applied }.encode_to_vec());
    RpcReply { message: encoded, cell_block: cells.block }
}

fn failed(exception: &Exception) -> wire::RegionOutcome {
    wire::RegionOutcome { thrown: Some(wire::Pair::thrown(exception)), ..Default::default() }
}
