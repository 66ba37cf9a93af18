//! Turns a batch into steps, and weighs each. Nothing takes effect before the whole request has been understood.

use super::request::{MultiRequest, Operation, Span, actions_of};
use super::{MOST_FAILURES, too_many_failures};
use crate::call::RpcCall;
use crate::cells::BlockReader;
use crate::exception::{Exception, Result};
use crate::memory::compute;
use crate::region_cache::ServedRegion;
use crate::translate::{weight, write};
use crate::wire::layout::REGION_NAME_BYTES;
use crate::wire::mutation::Kind as Verb;
use crate::{GatewayState, regions, wire};
use rangebase_proto::limits;
use std::sync::Arc;
use tokio::task::coop::consume_budget;

/// The memory of an action: its step, its outcome, and its entry in the reply and in the frame.
const ACTION_BYTES: usize = size_of::<Step>() + size_of::<super::StepResult>() + 32;
/// The memory of a failure's text, and of that of an action that is deferred for the client to send again.
const FAILURE_BYTES: usize = 640;
const DEFERRAL_BYTES: usize = 176;
/// The most actions that return cells, and so may be deferred.
const MOST_RESULTS: usize = 2_000_000;

pub struct MultiPlan {
    pub groups: Vec<ActionGroup>,
    pub steps: Vec<Step>,
    /// The client's number for each step.
    pub indexes: Vec<u32>,
}

/// The actions that a request lists under one region name. If the region is not served, they have no steps.
pub struct ActionGroup {
    pub actions: u32,
    pub atomicity: Atomicity,
    /// `None` stands for `hbase:meta`.
    pub region: Result<Option<Arc<ServedRegion>>, Arc<Exception>>,
}

/// How a group is applied. In all but `Separate`, its actions are one write, with one step and one outcome.
#[derive(Clone, Copy, PartialEq)]
pub enum Atomicity {
    Separate,
    Atomic,
    Conditional,
    /// As Java sends it before 2.4, with the condition outside the group.
    UnderBatchCondition,
}

/// One get or one atomic write, as spans of the encoded request.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Step {
    /// The step's position among the request's steps.
    pub order: u32,
    pub group: u32,
    pub kind: StepKind,
    pub row: Span,
    pub encoded: Span,
    pub cells: Span,
    /// The memory that it takes while it is under way.
    pub weight: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum StepKind {
    Read,
    Put,
    DeleteByTimestamp,
    /// A delete that names a column's newest version. Moved past a put, it would take that put's.
    DeleteOfNewest,
    Append,
    Increment,
    #[default]
    Other,
}

impl StepKind {
    /// Whether it may share a write with its neighbours.
    pub fn is_plain_write(self) -> bool {
        matches!(self, Self::Put | Self::DeleteByTimestamp | Self::DeleteOfNewest)
    }
}

pub async fn plan(gateway: &GatewayState, request: &MultiRequest, call: RpcCall<'_>) -> Result<MultiPlan> {
    if request.head.condition.is_some() && request.groups > 1 {
        return Err(Exception::refusal("a condition on the whole batch takes one group of actions"));
    }
    let entries = request.groups + request.actions;
    let list_bytes = request.groups * size_of::<ActionGroup>() + entries * ACTION_BYTES;
    call.reserve(list_bytes + entries.min(MOST_FAILURES) * FAILURE_BYTES).await?;
    let mut planner = Planner {
        request,
        call,
        block: BlockReader::new(&request.block),
        plan: MultiPlan {
            groups: Vec::with_capacity(request.groups),
            steps: Vec::with_capacity(request.actions),
            indexes: Vec::with_capacity(request.actions),
        },
        decoding_bytes: 0,
        failures: 0,
    };
    let mut previous_name = None;
    for encoded in request.encoded_groups() {
        let encoded = encoded?;
        let head: wire::GroupHead = call.compute(|| wire::decode_measured(request.message.slice_ref(encoded)))?;
        limits::check("the region's name", head.region.name.len(), "bytes", REGION_NAME_BYTES)?;
        let region = match planner.plan.groups.last() {
            Some(previous) if previous_name.as_ref() == Some(&head.region.name) => previous.region.clone(),
            _ if regions::is_meta(&head.region) => Ok(None),
            _ => gateway.cache.serve(&head.region).await.map(Some).map_err(Arc::new),
        };
        let atomicity = match head {
            wire::GroupHead { condition: Some(_), .. } => Atomicity::Conditional,
            _ if request.head.condition.is_some() => Atomicity::UnderBatchCondition,
            wire::GroupHead { atomic: true, .. } => Atomicity::Atomic,
            _ => Atomicity::Separate,
        };
        planner.add_group(encoded, ActionGroup { actions: 0, atomicity, region }).await?;
        previous_name = Some(head.region.name);
    }
    call.charge.release(planner.decoding_bytes);
    let returns_cells = |step: &&Step| matches!(step.kind, StepKind::Read | StepKind::Append | StepKind::Increment);
    let results = planner.plan.steps.iter().filter(returns_cells).count();
    limits::check("the batch", results, "gets, increments and appends", MOST_RESULTS)?;
    call.reserve(results * DEFERRAL_BYTES).await?;
    Ok(planner.plan)
}

struct Planner<'a> {
    request: &'a MultiRequest,
    call: RpcCall<'a>,
    block: BlockReader<'a>,
    plan: MultiPlan,
    /// What the call holds for decoding one piece of work at a time.
    decoding_bytes: usize,
    failures: usize,
}

impl Planner<'_> {
    async fn add_group(&mut self, encoded: &[u8], mut group: ActionGroup) -> Result<()> {
        if let Err(exception) = &group.region {
            self.count_failure(exception)?;
        }
        for action in actions_of(encoded) {
            group.actions += 1;
            if group.atomicity == Atomicity::Separate {
                self.add_step(action?, &group).await?;
            }
        }
        if group.atomicity != Atomicity::Separate {
            self.add_step(encoded, &group).await?;
        }
        self.plan.groups.push(group);
        consume_budget().await;
        Ok(())
    }

    /// Work for a region that is not served is decoded too, as its cells must be passed over.
    async fn add_step(&mut self, encoded: &[u8], group: &ActionGroup) -> Result<()> {
        consume_budget().await;
        let (request, atomic) = (self.request, group.atomicity != Atomicity::Separate);
        let (walked, encoded) = (4 * encoded.len(), request.span_of(encoded));
        let decoded = compute(walked, || request.measure(encoded, atomic))?;
        if decoded > self.decoding_bytes {
            self.call.reserve(decoded - self.decoding_bytes).await?;
            self.decoding_bytes = decoded;
        }
        let cells_start = self.block.offset();
        let (index, operation) = compute(decoded.max(walked), || request.decode(encoded, atomic, &mut self.block))?;
        if group.region.is_err() {
            return Ok(());
        }
        let (kind, weight) = match operation.weigh() {
            Ok(weight) => (kind(&operation, atomic), weight),
            Err(exception) => self.count_failure(&exception).map(|()| (StepKind::Other, 0))?,
        };
        self.plan.steps.push(Step {
            order: self.plan.steps.len() as u32,
            group: self.plan.groups.len() as u32,
            kind,
            row: request.span_of(operation.row()),
            encoded,
            cells: Span::new(cells_start..self.block.offset()),
            weight: u32::try_from(decoded + weight).expect("the limits on fields and filters keep it far below"),
        });
        self.plan.indexes.push(index);
        Ok(())
    }

    fn count_failure(&mut self, exception: &Exception) -> Result<()> {
        self.failures += 1;
        if self.failures > MOST_FAILURES { Err(too_many_failures(exception)) } else { Ok(()) }
    }
}

fn kind(operation: &Operation<'_>, atomic: bool) -> StepKind {
    let mutations = match operation {
        Operation::Read(_) => return StepKind::Read,
        Operation::Refuse(_) => return StepKind::Other,
        Operation::Write(mutations) => mutations,
    };
    let (first, cells) = &mutations.first;
    if mutations.all().any(weight::appends) {
        StepKind::Append
    } else if mutations.all().any(|mutation| mutation.kind() == Verb::Increment) {
        StepKind::Increment
    } else if atomic || first.nonce != 0 {
        // A nonce stands for exactly this write.
        StepKind::Other
    } else if first.kind() == Verb::Delete {
        if write::deletes_newest(first, cells.clone()) { StepKind::DeleteOfNewest } else { StepKind::DeleteByTimestamp }
    } else {
        StepKind::Put
    }
}
