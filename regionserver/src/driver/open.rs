//! Starts the driver from what the disk holds. Unlike the rest of the driver, this blocks.

use super::questions::Questions;
use super::throttle::Throttle;
use super::{Command, Driver, Replica, install, rewrite};
use crate::apply::Pool;
use crate::node::Node;
use crate::region::{Machine, Record};
use crate::wire::AddressBook;
use rangebase_proto::Result;
use rangebase_replication::Host;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

impl Driver {
    /// Finishes what a crash interrupted, and starts every replica.
    pub fn open(node: Arc<Node>, host: Host<Command>) -> Result<Self> {
        rewrite::finish_discard(&node)?;
        let machines = Machine::load_all(&node.store)?;
        let mut driver = Self {
            pool: Pool::start(node.clone(), host.log_reader()),
            host,
            replicas: HashMap::new(),
            tombstones: Record::Tombstone.load(&node.store)?.into_iter().collect(),
            leftovers: Record::Leftover.load(&node.store)?.into_iter().collect(),
            to_propose: Vec::new(),
            to_lend: Vec::new(),
            postponed: Vec::new(),
            gathered: Vec::new(),
            followers_due: Instant::now(),
            lent_bytes: 0,
            throttle: Throttle::new(Instant::now()),
            questions: Questions::default(),
            tick: 0,
            rated_at: Instant::now(),
            node: node.clone(),
        };
        for (_, book) in Record::Addresses.load::<AddressBook>(&node.store)? {
            driver.link_servers(&book.servers);
        }
        let held: std::collections::HashSet<u64> = machines.iter().map(|machine| machine.replica_id).collect();
        driver.host.retain_logs(|replica| held.contains(&replica))?;
        // After a crash of the process alone, what the store shows may not be synced yet.
        node.store.barrier()?;
        for mut machine in machines {
            let install =
                |folder: &String| machine.table.replace_range(machine.range(), node.layout.files(folder).as_deref());
            let installed = machine.installing.as_ref().map(install);
            let damage = installed.map(|installed| install::store_outcome(&mut machine, installed, &node.store));
            let (id, damage) = (machine.id(), damage.transpose()?.flatten());
            let log = driver.host.log_reader().load(machine.replica_id, machine.progress.index)?;
            driver.replicas.insert(id, Replica::new(machine));
            damage.into_iter().for_each(|damage| driver.note_damage(id, damage));
            driver.start(id, false, Some(log))?;
        }
        node.store.barrier()?;
        node.layout.clear_transit()?;
        Ok(driver)
    }
}
