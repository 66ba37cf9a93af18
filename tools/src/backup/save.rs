//! Writing a backup of a table that keeps serving.

use super::BackupReport;
use super::format::{Manifest, PART_BYTES, Part, PartBuilder};
use super::location::Location;
use super::s3::S3Options;
use super::upload::Upload;
use crate::context::Context;
use crate::scanner::{PARALLEL_REGIONS, RowScanner};
use crate::values::ALL_VERSIONS;
use anyhow::{Result, ensure};
use clap::Args;
use futures::{StreamExt, TryStreamExt, stream};
use indicatif::ProgressBar;
use rangebase_proto::region::Origin;
use rangebase_proto::{CreateTable, FamilySelection, KeyRange, Scan, Selection, TableSchema, limits};
use rangebase_system::wall_clock_ms;

#[derive(Args, Default)]
pub struct Backup {
    pub table: String,
    /// A folder or s3://BUCKET/PATH that holds no backup yet
    pub url: String,
    #[command(flatten)]
    pub s3: S3Options,
}

impl Backup {
    pub async fn run(self, context: &Context) -> Result<BackupReport> {
        let (definition, estimated_bytes) = definition(context, &self.table).await?;
        let location = Location::open(context, &self.url, &self.s3, true)?;
        let run = BackupRun { context, estimated_bytes, upload: Upload::new(location, &self.url) };
        let manifest = match context.interruptible(run.save(definition)).await {
            Ok(manifest) => manifest,
            Err(error) => return Err(error.context(run.give_up(&self.url).await)),
        };
        // The backup is whole without this, and its keys need not be allowed to delete.
        let _ = context.interruptible(run.upload.remove_scratch()).await;
        Ok(manifest.report())
    }
}

/// The schema, and the boundaries that the user chose. The others depend on the cluster, and come back by themselves.
/// Also returns the table's estimated bytes.
async fn definition(context: &Context, table: &str) -> Result<(CreateTable, u64)> {
    let schema = context.schema(table).await?;
    let listed = context.admin().list_regions(table).await?;
    let bytes = listed.iter().filter_map(|status| Some(status.load.as_ref()?.bytes)).sum();
    let regions = listed.into_iter().filter_map(|status| status.route?.region);
    let chosen = regions.filter(|region| region.origin() == Origin::User).map(|region| region.range().start.clone());
    let split_at = chosen.filter(|start| !start.is_empty()).take(limits::SPLIT_POINTS).collect();
    Ok((CreateTable { schema: Some(schema), split_at }, bytes))
}

struct BackupRun<'a> {
    context: &'a Context,
    estimated_bytes: u64,
    upload: Upload<'a>,
}

impl BackupRun<'_> {
    async fn save(&self, definition: CreateTable) -> Result<Manifest> {
        self.upload.begin().await?;
        let manifest = self.copy(definition).await?;
        self.upload.commit(manifest.encode()?.into()).await?;
        Ok(manifest)
    }

    /// Tidies up after a failure, and says what is left.
    async fn give_up(&self, url: &str) -> String {
        if self.upload.may_be_committed() {
            return format!("the backup in {url} may or may not be finished, which `restore --verify` will tell");
        }
        match self.context.interruptible(self.upload.abort()).await {
            Ok(()) => format!("no backup was made in {url}"),
            Err(error) => {
                format!("no backup was made in {url}, and {} is left there [{error:#}]", self.upload.folder())
            }
        }
    }

    /// Stores the parts, and returns the manifest that would complete the backup.
    async fn copy(&self, definition: CreateTable) -> Result<Manifest> {
        let started_ms = wall_clock_ms();
        let schema = definition.schema.clone().unwrap_or_default();
        let table = self.context.table(&schema.name).await?;
        let pieces = table.cut_by_region(vec![KeyRange::default()]).await?.concat();
        let progress = self.context.observer.progress(Some(self.estimated_bytes));
        // By name, so that a family added meanwhile does not put cells in the backup that its schema lacks.
        let families = schema
            .families
            .iter()
            .map(|family| FamilySelection { family: family.name.clone().into(), ..Default::default() });
        let selection = Selection { families: families.collect(), max_versions: ALL_VERSIONS, ..Default::default() };
        let copy_piece = |(piece, range)| {
            let scan = Scan { ranges: vec![range], selection: Some(selection.clone()), ..Default::default() };
            self.copy_piece(piece, RowScanner::new(table.clone(), scan, None), &progress)
        };
        let pieces = stream::iter(pieces.into_iter().enumerate()).map(copy_piece);
        let mut parts: Vec<Part> = pieces.buffer_unordered(PARALLEL_REGIONS).try_concat().await?;
        parts.sort_by(|left, right| left.path.cmp(&right.path));
        ensure!(
            holds_same_cells(&schema, &self.context.schema(&schema.name).await?),
            "table {} was truncated or replaced meanwhile, or its families changed",
            schema.name
        );
        let (id, definition) = (self.upload.id.clone(), Manifest::encode_definition(&definition));
        Ok(Manifest { id, table: schema.name, definition, started_ms, finished_ms: wall_clock_ms(), parts })
    }

    async fn copy_piece(&self, piece: usize, mut scanner: RowScanner, progress: &ProgressBar) -> Result<Vec<Part>> {
        let (mut parts, mut draft) = (Vec::new(), PartBuilder::default());
        loop {
            let rows = scanner.next().await?;
            let before = draft.bytes();
            rows.iter().flatten().for_each(|row| draft.push(row));
            progress.inc((draft.bytes() - before) as u64);
            if draft.bytes() >= PART_BYTES || (rows.is_none() && draft.bytes() > 0) {
                let path = format!("{}/{piece:06}-{:06}.lz4", self.upload.folder(), parts.len());
                parts.push(self.store(std::mem::take(&mut draft), path).await?);
            }
            if rows.is_none() {
                return Ok(parts);
            }
        }
    }

    async fn store(&self, draft: PartBuilder, path: String) -> Result<Part> {
        let (part, packed) = tokio::task::spawn_blocking(|| draft.pack(path)).await?;
        self.upload.write_part(&part.path, packed).await?;
        Ok(part)
    }
}

/// Whether what was read under `after` can be restored under `before`.
fn holds_same_cells(before: &TableSchema, after: &TableSchema) -> bool {
    before.id == after.id && before.families.iter().all(|family| after.families.contains(family))
}
