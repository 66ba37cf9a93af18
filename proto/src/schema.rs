//! Look-ups in schemas, regions and routes.

use crate::{Code, Error, FamilySchema, KeyRange, Region, Replica, Result, Route, Server, TableSchema, text};
use bytes::Bytes;

static EVERYTHING: KeyRange = KeyRange { start: Bytes::new(), end: Bytes::new() };

impl TableSchema {
    pub fn family(&self, name: &[u8]) -> Result<&FamilySchema> {
        self.families.iter().find(|family| family.name.as_bytes() == name).ok_or_else(|| {
            Error::new(Code::FamilyNotFound, format!("table {} has no family '{}'", self.name, text::excerpt(name)))
        })
    }

    pub fn namespace(&self) -> &str {
        self.name.split_once(':').map_or("default", |(namespace, _)| namespace)
    }
}

impl Region {
    pub fn range(&self) -> &KeyRange {
        self.range.as_ref().unwrap_or(&EVERYTHING)
    }

    pub fn replica_on(&self, server_id: u64) -> Option<&Replica> {
        self.replicas.iter().find(|replica| replica.server_id == server_id)
    }

    pub fn voters(&self) -> impl Iterator<Item = &Replica> {
        self.replicas.iter().filter(|replica| !replica.learner)
    }
}

impl Route {
    pub fn server(&self, id: u64) -> Option<&Server> {
        self.servers.iter().find(|server| server.id == id)
    }

    pub fn leader(&self) -> Option<&Server> {
        self.server(self.leader_server_id)
    }
}
