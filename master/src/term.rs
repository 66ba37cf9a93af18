//! One spell of leadership: its state, and the means by which every operation looks, waits and acts.
//!
//! The catalog's lock comes before that of the reports, and only [`Term::look`] takes both.

use crate::group::Seat;
use crate::master::Shared;
use crate::observed::Observed;
use crate::scene::Scene;
use crate::wire::Answer;
use crate::wire::command::Kind;
use parking_lot::Mutex;
use rangebase_proto::cluster::region_control_client::RegionControlClient;
use rangebase_proto::cluster::{InspectRequest, Order, ReplicaState, StatsRequest, order};
use rangebase_proto::net::Connection;
use rangebase_proto::{Error, FamilyStats, LevelHolder, Region, Result};
use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::sync::watch;
use tokio::task::yield_now;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tonic::{Response, Status};

/// For work as long as the data is large. A server that freezes meanwhile fails the connection's pings.
pub const UNLIMITED: Duration = Duration::from_secs(365 * 24 * 3600);
const CALL_TIMEOUT: Duration = Duration::from_secs(30);
/// Time alone changes a scene too: servers fall silent and regions settle.
const LOOK_INTERVAL: Duration = Duration::from_millis(250);

pub struct Term {
    pub shared: Arc<Shared>,
    pub seat: Seat,
    /// Who kept the feature level from rising at the last attempt.
    pub level_holders: Mutex<Vec<LevelHolder>>,
    /// Random. It tells this term's counts of changes from any other's.
    pub origin: u64,
    observed: Mutex<Observed>,
    chores: Mutex<HashSet<Chore>>,
    news: watch::Sender<()>,
    route_change_count: watch::Sender<u64>,
    ended: CancellationToken,
}

/// Background work, of which one of each runs at a time.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Chore {
    CreateTable(u64),
    SpreadSchema { table: u64, server: u64 },
    DropTable { table: u64, server: u64 },
    DestroyReplica(u64),
    Retire(u64),
}

impl Term {
    pub fn new(shared: Arc<Shared>, seat: Seat) -> Self {
        let observed = Mutex::new(Observed::new(Instant::now()));
        Self {
            shared,
            seat,
            level_holders: Mutex::default(),
            origin: rand::random(),
            observed,
            chores: Mutex::default(),
            news: watch::Sender::new(()),
            route_change_count: watch::Sender::new(0),
            ended: Default::default(),
        }
    }

    pub fn end(&self) {
        self.ended.cancel();
    }

    /// Runs `work`, which fails with UNAVAILABLE if the term ends first.
    pub async fn within<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let deposed = || Error::unavailable(format!("{} has stopped leading the masters", self.shared.config.address));
        self.ended.run_until_cancelled(work).await.unwrap_or_else(|| Err(deposed()))
    }

    /// Runs `work` in the background until the term ends.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.ended.clone().run_until_cancelled_owned(work));
    }

    /// Starts a chore unless it is running. After a failure, it can start again in a little while.
    pub fn start<F>(self: &Arc<Self>, chore: Chore, work: impl FnOnce(Arc<Self>) -> F)
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        if !self.chores.lock().insert(chore) {
            return;
        }
        let (term, work) = (self.clone(), work(self.clone()));
        self.spawn(async move {
            if let Err(error) = work.await {
                tracing::debug!(%error, "a chore failed and will be tried again");
                sleep(LOOK_INTERVAL).await;
            }
            term.chores.lock().remove(&chore);
        });
    }

    pub fn look<T>(&self, look: impl FnOnce(&mut Scene) -> T) -> T {
        let catalog = self.seat.catalog.read();
        let mut observed = self.observed.lock();
        let now = Instant::now();
        observed.follow(&catalog, now);
        look(&mut Scene { catalog: &catalog, observed: &mut observed, tuning: &self.shared.config.tuning, now })
    }

    /// Looks with a census that is current. After a large change, others get the lock while it catches up.
    pub async fn survey<T>(&self, mut look: impl FnMut(&mut Scene) -> T) -> T {
        loop {
            let found = self.look(|scene| {
                scene.update_census().then(|| {
                    let count = scene.observed.route_changes.count();
                    self.route_change_count.send_if_modified(|known| std::mem::replace(known, count) != count);
                    look(scene)
                })
            });
            if let Some(found) = found {
                return found;
            }
            yield_now().await;
        }
    }

    /// Waits until a survey has found another number of changes to routes than `count`.
    pub async fn route_changes_after(&self, count: u64) {
        _ = self.route_change_count.subscribe().wait_for(|now| *now != count).await;
    }

    /// Wakes everything that waits for the scene to change.
    pub fn announce(&self) {
        self.news.send_replace(());
    }

    pub fn news(&self) -> News {
        News { receiver: self.news.subscribe(), looked_at: Instant::now() }
    }

    /// Surveys until `look` finds something.
    pub async fn until<T>(&self, mut look: impl FnMut(&mut Scene) -> Option<T>) -> T {
        let mut news = self.news();
        loop {
            if let Some(found) = self.survey(&mut look).await {
                return found;
            }
            news.next().await;
        }
    }

    /// The same, for at most `patience`.
    pub async fn expect<T>(&self, patience: Duration, look: impl FnMut(&mut Scene) -> Option<T>) -> Option<T> {
        timeout(patience, self.until(look)).await.ok()
    }

    pub async fn propose(&self, request_id: u64, kind: Kind) -> Result<Answer> {
        let answer = self.seat.propose(request_id, kind).await?;
        self.announce();
        Ok(answer)
    }

    /// The masters' addresses, sorted.
    pub fn masters(&self) -> Vec<String> {
        let others = self.seat.members().into_iter().filter(|member| member.node_id != self.seat.identity.node_id);
        let mut masters: Vec<String> = others.map(|member| member.address).collect();
        masters.push(self.shared.config.address.clone());
        masters.sort();
        masters
    }

    /// Sends an order about `region` as it is at its epoch.
    pub async fn order(&self, server: u64, region: &Region, kind: order::Kind) -> Result<()> {
        self.execute(server, CALL_TIMEOUT, Order { region_id: region.id, epoch: region.epoch, kind: Some(kind) }).await
    }

    pub async fn execute(&self, server: u64, patience: Duration, order: Order) -> Result<()> {
        self.call(server, patience, async |mut control| control.execute(order).await).await.map(|_| ())
    }

    pub async fn inspect(&self, server: u64, request: InspectRequest) -> Result<ReplicaState> {
        self.call(server, CALL_TIMEOUT, async |mut control| control.inspect(request).await).await
    }

    pub async fn stats(&self, server: u64, table_id: u64, patience: Duration) -> Result<Vec<FamilyStats>> {
        let request = StatsRequest { table_id };
        Ok(self.call(server, patience, async |mut control| control.stats(request).await).await?.families)
    }

    async fn call<A, F>(
        &self,
        server: u64,
        patience: Duration,
        send: impl FnOnce(RegionControlClient<Connection>) -> F,
    ) -> Result<A>
    where
        F: Future<Output = Result<Response<A>, Status>>,
    {
        let address = {
            let catalog = self.seat.catalog.read();
            let record = catalog.server(server).filter(|record| !record.is_gone());
            let gone = || Error::unavailable(format!("{} is gone", catalog.server_name(server)));
            record.ok_or_else(gone)?.server().address.clone()
        };
        self.shared.links.call(&address, patience, |link| send(RegionControlClient::new(link))).await
    }
}

/// Tells a loop when to look again.
pub struct News {
    receiver: watch::Receiver<()>,
    looked_at: Instant,
}

impl News {
    /// Call it right after a look. It first rests in proportion to that look, so that no waiter hogs the locks.
    pub async fn next(&mut self) {
        let rest = (4 * self.looked_at.elapsed()).min(4 * LOOK_INTERVAL);
        if rest >= Duration::from_millis(1) {
            sleep(rest).await;
        }
        self.changed().await;
    }

    pub async fn changed(&mut self) {
        _ = timeout(LOOK_INTERVAL, self.receiver.changed()).await;
        self.looked_at = Instant::now();
    }
}
