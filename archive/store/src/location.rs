//! The URL of a store.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use object_store::path::Path;
use raftline_proto::{Error, ErrorCode};

const MAX_URL_BYTES: usize = 512;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Location {
    Bucket { cloud: Cloud, bucket: String, prefix: String },
    Folder(PathBuf),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cloud {
    S3,
    Google,
    Azure,
}

const SCHEMES: [(&str, Cloud); 3] = [("s3", Cloud::S3), ("gs", Cloud::Google), ("az", Cloud::Azure)];

impl Location {
    pub(crate) fn prefix(&self) -> Path {
        match self {
            Location::Bucket { prefix, .. } => Path::from(prefix.as_str()),
            Location::Folder(_) => Path::default(),
        }
    }
}

impl FromStr for Location {
    type Err = Error;

    /// An error never repeats the URL, in which someone may have put a key.
    fn from_str(text: &str) -> Result<Location, Error> {
        let invalid =
            |why: &str| Err(Error::new(ErrorCode::InvalidRequest, format!("the object store's URL {why}")));
        let (scheme, rest) = text.trim().split_once("://").unwrap_or_default();
        let cloud =
            SCHEMES.iter().find(|(known, _)| scheme.eq_ignore_ascii_case(known)).map(|(_, cloud)| *cloud);
        let parts = Vec::from_iter(rest.split('/').filter(|part| !part.is_empty()));
        let is_plain = |part: &&str| {
            !matches!(*part, "." | "..")
                && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.=".contains(c))
        };
        match (cloud, &parts[..]) {
            _ if text.len() > MAX_URL_BYTES => invalid(&format!("has more than {MAX_URL_BYTES} bytes")),
            _ if text.trim().contains(char::is_control) => invalid("has a control character"),
            (None, _) if !scheme.eq_ignore_ascii_case("file") => invalid(
                "must be like s3://BUCKET/PREFIX, gs://BUCKET/PREFIX, az://CONTAINER/PREFIX or file:///FOLDER",
            ),
            (None, [_, ..]) if rest.starts_with('/') => {
                Ok(Location::Folder(format!("/{}", parts.join("/")).into()))
            }
            (None, _) => invalid("must have the whole path of a folder, like file:///var/backups/raftline"),
            (Some(_), []) => invalid("names no bucket"),
            (Some(_), _) if !parts.iter().all(is_plain) => invalid(
                "may have only letters, digits and - _ . = in its bucket and prefix; the endpoint and the credentials \
                 come from the environment",
            ),
            (Some(cloud), [bucket, prefix @ ..]) => {
                Ok(Location::Bucket { cloud, bucket: (*bucket).into(), prefix: prefix.join("/") })
            }
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Location::Folder(path) => write!(f, "file://{}", path.display()),
            Location::Bucket { cloud, bucket, prefix } => {
                let scheme =
                    SCHEMES.iter().find(|(_, known)| known == cloud).map_or("", |(scheme, _)| scheme);
                write!(f, "{scheme}://{bucket}{}{prefix}", if prefix.is_empty() { "" } else { "/" })
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_store_has_one_url_however_it_is_typed() {
        for (typed, url) in [
            (" S3://logs//eu/prod/ \r\n", "s3://logs/eu/prod"),
            ("gs://logs/", "gs://logs"),
            ("az://logs/a", "az://logs/a"),
            ("file:///var/my backups/", "file:///var/my backups"),
        ] {
            assert_eq!(typed.parse::<Location>().unwrap().to_string(), url);
        }
    }

    #[test]
    fn a_bad_url_is_refused_without_being_repeated() {
        for bad in [
            "",
            "logs",
            "https://logs/secret",
            "s3://",
            "s3://key:secret@logs/a",
            "s3://logs/../secret",
            "file://secret",
        ] {
            assert!(!bad.parse::<Location>().unwrap_err().message.contains("secret"), "{bad}");
        }
    }
}
