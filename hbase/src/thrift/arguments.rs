//! The arguments of the methods that come in variants, such as `getRow`, `getRowTs` and `getRowWithColumns`.

use super::columns;
use super::value::{Fields, FromValue};
use rangebase_proto::Result;

/// A parameter's name in `Hbase.thrift`. Field 1 is the table's name; a variant numbers its parameters from 2 on.
pub type Parameter = &'static str;

pub const ROW: Parameter = "row";
pub const ROWS: Parameter = "rows";
pub const STOP_ROW: Parameter = "stopRow";
pub const PREFIX: Parameter = "startAndPrefix";
pub const COLUMN: Parameter = "column";
pub const COLUMNS: Parameter = "columns";
pub const MUTATIONS: Parameter = "mutations";
pub const BATCHES: Parameter = "rowBatches";
pub const TIMESTAMP: Parameter = "timestamp";
pub const VERSIONS: Parameter = "numVersions";
pub const SCAN: Parameter = "scan";

/// The parameters of `method` in order, or none if it is not such a variant.
pub fn parameters(method: &str) -> &'static [Parameter] {
    match method {
        "get" => &[ROW, COLUMN],
        "getVer" => &[ROW, COLUMN, VERSIONS],
        "getVerTs" => &[ROW, COLUMN, TIMESTAMP, VERSIONS],
        "getRow" => &[ROW],
        "getRowTs" => &[ROW, TIMESTAMP],
        "getRowWithColumns" => &[ROW, COLUMNS],
        "getRowWithColumnsTs" => &[ROW, COLUMNS, TIMESTAMP],
        "getRows" => &[ROWS],
        "getRowsTs" => &[ROWS, TIMESTAMP],
        "getRowsWithColumns" => &[ROWS, COLUMNS],
        "getRowsWithColumnsTs" => &[ROWS, COLUMNS, TIMESTAMP],
        "mutateRow" => &[ROW, MUTATIONS],
        "mutateRowTs" => &[ROW, MUTATIONS, TIMESTAMP],
        "mutateRows" => &[BATCHES],
        "mutateRowsTs" => &[BATCHES, TIMESTAMP],
        "deleteAll" => &[ROW, COLUMN],
        "deleteAllTs" => &[ROW, COLUMN, TIMESTAMP],
        "deleteAllRow" => &[ROW],
        "deleteAllRowTs" => &[ROW, TIMESTAMP],
        "scannerOpen" => &[ROW, COLUMNS],
        "scannerOpenTs" => &[ROW, COLUMNS, TIMESTAMP],
        "scannerOpenWithStop" => &[ROW, STOP_ROW, COLUMNS],
        "scannerOpenWithStopTs" => &[ROW, STOP_ROW, COLUMNS, TIMESTAMP],
        "scannerOpenWithPrefix" => &[PREFIX, COLUMNS],
        "scannerOpenWithScan" => &[SCAN],
        _ => &[],
    }
}

/// A call's arguments, found by parameter. The attributes always come last.
pub struct Arguments {
    pub fields: Fields,
    pub parameters: &'static [Parameter],
}

impl Arguments {
    /// None if the method has no such parameter, or the caller left it out.
    pub fn optional<T: FromValue>(&mut self, parameter: Parameter) -> Result<Option<T>> {
        self.id(parameter).map_or(Ok(None), |id| self.fields.optional(id, parameter))
    }

    /// None only if the method has no such parameter.
    pub fn declared<T: FromValue>(&mut self, parameter: Parameter) -> Result<Option<T>> {
        self.id(parameter).map(|id| self.fields.required(id, parameter)).transpose()
    }

    /// Checks the attributes, and returns the time to live among them.
    pub fn finish(mut self) -> Result<Option<u64>> {
        let ttl_ms = columns::attributes(&mut self.fields, self.parameters.len() as i16 + 2)?;
        self.fields.finish("this call").map(|()| ttl_ms)
    }

    fn id(&self, parameter: Parameter) -> Option<i16> {
        self.parameters.iter().position(|found| *found == parameter).map(|index| index as i16 + 2)
    }
}
