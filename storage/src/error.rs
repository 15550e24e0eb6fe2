//! What can go wrong with stored data. Every error names the file or directory.

use std::io;
use std::path::{Path, PathBuf};

use raftline_proto::{ClusterId, ErrorCode};

use crate::Role;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} {path:?}: {cause}")]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("{path:?} is damaged: {what}")]
    Damaged { path: PathBuf, what: String },
    #[error(
        "{path:?} has format version {found}, and this raftline reads up to {supported}; run a newer one"
    )]
    NewerFormat { path: PathBuf, found: u32, supported: u32 },
    #[error("data directory {path:?} is in use by another process")]
    Locked { path: PathBuf },
    #[error("data directory {path:?} belongs to {found_role} {found_id}, not to {role} {id}")]
    OtherNode { path: PathBuf, found_role: Role, found_id: u32, role: Role, id: u32 },
    #[error("data directory {path:?} belongs to cluster {found}, not to cluster {expected}")]
    OtherCluster { path: PathBuf, found: ClusterId, expected: ClusterId },
    #[error("{path:?} holds {entry:?} and is not a raftline data directory; choose an empty or a new one")]
    Foreign { path: PathBuf, entry: String },
    #[error("cannot change {path:?}: {why}")]
    Refused { path: PathBuf, why: String },
}

impl Error {
    pub(crate) fn damaged(path: &Path, what: impl Into<String>) -> Error {
        Error::Damaged { path: path.into(), what: what.into() }
    }

    /// The reason for refusing all later work. A refusal may be reported first, so it carries the cause.
    pub(crate) fn as_earlier_failure(&self) -> String {
        format!("an earlier change failed: {self}")
    }

    pub fn check_version(path: &Path, found: u32, supported: u32) -> Result<(), Error> {
        if found > supported {
            Err(Error::NewerFormat { path: path.into(), found, supported })
        } else {
            Ok(())
        }
    }
}

impl From<Error> for raftline_proto::Error {
    fn from(error: Error) -> Self {
        let code =
            if matches!(error, Error::Io { .. }) { ErrorCode::Unavailable } else { ErrorCode::Unspecified };
        Self::new(code, error.to_string())
    }
}

pub(crate) trait Context<T> {
    /// Says what was being done, and to which path.
    fn context(self, action: &'static str, path: &Path) -> Result<T, Error>;

    /// Like `context`, but a missing file is `None`.
    fn optional(self, action: &'static str, path: &Path) -> Result<Option<T>, Error>;
}

impl<T> Context<T> for io::Result<T> {
    fn context(self, action: &'static str, path: &Path) -> Result<T, Error> {
        self.map_err(|cause| Error::Io { action, path: path.into(), cause })
    }

    fn optional(self, action: &'static str, path: &Path) -> Result<Option<T>, Error> {
        match self {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
            other => other.map(Some).context(action, path),
        }
    }
}
