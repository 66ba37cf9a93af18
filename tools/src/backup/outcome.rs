//! How the write of a manifest ended, which decides whether its parts may be removed.

pub enum WriteOutcome {
    Stored,
    /// Another writer's object has the name.
    Taken,
    /// It is not stored, and never will be.
    Failed(anyhow::Error),
    /// It may be stored, now or when a delayed request arrives.
    InDoubt(anyhow::Error),
}
