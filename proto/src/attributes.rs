//! The attributes of HBase's descriptors that servers act on, and those that have no effect.
//!
//! They stay attributes, under HBase's names, so that those which an earlier release merely stored come into force.

use crate::{Code, Edit, Error, Mutation, Result, TableSchema, edit, limits, text};
use std::collections::BTreeMap;

/// Sets a descriptor's configuration apart from its attributes. HBase reads a setting from either.
pub const CONFIGURATION: &str = "CONFIGURATION.";

const READONLY: &str = "READONLY";
const CELL_BYTES: &str = "hbase.server.keyvalue.maxsize";
const SPLIT_ENABLED: &str = "SPLIT_ENABLED";
const MERGE_ENABLED: &str = "MERGE_ENABLED";
const NORMALIZATION_ENABLED: &str = "NORMALIZATION_ENABLED";
/// The names of the split policy. The first that is set counts.
const SPLIT_POLICY: [&str; 2] = ["SPLIT_POLICY", "hbase.regionserver.region.split.policy"];
const NO_SPLITS: &str = "org.apache.hadoop.hbase.regionserver.DisabledRegionSplitPolicy";
/// What HBase counts for a cell beside its row, family, qualifier and value.
const CELL_OVERHEAD: usize = 24;

/// Attributes that the gateway turns into the schema's own fields.
const OF_TABLE_FIELDS: [&str; 2] = ["DURABILITY", "MAX_FILESIZE"];
const OF_FAMILY_FIELDS: [&str; 5] = ["BLOOMFILTER", "COMPRESSION", "MIN_VERSIONS", "TTL", "VERSIONS"];

/// Values that ask for nothing, or for what Rangebase does anyway. Many clients spell HBase's defaults out.
const UNREMARKABLE: [(&str, &str); 22] = [
    ("BLOCKCACHE", "true"),
    ("BLOCKSIZE", "65536"),
    ("CACHE_BLOOMS_ON_WRITE", "false"),
    ("CACHE_DATA_ON_WRITE", "false"),
    ("CACHE_INDEX_ON_WRITE", "false"),
    ("COMPACTION_ENABLED", "true"),
    ("DATA_BLOCK_ENCODING", "NONE"),
    ("ENCRYPTION", ""),
    ("EVICT_BLOCKS_ON_CLOSE", "false"),
    ("INDEX_BLOCK_ENCODING", "NONE"),
    ("IN_MEMORY", "false"),
    ("IS_META", "false"),
    ("IS_MOB", "false"),
    ("IS_ROOT", "false"),
    ("KEEP_DELETED_CELLS", "false"),
    ("NEW_VERSION_BEHAVIOR", "false"),
    ("NEW_VERSION_BEHAVIOR", "true"),
    ("PREFETCH_BLOCKS_ON_OPEN", "false"),
    ("PRIORITY", "0"),
    ("REGION_REPLICATION", "1"),
    ("REPLICATION_SCOPE", "0"),
    ("hbase.store.file-tracker.impl", "DEFAULT"),
];

/// What a table's attributes ask of each write.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct WriteRules {
    pub read_only: bool,
    pub most_cell_bytes: Option<usize>,
}

impl WriteRules {
    /// Checks a write as far as that is possible without its row. A write with no `mutation` deletes a range.
    pub fn check(self, schema: &TableSchema, mutation: Option<&Mutation>) -> Result<()> {
        if self.read_only {
            let message = format!("table {} is read only: it has the attribute {READONLY}", schema.name);
            return Err(Error::precondition(message));
        }
        let Some(mutation) = mutation.filter(|_| self.most_cell_bytes.is_some()) else {
            return Ok(());
        };
        let mut puts = mutation.possible_edits().filter(|edit| edit.kind() == edit::Kind::Put);
        puts.try_for_each(|put| self.check_cell(&mutation.row, put, put.value.len()))
    }

    /// Checks the size of the cell that `edit` leaves, with a value of so many bytes.
    pub fn check_cell(self, row: &[u8], edit: &Edit, value_bytes: usize) -> Result<()> {
        let bytes = CELL_OVERHEAD + row.len() + edit.family.len() + edit.qualifier.len() + value_bytes;
        let Some(limit) = self.most_cell_bytes.filter(|&limit| bytes > limit) else { return Ok(()) };
        let (family, qualifier) = (text::excerpt(&edit.family), text::excerpt(&edit.qualifier));
        let message = format!(
            "the cell {family}:{qualifier} with size {bytes} exceeds limit of {limit} bytes, set by {CELL_BYTES}"
        );
        Err(Error::new(Code::LimitExceeded, message))
    }
}

impl TableSchema {
    fn setting(&self, name: &str) -> Option<&str> {
        let configured = || self.attributes.iter().find(|(key, _)| key.strip_prefix(CONFIGURATION) == Some(name));
        self.attributes.get(name).or_else(|| Some(configured()?.1)).map(String::as_str)
    }

    /// As in Java, anything but "true" is false.
    fn flag(&self, name: &str) -> Option<bool> {
        self.setting(name).map(|value| value.eq_ignore_ascii_case("true"))
    }

    pub fn write_rules(&self) -> WriteRules {
        let most_cell_bytes = self.setting(CELL_BYTES).and_then(|bytes| bytes.trim().parse().ok());
        WriteRules {
            read_only: self.flag(READONLY) == Some(true),
            most_cell_bytes: most_cell_bytes.filter(|bytes| (1..=limits::VALUE_BYTES).contains(bytes)),
        }
    }

    /// Takes out the attributes that could refuse a cell, and returns them.
    pub fn lift_write_rules(&mut self) -> BTreeMap<String, String> {
        self.attributes.extract_if(.., |key, _| [READONLY, CELL_BYTES].contains(&plain(key))).collect()
    }

    /// The attribute that keeps the table's regions from being split.
    pub fn ban_on_splits(&self) -> Option<&'static str> {
        let policy = SPLIT_POLICY.into_iter().find_map(|name| Some((name, self.setting(name)?)));
        let by_policy = policy.filter(|(_, class)| *class == NO_SPLITS).map(|(name, _)| name);
        (self.flag(SPLIT_ENABLED) == Some(false)).then_some(SPLIT_ENABLED).or(by_policy)
    }

    pub fn ban_on_merges(&self) -> Option<&'static str> {
        (self.flag(MERGE_ENABLED) == Some(false)).then_some(MERGE_ENABLED)
    }

    /// Whether small regions are merged unasked.
    pub fn merges_by_itself(&self) -> bool {
        self.ban_on_merges().is_none() && self.flag(NORMALIZATION_ENABLED) != Some(false)
    }

    /// The names of the attributes that are only kept and returned. A family's follow its name and a colon.
    pub fn attributes_without_effect(&self) -> Vec<String> {
        let has_effect = |name: &str, value: &str| match name {
            READONLY | SPLIT_ENABLED | MERGE_ENABLED | NORMALIZATION_ENABLED => true,
            CELL_BYTES => self.write_rules().most_cell_bytes.is_some(),
            _ => SPLIT_POLICY.contains(&name) && value == NO_SPLITS,
        };
        let own = remarkable(&self.attributes, &OF_TABLE_FIELDS).filter(|(key, value)| !has_effect(plain(key), value));
        let of_families = self.families.iter().flat_map(|family| {
            remarkable(&family.attributes, &OF_FAMILY_FIELDS).map(|(key, _)| format!("{}:{key}", family.name))
        });
        own.map(|(key, _)| key.clone()).chain(of_families).collect()
    }
}

fn plain(key: &str) -> &str {
    key.strip_prefix(CONFIGURATION).unwrap_or(key)
}

fn remarkable<'a>(
    attributes: &'a BTreeMap<String, String>,
    of_fields: &'a [&str],
) -> impl Iterator<Item = (&'a String, &'a String)> {
    attributes.iter().filter(|(key, value)| {
        !of_fields.contains(&key.as_str())
            && !UNREMARKABLE.iter().any(|(name, usual)| name == key && usual.eq_ignore_ascii_case(value))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::FamilySchema;

    fn map(pairs: &[(&str, &str)]) -> BTreeMap<String, String> {
        pairs.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect()
    }

    fn table(attributes: &[(&str, &str)]) -> TableSchema {
        TableSchema { attributes: map(attributes), ..TableSchema::default() }
    }

    #[test]
    fn a_setting_counts_as_an_attribute_and_as_configuration() {
        assert_eq!(table(&[(SPLIT_ENABLED, "FALSE")]).ban_on_splits(), Some(SPLIT_ENABLED));
        assert_eq!(table(&[(SPLIT_ENABLED, "true")]).ban_on_splits(), None);
        let configured = ("CONFIGURATION.hbase.regionserver.region.split.policy", NO_SPLITS);
        assert_eq!(table(&[configured]).ban_on_splits(), Some(SPLIT_POLICY[1]));
        assert_eq!(table(&[configured, ("SPLIT_POLICY", "other")]).ban_on_splits(), None);

        let mut strict =
            table(&[("CONFIGURATION.hbase.server.keyvalue.maxsize", "100"), (READONLY, "true"), ("a", "")]);
        assert_eq!(strict.write_rules(), WriteRules { read_only: true, most_cell_bytes: Some(100) });
        assert_eq!(strict.lift_write_rules().len(), 2);
        assert_eq!(strict, table(&[("a", "")]));
    }

    #[test]
    fn only_what_asks_for_something_in_vain_is_listed() {
        let mut schema =
            table(&[(CELL_BYTES, "0"), ("SPLIT_POLICY", "other"), (MERGE_ENABLED, "false"), ("IS_META", "false")]);
        let attributes = map(&[("REPLICATION_SCOPE", "1"), ("BLOCKSIZE", "65536"), ("TTL", "5"), (READONLY, "true")]);
        schema.families.push(FamilySchema { name: "f".into(), attributes, ..FamilySchema::default() });
        assert_eq!(
            schema.attributes_without_effect(),
            ["SPLIT_POLICY", CELL_BYTES, "f:READONLY", "f:REPLICATION_SCOPE"]
        );
    }
}
