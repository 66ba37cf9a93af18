//! A bare client of the Thrift port.

use crate::client::{CLOSED, counted, dial, read_counted};
use bytes::{Buf, Bytes};
use rangebase_tests::Node;
use std::io::Write;
use std::net::TcpStream;
use thrift::protocol::{
    TBinaryOutputProtocol, TCompactOutputProtocol, TFieldIdentifier, TListIdentifier, TMessageIdentifier, TMessageType,
    TOutputProtocol, TStructIdentifier, TType,
};

/// The dialect of [`Thrift`].
pub const FRAMED_BINARY: (bool, bool) = (true, false);

#[derive(Clone)]
pub enum Value {
    Text(&'static str),
    Binary(Bytes),
    Int(i32),
    Long(i64),
    Flag(bool),
    /// Its fields are numbered from 1.
    Struct(Vec<Value>),
    List(Vec<Value>),
}
pub use Value::{Binary, Flag, Int, List, Long, Struct, Text};

impl Value {
    fn kind(&self) -> TType {
        match self {
            Text(_) | Binary(_) => TType::String,
            Int(_) => TType::I32,
            Long(_) => TType::I64,
            Flag(_) => TType::Bool,
            Struct(_) => TType::Struct,
            List(_) => TType::List,
        }
    }

    fn write(&self, out: &mut dyn TOutputProtocol) -> thrift::Result<()> {
        match self {
            Text(text) => out.write_string(text),
            Binary(bytes) => out.write_bytes(bytes),
            Int(number) => out.write_i32(*number),
            Long(number) => out.write_i64(*number),
            Flag(flag) => out.write_bool(*flag),
            Struct(fields) => {
                out.write_struct_begin(&TStructIdentifier::new(""))?;
                for (id, field) in (1..).zip(fields) {
                    out.write_field_begin(&TFieldIdentifier { name: None, field_type: field.kind(), id: Some(id) })?;
                    field.write(out)?;
                    out.write_field_end()?;
                }
                out.write_field_stop()?;
                out.write_struct_end()
            }
            List(items) => {
                out.write_list_begin(&TListIdentifier::new(
                    items.first().map_or(TType::String, Value::kind),
                    items.len() as i32,
                ))?;
                items.iter().try_for_each(|item| item.write(out))
            }
        }
    }
}

pub fn call((framed, compact): (bool, bool), method: &str, arguments: &[Value]) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut out: Box<dyn TOutputProtocol> = match compact {
        true => Box::new(TCompactOutputProtocol::new(&mut bytes)),
        false => Box::new(TBinaryOutputProtocol::new(&mut bytes, true)),
    };
    out.write_message_begin(&TMessageIdentifier::new(method, TMessageType::Call, 7)).unwrap();
    Struct(arguments.to_vec()).write(out.as_mut()).unwrap();
    drop(out);
    if framed { [&(bytes.len() as u32).to_be_bytes()[..], &bytes].concat() } else { bytes }
}

/// The arguments of `mutateRow`, with a put for each column and value.
pub fn puts(table: &'static str, row: impl Into<Bytes>, cells: impl IntoIterator<Item = (Bytes, Bytes)>) -> [Value; 3] {
    let put = |(column, value)| Struct(vec![Flag(false), Binary(column), Binary(value)]);
    [Text(table), Binary(row.into()), List(cells.into_iter().map(put).collect())]
}

/// A call whose arguments are followed by fields that are already encoded.
pub fn call_with_fields(method: &str, arguments: &[Value], fields: &[u8]) -> Vec<u8> {
    let start = call((false, false), method, arguments);
    counted(&[&start[..start.len() - 1], fields, &[0]].concat())
}

pub struct Thrift(pub TcpStream);

impl Thrift {
    pub fn to(node: &Node) -> Self {
        Self(dial(&node.port("thrift")))
    }

    /// Returns the encoded value, or the bytes of the exception as text.
    pub fn call(&mut self, method: &str, arguments: &[Value]) -> Result<Bytes, String> {
        self.exchange(&call(FRAMED_BINARY, method, arguments))
    }

    pub fn exchange(&mut self, call: &[u8]) -> Result<Bytes, String> {
        // The server may answer and hang up before it has read all.
        let _ = self.0.write_all(call);
        let mut reply = read_counted(&mut self.0).ok_or(CLOSED)?;
        let is_reply = reply.get_u32() as u8 == u8::from(TMessageType::Reply);
        let name_bytes = reply.get_u32() as usize;
        reply.advance(name_bytes + 4);
        match reply[..] {
            [0] if is_reply => Ok(Bytes::new()),
            [_, 0, 0, ..] if is_reply => Ok(reply.slice(3..)),
            _ => Err(String::from_utf8_lossy(&reply).into_owned()),
        }
    }

    /// `scan` is the first fields of a `TScan`.
    pub fn open_scanner(&mut self, table: &'static str, scan: Vec<Value>) -> Result<i32, String> {
        Ok(self.call("scannerOpenWithScan", &[Text(table), Struct(scan)])?.get_i32())
    }

    /// The number of results that came.
    pub fn next(&mut self, scanner: i32, results: i32) -> Result<usize, String> {
        Ok(self.call("scannerGetList", &[Int(scanner), Int(results)])?.slice(1..).get_u32() as usize)
    }
}

/// A `TScan` of one row's family `f`, in results of so many cells.
pub fn scan_of_row(row: impl Into<Bytes>, filter: impl Into<Bytes>, cells_per_result: i32) -> Vec<Value> {
    let row = Binary(row.into());
    vec![row.clone(), row, Long(i64::MAX), List(vec![Text("f")]), Int(1), Binary(filter.into()), Int(cells_per_result)]
}

/// A filter that passes everything.
pub const ALL: &str = "PrefixFilter('')";
