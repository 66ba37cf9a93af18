//! `status`, `check`, `balancer` and `recover`.

use super::change;
use crate::context::{Consent, Context};
use crate::output::{self, Format, printable};
use anyhow::{Result, bail, ensure};
use clap::{Args, Subcommand};
use rangebase_client::internal;
use rangebase_proto::change_request::Kind;
use rangebase_proto::{self as proto, ClusterStatus, Event, LevelHolder, ServerStatus};
use rangebase_tools::values;
use serde_json::{Value, json};
use std::time::{Duration, Instant};

const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// The last poll before `--wait` runs out still has time to be answered.
const LEAST_POLL_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Args)]
pub struct Status {
    /// Wait this long for the cluster to be ready, such as 30s
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    wait: Option<Duration>,
    /// Also show the latest splits, merges and moves, with their reasons
    #[arg(long)]
    events: bool,
}

impl Status {
    pub async fn run(self, context: &Context) -> Result<()> {
        let status = self.poll(context).await;
        match (context.format, &status) {
            (Format::Json, Ok(status)) => output::print(self.object(status))?,
            (Format::Json, Err(error)) if error.is_retryable() => output::print(self.object(&Default::default()))?,
            (Format::Table, Ok(status)) => self.print(status)?,
            (_, Err(_)) => {}
        }
        let status = status?;
        match status.notes.first() {
            _ if status.ready => Ok(()),
            Some(cause) => bail!("the cluster is not ready: {cause}"),
            None => bail!("the cluster is not ready"),
        }
    }

    async fn poll(&self, context: &Context) -> proto::Result<ClusterStatus> {
        let Some(wait) = self.wait else { return context.admin().status().await };
        let started = Instant::now();
        loop {
            let timeout = wait.saturating_sub(started.elapsed()).max(LEAST_POLL_TIMEOUT).min(context.timeout);
            let status = internal::admin(&context.client.with_timeout(timeout)).status().await;
            let may_improve = status.as_ref().map_or_else(proto::Error::is_retryable, |status| !status.ready);
            if !may_improve || started.elapsed() >= wait {
                return status;
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    fn object(&self, status: &ClusterStatus) -> Value {
        let mut object = json!({
            "ready": status.ready,
            "master": Some(&status.leading_master).filter(|address| !address.is_empty()),
            "servers": status.servers.iter().map(server_object).collect::<Vec<_>>(),
            "masters": status.masters,
            "balancer_paused": status.balancer_paused,
            "notes": status.notes,
            "feature_level": (!status.leading_master.is_empty()).then(|| feature_level(status)),
            "level_holders": status.level_holders.iter().map(holder_object).collect::<Vec<_>>(),
        });
        if self.events {
            object["events"] = status.events.iter().map(event_object).collect();
        }
        object
    }

    fn print(&self, status: &ClusterStatus) -> Result<()> {
        let others: Vec<_> = status.masters.iter().filter(|other| **other != status.leading_master).cloned().collect();
        let others = if others.is_empty() { String::new() } else { format!(", followed by {}", others.join(" and ")) };
        output::print(format_args!("Cluster:   {}", if status.ready { "ready" } else { "not ready" }))?;
        output::print(format_args!("Master:    {}{others}", status.leading_master))?;
        output::print(format_args!("Balancer:  {}", if status.balancer_paused { "paused" } else { "running" }))?;
        let (level, supported) = (feature_level(status), status.supported_feature_level);
        let possible = if supported > level { format!(" of {supported}") } else { String::new() };
        output::print(format_args!("Level:     {level}{possible}"))?;
        for LevelHolder { address, reason } in &status.level_holders {
            output::print(format_args!("Held by:   {}, which {}", printable(address), printable(reason)))?;
        }
        status.notes.iter().try_for_each(|note| output::print(format_args!("Note:      {}", printable(note))))?;
        if !status.servers.is_empty() {
            let header = ["SERVER", "STATE", "ZONE/RACK", "REGIONS", "LEADERS", "SIZE", "REQUESTS/S", "DISK FREE"];
            output::print(format_args!("\n{}", output::table(header, status.servers.iter().map(server_line))))?;
        }
        if self.events && !status.events.is_empty() {
            let header = ["TIME", "EVENT", "TABLE", "DETAIL", "REASON"];
            output::print(format_args!("\n{}", output::table(header, status.events.iter().map(event_line))))?;
        }
        Ok(())
    }
}

/// The cluster's feature level. A master of release 42b44ae names none, and is at the first.
fn feature_level(status: &ClusterStatus) -> u32 {
    status.feature_level.max(proto::level::FIRST)
}

fn holder_object(holder: &LevelHolder) -> Value {
    json!({ "address": holder.address, "reason": holder.reason })
}

fn server_object(status: &ServerStatus) -> Value {
    let server = status.server.clone().unwrap_or_default();
    json!({
        "address": server.address,
        "state": status.state().as_str_name().to_lowercase(),
        "regions": status.regions,
        "leaders": status.leaders,
        "bytes": status.bytes,
        "zone": server.zone,
        "rack": server.rack,
        "requests_per_sec": status.requests_per_sec,
        "disk_free_bytes": status.counters.map(|counters| counters.disk_free_bytes),
    })
}

fn server_line(status: &ServerStatus) -> [String; 8] {
    let server = status.server.clone().unwrap_or_default();
    let place = format!("{}/{}", server.zone, server.rack);
    [
        printable(&server.address),
        status.state().as_str_name().to_lowercase(),
        if place == "/" { "-".to_owned() } else { printable(place.trim_end_matches('/')) },
        status.regions.to_string(),
        status.leaders.to_string(),
        output::size(status.bytes),
        format!("{:.0}", status.requests_per_sec),
        status.counters.map_or_else(|| "-".to_owned(), |counters| output::size(counters.disk_free_bytes)),
    ]
}

fn event_object(event: &Event) -> Value {
    json!({
        "timestamp": event.time_ms,
        "kind": event.kind,
        "table": event.table,
        "region": event.region_id,
        "detail": event.detail,
        "reason": event.reason,
    })
}

fn event_line(event: &Event) -> [String; 5] {
    [&output::time(event.time_ms), &event.kind, &event.table, &event.detail, &event.reason].map(|text| printable(text))
}

pub async fn check(context: &Context) -> Result<()> {
    let problems = match context.admin().check().await {
        Ok(report) => report.problems,
        Err(error) => {
            if context.format == Format::Json && error.is_retryable() {
                output::print(json!({ "ok": false, "problems": [error.message] }))?;
            }
            return Err(error.into());
        }
    };
    let lines: Vec<_> = problems.iter().map(|problem| printable(problem)).collect();
    let for_people = if problems.is_empty() { "No problems found.".to_owned() } else { lines.join("\n") };
    // A reader that has left must not turn the verdict into a success.
    let printed = context.format.report(for_people, json!({ "ok": problems.is_empty(), "problems": problems }));
    ensure!(problems.is_empty(), "found {}", output::counted(problems.len() as u64, "problem"));
    printed
}

#[derive(Subcommand)]
pub enum Balancer {
    /// Stop evening out the servers
    Pause,
    /// Even out the servers again
    Resume,
}

impl Balancer {
    pub async fn run(self, context: &Context) -> Result<()> {
        let (pause, done) = match self {
            Self::Pause => (true, "The balancer is paused."),
            Self::Resume => (false, "The balancer is running."),
        };
        change(context, done.to_owned(), Kind::PauseBalancer(pause)).await
    }
}

#[derive(Args)]
pub struct Recover {
    /// Only this region [default: every region without a majority]
    #[arg(long, value_name = "ID", value_parser = clap::value_parser!(u64).range(1..))]
    region: Option<u64>,
    /// Only say what would be done
    #[arg(long, conflicts_with = "yes")]
    dry_run: bool,
    #[command(flatten)]
    consent: Consent,
}

impl Recover {
    pub async fn run(self, context: &Context) -> Result<()> {
        let ask = async |confirmed| {
            let recover = proto::Recover { region_id: self.region.unwrap_or(0), confirmed };
            let notes = context.change(Kind::Recover(recover)).await?.notes;
            let lines: Vec<_> = notes.iter().map(|note| printable(note)).collect();
            let for_people = if notes.is_empty() { "No region needs recovery.".to_owned() } else { lines.join("\n") };
            context.format.report(for_people, json!({ "confirmed": confirmed, "notes": notes }))?;
            anyhow::Ok(notes)
        };
        if !self.consent.yes {
            if ask(false).await?.is_empty() || self.dry_run {
                return Ok(());
            }
            self.consent.obtain("rebuild these regions, giving up any write that their survivors lack")?;
        }
        ask(true).await.map(drop)
    }
}
