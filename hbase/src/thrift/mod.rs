//! HBase's Thrift 1 service. Each call is answered in the transport and protocol that it came in.

mod batch;
mod calls;
mod columns;
mod decode;
mod encode;
mod packed;
mod reads;
mod scanner;
mod scanners;
mod tables;
mod value;
mod writes;

use crate::listener::{self, Departure, Listener};
use crate::memory::{Account, Charge, Memory, Pace, TICK, compute};
use calls::Reply;
use decode::Decoder;
use rangebase_client::Client;
use rangebase_client::internal::proto::{Code, Error, Result};
use rangebase_client::internal::{self, RawAdmin, RawTable};
use scanners::Scanners;
use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::sync::CancellationToken;
use value::Fields;

/// One call without its list of rows, and each row of that list.
const MESSAGE_BYTES: usize = 64 << 20;
const MESSAGE_VALUES: usize = 2_000_000;
/// A call with a list of rows. The size is that of HBase's `hbase.ipc.max.request.size`.
const BATCH_BYTES: usize = 256 << 20;
const BATCH_ROWS: usize = 10_000_000;
const NESTING_DEPTH: usize = 16;
/// The memory of the rows that wait for their place in a reply, and of one row that a scanner puts together.
const ROWS_MEMORY_BYTES: usize = 256 << 20;
/// The memory of the copies that one call's requests make while they are under way. A larger one goes alone.
const RUNNING_BYTES: usize = 4 << 20;
/// The rows of one call that are read or incremented at once.
const ROWS_IN_FLIGHT: usize = 64;
const CLOSING_TIME: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Dialect {
    framed: bool,
    compact: bool,
}

#[derive(Default)]
struct Header {
    method: String,
    sequence: i32,
}

struct Service {
    client: Client,
    memory: Memory,
    scanners: Scanners,
}

impl Service {
    fn admin(&self) -> RawAdmin {
        internal::admin(&self.client)
    }

    /// The limit on the rows of one reply, as they are sent. Thrift's lengths have 31 bits.
    fn reply_bytes(&self) -> usize {
        self.memory.limit().clamp(BATCH_BYTES, 1 << 30)
    }

    /// The table that a call or a struct names in its first field.
    async fn table(&self, arguments: &mut Fields) -> Result<RawTable> {
        let table = internal::table(&self.client, &arguments.required::<String>(1, "tableName")?).await?;
        if table.schema().hash.is_some() {
            // A refused call reaches no server, which would tell that the name has passed to another table.
            tables::refuse_hashed(&*table.refresh().await?)?;
        }
        Ok(table)
    }
}

/// Serves until `stop`, with a default share of memory, all its own.
pub async fn serve(client: Client, listener: impl Listener, stop: CancellationToken) {
    serve_with_memory(client, listener, Memory::default(), stop).await;
}

pub async fn serve_with_memory(client: Client, listener: impl Listener, memory: Memory, stop: CancellationToken) {
    let service = Arc::new(Service { client, scanners: Scanners::new(&memory.scanners), memory });
    tokio::select! {
        () = listener::accept(listener, "thrift", |socket| converse(service.clone(), socket)) => {}
        () = service.scanners.registry.expire_idle() => {}
        () = stop.cancelled() => {}
    }
}

/// An error means only that the peer has gone.
async fn converse(service: Arc<Service>, mut socket: TcpStream) -> io::Result<()> {
    let (reader, mut writer) = socket.split();
    let account = service.memory.calls.account();
    // It is empty between calls.
    let charge = account.charge();
    let mut decoder = Decoder::new(reader, &charge);
    while decoder.has_call().await {
        let mut header = Header::default();
        match read_call(&mut decoder, &mut header).await {
            Ok(arguments) => {
                let dialect = decoder.dialect();
                let reply = tokio::select! {
                    biased;
                    reply = calls::answer(&service, &header.method, arguments, dialect, &charge) => reply,
                    never = abandon_when_gone(writer.as_ref(), &account) => match never {},
                };
                send(&mut writer, dialect, &header, reply, &charge).await?;
            }
            Err(error) => {
                metrics::counter!("rangebase_thrift_unreadable_calls_total").increment(1);
                send(&mut writer, decoder.dialect(), &header, Reply::unreadable(&header.method, &error), &charge)
                    .await?;
                break;
            }
        }
    }
    drop(decoder);
    // Closing with unread bytes resets the connection, and the peer might not see the last reply.
    socket.shutdown().await?;
    timeout(CLOSING_TIME, tokio::io::copy(&mut socket, &mut tokio::io::sink())).await??;
    Ok(())
}

/// Fills in `header` first, so that a refusal of the arguments reaches the caller as its answer.
async fn read_call(decoder: &mut Decoder<'_, impl AsyncRead + Unpin + Send>, header: &mut Header) -> Result<Fields> {
    *header = decoder.header().await?;
    decoder.arguments().await
}

async fn abandon_when_gone(socket: &TcpStream, account: &Account) -> Infallible {
    let mut departure = Departure::default();
    loop {
        tokio::time::sleep(TICK).await;
        if departure.has_left(socket, false) {
            account.abandon();
        }
    }
}

/// Empties `charge` as the socket takes the reply.
async fn send(
    writer: &mut (impl AsyncWrite + Unpin),
    dialect: Dialect,
    header: &Header,
    reply: Reply,
    charge: &Charge,
) -> io::Result<()> {
    let encode = |reply: Reply| encode::encode(dialect, header, reply.kind, reply.body).map_err(io::Error::other);
    let length = |chunks: &[Vec<u8>]| chunks.iter().map(Vec::len).sum::<usize>();
    let mut chunks = compute(charge.bytes(), || encode(reply))?;
    // Only a list of tables or regions can be larger than its call has foreseen.
    if !charge.add_spent(length(&chunks).saturating_sub(charge.bytes())) {
        let no_room = Error::new(Code::Overloaded, "the server has no memory left for the reply");
        chunks = encode(Reply::failure(&header.method, &no_room))?;
    }
    let (mut unsent, mut pace) = (length(&chunks), Pace::default());
    for chunk in chunks {
        charge.settle(unsent);
        let mut rest = &chunk[..];
        let mut next_tick = Instant::now() + TICK;
        while !rest.is_empty() {
            if let Ok(written) = timeout_at(next_tick, writer.write_buf(&mut rest)).await {
                pace.moved(written?);
            } else if pace.is_stalled(charge.is_in_the_way()) {
                return Err(io::ErrorKind::TimedOut.into());
            } else {
                next_tick = Instant::now() + TICK;
            }
        }
        unsent -= chunk.len();
    }
    charge.settle(0);
    Ok(())
}

/// How many requests of one call may be under way, if the heaviest has copies of so many bytes.
fn rows_in_flight(heaviest_bytes: usize) -> usize {
    (RUNNING_BYTES / heaviest_bytes.max(1)).clamp(1, ROWS_IN_FLIGHT)
}
