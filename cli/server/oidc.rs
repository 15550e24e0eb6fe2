//! The flags with which a node takes an identity provider's tokens.

use std::path::PathBuf;

use raftline_rpc::tls::read_secret;
use raftline_server::Oidc;

use crate::failure::{Failure, Result};

#[derive(Debug, clap::Args)]
pub(super) struct OidcFlags {
    /// Take the tokens of this OpenID Connect provider. It needs https://, unless it is on loopback
    #[arg(long, value_name = "URL")]
    oidc_issuer: Option<String>,
    /// A token must be for one of these audiences
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    oidc_audience: Vec<String>,
    /// The claim that has the user's name
    #[arg(long, value_name = "CLAIM", default_value = "sub")]
    oidc_user_claim: String,
    /// The claim that has the user's groups. A dot leads into an object
    #[arg(long, value_name = "CLAIM", default_value = "groups")]
    oidc_groups_claim: String,
    /// The authorities of the provider's certificate [default: the system's]
    #[arg(long, value_name = "FILE")]
    oidc_ca: Option<PathBuf>,
    /// The console's client id at the provider. With it, the console sends browsers there to log in
    #[arg(long, value_name = "ID")]
    oidc_console_id: Option<String>,
    /// A file with that client's secret, if it has one
    #[arg(long, value_name = "FILE")]
    oidc_console_secret_file: Option<PathBuf>,
}

impl OidcFlags {
    pub fn config(&self) -> Result<Option<Oidc>> {
        let audiences = Vec::from_iter(
            self.oidc_audience.iter().map(|it| it.trim().to_owned()).filter(|it| !it.is_empty()),
        );
        let issuer = match (&self.oidc_issuer, audiences.is_empty()) {
            (None, true) if self.oidc_console_id.is_none() => return Ok(None),
            (Some(issuer), false) => issuer.clone(),
            _ => {
                return Err(Failure::new("tokens need both --oidc-issuer and --oidc-audience").help(
                    "without an audience, a token for any other service of that provider would log in here",
                ));
            }
        };
        let secret =
            self.oidc_console_secret_file.as_deref().map(|file| read_secret(file, "secret")).transpose()?;
        Ok(Some(Oidc {
            issuer,
            audiences,
            authorities: self.oidc_ca.clone(),
            user_claim: self.oidc_user_claim.clone(),
            groups_claim: self.oidc_groups_claim.clone(),
            console: self
                .oidc_console_id
                .clone()
                .map(|id| (id, secret.map(|secret| secret.as_bytes().into()))),
        }))
    }
}
