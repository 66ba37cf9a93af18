//! A region server's life: register, serve, and then hand over, retire or rebuild.

use crate::boot::{Running, boot};
use crate::contact::Contact;
use crate::control::ControlService;
use crate::data::DataService;
use crate::driver::{Command, Driver};
use crate::folder::Layout;
use crate::masters::Masters;
use crate::node::{Node, Slot, stopping};
use crate::peer::PeerService;
use crate::wire::region_peer_server::RegionPeerServer;
use crate::{Config, heartbeat, upkeep};
use parking_lot::Mutex;
use rangebase_proto::cluster::region_control_server::RegionControlServer;
use rangebase_proto::limits::MESSAGE_BYTES;
use rangebase_proto::net::LocalServer;
use rangebase_proto::{Code, Result};
use rangebase_replication::{DataFolder, FeatureLevel, Identity, Inlet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use tokio::task::spawn_blocking;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tonic::service::RoutesBuilder;

const HAND_OVER_TIME: Duration = Duration::from_secs(10);
const HAND_OVER_PAUSE: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Stopped,
    /// The master has decommissioned or replaced this server.
    Retired,
    /// Its damaged data is set aside. Started again, it joins empty under a new id.
    Rebuild,
}

#[derive(Clone)]
pub struct RegionServer(Arc<Shared>);

struct Shared {
    config: Config,
    folder: Mutex<DataFolder>,
    level: FeatureLevel,
    inlet: Inlet,
    slot: Slot,
    contact: Arc<Contact>,
    /// What came of opening a folder that had an identity.
    booted: Mutex<Option<(Identity, Result<Running>)>>,
}

impl RegionServer {
    /// Does not wait for a master.
    pub async fn open(mut config: Config) -> Result<Self> {
        let folder = DataFolder::open(&config.data_dir, "region server")?;
        let level = folder.level();
        config.dialer = level.named_by(&config.dialer);
        let is_in_use = |identity: &Identity| !Layout(config.data_dir.clone()).damaged(identity.node_id).exists();
        let identity = folder.identity().filter(is_in_use);
        let (folder, inlet, slot, booted) =
            (folder.into(), Inlet::new(level.clone()), Slot::default(), Mutex::default());
        let server = Self(Arc::new(Shared { config, folder, level, inlet, slot, contact: Arc::default(), booted }));
        if let Some(identity) = identity {
            match server.boot(identity).await {
                Err(error) if error.code() != Code::Corruption => return Err(error),
                booted => *server.0.booted.lock() = Some((identity, booted)),
            }
        }
        Ok(server)
    }

    async fn boot(&self, identity: Identity) -> Result<Running> {
        let shared = self.0.clone();
        let booting =
            spawn_blocking(move || boot(&shared.config, &mut shared.folder.lock(), identity, shared.inlet.clone()));
        booting.await.map_err(|_| stopping())?.inspect(|running| self.0.slot.fill(&running.node))
    }

    pub fn add_routes(&self, routes: &mut RoutesBuilder) {
        let slot = || self.0.slot.clone();
        let control =
            ControlService { slot: slot(), contact: self.0.contact.clone(), dialer: self.0.config.dialer.clone() };
        routes
            .add_service(DataService(slot()))
            .add_service(RegionControlServer::new(control).max_decoding_message_size(MESSAGE_BYTES))
            .add_service(RegionPeerServer::new(PeerService(slot())).max_decoding_message_size(MESSAGE_BYTES))
            .add_service(self.0.inlet.service());
    }

    pub fn local(&self) -> Arc<dyn LocalServer> {
        Arc::new(DataService(self.0.slot.clone()))
    }

    pub fn level(&self) -> &FeatureLevel {
        &self.0.level
    }

    pub fn is_ready(&self) -> bool {
        self.0.slot.get().is_ok_and(|node| node.is_enrolled.load(Relaxed) && node.fault.borrow().is_none())
    }

    /// Whether a leading master has answered within the last few seconds.
    pub fn reaches_master(&self) -> bool {
        self.0.contact.reaches_master()
    }

    /// Whether it has lost the masters and every other region server.
    pub fn is_isolated(&self) -> bool {
        self.0.contact.is_isolated()
    }

    /// On `stop` it hands its leaderships over, and makes all that it has applied durable.
    pub async fn run(&self, stop: CancellationToken) -> Result<Exit> {
        let (config, booted) = (&self.0.config, self.0.booted.lock().take());
        let mut masters = Masters::new(config, self.0.contact.clone());
        let (identity, running) = match booted {
            Some(booted) => booted,
            None => {
                let replaces = self.0.folder.lock().identity().map_or(0, |earlier| earlier.node_id);
                let registered =
                    stop.run_until_cancelled(heartbeat::register(config, &self.0.level, &mut masters, replaces)).await;
                let Some(identity) = registered.transpose()? else { return Ok(Exit::Stopped) };
                (identity, Ok(self.boot(identity).await?))
            }
        };
        let ended = match running {
            Ok(running) => serve(running, &mut masters, &stop).await,
            Err(damage) => Err(damage),
        };
        let damage = match ended {
            Err(error) if error.code() == Code::Corruption => error,
            ended => return ended,
        };
        let exit = stop.run_until_cancelled(heartbeat::report_damage(config, identity, &mut masters, &damage)).await;
        if exit == Some(Ok(Exit::Rebuild)) {
            Layout(config.data_dir.clone()).set_aside(identity.node_id)?;
        }
        exit.unwrap_or(Ok(Exit::Stopped))
    }
}

async fn serve(Running { node, driver }: Running, masters: &mut Masters, stop: &CancellationToken) -> Result<Exit> {
    let mut fault = node.fault.subscribe();
    let ended = tokio::select! {
        _ = fault.wait_for(Option::is_some) => Ok(Exit::Stopped),
        ended = heartbeat::run(&node, masters) => ended,
        ended = upkeep::run(&node) => ended.map(|()| Exit::Stopped),
        never = node.serving.watch() => never,
        ended = hand_over(&node, stop) => ended.map(|()| Exit::Stopped),
    };
    node.driver.send(Command::Stop);
    let close = move |node: &Node| {
        node.serving.stop_reads();
        driver.join().map_err(|_| rangebase_proto::Error::new(Code::Internal, "the driver's thread has panicked"))?;
        let durable = node.fault.borrow().clone().map_or(Ok(()), Err).and_then(|()| node.store.barrier());
        node.store.stop();
        durable
    };
    node.blocking(close).await.and(ended)
}

async fn hand_over(node: &Node, stop: &CancellationToken) -> Result<()> {
    stop.cancelled().await;
    let started = Instant::now();
    let retire = |driver: &mut Driver| {
        driver.host.retire();
        Ok(driver.has_heirs())
    };
    let mut has_handed_over = false;
    while node.ask(retire).await? && started.elapsed() < HAND_OVER_TIME {
        has_handed_over = true;
        sleep(HAND_OVER_PAUSE).await;
    }
    // The last heir may need this server's vote, and callers its word on where to go.
    if has_handed_over {
        sleep(2 * HAND_OVER_PAUSE).await;
    }
    Ok(())
}
