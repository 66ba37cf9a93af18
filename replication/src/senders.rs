//! Which process speaks for each node. A copied data folder gives two processes one id, and they would vote twice.

use rangebase_proto::{Error, Result};
use std::collections::HashMap;
use std::time::{Duration, Instant};

/// How long a node must be silent before its id is taken from another address. It sends at least three frames a second.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(2);

struct Process {
    boot_id: u64,
    address: String,
    heard_at: Instant,
}

#[derive(Default)]
pub(crate) struct Senders(HashMap<u64, Process>);

impl Senders {
    /// Notes a frame, unless another process has its node's id. A new process at the same address is a restart.
    pub(crate) fn admit(&mut self, node: u64, boot_id: u64, address: &str, now: Instant) -> Result<()> {
        let is_live = |process: &Process| now.saturating_duration_since(process.heard_at) < SILENCE_TIMEOUT;
        match self.0.get_mut(&node) {
            Some(known) if known.boot_id == boot_id => known.heard_at = now,
            Some(known) if known.address != address && is_live(known) => {
                return Err(Error::precondition(format!("the running node at {} has the id {node}", known.address)));
            }
            _ => {
                self.0.retain(|_, process| is_live(process));
                self.0.insert(node, Process { boot_id, address: address.to_owned(), heard_at: now });
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_changes_its_address_only_after_a_silence() {
        let (mut senders, start) = (Senders::default(), Instant::now());
        let mut admits = |boot_id, address, after| senders.admit(7, boot_id, address, start + after).is_ok();
        assert!(admits(1, "a", Duration::ZERO) && admits(2, "a", Duration::ZERO) && admits(2, "a", SILENCE_TIMEOUT));
        assert!(!admits(3, "b", SILENCE_TIMEOUT + SILENCE_TIMEOUT / 2));
        assert!(admits(3, "b", 2 * SILENCE_TIMEOUT));
        assert!(!admits(2, "a", 2 * SILENCE_TIMEOUT));
    }
}
