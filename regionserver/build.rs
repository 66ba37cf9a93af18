//! Compiles the regions' log entries, stored records and services.

use std::error::Error;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=proto");
    let descriptors = protox::compile(["region.proto"], ["proto", "../proto/proto"])?;
    tonic_prost_build::configure()
        .bytes(".")
        .btree_map(".")
        .extern_path(".rangebase.v1", "::rangebase_proto")
        .extern_path(".rangebase.cluster.v1", "::rangebase_proto::cluster")
        .extern_path(".rangebase.raft.region.v1.Retention", "::rangebase_storage::Retention")
        .compile_fds(descriptors)?;
    Ok(())
}
