//! Compiles every schema under `schemas/`, with no need for `protoc`.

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
    fs::write(Path::new(&env::var("OUT_DIR")?).join("descriptors.bin"), descriptors.encode_to_vec())?;
    let public = descriptors.file.iter().filter(|file| file.package() == "raftline.v1");
    let services =
        public.flat_map(|file| &file.service).map(|service| format!("raftline.v1.{}", service.name()));
    println!("cargo::rustc-env=PUBLIC_SERVICES={}", services.collect::<Vec<_>>().join(","));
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
