//! `export`: several regions are read and rendered at once, each a bounded way ahead of the file.

mod delimited;
mod jsonl;
mod sink;

pub use delimited::ExportOptions;

use crate::context::Context;
use crate::file_format::{FileFormat, is_standard_stream};
use crate::query::{Bounds, Consistency, Criteria};
use crate::scanner::{PARALLEL_REGIONS, RowScanner};
use crate::values::{self, Columns, usage};
use anyhow::Result;
use clap::Args;
use delimited::DelimitedRenderer;
use futures::StreamExt;
use rangebase_client::internal::RawTable;
use rangebase_proto::{KeyRange, Row, Scan};
use sink::Sink;
use std::collections::VecDeque;
use std::path::PathBuf;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

/// How many pages a region's reader may be ahead.
const CHUNKS_AHEAD: usize = 4;

#[derive(Args, Default)]
pub struct Export {
    pub table: String,
    /// A .jsonl, .csv or .tsv file, or - for standard output
    pub file: PathBuf,
    /// The format, if the extension does not give it [default: jsonl]
    #[arg(long, value_name = "FORMAT", ignore_case = true)]
    pub file_format: Option<FileFormat>,
    #[command(flatten)]
    pub bounds: Bounds,
    /// From the high keys to the low ones
    #[arg(long)]
    pub reverse: bool,
    /// FAMILY or FAMILY:QUALIFIER; may be repeated [default: all]
    #[arg(long = "column", value_name = "COLUMN", value_parser = values::columns)]
    pub columns: Vec<Columns>,
    /// Versions of each column in JSON Lines [default: all]
    #[arg(long, value_name = "N", value_parser = values::versions)]
    pub versions: Option<u32>,
    #[command(flatten)]
    pub criteria: Criteria,
    /// Write rows as their regions deliver them, which is faster on a cluster than key order
    #[arg(long)]
    pub unordered: bool,
    #[command(flatten)]
    pub consistency: Consistency,
    #[command(flatten, next_help_heading = "CSV and TSV")]
    pub delimited: ExportOptions,
}

/// Renders one region's rows.
trait Render: Clone + Send + 'static {
    /// Appends only whole lines to `out`, so that those of several regions can be interleaved.
    fn row(&mut self, row: Row, out: &mut Vec<u8>) -> Result<()>;
}

#[derive(Default)]
struct RenderedPage {
    text: Vec<u8>,
    rows: u64,
}

/// A read of the table, cut into pieces that can be read at once.
#[derive(Clone)]
struct TableRead {
    table: RawTable,
    scan: Scan,
    pieces: Vec<KeyRange>,
}

impl TableRead {
    fn scanners(&self) -> impl Iterator<Item = RowScanner> {
        let scan = |range: &KeyRange| Scan { ranges: vec![range.clone()], ..self.scan.clone() };
        self.pieces.iter().map(move |range| RowScanner::new(self.table.clone(), scan(range), None))
    }
}

impl Export {
    /// Returns the number of rows, or `None` if they went to standard output, which a report would spoil.
    pub async fn run(self, context: &Context) -> Result<Option<u64>> {
        let named = self.file_format.map_or_else(|| FileFormat::of(&self.file), |given| Ok(Some(given)))?;
        let has_csv_flags = self.delimited != ExportOptions::default();
        let format = named.unwrap_or(if has_csv_flags { FileFormat::Csv } else { FileFormat::Jsonl });
        let versions = match format {
            FileFormat::Jsonl if has_csv_flags => return Err(usage("JSON Lines takes no flag for CSV and TSV")),
            FileFormat::Jsonl => self.versions.unwrap_or(values::ALL_VERSIONS),
            _ if self.versions.is_some_and(|versions| versions > 1) => {
                return Err(usage("CSV and TSV hold only the newest version: export to .jsonl"));
            }
            _ => 1,
        };
        let source = self.source(context, versions).await?;
        let mut sink = Sink::create(&self.file)?;
        let write = async {
            if format == FileFormat::Jsonl {
                return self.write(context, &source, jsonl::JsonLinesRenderer::default(), &mut sink).await;
            }
            let table = DelimitedRenderer::survey(context, &source, format, &self.columns, &self.delimited).await?;
            sink.write(&table.header()?)?;
            self.write(context, &source, table, &mut sink).await
        };
        // Standard output may block, and leaves nothing to tidy up.
        let rows = if is_standard_stream(&self.file) { write.await? } else { context.interruptible(write).await? };
        Ok(sink.finish()?.then_some(rows))
    }

    async fn source(&self, context: &Context, versions: u32) -> Result<TableRead> {
        let table = self.consistency.table(context, &self.table).await?;
        let mut pieces = self.criteria.pieces(&table, self.bounds.ranges(&table.schema(), self.reverse)?).await?;
        if self.reverse {
            pieces.reverse();
        }
        let scan = Scan {
            reverse: self.reverse,
            selection: Some(self.criteria.selection(context, &table.schema(), &self.columns, versions)?),
            max_staleness_ms: self.consistency.max_staleness_ms(),
            ..Default::default()
        };
        Ok(TableRead { table, scan, pieces })
    }

    /// Returns the number of rows.
    async fn write(&self, context: &Context, source: &TableRead, render: impl Render, sink: &mut Sink) -> Result<u64> {
        let progress =
            if sink.is_terminal() { indicatif::ProgressBar::hidden() } else { context.observer.progress(None) };
        let mut readers = source.scanners().map(|scanner| PieceReader::start(scanner, render.clone()));
        let mut rows = 0;
        let mut write = |chunk: RenderedPage| {
            rows += chunk.rows;
            progress.inc(chunk.text.len() as u64);
            sink.write(&chunk.text)
        };
        if self.unordered {
            let chunks = |reader: PieceReader| {
                Box::pin(futures::stream::unfold(reader, async |mut reader| {
                    reader.next().await.transpose().map(|chunk| (chunk, reader))
                }))
            };
            let mut chunks = futures::stream::iter(readers).flat_map_unordered(PARALLEL_REGIONS, chunks);
            while let Some(chunk) = chunks.next().await {
                write(chunk?)?;
            }
        } else {
            let mut running: VecDeque<_> = readers.by_ref().take(PARALLEL_REGIONS).collect();
            while let Some(mut reader) = running.pop_front() {
                while let Some(chunk) = reader.next().await? {
                    write(chunk)?;
                }
                running.extend(readers.next());
            }
        }
        Ok(rows)
    }
}

/// A task that reads and renders one piece of the table.
struct PieceReader {
    chunks: mpsc::Receiver<RenderedPage>,
    task: Option<AbortOnDropHandle<Result<()>>>,
}

impl PieceReader {
    fn start(mut scanner: RowScanner, mut render: impl Render) -> Self {
        let (sender, chunks) = mpsc::channel(CHUNKS_AHEAD);
        let task = tokio::spawn(async move {
            while let Some(rows) = scanner.next().await? {
                let mut chunk = RenderedPage::default();
                for row in rows {
                    chunk.rows += u64::from(!row.partial);
                    render.row(row, &mut chunk.text)?;
                }
                sender.send(chunk).await?;
            }
            Ok(())
        });
        Self { chunks, task: Some(AbortOnDropHandle::new(task)) }
    }

    /// `None` only if the task read its piece to the end.
    async fn next(&mut self) -> Result<Option<RenderedPage>> {
        let chunk = self.chunks.recv().await;
        if let Some(task) = self.task.take_if(|_| chunk.is_none()) {
            task.await??;
        }
        Ok(chunk)
    }
}
