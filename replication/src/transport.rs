//! Frames between nodes: one gRPC stream each way. Frames may be dropped, as Raft allows.

use crate::FeatureLevel;
use crate::senders::Senders;
use crate::wire::{Closed, Envelope, Frame, Kind, raft_client::RaftClient, raft_server};
use parking_lot::Mutex;
use prost::Message;
use rangebase_proto::caller::Caller;
use rangebase_proto::net::Dialer;
use rangebase_proto::{Error, Result, level, limits};
use rangebase_system::memory::{ByteBudget, Reservation};
use rangebase_system::{failpoint, simulation};
use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::task::{Poll, ready};
use std::time::{Duration, Instant};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;
use tonic::{Request, Response, Status, Streaming};

/// For frames without entries: those waiting for one peer, and those received but not yet handled. They carry votes
/// and leases, so they have room of their own.
const CONTROL_BYTES: usize = 1 << 20;
/// What a queued frame costs beside its encoded length.
const FRAME_OVERHEAD_BYTES: usize = 1024;
/// Both ends of a stream keep a buffer as large as its largest frame. After one of this size it is opened anew.
const LARGE_FRAME_BYTES: usize = 4 << 20;
const REDIAL_DELAY: Duration = Duration::from_millis(100);

fn cost(frame: &Frame) -> usize {
    frame.encoded_len() + FRAME_OVERHEAD_BYTES
}

fn is_bulky(envelope: &Envelope) -> bool {
    !envelope.entries.is_empty() || envelope.kind() == Kind::State
}

pub(crate) enum Arrival {
    Frame {
        frame: Frame,
        at: Instant,
        memory: Reservation,
        has_entries: bool,
    },
    /// The node's next frame waits for memory here, and all that follows it.
    HeldBack {
        node: u64,
    },
    Disconnected {
        node: u64,
    },
}

/// What waits for one peer.
struct Backlog {
    /// Shared with the backlogs of all other peers.
    all: Arc<ByteBudget>,
    entries: Arc<ByteBudget>,
    control: Arc<ByteBudget>,
}

impl Backlog {
    fn new(all: Arc<ByteBudget>) -> Self {
        Self { all, entries: Arc::default(), control: Arc::default() }
    }

    /// A peer may have as much waiting as all peers leave free, so that a hung one leaves half. One with nothing
    /// waiting always gets its next frame.
    fn take_room(&self, bytes: usize, has_entries: bool) -> Option<[Reservation; 2]> {
        let (own, limit) = if has_entries { (&self.entries, self.all.free()) } else { (&self.control, CONTROL_BYTES) };
        Some([own.reserve_if(bytes, |used| used == 0 || used < limit)?, self.all.reserve(bytes)])
    }
}

type Queued = (Frame, [Reservation; 2]);

struct Outbox {
    queue: mpsc::UnboundedReceiver<Queued>,
    /// The frame at which a stream was ended, which opens the next.
    held: Option<Frame>,
}

/// The frames of one stream. It ends when the feature level rises: its call has named the earlier level, so the peer
/// may be of a release that would misread what follows.
fn stream(outbox: Arc<Mutex<Outbox>>, mut address: String, dialer: Dialer) -> impl futures::Stream<Item = Frame> {
    let (version, mut has_ended) = (dialer.version(), false);
    futures::stream::poll_fn(move |context| {
        if has_ended {
            return Poll::Ready(None);
        }
        let mut outbox = outbox.lock();
        let next = match outbox.held.take() {
            None => ready!(outbox.queue.poll_recv(context)).map(|(frame, room)| (frame, room[0].bytes())),
            held => held.map(|frame| (frame, 0)),
        };
        let Some((mut frame, bytes)) = next else { return Poll::Ready(None) };
        // The first release takes the end of a stream for a lost peer.
        if bytes > LARGE_FRAME_BYTES && version > level::FIRST && dialer.version() == version {
            outbox.held = Some(Frame { envelopes: Vec::new(), address: String::new(), ..frame });
            (frame.reopens, has_ended) = (true, true);
        } else if dialer.version() != version {
            let envelopes = std::mem::take(&mut frame.envelopes);
            outbox.held = Some(Frame { envelopes, ..frame.clone() });
            (frame.reopens, has_ended) = (true, true);
        }
        Poll::Ready(Some(Frame { address: std::mem::take(&mut address), ..frame }))
    })
}

/// The stream to one peer, redialled until this is dropped.
pub(crate) struct Link {
    pub(crate) address: String,
    queue: mpsc::UnboundedSender<Queued>,
    backlog: Backlog,
    _task: AbortOnDropHandle<()>,
}

impl Link {
    pub(crate) fn open(address: &str, own_address: &str, dialer: &Dialer, all: Arc<ByteBudget>) -> Result<Self> {
        let mut client = RaftClient::new(dialer.dial(address)?);
        let (queue, queued) = mpsc::unbounded_channel::<Queued>();
        let outbox = Arc::new(Mutex::new(Outbox { queue: queued, held: None }));
        let (own_address, dialer) = (own_address.to_owned(), dialer.clone());
        let task = tokio::spawn(async move {
            loop {
                match client.send(stream(outbox.clone(), own_address.clone(), dialer.clone())).await {
                    Ok(_) if outbox.lock().held.is_some() => continue,
                    Ok(_) => {}
                    Err(status) => tracing::trace!(%status, "a Raft stream ended"),
                }
                tokio::time::sleep(REDIAL_DELAY).await;
                let mut outbox = outbox.lock();
                outbox.held = None;
                while outbox.queue.try_recv().is_ok() {}
            }
        });
        Ok(Self { address: address.to_owned(), queue, backlog: Backlog::new(all), _task: AbortOnDropHandle::new(task) })
    }

    pub(crate) fn queued_bytes(&self) -> usize {
        self.backlog.entries.used()
    }

    /// Without room for its entries, the rest of the frame goes alone.
    pub(crate) fn send(&self, mut frame: Frame) {
        let is_listed = |list: String| list.split(',').any(|address| address == self.address);
        if failpoint::argument("drop_frames_to").is_some_and(is_listed) {
            return;
        }
        let has_entries = frame.envelopes.iter().any(is_bulky);
        let room = self.backlog.take_room(cost(&frame), has_entries).or_else(|| {
            metrics::counter!("rangebase_raft_frames_dropped_total").increment(1);
            frame.envelopes.retain(|envelope| !is_bulky(envelope));
            self.backlog.take_room(cost(&frame), false)
        });
        match (room, simulation::current()) {
            (None, _) => {}
            (Some(room), None) => drop(self.queue.send((frame, room))),
            (Some(_), Some(simulator)) => {
                simulator.frame_delays().into_iter().for_each(|delay| self.send_late(&frame, delay))
            }
        }
    }

    fn send_late(&self, frame: &Frame, delay: Duration) {
        let Some(room) = self.backlog.take_room(cost(frame), frame.envelopes.iter().any(is_bulky)) else { return };
        let (queue, queued) = (self.queue.clone(), (frame.clone(), room));
        if delay.is_zero() {
            return drop(queue.send(queued));
        }
        tokio::spawn(async move {
            tokio::time::sleep(delay).await;
            drop(queue.send(queued));
        });
    }
}

struct Inbound {
    cluster_id: u64,
    node_id: u64,
    /// The memory of the frames that have come, with entries and without.
    entries: Arc<ByteBudget>,
    control: Arc<ByteBudget>,
    senders: Mutex<Senders>,
    deliver: Box<dyn Fn(Arrival) + Send + Sync>,
    streams_opened: AtomicU64,
    /// The number of each node's newest stream. A half-open one ends long after its successor began, and its end says
    /// nothing about the node.
    newest_streams: Mutex<HashMap<u64, u64>>,
}

/// The gRPC service through which frames enter. It can be served before its [`Host`](crate::Host) exists, and refuses
/// them until then.
#[derive(Clone, Default)]
pub struct RaftReceiver {
    inbound: Arc<OnceLock<Inbound>>,
    level: FeatureLevel,
}

pub type RaftService = raft_server::RaftServer<RaftReceiver>;

impl RaftReceiver {
    pub fn new(level: FeatureLevel) -> Self {
        Self { inbound: Arc::default(), level }
    }

    pub(crate) fn level(&self) -> &FeatureLevel {
        &self.level
    }

    pub fn service(&self) -> RaftService {
        RaftService::new(self.clone()).max_decoding_message_size(limits::MESSAGE_BYTES)
    }

    pub(crate) fn held_bytes(&self) -> usize {
        self.inbound.get().map_or(0, |inbound| inbound.entries.used())
    }

    pub(crate) fn connect(
        &self,
        cluster_id: u64,
        node_id: u64,
        entry_bytes: usize,
        deliver: impl Fn(Arrival) + Send + Sync + 'static,
    ) {
        let (deliver, streams_opened, newest_streams) = (Box::new(deliver), AtomicU64::new(0), Mutex::default());
        let senders = Mutex::default();
        self.inbound.get_or_init(|| Inbound {
            cluster_id,
            node_id,
            entries: ByteBudget::new(entry_bytes).into(),
            control: ByteBudget::new(CONTROL_BYTES).into(),
            senders,
            deliver,
            streams_opened,
            newest_streams,
        });
    }
}

/// Reports the end of a node's newest stream, also when its task is cancelled.
struct InboundStream<'a> {
    node: Option<u64>,
    stream: u64,
    inbound: &'a Inbound,
}

impl<'a> InboundStream<'a> {
    fn new(inbound: &'a Inbound) -> Self {
        Self { node: None, stream: inbound.streams_opened.fetch_add(1, Relaxed), inbound }
    }

    fn identify(&mut self, node: u64) {
        if self.node.replace(node).is_none() {
            let mut streams = self.inbound.newest_streams.lock();
            let newest = streams.entry(node).or_default();
            *newest = self.stream.max(*newest);
        }
    }
}

impl Drop for InboundStream<'_> {
    fn drop(&mut self) {
        let mut streams = self.inbound.newest_streams.lock();
        if let Some(node) = self.node.filter(|node| streams.get(node) == Some(&self.stream)) {
            streams.remove(&node);
            (self.inbound.deliver)(Arrival::Disconnected { node });
        }
    }
}

#[tonic::async_trait]
impl raft_server::Raft for RaftReceiver {
    async fn send(&self, request: Request<Streaming<Frame>>) -> Result<Response<Closed>, Status> {
        let inbound = self.inbound.get().ok_or_else(|| Error::unavailable("this node is still starting"))?;
        let caller = Caller::read(request.metadata().as_ref())?;
        let (mut frames, mut address) = (request.into_inner(), None);
        let mut sender = InboundStream::new(inbound);
        while let Some(frame) = frames.message().await? {
            if (frame.cluster_id, frame.to_node) != (inbound.cluster_id, inbound.node_id) {
                return Err(Error::precondition("this address now belongs to another node or cluster").into());
            }
            // The stream may be older than the level.
            caller.require_level(self.level.in_force())?;
            let (at, address) = (Instant::now(), address.get_or_insert_with(|| frame.address.clone()));
            inbound.senders.lock().admit(frame.from_node, frame.boot_id, address, at)?;
            sender.identify(frame.from_node);
            // A stream that announces its reopening is about to end, and that is no disconnection.
            sender.node.take_if(|_| frame.reopens);
            let has_entries = frame.envelopes.iter().any(is_bulky);
            let budget = if has_entries { &inbound.entries } else { &inbound.control };
            // A frame that is larger than the whole budget is admitted alone.
            let mut room = std::pin::pin!(budget.reserve_in_line(cost(&frame).min(budget.limit())));
            let memory = match futures::poll!(&mut room) {
                Poll::Ready(memory) => memory,
                Poll::Pending => {
                    (inbound.deliver)(Arrival::HeldBack { node: frame.from_node });
                    room.await
                }
            };
            (inbound.deliver)(Arrival::Frame { frame, at, memory, has_entries });
        }
        Ok(Response::new(Closed {}))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use futures::StreamExt;

    #[test]
    fn hung_peers_leave_room_for_others_and_for_their_own_heartbeats() {
        let all = Arc::new(ByteBudget::new(1000));
        let fill = |peer: &Backlog| std::iter::from_fn(|| peer.take_room(10, true)).collect::<Vec<_>>();
        let peers = [(); 3].map(|()| Backlog::new(all.clone()));
        let held = peers.each_ref().map(fill);
        assert_eq!(held.each_ref().map(Vec::len), [50, 25, 13]);
        assert!(peers[0].take_room(10, false).is_some());
        drop(held);
        assert_eq!(all.used(), 0);
    }

    #[tokio::test]
    async fn a_rise_ends_the_stream_before_any_further_envelope_and_loses_none() {
        let (level, backlog) = (FeatureLevel::default(), Backlog::new(ByteBudget::new(100).into()));
        let (queue, queued) = mpsc::unbounded_channel();
        let outbox = Arc::new(Mutex::new(Outbox { queue: queued, held: None }));
        let open = || stream(outbox.clone(), "here".into(), level.named_by(&Dialer::default()));
        let frame = |index| Frame {
            envelopes: vec![crate::wire::Envelope { index, ..Default::default() }],
            ..Frame::default()
        };
        for index in [1, 2] {
            queue.send((frame(index), backlog.take_room(1, false).unwrap())).unwrap();
        }
        let mut first = open();
        assert_eq!(first.next().await, Some(Frame { address: "here".into(), ..frame(1) }));
        level.raise(2).unwrap();
        assert_eq!(first.collect::<Vec<_>>().await, [Frame { reopens: true, ..Frame::default() }]);
        assert_eq!(open().next().await, Some(Frame { address: "here".into(), ..frame(2) }));
    }

    #[test]
    fn the_end_of_a_superseded_stream_is_no_disconnection() {
        let (inbound, (arrived, arrivals)) = (RaftReceiver::default(), std::sync::mpsc::channel());
        inbound.connect(1, 1, 100, move |arrival| drop(arrived.send(arrival)));
        let [half_open, current] = [(); 2].map(|()| {
            let mut sender = InboundStream::new(inbound.inbound.get().unwrap());
            sender.identify(2);
            sender
        });
        drop(half_open);
        assert!(arrivals.try_recv().is_err());
        drop(current);
        assert!(matches!(arrivals.try_recv(), Ok(Arrival::Disconnected { node: 2 })));
    }
}
