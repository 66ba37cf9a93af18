//! Compiles the `.proto` files, and keeps their descriptors for gRPC reflection.

use prost::Message;
use std::{env, error::Error, fs, path::PathBuf};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=proto");
    let descriptors = protox::compile(["data.proto", "admin.proto", "cluster.proto"], ["proto"])?;
    fs::write(PathBuf::from(env::var("OUT_DIR")?).join("descriptors.bin"), descriptors.encode_to_vec())?;
    tonic_prost_build::configure()
        .bytes(".")
        .btree_map(".")
        .boxed(".rangebase.v1.Error.route")
        .boxed(".rangebase.v1.Selection.filter")
        .boxed(".rangebase.v1.Mutation.condition")
        .compile_fds(descriptors)?;
    Ok(())
}
