//! The driver's steps in writing replicas anew from their own cells. [`crate::repair`] leads through them.

use super::records::Records;
use super::{Driver, Halt};
use crate::apply::Applier;
use crate::directory::ReadView;
use crate::node::Node;
use crate::region::{Record, RegionStateMachine, ReplicaSummary};
use rangebase_proto::{Error, KeyRange, Region, Result};
use rangebase_storage::SsTable;
use rangebase_system::Fault;
use std::sync::Arc;

/// Some of one table's rows, whose replicas here are all written anew or emptied.
#[derive(Clone)]
pub struct Rewrite {
    pub table_id: u64,
    pub rows: KeyRange,
    /// It is discarded while no replica relies on it.
    pub bad_file: Option<SsTable>,
    /// The replicas that others can stand in for, each with the range that they were asked about.
    pub replaceable: Vec<(u64, KeyRange)>,
}

/// A halted replica whose cells are to be kept.
pub struct KeptReplica {
    pub view: Arc<ReadView>,
    pub may_lose_rows: bool,
}

impl Rewrite {
    fn covers(&self, region: &Region) -> bool {
        region.table_id == self.table_id && region.range().overlaps(&self.rows)
    }

    fn gives_up(&self, summary: &ReplicaSummary) -> bool {
        summary.is_emptied || self.replaceable.contains(&(summary.id(), summary.range().clone()))
    }
}

fn has_changed() -> Error {
    Error::unavailable("the replicas to write anew have changed")
}

impl Driver {
    /// The regions whose appliers each step of the rewrite needs.
    pub fn regions_of_rewrite(&self, rewrite: &Rewrite) -> Vec<u64> {
        self.summaries().filter(|summary| rewrite.covers(&summary.state.region)).map(ReplicaSummary::id).collect()
    }

    fn covered(&self, rewrite: &Rewrite) -> Result<Vec<u64>> {
        let covered = self.regions_of_rewrite(rewrite);
        if covered.iter().any(|id| self.replicas[id].summary.is_installing) { Err(has_changed()) } else { Ok(covered) }
    }

    /// Halts the replicas whose cells are kept, so that any later snapshot of the store shows what they hold.
    pub fn halt_for_rewrite(&mut self, rewrite: &Rewrite) -> Result<Vec<KeptReplica>> {
        let mut kept = Vec::new();
        for id in self.covered(rewrite)? {
            let replica = &self.replicas[&id];
            if !rewrite.gives_up(&replica.summary) {
                kept.push(KeptReplica { view: replica.view()?, may_lose_rows: replica.may_lose_rows });
            }
        }
        kept.iter().for_each(|kept| self.halt(kept.view.region.id, Halt::Rewrite));
        Ok(kept)
    }

    /// Records the intent, from which a restart finishes the job. `exported` gives each kept replica's folder.
    pub fn begin_rewrite(&mut self, rewrite: &Rewrite, exported: &[(u64, String)]) -> Result<()> {
        let folder_of = |id| exported.iter().find(|(exported, _)| *exported == id).map(|(_, folder)| folder.clone());
        let covered = self.covered(rewrite)?;
        let is_ready = |id: &u64| match folder_of(*id) {
            Some(_) => self.replicas[id].halt == Some(Halt::Rewrite),
            None => rewrite.gives_up(&self.replicas[id].summary),
        };
        if !covered.iter().all(is_ready) || !exported.iter().all(|(id, _)| covered.contains(id)) {
            return Err(has_changed());
        }
        let mut records = Records::default();
        for id in covered {
            match self.replicas.get_mut(&id).zip(folder_of(id)) {
                Some((replica, folder)) => {
                    replica.withdraw(&self.node.directory);
                    replica.summary.is_installing = true;
                    let mut applier = replica.take_applier();
                    applier.machine.installing = Some(folder);
                    records.saved.push(applier);
                }
                None => self.empty(id, &mut records),
            }
        }
        if let Some(file) = &rewrite.bad_file {
            records.put(Record::Discard, 0, file);
        }
        self.persist_records(records, |_| Ok(()));
        Ok(())
    }

    /// The bad file may have taken its family along, which the caller has made anew.
    pub fn reopen_tables(&mut self, rewrite: &Rewrite) -> Result<()> {
        let covered = self.replicas.values_mut().filter(|replica| rewrite.covers(&replica.summary.state.region));
        let mut appliers: Vec<Box<Applier>> = covered.map(|replica| replica.take_applier()).collect();
        let reopen = move |node: &Node| {
            for RegionStateMachine { state, table, .. } in appliers.iter_mut().map(|applier| &mut applier.machine) {
                *table = node.store.table(state.schema.clone(), state.retention.clone())?;
            }
            forget_discard(node).map(|()| appliers)
        };
        self.persist(reopen, |driver, appliers| {
            appliers.into_iter().for_each(|applier| driver.take_changed(applier));
            Ok(())
        });
        Ok(())
    }
}

/// Must be stored before any replica that the file held is marked as whole.
fn forget_discard(node: &Node) -> Result<(), Fault> {
    let mut batch = node.store.batch();
    batch.delete_meta(&Record::Discard.key(0));
    batch.commit()
}

/// At a start, before the replicas are loaded for good.
pub fn finish_discard(node: &Node) -> Result<(), Fault> {
    let Some((_, file)) = Record::Discard.load::<SsTable>(&node.store)?.pop() else { return Ok(()) };
    let rewrite =
        Rewrite { table_id: file.table_id, rows: file.rows_lost_with_it(), bad_file: None, replaceable: Vec::new() };
    // A release that knows no such record may have run meanwhile, and finished the installs.
    let needs_it = |machine: &RegionStateMachine| {
        rewrite.covers(&machine.state.region) && machine.installing.is_none() && !machine.damage.emptied
    };
    if !RegionStateMachine::load_all(&node.store)?.iter().any(needs_it) {
        node.store.discard(&file)?;
    }
    forget_discard(node)
}
