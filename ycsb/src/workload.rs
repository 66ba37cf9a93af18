//! The mixes of operations.

use crate::Distribution;
use serde::Serialize;

// The variants' comments are the help of `rangebase bench --workload`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Workload {
    /// Inserts alone, for `bench load`
    #[value(skip)]
    Load,
    /// 50% reads, 50% updates
    A,
    /// 95% reads, 5% updates
    B,
    /// Reads alone
    C,
    /// 95% reads of the latest rows, 5% inserts
    D,
    /// 95% scans of 1 to 100 rows, 5% inserts
    E,
    /// 50% reads, 50% reads followed by an update
    F,
    /// 90% appends to 100 series, 10% scans of recent points; needs no load
    Timeseries,
    /// Passes over the whole table; an operation is one row, a latency one page's
    Scan,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum OperationKind {
    Read,
    Update,
    Insert,
    Scan,
    ReadUpdate,
}

impl OperationKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Update => "update",
            Self::Insert => "insert",
            Self::Scan => "scan",
            Self::ReadUpdate => "read_update",
        }
    }
}

impl Workload {
    pub fn default_distribution(self) -> Distribution {
        if matches!(self, Self::D | Self::Timeseries) { Distribution::Latest } else { Distribution::Zipfian }
    }

    /// The operation for a uniform draw from 0 to 99.
    pub(crate) fn kind(self, draw: u32) -> OperationKind {
        use OperationKind::*;
        let (percent, first, second) = match self {
            Self::Load => (100, Insert, Insert),
            Self::A => (50, Read, Update),
            Self::B => (95, Read, Update),
            Self::C => (100, Read, Read),
            Self::D => (95, Read, Insert),
            Self::E => (95, Scan, Insert),
            Self::F => (50, Read, ReadUpdate),
            Self::Timeseries => (90, Insert, Scan),
            Self::Scan => (100, Scan, Scan),
        };
        if draw < percent { first } else { second }
    }
}
