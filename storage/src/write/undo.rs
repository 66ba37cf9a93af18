//! Takes back the edits of a mutation that is refused halfway.

use super::Batch;
use super::column::{Column, Tally};
use super::row::Row;
use bytes::Bytes;
use std::collections::BTreeSet;

/// Rows are named by their index in the batch. Each part is saved once, however often it is edited.
#[derive(Default)]
pub struct Undo<'a> {
    saved: Vec<(usize, Saved)>,
    parts: BTreeSet<(usize, Option<&'a Bytes>)>,
}

enum Saved {
    Row(Box<Row>),
    Column(Bytes, Option<Column>, Tally),
}

impl<'a> Undo<'a> {
    /// Comes before an edit of one column, or without a `qualifier` of all.
    pub fn save(&mut self, index: usize, row: &Row, qualifier: Option<&'a Bytes>) {
        if self.parts.contains(&(index, None)) || !self.parts.insert((index, qualifier)) {
            return;
        }
        let saved = match qualifier {
            Some(qualifier) => Saved::Column(qualifier.clone(), row.columns.get(qualifier).cloned(), row.tally),
            None => Saved::Row(Box::new(row.clone())),
        };
        self.saved.push((index, saved));
    }

    pub fn restore(self, batch: &mut Batch<'_>) {
        for (index, saved) in self.saved.into_iter().rev() {
            let row = batch.open(index);
            match saved {
                Saved::Row(saved) => *row = *saved,
                Saved::Column(qualifier, column, tally) => {
                    match column {
                        Some(column) => row.columns.insert(qualifier, column),
                        None => row.columns.remove(&qualifier),
                    };
                    row.tally = tally;
                }
            }
        }
    }
}
