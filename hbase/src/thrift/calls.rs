//! The service's methods, and the exception that each declares for a failure.

use super::value::{Fields, FromValue, Value};
use super::{Dialect, Service, batch, columns, reads, scanners, tables, writes};
use crate::memory::Charge;
use rangebase_client::internal::proto::{Code, Error, Result, text};
use thrift::ApplicationErrorKind;
use thrift::protocol::TMessageType;

/// The fields of a method's result.
const SUCCESS: i16 = 0;
const IO_ERROR: i16 = 1;
const ILLEGAL_ARGUMENT: i16 = 2;
const ALREADY_EXISTS: i16 = 3;

const THRIFT_SERVER_TYPE_ONE: i32 = 1;

pub struct Reply {
    pub kind: TMessageType,
    pub body: Fields,
}

impl Reply {
    pub fn failure(method: &str, error: &Error) -> Self {
        Self::result(Some(declared_exception(method, error)))
    }

    pub fn unreadable(method: &str, error: &Error) -> Self {
        if error.code() == Code::Overloaded {
            return Self::failure(method, error);
        }
        Self::exception(ApplicationErrorKind::ProtocolError, error.message.clone())
    }

    fn exception(kind: ApplicationErrorKind, message: String) -> Self {
        let body = Fields(vec![(1, Value::binary(message)), (2, Value::I32(kind as i32))]);
        Self { kind: TMessageType::Exception, body }
    }

    fn result(field: Option<(i16, Value)>) -> Self {
        Self { kind: TMessageType::Reply, body: Fields(field.into_iter().collect()) }
    }
}

/// `charge` holds the arguments, and grows by all that the call makes of them.
pub async fn answer(service: &Service, method: &str, arguments: Fields, dialect: Dialect, charge: &Charge) -> Reply {
    metrics::counter!("rangebase_thrift_calls_total").increment(1);
    match call(service, method, arguments, dialect, charge).await {
        Ok(Outcome::Value(value)) => Reply::result(Some((SUCCESS, value))),
        Ok(Outcome::Void) => Reply::result(None),
        Ok(Outcome::NoSuchMethod) => {
            let message = format!("Rangebase does not offer the Thrift method '{}'", text::excerpt(method.as_bytes()));
            Reply::exception(ApplicationErrorKind::UnknownMethod, message)
        }
        Err(error) => Reply::failure(method, &error),
    }
}

enum Outcome {
    Value(Value),
    Void,
    NoSuchMethod,
}

impl From<Value> for Outcome {
    fn from(value: Value) -> Self {
        Self::Value(value)
    }
}

impl From<()> for Outcome {
    fn from((): ()) -> Self {
        Self::Void
    }
}

/// The fields from 2 on, which follow the table's name. Methods of one kind differ in which of them they have.
#[derive(Clone, Copy, PartialEq)]
pub enum Parameter {
    Row,
    Rows,
    StopRow,
    Prefix,
    Column,
    Columns,
    Mutations,
    Batches,
    Timestamp,
    Versions,
    Scan,
}

/// A call's arguments, found by parameter. The attributes always come last.
pub struct Arguments {
    pub fields: Fields,
    parameters: &'static [Parameter],
}

impl Arguments {
    /// None if the method has no such parameter, or the caller left it out.
    pub fn optional<T: FromValue>(&mut self, parameter: Parameter) -> Result<Option<T>> {
        self.id(parameter).map_or(Ok(None), |id| self.fields.optional(id, parameter.name()))
    }

    /// None only if the method has no such parameter.
    pub fn declared<T: FromValue>(&mut self, parameter: Parameter) -> Result<Option<T>> {
        self.id(parameter).map(|id| self.fields.required(id, parameter.name())).transpose()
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

impl Parameter {
    fn name(self) -> &'static str {
        match self {
            Self::Row => "row",
            Self::Rows => "rows",
            Self::StopRow => "stopRow",
            Self::Prefix => "startAndPrefix",
            Self::Column => "column",
            Self::Columns => "columns",
            Self::Mutations => "mutations",
            Self::Batches => "rowBatches",
            Self::Timestamp => "timestamp",
            Self::Versions => "numVersions",
            Self::Scan => "scan",
        }
    }
}

/// The field that lists a method's rows, if it has one.
pub fn batch_field(method: &str) -> Option<i16> {
    match method {
        "incrementRows" => Some(1),
        _ => (method.starts_with("mutateRows") || method.starts_with("getRows")).then_some(2),
    }
}

async fn call(service: &Service, method: &str, fields: Fields, dialect: Dialect, charge: &Charge) -> Result<Outcome> {
    use Parameter::*;
    enum Kind {
        Cells,
        Rows,
        Mutate,
        Batch,
        Delete,
        Open,
    }
    let (kind, parameters): (Kind, &[Parameter]) = match method {
        "get" => (Kind::Cells, &[Row, Column]),
        "getVer" => (Kind::Cells, &[Row, Column, Versions]),
        "getVerTs" => (Kind::Cells, &[Row, Column, Timestamp, Versions]),
        "getRow" => (Kind::Rows, &[Row]),
        "getRowTs" => (Kind::Rows, &[Row, Timestamp]),
        "getRowWithColumns" => (Kind::Rows, &[Row, Columns]),
        "getRowWithColumnsTs" => (Kind::Rows, &[Row, Columns, Timestamp]),
        "getRows" => (Kind::Rows, &[Rows]),
        "getRowsTs" => (Kind::Rows, &[Rows, Timestamp]),
        "getRowsWithColumns" => (Kind::Rows, &[Rows, Columns]),
        "getRowsWithColumnsTs" => (Kind::Rows, &[Rows, Columns, Timestamp]),
        "mutateRow" => (Kind::Mutate, &[Row, Mutations]),
        "mutateRowTs" => (Kind::Mutate, &[Row, Mutations, Timestamp]),
        "mutateRows" => (Kind::Batch, &[Batches]),
        "mutateRowsTs" => (Kind::Batch, &[Batches, Timestamp]),
        "deleteAll" => (Kind::Delete, &[Row, Column]),
        "deleteAllTs" => (Kind::Delete, &[Row, Column, Timestamp]),
        "deleteAllRow" => (Kind::Delete, &[Row]),
        "deleteAllRowTs" => (Kind::Delete, &[Row, Timestamp]),
        "scannerOpen" => (Kind::Open, &[Row, Columns]),
        "scannerOpenTs" => (Kind::Open, &[Row, Columns, Timestamp]),
        "scannerOpenWithStop" => (Kind::Open, &[Row, StopRow, Columns]),
        "scannerOpenWithStopTs" => (Kind::Open, &[Row, StopRow, Columns, Timestamp]),
        "scannerOpenWithPrefix" => (Kind::Open, &[Prefix, Columns]),
        "scannerOpenWithScan" => (Kind::Open, &[Scan]),
        _ => return call_singular(service, method, fields, dialect, charge).await,
    };
    let arguments = Arguments { fields, parameters };
    Ok(match kind {
        Kind::Cells => reads::cells(service, arguments, charge).await?.into(),
        Kind::Rows => reads::rows(service, arguments, dialect, charge).await?.into(),
        Kind::Mutate => writes::mutate(service, arguments, charge).await?.into(),
        Kind::Batch => batch::mutate(service, arguments, charge).await?.into(),
        Kind::Delete => writes::delete(service, arguments).await?.into(),
        Kind::Open => scanners::open(service, arguments, charge).await?.into(),
    })
}

/// The methods whose arguments follow no pattern.
async fn call_singular(
    service: &Service,
    method: &str,
    mut fields: Fields,
    dialect: Dialect,
    charge: &Charge,
) -> Result<Outcome> {
    Ok(match method {
        "scannerGet" | "scannerGetList" => {
            let id = fields.required(1, "id")?;
            let count = if method == "scannerGet" { 1 } else { fields.required(2, "nbRows")? };
            drop(fields);
            service.scanners.next(id, count, dialect, service.reply_bytes(), charge).await?.into()
        }
        "scannerClose" => service.scanners.close(fields.required(1, "id")?)?.into(),
        "atomicIncrement" => Value::I64(writes::increment(service, fields).await?).into(),
        "increment" => writes::increment(service, fields.required(1, "increment")?).await.map(drop)?.into(),
        "incrementRows" => batch::increment(service, fields.required(1, "increments")?).await?.into(),
        "append" => writes::append(service, fields.required(1, "append")?, charge).await?.into(),
        "checkAndPut" => writes::check_and_put(service, fields).await?.into(),
        "getTableNames" => tables::names(service).await?.into(),
        "getTableNamesWithIsTableEnabled" => tables::states(service).await?.into(),
        "createTable" => tables::create(service, fields).await?.into(),
        "deleteTable" => tables::delete(service, fields).await?.into(),
        "enableTable" => tables::set_disabled(service, fields, false).await?.into(),
        "disableTable" => tables::set_disabled(service, fields, true).await?.into(),
        "isTableEnabled" => Value::Bool(!tables::schema(service, fields).await?.disabled).into(),
        "isTableAvailable" => tables::is_available(service, fields).await?.into(),
        "compact" | "majorCompact" => tables::compact(service, fields).await?.into(),
        "getColumnDescriptors" => tables::families(service, fields).await?.into(),
        "getTableRegions" => tables::regions(service, fields).await?.into(),
        "getRegionInfo" => tables::region_of_row(service, fields).await?.into(),
        "getThriftServerType" => Value::I32(THRIFT_SERVER_TYPE_ONE).into(),
        _ => Outcome::NoSuchMethod,
    })
}

fn declared_exception(method: &str, error: &Error) -> (i16, Value) {
    let declares_illegal_argument = method.starts_with("mutateRow")
        || method.starts_with("scannerGet")
        || matches!(method, "scannerClose" | "createTable" | "atomicIncrement" | "checkAndPut");
    let plain = Value::structure([(1, Value::binary(error.message.clone()))]);
    // Programs tell one IOError from another by the Java class in its text.
    let class = match error.code() {
        Code::TableExists if method == "createTable" => return (ALREADY_EXISTS, plain),
        Code::InvalidArgument | Code::LimitExceeded if declares_illegal_argument => {
            return (ILLEGAL_ARGUMENT, plain);
        }
        Code::TableNotFound => "TableNotFoundException",
        Code::TableDisabled => "TableNotEnabledException",
        Code::FamilyNotFound => "regionserver.NoSuchColumnFamilyException",
        Code::NamespaceNotFound => "NamespaceNotFoundException",
        Code::Unauthenticated | Code::PermissionDenied => "security.AccessDeniedException",
        Code::Overloaded => "RegionTooBusyException",
        _ if error.is_retryable() => "client.RetriesExhaustedException",
        _ => "DoNotRetryIOException",
    };
    let message = Value::binary(format!("org.apache.hadoop.hbase.{class}: {error}"));
    // Thrift has no nonces, so only a call that had no effect may be repeated.
    let can_retry = Value::Bool(error.code() == Code::Overloaded && method != "incrementRows");
    (IO_ERROR, Value::structure([(1, message), (2, can_retry)]))
}
