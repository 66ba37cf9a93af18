//! The limits on tables. Each is asked for under a name that is taken, which the master checks last.

use super::caller::{Caller, Port};
use super::case::{Cases, Limit, Outcome};
use super::data::filler;
use super::{KIB, MIB};
use crate::client::field;
use prost::Message;
use rand::Rng;
use rangebase_hbase::wire;
use rangebase_proto::change_request::Kind;
use rangebase_proto::{ChangeRequest, CreateTable, FamilySchema, HashPartitioning, Namespace, TableSchema};

const GRPC: &[Port] = &[Port::Grpc];
const WITH_RPC: &[Port] = &[Port::Grpc, Port::Rpc];
pub const CHANGE: &str = "/rangebase.v1.Admin/Change";

/// Refusals that come after the limits are checked.
const PAST_THE_LIMITS: [&str; 3] = ["TableExists", "NamespaceExists", "NamespaceNotFound"];

fn passed_the_limits<T>(outcome: Result<T, String>) -> Outcome {
    outcome
        .map(drop)
        .or_else(|text| if PAST_THE_LIMITS.iter().any(|name| text.contains(name)) { Ok(()) } else { Err(text) })
}

fn encode(caller: &mut Caller<'_>, kind: Kind) -> Vec<u8> {
    ChangeRequest { request_id: caller.random.random(), kind: Some(kind) }.encode_to_vec()
}

fn change(caller: &mut Caller<'_>, kind: Kind) -> Outcome {
    let request = encode(caller, kind);
    passed_the_limits(caller.grpc(&caller.setting.cluster.masters[0], CHANGE, request))
}

fn family(name: String) -> FamilySchema {
    FamilySchema { name, ..Default::default() }
}

fn table() -> TableSchema {
    TableSchema { name: "t".into(), families: vec![family("f".into())], ..Default::default() }
}

fn create(caller: &mut Caller<'_>, schema: TableSchema, split_at: Vec<bytes::Bytes>) -> Outcome {
    if caller.port == Port::Grpc {
        return change(caller, Kind::CreateTable(CreateTable { schema: Some(schema), split_at }));
    }
    let family = |family: FamilySchema| wire::FamilyDescriptor { name: family.name.into(), ..Default::default() };
    let descriptor = wire::TableDescriptor {
        name: wire::TableName::parse(&schema.name),
        families: schema.families.into_iter().map(family).collect(),
        attributes: schema.attributes.into_iter().map(|(name, value)| wire::Pair::new(name, value)).collect(),
        configuration: Vec::new(),
    };
    let request = wire::CreateTable { table: descriptor, split_at };
    passed_the_limits(caller.rpc().0.attempt("CreateTable", &request.encode_to_vec(), &[]))
}

pub fn add(cases: &mut Cases) {
    let mut around = |limit, ports, schema: fn(usize) -> TableSchema| {
        cases.around(limit, ports, move |caller, size| create(caller, schema(size), Vec::new()));
    };
    around(Limit::new("a table's name", 255), WITH_RPC, |bytes| TableSchema {
        name: format!("absent:{}", "t".repeat(bytes)),
        ..table()
    });
    around(Limit::new("a family's name", 127), WITH_RPC, |bytes| TableSchema {
        families: vec![family("f".repeat(bytes))],
        ..table()
    });
    around(Limit::new("a table's families", 100), WITH_RPC, |count| TableSchema {
        families: (0..count).map(|number| family(number.to_string())).collect(),
        ..table()
    });
    around(Limit::new("a table's attributes", 64 * KIB), WITH_RPC, |bytes| TableSchema {
        attributes: [("a".into(), "x".repeat(bytes - 1))].into(),
        ..table()
    });
    around(Limit::new("a family's attributes", 64 * KIB), GRPC, |bytes| {
        let attributes = [("a".to_owned(), "x".repeat(bytes - 1))];
        let described =
            |number: u32| FamilySchema { attributes: attributes.clone().into(), ..family(number.to_string()) };
        TableSchema { families: (0..100).map(described).collect(), ..table() }
    });
    around(Limit::new("a hash separator", 16), GRPC, |bytes| TableSchema {
        hash: Some(HashPartitioning { separator: filler(bytes) }),
        ..table()
    });
    around(Limit::new("replicas", 7), GRPC, |replicas| TableSchema { replicas: replicas as u32, ..table() });
    for split_bytes in [(64 << 10) - 1, 64 << 10, (64 << 10) + 1] {
        let send = move |caller: &mut Caller<'_>| create(caller, TableSchema { split_bytes, ..table() }, Vec::new());
        let name = format!("Grpc: a split size of {split_bytes}");
        if split_bytes < 64 << 10 {
            cases.refused(&name, "the least is 64KiB", send)
        } else {
            cases.answered(&name, send)
        }
    }
    cases.around(Limit::new("a namespace's name", 255), GRPC, |caller, bytes| {
        change(caller, Kind::CreateNamespace(Namespace { name: "n".repeat(bytes), ..Default::default() }))
    });
    cases.around(Limit::new("split points", 10_000), WITH_RPC, |caller, count| {
        create(caller, table(), (0..count).map(|number| number.to_string().into()).collect())
    });
    cases.around(Limit::new("split points' bytes", 4 * MIB), WITH_RPC, |caller, bytes| {
        let key =
            |index: usize| [format!("{index:04}").as_bytes(), &filler((bytes + index) / 1000 - 4)].concat().into();
        create(caller, table(), (0..1000).map(key).collect())
    });
    cases.around(Limit::new("an Admin change's bytes", 16 * MIB).slack(32), GRPC, |caller, bytes| {
        let request = encode(caller, Kind::CreateTable(CreateTable { schema: Some(table()), split_at: Vec::new() }));
        let padded = [field(100, &filler(bytes - request.len())), request].concat();
        passed_the_limits(caller.grpc(&caller.setting.cluster.masters[0], CHANGE, padded))
    });
}
