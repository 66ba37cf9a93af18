//! The region servers that belong, or once belonged, to the cluster.

use super::{Catalog, CatalogChange};
use crate::wire::server_record::Mode;
use crate::wire::{Register, ServerRecord};
use rangebase_proto::{Error, Result, Server, limits, text};
use std::sync::LazyLock;

const SERVERS: usize = 1_000;

impl ServerRecord {
    pub fn server(&self) -> &Server {
        static NONE: LazyLock<Server> = LazyLock::new(Server::default);
        self.server.as_ref().unwrap_or(&NONE)
    }

    /// Whether the server is not expected back, so its replicas are not waited for.
    pub fn is_gone(&self) -> bool {
        self.displaced || self.mode() == Mode::Retired
    }
}

impl Catalog {
    pub fn server(&self, id: u64) -> Option<&ServerRecord> {
        self.servers.get(&id)
    }

    pub fn servers(&self) -> impl Iterator<Item = &ServerRecord> {
        self.servers.values()
    }

    /// The servers that are not gone. No two have one address.
    pub fn present_servers(&self) -> impl Iterator<Item = &Server> {
        self.servers().filter(|record| !record.is_gone()).map(ServerRecord::server)
    }

    /// A counter, within one process, that rises with every change to a server's record.
    pub fn servers_version(&self) -> u64 {
        self.servers_version
    }

    pub fn server_at(&self, address: &str) -> Result<u64> {
        let server = self.present_servers().find(|server| server.address == address);
        server.map(|server| server.id).ok_or_else(|| {
            let address = text::excerpt(address.as_bytes());
            Error::precondition(format!("no region server has the address '{address}': `status` lists them"))
        })
    }

    /// A server as messages name it.
    pub fn server_name(&self, id: u64) -> String {
        match self.server(id) {
            Some(record) if record.is_gone() => format!("the former server at {}", record.server().address),
            Some(record) => record.server().address.clone(),
            None => format!("server {id}"),
        }
    }

    pub(super) fn register(&mut self, register: Register) -> Result<u64> {
        let mut server = register.server.unwrap_or_default();
        let others = self.present_servers().filter(|other| other.address != server.address).count();
        limits::check("with this one, the cluster", others + 1, "region servers", SERVERS)?;
        // A server that was rebuilt or wiped stays as drained, or as bound to leave, as it was.
        let predecessor = self.server(register.replaces).or_else(|| self.server(self.server_at(&server.address).ok()?));
        let mode = predecessor.map(ServerRecord::mode).filter(|mode| *mode != Mode::Retired).unwrap_or_default();
        if let Some(replaced) = self.servers.get_mut(&register.replaces) {
            replaced.set_mode(Mode::Retired);
        }
        let id = self.allocate();
        server.id = id;
        self.servers.insert(id, ServerRecord { mode: mode.into(), ..ServerRecord::default() });
        self.update_server(server);
        Ok(id)
    }

    /// Stores a server's description, and displaces any other at its address. An unknown id is adopted: masters that
    /// were since lost gave it out.
    pub(super) fn update_server(&mut self, server: Server) {
        if self.server(server.id).is_some_and(|record| record.mode() == Mode::Retired) {
            return;
        }
        let same_address = self.servers.values_mut().filter(|other| other.server().address == server.address);
        same_address.for_each(|other| other.displaced = true);
        let record = self.servers.entry(server.id).or_default();
        (record.server, record.displaced, record.absent_since_id) = (Some(server), false, 0);
        self.note_absences();
        self.note_servers_changed();
    }

    fn note_servers_changed(&mut self) {
        self.servers_version += 1;
        self.changes.push(CatalogChange::Servers);
    }

    pub(super) fn set_mode(&mut self, id: u64, mode: Mode) -> Result<()> {
        let name = self.server_name(id);
        let holds_replicas = || self.tables().flat_map(|table| table.regions()).any(|r| r.replica_on(id).is_some());
        let refusal = match (self.server(id).map(ServerRecord::mode), mode) {
            (Some(Mode::Retired), Mode::Retired) => return Ok(()),
            (None | Some(Mode::Retired), _) => "has left the cluster",
            (Some(Mode::Decommissioning), Mode::Drained) => "is being decommissioned: `undrain` calls that off",
            (Some(Mode::Serving | Mode::Drained), Mode::Retired) => "is not being decommissioned",
            (_, Mode::Retired) if holds_replicas() => "still holds replicas",
            _ => {
                self.servers.entry(id).and_modify(|record| record.set_mode(mode));
                self.note_servers_changed();
                return Ok(());
            }
        };
        Err(Error::precondition(format!("{name} {refusal}")))
    }
}
