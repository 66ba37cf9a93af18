//! Decides which regions a server goes on with, when its cell store was rolled back to before some damage.

use rangebase_proto::{KeyRange, Region};

#[derive(Debug, Default, PartialEq)]
pub struct Plan<'a> {
    /// The recorded regions that have changed since, each with those of its rows that other servers hold now.
    pub outdated: Vec<(u64, Vec<KeyRange>)>,
    /// The mapped regions that have no true record and no other voter. Their cells are here alone.
    pub adopted: Vec<&'a Region>,
    /// The mapped regions with other voters too. The server may have forgotten that it voted in them.
    pub shared: Vec<&'a Region>,
}

pub fn overlap(left: &Region, right: &Region) -> bool {
    left.table_id == right.table_id && left.range().overlaps(right.range())
}

/// A record is true unless the masters' map has a higher epoch for some of its rows. The map may lag too, but no
/// region leaves a server, or gets a majority without it, before the masters have heard of the step before.
pub fn plan<'a>(server_id: u64, recorded: &[&Region], mapped: &'a [Region]) -> Plan<'a> {
    let is_sole = |region: &Region| region.voters().all(|voter| voter.server_id == server_id);
    let successors = |record| mapped.iter().filter(move |region| overlap(region, record));
    let (outdated, current): (Vec<&Region>, Vec<&Region>) =
        recorded.iter().partition(|record| successors(record).any(|region| region.epoch > record.epoch));
    let elsewhere = |record| {
        let others = successors(record).filter(|region| !is_sole(region));
        (record.id, others.filter_map(|region| region.range().intersect(record.range())).collect())
    };
    let is_forgotten = |region: &&Region| {
        region.replica_on(server_id).is_some() && !current.iter().any(|record| overlap(region, record))
    };
    let (adopted, shared) = mapped.iter().filter(is_forgotten).partition(|region| is_sole(region));
    Plan { outdated: outdated.into_iter().map(elsewhere).collect(), adopted, shared }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rangebase_proto::Replica;

    fn region(id: u64, epoch: u64, (start, end): (&'static str, &'static str), voters: &[u64]) -> Region {
        let replicas = voters.iter().map(|&server_id| Replica { id: 10 * id + server_id, server_id, learner: false });
        Region { id, epoch, range: Some(KeyRange::new(start, end)), replicas: replicas.collect(), ..Region::default() }
    }

    #[test]
    fn a_record_stands_unless_the_map_is_newer() {
        let record = region(1, 5, ("", ""), &[1]);
        for mapped in [vec![], vec![record.clone()], vec![region(1, 4, ("", ""), &[1, 2])]] {
            assert_eq!(plan(1, &[&record], &mapped), Plan::default());
        }
    }

    #[test]
    fn of_a_forgotten_split_the_server_keeps_the_parts_that_it_holds_alone() {
        let record = region(1, 5, ("", ""), &[1]);
        let mapped = [region(1, 9, ("", "g"), &[2]), region(2, 7, ("g", "p"), &[1]), region(3, 9, ("p", ""), &[1, 2])];
        let outdated = vec![(1, vec![KeyRange::new("", "g"), KeyRange::new("p", "")])];
        assert_eq!(
            plan(1, &[&record], &mapped),
            Plan { outdated, adopted: vec![&mapped[1]], shared: vec![&mapped[2]] }
        );
    }

    #[test]
    fn a_forgotten_merge_and_a_forgotten_arrival_are_adopted() {
        let records = [region(1, 5, ("", "g"), &[1]), region(2, 5, ("g", "p"), &[1, 2])];
        let mapped = [region(1, 9, ("", "p"), &[1]), region(3, 2, ("p", ""), &[1])];
        let expected =
            Plan { outdated: vec![(1, vec![]), (2, vec![])], adopted: mapped.iter().collect(), shared: vec![] };
        assert_eq!(plan(1, &[&records[0], &records[1]], &mapped), expected);
    }
}
