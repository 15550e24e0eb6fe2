//! The flags for a node's TLS, authentication and limits.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use raftline_metadata::access::{User, check_user_name};
use raftline_proto::units::{format_duration, format_size, parse_size};
use raftline_rpc::tls::read_password;
use raftline_server::{Config, KeyFiles, Limits, NameRules, NodeFiles, password};
use tokio::net::TcpListener;

use super::interval;
use super::oidc::OidcFlags;
use crate::failure::{Failure, Result};
use crate::flags::key_value;

const SECURITY: &str = "Security";
const ADMIN_PASSWORD: &str = "RAFTLINE_ADMIN_PASSWORD";

#[derive(Debug, clap::Args)]
#[command(next_help_heading = SECURITY)]
pub(super) struct SecurityFlags {
    /// This node's certificate, which turns TLS on. The three files are read again when they change
    #[arg(long, value_name = "FILE")]
    pub tls_cert: Option<PathBuf>,
    /// The certificate's key
    #[arg(long, value_name = "FILE")]
    pub tls_key: Option<PathBuf>,
    /// The authorities that sign the certificates of nodes and of users
    #[arg(long, value_name = "FILE")]
    pub tls_ca: Option<PathBuf>,
    /// Further authorities, such as a company's, whose certificates are only ever those of users
    #[arg(long, value_name = "FILE")]
    tls_user_ca: Option<PathBuf>,
    /// How a certificate's subject gives a user's name, as Kafka's ssl.principal.mapping.rules, like
    /// RULE:^CN=(.*?),.*$/$1/L,DEFAULT [default: the whole subject]
    #[arg(long, value_name = "RULES")]
    tls_user_rules: Option<NameRules>,
    /// Lists of revoked certificates, in PEM form. The file is read again when it changes
    #[arg(long, value_name = "FILE")]
    tls_crl: Option<PathBuf>,
    /// While a running cluster is being secured: also take connections without TLS, with no login and every right
    #[arg(long, value_name = "BOOL", action = clap::ArgAction::Set, default_value_t = false)]
    allow_plaintext: bool,
    #[command(flatten)]
    oidc: OidcFlags,
    /// Make clients log in, and hold them to the ACLs. All nodes need the same. A node that listens beyond loopback
    /// runs without logins only if this is false [default: on with --tls-cert]
    #[arg(long, value_name = "BOOL")]
    auth: Option<bool>,
    /// Let --auth false open a cluster that has had logins. Otherwise the node stops in such a cluster
    #[arg(long, value_name = "BOOL", action = clap::ArgAction::Set, default_value_t = true)]
    may_reopen: bool,
}

impl SecurityFlags {
    /// Refuses a port that other machines reach, if nobody would log in and nobody has asked for that.
    pub fn check_exposure(&self, socket: &TcpListener) -> Result {
        let address = socket.local_addr().ok().filter(|address| !address.ip().to_canonical().is_loopback());
        match address {
            Some(address) if self.auth.is_none() && self.tls_cert.is_none() => Err(Failure::new(format!(
                "there is no authentication on {address}: whoever reaches that port could read, change and delete everything"
            ))
            .help("pass --tls-cert, --tls-key and --tls-ca to make clients log in; docs/security.md shows how")
            .help("or pass --auth false, if you trust the whole network")),
            _ => Ok(()),
        }
    }

    pub fn config(&self, limits: &LimitFlags) -> Result<Config> {
        let node = match (self.tls_cert.clone(), self.tls_key.clone(), self.tls_ca.clone()) {
            (None, None, None)
                if self.tls_user_ca.is_some()
                    || self.tls_user_rules.is_some()
                    || self.tls_crl.is_some()
                    || self.allow_plaintext =>
            {
                return Err(Failure::new("--tls-user-ca, --tls-user-rules, --tls-crl and --allow-plaintext are for a node with TLS")
                    .help("pass --tls-cert, --tls-key and --tls-ca too"));
            }
            (None, None, None) => None,
            (Some(certificate), Some(key), Some(authorities)) => Some(NodeFiles {
                own: KeyFiles { certificate, key },
                authorities,
                user_authorities: self.tls_user_ca.clone(),
                revocation_lists: self.tls_crl.clone(),
                names: self.tls_user_rules.clone().unwrap_or_default(),
            }),
            _ => {
                return Err(Failure::new("--tls-cert, --tls-key and --tls-ca go together")
                    .help("`raftline cert node` makes all three files"));
            }
        };
        let authenticates = self.auth.unwrap_or(node.is_some());
        Ok(Config {
            node,
            authenticates,
            may_reopen: self.auth == Some(false) && self.may_reopen,
            allows_plaintext: self.allow_plaintext,
            oidc: self.oidc.config()?,
            listeners: BTreeMap::new(),
            limits: limits.limits(),
        })
    }
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = SECURITY)]
pub(super) struct ListenerFlags {
    /// Named listeners that have no TLS although the main port has. Their clients must still log in
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    plaintext: Vec<String>,
    /// A certificate that a named listener shows in place of the node's
    #[arg(long, value_name = "NAME=FILE", value_delimiter = ',', value_parser = key_value)]
    listener_cert: Vec<(String, String)>,
    /// The key of a listener's certificate
    #[arg(long, value_name = "NAME=FILE", value_delimiter = ',', value_parser = key_value)]
    listener_key: Vec<(String, String)>,
}

impl ListenerFlags {
    pub fn of(self, listeners: &BTreeMap<String, String>) -> Result<BTreeMap<String, Option<KeyFiles>>> {
        let mut keys = BTreeMap::from_iter(self.listener_key);
        let unpaired = |name: &str| {
            Failure::new(format!("listener {name} needs one --listener-cert and one --listener-key"))
        };
        let mut own: BTreeMap<_, _> = self.plaintext.into_iter().map(|name| (name, None)).collect();
        for (name, certificate) in self.listener_cert {
            let key = keys.remove(&name).ok_or_else(|| unpaired(&name))?.into();
            if own.insert(name.clone(), Some(KeyFiles { certificate: certificate.into(), key })).is_some() {
                return Err(Failure::new(format!(
                    "listener {name} is given both --plaintext and a certificate"
                )));
            }
        }
        match (keys.keys().next(), own.keys().find(|name| !listeners.contains_key(*name))) {
            (Some(name), _) => Err(unpaired(name)),
            (_, Some(name)) => Err(Failure::new(format!("there is no listener {name}"))
                .help(format!("pass --listener {name}=HOST:PORT too"))),
            _ => Ok(own),
        }
    }
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = SECURITY)]
pub(super) struct AdminFlags {
    /// The name of the first administrator
    #[arg(long, value_name = "NAME", default_value = "admin")]
    pub admin_user: String,
    /// A file with its password. It is used only while the cluster has no administrator
    /// [default: the variable RAFTLINE_ADMIN_PASSWORD]
    #[arg(long, value_name = "FILE")]
    pub admin_password_file: Option<PathBuf>,
}

impl AdminFlags {
    pub fn has_password(&self) -> bool {
        self.admin_password_file.is_some()
            || std::env::var_os(ADMIN_PASSWORD).is_some_and(|it| !it.is_empty())
    }

    pub fn first_admin(&self, gate: &Config) -> Result<Option<User>> {
        let password =
            match (&self.admin_password_file, std::env::var_os(ADMIN_PASSWORD).filter(|it| !it.is_empty())) {
                (Some(file), _) => read_password(file)?,
                (None, Some(text)) => {
                    text.into_string().map_err(|_| Failure::new(format!("{ADMIN_PASSWORD} is not UTF-8")))?
                }
                (None, None) => return Ok(None),
            };
        if !gate.authenticates && gate.node.is_none() {
            return Err(Failure::new(
                "an administrator's password is given, but nobody would be asked for it",
            )
            .help("pass --tls-cert, --tls-key and --tls-ca, which turn authentication on"));
        }
        check_user_name(&self.admin_user)?;
        Ok(Some(User {
            admin: true,
            verifiers: password::verifiers(&password)?,
            ..User::nobody(self.admin_user.as_str().into())
        }))
    }
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Limits")]
pub(super) struct LimitFlags {
    /// Refuse clients beyond this many connections, or fewer if the process may not open so many files
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..), default_value = Limits::default().connections.to_string())]
    max_connections: u32,
    /// Refuse clients beyond this many connections from one IP address
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..), default_value = Limits::default().connections_per_address.to_string())]
    max_connections_per_address: u32,
    /// Close a client's connection when it has had no request for this long
    #[arg(long, value_name = "TIME", value_parser = interval, default_value = format_duration(Limits::default().idle))]
    idle_timeout: Duration,
    /// The memory for clients' requests and responses, half for each. Beyond it they wait
    #[arg(long, value_name = "SIZE", value_parser = in_flight, default_value = format_size(Limits::default().in_flight_bytes as u64))]
    max_in_flight: usize,
}

impl LimitFlags {
    pub fn limits(&self) -> Limits {
        Limits {
            connections: self.max_connections as usize,
            connections_per_address: self.max_connections_per_address as usize,
            idle: self.idle_timeout,
            in_flight_bytes: self.max_in_flight,
        }
    }
}

fn in_flight(text: &str) -> std::result::Result<usize, String> {
    let bytes = Some(parse_size(text)?).filter(|bytes| (4 << 20..=1 << 40).contains(bytes));
    bytes.and_then(|bytes| bytes.try_into().ok()).ok_or_else(|| "it must be from 4MiB to 1TiB".into())
}
