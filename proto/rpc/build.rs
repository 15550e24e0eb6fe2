//! Generates the services of the schemas that `raftline-proto` has compiled.

use std::error::Error;
use std::{env, fs};

use prost::Message;
use tonic_prost_build::FileDescriptorSet;

fn main() -> Result<(), Box<dyn Error>> {
    let path = env::var("DEP_RAFTLINE_SCHEMAS_DESCRIPTORS")?;
    println!("cargo::rerun-if-changed={path}");
    println!("cargo::rustc-env=DESCRIPTORS={path}");
    let descriptors = FileDescriptorSet::decode(&*fs::read(path)?)?;
    let public = descriptors.file.iter().filter(|file| file.package() == "raftline.v1");
    let services =
        public.flat_map(|file| &file.service).map(|service| format!("raftline.v1.{}", service.name()));
    println!("cargo::rustc-env=PUBLIC_SERVICES={}", services.collect::<Vec<_>>().join(","));
    tonic_prost_build::configure()
        .extern_path(".raftline.v1", "::raftline_proto::v1")
        .extern_path(".raftline.internal.v1", "::raftline_proto::internal")
        .compile_fds(descriptors)?;
    Ok(())
}
