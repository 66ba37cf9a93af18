//! The master and the region server of this process, whichever of them it has.

use anyhow::Result;
use rangebase_master::Master;
use rangebase_regionserver::{Exit, RegionServer};
use tokio_util::sync::CancellationToken;

/// Handles on the roles that this process runs. The main thread drives `run`; any task may hold a clone to ask for
/// their state, which waits for no disk or network.
#[derive(Clone)]
pub struct Roles {
    pub master: Option<Master>,
    pub regions: Option<RegionServer>,
    /// Cancelled when the process is told to stop.
    pub stop: CancellationToken,
}

impl Roles {
    /// False from the moment that the server is told to stop, so that load balancers turn away in time.
    pub fn is_ready(&self) -> bool {
        !self.stop.is_cancelled()
            && self.master.as_ref().is_none_or(Master::is_ready)
            && self.regions.as_ref().is_none_or(|regions| regions.is_ready() && !regions.is_isolated())
    }

    pub async fn run(&self) -> Result<Exit> {
        // In `standalone` the master outlasts the region server, which needs it to transfer its leaderships.
        let regions_ended = CancellationToken::new();
        let regions = async {
            let exit = match &self.regions {
                Some(regions) => regions.run(self.stop.clone()).await?,
                None => {
                    self.stop.cancelled().await;
                    Exit::Stopped
                }
            };
            regions_ended.cancel();
            anyhow::Ok(exit)
        };
        let master = async {
            if let Some(master) = &self.master {
                master.run(regions_ended.clone()).await?;
            }
            anyhow::Ok(())
        };
        Ok(tokio::try_join!(regions, master)?.0)
    }
}
