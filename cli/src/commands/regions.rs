//! Listing a table's regions, and splitting, merging and moving them by hand.

use super::change;
use crate::context::Context;
use crate::output;
use anyhow::{Context as _, Result};
use bytes::Bytes;
use clap::Args;
use rangebase_proto::change_request::Kind;
use rangebase_proto::{
    LocateRequest, MergeRegions, MoveRegion, Region, RegionLoad, RegionStatus, Route, SplitRegion, key_after, text,
    validate,
};
use rangebase_tools::values;
use serde_json::json;

struct ListedRegion {
    region: Region,
    route: Route,
    load: RegionLoad,
}

impl ListedRegion {
    fn new(RegionStatus { route, load }: RegionStatus) -> Self {
        let mut route = route.unwrap_or_default();
        Self { region: route.region.take().unwrap_or_default(), route, load: load.unwrap_or_default() }
    }

    fn leader(&self) -> Option<&str> {
        self.route.leader().map(|server| server.address.as_str())
    }

    fn addresses(&self, learners: bool) -> Vec<&str> {
        let replicas = self.region.replicas.iter().filter(|replica| replica.learner == learners);
        replicas.filter_map(|replica| Some(self.route.server(replica.server_id)?.address.as_str())).collect()
    }
}

async fn regions(context: &Context, table: &str) -> Result<Vec<ListedRegion>> {
    Ok(context.admin().list_regions(table).await?.into_iter().map(ListedRegion::new).collect())
}

pub async fn list(context: &Context, table: &str) -> Result<()> {
    let bound = |key: &[u8], open: &str| if key.is_empty() { open.to_owned() } else { output::visible(key) };
    context.format.list(
        &regions(context, table).await?,
        ["ID", "START", "END", "SIZE", "READS/S", "WRITES/S", "LEADER", "REPLICAS"],
        |listed| {
            let learners = listed.addresses(true).into_iter().map(|address| format!(" (+{address})"));
            [
                listed.region.id.to_string(),
                bound(&listed.region.range().start, "(first)"),
                bound(&listed.region.range().end, "(last)"),
                output::size(listed.load.bytes),
                format!("{:.0}", listed.load.reads_per_sec),
                format!("{:.0}", listed.load.writes_per_sec),
                listed.leader().unwrap_or("(none)").to_owned(),
                listed.addresses(false).join(",") + &learners.collect::<String>(),
            ]
        },
        |listed| {
            json!({
                "start": text::escape(&listed.region.range().start),
                "end": text::escape(&listed.region.range().end),
                "leader": listed.leader(),
                "replicas": listed.addresses(false),
                "bytes": listed.load.bytes,
                "id": listed.region.id,
                "learners": listed.addresses(true),
                "reads_per_sec": listed.load.reads_per_sec,
                "writes_per_sec": listed.load.writes_per_sec,
            })
        },
    )
}

/// One region of a table.
#[derive(Args)]
pub struct RegionChoice {
    table: String,
    /// A row key in the region
    #[arg(value_parser = values::bytes, allow_negative_numbers = true, required_unless_present = "region")]
    key: Option<Bytes>,
    /// The region's id, as `regions` lists it
    #[arg(long, value_name = "ID", conflicts_with = "key")]
    region: Option<u64>,
}

impl RegionChoice {
    async fn placement_key(&self, context: &Context) -> Result<Option<Bytes>> {
        let Some(key) = &self.key else { return Ok(None) };
        Ok(Some(context.schema(&self.table).await?.placement_key(key)))
    }

    /// The region's id, and that of the one before it.
    async fn find(&self, context: &Context) -> Result<(u64, Option<u64>)> {
        let Some(key) = self.placement_key(context).await? else {
            let regions = regions(context, &self.table).await?;
            let index = regions.iter().position(|listed| Some(listed.region.id) == self.region);
            let index = index.with_context(|| format!("table {} has no such region", self.table))?;
            return Ok((regions[index].region.id, index.checked_sub(1).map(|before| regions[before].region.id)));
        };
        let request = LocateRequest { table: self.table.clone(), key: key_after(&key), before: true, limit: 2 };
        let mut ids =
            context.admin().locate(request).await?.routes.into_iter().filter_map(|route| Some(route.region?.id));
        Ok((ids.next().with_context(|| format!("table {} has no such region", self.table))?, ids.next()))
    }
}

pub async fn split(context: &Context, choice: RegionChoice) -> Result<()> {
    choice.key.iter().try_for_each(|key| validate::row_key(key))?;
    let (region_id, _) = choice.find(context).await?;
    let at = choice.placement_key(context).await?.unwrap_or_default();
    let split = SplitRegion { table: choice.table, region_id: if at.is_empty() { region_id } else { 0 }, at };
    change(context, format!("Split region {region_id}."), Kind::SplitRegion(split)).await
}

pub async fn merge(context: &Context, choice: RegionChoice) -> Result<()> {
    let (right_region_id, before) = choice.find(context).await?;
    let is_first = || format!("region {right_region_id} is the first of {}: name the one after it", choice.table);
    let left_region_id = before.with_context(is_first)?;
    let done = format!("Merged region {right_region_id} into region {left_region_id}.");
    change(context, done, Kind::MergeRegions(MergeRegions { left_region_id, right_region_id })).await
}

#[derive(Args)]
pub struct Move {
    #[command(flatten)]
    choice: RegionChoice,
    /// The server that is to lead the region
    #[arg(long, value_name = "ADDR")]
    to: String,
    /// The server that gives up its replica [default: the master chooses]
    #[arg(long, value_name = "ADDR")]
    from: Option<String>,
}

impl Move {
    pub async fn run(self, context: &Context) -> Result<()> {
        let (region_id, _) = self.choice.find(context).await?;
        let done = format!("Moved region {region_id} to {}.", self.to);
        let order = MoveRegion { region_id, to: self.to, from: self.from.unwrap_or_default() };
        change(context, done, Kind::MoveRegion(order)).await
    }
}
