//! The links to other nodes, and the packing of envelopes into frames.

use crate::Identity;
use crate::lease::micros;
use crate::peers::Peers;
use crate::transport::Link;
use crate::wire::{Envelope, Frame};
use prost::Message;
use rangebase_proto::net::Dialer;
use rangebase_system::memory::ByteBudget;
use rangebase_system::wall_clock_ms;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

/// A frame is closed once it is this large.
const FRAME_BYTES: usize = 1 << 20;

pub(super) struct Network {
    identity: Identity,
    address: String,
    dialer: Dialer,
    runtime: tokio::runtime::Handle,
    links: HashMap<u64, Link>,
    queues: Arc<ByteBudget>,
    /// The log's disk does not answer.
    pub(super) is_stalled: bool,
    pub(super) is_full: bool,
}

impl Network {
    pub(super) fn new(identity: Identity, address: String, dialer: Dialer, queue_bytes: usize) -> Self {
        let runtime = tokio::runtime::Handle::current();
        let (links, queues) = (HashMap::new(), ByteBudget::new(queue_bytes).into());
        Self { identity, address, dialer, runtime, links, queues, is_stalled: false, is_full: false }
    }

    pub(super) fn queued_bytes(&self) -> usize {
        self.queues.used()
    }

    /// Whether little waits to be sent to this node.
    pub(super) fn is_drained(&self, node: u64) -> bool {
        self.links.get(&node).is_none_or(|link| link.queued_bytes() < FRAME_BYTES)
    }

    pub(super) fn address_of(&self, node: u64) -> Option<&str> {
        self.links.get(&node).map(|link| link.address.as_str())
    }

    pub(super) fn is_alone(&self) -> bool {
        self.links.is_empty()
    }

    pub(super) fn nodes(&self) -> Vec<u64> {
        self.links.keys().copied().collect()
    }

    pub(super) fn link(&mut self, node: u64, address: &str) {
        if node == self.identity.node_id || self.address_of(node) == Some(address) {
            return;
        }
        let _runtime = self.runtime.enter();
        match Link::open(address, &self.address, &self.dialer, self.queues.clone()) {
            Ok(link) => drop(self.links.insert(node, link)),
            Err(error) => tracing::warn!(node, %error, "a peer cannot be dialled"),
        }
    }

    pub(super) fn unlink(&mut self, node: u64) {
        self.links.remove(&node);
    }

    /// Sends each node its envelopes, in order.
    pub(super) fn send(&self, envelopes: &mut Vec<(u64, Envelope)>, peers: &Peers) {
        envelopes.sort_by_key(|(node, _)| *node);
        let mut rest = envelopes.drain(..).peekable();
        while let Some((node, first)) = rest.next() {
            let mut bytes = first.encoded_len();
            let mut envelopes = vec![first];
            while let Some((_, next)) = rest.next_if(|(to, _)| *to == node && bytes < FRAME_BYTES) {
                bytes += next.encoded_len();
                envelopes.push(next);
            }
            self.send_frame(node, envelopes, peers);
        }
    }

    pub(super) fn send_frame(&self, to_node: u64, envelopes: Vec<Envelope>, peers: &Peers) {
        let Some(link) = self.links.get(&to_node) else { return };
        link.send(Frame {
            cluster_id: self.identity.cluster_id,
            from_node: self.identity.node_id,
            to_node,
            boot_id: peers.supports.boot_id(),
            address: String::new(),
            time_ms: wall_clock_ms(),
            in_touch: peers.hears(to_node) && !self.is_stalled,
            unfit: peers.local_unfit.is_some(),
            disk_full: self.is_full,
            stamp: if peers.asks_support { micros(Instant::now()) } else { 0 },
            support: peers.supports.echo_for(to_node),
            envelopes,
            reopens: false,
        });
    }
}
