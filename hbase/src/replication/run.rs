//! Writes a call's rows: many at once, and each row's writes one after another.

use super::edit::edit;
use super::plan::{Piece, Size, writes};
use super::report::{Cause, Refusal};
use super::request::WalBatch;
use super::tables::Target;
use crate::call::RpcCall;
use crate::cells::BlockReader;
use crate::exception::Exception;
use crate::memory::compute;
use crate::translate::weight::COPIES;
use bytes::{Bytes, BytesMut};
use futures::future::join;
use futures::stream::{FuturesUnordered, StreamExt};
use rangebase_proto::{Edit, Mutation, text};
use std::mem::take;
use tokio::task::coop::consume_budget;

/// The memory of the rows that are under way, which is about two thousand rows of 1 KiB. A heavier row runs alone.
const RUNNING_BYTES: usize = 8 << 20;
/// Neighbouring rows start together up to this weight.
const GROUP_BYTES: usize = RUNNING_BYTES / 4;
/// The memory of the future of a row that is under way.
const ROW_BYTES: usize = 2 << 10;
const CACHE_LINE_BYTES: usize = 64;
/// Of each piece. Further on, the processor reads ahead by itself.
const WARMED_LINES: usize = 32;

pub async fn run(batch: &WalBatch, pieces: &[Piece], tables: &[Target], call: RpcCall<'_>) -> Result<(), Refusal> {
    let block = &batch.block;
    let groups = call.compute(|| groups(block, pieces));
    let (total, heaviest) =
        groups.iter().fold((0, 0), |(total, most), &(_, weight)| (total + weight, weight.max(most)));
    let running_bytes = total.min(RUNNING_BYTES).max(heaviest);
    call.reserve(running_bytes).await.map_err(|exception| Cause::Write.of(exception))?;

    let mut groups = groups.into_iter().peekable();
    let (mut running, mut running_weight, mut failure) = (FuturesUnordered::new(), 0, None);
    loop {
        // After a failure the writes under way are still awaited, so that none lands behind the source's repeat.
        while let Some((group, weight)) =
            groups.next_if(|(_, weight)| failure.is_none() && running_weight + weight <= running_bytes)
        {
            running_weight += weight;
            running.push(async move { (write_group(block, group, &tables[group[0].table as usize]).await, weight) });
        }
        let Some((outcome, weight)) = running.next().await else { break };
        running_weight -= weight;
        failure = failure.or(outcome.err());
    }
    assert!(failure.is_some() || groups.peek().is_none(), "a group starts when no other runs");
    call.charge.release(running_bytes);
    failure.map_or(Ok(()), Err)
}

fn rows<'a>(block: &[u8], pieces: &'a [Piece]) -> impl Iterator<Item = &'a [Piece]> {
    pieces.chunk_by(|left, right| left.compare(right, block).is_eq())
}

/// Runs of whole rows of one table, each with the memory of its rows' heaviest writes.
fn groups<'a>(block: &[u8], mut pieces: &'a [Piece]) -> Vec<(&'a [Piece], usize)> {
    let (mut groups, mut count, mut total) = (Vec::new(), 0, 0);
    for row in rows(block, pieces) {
        let heaviest = writes(row).map(|(_, size)| weight(size)).max().expect("a row has a write");
        let weight = ROW_BYTES + usize::from(row[0].row_bytes) + heaviest;
        if count > 0 && (total + weight > GROUP_BYTES || row[0].table != pieces[0].table) {
            groups.push((pieces.split_off(..take(&mut count)).expect("they were counted"), take(&mut total)));
        }
        (count, total) = (count + row.len(), total + weight);
    }
    groups.extend((count > 0).then_some((pieces, total)));
    groups
}

/// The rows that this server leads, and that are one write each, are offered to it together.
async fn write_group(block: &Bytes, group: &[Piece], target: &Target) -> Result<(), Refusal> {
    consume_budget().await;
    warm(block, group);
    let (mut offered, mut others) = (Vec::new(), Vec::new());
    for row in rows(block, group) {
        let is_one_write =
            |&(pieces, size): &(&[Piece], Size)| pieces.len() == row.len() && weight(size) <= GROUP_BYTES;
        match writes(row).next().filter(is_one_write) {
            Some(write) if target.table.is_led_here(&block.slice_ref(row[0].row(block))) => offered.push(write),
            _ => others.push(row),
        }
    }
    let mutations = copies(block, &offered);
    let offer = async {
        let acknowledged = target.table.offer_here(mutations).await;
        let rest = offered.into_iter().zip(acknowledged).filter(|(_, is_done)| !is_done);
        write_rows(block, rest.map(|((row, _), _)| row).collect(), target).await
    };
    let (offered, others) = join(offer, write_rows(block, others, target)).await;
    offered.and(others)
}

/// Brings the pieces into the processor's cache. These reads overlap, where a parser would wait for each in turn.
fn warm(block: &[u8], pieces: &[Piece]) {
    let lines =
        pieces.iter().flat_map(|piece| block[piece.cells()].iter().step_by(CACHE_LINE_BYTES).take(WARMED_LINES));
    std::hint::black_box(lines.fold(0, |all, byte| all | byte));
}

/// The rows lie scattered in the block. Each later pass over them is faster if they lie together and in order.
fn copies(block: &Bytes, rows: &[(&[Piece], Size)]) -> Vec<Mutation> {
    let bytes = rows.iter().map(|(row, size)| usize::from(row[0].row_bytes) + size.bytes as usize);
    let mut strings = BytesMut::with_capacity(bytes.sum());
    let mut copy = |string: &[u8]| {
        strings.extend_from_slice(string);
        strings.split().freeze()
    };
    rows.iter().map(|&(row, size)| mutation(block, row, size, &mut copy)).collect()
}

/// Waits for all, even after a failure.
async fn write_rows(block: &Bytes, rows: Vec<&[Piece]>, target: &Target) -> Result<(), Refusal> {
    let mut running: FuturesUnordered<_> = rows.into_iter().map(|row| write_row(block, row, target)).collect();
    let mut outcome = Ok(());
    while let Some(next) = running.next().await {
        outcome = outcome.and(next);
    }
    outcome
}

/// Its strings count although they share the frame, as they are copied on their way to the region.
fn weight(size: Size) -> usize {
    COPIES * size.edits as usize * size_of::<Edit>() + size.bytes as usize
}

async fn write_row(block: &Bytes, row: &[Piece], target: &Target) -> Result<(), Refusal> {
    let key = row[0].row(block);
    for (pieces, size) in writes(row) {
        consume_budget().await;
        let mutation = compute(weight(size), || mutation(block, pieces, size, |string| block.slice_ref(string)));
        if let Err(error) = target.table.mutate(mutation, None, None).await {
            let (table, key, Exception { class, text }) = (target.table.name(), text::excerpt(key), error.into());
            return Err(Cause::Write.of(Exception::new(class, format!("table {table}, row '{key}': {text}"))));
        }
    }
    Ok(())
}

fn mutation(block: &Bytes, pieces: &[Piece], size: Size, mut keep: impl FnMut(&[u8]) -> Bytes) -> Mutation {
    let (row, mut edits) = (keep(pieces[0].row(block)), Vec::with_capacity(size.edits as usize));
    for piece in pieces {
        let mut cells = BlockReader::within(block, piece.cells());
        while cells.offset() < piece.cells().end {
            edits.push(edit(&cells.next_ref().expect("it was parsed"), &mut keep));
        }
    }
    Mutation { row, edits, condition: None }
}
