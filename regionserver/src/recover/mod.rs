//! Makes a stopped server with a damaged log serve again, when its regions have no other replica.

mod map;
mod plan;

pub use map::RegionMap;

use crate::Config;
use crate::folder::FolderLayout;
use crate::region::{ANY_REGION, FIRST_POSITION, Record, RegionStateMachine, RetryCache};
use crate::wire::{ApplyState, OrphanRange, RegionState};
use plan::{Plan, overlap, plan};
use prost::Message;
use rangebase_proto::{Error, KeyRange, Region, Result, TableSchema};
use rangebase_replication::{DataFolder, LogPosition, check_log, give_up_damaged_log, logged_replicas};
use rangebase_storage::{Batch, Options, Store};
use rangebase_system::files::write_durably;
use rangebase_system::{Fault, files};
use std::collections::HashMap;

/// A recovery skips this many epochs, past any that the forgotten entries reached.
const RECOVERY_EPOCHS: u64 = 1 << 32;

/// Gives up all that follows the first damage in each log or, unless `confirmed`, only says what that would do.
///
/// If the cell store is damaged and there is no `map`, it asks the masters for theirs.
pub async fn recover(config: &Config, map: Option<RegionMap>, confirmed: bool) -> Result<Vec<String>> {
    let (layout, folder) =
        (FolderLayout(config.data_dir.clone()), DataFolder::open(&config.data_dir, "region server")?);
    let Some(identity) = folder.identity() else {
        return Err(Error::precondition(format!("{} holds no regions to recover", config.data_dir.display())));
    };
    let mut notes = vec![
        "Writes that follow the damage in a log are lost, or take effect in only some of a row's families.".to_owned(),
        "The damaged record is lost too, and may hold half a second of writes.".to_owned(),
        "Regions with replicas on other servers are given up here, and copied back from those.".to_owned(),
    ];
    if !confirmed {
        notes.push("Nothing was changed. Copy the data folder elsewhere, then add --yes to do it.".to_owned());
        return Ok(notes);
    }
    let opened = check_cells(&layout).and_then(|()| Store::open(&layout.cells(), config.store_options()));
    let (store, map, mut damage) = match opened {
        Err(damage) if damage.is_corruption() => {
            Store::check_can_give_up(&layout.cells())?;
            let map = match map {
                Some(map) => map,
                None => map::fetch(config, identity.cluster_id).await?,
            };
            write_durably(&layout.recovering(), b"")?;
            let options = Options { gives_up_damaged: true, ..config.store_options() };
            (Store::open(&layout.cells(), options)?, map, vec![damage])
        }
        // The records of a sound store need no map to correct them.
        opened => (opened?, RegionMap::new(), Vec::new()),
    };
    let machines = RegionStateMachine::load_all(&store)?;
    let is_rolled_back = !damage.is_empty();
    if !is_rolled_back {
        match check_log(&layout.log(), &applied(&machines)) {
            Ok(()) => return Ok(vec!["No log of the regions is damaged, and none was changed.".to_owned()]),
            Err(fault) if !fault.is_corruption() => return Err(fault.into()),
            Err(_) => {}
        }
        if !machines.is_empty() && !machines.iter().any(RegionStateMachine::is_sole_voter) {
            let remedy = "start it, and it is rebuilt from them; `rangebase recover` helps those without a majority";
            return Err(Error::precondition(format!("all of this server's regions have other replicas: {remedy}")));
        }
    }
    let mut batch = store.batch();
    let (mut kept, given_up) = keep_sole_voters(&store, &mut batch, identity.node_id, machines, &map)?;
    for machine in &mut kept {
        // A learner may hold entries that its voter has forgotten. And a split or merge in the log must not be
        // applied again after the store was rolled back, as the other region's log may be gone.
        if is_rolled_back || machine.state.region.replicas.len() > 1 {
            go_on_alone(machine, &layout, &map);
        }
        machine.save(&mut batch);
    }
    if is_rolled_back {
        tombstone_unrecorded(&layout, &store, &mut batch)?;
    }
    batch.commit()?;
    store.sync_wal()?;
    damage.extend(give_up_damaged_log(&layout.log(), &applied(&kept))?);
    if layout.recovering().exists() {
        std::fs::remove_file(layout.recovering()).map_err(|error| Fault::of_file(&layout.recovering(), error))?;
        files::sync(&layout.data())?;
    }
    notes.extend(damage.iter().map(|damage| format!("Given up: {damage}")));
    notes.push(format!("{} regions go on from this server, and {given_up} were given up.", kept.len()));
    Ok(notes)
}

/// RocksDB would make an emptied store anew. And one that was rolled back opens as if it were sound, so the rest of a
/// recovery must not be skipped.
pub(crate) fn check_cells(layout: &FolderLayout) -> Result<(), Fault> {
    let cause = if !layout.cells().join("CURRENT").exists() {
        format!("{} is missing or emptied", layout.cells().display())
    } else if layout.recovering().exists() {
        "the cell store is damaged, and its recovery has not finished".to_owned()
    } else {
        return Ok(());
    };
    Err(Fault::corruption(cause))
}

/// Gives up every replica that is not a sole voter. Returns the others, yet to be saved, and how many were given up.
fn keep_sole_voters(
    store: &Store,
    batch: &mut Batch<'_>,
    server_id: u64,
    machines: Vec<RegionStateMachine>,
    map: &RegionMap,
) -> Result<(Vec<RegionStateMachine>, usize)> {
    let mapped: Vec<Region> = map.iter().flat_map(|(_, regions)| regions.clone()).collect();
    let recorded: Vec<&Region> = machines.iter().map(|machine| &machine.state.region).collect();
    let Plan { outdated, adopted, shared } = plan(server_id, &recorded, &mapped);
    let adopt = |region: &Region| {
        let schema = map.iter().map(|(schema, _)| schema).find(|schema| schema.id == region.table_id);
        let schema = schema.ok_or_else(|| Error::unavailable("a table was renamed: run this again"))?;
        adopt(store, region, schema, &machines)
    };
    let adopted: Vec<RegionStateMachine> = adopted.into_iter().map(adopt).collect::<Result<_>>()?;

    // A replica that shares its region may have forgotten votes and entries, which would be a danger to the others.
    let mut destroyed: HashMap<u64, u64> =
        shared.iter().filter_map(|region| Some((region.id, region.replica_on(server_id)?.id))).collect();
    let (mut outdated, mut kept) = (HashMap::<_, _>::from_iter(outdated), Vec::new());
    for mut machine in machines {
        let rows_elsewhere = outdated.remove(&machine.id());
        if rows_elsewhere.is_none() && machine.is_sole_voter() {
            kept.push(machine);
            continue;
        }
        machine.erase(batch)?;
        for range in rows_elsewhere.unwrap_or_else(|| vec![machine.range().clone()]) {
            add_orphan_range(batch, &machine.state.schema, range);
        }
        if adopted.iter().all(|successor| successor.replica_id != machine.replica_id) {
            let highest = destroyed.entry(machine.id()).or_default();
            *highest = machine.replica_id.max(*highest);
        }
    }
    for (region_id, replica_id) in &destroyed {
        batch.put_meta(&Record::Tombstone.key(*region_id), replica_id.encode_to_vec());
    }
    // The rollback may have brought back a note to clear rows that have been filled again since.
    for (id, OrphanRange { schema, range }) in Record::OrphanRange.load(store)? {
        if adopted.iter().any(|machine| machine.state.schema.id == schema.id && machine.range().overlaps(&range)) {
            batch.delete_meta(&Record::OrphanRange.key(id));
        }
    }
    kept.extend(adopted);
    Ok((kept, destroyed.len()))
}

/// A replica of a mapped region over the cells that are here, with what is still true in an outdated record.
fn adopt(
    store: &Store,
    region: &Region,
    schema: &TableSchema,
    machines: &[RegionStateMachine],
) -> Result<RegionStateMachine> {
    let earlier = || machines.iter().filter(|machine| overlap(&machine.state.region, region));
    let (schema, retention) = match earlier().min_by_key(|machine| &machine.range().start) {
        Some(first) => (first.state.schema.clone(), first.state.retention.clone()),
        None => (schema.clone(), Default::default()),
    };
    let state = RegionState { region: region.clone(), schema, retention, ..RegionState::default() };
    let replica_id = region.voters().next().expect("a region has a voter").id;
    let same = earlier().find(|machine| machine.replica_id == replica_id);
    let LogPosition { index, term } = same.map_or(FIRST_POSITION, |machine| machine.applied.position());
    let time_ms = earlier().map(|machine| machine.applied.time_ms).max().unwrap_or_default();
    let table = store.table(state.schema.clone(), state.retention.clone())?;
    let applied = ApplyState { index, term, time_ms, may_expire: true, ..ApplyState::default() };
    let retry_cache = RetryCache::received(store, region.id, applied.retry_clock, Vec::new())?;
    let mut machine = RegionStateMachine::new(replica_id, state, table, applied, retry_cache);
    machine.mark_size_unknown();
    Ok(machine)
}

/// Makes a sole voter the only member, and brings its record up to date. Its `table` stays as it was.
fn go_on_alone(machine: &mut RegionStateMachine, layout: &FolderLayout, map: &RegionMap) {
    let region = &machine.state.region;
    let own = *region.voters().next().expect("a region has a voter");
    machine.state = machine.state.with_sole_member(own, region.epoch + RECOVERY_EPOCHS);
    // The files go only once they are in the store.
    machine.installing.take_if(|folder| layout.files(folder).is_some_and(|files| !files.exists()));
    // A forgotten change counts from the last entry applied, or an old TTL would go on killing cells until now.
    let RegionState { schema, retention, .. } = &mut machine.state;
    if let Some((newer, _)) = map.iter().find(|(mapped, _)| mapped.id == schema.id && mapped.version > schema.version) {
        *retention = retention.after_change(schema, newer, machine.applied.time_ms);
        let old = std::mem::replace(schema, newer.clone());
        machine.note_new_schema(&old);
    }
}

/// The right half of a forgotten split may be in neither the records nor the map, and yet have voted.
fn tombstone_unrecorded(layout: &FolderLayout, store: &Store, batch: &mut Batch<'_>) -> Result<()> {
    let logged = match logged_replicas(&layout.log()) {
        Err(error) if error.is_corruption() => Vec::new(),
        logged => logged?,
    };
    if let Some(highest) = logged.into_iter().chain(Record::Tombstone.load_of(ANY_REGION, store)?).max() {
        batch.put_meta(&Record::Tombstone.key(ANY_REGION), highest.encode_to_vec());
    }
    Ok(())
}

fn add_orphan_range(batch: &mut Batch<'_>, schema: &TableSchema, range: KeyRange) {
    let orphan = OrphanRange { schema: schema.clone(), range };
    batch.put_meta(&Record::OrphanRange.key(rand::random()), orphan.encode_to_vec());
}

fn applied(machines: &[RegionStateMachine]) -> Vec<(u64, LogPosition)> {
    machines.iter().map(|machine| (machine.replica_id, machine.applied.position())).collect()
}
