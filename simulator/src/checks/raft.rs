//! Raft's guarantees, and the promises of single replicas on which they rest. No I/O.

use anyhow::{Result, ensure};
use rangebase_system::simulation::{Event, ReplicaId};
use std::collections::BTreeMap;

#[derive(Default)]
pub struct RaftChecks {
    /// By whether it is the masters' group, whose id a region may have too.
    groups: BTreeMap<(bool, u64), Group>,
}

#[derive(Default)]
struct Group {
    /// By term.
    leaders: BTreeMap<u64, u64>,
    /// By index: the entry's term, and the lowest term in which a replica knew that it was committed.
    committed: BTreeMap<u64, (u64, u64)>,
    /// By replica and term.
    votes: BTreeMap<(u64, u64), u64>,
    /// By replica: the latest term in which it has acknowledged entries, and the last of those.
    acknowledged: BTreeMap<u64, (u64, u64)>,
}

impl RaftChecks {
    pub fn observe(&mut self, is_master: bool, event: Event) -> Result<()> {
        let ReplicaId { group, id } = match event {
            Event::Reached(_) | Event::Withholds { .. } => return Ok(()),
            Event::Started { replica, .. }
            | Event::Voted { replica, .. }
            | Event::Acknowledged { replica, .. }
            | Event::Elected { replica, .. }
            | Event::Committed { replica, .. } => replica,
        };
        self.groups.entry((is_master, group)).or_default().observe(id, event).map_err(|broken| {
            let name = if is_master { "the masters' group".to_owned() } else { format!("region {group}") };
            anyhow::anyhow!("{broken}, in {name}")
        })
    }
}

impl Group {
    fn observe(&mut self, id: u64, event: Event) -> Result<()> {
        match event {
            Event::Started { term, vote, last_index, .. } => {
                if let Some((&(_, voted_in), &candidate)) = self.votes.range((id, 0)..=(id, u64::MAX)).next_back() {
                    let remembers = term > voted_in || (term, vote) == (voted_in, candidate);
                    ensure!(remembers, "forgotten vote: replica {id} voted for {candidate} in term {voted_in}");
                }
                // A later leader may have replaced the entries.
                let (acked_in, index) = self.acknowledged.get(&id).copied().unwrap_or_default();
                let remembers = term > acked_in || (term == acked_in && last_index >= index);
                ensure!(remembers, "forgotten entries: replica {id} acknowledged {index} in term {acked_in}");
            }
            Event::Voted { term, candidate, .. } => {
                let first = *self.votes.entry((id, term)).or_insert(candidate);
                ensure!(first == candidate, "two votes: replica {id} voted for {first} and {candidate} in term {term}");
            }
            Event::Acknowledged { term, index, .. } => {
                let latest = self.acknowledged.entry(id).or_default();
                *latest = (term, index).max(*latest);
            }
            Event::Elected { term, last_index, last_term, .. } => {
                let first = *self.leaders.entry(term).or_insert(id);
                ensure!(first == id, "two leaders: replicas {first} and {id} both lead term {term}");
                let earlier = self.committed.iter().rev().find(|(_, (_, known_in))| *known_in < term);
                if let Some((&index, &(entry_term, _))) = earlier {
                    let has_it = last_index >= index && last_term >= entry_term;
                    ensure!(has_it, "lost commit: replica {id} leads term {term} without entry {index}");
                }
            }
            Event::Committed { term, index, entry_term, .. } => {
                let (first, known_in) = self.committed.entry(index).or_insert((entry_term, term));
                ensure!(*first == entry_term, "lost commit: entry {index} is of term {first}, and of {entry_term}");
                *known_in = term.min(*known_in);
            }
            Event::Reached(_) | Event::Withholds { .. } => {}
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_guarantee_is_broken_by_its_last_event() {
        let [one, two] = [1, 2].map(|id| ReplicaId { group: 7, id });
        let elected = |replica, term, last_index| Event::Elected { replica, term, last_index, last_term: 2 };
        let committed = |entry_term| Event::Committed { replica: one, term: 3, index: 5, entry_term };
        let voted = |candidate| Event::Voted { replica: one, term: 3, candidate };
        let started = |vote, last_index| Event::Started { replica: one, term: 3, vote, last_index };
        let acknowledged = Event::Acknowledged { replica: one, term: 3, index: 5 };
        for (events, verdict) in [
            ([elected(one, 3, 5), elected(two, 4, 5), elected(two, 3, 5)], "two leaders"),
            ([committed(2), elected(one, 4, 5), elected(two, 5, 4)], "lost commit"),
            ([committed(2), committed(2), committed(3)], "lost commit"),
            ([voted(1), voted(1), voted(2)], "two votes"),
            ([voted(2), started(2, 0), started(0, 0)], "forgotten vote"),
            ([acknowledged, started(0, 5), started(0, 4)], "forgotten entries"),
        ] {
            let mut checks = RaftChecks::default();
            let [first, second, last] = events.map(|event| checks.observe(false, event));
            assert!(first.is_ok() && second.is_ok() && last.unwrap_err().to_string().starts_with(verdict), "{verdict}");
        }
    }
}
