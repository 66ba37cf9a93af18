//! The file `identity`, which says whose a data folder is:
//!
//! ```text
//! format 2                     the feature level in force
//! role master
//! cluster 00000000000000ab
//! node 7
//! checksum 0123456789abcdef    XXH3 of the lines above
//! ```
//!
//! Release 42b44ae writes format 1 without a checksum, ignores that line, and refuses any other format.

use rangebase_proto::{Code, Error, Result, level};
use xxhash_rust::xxh3::xxh3_64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identity {
    pub cluster_id: u64,
    pub node_id: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Contents {
    pub identity: Identity,
    pub level: u32,
    pub has_checksum: bool,
}

impl Contents {
    pub fn text(&self, role: &str) -> String {
        let Identity { cluster_id, node_id } = self.identity;
        let lines = format!("format {}\nrole {role}\ncluster {cluster_id:016x}\nnode {node_id}\n", self.level);
        if self.has_checksum { lines.clone() + &checksum_line(&lines) } else { lines }
    }

    /// Takes only what [`Self::text`] gives, so that damage to the checksum's line does not pass for its absence.
    /// An error's message continues "the data folder ...".
    pub fn parse(bytes: &[u8], role: &str) -> Result<Self> {
        let damaged = || Error::new(Code::Corruption, "has a damaged identity file: its format or checksum is wrong");
        let text = str::from_utf8(bytes).map_err(|_| damaged())?;
        let field =
            |name: &str| text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')).ok_or_else(damaged);
        let (lines, last) = text.split_at(text.rfind("checksum ").unwrap_or(text.len()));
        let has_checksum = last == checksum_line(lines);
        let level: u32 = field("format")?.parse().map_err(|_| damaged())?;
        if has_checksum && level > level::SUPPORTED {
            return Err(Error::precondition(format!(
                "has format {level}, and this release reads formats {} to {}: its cluster was upgraded",
                level::FIRST,
                level::SUPPORTED
            )));
        }
        let owner = field("role")?;
        if has_checksum && owner != role {
            return Err(Error::precondition(format!("belongs to a {owner}, not a {role}")));
        }
        let identity = Identity {
            cluster_id: u64::from_str_radix(field("cluster")?, 16).map_err(|_| damaged())?,
            node_id: field("node")?.parse().map_err(|_| damaged())?,
        };
        let contents = Self { identity, level, has_checksum };
        if contents.text(role) == text && (has_checksum || level == level::FIRST) {
            Ok(contents)
        } else {
            Err(damaged())
        }
    }
}

fn checksum_line(lines: &str) -> String {
    format!("checksum {:016x}\n", xxh3_64(lines.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const SOUND: Contents =
        Contents { identity: Identity { cluster_id: 0xab, node_id: 7 }, level: level::FIRST, has_checksum: true };

    #[test]
    fn the_format_is_pinned_and_a_later_one_is_refused() {
        let first = "format 1\nrole master\ncluster 00000000000000ab\nnode 7\n";
        assert_eq!(Contents::parse(first.as_bytes(), "master"), Ok(Contents { has_checksum: false, ..SOUND }));
        assert_eq!(SOUND.text("master"), format!("{first}checksum {:016x}\n", xxh3_64(first.as_bytes())));
        let later = Contents { level: 99, ..SOUND }.text("master");
        assert!(Contents::parse(later.as_bytes(), "master").unwrap_err().message.contains("has format 99"));
    }

    #[test]
    fn every_flipped_bit_is_damage() {
        for level in level::FIRST..=level::SUPPORTED {
            let sound = Contents { level, ..SOUND };
            let text = sound.text("master").into_bytes();
            assert_eq!(Contents::parse(&text, "master"), Ok(sound));
            for bit in 0..8 * text.len() {
                let mut flipped = text.clone();
                flipped[bit / 8] ^= 1 << (bit % 8);
                assert_eq!(Contents::parse(&flipped, "master").unwrap_err().code(), Code::Corruption, "bit {bit}");
            }
        }
    }
}
