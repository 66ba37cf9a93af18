//! The service's methods, and the exception that each declares for a failure.

use super::arguments::{Arguments, parameters};
use super::value::{Fields, Value};
use super::{Dialect, Service, batch, reads, scanners, tables, writes};
use crate::memory::Charge;
use rangebase_proto::{Code, Error, Result, text};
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
    run(service, method, arguments, dialect, charge).await.unwrap_or_else(|error| Reply::failure(method, &error))
}

impl From<Value> for Reply {
    fn from(value: Value) -> Self {
        Self::result(Some((SUCCESS, value)))
    }
}

impl From<()> for Reply {
    fn from((): ()) -> Self {
        Self::result(None)
    }
}

/// The field that lists a method's rows, if it has one.
pub fn batch_field(method: &str) -> Option<i16> {
    match method {
        "incrementRows" => Some(1),
        _ => (method.starts_with("mutateRows") || method.starts_with("getRows")).then_some(2),
    }
}

async fn run(service: &Service, method: &str, mut fields: Fields, dialect: Dialect, charge: &Charge) -> Result<Reply> {
    let parameters = parameters(method);
    let is_variant_of = |stem| !parameters.is_empty() && method.starts_with(stem);
    let arguments = |fields| Arguments { fields, parameters };
    Ok(match method {
        // A longer stem comes before the one that it begins with.
        _ if is_variant_of("getRow") => reads::rows(service, arguments(fields), dialect, charge).await?.into(),
        _ if is_variant_of("get") => reads::cells(service, arguments(fields), charge).await?.into(),
        _ if is_variant_of("mutateRows") => batch::mutate(service, arguments(fields), charge).await?.into(),
        _ if is_variant_of("mutateRow") => writes::mutate(service, arguments(fields), charge).await?.into(),
        _ if is_variant_of("deleteAll") => writes::delete(service, arguments(fields)).await?.into(),
        _ if is_variant_of("scannerOpen") => scanners::open(service, arguments(fields), charge).await?.into(),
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
        _ => {
            let message = format!("Rangebase does not offer the Thrift method '{}'", text::excerpt(method.as_bytes()));
            Reply::exception(ApplicationErrorKind::UnknownMethod, message)
        }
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
