//! Turns a batch into steps, and weighs each. A step is translated only when its turn comes.

use crate::cells::BlockReader;
use crate::directory::Served;
use crate::exception::{Exception, Result};
use crate::translate::weight;
use crate::translate::write::Write;
use crate::{Shared, regions, wire};
use bytes::Bytes;
use rangebase_client::internal::proto::limits;
use std::sync::Arc;
use tokio::task::coop::consume_budget;

/// The actions that a request lists under one region name.
pub struct Group {
    /// The client's number for each action.
    pub indexes: Vec<u32>,
    /// The actions are one write, with one outcome.
    pub atomic: bool,
    /// `None` stands for `hbase:meta`.
    pub region: Result<Option<Arc<Served>>>,
}

pub struct Step<'a> {
    /// Where in the request it stands.
    pub order: usize,
    pub group: usize,
    pub work: Work<'a>,
    /// The memory that it takes while it is under way.
    pub weight: usize,
    /// The memory of a write's result, as far as it is known.
    pub result_weight: usize,
}

pub enum Work<'a> {
    Read(Box<wire::Get>),
    Write(Mutations<'a>),
    Refuse(Exception),
}

/// One mutation with its cells.
type Part<'a> = (Box<wire::Mutation>, BlockReader<'a>);

/// One atomic change of one row.
pub struct Mutations<'a> {
    first: Part<'a>,
    rest: Vec<Part<'a>>,
    condition: Option<Box<wire::Condition>>,
}

impl Mutations<'_> {
    fn all(&self) -> impl Iterator<Item = &wire::Mutation> {
        std::iter::once(&self.first).chain(&self.rest).map(|(mutation, _)| &**mutation)
    }

    pub fn appends(&self) -> bool {
        self.all().any(weight::appends)
    }

    pub fn translate(self, nonce_group: u64) -> Result<Write> {
        let translate = |(mutation, cells): Part<'_>| Write::new(*mutation, cells, nonce_group);
        let first = translate(self.first)?;
        let united = self.rest.into_iter().try_fold(first, |write, next| write.followed_by(translate(next)?))?;
        united.only_if(self.condition)
    }

    fn weigh(&self, in_block: bool) -> Result<(usize, usize)> {
        limits::check("the mutation", self.all().map(weight::edits).sum(), "edits", limits::MUTATION_EDITS)?;
        let weight = self.all().map(weight::mutation).sum::<Result<usize>>()?;
        weight::check_result(self.all())?;
        let result_weight = self.all().map(|mutation| weight::result(mutation, in_block)).sum();
        Ok((weight + weight::condition(self.condition.as_deref())?, result_weight))
    }
}

impl<'a> Step<'a> {
    fn new(order: usize, group: usize, work: Work<'a>, in_block: bool) -> Self {
        let weights = match &work {
            Work::Read(get) => weight::get(get).map(|weight| (weight, 0)),
            Work::Write(mutations) => mutations.weigh(in_block),
            Work::Refuse(_) => Ok((0, 0)),
        };
        let (work, (weight, result_weight)) = match weights {
            Ok(weights) => (work, weights),
            Err(exception) => (Work::Refuse(exception), (0, 0)),
        };
        Self { order, group, work, weight, result_weight }
    }

    pub fn row(&self) -> &[u8] {
        match &self.work {
            Work::Read(get) => &get.row,
            Work::Write(mutations) => &mutations.first.0.row,
            Work::Refuse(_) => &[],
        }
    }
}

pub async fn plan<'a>(
    shared: &Shared,
    mut request: wire::MultiRequest,
    block: &'a Bytes,
    in_block: bool,
) -> Result<(Vec<Group>, Vec<Step<'a>>)> {
    if request.condition.is_some() && request.regions.iter().filter(|group| group.condition.is_none()).count() > 1 {
        return Err(Exception::refusal("a condition on the whole batch takes one group of actions"));
    }
    let mut block = BlockReader::new(block);
    let (mut groups, mut steps) = (Vec::<Group>::new(), Vec::new());
    let mut previous_region = None;
    for wire::RegionActions { region, atomic, actions, condition } in request.regions {
        let condition = condition.or_else(|| request.condition.take().map(Box::new));
        let atomic = atomic || condition.is_some();
        let indexes = actions.iter().map(|action| action.index).collect();
        let mut works = Vec::with_capacity(actions.len());
        for action in actions {
            works.push(match (action.mutation, action.get) {
                (Some(mutation), _) => {
                    let claimed = block.claim(mutation.cells_in_block)?;
                    Work::Write(Mutations { first: (mutation, claimed), rest: Vec::new(), condition: None })
                }
                (None, Some(get)) => Work::Read(get),
                _ if action.coprocessor_call.is_some() => Work::Refuse(Exception::not_offered("coprocessors")),
                _ => Work::Refuse(Exception::refusal("an action is neither a get nor a mutation")),
            });
        }
        if atomic {
            works = vec![unite(works, condition).map_or_else(Work::Refuse, Work::Write)];
        }
        let served = match groups.last() {
            Some(previous) if previous_region.as_ref() == Some(&region) => previous.region.clone(),
            _ if regions::is_meta(&region) => Ok(None),
            _ => shared.directory.serve(&region).await.map(Some),
        };
        for work in works.into_iter().filter(|_| served.is_ok()) {
            steps.push(Step::new(steps.len(), groups.len(), work, in_block));
            consume_budget().await;
        }
        groups.push(Group { indexes, atomic, region: served });
        previous_region = Some(region);
    }
    Ok((groups, steps))
}

fn unite(works: Vec<Work<'_>>, condition: Option<Box<wire::Condition>>) -> Result<Mutations<'_>> {
    let mut parts = works.into_iter().map(|work| match work {
        Work::Write(mutations) => Ok(mutations.first),
        Work::Read(_) => Err(Exception::refusal("an atomic group cannot hold a get")),
        Work::Refuse(exception) => Err(exception),
    });
    let first = parts.next().unwrap_or_else(|| Err(Exception::refusal("an atomic group is empty")))?;
    Ok(Mutations { first, rest: parts.collect::<Result<_>>()?, condition })
}
