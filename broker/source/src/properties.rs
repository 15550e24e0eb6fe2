//! A Kafka client's properties file on this broker, and the files that it names.
//!
//! A mirror's creator chooses the path and the address that the password is sent to. So only files inside one folder,
//! which the broker's operator has named, are ever read. No error quotes what they hold.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use java_properties::PropertiesIter;
use raftline_proto::Error;
use raftline_rpc::tls::Pem;

use crate::errors::invalid;

pub struct Properties {
    folder: PathBuf,
    /// As the user gave it.
    pub name: String,
    values: HashMap<String, String>,
}

impl Properties {
    pub fn read(folder: &Path, name: &str) -> Result<Properties, Error> {
        let folder =
            folder.canonicalize().map_err(|error| invalid(format!("cannot read {folder:?}: {error}")))?;
        let mut properties = Properties { folder, name: name.into(), values: HashMap::new() };
        let bytes = properties.file(name)?.bytes;
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8)
            .read_into(|key, value| _ = properties.values.insert(key, value))
            .map_err(|error| {
                invalid(format!(
                    "{name} is no properties file: see line {}",
                    error.line_number().unwrap_or(1)
                ))
            })?;
        Ok(properties)
    }

    /// Under the first of `names` that is there. As in Kafka, spaces around a value do not count.
    pub fn get(&self, names: &[&str]) -> Option<&str> {
        names.iter().find_map(|name| Some(self.values.get(*name)?.trim()))
    }

    /// The same, unless it is empty.
    pub fn given(&self, names: &[&str]) -> Option<&str> {
        self.get(names).filter(|value| !value.is_empty())
    }

    /// Whether a setting whose name starts with one of `prefixes` has a value.
    pub fn has_any_of(&self, prefixes: &[&str]) -> bool {
        let is_meant = |name: &String| prefixes.iter().any(|prefix| name.starts_with(prefix));
        self.values.iter().any(|(name, value)| is_meant(name) && !value.trim().is_empty())
    }

    pub fn has_any_ending(&self, suffix: &str) -> bool {
        self.values.keys().any(|name| name.ends_with(suffix))
    }

    pub fn wrong(&self, what: &str) -> Error {
        invalid(format!("{}: {what}", self.name))
    }

    /// A relative path counts from the folder.
    pub fn file(&self, name: &str) -> Result<Pem, Error> {
        let folder = &self.folder;
        // A file outside the folder gives the same error whether it exists or not.
        let path =
            folder.join(name).canonicalize().ok().filter(|path| path.starts_with(folder) && path.is_file());
        let path = path.ok_or_else(|| {
            invalid(format!("{name:?} is no file inside {folder:?}"))
                .with_help("put it in the folder that --mirror-config-dir names, on every broker")
        })?;
        Pem::read(&path).map_err(|error| invalid(error.message))
    }
}
