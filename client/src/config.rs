//! Where a client connects, and as whom.

use std::env::{self, VarError};
use std::fmt;
use std::path::{Path, PathBuf};

use raftline_rpc::provider::Provider;
use raftline_rpc::tls::{Pem, certified_key, client_config, read_password, read_secret};
use raftline_rpc::{Bearer, ClientCredentials, Dialer};
use tonic::codegen::http::HeaderValue;

use crate::{Error, ErrorKind, Result};

const DEFAULT_BOOTSTRAP: &str = "127.0.0.1:9092";

/// The address of a cluster, and the credentials for it.
///
/// A password, a token or a certificate turns TLS on, so that no secret is ever sent in plain text.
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
    pub(crate) client_id: Option<String>,
    pub(crate) token_file: Option<PathBuf>,
    pub(crate) oauth: OAuth,
}

/// OAuth's client credentials.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct OAuth {
    pub issuer: Option<String>,
    pub client_id: Option<String>,
    pub client_secret: Option<String>,
    /// It is from a profile.
    pub secret_is_saved: bool,
    pub scope: Option<String>,
    pub audience: Option<String>,
    pub ca: Option<PathBuf>,
}

impl ClientConfig {
    /// For `127.0.0.1:9092`, in plain text and with no credentials.
    pub fn new() -> Self {
        Self::default()
    }

    /// Applies those of these variables that are set: `RAFTLINE_BOOTSTRAP`, `RAFTLINE_USER`,
    /// `RAFTLINE_PASSWORD` or `RAFTLINE_PASSWORD_FILE`, `RAFTLINE_TLS`, `RAFTLINE_TLS_CA`,
    /// `RAFTLINE_TLS_CERT`, `RAFTLINE_TLS_KEY`, `RAFTLINE_RACK`, `RAFTLINE_CLIENT_ID`, `RAFTLINE_TOKEN_FILE`, and
    /// `RAFTLINE_OAUTH_CLIENT_ID` with `RAFTLINE_OAUTH_ISSUER`, `RAFTLINE_OAUTH_SECRET` or `RAFTLINE_OAUTH_SECRET_FILE`,
    /// `RAFTLINE_OAUTH_SCOPE`, `RAFTLINE_OAUTH_AUDIENCE` and `RAFTLINE_OAUTH_CA`.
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
            client_id: variable("CLIENT_ID")?.or(self.client_id),
            ..self
        };
        let config = variable("OAUTH_ISSUER")?.into_iter().fold(config, Self::oauth_issuer);
        let config = variable("OAUTH_CLIENT_ID")?.into_iter().fold(config, Self::oauth_client_id);
        let config = path("OAUTH_SECRET_FILE")?.into_iter().try_fold(config, Self::oauth_secret_file)?;
        let config = variable("OAUTH_SECRET")?.into_iter().fold(config, Self::oauth_secret);
        let config = variable("OAUTH_SCOPE")?.into_iter().fold(config, Self::oauth_scope);
        let config = variable("OAUTH_AUDIENCE")?.into_iter().fold(config, Self::oauth_audience);
        let config = path("OAUTH_CA")?.into_iter().fold(config, Self::oauth_ca);
        let config = path("TOKEN_FILE")?.into_iter().fold(config, Self::token_file);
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
        Self { rack: Some(rack.into().trim().to_owned()).filter(|rack| !rack.is_empty()), ..self }
    }

    /// What the client calls itself, as Kafka's `client.id`. A quota may name it.
    #[must_use]
    pub fn client_id(self, id: impl Into<String>) -> Self {
        Self { client_id: Some(id.into()).filter(|id| !id.is_empty()), ..self }
    }

    /// Logs in with the token in this file, in place of any other login. It is read again every second or so.
    #[must_use]
    pub fn token_file(self, path: impl Into<PathBuf>) -> Self {
        let oauth = OAuth { client_id: None, ..self.oauth };
        Self { token_file: Some(path.into()), user: None, password: None, oauth, ..self }
    }

    /// Logs in with tokens for this OAuth client, in place of any other login. It needs an issuer and a secret, and gets
    /// each token well before the last expires.
    #[must_use]
    pub fn oauth_client_id(self, id: impl Into<String>) -> Self {
        let oauth = OAuth { client_id: Some(id.into()), ..self.oauth };
        Self { oauth, user: None, password: None, token_file: None, ..self }
    }

    /// The URL of the OpenID Connect provider that gives the tokens. It is never sent the secret that a profile has for
    /// another.
    #[must_use]
    pub fn oauth_issuer(self, url: impl Into<String>) -> Self {
        let issuer = Some(url.into());
        let client_secret =
            self.oauth.client_secret.filter(|_| !self.oauth.secret_is_saved || self.oauth.issuer == issuer);
        Self { oauth: OAuth { issuer, client_secret, ..self.oauth }, ..self }
    }

    /// The OAuth client's secret.
    #[must_use]
    pub fn oauth_secret(self, secret: impl Into<String>) -> Self {
        Self {
            oauth: OAuth { client_secret: Some(secret.into()), secret_is_saved: false, ..self.oauth },
            ..self
        }
    }

    /// Reads the OAuth client's secret from a file of one line.
    pub fn oauth_secret_file(self, path: impl AsRef<Path>) -> Result<Self> {
        Ok(self.oauth_secret(read_secret(path.as_ref(), "secret").map_err(Error::from_wire)?))
    }

    /// The scopes to ask the provider for, with spaces between them.
    #[must_use]
    pub fn oauth_scope(self, scope: impl Into<String>) -> Self {
        Self { oauth: OAuth { scope: Some(scope.into()), ..self.oauth }, ..self }
    }

    /// The audience to ask the provider for, if it takes one.
    #[must_use]
    pub fn oauth_audience(self, audience: impl Into<String>) -> Self {
        Self { oauth: OAuth { audience: Some(audience.into()), ..self.oauth }, ..self }
    }

    /// Trusts only the authorities in this PEM file for the provider's certificate, and not the system's.
    #[must_use]
    pub fn oauth_ca(self, path: impl Into<PathBuf>) -> Self {
        Self { oauth: OAuth { ca: Some(path.into()), ..self.oauth }, ..self }
    }

    /// The user to log in as, in place of a token. It needs a password, and does not take over the one that a profile has for another.
    #[must_use]
    pub fn user(self, name: impl Into<String>) -> Self {
        let name = name.into();
        let password =
            self.password.filter(|_| !self.password_is_saved || self.user.is_none_or(|old| old == name));
        Self {
            user: Some(name),
            password,
            token_file: None,
            oauth: OAuth { client_id: None, ..self.oauth },
            ..self
        }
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

    fn bearer(&self) -> Result<Option<Bearer>> {
        let OAuth { issuer, client_id, client_secret, scope, audience, ca, .. } = self.oauth.clone();
        let Some(id) = client_id else {
            return self.token_file.clone().map(Bearer::in_file).transpose().map_err(Error::from_wire);
        };
        let (issuer, secret) = issuer.zip(client_secret).ok_or_else(|| {
            invalid(format!("OAuth client {id:?} needs an issuer and a secret"))
                .with_help("pass --oauth-issuer and --oauth-secret-file")
        })?;
        let authorities = ca.as_deref().map(Pem::read).transpose().map_err(Error::from_wire)?;
        let provider = Provider::new(&issuer, authorities.as_ref()).map_err(Error::from_wire)?;
        Ok(Some(Bearer::of_client(ClientCredentials { provider, id, secret, scope, audience })))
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
        let unfit = |_| invalid("a client id cannot have a control character");
        let (bearer, id) = (
            self.bearer()?,
            self.client_id.as_deref().map(HeaderValue::from_str).transpose().map_err(unfit)?,
        );
        let has_login = self.user.is_some() || bearer.is_some();
        let dialer =
            id.into_iter().fold(bearer.into_iter().fold(dialer, Dialer::with_token), Dialer::with_client_id);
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
        if !self.tls && self.tls_ca.is_none() && own.is_none() && !has_login {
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
