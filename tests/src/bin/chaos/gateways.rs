//! Bare clients of HBase's RPC and of Thrift. As real ones do, they keep a connection and a region until a call fails.

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use prost::Message;
use rangebase_hbase::wire;
use thrift::protocol::{
    TBinaryInputProtocol, TBinaryOutputProtocol, TFieldIdentifier, TInputProtocol, TListIdentifier, TMessageIdentifier,
    TMessageType, TOutputProtocol, TType,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

/// Both protocols put its length before each frame.
fn counted(frame: &[u8]) -> Vec<u8> {
    [&(frame.len() as u32).to_be_bytes(), frame].concat()
}

async fn exchange(socket: &mut TcpStream, frame: &[u8]) -> Result<Bytes> {
    socket.write_all(&counted(frame)).await?;
    let mut reply = vec![0; socket.read_u32().await? as usize];
    socket.read_exact(&mut reply).await?;
    Ok(reply.into())
}

struct Rpc {
    socket: TcpStream,
    calls: u32,
}

impl Rpc {
    async fn connect(address: &str) -> Result<Self> {
        let mut socket = TcpStream::connect(address).await?;
        let greeting = wire::ConnectionHeader { service: "ClientService".into(), codec: None, compressor: None };
        socket.write_all(&[&b"HBas\0\x50"[..], &counted(&greeting.encode_to_vec())].concat()).await?;
        Ok(Self { socket, calls: 0 })
    }

    async fn call<A: Message + Default>(&mut self, method: &'static str, message: impl Message) -> Result<A> {
        self.calls += 1;
        let header =
            wire::CallHeader { call_id: self.calls, method: method.into(), has_message: true, ..Default::default() };
        let frame = [header.encode_length_delimited_to_vec(), message.encode_length_delimited_to_vec()].concat();
        let mut reply = exchange(&mut self.socket, &frame).await?;
        if let Some(thrown) = wire::ReplyHeader::decode_length_delimited(&mut reply)?.thrown {
            bail!("{}", thrown.text);
        }
        Ok(A::decode_length_delimited(reply)?)
    }
}

/// A connection to the server of one region.
pub struct HBaseRegion {
    rpc: Rpc,
    region: wire::RegionRef,
}

impl HBaseRegion {
    /// Looks a row up in `hbase:meta`, through the gateway at `address`.
    pub async fn locate(address: &str, table: &str, row: &str) -> Result<Self> {
        let named = |name| wire::RegionRef { name, ..Default::default() };
        let (start, stop) = (format!("{table},{row},99999999999999").into(), format!("{table},,").into());
        let request = wire::ScanRequest {
            region: Some(named("hbase:meta,,1".into())),
            scan: Some(wire::Scan { start, stop, reversed: true, ..Default::default() }),
            results_wanted: Some(1),
            ..Default::default()
        };
        let found: wire::ScanResponse = Rpc::connect(address).await?.call("Scan", request).await?;
        let mut cells = found.results.into_iter().flat_map(|result| result.cells);
        let server = cells.find(|cell| cell.qualifier == "server").context("hbase:meta names no server")?;
        Ok(Self { rpc: Rpc::connect(str::from_utf8(&server.value)?).await?, region: named(server.row) })
    }

    /// Writes column `f:q`.
    pub async fn put(&mut self, row: &str) -> Result<()> {
        let column = wire::ColumnEdit { qualifier: "q".into(), value: "v".into(), ..Default::default() };
        let families = vec![wire::FamilyEdits { family: "f".into(), columns: vec![column] }];
        let kind = wire::mutation::Kind::Put.into();
        let mutation = wire::Mutation { row: row.to_owned().into(), kind, families, ..Default::default() };
        let request = wire::MutateRequest { region: self.region.clone(), mutation, ..Default::default() };
        self.rpc.call("Mutate", request).await.map(|_: wire::MutateResponse| ())
    }
}

/// Writes column `f:q`, in the framed binary dialect.
pub async fn thrift_put(socket: &mut TcpStream, table: &str, row: &str) -> Result<()> {
    let reply = exchange(socket, &mutate_row(table, row)?).await?;
    let mut input = TBinaryInputProtocol::new(&reply[..], true);
    // The result of a call that returns nothing has a field only for an exception.
    let is_done = input.read_message_begin()?.message_type == TMessageType::Reply
        && input.read_field_begin()?.field_type == TType::Stop;
    ensure!(is_done, "{}", reply.escape_ascii());
    Ok(())
}

fn mutate_row(table: &str, row: &str) -> thrift::Result<Vec<u8>> {
    let field = |field_type, id| TFieldIdentifier { name: None, field_type, id: Some(id) };
    let text = |out: &mut dyn TOutputProtocol, id, text| {
        out.write_field_begin(&field(TType::String, id)).and_then(|()| out.write_string(text))
    };
    let mut frame = Vec::new();
    let out = &mut TBinaryOutputProtocol::new(&mut frame, true);
    out.write_message_begin(&TMessageIdentifier::new("mutateRow", TMessageType::Call, 1))?;
    text(out, 1, table)?;
    text(out, 2, row)?;
    out.write_field_begin(&field(TType::List, 3))?;
    out.write_list_begin(&TListIdentifier::new(TType::Struct, 1))?;
    text(out, 2, "f:q")?;
    text(out, 3, "v")?;
    // The ends of the mutation and of the arguments.
    out.write_field_stop()?;
    out.write_field_stop()?;
    Ok(frame)
}
