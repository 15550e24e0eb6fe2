//! One rule, and filters that select rules.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use ipnet::{IpNet, Ipv4Net};
use raftline_proto::{Error, ErrorCode, v1};

use super::user::{ANY, GROUP_PREFIX};
use super::{Operation, ResourceKind, check_user_name};

/// What Kafka's tools call the cluster.
pub const CLUSTER_NAME: &str = "kafka-cluster";

const MAX_NAME_BYTES: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Acl {
    pub user: Arc<str>,
    pub kind: ResourceKind,
    pub name: Arc<str>,
    pub prefixed: bool,
    pub operation: Operation,
    /// `None` is any.
    pub host: Option<Hosts>,
    pub deny: bool,
}

/// One IP address, or a range of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Hosts(IpNet);

impl Hosts {
    /// Callers' addresses are compared as IPv4 where they can be, so a range that is written the other way must be too.
    fn parse(text: &str) -> Option<Hosts> {
        let range = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)).ok()?.trunc();
        Some(Hosts(match (range, range.addr().to_canonical()) {
            (IpNet::V6(range), IpAddr::V4(address)) => {
                Ipv4Net::new(address, range.prefix_len() - 96).ok()?.into()
            }
            _ => range,
        }))
    }

    pub(super) fn contains(self, address: IpAddr) -> bool {
        self.0.contains(&address)
    }

    pub(super) fn is_range(self) -> bool {
        self.0.prefix_len() < self.0.max_prefix_len()
    }
}

impl fmt::Display for Hosts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_range() { self.0.fmt(f) } else { self.0.addr().fmt(f) }
    }
}

pub fn kind_name(kind: ResourceKind) -> &'static str {
    match kind {
        ResourceKind::Topic => "topic",
        ResourceKind::Group => "group",
        ResourceKind::Cluster => "cluster",
        ResourceKind::TransactionalId => "transactional-id",
        ResourceKind::Unspecified => "unknown",
    }
}

/// The operations that can be asked of a kind of resource.
pub fn operations_on(kind: ResourceKind) -> &'static [Operation] {
    use Operation::*;
    match kind {
        ResourceKind::Topic => &[Read, Write, Create, Delete, Alter, Describe, DescribeConfigs, AlterConfigs],
        ResourceKind::Group => &[Read, Delete, Describe, DescribeConfigs, AlterConfigs],
        ResourceKind::Cluster => {
            &[Create, Alter, Describe, ClusterAction, DescribeConfigs, AlterConfigs, IdempotentWrite]
        }
        ResourceKind::TransactionalId => &[Write, Describe],
        ResourceKind::Unspecified => &[],
    }
}

/// As the command line writes it.
pub fn operation_name(operation: Operation) -> String {
    operation.as_str_name().trim_start_matches("OPERATION_").replace('_', "-").to_lowercase()
}

fn invalid(message: String) -> Error {
    Error::new(ErrorCode::InvalidRequest, message)
}

fn host(text: &str) -> Result<Option<Hosts>, Error> {
    let unfit =
        || invalid(format!("host {text:?} is neither an IP address nor {ANY}, nor a range like 10.1.0.0/16"));
    (!["", ANY].contains(&text)).then(|| Hosts::parse(text).ok_or_else(unfit)).transpose()
}

fn known<T: TryFrom<i32>>(what: &str, code: i32) -> Result<T, Error> {
    T::try_from(code).map_err(|_| invalid(format!("{what} {code} is not supported")))
}

impl Acl {
    pub fn from_wire(acl: &v1::Acl) -> Result<Acl, Error> {
        let (kind, operation) = (known("resource kind", acl.kind)?, known("operation", acl.operation)?);
        let name = match (kind, acl.name.as_str()) {
            _ if kind == ResourceKind::Unspecified || operation == Operation::Unspecified => {
                return Err(invalid("an ACL needs a kind of resource and an operation".into()));
            }
            (ResourceKind::Cluster, "" | CLUSTER_NAME) => CLUSTER_NAME,
            (ResourceKind::Cluster, other) => {
                return Err(invalid(format!(
                    "the cluster's name in an ACL is {CLUSTER_NAME:?}, not {other:?}"
                )));
            }
            (_, name) if (1..=MAX_NAME_BYTES).contains(&name.len()) => name,
            (_, name) => {
                return Err(invalid(format!(
                    "a name in an ACL has 1 to {MAX_NAME_BYTES} bytes, not {}",
                    name.len()
                )));
            }
        };
        if acl.user != ANY {
            check_user_name(&acl.user)?;
        }
        let (user, host) = (acl.user.as_str().into(), host(&acl.host)?);
        Ok(Acl { user, kind, name: name.into(), prefixed: acl.prefixed, operation, host, deny: acl.deny })
    }

    pub fn to_wire(&self) -> v1::Acl {
        v1::Acl {
            user: self.user.to_string(),
            host: self.host.map_or(ANY.into(), |host| host.to_string()),
            kind: self.kind.into(),
            name: self.name.to_string(),
            prefixed: self.prefixed,
            operation: self.operation.into(),
            deny: self.deny,
        }
    }

    pub(super) fn covers(&self, name: &str) -> bool {
        if self.prefixed { name.starts_with(&*self.name) } else { [name, ANY].contains(&&*self.name) }
    }

    /// Only a rule that allows implies anything.
    pub(super) fn decides(&self, operation: Operation) -> bool {
        use Operation::*;
        let implies = matches!(
            (self.operation, operation),
            (Read | Write | Delete | Alter, Describe) | (AlterConfigs, DescribeConfigs)
        );
        [operation, All].contains(&self.operation) || (implies && !self.deny)
    }
}

impl fmt::Display for Acl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Acl { user, name, .. } = self;
        let (verb, kind) = (if self.deny { "deny" } else { "allow" }, kind_name(self.kind));
        let who = match user.strip_prefix(GROUP_PREFIX) {
            Some(group) => format!("the users in group {group:?}"),
            None if **user == *ANY => "every user".into(),
            None => format!("user {user:?}"),
        };
        let from = self.host.map(|host| format!(" from {host}")).unwrap_or_default();
        write!(f, "{verb} {who}{from} {} on ", operation_name(self.operation))?;
        match self.kind {
            ResourceKind::Cluster => write!(f, "the cluster"),
            _ if self.prefixed => write!(f, "every {kind} that starts with {name:?}"),
            _ if **name == *ANY => write!(f, "every {kind}"),
            _ => write!(f, "{kind} {name:?}"),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Filter {
    wanted: v1::AclFilter,
    host: Option<Option<Hosts>>,
}

impl Filter {
    /// A kind or an operation that is unknown selects nothing.
    pub fn new(wanted: v1::AclFilter) -> Result<Filter, Error> {
        Ok(Filter { host: wanted.host.as_deref().map(host).transpose()?, wanted })
    }

    pub fn name(&self) -> Option<&str> {
        self.wanted.name.as_deref()
    }

    pub fn user(&self) -> Option<&str> {
        self.wanted.user.as_deref()
    }

    pub fn matches(&self, acl: &Acl) -> bool {
        let v1::AclFilter { name, kind, operation, prefixed, deny, covering, .. } = &self.wanted;
        self.user().is_none_or(|user| *user == *acl.user)
            && self.host.is_none_or(|host| host == acl.host)
            && [0, acl.kind.into()].contains(kind)
            && [0, acl.operation.into()].contains(operation)
            && prefixed.is_none_or(|prefixed| prefixed == acl.prefixed)
            && deny.is_none_or(|deny| deny == acl.deny)
            && name.as_ref().is_none_or(|name| if *covering { acl.covers(name) } else { **name == *acl.name })
    }
}
