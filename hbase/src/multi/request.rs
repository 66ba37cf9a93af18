//! A batch as it arrived, and the decoding of one piece of work out of it.

use crate::cells::BlockReader;
use crate::exception::{Exception, Result};
use crate::translate::weight;
use crate::translate::write::Write;
use crate::wire::{self, decode_measured, layout};
use bytes::Bytes;
use rangebase_proto::limits;
use std::ops::Range;

/// The limit on a batch's actions: more puts than fit the largest frame. An empty group counts as one.
const MOST_ACTIONS: usize = 4_000_000;
const GROUPS_FIELD: u32 = 1;
const ACTIONS_FIELD: u32 = 3;

/// The encoded `Multi` message and its cell block, with their counts.
pub struct MultiRequest {
    pub message: Bytes,
    pub block: Bytes,
    pub head: wire::BatchHead,
    pub groups: usize,
    pub actions: usize,
}

/// A part of the message or of the block, in half the space of a slice.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Span {
    start: u32,
    end: u32,
}

impl Span {
    pub fn new(range: Range<usize>) -> Self {
        let narrow = |offset| u32::try_from(offset).expect("a frame is shorter than 4 GiB");
        Self { start: narrow(range.start), end: narrow(range.end) }
    }

    pub fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

pub enum Operation<'a> {
    Read(Box<wire::Get>),
    Write(Mutations<'a>),
    Refuse(Exception),
}

/// One mutation with its cells.
type MutationCells<'a> = (Box<wire::Mutation>, BlockReader<'a>);

/// One atomic change of one row.
pub struct Mutations<'a> {
    pub first: MutationCells<'a>,
    rest: Vec<MutationCells<'a>>,
    condition: Option<Box<wire::Condition>>,
}

impl MultiRequest {
    pub fn new(message: Bytes, block: Bytes) -> Result<Self> {
        let (mut groups, mut actions, mut counted) = (0, 0, 0);
        for group in layout::repeated(&message, GROUPS_FIELD) {
            let own = actions_of(group?).try_fold(0, |count: usize, action| action.map(|_| count + 1))?;
            (groups, actions, counted) = (groups + 1, actions + own, counted + own.max(1));
            limits::check("the batch", counted, "actions or more", MOST_ACTIONS)?;
        }
        Ok(Self { head: decode_measured(message.clone())?, message, block, groups, actions })
    }

    pub fn encoded_groups(&self) -> impl Iterator<Item = Result<&[u8]>> {
        layout::repeated(&self.message, GROUPS_FIELD)
    }

    /// `part` is of the message, as are the byte fields that are decoded from it.
    pub fn span_of(&self, part: &[u8]) -> Span {
        let Some(first) = part.first() else { return Span::default() };
        let start = std::ptr::from_ref(first).addr().wrapping_sub(self.message.as_ptr().addr());
        assert!(start < self.message.len(), "decoding shares the message's bytes");
        Span::new(start..start + part.len())
    }

    pub fn bytes(&self, span: Span) -> &[u8] {
        &self.message[span.range()]
    }

    /// The memory that [`decode`](Self::decode) takes.
    pub fn measure(&self, encoded: Span, atomic: bool) -> Result<usize> {
        if !atomic {
            return layout::measure_in_batch(&layout::ACTION, self.bytes(encoded));
        }
        let outer_condition = self.head.condition.as_ref().map_or(0, Bytes::len);
        Ok(layout::measure_in_batch(&layout::ATOMIC_GROUP, self.bytes(encoded))? + outer_condition)
    }

    /// Decodes an action, or a whole `atomic` group, and claims its cells. Returns the client's number for the
    /// action too. After an error the rest of the request makes no sense.
    pub fn decode<'a>(&self, encoded: Span, atomic: bool, cells: &mut BlockReader<'a>) -> Result<(u32, Operation<'a>)> {
        let encoded = self.message.slice(encoded.range());
        if !atomic {
            let action: wire::Action = decode_measured(encoded)?;
            return Ok((action.index, single(action, cells)?));
        }
        let wire::RegionActions { actions, condition, .. } = decode_measured(encoded)?;
        let condition = match condition {
            None => self.head.condition.clone().map(decode_measured).transpose()?,
            own => own,
        };
        let operations = actions.into_iter().map(|action| single(action, cells)).collect::<Result<_>>()?;
        Ok((0, unite(operations, condition).map_or_else(Operation::Refuse, Operation::Write)))
    }
}

pub fn actions_of(group: &[u8]) -> impl Iterator<Item = Result<&[u8]>> {
    layout::repeated(group, ACTIONS_FIELD)
}

fn single<'a>(action: wire::Action, cells: &mut BlockReader<'a>) -> Result<Operation<'a>> {
    Ok(match (action.mutation, action.get) {
        (Some(mutation), _) => {
            let claimed = cells.claim(mutation.cells_in_block)?;
            Operation::Write(Mutations { first: (mutation, claimed), rest: Vec::new(), condition: None })
        }
        (None, Some(get)) => Operation::Read(get),
        _ if action.coprocessor_call.is_some() => Operation::Refuse(Exception::not_offered("coprocessors")),
        _ => Operation::Refuse(Exception::refusal("an action is neither a get nor a mutation")),
    })
}

fn unite(operations: Vec<Operation<'_>>, condition: Option<Box<wire::Condition>>) -> Result<Mutations<'_>> {
    let mut parts = operations.into_iter().map(|operation| match operation {
        Operation::Write(mutations) => Ok(mutations.first),
        Operation::Read(_) => Err(Exception::refusal("an atomic group cannot hold a get")),
        Operation::Refuse(exception) => Err(exception),
    });
    let first = parts.next().unwrap_or_else(|| Err(Exception::refusal("an atomic group is empty")))?;
    Ok(Mutations { first, rest: parts.collect::<Result<_>>()?, condition })
}

impl Operation<'_> {
    pub fn row(&self) -> &[u8] {
        match self {
            Self::Read(get) => &get.row,
            Self::Write(mutations) => &mutations.first.0.row,
            Self::Refuse(_) => &[],
        }
    }

    /// The memory that it takes while it is under way. An error is the action's own failure.
    pub fn weigh(&self) -> Result<usize> {
        match self {
            Self::Read(get) => weight::get(get),
            Self::Write(mutations) => mutations.weigh(),
            Self::Refuse(exception) => Err(exception.clone()),
        }
    }
}

impl Mutations<'_> {
    pub fn all(&self) -> impl Iterator<Item = &wire::Mutation> {
        std::iter::once(&self.first).chain(&self.rest).map(|(mutation, _)| &**mutation)
    }

    pub fn translate(self, nonce_group: u64) -> Result<Write> {
        let translate = |(mutation, cells): MutationCells<'_>| Write::new(*mutation, cells, nonce_group);
        let first = translate(self.first)?;
        let united = self.rest.into_iter().try_fold(first, |write, next| write.followed_by(translate(next)?))?;
        united.only_if(self.condition)
    }

    fn weigh(&self) -> Result<usize> {
        limits::check("the mutation", self.all().map(weight::edits).sum(), "edits", limits::MUTATION_EDITS)?;
        let weight = self.all().map(weight::mutation).sum::<Result<usize>>()?;
        weight::check_result(self.all())?;
        Ok(weight + weight::condition(self.condition.as_deref())?)
    }

    /// The memory of its result, as far as that is known before the write.
    pub fn result_weight(&self, in_block: bool) -> usize {
        self.all().map(|mutation| weight::result(mutation, in_block)).sum()
    }
}
