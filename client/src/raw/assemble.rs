//! Joins the pages of a scan into rows, for the client, the gateways and the tools alike. No I/O.
//!
//! A page may end inside a row, whose piece is then marked `partial`. The next page goes on with that row, or takes it
//! back: it *restarts* the row if its store snapshot was lost, and *withdraws* it if a filter rejects it after all.

use rangebase_proto::{Code, Error, Result, Row, ScanPage, text};
use std::collections::VecDeque;

/// Joins pages into rows. Its user takes rows out of `complete`, and may take cells out of `unfinished` early, to
/// pass them on or to store them elsewhere; the row is then completed without those.
#[derive(Default)]
pub struct RowAssembler {
    pub complete: VecDeque<Row>,
    /// The row that the last page ended inside.
    pub unfinished: Option<Row>,
    /// A page has added a piece to `unfinished` since [`Self::take_piece`].
    has_new_piece: bool,
}

impl RowAssembler {
    /// Comes before [`Self::add`]. Returns the unfinished row, if `page` takes it back.
    pub fn take_back(&mut self, page: &ScanPage) -> Option<Row> {
        self.unfinished.take_if(|_| page.row_restarted || page.row_withdrawn)
    }

    /// Takes the page's rows. It fails rather than let a row pass with a piece missing.
    pub fn add(&mut self, page: &mut ScanPage) -> Result<()> {
        let mut rows = std::mem::take(&mut page.rows);
        if let Some(next) = rows.first_mut()
            && let Some(mut begun) = self.unfinished.take_if(|begun| begun.key == next.key)
        {
            begun.cells.append(&mut next.cells);
            next.cells = begun.cells;
        }
        if self.unfinished.is_none() {
            self.unfinished = rows.pop_if(|last| last.partial);
            self.has_new_piece = true;
            // The first way reuses the page's list.
            if self.complete.is_empty() {
                self.complete = std::mem::take(&mut rows).into()
            } else {
                self.complete.extend(rows.drain(..))
            }
        }
        match &self.unfinished {
            Some(row) if !rows.is_empty() || page.next.is_none() => {
                Err(Error::new(Code::Internal, format!("the server never finished row '{}'", text::excerpt(&row.key))))
            }
            _ => Ok(()),
        }
    }

    /// Takes the cells that the unfinished row has so far, if a page has continued it since the last call.
    pub fn take_piece(&mut self) -> Option<Row> {
        let row = self.unfinished.as_mut().filter(|_| std::mem::take(&mut self.has_new_piece))?;
        Some(Row { key: row.key.clone(), cells: std::mem::take(&mut row.cells), partial: true })
    }
}
