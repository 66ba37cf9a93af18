//! Namespaces. HBase's own, `hbase`, always shows, since it holds `hbase:meta`.

use crate::exception::{Class, Exception, Result};
use crate::region_cache::RegionCache;
use crate::{descriptor, wire};
use rangebase_proto::change_request::Kind;
use rangebase_proto::{Code, Namespace, text};

pub const SYSTEM: &str = "hbase";

pub async fn list(cache: &RegionCache) -> Result<Vec<wire::NamespaceDescriptor>> {
    let mut all: Vec<_> = cache.admin.list_namespaces().await?.into_iter().map(descriptor::namespace_to).collect();
    all.push(wire::NamespaceDescriptor { name: SYSTEM.to_owned(), configuration: Vec::new() });
    all.sort_by(|left, right| left.name.cmp(&right.name));
    all.dedup_by(|next, kept| next.name == kept.name);
    Ok(all)
}

pub async fn find(cache: &RegionCache, name: &str) -> Result<wire::NamespaceDescriptor> {
    list(cache).await?.into_iter().find(|namespace| namespace.name == name).ok_or_else(|| {
        Exception::new(Class::NamespaceNotFound, format!("there is no namespace {}", text::excerpt(name.as_bytes())))
    })
}

pub async fn create(cache: &RegionCache, wire::OfNamespace { namespace }: wire::OfNamespace) -> Result<()> {
    if namespace.name == SYSTEM {
        return Err(Exception::new(Class::NamespaceExists, format!("namespace {SYSTEM} already exists")));
    }
    cache.change(Kind::CreateNamespace(descriptor::namespace_from(namespace))).await
}

/// Adds the namespace `hbase` to the catalog, which needs it only once a table is created there.
pub async fn create_system(cache: &RegionCache) -> Result<()> {
    let system = Namespace { name: SYSTEM.to_owned(), ..Namespace::default() };
    match cache.admin.change(Kind::CreateNamespace(system)).await {
        Err(error) if error.code() != Code::NamespaceExists => Err(error.into()),
        _ => Ok(()),
    }
}

pub async fn modify(cache: &RegionCache, wire::OfNamespace { namespace }: wire::OfNamespace) -> Result<()> {
    cache.change(Kind::AlterNamespace(descriptor::namespace_from(namespace))).await
}

pub async fn delete(cache: &RegionCache, name: String) -> Result<()> {
    if name == SYSTEM || name == "default" {
        return Err(Exception::new(Class::Constraint, format!("namespace {name} is reserved")));
    }
    match cache.admin.change(Kind::DropNamespace(name)).await {
        Err(error) if error.code() == Code::FailedPrecondition => Err(Exception::new(Class::Constraint, error.message)),
        outcome => Ok(outcome.map(drop)?),
    }
}
