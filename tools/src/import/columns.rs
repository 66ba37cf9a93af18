//! Decides what each field of a header stands for: part of the row key, a column, or nothing.

use super::options::{HeaderCase, ImportOptions};
use crate::values::Column;
use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use rangebase_proto::{TableSchema, text};
use std::collections::BTreeMap;

const NAMES_SHOWN: usize = 20;
const KEY_NAMES: [&str; 4] = ["id", "key", "row", "rowkey"];

pub struct Mapping {
    /// The fields that make up the key, in its order.
    pub key: Vec<usize>,
    /// The column of each field. `None` for a key field, and for one without a name.
    pub columns: Vec<Option<Column>>,
    pub notes: Vec<String>,
}

impl Mapping {
    /// `known` are columns that the table already has.
    pub fn new(names: &[&str], options: &ImportOptions, schema: &TableSchema, known: &[Column]) -> Result<Self> {
        let key = key_fields(names, &options.key)?;
        let mut notes = Vec::new();
        let likely_key = names.iter().position(|name| KEY_NAMES.contains(&loosely(name).as_str()));
        if let Some(field @ 1..) = likely_key.filter(|_| options.key.is_empty()) {
            notes
                .push(format!("the key is the first field, '{}', and not '{}'; --key chooses", names[0], names[field]));
        }
        let mut columns = Vec::new();
        let mut fields_by_column = BTreeMap::new();
        for (field, name) in names.iter().enumerate() {
            if key.contains(&field) || name.is_empty() {
                columns.push(None);
                continue;
            }
            let mut column = column(name, options, schema)?;
            if let Some(usual) = usual_spelling(&column, names, known).filter(|_| options.header_case.is_none()) {
                notes
                    .push(format!("'{name}' goes into the table's column {usual}; --header-case keep makes a new one"));
                column = usual.clone();
            }
            if column.qualifier.strip_prefix(&column.family[..]).is_some_and(|rest| rest.starts_with(b":")) {
                notes.push(format!("'{name}' is taken as a qualifier, and goes into {column}"));
            }
            if let Some(earlier) = fields_by_column.insert(column.clone(), field) {
                bail!("fields {} and {} are both column {column}: rename one", earlier + 1, field + 1);
            }
            columns.push(Some(column));
        }
        Ok(Self { key, columns, notes })
    }
}

fn key_fields(names: &[&str], wanted: &[String]) -> Result<Vec<usize>> {
    if wanted.is_empty() {
        return Ok(vec![0]);
    }
    let mut fields = Vec::new();
    for typed in wanted {
        // A name may itself hold a comma.
        let parts = if names.contains(&typed.trim()) { vec![typed.as_str()] } else { typed.split(',').collect() };
        for part in parts {
            fields.push(field_named(names, part.trim())?);
        }
    }
    Ok(fields)
}

fn field_named(names: &[&str], wanted: &str) -> Result<usize> {
    let matching = |same: &dyn Fn(&str) -> bool| (0..names.len()).filter(|&at| same(names[at])).collect::<Vec<_>>();
    let mut found = matching(&|name| name == wanted);
    if found.is_empty() {
        found = matching(&|name| loosely(name) == loosely(wanted));
    }
    ensure!(found.len() < 2, "--key '{wanted}' fits several fields of the header: rename one");
    found.pop().with_context(|| format!("the header has no field '{wanted}' for --key; it has {}", listed(names)))
}

/// A name without its letter case and its way of parting words.
fn loosely(name: &str) -> String {
    name.to_lowercase().replace([' ', '_', '-', '\u{a0}'], "")
}

fn column(name: &str, options: &ImportOptions, schema: &TableSchema) -> Result<Column> {
    let only = if let [only] = &schema.families[..] { Some(&only.name) } else { None };
    let (family, qualifier) = match options.family.as_ref().or(only) {
        Some(family) if name.strip_suffix(':') == Some(family) => (family.as_str(), ""),
        Some(family) => (family.as_str(), name),
        None => name.split_once(':').with_context(|| {
            let families: Vec<_> = schema.families.iter().map(|family| family.name.as_str()).collect();
            format!(
                "table {} has the families {}, so '{}' needs one: pass --family, or write FAMILY:QUALIFIER",
                schema.name,
                listed(&families),
                text::excerpt(name.as_bytes())
            )
        })?,
    };
    schema.family(family.as_bytes())?;
    let lower = options.header_case == Some(HeaderCase::Lower);
    let qualifier = if lower { qualifier.to_lowercase() } else { qualifier.to_owned() };
    Ok(Column { family: Bytes::copy_from_slice(family.as_bytes()), qualifier: qualifier.into() })
}

/// The table's one column that differs from `column` in letter case alone, unless the header has that spelling too.
fn usual_spelling<'a>(column: &Column, names: &[&str], known: &'a [Column]) -> Option<&'a Column> {
    let lower = |bytes: &[u8]| String::from_utf8_lossy(bytes).to_lowercase();
    let wanted = lower(&column.qualifier);
    let mut alike = known.iter().filter(|other| other.family == column.family && lower(&other.qualifier) == wanted);
    let usual = alike.next().filter(|_| alike.next().is_none())?;
    let in_header = names.iter().any(|name| name.as_bytes() == usual.qualifier || *name == usual.to_string());
    (usual != column && !in_header).then_some(usual)
}

fn listed(names: &[&str]) -> String {
    let shown = names.iter().take(NAMES_SHOWN).map(|name| format!("'{}'", text::excerpt(name.as_bytes())));
    shown.chain((names.len() > NAMES_SHOWN).then(|| "…".to_owned())).collect::<Vec<_>>().join(", ")
}
