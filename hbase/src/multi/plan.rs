//! Turns a batch into steps, and weighs each. Nothing takes effect before the whole request has been understood.

use super::request::{Request, Span, Work, actions_of};
use super::{MOST_FAILURES, too_many_failures};
use crate::cells::BlockReader;
use crate::directory::Served;
use crate::exception::{Exception, Result};
use crate::memory::compute;
use crate::rpc::Room;
use crate::translate::{weight, write};
use crate::wire::mutation::Kind as Verb;
use crate::wire::shape::REGION_NAME_BYTES;
use crate::{Shared, regions, wire};
use rangebase_client::internal::proto::limits;
use std::sync::Arc;
use tokio::task::coop::consume_budget;

/// An action's step, its outcome, and its entry in the reply and in the frame.
const ACTION_BYTES: usize = size_of::<Step>() + size_of::<super::Outcome>() + 32;
/// The same for the text of a failure, and for that of an action that is handed back.
const FAILURE_BYTES: usize = 640;
const HAND_BACK_BYTES: usize = 176;
/// Those that return cells, and so may be handed back.
const MOST_RESULTS: usize = 2_000_000;

pub struct Plan {
    pub groups: Vec<Group>,
    pub steps: Vec<Step>,
    /// The client's number for each step.
    pub indexes: Vec<u32>,
}

/// The actions that a request lists under one region name. If the region is not served, they have no steps.
pub struct Group {
    pub actions: u32,
    pub form: Form,
    /// `None` stands for `hbase:meta`.
    pub region: Result<Option<Arc<Served>>, Arc<Exception>>,
}

/// In all but the first, the actions are one write, with one step and one outcome.
#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Separate,
    Atomic,
    Conditional,
    /// As Java sends it before 2.4, with the condition outside the group.
    UnderBatchCondition,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Step {
    /// Where among the request's steps it stands.
    pub order: u32,
    pub group: u32,
    pub kind: Kind,
    pub row: Span,
    pub encoded: Span,
    pub cells: Span,
    /// The memory that it takes while it is under way.
    pub weight: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Kind {
    Read,
    Put,
    DeleteByTimestamp,
    /// Some of its edits name a column's newest version. Moved past a put, it would take that put's.
    DeleteOfNewest,
    Append,
    Increment,
    #[default]
    Other,
}

impl Kind {
    /// Whether it may share a write with its neighbours.
    pub fn is_plain_write(self) -> bool {
        matches!(self, Self::Put | Self::DeleteByTimestamp | Self::DeleteOfNewest)
    }
}

pub async fn plan(shared: &Shared, request: &Request, room: Room<'_>) -> Result<Plan> {
    if request.head.condition.is_some() && request.groups > 1 {
        return Err(Exception::refusal("a condition on the whole batch takes one group of actions"));
    }
    let entries = request.groups + request.actions;
    let list_bytes = request.groups * size_of::<Group>() + entries * ACTION_BYTES;
    room.add(list_bytes + entries.min(MOST_FAILURES) * FAILURE_BYTES).await?;
    let mut planner = Planner {
        request,
        room,
        block: BlockReader::new(&request.block),
        plan: Plan {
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
        let head: wire::GroupHead = room.compute(|| wire::decode_measured(request.message.slice_ref(encoded)))?;
        limits::check("the region's name", head.region.name.len(), "bytes", REGION_NAME_BYTES)?;
        let region = match planner.plan.groups.last() {
            Some(previous) if previous_name.as_ref() == Some(&head.region.name) => previous.region.clone(),
            _ if regions::is_meta(&head.region) => Ok(None),
            _ => shared.directory.serve(&head.region).await.map(Some).map_err(Arc::new),
        };
        let form = match head {
            wire::GroupHead { condition: Some(_), .. } => Form::Conditional,
            _ if request.head.condition.is_some() => Form::UnderBatchCondition,
            wire::GroupHead { atomic: true, .. } => Form::Atomic,
            _ => Form::Separate,
        };
        planner.add_group(encoded, Group { actions: 0, form, region }).await?;
        previous_name = Some(head.region.name);
    }
    room.charge.release(planner.decoding_bytes);
    let returns_cells = |step: &&Step| matches!(step.kind, Kind::Read | Kind::Append | Kind::Increment);
    let results = planner.plan.steps.iter().filter(returns_cells).count();
    limits::check("the batch", results, "gets, increments and appends", MOST_RESULTS)?;
    room.add(results * HAND_BACK_BYTES).await?;
    Ok(planner.plan)
}

struct Planner<'a> {
    request: &'a Request,
    room: Room<'a>,
    block: BlockReader<'a>,
    plan: Plan,
    /// What the call holds for decoding one piece of work at a time.
    decoding_bytes: usize,
    failures: usize,
}

impl Planner<'_> {
    async fn add_group(&mut self, encoded: &[u8], mut group: Group) -> Result<()> {
        if let Err(exception) = &group.region {
            self.count_failure(exception)?;
        }
        for action in actions_of(encoded) {
            group.actions += 1;
            if group.form == Form::Separate {
                self.add_step(action?, &group).await?;
            }
        }
        if group.form != Form::Separate {
            self.add_step(encoded, &group).await?;
        }
        self.plan.groups.push(group);
        consume_budget().await;
        Ok(())
    }

    /// Work for a region that is not served is decoded too, as its cells must be passed over.
    async fn add_step(&mut self, encoded: &[u8], group: &Group) -> Result<()> {
        consume_budget().await;
        let (request, atomic) = (self.request, group.form != Form::Separate);
        let (walked, encoded) = (4 * encoded.len(), request.span_of(encoded));
        let decoded = compute(walked, || request.measure(encoded, atomic))?;
        if decoded > self.decoding_bytes {
            self.room.add(decoded - self.decoding_bytes).await?;
            self.decoding_bytes = decoded;
        }
        let cells_start = self.block.offset();
        let (index, work) = compute(decoded.max(walked), || request.work(encoded, atomic, &mut self.block))?;
        if group.region.is_err() {
            return Ok(());
        }
        let (kind, weight) = match work.weigh() {
            Ok(weight) => (kind(&work, atomic), weight),
            Err(exception) => self.count_failure(&exception).map(|()| (Kind::Other, 0))?,
        };
        self.plan.steps.push(Step {
            order: self.plan.steps.len() as u32,
            group: self.plan.groups.len() as u32,
            kind,
            row: request.span_of(work.row()),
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

fn kind(work: &Work<'_>, atomic: bool) -> Kind {
    let mutations = match work {
        Work::Read(_) => return Kind::Read,
        Work::Refuse(_) => return Kind::Other,
        Work::Write(mutations) => mutations,
    };
    let (first, cells) = &mutations.first;
    if mutations.all().any(weight::appends) {
        Kind::Append
    } else if mutations.all().any(|mutation| mutation.kind() == Verb::Increment) {
        Kind::Increment
    } else if atomic || first.nonce != 0 {
        // A nonce stands for exactly this write.
        Kind::Other
    } else if first.kind() == Verb::Delete {
        if write::deletes_newest(first, cells.clone()) { Kind::DeleteOfNewest } else { Kind::DeleteByTimestamp }
    } else {
        Kind::Put
    }
}
