//! A family of a row as a struct or a map, through serde.

mod read;
#[cfg(test)]
mod tests;
mod write;

use super::value::name_column;
use crate::{Error, IntoBytes, Mutation, Result, Row};
use rangebase_proto::text::{escape, excerpt};
use serde::{Deserialize, Serialize, de, ser};
use std::any::type_name;
use std::fmt::Display;

impl Mutation {
    /// Writes each field of a struct, or each entry of a map, as a column of `family`. It needs the `serde` feature.
    ///
    /// Fields get the [encodings](crate::typed) of [`set`](Self::set). A `None` deletes its column, and columns that
    /// `value` does not name stay as they are. A field that does not fit one cell, such as a list or another struct, is
    /// an error, and so is `#[serde(flatten)]`.
    ///
    /// ```
    /// use rangebase_client::Mutation;
    ///
    /// #[derive(serde::Serialize, serde::Deserialize)]
    /// struct Thread {
    ///     subject: String,
    ///     unread: i64,
    ///     label: Option<String>,
    /// }
    ///
    /// let thread = Thread { subject: "Engines".into(), unread: 0, label: None };
    /// let create = Mutation::new("ada").put_struct("d", &thread)?.increment("d", "unread", 1);
    /// # Ok::<(), rangebase_client::Error>(())
    /// ```
    pub fn put_struct<T: Serialize + ?Sized>(self, family: impl IntoBytes, value: &T) -> Result<Self> {
        let family = family.into_bytes();
        let columns = value.serialize(write::Columns::default()).map_err(|problem| {
            Error::invalid(format!("cannot write {} to {}", type_name::<T>(), problem.describe(self.row(), &family)))
        })?;
        Ok(columns.into_iter().fold(self, |mutation, (qualifier, value)| match value {
            Some(value) => mutation.put(family.clone(), qualifier, value),
            None => mutation.delete_column(family.clone(), qualifier),
        }))
    }
}

impl Row {
    /// Reads the newest cells of `family` as [`Mutation::put_struct`] wrote them. It needs the `serde` feature.
    ///
    /// A missing column is an error, unless its field is an `Option` or has `#[serde(default)]`. Other columns are
    /// ignored. For a row that may be missing, ask for an `Option<T>`: it is `None` if the family has no cell.
    pub fn to_struct<'a, T: Deserialize<'a>>(&'a self, family: impl AsRef<[u8]>) -> Result<T> {
        let family = family.as_ref();
        let read = if self.is_partial() || self.is_retraction() {
            // The columns in its other pieces would pass for missing ones.
            Err(Problem::new("this is only a piece of the row: scan without partial_rows"))
        } else {
            T::deserialize(read::Columns::new(self, family))
        };
        read.map_err(|problem| {
            Error::invalid(format!("cannot read {} from {}", type_name::<T>(), problem.describe(self.key(), family)))
        })
    }
}

/// The most that is kept of a message from a type's own serde code, which may quote a whole value.
const MESSAGE_CHARS: usize = 300;

/// An error on its way out through serde, which learns its column as it goes.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct Problem {
    message: String,
    qualifier: Option<Vec<u8>>,
}

impl Problem {
    fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), qualifier: None }
    }

    fn nested(what: &str) -> Self {
        Self::new(format!("{what} does not fit one cell: give its parts columns, or encode it as a string or bytes"))
    }

    fn not_bytes() -> Self {
        Self::nested("a list or a tuple of anything but u8")
    }

    fn not_columns() -> Self {
        Self::new("only a struct with named fields or a map has columns")
    }

    fn at(self, qualifier: &[u8]) -> Self {
        Self { qualifier: Some(qualifier.into()), ..self }
    }

    fn describe(&self, row: &[u8], family: &[u8]) -> String {
        let place = match &self.qualifier {
            Some(qualifier) => name_column(family, qualifier),
            None => format!("family '{}'", excerpt(family)),
        };
        format!("row '{}', {place}: {self}", excerpt(row))
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        Self::new(error.to_string())
    }
}

impl ser::Error for Problem {
    fn custom<T: Display>(message: T) -> Self {
        let message = message.to_string();
        Self::new(match message.char_indices().nth(MESSAGE_CHARS) {
            Some((end, _)) => escape(&message.as_bytes()[..end]) + "…",
            None => escape(message.as_bytes()),
        })
    }
}

impl de::Error for Problem {
    fn custom<T: Display>(message: T) -> Self {
        ser::Error::custom(message)
    }

    fn missing_field(field: &'static str) -> Self {
        Self::new("it has no cell, and the field has no default").at(field.as_bytes())
    }
}
