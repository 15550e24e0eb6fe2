//! A user, and what is kept of its password.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use raftline_proto::{Error, ErrorCode, ids};

use super::Mechanism;

/// Every user, host or resource.
pub const ANY: &str = "*";

/// Starts the name of a group of users, wherever a user's could stand.
pub const GROUP_PREFIX: &str = "Group:";

pub const MECHANISMS: [Mechanism; 2] = [Mechanism::ScramSha256, Mechanism::ScramSha512];

/// Room for the subject of a certificate.
const MAX_NAME_BYTES: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct User {
    pub name: Arc<str>,
    pub admin: bool,
    /// At most one for each mechanism, in their order.
    pub verifiers: Vec<Verifier>,
    /// Each as [`group`] gives it.
    pub groups: BTreeSet<Arc<str>>,
    pub allows_tokens: bool,
}

/// Enough to check a password, and not to log in with it (RFC 5802).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verifier {
    pub mechanism: Mechanism,
    pub iterations: u32,
    pub salt: Secret,
    pub stored_key: Secret,
    pub server_key: Secret,
}

/// Bytes that no log line can show.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Secret(pub Bytes);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(hidden)")
    }
}

impl From<&[u8]> for Secret {
    fn from(bytes: &[u8]) -> Secret {
        Secret(Bytes::copy_from_slice(bytes))
    }
}

pub fn mechanism_name(mechanism: Mechanism) -> &'static str {
    match mechanism {
        Mechanism::ScramSha256 => "SCRAM-SHA-256",
        Mechanism::ScramSha512 => "SCRAM-SHA-512",
        Mechanism::Unspecified => "unknown",
    }
}

pub fn check_user_name(name: &str) -> Result<(), Error> {
    if (1..=MAX_NAME_BYTES).contains(&name.len()) && name != ANY && !name.contains(char::is_control) {
        return Ok(());
    }
    Err(Error::new(ErrorCode::InvalidRequest, format!("{name:?} is not a name for a user")).with_help(
        format!("use 1 to {MAX_NAME_BYTES} bytes with no control character, and not just {ANY:?}"),
    ))
}

/// For a name that a token, a certificate or a new user brings: it must not get a group's rights.
pub fn check_login_name(name: &str) -> Result<(), Error> {
    if name.starts_with(GROUP_PREFIX) {
        let message = format!("{name:?} is not a name for a user: {GROUP_PREFIX} starts the names of groups");
        return Err(Error::new(ErrorCode::InvalidRequest, message));
    }
    check_user_name(name)
}

/// A group of users, as an ACL names it.
pub fn group(name: &str) -> Result<Arc<str>, Error> {
    let whole = format!("{GROUP_PREFIX}{name}");
    match check_user_name(name).and_then(|()| check_user_name(&whole)) {
        Ok(()) => Ok(whole.into()),
        Err(error) => Err(Error { message: format!("{name:?} is not a name for a group of users"), ..error }),
    }
}

impl User {
    pub fn nobody(name: Arc<str>) -> User {
        User { name, admin: false, verifiers: Vec::new(), groups: BTreeSet::new(), allows_tokens: false }
    }

    pub fn is_nobody(&self) -> bool {
        !self.admin && self.verifiers.is_empty() && self.groups.is_empty() && !self.allows_tokens
    }

    pub fn group_names(&self) -> Vec<String> {
        self.groups.iter().map(|group| group[GROUP_PREFIX.len()..].to_owned()).collect()
    }

    pub fn verifier(&self, mechanism: Mechanism) -> Option<&Verifier> {
        self.verifiers.iter().find(|verifier| verifier.mechanism == mechanism)
    }

    pub(super) fn change_from(&self, old: Option<&User>) -> String {
        if self.is_nobody() {
            return "deleted".into();
        }
        let mut parts = Vec::from_iter(old.is_none().then(|| "created".to_owned()));
        if self.admin != old.is_some_and(|old| old.admin) {
            parts.push(if self.admin { "administrator" } else { "no longer an administrator" }.into());
        }
        if self.allows_tokens != old.is_some_and(|old| old.allows_tokens) {
            parts.push(if self.allows_tokens { "allows tokens" } else { "no longer allows tokens" }.into());
        }
        let before = old.map(|old| old.groups.clone()).unwrap_or_default();
        parts.extend(self.groups.difference(&before).map(|group| format!("joined {group:?}")));
        parts.extend(before.difference(&self.groups).map(|group| format!("left {group:?}")));
        for mechanism in MECHANISMS {
            let new = self.verifier(mechanism);
            if new != old.and_then(|old| old.verifier(mechanism)) {
                let verb = if new.is_some() { "set" } else { "removed" };
                parts.push(format!("{} password {verb}", mechanism_name(mechanism)));
            }
        }
        ids::list(parts)
    }
}
