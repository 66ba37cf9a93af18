//! Compiles the `.proto` files, and keeps their descriptors for gRPC reflection, `KnownFields` and `Guard`.

use prost::Message;
use std::{env, error::Error, fmt::Write, fs, path::PathBuf};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=proto");
    let descriptors = protox::compile(["data.proto", "admin.proto", "cluster.proto"], ["proto"])?;
    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("descriptors.bin"), descriptors.encode_to_vec())?;
    let highest_field = |name: &str| {
        let mut messages = descriptors.file.iter().flat_map(|file| &file.message_type);
        let message = messages.find(|message| message.name() == name);
        message.and_then(|message| message.field.iter().map(|field| field.number()).max()).ok_or("a schema is missing")
    };
    let (table, family) = (highest_field("TableSchema")?, highest_field("FamilySchema")?);
    fs::write(out.join("known_fields.rs"), format!("Self {{ table: {table}, family: {family} }}"))?;

    let mut layouts = String::new();
    for file in descriptors.file.iter().filter(|file| file.package() == "rangebase.v1") {
        let outer =
            file.message_type.iter().map(|message| (message, format!("size_of::<crate::{}>()", message.name())));
        // The only nested messages are the entries of maps.
        let entries = file.message_type.iter().flat_map(|message| &message.nested_type);
        for (message, size) in outer.chain(entries.map(|entry| (entry, "size_of::<[String; 2]>()".to_owned()))) {
            write!(layouts, "MessageLayout {{ name: {:?}, size: {size}, fields: &[", message.name())?;
            for field in &message.field {
                let kind = match field.r#type().as_str_name() {
                    "TYPE_MESSAGE" => format!("Message({:?})", field.type_name().rsplit('.').next().unwrap_or("")),
                    "TYPE_BYTES" => "Bytes".to_owned(),
                    "TYPE_STRING" => "String".to_owned(),
                    _ => "Number".to_owned(),
                };
                let (name, number) = (field.name(), field.number());
                let repeated = field.label().as_str_name() == "LABEL_REPEATED";
                write!(layouts, "Declared {{ name: {name:?}, number: {number}, ")?;
                write!(layouts, "repeated: {repeated}, kind: Type::{kind} }},")?;
            }
            writeln!(layouts, "] }},")?;
        }
    }
    fs::write(out.join("layouts.rs"), format!("&[{layouts}]"))?;

    tonic_prost_build::configure()
        .bytes(".")
        .btree_map(".")
        .boxed(".rangebase.v1.Error.route")
        .boxed(".rangebase.v1.Selection.filter")
        .boxed(".rangebase.v1.Mutation.condition")
        .compile_fds(descriptors)?;
    Ok(())
}
