//! Who a caller is.

use std::net::IpAddr;
use std::sync::Arc;

use super::user::Verifier;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Identity {
    /// Whoever has yet to log in.
    Stranger,
    /// A node of the cluster, or anybody where there is no authentication.
    Unchecked,
    User(Arc<Login>),
}

#[derive(Debug, PartialEq, Eq)]
pub struct Login {
    pub name: Arc<str>,
    pub host: IpAddr,
    pub proof: Proof,
    /// Those that its token names, each as [`group`](super::group) gives it.
    pub groups: Vec<Arc<str>>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Proof {
    /// Its own, or that of the node which passes its call on.
    Certificate,
    /// A rule has made its name of a subject. That must not reach a user who has a password, such as `admin`.
    MappedCertificate,
    /// The login ends when the user no longer has this verifier.
    Password(Verifier),
    /// The login also ends when there is a user of its name who does not allow tokens.
    Token { expires_unix_ms: i64 },
}

impl Identity {
    pub fn login(&self) -> Option<&Arc<Login>> {
        match self {
            Identity::Stranger | Identity::Unchecked => None,
            Identity::User(login) => Some(login),
        }
    }

    pub fn user(&self) -> Option<&Arc<str>> {
        self.login().map(|login| &login.name)
    }

    pub fn expires_unix_ms(&self) -> Option<i64> {
        match self.login()?.proof {
            Proof::Token { expires_unix_ms } => Some(expires_unix_ms),
            Proof::Certificate | Proof::MappedCertificate | Proof::Password(_) => None,
        }
    }
}
