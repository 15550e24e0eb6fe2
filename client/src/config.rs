//! Where a client connects, and as whom.

use std::env::{self, VarError};
use std::fmt;
use std::path::{Path, PathBuf};

use raftline_rpc::Dialer;
use raftline_rpc::tls::{Pem, certified_key, client_config, read_password};

use crate::{Error, ErrorKind, Result};

const DEFAULT_BOOTSTRAP: &str = "127.0.0.1:9092";

/// The address of a cluster, and the credentials for it.
///
/// A password or a certificate turns TLS on, so that no password is ever sent in plain text.
#[derive(Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ClientConfig {
    pub(crate) bootstrap: Option<String>,
    pub(crate) user: Option<String>,
    pub(crate) password: Option<String>,
    /// It is from a profile.
    pub(crate) password_is_saved: bool,
    pub(crate) tls: bool,
    pub(crate) tls_ca: Option<PathBuf>,
    pub(crate) tls_cert: Option<PathBuf>,
    pub(crate) tls_key: Option<PathBuf>,
    pub(crate) rack: Option<String>,
}

impl ClientConfig {
    /// For `127.0.0.1:9092`, in plain text and with no credentials.
    pub fn new() -> Self {
        Self::default()
    }

    /// Applies those of these variables that are set: `RAFTLINE_BOOTSTRAP`, `RAFTLINE_USER`,
    /// `RAFTLINE_PASSWORD` or `RAFTLINE_PASSWORD_FILE`, `RAFTLINE_TLS`, `RAFTLINE_TLS_CA`,
    /// `RAFTLINE_TLS_CERT`, `RAFTLINE_TLS_KEY` and `RAFTLINE_RACK`.
    pub fn with_env(self) -> Result<Self> {
        let path = |name| Ok::<_, Error>(variable(name)?.map(PathBuf::from));
        let tls = match variable("TLS")?.as_deref() {
            None => self.tls,
            Some("true" | "1") => true,
            Some("false" | "0") => false,
            Some(other) => return Err(invalid(format!("RAFTLINE_TLS is true or false, not {other:?}"))),
        };
        let config = Self {
            bootstrap: variable("BOOTSTRAP")?.or(self.bootstrap),
            tls,
            tls_ca: path("TLS_CA")?.or(self.tls_ca),
            tls_cert: path("TLS_CERT")?.or(self.tls_cert),
            tls_key: path("TLS_KEY")?.or(self.tls_key),
            rack: variable("RACK")?.or(self.rack),
            ..self
        };
        let config = variable("USER")?.into_iter().fold(config, Self::user);
        match (variable("PASSWORD")?, path("PASSWORD_FILE")?) {
            (Some(_), Some(_)) => Err(invalid("RAFTLINE_PASSWORD and RAFTLINE_PASSWORD_FILE are both set")),
            (Some(password), None) => Ok(config.password(password)),
            (None, Some(file)) => config.password_file(file),
            (None, None) => Ok(config),
        }
    }

    /// 1 to 64 addresses, written `HOST:PORT,HOST:PORT`.
    #[must_use]
    pub fn bootstrap(self, addresses: impl Into<String>) -> Self {
        Self { bootstrap: Some(addresses.into()), ..self }
    }

    /// The client's rack or zone, as Kafka's `client.rack`. Its consumers read from an in-sync replica there.
    #[must_use]
    pub fn rack(self, rack: impl Into<String>) -> Self {
        Self { rack: Some(rack.into()).filter(|rack| !rack.is_empty()), ..self }
    }

    /// The user to log in as. It needs a password, and does not take over the one that a profile has for another.
    #[must_use]
    pub fn user(self, name: impl Into<String>) -> Self {
        let name = name.into();
        let password =
            self.password.filter(|_| !self.password_is_saved || self.user.is_none_or(|old| old == name));
        Self { user: Some(name), password, ..self }
    }

    /// The user's password.
    #[must_use]
    pub fn password(self, password: impl Into<String>) -> Self {
        Self { password: Some(password.into()), password_is_saved: false, ..self }
    }

    /// Reads the user's password from a file of one line.
    pub fn password_file(self, path: impl AsRef<Path>) -> Result<Self> {
        Ok(self.password(read_password(path.as_ref()).map_err(Error::from_wire)?))
    }

    /// Uses TLS, and trusts the system's authorities unless [`tls_ca`](Self::tls_ca) names others.
    #[must_use]
    pub fn tls(self) -> Self {
        Self { tls: true, ..self }
    }

    /// Uses TLS, and trusts only the authorities in this PEM file.
    #[must_use]
    pub fn tls_ca(self, path: impl Into<PathBuf>) -> Self {
        Self { tls_ca: Some(path.into()), ..self }
    }

    /// Shows the certificate in this PEM file. Without a password, its subject is the user.
    #[must_use]
    pub fn tls_cert(self, path: impl Into<PathBuf>) -> Self {
        Self { tls_cert: Some(path.into()), ..self }
    }

    /// The PEM file with the certificate's key.
    #[must_use]
    pub fn tls_key(self, path: impl Into<PathBuf>) -> Self {
        Self { tls_key: Some(path.into()), ..self }
    }

    pub(crate) fn addresses(&self) -> Vec<String> {
        let list = self.bootstrap.as_deref().unwrap_or(DEFAULT_BOOTSTRAP);
        list.split(',').map(|part| part.trim().to_owned()).collect()
    }

    /// Reads the files.
    pub(crate) fn dialer(&self) -> Result<Dialer> {
        let read = |path: &Path| Pem::read(path).map_err(Error::from_wire);
        let dialer = match (&self.user, &self.password) {
            (None, None) => Dialer::default(),
            (Some(user), _) if user.contains(':') => {
                return Err(invalid(format!(
                    "user {user:?} has a colon in its name, which only Kafka clients can send"
                )));
            }
            (Some(user), Some(password)) => Dialer::default().with_password(user, password),
            (Some(user), None) => {
                return Err(invalid(format!("no password is given for user {user:?}"))
                    .with_help("pass --password-file, or set RAFTLINE_PASSWORD"));
            }
            (None, Some(_)) => {
                return Err(invalid("a password is given, but no user")
                    .with_help("pass --user, or set RAFTLINE_USER"));
            }
        };
        let own = match (&self.tls_cert, &self.tls_key) {
            (None, None) => None,
            (Some(cert), Some(key)) => {
                Some(certified_key(&read(cert)?, &read(key)?).map_err(Error::from_wire)?)
            }
            _ => {
                return Err(invalid("a certificate and its key go together")
                    .with_help("pass --tls-cert and --tls-key"));
            }
        };
        if !self.tls && self.tls_ca.is_none() && own.is_none() && self.user.is_none() {
            return Ok(dialer);
        }
        let authorities = self.tls_ca.as_deref().map(read).transpose()?;
        Ok(dialer.with_tls(client_config(authorities.as_ref(), own).map_err(Error::from_wire)?))
    }
}

impl fmt::Debug for ClientConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("ClientConfig");
        fields.field("bootstrap", &self.bootstrap).field("user", &self.user).field("tls_ca", &self.tls_ca);
        fields.field("tls_cert", &self.tls_cert).finish_non_exhaustive()
    }
}

pub(crate) fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidInput, message)
}

/// An empty variable counts as not set.
pub(crate) fn variable(name: &str) -> Result<Option<String>> {
    match env::var(format!("RAFTLINE_{name}")) {
        Err(VarError::NotUnicode(_)) => Err(invalid(format!("RAFTLINE_{name} is not UTF-8"))),
        value => Ok(value.ok().filter(|value| !value.is_empty())),
    }
}
