//! The same reads and writes in the words of each port.

use super::case::Outcome;
use crate::client::{self, CODEC, Rpc, field, greeting};
use crate::grpc_client::{Grpc, describe};
use crate::thrift_client::{self, Binary, Int, List, Struct, Text, Thrift};
use bytes::Bytes;
use prost::Message;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rangebase_hbase::wire;
use rangebase_proto::{self as proto, comparison::Comparator, filter, request, response};
use rangebase_tests::{Cluster, Node, wait_for};
use tokio::runtime::Handle;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Port {
    Grpc,
    Rpc,
    Thrift,
    ZooKeeper,
    Http,
}

/// A cluster with the table `t`, whose one family is `f` and whose three regions start at `0`, `1` and `2`.
pub struct Setting {
    pub cluster: Cluster,
    pub runtime: Handle,
    pub table_id: u64,
}

impl Setting {
    /// One of a table's regions, and the server whose HBase port serves it.
    pub fn region(&self, table: &str, index: usize) -> (wire::RegionRef, &Node) {
        let find = async || {
            let (region, address) = Rpc::to(&self.cluster.servers[index]).try_regions(table).ok()?.remove(index);
            Some((region, self.cluster.servers.iter().find(|server| server.port("hbase") == address)?))
        };
        self.runtime.block_on(wait_for("a region's server", find))
    }
}

pub struct Caller<'a> {
    pub setting: &'a Setting,
    pub port: Port,
    pub random: StdRng,
}

/// Qualifiers and values.
pub type Cells = Vec<(Bytes, Bytes)>;

/// The filters that the limits are tried with.
#[derive(Clone)]
pub enum Filter {
    Prefix(String),
    Regex(String),
    Any(Vec<Filter>),
    Skip(Box<Filter>),
}

impl<'a> Caller<'a> {
    pub fn new(setting: &'a Setting, seed: u64) -> Self {
        Self { setting, port: Port::Grpc, random: StdRng::seed_from_u64(seed) }
    }

    /// A new row in any region. The gateways serve it wherever it is, so they often forward.
    pub fn row(&mut self) -> Bytes {
        format!("{}{:016x}", self.random.random_range(0..3), self.random.random::<u64>()).into()
    }

    pub fn server(&mut self) -> &'a Node {
        self.setting.cluster.servers.choose(&mut self.random).unwrap()
    }

    pub fn leader(&self, row: &[u8]) -> &'a Node {
        self.setting.runtime.block_on(self.setting.cluster.leader_of("t", &row[..1]))
    }

    pub fn rpc(&mut self) -> (Rpc, wire::RegionRef) {
        let (region, node) = self.setting.region("t", self.random.random_range(0..3));
        (Rpc::opening_with(node, &greeting(self.random.random::<bool>().then_some(CODEC))), region)
    }

    pub fn thrift(&mut self) -> Thrift {
        Thrift::to(self.server())
    }

    pub fn grpc(&self, node: &Node, path: &'static str, message: Vec<u8>) -> Result<Bytes, String> {
        self.setting.runtime.block_on(async { Grpc::to(node).call(path, message).await })
    }

    pub fn encode(&self, kind: request::Kind) -> Vec<u8> {
        proto::Request { id: 1, table_id: self.setting.table_id, kind: Some(kind) }.encode_to_vec()
    }

    /// Sends an encoded `Request` to the leader of `row`, as a call of its own or on a stream.
    pub fn data_encoded(&self, row: &[u8], request: Vec<u8>, on_stream: bool) -> Result<response::Kind, String> {
        let leader = self.leader(row);
        let response = match on_stream {
            true => {
                let batch = self.grpc(leader, "/rangebase.v1.Data/Pipe", field(1, &request))?;
                proto::ResponseBatch::decode(batch).unwrap().responses.remove(0)
            }
            false => proto::Response::decode(self.grpc(leader, "/rangebase.v1.Data/Call", request)?).unwrap(),
        };
        match response.kind.unwrap() {
            response::Kind::Error(error) => Err(describe(error)),
            answer => Ok(answer),
        }
    }

    pub fn data(&mut self, row: &[u8], kind: request::Kind) -> Result<response::Kind, String> {
        let on_stream = self.random.random();
        self.data_encoded(row, self.encode(kind), on_stream)
    }

    pub fn mutate(&mut self, row: &Bytes, edits: Vec<proto::Edit>, condition: Option<proto::Condition>) -> Outcome {
        let mutation = proto::Mutation { row: row.clone(), edits, condition: condition.map(Box::new) };
        let write = proto::Write { kind: Some(proto::write::Kind::Mutation(mutation)), ..Default::default() };
        self.data(row, request::Kind::Write(write)).map(drop)
    }

    pub fn put(&mut self, row: &Bytes, cells: Cells) -> Outcome {
        self.write(row, cells, false)
    }

    pub fn append(&mut self, row: &Bytes, cells: Cells) -> Outcome {
        self.write(row, cells, true)
    }

    fn write(&mut self, row: &Bytes, cells: Cells, appends: bool) -> Outcome {
        let cells = cells.into_iter();
        match self.port {
            Port::Rpc => {
                let column = |(qualifier, value)| wire::ColumnEdit { qualifier, value, ..Default::default() };
                let kind = if appends { wire::mutation::Kind::Append } else { wire::mutation::Kind::Put };
                let mut mutation = client::mutation(kind, row.clone(), "");
                mutation.families[0].columns = cells.map(column).collect();
                let (mut rpc, region) = self.rpc();
                rpc.mutate(&region, mutation).map(drop)
            }
            Port::Thrift if appends => {
                let (names, values) = cells.map(|(name, value)| (Binary(in_family(&name)), Binary(value))).unzip();
                let append = Struct(vec![Text("t"), Binary(row.clone()), List(names), List(values)]);
                self.thrift().call("append", &[append]).map(drop)
            }
            Port::Thrift => {
                let cells = cells.map(|(qualifier, value)| (in_family(&qualifier), value));
                self.thrift().call("mutateRow", &thrift_client::puts("t", row.clone(), cells)).map(drop)
            }
            _ => {
                let kind = if appends { proto::edit::Kind::Append } else { proto::edit::Kind::Put }.into();
                let edit = |(qualifier, value)| proto::Edit {
                    kind,
                    family: "f".into(),
                    qualifier,
                    value,
                    ..Default::default()
                };
                self.mutate(row, cells.map(edit).collect(), None)
            }
        }
    }

    /// No qualifiers stand for all.
    pub fn get(&mut self, row: &Bytes, qualifiers: Vec<Bytes>) -> Outcome {
        match self.port {
            Port::Rpc => {
                let columns = vec![wire::Columns { family: "f".into(), qualifiers }];
                let (mut rpc, region) = self.rpc();
                let request =
                    wire::GetRequest { region, get: wire::Get { row: row.clone(), columns, ..Default::default() } };
                rpc.attempt("Get", &request.encode_to_vec(), &[]).map(drop)
            }
            Port::Thrift => {
                let columns = List(qualifiers.iter().map(|qualifier| Binary(in_family(qualifier))).collect());
                self.thrift().call("getRowWithColumns", &[Text("t"), Binary(row.clone()), columns]).map(drop)
            }
            _ => {
                let selection = Some(selection(qualifiers, None));
                let get = proto::Get {
                    row: row.clone(),
                    selection,
                    takes_packed: self.random.random(),
                    ..Default::default()
                };
                self.data(row, request::Kind::Get(get)).map(drop)
            }
        }
    }

    /// Reads a small row through `filter`.
    pub fn read_filtered(&mut self, filter: &Filter) -> Outcome {
        let row = Bytes::from(super::data::SMALL_ROW);
        match self.port {
            Port::Rpc => {
                let (mut rpc, region) = self.rpc();
                rpc.get(&region, wire::Get { row, filter: Some(filter.for_rpc()), ..Default::default() }).map(drop)
            }
            Port::Thrift => {
                let mut thrift = self.thrift();
                let scanner = thrift.open_scanner("t", thrift_client::scan_of_row(row, filter.for_thrift(), 0))?;
                let found = thrift.next(scanner, 1);
                let _ = thrift.call("scannerClose", &[Int(scanner)]);
                found.map(drop)
            }
            _ => self.get_filtered(&row, filter.for_grpc()),
        }
    }

    pub fn get_filtered(&mut self, row: &Bytes, filter: filter::Kind) -> Outcome {
        let get =
            proto::Get { row: row.clone(), selection: Some(selection(Vec::new(), Some(filter))), ..Default::default() };
        self.data(row, request::Kind::Get(get)).map(drop)
    }
}

fn in_family(qualifier: &[u8]) -> Bytes {
    [b"f:", qualifier].concat().into()
}

pub fn selection(qualifiers: Vec<Bytes>, filter: Option<filter::Kind>) -> proto::Selection {
    let families = vec![proto::FamilySelection { family: "f".into(), qualifiers, time_range: None }];
    let filter = filter.map(|kind| proto::Filter { kind: Some(kind) }.into());
    proto::Selection { families, filter, ..Default::default() }
}

pub fn value_is(comparator: Comparator) -> filter::Kind {
    filter::Kind::Value(proto::Comparison { comparator: Some(comparator), ..Default::default() })
}

impl Filter {
    pub fn for_grpc(&self) -> filter::Kind {
        let whole = |inner: &Self| proto::Filter { kind: Some(inner.for_grpc()) };
        match self {
            Self::Prefix(prefix) => filter::Kind::Prefix(prefix.clone().into()),
            Self::Regex(text) => {
                value_is(Comparator::Regex(proto::Regex { pattern: text.clone(), ..Default::default() }))
            }
            Self::Any(members) => filter::Kind::Any(proto::FilterList { filters: members.iter().map(whole).collect() }),
            Self::Skip(inner) => filter::Kind::Skip(whole(inner).into()),
        }
    }

    fn for_rpc(&self) -> wire::JavaObject {
        let blob = |bytes: Vec<u8>| wire::Blob { value: bytes.into() };
        match self {
            Self::Prefix(prefix) => client::filter("PrefixFilter", &blob(prefix.clone().into())),
            Self::Regex(text) => {
                let regex = wire::RegexComparator { pattern: text.clone(), ..Default::default() };
                let comparator = Some(client::filter("RegexStringComparator", &regex));
                client::filter("ValueFilter", &blob(wire::Compare { operator: 2, comparator }.encode_to_vec()))
            }
            Self::Any(members) => client::filter(
                "FilterList",
                &wire::FilterList { join: 2, filters: members.iter().map(Self::for_rpc).collect() },
            ),
            Self::Skip(inner) => client::filter("SkipFilter", &blob(inner.for_rpc().encode_to_vec())),
        }
    }

    fn for_thrift(&self) -> String {
        match self {
            Self::Prefix(prefix) => format!("PrefixFilter('{prefix}')"),
            Self::Regex(text) => format!("ValueFilter(=, 'regexstring:{text}')"),
            Self::Any(members) => members.iter().map(Self::for_thrift).collect::<Vec<_>>().join(" OR "),
            Self::Skip(inner) => format!("SKIP {}", inner.for_thrift()),
        }
    }
}
