//! `top`: the running requests, and the hottest and the largest rows.

use crate::context::Context;
use crate::output::{self, Format, printable};
use anyhow::Result;
use clap::{Args, value_parser};
use rangebase_proto::{HotRow, LargeRow, RunningRequest, TopReport, TopRequest, text};
use serde_json::{Value, json};
use std::io::{self, IsTerminal};
use std::time::Duration;

const REFRESH_INTERVAL: Duration = Duration::from_secs(2);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";
/// A server sends one byte more of a longer key.
const JSON_KEY_BYTES: usize = 256;
const TABLE_KEY_BYTES: usize = 48;

#[derive(Args)]
pub struct Top {
    /// Only this table
    table: Option<String>,
    /// The most lines in each list, up to 100
    #[arg(long, value_name = "LINES", default_value_t = 10, value_parser = value_parser!(u32).range(1..=100))]
    limit: u32,
    /// Print once, as off a terminal, instead of refreshing until Ctrl-C
    #[arg(long)]
    once: bool,
}

impl Top {
    pub fn refreshes(&self) -> bool {
        !self.once && io::stdout().is_terminal()
    }

    pub async fn run(self, context: &Context) -> Result<()> {
        if self.refreshes() {
            let interruption = context.observer.interruption()?;
            return tokio::select! { failed = self.refresh(context) => failed, () = interruption => Ok(()) };
        }
        print(context.format, &self.fetch(context).await?, "")
    }

    /// Once it has shown a report, it outlasts a failover.
    async fn refresh(&self, context: &Context) -> Result<()> {
        let mut report = self.fetch(context).await?;
        loop {
            print(context.format, &report, CLEAR_SCREEN)?;
            tokio::time::sleep(REFRESH_INTERVAL).await;
            report = match self.fetch(context).await {
                Err(error) if error.is_retryable() => only_note(error.message),
                fetched => fetched?,
            };
        }
    }

    async fn fetch(&self, context: &Context) -> rangebase_proto::Result<TopReport> {
        if self.table.as_ref().is_some_and(String::is_empty) {
            return Err(rangebase_proto::Error::invalid("the table's name is empty"));
        }
        let request = TopRequest { table: self.table.clone().unwrap_or_default(), limit: self.limit };
        let Some(mut report) = context.admin().top(request).await? else {
            let master = context.admin().status().await?.leading_master;
            return Ok(only_note(format!("{master} is the leading master, and its release has no `top`")));
        };
        if report.requests_left_out > 0 {
            report.notes.push(format!("running requests past --limit: {}", report.requests_left_out));
        }
        Ok(report)
    }
}

fn only_note(note: String) -> TopReport {
    TopReport { notes: vec![note], ..TopReport::default() }
}

/// `lead` comes before the tables.
fn print(format: Format, report: &TopReport, lead: &str) -> Result<()> {
    let TopReport { requests, hot_rows, large_rows, notes, .. } = report;
    if format == Format::Json {
        let rows = hot_rows.iter().map(hot_object).chain(large_rows.iter().map(large_object));
        let notes = notes.iter().map(|note| json!({ "type": "note", "note": note }));
        return requests.iter().map(request_object).chain(rows).chain(notes).try_for_each(output::print);
    }
    let header = ["AGE", "SERVER", "CALLER", "TABLE", "REGION", "KIND", "KEYS", "STATE", "WORK"];
    let requests = section("Running requests", header, requests.iter().map(request_line));
    let header = ["TABLE", "ROW", "READS/S", "WRITES/S", "REGION", "SERVER"];
    let hot_rows = section("Hottest rows", header, hot_rows.iter().map(hot_line));
    let header = ["TABLE", "ROW", "SIZE", "CELLS", "REGION", "SERVER"];
    let large_rows = section("Largest rows", header, large_rows.iter().map(large_line));
    output::print(format_args!("{lead}{requests}\n\n{hot_rows}\n\n{large_rows}"))?;
    notes.iter().for_each(|note| output::note(format_args!("note: {note}")));
    Ok(())
}

fn section<const N: usize>(
    title: &str,
    header: [&str; N],
    lines: impl ExactSizeIterator<Item = [String; N]>,
) -> String {
    if lines.len() == 0 { format!("{title}: none") } else { format!("{title}\n{}", output::table(header, lines)) }
}

fn cut(key: &[u8], most_bytes: usize, escape: fn(&[u8]) -> String) -> String {
    if key.len() <= most_bytes { escape(key) } else { escape(&key[..most_bytes]) + "…" }
}

fn json_key(key: &[u8]) -> String {
    cut(key, JSON_KEY_BYTES, text::escape)
}

fn table_key(key: &[u8]) -> String {
    cut(key, TABLE_KEY_BYTES, output::visible)
}

fn seconds(micros: u64) -> f64 {
    micros as f64 / 1e6
}

fn request_object(request: &RunningRequest) -> Value {
    let mut object = json!({
        "type": "request",
        "age_seconds": seconds(request.age_us),
        "server": request.server,
        "caller": Some(&request.caller).filter(|caller| !caller.is_empty()),
        "protocol": request.protocol,
        "table": request.table,
        "region": Some(request.region_id).filter(|&id| id != 0),
        "kind": request.kind,
        "state": request.state,
    });
    let mut add = |name: &str, value: Value| object[name] = value;
    request.row.iter().for_each(|row| add("row", json_key(row).into()));
    if let Some(range) = &request.range {
        add("start", json_key(&range.start).into());
        add("end", json_key(&range.end).into());
    }
    if request.kind == "scan" {
        add("ranges", request.ranges.into());
        add("reverse", request.reverse.into());
        add("count_only", request.count_only.into());
    }
    if let Some(work) = request.work {
        add("filter", Some(&*request.filter).filter(|filter| !filter.is_empty()).into());
        add("pages", work.pages.into());
        add("regions", work.regions.into());
        add("rows_examined", work.rows_examined.into());
        add("cells_examined", work.cells_examined.into());
        add("rows_returned", work.rows_returned.into());
        add("cells_returned", work.cells_returned.into());
        add("wait_seconds", seconds(work.wait_us).into());
        add("work_seconds", seconds(work.work_us).into());
    }
    object
}

fn request_line(request: &RunningRequest) -> [String; 9] {
    let via = if request.protocol == "grpc" { String::new() } else { format!(" ({})", request.protocol) };
    let order = if request.reverse { "reverse " } else { "" };
    let kind = if request.count_only { "count" } else { &request.kind };
    let filter = if request.filter.is_empty() { String::new() } else { format!(" ({})", request.filter) };
    let keys = match &request.range {
        Some(range) => format!("[{}, {})", table_key(&range.start), table_key(&range.end)),
        None => table_key(request.row.as_deref().unwrap_or_default()),
    };
    let work = request.work.filter(|_| request.range.is_some()).map(|work| {
        let (returned, examined, time) = (work.rows_returned, work.rows_examined, seconds(work.work_us));
        format!("page {}, {returned} of {examined} rows, {time:.1}s", work.pages)
    });
    [
        format!("{:.1}s", seconds(request.age_us)),
        printable(&request.server),
        printable(&format!("{}{via}", request.caller)),
        printable(&request.table),
        if request.region_id == 0 { "-".to_owned() } else { request.region_id.to_string() },
        printable(&format!("{order}{kind}{filter}")),
        keys,
        printable(&request.state),
        work.unwrap_or_else(|| "-".to_owned()),
    ]
}

fn hot_object(row: &HotRow) -> Value {
    json!({
        "type": "hot_row",
        "table": row.table,
        "row": json_key(&row.row),
        "reads_per_sec": row.reads_per_sec,
        "writes_per_sec": row.writes_per_sec,
        "region": row.region_id,
        "server": row.server,
    })
}

fn hot_line(row: &HotRow) -> [String; 6] {
    let [reads, writes] = [row.reads_per_sec, row.writes_per_sec].map(|rate| format!("{rate:.0}"));
    [printable(&row.table), table_key(&row.row), reads, writes, row.region_id.to_string(), printable(&row.server)]
}

fn large_object(row: &LargeRow) -> Value {
    json!({
        "type": "large_row",
        "table": row.table,
        "row": json_key(&row.row),
        "bytes": row.bytes,
        "cells": row.cells,
        "region": row.region_id,
        "server": row.server,
    })
}

fn large_line(row: &LargeRow) -> [String; 6] {
    let (size, cells) = (output::size(row.bytes), row.cells.to_string());
    [printable(&row.table), table_key(&row.row), size, cells, row.region_id.to_string(), printable(&row.server)]
}
