//! The memory that all of the port's requests, replies and scanners may hold together.

use rangebase_client::internal::proto::{Code, Error, Result};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

/// Each holder gets this much without asking, so that large requests never crowd out small ones.
const FREE_BYTES: usize = 32 * 1024;

#[derive(Clone)]
pub struct Budget {
    available: Arc<AtomicUsize>,
}

impl Budget {
    pub fn new(bytes: usize) -> Self {
        Self { available: Arc::new(AtomicUsize::new(bytes)) }
    }

    pub fn charge(&self) -> Charge {
        Charge { budget: self.clone(), bytes: 0 }
    }
}

/// One holder's share, which returns to the budget when dropped.
pub struct Charge {
    budget: Budget,
    bytes: usize,
}

impl Charge {
    pub fn add(&mut self, bytes: usize) -> Result<()> {
        self.set(self.bytes + bytes)
    }

    pub fn set(&mut self, bytes: usize) -> Result<()> {
        let (held, wanted) = (self.bytes.saturating_sub(FREE_BYTES), bytes.saturating_sub(FREE_BYTES));
        if held != wanted {
            let exchange = |available: usize| (available + held).checked_sub(wanted);
            self.budget.available.fetch_update(Ordering::Relaxed, Ordering::Relaxed, exchange).map_err(|_| {
                Error::new(Code::Overloaded, "the Thrift port has no memory left for this call: retry, or ask for less")
            })?;
        }
        self.bytes = bytes;
        Ok(())
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.budget.available.fetch_add(self.bytes.saturating_sub(FREE_BYTES), Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spent_budget_refuses_only_large_holders_until_it_is_returned() {
        let budget = Budget::new(1000);
        let (mut first, mut second) = (budget.charge(), budget.charge());
        first.add(FREE_BYTES + 1000).unwrap();
        second.add(FREE_BYTES).unwrap();
        assert_eq!(second.add(1).unwrap_err().code(), Code::Overloaded);
        drop(first);
        second.add(1000).unwrap();
    }
}
