//! How the write of a manifest ended, which decides whether its parts may be removed.

pub enum WriteOutcome {
    Stored,
    /// Another writer's object has the name.
    Taken,
    /// The object is not stored, and never will be.
    Failed(anyhow::Error),
    /// The object may be stored, now or when a delayed request arrives.
    InDoubt(anyhow::Error),
}
