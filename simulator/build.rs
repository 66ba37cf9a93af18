//! Compiles the C++ that hands RocksDB's background work to the simulator, as `storage` compiles its own.

const SOURCE: &str = "src/world/rocksdb.cc";

fn main() {
    println!("cargo:rerun-if-changed={SOURCE}");
    // Shared libraries and `dlsym` must find our functions in place of the C library's.
    println!("cargo:rustc-link-arg=-rdynamic");
    let binding = std::env::var("DEP_ROCKSDB_CARGO_MANIFEST_DIR").expect("librocksdb-sys names its folder");
    cc::Build::new()
        .cpp(true)
        .std("c++20")
        .define("NDEBUG", "1")
        .flag("-fno-rtti")
        .flag(format!("-isystem{binding}/rocksdb/include"))
        .flag(format!("-isystem{binding}/rocksdb"))
        .warnings_into_errors(cfg!(clippy))
        .file(SOURCE)
        .compile("simulated_env");
}
