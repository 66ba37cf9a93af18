//! Writes a message in the dialect that the caller used.

use super::{Fields, Value};
use crate::thrift::{Dialect, Header};
use rangebase_proto::{Cell, Code, Error, Result, Row};
use std::io::{self, Write};
use thrift::protocol::{
    TBinaryOutputProtocol, TCompactOutputProtocol, TFieldIdentifier, TListIdentifier, TMapIdentifier,
    TMessageIdentifier, TMessageType, TOutputProtocol, TStructIdentifier, TType,
};

const FRAME_PREFIX_BYTES: usize = 4;
const CHUNK_BYTES: usize = 512 << 10;

/// Returns the message in chunks. The body is freed as they fill, so the two are never in memory whole together.
pub fn encode(dialect: Dialect, header: &Header, kind: TMessageType, body: Fields) -> thrift::Result<Vec<Vec<u8>>> {
    let mut chunks = ChunkedBuffer(vec![vec![0; if dialect.framed { FRAME_PREFIX_BYTES } else { 0 }]]);
    let message = TMessageIdentifier::new(&header.method, kind, header.sequence);
    let rows = match dialect.compact {
        true => write_message(&mut TCompactOutputProtocol::new(&mut chunks), &message, body)?,
        false => write_message(&mut TBinaryOutputProtocol::new(&mut chunks, true), &message, body)?,
    };
    if let Some(rows) = rows {
        rows.chunks.0.into_iter().try_for_each(|chunk| chunks.write_all(&chunk))?;
        // All that either protocol has to end the list, the field, the struct and the message.
        chunks.write_all(&[0])?;
    }
    let ChunkedBuffer(mut chunks) = chunks;
    if dialect.framed {
        let length = size(chunks.iter().map(Vec::len).sum::<usize>() - FRAME_PREFIX_BYTES)?;
        chunks[0][..FRAME_PREFIX_BYTES].copy_from_slice(&length.to_be_bytes());
    }
    Ok(chunks)
}

/// The results of a reply, which are encoded as they come: that way small cells take a fifth of the memory.
#[derive(Clone, Debug, PartialEq)]
pub struct EncodedRows {
    pub is_compact: bool,
    pub count: usize,
    chunks: ChunkedBuffer,
}

impl EncodedRows {
    pub fn new(is_compact: bool) -> Self {
        Self { is_compact, count: 0, chunks: ChunkedBuffer(vec![Vec::new()]) }
    }

    pub fn push(&mut self, row: Row, has_sorted_columns: bool) -> Result<()> {
        self.count += 1;
        let written = match self.is_compact {
            true => write_row(&mut TCompactOutputProtocol::new(&mut self.chunks), row, has_sorted_columns),
            false => write_row(&mut TBinaryOutputProtocol::new(&mut self.chunks, true), row, has_sorted_columns),
        };
        written.map_err(|error| Error::new(Code::Internal, format!("a row cannot be encoded: {error}")))
    }

    pub fn bytes(&self) -> usize {
        (self.chunks.0.len() - 1) * CHUNK_BYTES + self.chunks.0.last().map_or(0, Vec::len)
    }
}

/// Output in chunks of [`CHUNK_BYTES`]. There is always at least one.
#[derive(Clone, Debug, PartialEq)]
struct ChunkedBuffer(Vec<Vec<u8>>);

impl Write for ChunkedBuffer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.last().is_some_and(|last| last.len() == CHUNK_BYTES) {
            self.0.push(Vec::with_capacity(CHUNK_BYTES));
        }
        let last = self.0.last_mut().expect("there is a chunk");
        let count = bytes.len().min(CHUNK_BYTES - last.len());
        last.extend_from_slice(&bytes[..count]);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// If the result is rows, it stops where they belong, and returns them.
fn write_message(
    out: &mut impl TOutputProtocol,
    message: &TMessageIdentifier,
    mut body: Fields,
) -> thrift::Result<Option<EncodedRows>> {
    out.write_message_begin(message)?;
    if let Some((id, Value::Rows(rows))) = body.0.pop_if(|(_, value)| matches!(value, Value::Rows(_))) {
        out.write_struct_begin(&TStructIdentifier::new(""))?;
        begin_field(out, id, TType::List)?;
        out.write_list_begin(&TListIdentifier::new(TType::Struct, size(rows.count)?))?;
        return Ok(Some(*rows));
    }
    write_fields(out, body.0)?;
    out.write_message_end().map(|()| None)
}

fn write_fields(out: &mut impl TOutputProtocol, fields: impl IntoIterator<Item = (i16, Value)>) -> thrift::Result<()> {
    out.write_struct_begin(&TStructIdentifier::new(""))?;
    for (id, value) in fields {
        begin_field(out, id, value.kind())?;
        write_value(out, value)?;
        out.write_field_end()?;
    }
    end_struct(out)
}

fn begin_field(out: &mut impl TOutputProtocol, id: i16, field_type: TType) -> thrift::Result<()> {
    out.write_field_begin(&TFieldIdentifier { name: None, field_type, id: Some(id) })
}

fn end_struct(out: &mut impl TOutputProtocol) -> thrift::Result<()> {
    out.write_field_stop()?;
    out.write_struct_end()
}

fn write_value<O: TOutputProtocol>(out: &mut O, value: Value) -> thrift::Result<()> {
    match value {
        Value::Bool(value) => out.write_bool(value),
        Value::I8(value) => out.write_i8(value),
        Value::I16(value) => out.write_i16(value),
        Value::I32(value) => out.write_i32(value),
        Value::I64(value) => out.write_i64(value),
        Value::Double(value) => out.write_double(value),
        Value::Binary(bytes) => out.write_bytes(&bytes),
        Value::Struct(fields) => write_fields(out, fields.0),
        Value::List(kind, items) => write_list(out, kind, items, write_value),
        Value::Map(key_kind, value_kind, entries) => {
            out.write_map_begin(&TMapIdentifier::new(key_kind, value_kind, size(entries.len())?))?;
            for (key, value) in entries {
                write_value(out, key)?;
                write_value(out, value)?;
            }
            out.write_map_end()
        }
        Value::Packed(_) | Value::Rows(_) => Err("a list of rows cannot stand inside a reply".into()),
        Value::Cells(cells) => write_list(out, TType::Struct, cells, |out, cell| write_fields(out, cell_fields(cell))),
    }
}

fn write_list<O: TOutputProtocol, T>(
    out: &mut O,
    kind: TType,
    items: Vec<T>,
    write: impl Fn(&mut O, T) -> thrift::Result<()>,
) -> thrift::Result<()> {
    out.write_list_begin(&TListIdentifier::new(kind, size(items.len())?))?;
    items.into_iter().try_for_each(|item| write(out, item))?;
    out.write_list_end()
}

/// A `TCell`.
fn cell_fields(cell: Cell) -> [(i16, Value); 2] {
    [(1, Value::Binary(cell.value)), (2, Value::I64(cell.timestamp))]
}

/// A `TRowResult`, whose columns are a list of `TColumn` or a map.
fn write_row(out: &mut impl TOutputProtocol, Row { key, cells, .. }: Row, sorted: bool) -> thrift::Result<()> {
    let name = |cell: &Cell| [&cell.family[..], b":", &cell.qualifier].concat();
    out.write_struct_begin(&TStructIdentifier::new(""))?;
    begin_field(out, 1, TType::String)?;
    out.write_bytes(&key)?;
    out.write_field_end()?;
    if sorted {
        begin_field(out, 3, TType::List)?;
        write_list(out, TType::Struct, cells, |out, cell| {
            write_fields(out, [(1, Value::binary(name(&cell))), (2, Value::structure(cell_fields(cell)))])
        })?;
    } else {
        begin_field(out, 2, TType::Map)?;
        out.write_map_begin(&TMapIdentifier::new(TType::String, TType::Struct, size(cells.len())?))?;
        for cell in cells {
            out.write_bytes(&name(&cell))?;
            write_fields(out, cell_fields(cell))?;
        }
        out.write_map_end()?;
    }
    out.write_field_end()?;
    end_struct(out)
}

fn size(count: usize) -> thrift::Result<i32> {
    count.try_into().map_err(|_| thrift::Error::from("the reply is too large for Thrift"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::thrift::columns::encoded_bytes;

    #[test]
    fn a_row_is_written_as_its_tree_would_be_and_within_its_estimate() {
        let cell =
            |bytes| Cell { family: "f".into(), qualifier: "q".into(), value: vec![7; bytes].into(), ..Cell::default() };
        let row = Row { key: "r".into(), cells: [0, 3 * CHUNK_BYTES, 1].map(cell).into(), partial: false };
        let columns =
            || row.cells.iter().map(|cell| (Value::binary("f:q"), Value::structure(cell_fields(cell.clone()))));
        let list = Value::structs(columns().map(|(name, cell)| Value::structure([(1, name), (2, cell)])));
        let map = Value::Map(TType::String, TType::Struct, columns().collect());
        for (sorted, columns) in [(true, (3, list)), (false, (2, map))] {
            for compact in [false, true] {
                let encoded = |value| {
                    let dialect = Dialect { framed: true, compact };
                    encode(dialect, &Header::default(), TMessageType::Reply, Fields(vec![(0, value)])).unwrap().concat()
                };
                let mut rows = EncodedRows::new(compact);
                (0..2).for_each(|_| rows.push(row.clone(), sorted).unwrap());
                let (bytes, direct) = (rows.bytes(), encoded(Value::Rows(rows.into())));
                let tree = Value::structure([(1, Value::binary("r")), columns.clone()]);
                assert!(direct == encoded(Value::structs([tree.clone(), tree])));
                assert_eq!(direct[..4], (direct.len() as u32 - 4).to_be_bytes());
                assert!((6 * CHUNK_BYTES..=2 * encoded_bytes(&row.key, &row.cells)).contains(&bytes));
            }
        }
    }
}
