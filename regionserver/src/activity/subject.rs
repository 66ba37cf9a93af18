//! Who asked for what, in the words of the slow log and of `top`.

use bytes::Bytes;
use rangebase_proto::comparison::Comparator;
use rangebase_proto::filter::Kind as FilterKind;
use rangebase_proto::{
    BuildKeyFilter, Filter, Get, HASH_BYTES, KeyRange, RunningRequest, Scan, TableSchema, Write, request, write,
};
use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Weak;
use std::time::Instant;

/// One byte more than `top` shows, which tells it that the key was cut.
const KEY_BYTES: usize = 257;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Caller {
    pub address: Option<SocketAddr>,
    /// `grpc`, or that of the gateway in this process through which it came.
    pub protocol: &'static str,
}

impl Caller {
    pub fn over_grpc(address: Option<SocketAddr>) -> Self {
        Self { address, protocol: "grpc" }
    }

    pub fn is_at_gateway(self) -> bool {
        self.protocol != "grpc"
    }
}

/// Alive while a scan's next page can still be asked for: its stream is open, or its scanner in a gateway. `None` where
/// nothing tells.
pub type Presence = Option<Weak<()>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Get,
    Write,
    Scan,
    KeyFilter,
}

impl Kind {
    pub const ALL: [Self; 4] = [Self::Get, Self::Write, Self::Scan, Self::KeyFilter];

    pub fn of(request: Option<&request::Kind>) -> Self {
        match request {
            Some(request::Kind::Get(_)) | None => Self::Get,
            Some(request::Kind::Write(_)) => Self::Write,
            Some(request::Kind::Scan(_)) => Self::Scan,
            Some(request::Kind::KeyFilter(_)) => Self::KeyFilter,
        }
    }

    pub fn name(self) -> &'static str {
        ["get", "write", "scan", "key_filter"][self as usize]
    }
}

/// What is kept of a write beside its reply. The keys share the request's memory.
#[derive(Clone)]
pub struct WriteSubject {
    pub caller: Caller,
    pub region_id: u64,
    keys: WrittenKeys,
}

#[derive(Clone)]
pub enum WrittenKeys {
    Row(Bytes),
    Range(Box<KeyRange>),
}

impl WriteSubject {
    pub fn new(caller: Caller, region_id: u64, write: &Write) -> Self {
        let keys = match &write.kind {
            Some(write::Kind::Mutation(mutation)) => WrittenKeys::Row(mutation.row.clone()),
            Some(write::Kind::DeleteRange(range)) => WrittenKeys::Range(range.clone().into()),
            None => WrittenKeys::Row(Bytes::new()),
        };
        Self { caller, region_id, keys }
    }

    pub fn subject(&self, table_id: u64) -> Subject<'_> {
        Subject { caller: self.caller, table_id, asked: Asked::Write(&self.keys) }
    }
}

/// A write that has no answer yet.
#[derive(Clone)]
pub struct WaitingWrite {
    pub table_id: u64,
    pub started: Instant,
    pub write: WriteSubject,
}

#[derive(Clone, Copy)]
pub enum Asked<'a> {
    Get(&'a Get),
    Write(&'a WrittenKeys),
    Scan(&'a Scan),
    KeyFilter(&'a BuildKeyFilter),
}

/// A request as it is lent to be judged. Nothing is copied unless it is described.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub caller: Caller,
    pub table_id: u64,
    pub asked: Asked<'a>,
}

impl Subject<'_> {
    pub fn kind(&self) -> Kind {
        match self.asked {
            Asked::Get(_) => Kind::Get,
            Asked::Write(_) => Kind::Write,
            Asked::Scan(_) => Kind::Scan,
            Asked::KeyFilter(_) => Kind::KeyFilter,
        }
    }

    /// Of placement keys. None for a request of one row.
    pub fn ranges(&self) -> &[KeyRange] {
        match self.asked {
            Asked::Get(_) | Asked::Write(WrittenKeys::Row(_)) => &[],
            Asked::Write(WrittenKeys::Range(range)) => std::slice::from_ref(range),
            Asked::Scan(scan) => &scan.ranges,
            Asked::KeyFilter(order) => order.range.as_slice(),
        }
    }

    pub fn is_reverse(&self) -> bool {
        matches!(self.asked, Asked::Scan(scan) if scan.reverse)
    }

    /// The names of the kinds in its filter. Operands are left out, as they may be cell values.
    pub fn filter(&self) -> String {
        let mut names = BTreeSet::new();
        if let Asked::Get(Get { selection, .. }) | Asked::Scan(Scan { selection, .. }) = self.asked {
            selection.iter().flat_map(|selection| &selection.filter).for_each(|filter| name_kinds(filter, &mut names));
        }
        Vec::from_iter(names).join(",")
    }

    /// It holds none of the request's memory. `schema` is absent if the table has left this server.
    pub fn describe(&self, schema: Option<&TableSchema>, region_id: u64) -> RunningRequest {
        let row = match self.asked {
            Asked::Get(Get { row, .. }) | Asked::Write(WrittenKeys::Row(row)) => Some(shown_key(row)),
            _ => None,
        };
        let (ranges, whole) = (self.ranges(), KeyRange::default());
        let (first, last) = (ranges.first().unwrap_or(&whole), ranges.last().unwrap_or(&whole));
        // Rows of several hashes are no range of row keys, so both ends are shown as open.
        let is_scattered = schema.is_some_and(|schema| schema.hash.is_some())
            && first.start.get(..HASH_BYTES) != last.end.get(..HASH_BYTES);
        let bound = |key: &Bytes| match schema {
            _ if is_scattered => Bytes::new(),
            Some(schema) => shown_key(&schema.row_key(key)),
            None => shown_key(key),
        };
        RunningRequest {
            caller: self.caller.address.map(|address| address.to_string()).unwrap_or_default(),
            protocol: self.caller.protocol.to_owned(),
            table: schema.map(|schema| schema.name.clone()).unwrap_or_default(),
            region_id,
            kind: self.kind().name().to_owned(),
            range: row.is_none().then(|| KeyRange::new(bound(&first.start), bound(&last.end))),
            ranges: ranges.len() as u32,
            row,
            reverse: self.is_reverse(),
            count_only: matches!(self.asked, Asked::Scan(scan) if scan.count_only),
            filter: self.filter(),
            ..RunningRequest::default()
        }
    }
}

/// A copy of a key's start.
pub fn shown_key(key: &[u8]) -> Bytes {
    Bytes::copy_from_slice(&key[..key.len().min(KEY_BYTES)])
}

/// The names are those of `filter.proto`. Decoding has bounded the depth.
fn name_kinds(filter: &Filter, names: &mut BTreeSet<&'static str>) {
    let Some(kind) = &filter.kind else { return };
    let (name, comparison) = match kind {
        FilterKind::All(list) | FilterKind::Any(list) => {
            return list.filters.iter().for_each(|part| name_kinds(part, names));
        }
        FilterKind::Skip(_) => ("skip", None),
        FilterKind::WhileMatch(_) => ("while_match", None),
        FilterKind::Row(comparison) => ("row", Some(comparison)),
        FilterKind::Family(comparison) => ("family", Some(comparison)),
        FilterKind::Qualifier(comparison) => ("qualifier", Some(comparison)),
        FilterKind::Value(comparison) => ("value", Some(comparison)),
        FilterKind::SingleColumnValue(test) => ("single_column_value", test.comparison.as_ref()),
        FilterKind::ColumnValue(test) => ("column_value", test.comparison.as_ref()),
        FilterKind::DependentColumn(test) => ("dependent_column", test.comparison.as_ref()),
        FilterKind::Prefix(_) => ("prefix", None),
        FilterKind::InclusiveStop(_) => ("inclusive_stop", None),
        FilterKind::Page(_) => ("page", None),
        FilterKind::ColumnPrefixes(_) => ("column_prefixes", None),
        FilterKind::ColumnRange(_) => ("column_range", None),
        FilterKind::ColumnPagination(_) => ("column_pagination", None),
        FilterKind::ColumnCount(_) => ("column_count", None),
        FilterKind::KeyOnly(_) => ("key_only", None),
        FilterKind::FirstKeyOnly(_) => ("first_key_only", None),
        FilterKind::FirstKeyMatchingQualifiers(_) => ("first_key_matching_qualifiers", None),
        FilterKind::Timestamps(_) => ("timestamps", None),
        FilterKind::RandomRow(_) => ("random_row", None),
        FilterKind::RowRanges(_) => ("row_ranges", None),
        FilterKind::FuzzyRow(_) => ("fuzzy_row", None),
    };
    names.insert(name);
    if let FilterKind::Skip(inner) | FilterKind::WhileMatch(inner) = kind {
        name_kinds(inner, names);
    }
    names.extend(match comparison.and_then(|comparison| comparison.comparator.as_ref()) {
        Some(Comparator::Regex(_)) => Some("regex"),
        Some(Comparator::Substring(_)) => Some("substring"),
        _ => None,
    });
}
