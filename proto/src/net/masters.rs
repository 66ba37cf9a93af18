//! Finding the leading master, for clients and region servers alike. When to give up is their own decision.

use super::{Connections, Dialer};
use parking_lot::Mutex;
use std::collections::VecDeque;

/// The masters that were configured or heard of. Any thread may use it, and no method waits.
pub struct MasterList {
    pub connections: Connections,
    configured: Vec<String>,
    /// The last one to answer comes first.
    known: Mutex<MasterSearch>,
}

impl MasterList {
    pub fn new(configured: &[String], dialer: Dialer) -> Self {
        let list =
            Self { connections: Connections::new(dialer), configured: configured.into(), known: Mutex::default() };
        list.replace(Vec::new());
        list
    }

    pub fn configured(&self) -> &[String] {
        &self.configured
    }

    /// A search that begins at the last master to answer.
    pub fn search(&self) -> MasterSearch {
        self.known.lock().clone()
    }

    pub fn note_leader(&self, address: &str) {
        self.known.lock().try_next(address);
    }

    /// Has `search` try next the leader that a refusal has named, and remembers it for later searches.
    pub fn follow_hint(&self, search: &mut MasterSearch, leader: &str) {
        if !leader.is_empty() && self.connections.to(leader).is_ok() {
            self.known.lock().add(leader);
            search.try_next(leader);
        }
    }

    /// Takes the leader's list of masters. The leader itself and the configured ones always stay.
    pub fn replace(&self, masters: Vec<String>) {
        let mut known = self.known.lock();
        known.0.truncate(1);
        masters.iter().chain(&self.configured).for_each(|address| known.add(address));
        self.connections.retain(|address| known.0.iter().any(|known| known == address));
    }
}

/// The order in which one caller tries the masters. Each attempt sends its master to the back, so that a stale hint
/// at a dead leader cannot keep the search from the others.
#[derive(Clone, Default)]
pub struct MasterSearch(VecDeque<String>);

impl MasterSearch {
    /// The master to try now, leaving out those that are `busy` with an earlier attempt.
    pub fn next(&mut self, busy: &[String]) -> Option<String> {
        let address = self.0.remove(self.0.iter().position(|address| !busy.contains(address))?)?;
        self.0.push_back(address.clone());
        Some(address)
    }

    pub fn addresses(&mut self) -> &[String] {
        self.0.make_contiguous()
    }

    fn try_next(&mut self, address: &str) {
        self.0.retain(|other| other != address);
        self.0.push_front(address.to_owned());
    }

    fn add(&mut self, address: &str) {
        if self.0.iter().all(|known| known != address) {
            self.0.push_back(address.to_owned());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_stale_hint_does_not_hide_the_leader_and_a_new_master_is_remembered() {
        let list = MasterList::new(&["dead:1", "stale:1", "stale:1", "leader:1"].map(String::from), Dialer::default());
        let mut search = list.search();
        let mut attempt = |hint: &str| search.next(&[]).inspect(|_| list.follow_hint(&mut search, hint)).unwrap();
        let tried = ["", "dead:1", "no address", "new:1", ""].map(&mut attempt);
        assert_eq!(tried, ["dead:1", "stale:1", "dead:1", "leader:1", "new:1"]);

        list.note_leader("leader:1");
        assert_eq!(list.search().addresses(), ["leader:1", "dead:1", "stale:1", "new:1"]);
        assert_eq!(list.search().next(&["leader:1".into()]).unwrap(), "dead:1");
        list.replace(vec!["newer:1".into()]);
        assert_eq!(list.search().addresses(), ["leader:1", "newer:1", "dead:1", "stale:1"]);
    }
}
