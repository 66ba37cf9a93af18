//! `namespace`.

use super::announce;
use crate::context::Context;
use anyhow::Result;
use clap::Subcommand;
use rangebase_proto::change_request::Kind;
use rangebase_proto::{Code, Namespace};
use serde_json::json;

#[derive(Subcommand)]
pub enum Command {
    /// List the namespaces
    List,
    /// Create a namespace, whose tables are named NAME:TABLE
    Create {
        name: String,
        /// Succeed if it exists
        #[arg(long)]
        if_not_exists: bool,
    },
    /// Remove a namespace that has no tables
    Drop {
        name: String,
        /// Succeed if there is no such namespace
        #[arg(long)]
        if_exists: bool,
        /// Taken as by `drop`, and not needed: no data can be lost.
        #[arg(long, short, hide = true)]
        yes: bool,
    },
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<()> {
        let (kind, done, tolerated) = match self {
            Self::List => return list(context).await,
            Self::Create { name, if_not_exists } => {
                let done = format!("Created namespace {name}.");
                let namespace = Namespace { name, ..Default::default() };
                (Kind::CreateNamespace(namespace), done, if_not_exists.then_some(Code::NamespaceExists))
            }
            Self::Drop { name, if_exists, .. } => {
                let done = format!("Dropped namespace {name}.");
                (Kind::DropNamespace(name), done, if_exists.then_some(Code::NamespaceNotFound))
            }
        };
        match context.admin().change(kind).await {
            Ok(_) => announce(context, done),
            Err(error) if Some(error.code()) == tolerated => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}

async fn list(context: &Context) -> Result<()> {
    let admin = context.admin();
    let (namespaces, tables) = futures::try_join!(admin.list_namespaces(), admin.list_tables())?;
    let count = |namespace: &Namespace| tables.iter().filter(|table| table.namespace() == namespace.name).count();
    context.format.list(
        &namespaces,
        ["NAMESPACE", "TABLES"],
        |namespace| [namespace.name.clone(), count(namespace).to_string()],
        |namespace| json!({ "namespace": namespace.name, "tables": count(namespace) }),
    )
}
