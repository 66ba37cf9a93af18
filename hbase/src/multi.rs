//! Multi: many actions in one call. Those on one row run in the order given; different rows run together.

use crate::cells::{self, BlockReader, ReplyCells};
use crate::data::{self, Outcome};
use crate::directory::Served;
use crate::exception::{Class, Exception, Result};
use crate::rpc::{Call, Reply};
use crate::translate::write::Write;
use crate::{Shared, meta, regions, wire};
use bytes::Bytes;
use futures::stream::{self, StreamExt};
use rangebase_client::internal::proto::limits;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const ROWS_AT_ONCE: usize = 256;
/// Past this many bytes of cells, the remaining actions that return cells are handed back for the client to send again.
const REPLY_BYTES: usize = 32 << 20;

/// The actions that a request lists under one region name.
struct Group {
    /// The client's number for each action.
    indexes: Vec<u32>,
    /// The actions are one write, with one outcome.
    atomic: bool,
    /// `None` stands for `hbase:meta`.
    region: Result<Option<Arc<Served>>>,
}

struct Step {
    /// Where in the request it stands.
    order: usize,
    group: usize,
    work: Work,
}

enum Work {
    Read(Box<wire::Get>),
    Write(Write),
    Refuse(Exception),
}

impl Step {
    fn row(&self) -> &[u8] {
        match &self.work {
            Work::Read(get) => &get.row,
            Work::Write(write) => &write.mutation.row,
            Work::Refuse(_) => &[],
        }
    }
}

pub async fn multi(shared: &Shared, call: Call) -> Result<Reply> {
    let request: wire::MultiRequest = wire::decode(call.message)?;
    let actions = request.regions.iter().map(|group| group.actions.len().max(1)).sum();
    limits::check("the batch", actions, "actions", limits::BATCH_ITEMS)?;
    let (groups, steps) = plan(shared, request, &call.cell_block).await?;
    let outcomes = run(shared, &groups, steps).await;
    Ok(reply(groups, outcomes, call.takes_blocks))
}

async fn plan(shared: &Shared, request: wire::MultiRequest, block: &Bytes) -> Result<(Vec<Group>, Vec<Step>)> {
    let mut block = BlockReader::new(block);
    let (mut groups, mut steps) = (Vec::<Group>::new(), Vec::new());
    let mut previous_region = None;
    for wire::RegionActions { region, atomic, actions, condition } in request.regions {
        let condition = condition.or_else(|| request.condition.clone().map(Box::new));
        let atomic = atomic || condition.is_some();
        let indexes = actions.iter().map(|action| action.index).collect();
        let mut works = Vec::with_capacity(actions.len());
        for action in actions {
            works.push(match (action.mutation, action.get) {
                (Some(mutation), _) => {
                    let claimed = block.claim(mutation.cells_in_block)?;
                    Write::new(*mutation, claimed, request.nonce_group).map_or_else(Work::Refuse, Work::Write)
                }
                (None, Some(get)) => Work::Read(get),
                _ if action.coprocessor_call.is_some() => Work::Refuse(Exception::not_offered("coprocessors")),
                _ => Work::Refuse(Exception::refusal("an action is neither a get nor a mutation")),
            });
        }
        if atomic {
            works =
                vec![unite(works).and_then(|write| write.only_if(condition)).map_or_else(Work::Refuse, Work::Write)];
        }
        let served = match groups.last() {
            Some(previous) if previous_region.as_ref() == Some(&region) => previous.region.clone(),
            _ if regions::is_meta(&region) => Ok(None),
            _ => shared.directory.serve(&region).await.map(Some),
        };
        if served.is_ok() {
            let orders = steps.len()..;
            steps.extend(works.into_iter().zip(orders).map(|(work, order)| Step { order, group: groups.len(), work }));
        }
        groups.push(Group { indexes, atomic, region: served });
        previous_region = Some(region);
    }
    Ok((groups, steps))
}

fn unite(works: Vec<Work>) -> Result<Write> {
    let writes = works.into_iter().map(|work| match work {
        Work::Write(write) => Ok(write),
        Work::Read(_) => Err(Exception::refusal("an atomic group cannot hold a get")),
        Work::Refuse(exception) => Err(exception),
    });
    let united = writes.reduce(|first, next| first?.followed_by(next?));
    united.unwrap_or_else(|| Err(Exception::refusal("an atomic group is empty")))
}

/// Returns an outcome for each step, in the request's order.
async fn run(shared: &Shared, groups: &[Group], mut steps: Vec<Step>) -> Vec<Result<Outcome>> {
    let mut outcomes = Vec::with_capacity(steps.len());
    steps.sort_by(|left, right| left.row().cmp(right.row()));
    let mut steps = steps.into_iter().peekable();
    let rows = std::iter::from_fn(move || {
        let mut row = vec![steps.next()?];
        while let Some(step) = steps.next_if(|step| step.row() == row[0].row()) {
            row.push(step);
        }
        Some(row)
    });
    let reply_bytes = AtomicUsize::new(0);
    let runs = rows.map(|row| run_row(shared, groups, row, &reply_bytes));
    let mut finished = stream::iter(runs).buffer_unordered(ROWS_AT_ONCE);
    while let Some(row) = finished.next().await {
        outcomes.extend(row);
    }
    outcomes.sort_unstable_by_key(|(order, _)| *order);
    outcomes.into_iter().map(|(_, outcome)| outcome).collect()
}

async fn run_row(
    shared: &Shared,
    groups: &[Group],
    steps: Vec<Step>,
    reply_bytes: &AtomicUsize,
) -> Vec<(usize, Result<Outcome>)> {
    let mut outcomes: Vec<(usize, Result<Outcome>)> = Vec::with_capacity(steps.len());
    let too_large = || Exception::new(Class::ResultTooLarge, format!("the reply is past {REPLY_BYTES} bytes"));
    for Step { order, group, work } in steps {
        let served = groups[group].region.as_ref().ok().and_then(Option::as_deref);
        let is_read = matches!(work, Work::Read(_));
        let returns_cells = is_read || matches!(&work, Work::Write(write) if write.returns_cells);
        let mut outcome = match (outcomes.last(), work, served) {
            // What the client sends again must not land on top of what it meant to follow.
            (Some((_, Err(earlier))), ..) if earlier.class.is_retried() => Err(earlier.clone()),
            (_, Work::Refuse(exception), _) => Err(exception),
            _ if returns_cells && reply_bytes.load(Relaxed) > REPLY_BYTES => Err(too_large()),
            (_, Work::Read(get), Some(served)) => data::read_row(&served.table, *get).await,
            (_, Work::Read(get), None) => Box::pin(data::read_meta(shared, *get)).await,
            (_, Work::Write(write), Some(served)) => data::write_row(&served.table, write).await,
            (_, Work::Write(_), None) => Err(meta::read_only()),
        };
        if let Ok(Outcome { row: Some(row), .. }) = &outcome
            && reply_bytes.fetch_add(cells::encoded_bytes(row), Relaxed) > REPLY_BYTES
            && is_read
        {
            outcome = Err(too_large());
        }
        outcomes.push((order, outcome));
    }
    outcomes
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
