//! The web console: a page and its script, built into the binary, and the JSON that they draw.
//!
//! One task asks the master for the cluster's state every few seconds. Viewers read its last answer, so their number
//! costs the master nothing, and regions are listed again only once the status says that they have changed.
//! The routes under `/console/` serve the page alone and are no public interface.

mod heat;
mod view;

use axum::extract::{Query, State};
use axum::routing::get;
use axum::{Json, Router};
use futures::{StreamExt, TryStreamExt, stream};
use heat::{History, Window};
use http::header::CONTENT_TYPE;
use parking_lot::Mutex;
use rangebase_client::internal::RawAdmin;
use rangebase_proto::{ClusterStatus, Code, RegionStatus, Result, TableSchema};
use serde::Deserialize;
use serde_json::Value;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::sync::Notify;

const SAMPLE_INTERVAL: Duration = Duration::from_secs(2);
/// A large cluster is sampled less often, so that the master lists no more than this for one console.
const REGIONS_PER_SEC: usize = 2000;
/// A table's own call costs about as much as listing this many regions.
const TABLE_COST: usize = 20;
const TABLES_AT_ONCE: usize = 8;
/// How long a region server goes on sampling after its console was last looked at.
const WATCH_PERIOD: Duration = Duration::from_secs(15 * 60);

const ASSETS: [(&str, &str, &str); 5] = [
    ("/", "text/html; charset=utf-8", include_str!("index.html")),
    ("/console/style.css", "text/css; charset=utf-8", include_str!("style.css")),
    ("/console/page.js", "text/javascript; charset=utf-8", include_str!("page.js")),
    ("/console/draw.js", "text/javascript; charset=utf-8", include_str!("draw.js")),
    ("/console/icon.svg", "image/svg+xml", include_str!("icon.svg")),
];

/// The cluster at one moment.
struct Sample {
    time_ms: i64,
    status: ClusterStatus,
    tables: Arc<Vec<Table>>,
}

struct Table {
    schema: TableSchema,
    /// In key order.
    regions: Vec<RegionStatus>,
}

/// What the sampling task has found out, and when a viewer last asked for it.
#[derive(Default)]
struct Observed {
    latest: Option<Arc<Sample>>,
    /// Why the last round failed, if it did.
    failure: Option<String>,
    history: History,
    viewed: Option<Instant>,
}

/// What the sampling task shares with the tasks of viewers' requests. They block on its lock while a page is built,
/// and never hold it across a wait.
#[derive(Default)]
struct Console {
    observed: Mutex<Observed>,
    viewer_arrived: Notify,
}

/// What the viewer has chosen.
#[derive(Default, Deserialize)]
#[serde(default)]
struct ViewerChoice {
    /// The table whose heat map is shown.
    table: String,
    /// Only tables whose names hold this text are listed.
    search: String,
    window: Window,
}

/// With `always`, the heat map's history is kept also while nobody looks. Masters do so; region servers are too many.
pub fn router(admin: RawAdmin, always: bool) -> Router {
    let console = Arc::new(Console::default());
    tokio::spawn(sample_for_ever(console.clone(), admin, always));
    let router = Router::new().route("/console/state", get(state)).with_state(console);
    ASSETS.into_iter().fold(router, |router, (path, kind, text)| {
        router.route(path, get(async move || ([(CONTENT_TYPE, kind)], text)))
    })
}

async fn state(State(console): State<Arc<Console>>, Query(choice): Query<ViewerChoice>) -> Json<Value> {
    let mut observed = console.observed.lock();
    observed.viewed = Some(Instant::now());
    console.viewer_arrived.notify_one();
    Json(view::page(&observed, &choice))
}

async fn sample_for_ever(console: Arc<Console>, admin: RawAdmin, always: bool) {
    loop {
        while !always && console.observed.lock().viewed.is_none_or(|time| time.elapsed() > WATCH_PERIOD) {
            console.viewer_arrived.notified().await;
        }
        let mut rest = SAMPLE_INTERVAL;
        let previous = console.observed.lock().latest.clone();
        match observe(&admin, previous).await {
            Ok(sample) => {
                let size: usize = sample.tables.iter().map(|table| TABLE_COST + table.regions.len()).sum();
                rest = rest.max(Duration::from_secs((size / REGIONS_PER_SEC) as u64));
                let mut observed = console.observed.lock();
                observed.history.record(sample.time_ms, &sample.tables);
                (observed.latest, observed.failure) = (Some(Arc::new(sample)), None);
            }
            Err(error) => console.observed.lock().failure = Some(error.message),
        }
        tokio::time::sleep(rest).await;
    }
}

async fn observe(admin: &RawAdmin, previous: Option<Arc<Sample>>) -> Result<Sample> {
    let status = admin.status().await?;
    // The version is from before the tables were listed, so a change meanwhile has them listed again.
    let tables = match previous.filter(|previous| previous.status.listing_version == status.listing_version) {
        Some(previous) if status.listing_version.is_some() => previous.tables.clone(),
        _ => Arc::new(list_tables(admin).await?),
    };
    let time_ms = rangebase_system::wall_clock_ms();
    Ok(Sample { time_ms, status, tables })
}

async fn list_tables(admin: &RawAdmin) -> Result<Vec<Table>> {
    let with_regions = |schema: TableSchema| async move {
        match admin.list_regions(&schema.name).await {
            Ok(regions) => Ok(Some(Table { schema, regions })),
            Err(error) if error.code() == Code::TableNotFound => Ok(None),
            Err(error) => Err(error),
        }
    };
    let tables = stream::iter(admin.list_tables().await?).map(with_regions).buffered(TABLES_AT_ONCE);
    let tables: Vec<_> = tables.try_collect().await?;
    Ok(tables.into_iter().flatten().collect())
}

impl Table {
    fn requests_per_sec(&self) -> f64 {
        self.regions.iter().map(requests_per_sec).sum()
    }
}

fn requests_per_sec(region: &RegionStatus) -> f64 {
    region.load.as_ref().map_or(0.0, |load| load.reads_per_sec + load.writes_per_sec)
}

/// A region's first key, and the key after its last.
fn bounds(region: &RegionStatus) -> (&[u8], &[u8]) {
    let range = region.route.as_ref().and_then(|route| route.region.as_ref()?.range.as_ref());
    range.map_or((&[], &[]), |range| (&range.start, &range.end))
}
