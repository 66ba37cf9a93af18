//! The settings of a table that `restore`, `create` and `alter` take alike.

use crate::values;
use clap::{Args, ValueEnum};
use rangebase_proto::{self as proto, TableSchema};

/// Settings that are left out stay as they are.
#[derive(Args, Default, PartialEq)]
pub struct TableSettings {
    /// Copies of each region; a new table has 3, or fewer while there are fewer servers
    #[arg(long, value_name = "N", value_parser = values::positive)]
    pub replicas: Option<u32>,
    /// The size past which a region splits; 256MiB in a new table
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    pub split_size: Option<u64>,
    /// When a write is acknowledged; `fsync` in a new table
    #[arg(long, ignore_case = true)]
    pub durability: Option<Durability>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Durability {
    /// Once a majority has it on disk
    Fsync,
    /// In a region of one replica, once the operating system has it; several replicas always sync
    Os,
}

impl TableSettings {
    pub fn apply(&self, schema: &mut TableSchema) {
        schema.replicas = self.replicas.unwrap_or(schema.replicas);
        schema.split_bytes = self.split_size.unwrap_or(schema.split_bytes);
        match self.durability {
            Some(Durability::Fsync) => schema.set_durability(proto::Durability::Fsync),
            Some(Durability::Os) => schema.set_durability(proto::Durability::Os),
            None => {}
        }
    }
}
