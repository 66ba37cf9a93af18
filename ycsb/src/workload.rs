//! The mixes of operations.

use crate::Distribution;
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Workload {
    /// Inserts alone.
    Load,
    A,
    B,
    C,
    D,
    E,
    F,
    /// 90% appends to a series, 10% scans of one series' recent points.
    TimeSeries,
    /// Passes over the whole table. An operation is one row, and a latency is one page's.
    #[serde(rename = "scan")]
    FullScan,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    Read,
    Update,
    Insert,
    Scan,
    ReadUpdate,
}

impl Kind {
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
        if matches!(self, Self::D | Self::TimeSeries) { Distribution::Latest } else { Distribution::Zipfian }
    }

    /// The operation for a uniform draw from 0 to 99.
    pub(crate) fn kind(self, draw: u32) -> Kind {
        use Kind::*;
        let (percent, first, second) = match self {
            Self::Load => (100, Insert, Insert),
            Self::A => (50, Read, Update),
            Self::B => (95, Read, Update),
            Self::C => (100, Read, Read),
            Self::D => (95, Read, Insert),
            Self::E => (95, Scan, Insert),
            Self::F => (50, Read, ReadUpdate),
            Self::TimeSeries => (90, Insert, Scan),
            Self::FullScan => (100, Scan, Scan),
        };
        if draw < percent { first } else { second }
    }
}
