//! Many gets or mutations at once, with a result for each.

use crate::raw::{OrderedWrites, WriteAnswer};
use crate::{Error, ErrorKind, Get, Mutation, Outcome, Result, Row, Table};
use bytes::Bytes;
use futures::{StreamExt, stream};
use prost::Message;
use rangebase_proto::edit::Kind;
use rangebase_proto::limits;
use std::collections::HashMap;

/// Requests of one batch that are under way at a time.
const IN_FLIGHT: usize = 1024;
/// How large the puts to one row grow when they travel as one mutation.
const JOINED_BYTES: usize = 256 * 1024;

impl Table {
    /// Reads up to 100,000 rows, and returns a result for each, in order. Only a longer list fails as a whole.
    pub async fn get_many(&self, gets: impl IntoIterator<Item = impl Into<Get>>) -> Result<Vec<Result<Row>>> {
        let gets: Vec<Get> = bounded(gets.into_iter().map(Into::into))?;
        Ok(stream::iter(gets).map(|get| self.get(get)).buffered(IN_FLIGHT).collect().await)
    }

    /// Applies up to 100,000 mutations, and returns a result for each, in order. Only a longer list fails as a whole.
    ///
    /// Each mutation is atomic, but the batch is not. Those for one row are applied in the order given.
    ///
    /// ```no_run
    /// # use rangebase_client::Mutation;
    /// # async fn example(table: rangebase_client::Table) -> rangebase_client::Result<()> {
    /// let keys = ["a", "b", "c"];
    /// let results = table.mutate_many(keys.map(|key| Mutation::new(key).put("f", "seen", "yes"))).await?;
    /// for (key, result) in keys.iter().zip(results) {
    ///     if let Err(error) = result {
    ///         eprintln!("{key}: {error}");
    ///     }
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn mutate_many(&self, mutations: impl IntoIterator<Item = Mutation>) -> Result<Vec<Result<Outcome>>> {
        let mutations = bounded(mutations)?;
        let mut results = Vec::with_capacity(mutations.len());
        let mut rows =
            stream::iter(by_row(mutations))
                .map(|(places, mutations)| async move {
                    places.into_iter().zip(self.mutate_in_order(&mutations, false).await)
                })
                .buffer_unordered(IN_FLIGHT);
        while let Some(row) = rows.next().await {
            results.extend(row);
        }
        results.sort_unstable_by_key(|(place, _)| *place);
        Ok(results.into_iter().map(|(_, result)| result).collect())
    }

    /// Applies mutations of one row. Neighbouring puts travel together, so that a wide row does not cost a round trip
    /// per cell. With `gives_up`, none is sent after one has failed.
    pub(crate) async fn mutate_in_order(&self, mutations: &[Mutation], gives_up: bool) -> Vec<Result<Outcome>> {
        let (mut writes, mut results) = (OrderedWrites::new(mutations), Vec::with_capacity(mutations.len()));
        while let Some(sent) = writes.next(joinable_puts) {
            let result = self.mutate(join(sent)).await;
            let of_failure = |error| if gives_up { WriteAnswer::Unsettled } else { answer_of(error) };
            let ended = writes.answer(sent.len(), result.as_ref().err().map_or(WriteAnswer::Final, of_failure)).len();
            let unsent = |cause| {
                let message = format!("not sent, as an earlier write to the row got no answer: {cause}");
                Error::new(ErrorKind::Unavailable, message)
            };
            results.extend(
                (0..ended)
                    .map(|at| result.clone().map_err(|error| if at < sent.len() { error } else { unsent(error) })),
            );
        }
        results
    }
}

/// Stops reading at the limit, so that an endless list is refused too.
fn bounded<T>(items: impl IntoIterator<Item = T>) -> Result<Vec<T>> {
    let items: Vec<T> = items.into_iter().take(limits::BATCH_ITEMS + 1).collect();
    limits::check("the batch", items.len(), "items or more", limits::BATCH_ITEMS)?;
    Ok(items)
}

/// Each row's mutations, with their places in the batch.
fn by_row(mutations: Vec<Mutation>) -> Vec<(Vec<usize>, Vec<Mutation>)> {
    let mut rows: Vec<(Vec<usize>, Vec<Mutation>)> = Vec::new();
    let mut known = HashMap::<Bytes, usize>::with_capacity(mutations.len());
    for (place, mutation) in mutations.into_iter().enumerate() {
        let row = *known.entry(mutation.wire.row.clone()).or_insert_with(|| {
            rows.push(Default::default());
            rows.len() - 1
        });
        rows[row].0.push(place);
        rows[row].1.push(mutation);
    }
    rows
}

/// How many of the first mutations can travel as one.
fn joinable_puts(mutations: &[Mutation]) -> usize {
    let mut bytes = 0;
    let joinable = |mutation: &&Mutation| {
        bytes += mutation.wire.encoded_len();
        bytes <= JOINED_BYTES
            && mutation.durability == mutations[0].durability
            && mutation.wire.condition.is_none()
            && mutation.wire.edits.iter().all(|edit| edit.kind() == Kind::Put)
    };
    mutations.iter().take_while(joinable).count()
}

fn join(puts: &[Mutation]) -> Mutation {
    let settled = |put: &Mutation| {
        let mut put = put.clone();
        put.settle_ttl();
        put
    };
    let mut joined = settled(&puts[0]);
    joined.wire.edits.extend(puts[1..].iter().flat_map(|put| settled(put).wire.edits));
    joined
}

fn answer_of(error: &Error) -> WriteAnswer {
    match error.kind() {
        ErrorKind::InvalidArgument | ErrorKind::LimitExceeded | ErrorKind::FamilyNotFound => WriteAnswer::Refused,
        kind if kind == ErrorKind::OutcomeUnknown || error.is_retryable() => WriteAnswer::Unsettled,
        _ => WriteAnswer::Final,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Condition;

    #[test]
    fn only_plain_puts_are_joined() {
        let put = |qualifier| Mutation::new("r").put("f", qualifier, "v");
        let stops = [
            put("c").when(Condition::absent("f", "c")),
            put("c").increment("f", "n", 1),
            put("c").durability(crate::Durability::Os),
            put("c").put("f", "big", vec![0; JOINED_BYTES]),
        ];
        for stop in stops {
            let mutations = [put("a"), put("b"), stop.clone(), put("d")];
            let first_request = |mutations| OrderedWrites::new(mutations).next(joinable_puts).unwrap();
            assert_eq!(first_request(&mutations[..]), &mutations[..2]);
            assert_eq!(join(&mutations[..2]), put("a").put("f", "b", "v"));
            assert_eq!(join(first_request(&mutations[2..])), stop);
        }
    }

    #[test]
    fn an_endless_batch_is_refused() {
        assert!(bounded(0..).unwrap_err().to_string().ends_with("the limit is 100000"));
    }
}
