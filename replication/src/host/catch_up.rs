//! Feeds followers whose next entries are no longer in memory. A thread reads them, one message's worth at a time,
//! and only as fast as the follower's link drains.

use super::handle::Input;
use super::{Handle, Host};
use crate::group::{Fetch, MESSAGE_BYTES};
use crate::log::LogReader;
use crate::{LogEntry, Member};
use rangebase_system::fault::Result;
use rangebase_system::simulation::{self, Wait};
use rangebase_system::threads::{self, Sender, Thread};
use std::collections::{HashSet, VecDeque};

pub(super) struct CatchUp {
    /// Groups, each with the follower that waits.
    waiting: VecDeque<(u64, Member)>,
    /// The same followers, by group and replica.
    known: HashSet<(u64, u64)>,
    is_reading: bool,
    reader: Option<(Sender<Fetch>, Thread)>,
}

impl CatchUp {
    pub(super) fn start<C: Send + 'static>(log: LogReader, host: Handle<C>) -> Self {
        let (sender, mut fetches) = threads::channel::<Fetch>();
        let read = async move {
            while let Some(fetch) = fetches.recv().await {
                simulation::reached("entries read back for a follower");
                simulation::wait(Wait::Disk).await;
                let entries = log.entries(fetch.replica, fetch.indexes.clone(), MESSAGE_BYTES);
                host.queue_input(Input::Fetched(Box::new((fetch, entries)))).wake();
            }
        };
        let thread = threads::spawn("raft-read", read).expect("a thread can be started");
        Self { waiting: VecDeque::new(), known: HashSet::new(), is_reading: false, reader: Some((sender, thread)) }
    }
}

impl Drop for CatchUp {
    fn drop(&mut self) {
        if let Some((sender, thread)) = self.reader.take() {
            drop(sender);
            let _ = thread.join();
        }
    }
}

impl<C: Send + 'static> Host<C> {
    pub(super) fn start_fetch(&mut self) {
        let catch_up = &mut self.catch_up;
        let news = self.output.behind.drain(..).filter(|(group, to)| catch_up.known.insert((*group, to.id)));
        catch_up.waiting.extend(news);
        while !catch_up.is_reading
            && let Some(place) = catch_up.waiting.iter().position(|(_, to)| self.network.is_drained(to.node))
            && let Some((id, to)) = catch_up.waiting.remove(place)
        {
            catch_up.known.remove(&(id, to.id));
            if let Some(fetch) = self.groups.get(&id).and_then(|group| group.plan_fetch(to.id))
                && let Some((reader, _)) = &catch_up.reader
            {
                catch_up.is_reading = reader.send(fetch);
            }
        }
    }

    pub(super) fn fetched(&mut self, fetch: &Fetch, entries: Result<Vec<LogEntry>>) {
        self.catch_up.is_reading = false;
        if let Some(Err(error)) = self.mark_dirty(fetch.group).map(|group| group.send_fetched(fetch, entries)) {
            self.output.events.push(crate::GroupEvent::Fault(error));
        }
    }
}
