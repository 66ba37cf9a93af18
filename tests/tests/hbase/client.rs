//! A bare client of HBase's RPC, which can also send what no real one would.

use bytes::Bytes;
use prost::Message;
use rangebase_hbase::wire;
use rangebase_tests::{Cluster, Node, PATIENCE};
use std::io::{Read, Write};
use std::net::TcpStream;

pub const CODEC: &str = "org.apache.hadoop.hbase.codec.KeyValueCodec";
pub const META: &str = "hbase:meta,,1";
pub const CLOSED: &str = "the server closed the connection";

pub struct Rpc {
    pub socket: TcpStream,
    /// What the header of each call says.
    pub timeout_ms: Option<u32>,
    calls: u32,
}

pub struct Frame {
    pub header: wire::ReplyHeader,
    /// The message and the cell block.
    pub rest: Bytes,
}

pub async fn standalone(config: &str) -> (Cluster, Node) {
    let cluster = Cluster::builder().port("hbase").port("zookeeper").config(config).start().await;
    let node = cluster.nodes().next().unwrap().clone();
    (cluster, node)
}

pub fn dial(address: &str) -> TcpStream {
    let socket = TcpStream::connect(address).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.set_write_timeout(Some(PATIENCE)).unwrap();
    socket.set_nodelay(true).unwrap();
    socket
}

pub fn counted(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

pub fn read_counted(socket: &mut TcpStream) -> Option<Bytes> {
    let mut length = [0; 4];
    socket.read_exact(&mut length).ok()?;
    let mut bytes = vec![0; u32::from_be_bytes(length) as usize];
    socket.read_exact(&mut bytes).ok()?;
    Some(bytes.into())
}

pub fn greeting(codec: Option<&str>) -> Vec<u8> {
    let greeting =
        wire::ConnectionHeader { service: "ClientService".into(), codec: codec.map(Into::into), compressor: None };
    [&b"HBas\0\x50"[..], &counted(&greeting.encode_to_vec())].concat()
}

pub fn request(call_id: u32, timeout_ms: Option<u32>, method: &str, message: &[u8], cell_block: &[u8]) -> Vec<u8> {
    let header = wire::CallHeader {
        call_id,
        method: method.to_owned().into(),
        has_message: true,
        cell_block: Some(wire::CellBlock { bytes: cell_block.len() as u32 }),
        timeout_ms,
    };
    let mut frame = header.encode_length_delimited_to_vec();
    prost::encode_length_delimiter(message.len(), &mut frame).unwrap();
    counted(&[&frame, message, cell_block].concat())
}

impl Rpc {
    /// Takes its cells inline.
    pub fn to(node: &Node) -> Self {
        Self::opening_with(node, &greeting(None))
    }

    pub fn opening_with(node: &Node, bytes: &[u8]) -> Self {
        let mut socket = dial(&node.port("hbase"));
        socket.write_all(bytes).unwrap();
        Self { socket, timeout_ms: None, calls: 0 }
    }

    /// `None` once the server has closed the connection.
    pub fn receive(&mut self) -> Option<Frame> {
        let mut rest = read_counted(&mut self.socket)?;
        Some(Frame { header: wire::ReplyHeader::decode_length_delimited(&mut rest).unwrap(), rest })
    }

    pub fn exchange(&mut self, method: &str, message: &[u8], cell_block: &[u8]) -> Frame {
        self.calls += 1;
        self.socket.write_all(&request(self.calls, self.timeout_ms, method, message, cell_block)).unwrap();
        let frame = self.receive().expect(CLOSED);
        assert_eq!(frame.header.call_id, self.calls);
        frame
    }

    /// Returns the message and the cell block. An error is the exception's class and text, or [`CLOSED`].
    pub fn attempt(&mut self, method: &str, message: &[u8], cell_block: &[u8]) -> Result<Bytes, String> {
        self.calls += 1;
        let sent = self.socket.write_all(&request(self.calls, self.timeout_ms, method, message, cell_block));
        let Frame { header, rest } = sent.ok().and_then(|()| self.receive()).ok_or(CLOSED)?;
        assert_eq!(header.call_id, self.calls);
        header.thrown.map_or(Ok(rest), |thrown| Err(thrown.text))
    }

    /// An error is as in [`attempt`](Self::attempt).
    pub fn call<A: Message + Default>(&mut self, method: &str, message: &impl Message) -> Result<A, String> {
        self.attempt(method, &message.encode_to_vec(), &[]).map(|rest| A::decode_length_delimited(rest).unwrap())
    }

    pub fn get(&mut self, region: &wire::RegionRef, get: wire::Get) -> Result<wire::RowResult, String> {
        let request = wire::GetRequest { region: region.clone(), get };
        self.call("Get", &request).map(|response: wire::GetResponse| response.result)
    }

    pub fn mutate(
        &mut self,
        region: &wire::RegionRef,
        mutation: wire::Mutation,
    ) -> Result<wire::MutateResponse, String> {
        self.call("Mutate", &wire::MutateRequest { region: region.clone(), mutation, condition: None, nonce_group: 7 })
    }

    pub fn scan(&mut self, request: wire::ScanRequest) -> Result<wire::ScanResponse, String> {
        self.call("Scan", &request)
    }

    /// Every result of one region's scan, `per_call` at a time.
    pub fn scan_all(&mut self, region: &wire::RegionRef, scan: wire::Scan, per_call: u32) -> Vec<wire::RowResult> {
        self.try_scan_all(open(region, scan, per_call)).unwrap()
    }

    fn try_scan_all(&mut self, open: wire::ScanRequest) -> Result<Vec<wire::RowResult>, String> {
        let per_call = open.results_wanted();
        let mut response = self.scan(open)?;
        let mut results = std::mem::take(&mut response.results);
        while response.more_in_region() {
            response = self.scan(next(response.scanner_id(), per_call, None))?;
            results.append(&mut response.results);
        }
        Ok(results)
    }

    /// The table's regions in order, each with the address of its server.
    pub fn regions(&mut self, table: &str) -> Vec<(wire::RegionRef, String)> {
        self.try_regions(table).unwrap()
    }

    pub fn try_regions(&mut self, table: &str) -> Result<Vec<(wire::RegionRef, String)>, String> {
        let scan =
            wire::Scan { start: format!("{table},,").into(), stop: format!("{table} ").into(), ..Default::default() };
        let located = |row: wire::RowResult| {
            let server = row.cells.iter().find(|cell| cell.qualifier == "server").unwrap();
            (region(server.row.clone()), String::from_utf8(server.value.to_vec()).unwrap())
        };
        Ok(self.try_scan_all(open(&region(META), scan, 100))?.into_iter().map(located).collect())
    }

    pub fn first_region(&mut self, table: &str) -> wire::RegionRef {
        self.regions(table).remove(0).0
    }
}

pub fn region(name: impl Into<Bytes>) -> wire::RegionRef {
    wire::RegionRef { name: name.into(), ..Default::default() }
}

pub fn row(key: &'static str) -> wire::Get {
    wire::Get { row: key.into(), ..Default::default() }
}

/// Of column `f:q`.
pub fn mutation(kind: wire::mutation::Kind, row: impl Into<Bytes>, value: impl Into<Bytes>) -> wire::Mutation {
    let column = wire::ColumnEdit { qualifier: "q".into(), value: value.into(), ..Default::default() };
    let families = vec![wire::FamilyEdits { family: "f".into(), columns: vec![column] }];
    wire::Mutation { row: row.into(), kind: kind.into(), families, ..Default::default() }
}

pub fn put(row: impl Into<Bytes>, value: impl Into<Bytes>) -> wire::Mutation {
    mutation(wire::mutation::Kind::Put, row, value)
}

pub fn open(region: &wire::RegionRef, scan: wire::Scan, results: u32) -> wire::ScanRequest {
    let (region, scan) = (Some(region.clone()), Some(scan));
    wire::ScanRequest { region, scan, results_wanted: Some(results), ..Default::default() }
}

pub fn next(scanner_id: u64, results: u32, call_number: Option<u64>) -> wire::ScanRequest {
    wire::ScanRequest { scanner_id: Some(scanner_id), results_wanted: Some(results), call_number, ..Default::default() }
}

pub fn filter(name: &str, arguments: &impl Message) -> wire::JavaObject {
    wire::JavaObject {
        class: format!("org.apache.hadoop.hbase.filter.{name}"),
        arguments: arguments.encode_to_vec().into(),
    }
}

/// A protobuf field with a length, for messages that are too large or too odd to build.
pub fn field(number: u32, content: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    prost::encoding::encode_key(number, prost::encoding::WireType::LengthDelimited, &mut bytes);
    prost::encode_length_delimiter(content.len(), &mut bytes).unwrap();
    bytes.extend_from_slice(content);
    bytes
}

/// `content` as the field at the end of a path of field numbers.
pub fn nested(path: &[u32], content: Vec<u8>) -> Vec<u8> {
    path.iter().rev().fold(content, |inner, &number| field(number, &inner))
}

/// Tries again for as long as the server says that it is short of memory, as a released client would.
pub fn with_retries<T>(mut attempt: impl FnMut() -> Result<T, String>) -> Result<T, String> {
    const BUSY: [&str; 3] = ["CallQueueTooBigException", "RegionTooBusyException", "Overloaded"];
    let started = std::time::Instant::now();
    loop {
        match attempt() {
            Err(text) if BUSY.iter().any(|busy| text.contains(busy)) && started.elapsed() < PATIENCE => {}
            outcome => return outcome,
        }
    }
}

pub fn keys(results: &[wire::RowResult]) -> Vec<String> {
    results.iter().map(|result| String::from_utf8_lossy(&result.cells[0].row).into_owned()).collect()
}

#[track_caller]
pub fn assert_thrown<T: std::fmt::Debug>(outcome: Result<T, String>, words: &str) {
    let text = outcome.unwrap_err();
    assert!(text.contains(words), "'{words}' is not in: {text}");
}
