//! Writing a backup of a table that keeps serving.

use super::format::{Draft, MANIFEST, Manifest, PART_BYTES, Part};
use super::location::{Location, S3Options};
use crate::context::Context;
use crate::output::{self, counted};
use crate::scanner::{PARALLEL_REGIONS, Scanner, by_region};
use crate::values::ALL_VERSIONS;
use anyhow::{Context as _, Result, ensure};
use clap::Args;
use futures::{StreamExt, TryStreamExt, stream};
use indicatif::ProgressBar;
use parking_lot::Mutex;
use rangebase_proto::region::Origin;
use rangebase_proto::{CreateTable, FamilySelection, KeyRange, Scan, Selection, TableSchema, limits};
use serde_json::json;
use std::time::{SystemTime, UNIX_EPOCH};

#[derive(Args)]
pub struct Backup {
    table: String,
    /// A folder or s3://BUCKET/PATH that holds no backup yet
    url: String,
    #[command(flatten)]
    s3: S3Options,
}

impl Backup {
    pub async fn run(self, context: &Context) -> Result<()> {
        let definition = definition(context, &self.table).await?;
        let location = Location::open(&self.url, &self.s3, true)?;
        let run = Run { context, url: &self.url, location, id: rand::random(), written: Mutex::default() };
        run.ensure_vacant().await?;
        let manifest = match context.interruptible(run.copy(definition)).await {
            Ok(manifest) => manifest,
            Err(error) => {
                // Tidying up is a courtesy: parts without a manifest are no backup.
                let _ = context.interruptible(run.remove_parts()).await;
                return Err(error.context(format!("no backup was made in {}", self.url)));
            }
        };
        let stored = run.location.write(MANIFEST, manifest.encode()?.into()).await;
        stored.with_context(|| format!("cannot write {MANIFEST} in {}", self.url))?;
        let (rows, bytes) = (manifest.rows(), manifest.bytes());
        let summary =
            format!("Backed up {} of {} to {} ({}).", counted(rows, "row"), self.table, self.url, output::size(bytes));
        context.format().report(summary, json!({ "rows": rows, "bytes": bytes }))
    }
}

/// The schema, and the boundaries that the user chose. The others depend on the cluster, and come back by themselves.
async fn definition(context: &Context, table: &str) -> Result<CreateTable> {
    let schema = context.schema(table).await?;
    let regions = context.admin().list_regions(table).await?.into_iter().filter_map(|status| status.route?.region);
    let chosen = regions.filter(|region| region.origin() == Origin::User).map(|region| region.range().start.clone());
    let split_at = chosen.filter(|start| !start.is_empty()).take(limits::SPLIT_POINTS).collect();
    Ok(CreateTable { schema: Some(schema), split_at })
}

fn now_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_millis() as i64)
}

struct Run<'a> {
    context: &'a Context,
    url: &'a str,
    location: Location,
    /// Names the folder of its parts, so that two runs never write to the same object.
    id: u64,
    written: Mutex<Vec<String>>,
}

impl Run<'_> {
    async fn ensure_vacant(&self) -> Result<()> {
        let taken = self.location.exists(MANIFEST).await.with_context(|| format!("cannot reach {}", self.url))?;
        ensure!(!taken, "{} already holds a backup, which is never overwritten: name a new place", self.url);
        Ok(())
    }

    /// Stores the parts, and returns the manifest that would complete the backup.
    async fn copy(&self, definition: CreateTable) -> Result<Manifest> {
        let started_ms = now_ms();
        let schema = definition.schema.clone().unwrap_or_default();
        let table = self.context.table(&schema.name).await?;
        let (pieces, estimated_bytes) = by_region(self.context, &schema.name, &[KeyRange::default()]).await?;
        let progress = output::progress(Some(estimated_bytes));
        // By name, so that a family added meanwhile does not put cells in the backup that its schema lacks.
        let families = schema
            .families
            .iter()
            .map(|family| FamilySelection { family: family.name.clone().into(), ..Default::default() });
        let selection = Selection { families: families.collect(), max_versions: ALL_VERSIONS, ..Default::default() };
        let copy_piece = |(piece, range)| {
            let scan = Scan { ranges: vec![range], selection: Some(selection.clone()), ..Default::default() };
            self.copy_piece(piece, Scanner::new(table.clone(), scan, None), &progress)
        };
        let pieces = stream::iter(pieces.into_iter().enumerate()).map(copy_piece);
        let mut parts: Vec<Part> = pieces.buffer_unordered(PARALLEL_REGIONS).try_concat().await?;
        parts.sort_by(|left, right| left.path.cmp(&right.path));
        ensure!(
            holds_same_cells(&schema, &self.context.schema(&schema.name).await?),
            "table {} was truncated or replaced meanwhile, or its families changed",
            schema.name
        );
        self.ensure_vacant().await?;
        let definition = Manifest::encode_definition(&definition);
        Ok(Manifest { table: schema.name, definition, started_ms, finished_ms: now_ms(), parts })
    }

    async fn copy_piece(&self, piece: usize, mut scanner: Scanner, progress: &ProgressBar) -> Result<Vec<Part>> {
        let (mut parts, mut draft) = (Vec::new(), Draft::default());
        loop {
            let rows = scanner.next().await?;
            let before = draft.bytes();
            rows.iter().flatten().for_each(|row| draft.push(row));
            progress.inc((draft.bytes() - before) as u64);
            if draft.bytes() >= PART_BYTES || (rows.is_none() && draft.bytes() > 0) {
                let path = format!("parts-{:016x}/{piece:06}-{:06}.lz4", self.id, parts.len());
                parts.push(self.store(std::mem::take(&mut draft), path).await?);
            }
            if rows.is_none() {
                return Ok(parts);
            }
        }
    }

    async fn store(&self, draft: Draft, path: String) -> Result<Part> {
        let (part, packed) = tokio::task::spawn_blocking(|| draft.pack(path)).await?;
        self.location.write(&part.path, packed).await?;
        self.written.lock().push(part.path.clone());
        Ok(part)
    }

    async fn remove_parts(&self) -> Result<()> {
        let written = std::mem::take(&mut *self.written.lock());
        for path in written {
            self.location.remove(&path).await?;
        }
        Ok(())
    }
}

/// Whether what was read under `after` can be restored under `before`.
fn holds_same_cells(before: &TableSchema, after: &TableSchema) -> bool {
    before.id == after.id && before.families.iter().all(|family| after.families.contains(family))
}
