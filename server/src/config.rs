//! What a gate is set up with.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use raftline_metadata::access::Secret;
use raftline_proto::{Error, ErrorCode};

use crate::name_rules::NameRules;

/// How long a connection may take to log in, and how much is read from it until then.
pub(crate) const STRANGER_TIME: Duration = Duration::from_secs(10);
pub const STRANGER_BYTES: usize = 64 << 10;
pub(crate) const STRANGER_CALLS: usize = 16;

/// The default has no TLS and no authentication.
#[derive(Clone, Debug, Default)]
pub struct Config {
    /// With these, the main port and the connections to other nodes have TLS.
    pub node: Option<NodeFiles>,
    /// The named listeners that differ from the main port. `None` is plain text.
    pub listeners: BTreeMap<String, Option<KeyFiles>>,
    pub authenticates: bool,
    /// It may run without authentication in a cluster that has had it.
    pub may_reopen: bool,
    /// The cluster is being secured: a port with TLS also takes plain text, from anybody and with every right.
    pub allows_plaintext: bool,
    pub oidc: Option<Oidc>,
    pub limits: Limits,
}

/// Whose tokens are taken.
#[derive(Clone, Debug)]
pub struct Oidc {
    pub issuer: String,
    /// A token must be for one of them.
    pub audiences: Vec<String>,
    /// Of the issuer's certificate. Without them, the system's.
    pub authorities: Option<PathBuf>,
    pub user_claim: String,
    pub groups_claim: String,
    /// The id, and the secret if it has one, with which the console sends browsers to log in.
    pub console: Option<(String, Option<Secret>)>,
}

#[derive(Clone, Debug)]
pub struct KeyFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

#[derive(Clone, Debug)]
pub struct NodeFiles {
    pub own: KeyFiles,
    /// Whoever signs the certificates of nodes and of users.
    pub authorities: PathBuf,
    /// Whoever signs only those of users.
    pub user_authorities: Option<PathBuf>,
    pub revocation_lists: Option<PathBuf>,
    pub names: NameRules,
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub connections: usize,
    pub connections_per_address: usize,
    /// A connection that has had no request for this long is closed.
    pub idle: Duration,
    /// Half is for requests, and half for responses.
    pub in_flight_bytes: usize,
}

impl Default for Limits {
    fn default() -> Limits {
        Limits {
            connections: 50_000,
            connections_per_address: 15_000,
            // Kafka's `connections.max.idle.ms`, by which clients set their own.
            idle: Duration::from_secs(600),
            in_flight_bytes: 256 << 20,
        }
    }
}

impl Config {
    pub(crate) fn validate(&self) -> Result<(), Error> {
        if self.authenticates && self.node.is_none() {
            let message = "authentication needs TLS: nodes know each other by their certificates";
            return Err(Error::new(ErrorCode::InvalidRequest, message)
                .with_help("pass --tls-cert, --tls-key and --tls-ca; `raftline cert` makes them"));
        } else if self.oidc.is_some() && !self.authenticates {
            return Err(Error::new(
                ErrorCode::InvalidRequest,
                "--oidc-issuer is given, but nobody would be asked for a token",
            )
            .with_help("pass --tls-cert, --tls-key and --tls-ca, which turn authentication on"));
        }
        Ok(())
    }
}
