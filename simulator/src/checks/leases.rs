//! Who may answer for a key. This looks at all servers at one instant, paused ones too, each by its own clock.

use crate::cluster::{Cluster, Node};
use crate::world::machine::read_clocks_of;
use crate::world::process::Process;
use anyhow::{Result, ensure};
use rangebase_proto::Region;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Instant;

/// A replica's process, and from when on the replica may help another to be elected.
type Freedom = (&'static Process, Option<Instant>);

thread_local! {
    /// By replica.
    static FREE_FROM: RefCell<BTreeMap<u64, Freedom>> = const { RefCell::new(BTreeMap::new()) };
    /// By region and server: the latest term in which that was elected.
    static ELECTED_IN: RefCell<BTreeMap<(u64, String), u64>> = const { RefCell::new(BTreeMap::new()) };
}

pub fn note_withheld_votes(replica_id: u64, process: &'static Process, until: Option<Instant>) {
    FREE_FROM.with_borrow_mut(|all| all.insert(replica_id, (process, until)));
}

/// The followers of a leader with a lease could not elect another, even if they tried to.
fn check_votes_are_withheld(region: &Region, holder: &str) -> Result<()> {
    let is_free = |id: &u64| {
        FREE_FROM.with_borrow(|all| all.get(id).copied()).is_some_and(|(process, from)| {
            let has_passed = |from| read_clocks_of(process.machine, Instant::now) >= from;
            process.is_alive() && process.machine.name != holder && from.is_some_and(has_passed)
        })
    };
    let free: Vec<u64> = region.voters().map(|voter| voter.id).filter(is_free).collect();
    ensure!(
        2 * free.len() <= region.voters().count(),
        "unguarded lease: {holder} has one for region {}, and replicas {free:?} are free to vote",
        region.id
    );
    Ok(())
}

/// No key is in two replicas of one server. No row of the callers is under two leases, nor under one once any server
/// has given it to a newer region, which could elect a leader at any moment.
pub fn check_ranges(cluster: &Cluster) -> Result<()> {
    let (mut leased, mut all) = (Vec::new(), Vec::new());
    for node in cluster.servers() {
        let (name, replicas) = (&node.machine.name, node.replicas());
        if let Some([one, other]) = first_overlap(&replicas, |(region, _)| region) {
            anyhow::bail!("overlapping ranges: {name} has regions {} and {}", one.0.id, other.0.id);
        }
        leased.extend(replicas.iter().filter(|(_, has_lease)| *has_lease).map(|(region, _)| (region.clone(), name)));
        all.extend(replicas.into_iter().map(|(region, _)| (region, name)));
    }
    leased.iter().try_for_each(|(region, holder)| check_votes_are_withheld(region, holder))?;
    // Until a table is open it has no routes, and the master may replace a region without ending its lease.
    leased.retain(|(region, _)| Some(region.table_id) == cluster.table_id.get());
    for (old, here) in &leased {
        if let Some((new, there)) = all.iter().find(|(new, _)| new.range_epoch > old.epoch && overlap(old, new)) {
            anyhow::bail!(
                "outdated lease: {here} has one for region {}, and {there} has its keys in region {}",
                old.id,
                new.id
            );
        }
    }
    leased.sort_by(|(one, _), (other, _)| start(one).cmp(&start(other)));
    if let Some([(one, here), (other, there)]) = first_overlap(&leased, |(region, _)| region) {
        anyhow::bail!("overlapping leases: {here} has one for region {}, and {there} for region {}", one.id, other.id);
    }
    Ok(())
}

fn start(region: &Region) -> (u64, &[u8]) {
    (region.table_id, &region.range().start)
}

/// `sorted` is in the order of [`start`].
fn first_overlap<T>(sorted: &[T], region: impl Fn(&T) -> &Region) -> Option<&[T; 2]> {
    sorted.array_windows().find(|[one, other]| overlap(region(one), region(other)))
}

fn overlap(one: &Region, other: &Region) -> bool {
    one.table_id == other.table_id && one.range().overlaps(other.range())
}

/// A new leader may acknowledge writes at once, so no lease of an earlier term may outlast its election. One of a later
/// term may: late votes can elect a replica whose term is over, and it commits nothing.
pub fn check_election(cluster: &Cluster, elected: &Node, region_id: u64, term: u64) -> Result<()> {
    let new = &elected.machine.name;
    ELECTED_IN.with_borrow_mut(|terms| terms.insert((region_id, new.clone()), term));
    for node in cluster.servers().filter(|node| !std::ptr::eq(*node, elected)) {
        let has_lease = node.replicas().iter().any(|(region, has_lease)| region.id == region_id && *has_lease);
        let old = &node.machine.name;
        let old_term = ELECTED_IN.with_borrow(|terms| terms.get(&(region_id, old.clone())).copied()).unwrap_or(0);
        ensure!(
            !has_lease || old_term > term,
            "overlapping leases: {old} has one of term {old_term} for region {region_id}, which has elected {new} in \
             term {term}"
        );
    }
    Ok(())
}

/// The master's regions of a table, in its order, hold every key once.
pub fn check_cover(regions: &[Region]) -> Result<()> {
    let starts = regions.iter().map(|region| &region.range().start[..]).chain([&[][..]]);
    let ends = [&[][..]].into_iter().chain(regions.iter().map(|region| &region.range().end[..]));
    ensure!(!regions.is_empty() && starts.eq(ends), "the ranges do not cover every key once: {regions:?}");
    Ok(())
}
