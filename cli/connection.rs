//! The flags that say where a command connects, and as whom.

use std::path::PathBuf;
use std::sync::OnceLock;

use raftline_client::{Admin, Client, ClientConfig, ErrorKind, internal};
use raftline_rpc::Contacts;

use crate::failure::{Failure, Result};
use crate::flags::address;
use crate::prompt;

#[derive(Debug, clap::Args)]
pub struct ClientFlags {
    /// Brokers to reach the cluster through. `cluster`, `quorum`, `metadata`, `user` and `acl` also take
    /// controllers
    /// [default: the profile's, or 127.0.0.1:9092]
    #[arg(long, value_name = "HOST:PORT,...", env = "RAFTLINE_BOOTSTRAP", value_delimiter = ',', value_parser = address, display_order = 100)]
    bootstrap: Vec<String>,
    /// Use JSON, one value per line
    #[arg(long, display_order = 101)]
    pub json: bool,
    /// Saved addresses and credentials, which variables and flags override [default: the one named default]
    #[arg(long, value_name = "NAME", help_heading = CREDENTIALS)]
    profile: Option<String>,
    /// Log in as this user. It turns TLS on
    #[arg(long, value_name = "NAME", help_heading = CREDENTIALS)]
    user: Option<String>,
    /// A file with the user's password [default: RAFTLINE_PASSWORD, or ask]
    #[arg(long, value_name = "FILE", help_heading = CREDENTIALS)]
    password_file: Option<PathBuf>,
    /// Log in with the token in this file, which is read again as it changes
    #[arg(long, value_name = "FILE", help_heading = CREDENTIALS, conflicts_with_all = ["user", "oauth_client_id"])]
    token_file: Option<PathBuf>,
    /// Log in with tokens for this OAuth client
    #[arg(long, value_name = "ID", help_heading = CREDENTIALS, conflicts_with = "user")]
    oauth_client_id: Option<String>,
    /// A file with the OAuth client's secret [default: RAFTLINE_OAUTH_SECRET]
    #[arg(long, value_name = "FILE", help_heading = CREDENTIALS)]
    oauth_secret_file: Option<PathBuf>,
    /// The OpenID Connect provider that gives those tokens
    #[arg(long, value_name = "URL", help_heading = CREDENTIALS)]
    oauth_issuer: Option<String>,
    /// The scopes to ask it for
    #[arg(long, value_name = "SCOPE", help_heading = CREDENTIALS)]
    oauth_scope: Option<String>,
    /// Use TLS, and trust the system's authorities
    #[arg(long, help_heading = CREDENTIALS)]
    tls: bool,
    /// Use TLS, and trust only the authorities in this file
    #[arg(long, value_name = "FILE", help_heading = CREDENTIALS)]
    tls_ca: Option<PathBuf>,
    /// Log in with this certificate
    #[arg(long, value_name = "FILE", help_heading = CREDENTIALS)]
    tls_cert: Option<PathBuf>,
    /// The certificate's key
    #[arg(long, value_name = "FILE", help_heading = CREDENTIALS)]
    tls_key: Option<PathBuf>,
    /// So that a password is asked for once.
    #[arg(skip)]
    resolved: OnceLock<ClientConfig>,
}

const CREDENTIALS: &str = "Credentials";

impl ClientFlags {
    /// The variables and flags, on top of `--profile` or else of `fallback`.
    pub fn resolve(&self, fallback: fn() -> raftline_client::Result<ClientConfig>) -> Result<ClientConfig> {
        let mut config = match &self.profile {
            Some(name) => ClientConfig::from_profile(name)?.with_env()?,
            None => fallback()?,
        };
        if !self.bootstrap.is_empty() {
            config = config.bootstrap(self.bootstrap.join(","));
        }
        if self.tls {
            config = config.tls();
        }
        config = self.token_file.iter().fold(config, ClientConfig::token_file);
        config = self.oauth_client_id.iter().fold(config, ClientConfig::oauth_client_id);
        config = self.oauth_secret_file.iter().try_fold(config, ClientConfig::oauth_secret_file)?;
        config = self.oauth_issuer.iter().fold(config, ClientConfig::oauth_issuer);
        config = self.oauth_scope.iter().fold(config, ClientConfig::oauth_scope);
        config = self.user.iter().fold(config, ClientConfig::user);
        config = self.password_file.iter().try_fold(config, ClientConfig::password_file)?;
        config = self.tls_ca.iter().fold(config, ClientConfig::tls_ca);
        config = self.tls_cert.iter().fold(config, ClientConfig::tls_cert);
        config = self.tls_key.iter().fold(config, ClientConfig::tls_key);
        let lacking = internal::lacks_password(&config).filter(|_| prompt::is_possible());
        let typed = lacking.map(|user| prompt::password(&format!("password for {user}"))).transpose()?;
        Ok(typed.into_iter().fold(config, ClientConfig::password))
    }

    fn config(&self) -> Result<&ClientConfig> {
        if let Some(config) = self.resolved.get() {
            return Ok(config);
        }
        let config = self.resolve(ClientConfig::from_env)?;
        Ok(self.resolved.get_or_init(|| config))
    }

    pub async fn connect(&self) -> Result<Client> {
        self.connect_from(None).await
    }

    pub async fn connect_from(&self, rack: Option<&str>) -> Result<Client> {
        let config = rack.into_iter().fold(self.config()?.clone(), ClientConfig::rack);
        Client::connect_with(&config).await.map_err(|error| match (error.kind(), error.help()) {
            (ErrorKind::Unauthenticated, _) | (_, Some(_)) => error.into(),
            _ => Failure::from(error)
                .help("start a cluster with `raftline dev`, or pass --bootstrap HOST:PORT"),
        })
    }

    pub async fn admin(&self) -> Result<Admin> {
        Ok(self.connect().await?.admin())
    }

    /// For the services that the client crate does not cover.
    pub fn contacts(&self) -> Result<Contacts> {
        Ok(internal::contacts(self.config()?)?)
    }

    /// One node that the cluster has named, with the same credentials.
    pub fn contact(&self, address: &str) -> Result<Contacts> {
        Ok(internal::contacts(&self.config()?.clone().bootstrap(address))?)
    }
}
