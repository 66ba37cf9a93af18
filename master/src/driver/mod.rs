//! The leading master's background work: recording reports, and carrying out plans and chores.

mod creation;
mod forget;
pub mod garbage;
mod merge;
mod planner;
mod relocate;
mod split;
mod step;
mod summon;
mod upkeep;

pub use creation::{replace, replicas_on};
pub use merge::merge;
pub use relocate::relocate;
pub use split::{Cut, split};
pub use step::{ASKED, Claim, Steady};

use crate::term::Term;
use crate::upgrade;
use crate::wire::Regions;
use crate::wire::command::Kind;
use prost::Message;
use std::sync::Arc;

const RECORD_BYTES: usize = 1 << 20;

/// Never returns; the end of the term drops it.
pub async fn run(term: &Arc<Term>) {
    tokio::join!(
        record_reports(term),
        planner::run(term),
        forget::run(term),
        upkeep::run(term),
        upkeep::watch_clock(term),
        summon::run(term),
        upgrade::run(term)
    );
}

async fn record_reports(term: &Term) {
    let mut news = term.news();
    loop {
        let (mut regions, mut bytes) = (Vec::new(), 0);
        for run in term.look(|scene| scene.observed.recordable(scene.catalog)) {
            if bytes < RECORD_BYTES {
                bytes += run.iter().map(Message::encoded_len).sum::<usize>();
                regions.extend(run);
            }
        }
        if !regions.is_empty() {
            _ = term.propose(0, Kind::RecordRegions(Regions { regions })).await;
        }
        news.changed().await;
    }
}
