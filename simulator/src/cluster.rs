//! The production masters and region servers, each on a machine of its own.

use crate::plan::{Plan, ms};
use crate::report;
use crate::world::agenda::{self, now};
use crate::world::machine::{Machine, read_clocks_of};
use crate::world::process::{Process, running};
use crate::world::{disk, network, socket, trace};
use rangebase_client::Client;
use rangebase_durability::is_write_failure;
use rangebase_master::Master;
use rangebase_proto::net::Dialer;
use rangebase_proto::{Code, Error, Region, Server, level};
use rangebase_regionserver::{Exit, RegionServer};
use rangebase_server::{Roles, run_embedded};
use std::cell::{Cell, RefCell};
use std::path::Path;
use std::time::Duration;
use tokio_util::sync::CancellationToken;

/// Whether an error's text is one that a failing disk causes.
pub fn is_from_failed_sync(text: &str) -> bool {
    is_write_failure(&Error::new(Code::Internal, text))
}

pub struct Cluster {
    pub plan: Plan,
    pub nodes: Vec<Node>,
    /// Where the callers run.
    pub client_machines: [&'static Machine; 2],
    /// Of the callers' table, once one of them has opened it.
    pub table_id: Cell<Option<u64>>,
}

pub struct Node {
    pub machine: &'static Machine,
    pub is_master: bool,
    /// It holds the feature level, if the plan has an upgrade.
    pub is_last_to_upgrade: bool,
    process: Cell<Option<&'static Process>>,
    roles: RefCell<Option<Roles>>,
    stop: RefCell<CancellationToken>,
}

pub fn dialer() -> Dialer {
    Dialer::default().with_network(socket::channel)
}

impl Cluster {
    pub fn start(plan: Plan, scratch: &Path) -> &'static Self {
        // All leases of a program count from its first, which must therefore be earlier than every machine's clock.
        rangebase_replication::Lease::default();
        let node = |is_master, number| Node {
            machine: Machine::new(format!("{}{number}", if is_master { "master" } else { "server" }), scratch),
            is_master,
            is_last_to_upgrade: is_master && number == 1,
            process: Cell::default(),
            roles: RefCell::default(),
            stop: RefCell::default(),
        };
        let masters = (1..=plan.masters).map(|number| node(true, number));
        let nodes = masters.chain((1..=plan.servers).map(|number| node(false, number))).collect();
        let client_machines = ["client1", "client2"].map(|name| Machine::new(name.into(), scratch));
        let cluster: &'static Self =
            Box::leak(Box::new(Self { plan, nodes, client_machines, table_id: Cell::new(None) }));
        cluster.nodes.iter().for_each(|node| cluster.ensure_running(node));
        cluster
    }

    pub fn servers(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(|node| !node.is_master)
    }

    pub fn node_on(&self, machine: &Machine) -> &Node {
        self.nodes.iter().find(|node| std::ptr::eq(node.machine, machine)).expect("a server runs there")
    }

    fn masters(&self) -> Vec<String> {
        self.nodes.iter().filter(|node| node.is_master).map(Node::address).collect()
    }

    /// A client with connections and routes of its own, in the running process.
    pub fn client(&self, timeout: Duration) -> Client {
        rangebase_client::internal::client(self.masters(), dialer(), timeout).expect("the addresses are well formed")
    }

    pub fn ensure_running(&'static self, node: &'static Node) {
        if node.process().is_some() {
            return;
        }
        trace::note(format_args!("{} starts", node.machine.name));
        node.stop.take();
        // A real process counts its stamps from its own start, so they say nothing about its predecessor's.
        node.machine.reset_monotonic_clock();
        node.machine.has_power.set(true);
        node.machine.has_failed_a_sync.set(false);
        let main = async move {
            let ended = self.serve(node).await;
            self.note_exit(node, ended);
        };
        node.process.set(Some(Process::start(node.machine, main)));
    }

    async fn serve(&self, node: &Node) -> anyhow::Result<Exit> {
        let (plan, sockets, data_dir) = (&self.plan, socket::listen(), node.machine.disk.borrow().folder());
        let is_held = node.is_last_to_upgrade && plan.upgrade_at.is_some_and(|upgrade| now() < upgrade);
        let hold_level = is_held.then_some(level::FIRST);
        let mut roles = Roles { master: None, regions: None, stop: node.stop.borrow().clone() };
        if node.is_master {
            let config = rangebase_master::Config {
                data_dir,
                address: node.address(),
                peers: self.masters(),
                standalone: false,
                dialer: dialer(),
                hold_level,
                tuning: plan.master_tuning.clone(),
            };
            roles.master = Some(Master::open(config).await?);
        } else {
            let config = rangebase_regionserver::Config {
                data_dir,
                server: Server { address: node.address(), ..Server::default() },
                masters: self.masters(),
                dialer: dialer(),
                memory_bytes: plan.memory_bytes,
                hold_level,
                tuning: plan.server_tuning.clone(),
            };
            roles.regions = Some(RegionServer::open(config).await?);
        }
        if running().is_some_and(Process::is_alive) {
            node.roles.replace(Some(roles.clone()));
        }
        // Its databases stay open, as those of a process do until it is gone.
        std::mem::forget(roles.clone());
        run_embedded(roles, plan.memory_bytes, sockets).await
    }

    /// Only a failed sync excuses a server that ends unasked. No fault here damages what was synced.
    fn note_exit(&'static self, node: &'static Node, ended: anyhow::Result<Exit>) {
        if !running().is_some_and(Process::is_alive) {
            return;
        }
        let was_asked = node.stop.borrow().is_cancelled();
        match ended {
            Ok(Exit::Stopped) if was_asked => trace::note("stopped"),
            Err(cause)
                if node.machine.has_failed_a_sync.get() && cause.downcast_ref().is_some_and(is_write_failure) =>
            {
                trace::note(format_args!("ended after a failed sync: {cause:#}"));
                trace::count("path: restart after a failed sync", 1);
            }
            Ok(exit) => report::fail(format_args!("{} has ended by itself: {exit:?}", node.machine.name)),
            Err(cause) => report::fail(format_args!("{} has ended by itself: {cause:#}", node.machine.name)),
        }
        node.end(false);
        agenda::after(ms(500), move || self.ensure_running(node));
    }
}

impl Node {
    pub fn address(&self) -> String {
        format!("{}:16000", self.machine.name)
    }

    pub fn process(&self) -> Option<&'static Process> {
        self.process.get()
    }

    /// As SIGTERM.
    pub fn ask_to_stop(&self) {
        self.stop.borrow().cancel();
        self.process().into_iter().for_each(Process::wake);
    }

    /// Kills its process, if it has one, and perhaps cuts the power.
    pub fn end(&self, cuts_power: bool) {
        let machine = self.machine;
        machine.has_power.set(machine.has_power.get() && !cuts_power);
        machine.paused_until.take();
        machine.at_sync.take();
        self.roles.take();
        if let Some(process) = self.process.take() {
            process.kill();
            network::close_all(process);
        }
        let left = machine.disk.borrow().folder();
        agenda::after(Duration::ZERO, move || disk::discard(&left).expect("the scratch folder works"));
        let torn = machine.disk.borrow_mut().outlast(cuts_power).expect("the scratch folder works");
        trace::count("path: unsynced bytes lost from a file", torn);
    }

    /// The regions of its replicas, each with whether a read there would find a lease at this instant.
    pub fn replicas(&self) -> Vec<(Region, bool)> {
        let mut replicas = Vec::new();
        if let Some(server) = self.roles.borrow().as_ref().and_then(|roles| roles.regions.as_ref()) {
            let note = |region: &Region, has_lease| replicas.push((region.clone(), has_lease));
            read_clocks_of(self.machine, || server.visit_replicas(note));
        }
        replicas
    }
}
