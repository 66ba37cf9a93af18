//! The regions of the simulated servers. They hold no rows, and every order takes effect on all replicas at once.

use rangebase_proto::cluster::order::Kind;
use rangebase_proto::cluster::{HeartbeatRequest, HeldReplica, Order, RegionReport};
use rangebase_proto::{Error, Region, RegionLoad, Result};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use tokio::sync::Notify;

const REGION_BYTES: u64 = 100 << 20;

#[derive(Default)]
pub struct World {
    groups: HashMap<u64, Group>,
    servers: HashMap<u64, Replicas>,
}

struct Group {
    region: Region,
    /// 0 until the first leader has its replica.
    leader: u64,
    term: u64,
    schema_version: u64,
}

#[derive(Default)]
struct Replicas {
    by_region: BTreeMap<u64, HeldReplica>,
    /// The regions that have changed since the last heartbeat.
    changed: BTreeSet<u64>,
    news: Arc<Notify>,
}

impl World {
    pub fn news(&mut self, server: u64) -> Arc<Notify> {
        self.servers.entry(server).or_default().news.clone()
    }

    pub fn replica_count(&self, server: u64) -> usize {
        self.servers[&server].by_region.len()
    }

    /// The parts of a heartbeat that are about regions. It is full if `base_report_id` is 0.
    pub fn report(&mut self, server: u64, base_report_id: u64) -> HeartbeatRequest {
        let replicas = self.servers.entry(server).or_default();
        let changed = std::mem::take(&mut replicas.changed);
        let named = if base_report_id == 0 { replicas.by_region.keys().copied().collect() } else { changed };
        let mut beat = HeartbeatRequest { base_report_id, ..HeartbeatRequest::default() };
        for id in named {
            match (replicas.by_region.get(&id), &self.groups[&id]) {
                (None, _) => beat.removed_regions.push(id),
                (Some(_), group) if group.leader == server => beat.led.push(RegionReport {
                    region: Some(group.region.clone()),
                    term: group.term,
                    schema_version: group.schema_version,
                    load: Some(RegionLoad { bytes: REGION_BYTES, ..RegionLoad::default() }),
                    ..RegionReport::default()
                }),
                (Some(held), _) => beat.held.push(*held),
            }
        }
        beat
    }

    pub fn execute(&mut self, server: u64, Order { region_id: id, epoch, kind }: Order) -> Result<()> {
        match kind.ok_or_else(|| Error::invalid("the order is of no known kind"))? {
            Kind::Create(order) => {
                let (region, schema_version) =
                    (order.region.unwrap_or_default(), order.schema.unwrap_or_default().version);
                let group = self.groups.entry(id).or_insert(Group { region, leader: 0, term: 1, schema_version });
                if group.leader == 0 && order.leader_server_id == server {
                    group.leader = server;
                }
                // The next periodic heartbeat tells of it. One for each new replica would only slow the set-up.
                self.refresh(id, server);
            }
            Kind::DestroyReplica(replica_id) => self.destroy(server, |held| held.replica_id == replica_id),
            Kind::DropTable(table_id) => self.destroy(server, |held| held.table_id == table_id),
            kind => {
                let group =
                    self.groups.get_mut(&id).filter(|group| (group.leader, group.region.epoch) == (server, epoch));
                let group = group.ok_or_else(|| Error::precondition(format!("region {id} has changed")))?;
                group.obey(kind)?;
                for member in group.region.replicas.clone() {
                    self.refresh(id, member.server_id);
                    self.news(member.server_id).notify_one();
                }
            }
        }
        Ok(())
    }

    /// Brings the server's replica of a region up to date.
    fn refresh(&mut self, region_id: u64, server: u64) {
        let (region, replicas) = (&self.groups[&region_id].region, self.servers.entry(server).or_default());
        let Some(own) = region.replica_on(server) else { return };
        let held = HeldReplica { region_id, replica_id: own.id, table_id: region.table_id, epoch: region.epoch };
        replicas.by_region.insert(region_id, held);
        replicas.changed.insert(region_id);
    }

    fn destroy(&mut self, server: u64, is_meant: impl Fn(&HeldReplica) -> bool) {
        let replicas = self.servers.entry(server).or_default();
        replicas.changed.extend(replicas.by_region.extract_if(.., |_, held| is_meant(held)).map(|(id, _)| id));
    }
}

impl Group {
    fn obey(&mut self, order: Kind) -> Result<()> {
        let replicas = &mut self.region.replicas;
        let before = replicas.clone();
        match order {
            Kind::AddLearner(learner) => replicas.push(learner),
            Kind::PromoteReplica(id) => {
                replicas.iter_mut().filter(|one| one.id == id).for_each(|one| one.learner = false)
            }
            Kind::RemoveReplica(id) => replicas.retain(|one| one.id != id),
            Kind::TransferLeader(id) => {
                let next =
                    replicas.iter().find(|one| one.id == id).ok_or_else(|| Error::precondition("no such replica"))?;
                (self.leader, self.term) = (next.server_id, self.term + 1);
            }
            Kind::SetSchema(schema) => self.schema_version = self.schema_version.max(schema.version),
            _ => return Err(Error::invalid("a simulated server has no rows to split, merge, compact or recover")),
        }
        self.region.epoch += u64::from(*replicas != before);
        Ok(())
    }
}
