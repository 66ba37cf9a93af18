//! How tasks reach the driver.

use super::operations::Operation;
use super::{Driver, DriverMessage};
use crate::apply::Applier;
use crate::node::stopping;
use crate::wire::command::Admin;
use rangebase_proto::{Error, Result};
use rangebase_replication::Handle;
use rangebase_system::Fault;
use tokio::sync::oneshot;

/// Any thread may use it, and none of it blocks. The closures that it takes run in one of the driver's
/// rounds, and must not block either. Once the driver has ended, every answer is that the server is stopping.
#[derive(Clone)]
pub struct DriverHandle(pub(super) Handle<DriverMessage>);

impl std::ops::Deref for DriverHandle {
    type Target = Handle<DriverMessage>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl DriverHandle {
    /// Runs `action`, and does not wait for it.
    pub fn tell(&self, action: impl FnOnce(&mut Driver) + Send + 'static) {
        let action = |driver: &mut Driver| {
            action(driver);
            Ok(())
        };
        drop(self.submit(|_| Vec::new(), action));
    }

    /// Runs `action`, and gives its answer or its refusal once all that it has changed is stored.
    pub async fn ask<T: Send + 'static>(
        &self,
        action: impl FnOnce(&mut Driver) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.ask_about(|_| Vec::new(), action).await
    }

    /// As [`Self::ask`], at a moment when the driver holds the appliers of these `regions`.
    pub async fn ask_about<T: Send + 'static>(
        &self,
        regions: impl Fn(&Driver) -> Vec<u64> + Send + 'static,
        action: impl FnOnce(&mut Driver) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.submit(regions, |driver| Ok(action(driver))).await.map_err(|_| stopping())?
    }

    /// As [`Self::ask`] for an action that refuses nothing, but may meet a fault, which stops the server.
    pub async fn run(&self, action: impl FnOnce(&mut Driver) -> Result<(), Fault> + Send + 'static) -> Result<()> {
        self.submit(|_| Vec::new(), action).await.map_err(|_| stopping())
    }

    fn submit<T: Send + 'static>(
        &self,
        regions: impl Fn(&Driver) -> Vec<u64> + Send + 'static,
        action: impl FnOnce(&mut Driver) -> Result<T, Fault> + Send + 'static,
    ) -> oneshot::Receiver<T> {
        let (reply, answer) = oneshot::channel();
        let run =
            |driver: &mut Driver| action(driver).map(|answer| driver.once_persisted(move || drop(reply.send(answer))));
        self.send(DriverMessage::Run(Operation::new(regions, Box::new(run))));
        answer
    }

    /// Runs `capture` on a thread of apply, between two of the region's entries, if `check` passes on the driver first.
    pub async fn between_entries<T: Send + 'static>(
        &self,
        region_id: u64,
        check: impl FnOnce(&Driver) -> Result<()> + Send + 'static,
        capture: impl FnOnce(&mut Applier) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        let capture = Box::new(move |applier: &mut Applier| drop(reply.send(capture(applier))));
        self.ask(move |driver| check(driver).and_then(|()| driver.request_capture(region_id, capture))).await?;
        answer.await.map_err(|_| Error::unavailable(format!("region {region_id} has stopped on this server")))?
    }

    /// Has the region's leader, which must be here, log the admin command that `plan` gives. Returns once it is
    /// applied.
    pub async fn propose(
        &self,
        region_id: u64,
        plan: impl FnOnce(&mut Driver) -> Result<Admin> + Send + 'static,
    ) -> Result<()> {
        let applied =
            self.ask(move |driver| plan(driver).and_then(|admin| driver.propose_admin(region_id, admin))).await?;
        applied.await.map_err(|_| Error::unavailable(format!("region {region_id} lost its leader or its majority")))?
    }
}
