//! Writes a message in the dialect that the caller used.

use super::value::{Fields, Value};
use super::{Dialect, Header};
use thrift::protocol::{
    TBinaryOutputProtocol, TCompactOutputProtocol, TFieldIdentifier, TListIdentifier, TMapIdentifier,
    TMessageIdentifier, TMessageType, TOutputProtocol, TStructIdentifier,
};

const FRAME_PREFIX_BYTES: usize = 4;

pub fn encode(dialect: Dialect, header: &Header, kind: TMessageType, body: &Fields) -> thrift::Result<Vec<u8>> {
    let mut bytes = vec![0; if dialect.framed { FRAME_PREFIX_BYTES } else { 0 }];
    let message = TMessageIdentifier::new(&header.method, kind, header.sequence);
    if dialect.compact {
        write_message(&mut TCompactOutputProtocol::new(&mut bytes), &message, body)?;
    } else {
        write_message(&mut TBinaryOutputProtocol::new(&mut bytes, true), &message, body)?;
    }
    if dialect.framed {
        let length = size(bytes.len() - FRAME_PREFIX_BYTES)?;
        bytes[..FRAME_PREFIX_BYTES].copy_from_slice(&length.to_be_bytes());
    }
    Ok(bytes)
}

fn write_message(out: &mut impl TOutputProtocol, message: &TMessageIdentifier, body: &Fields) -> thrift::Result<()> {
    out.write_message_begin(message)?;
    write_fields(out, body)?;
    out.write_message_end()
}

fn write_fields(out: &mut impl TOutputProtocol, fields: &Fields) -> thrift::Result<()> {
    out.write_struct_begin(&TStructIdentifier::new(""))?;
    for (id, value) in &fields.0 {
        out.write_field_begin(&TFieldIdentifier { name: None, field_type: value.kind(), id: Some(*id) })?;
        write_value(out, value)?;
        out.write_field_end()?;
    }
    out.write_field_stop()?;
    out.write_struct_end()
}

fn write_value(out: &mut impl TOutputProtocol, value: &Value) -> thrift::Result<()> {
    match value {
        Value::Bool(value) => out.write_bool(*value),
        Value::I8(value) => out.write_i8(*value),
        Value::I16(value) => out.write_i16(*value),
        Value::I32(value) => out.write_i32(*value),
        Value::I64(value) => out.write_i64(*value),
        Value::Double(value) => out.write_double(*value),
        Value::Binary(bytes) => out.write_bytes(bytes),
        Value::Struct(fields) => write_fields(out, fields),
        Value::List(kind, items) => {
            out.write_list_begin(&TListIdentifier::new(*kind, size(items.len())?))?;
            items.iter().try_for_each(|item| write_value(out, item))?;
            out.write_list_end()
        }
        Value::Map(key_kind, value_kind, entries) => {
            out.write_map_begin(&TMapIdentifier::new(*key_kind, *value_kind, size(entries.len())?))?;
            for (key, value) in entries {
                write_value(out, key)?;
                write_value(out, value)?;
            }
            out.write_map_end()
        }
    }
}

fn size(count: usize) -> thrift::Result<i32> {
    count.try_into().map_err(|_| thrift::Error::from("the reply is too large for Thrift"))
}
