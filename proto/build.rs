//! Compiles every schema under `schemas/`, with no need for `protoc`.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{fs, io};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=schemas");
    let mut schemas = Vec::new();
    find_schemas(Path::new("schemas"), &mut schemas)?;
    schemas.sort();
    let descriptors = protox::compile(&schemas, ["schemas"])?;
    // Ordered maps keep encodings, and so the simulator's runs, repeatable.
    tonic_prost_build::configure().bytes(".").btree_map(".").compile_fds(descriptors)?;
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
