//! Generates the messages of every schema under `schemas/`, with no need for `protoc`.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use protox::prost::Message;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=schemas");
    let mut schemas = Vec::new();
    find_schemas(Path::new("schemas"), &mut schemas)?;
    schemas.sort();
    let descriptors = protox::compile(&schemas, ["schemas"])?;
    let path = Path::new(&env::var("OUT_DIR")?).join("descriptors.bin");
    fs::write(&path, descriptors.encode_to_vec())?;
    // `raftline-rpc` generates the services from these.
    println!("cargo::metadata=descriptors={}", path.display());
    // Ordered maps keep encodings, and so the simulator's runs, repeatable.
    prost_build::Config::new().bytes(["."]).btree_map(["."]).compile_fds(descriptors)?;
    Ok(())
}

fn find_schemas(directory: &Path, found: &mut Vec<PathBuf>) -> io::Result<()> {
    for entry in fs::read_dir(directory)? {
        let path = entry?.path();
        if path.is_dir() {
            find_schemas(&path, found)?;
        } else if path.extension().is_some_and(|extension| extension == "proto") {
            found.push(path);
        }
    }
    Ok(())
}
