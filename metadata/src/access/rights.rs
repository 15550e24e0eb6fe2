//! Who a caller is, and what it may do.

use std::net::IpAddr;
use std::sync::Arc;

use raftline_proto::{Error, ErrorCode};

use super::{
    ANY, Access, AccessRecord, Acl, CLUSTER_NAME, Operation, ResourceKind, Rules, Verifier, kind_name,
    operation_name,
};

/// Starts the transactional ids that brokers use themselves.
pub const BROKER_ID_PREFIX: &str = "__broker-";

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
    /// What its password was checked against. The login ends when the user no longer has it.
    pub verifier: Option<Verifier>,
}

impl Identity {
    pub fn user(&self) -> Option<&Arc<str>> {
        match self {
            Identity::Stranger | Identity::Unchecked => None,
            Identity::User(login) => Some(&login.name),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Resource<'a> {
    Topic(&'a str),
    Group(&'a str),
    Cluster,
    TransactionalId(&'a str),
}

impl<'a> Resource<'a> {
    pub fn kind(self) -> ResourceKind {
        self.parts().0
    }

    fn parts(self) -> (ResourceKind, &'a str, ErrorCode) {
        match self {
            Resource::Topic(name) => (ResourceKind::Topic, name, ErrorCode::TopicDenied),
            Resource::Group(name) => (ResourceKind::Group, name, ErrorCode::GroupDenied),
            Resource::Cluster => (ResourceKind::Cluster, CLUSTER_NAME, ErrorCode::ClusterDenied),
            Resource::TransactionalId(name) => {
                (ResourceKind::TransactionalId, name, ErrorCode::TransactionalIdDenied)
            }
        }
    }
}

/// What one caller may do at one offset of the metadata.
#[derive(Clone, Debug)]
pub struct Rights(Standing);

#[derive(Clone, Debug)]
enum Standing {
    /// A node, or anybody where there is no authentication.
    All,
    Administrator,
    ByRules(Arc<Login>, Arc<Access>),
    Ended,
}

impl Rights {
    pub const ALL: Rights = Rights(Standing::All);

    pub fn new(access: &Arc<Access>, identity: &Identity) -> Rights {
        let login = match identity {
            Identity::Stranger => return Rights(Standing::Ended),
            Identity::Unchecked => return Rights::ALL,
            Identity::User(login) => login,
        };
        let user = access.user(&login.name);
        Rights(match &login.verifier {
            Some(used) if user.is_none_or(|user| !user.verifiers.contains(used)) => Standing::Ended,
            _ if user.is_some_and(|user| user.admin) => Standing::Administrator,
            _ => Standing::ByRules(login.clone(), access.clone()),
        })
    }

    pub fn are_all(&self) -> bool {
        matches!(self.0, Standing::All | Standing::Administrator)
    }

    /// Fails once the user has been deleted, or has another password.
    pub fn check_login(&self) -> Result<(), Error> {
        match self.0 {
            Standing::Ended => Err(Error::new(
                ErrorCode::Unauthenticated,
                "this login has ended: its user was deleted, or has a new password",
            )),
            _ => Ok(()),
        }
    }

    pub fn allows(&self, operation: Operation, resource: Resource) -> bool {
        let (kind, name, _) = resource.parts();
        !self.is_kept_from(operation, resource)
            && self.by_rules(|login, access| {
                let rules = [&*login.name, ANY].into_iter().filter_map(|user| access.rules.get(user));
                let mut allowed = false;
                for acl in rules.flat_map(|rules| candidates(rules, name)) {
                    if applies(acl, login, kind, operation) && acl.covers(name) {
                        if acl.deny {
                            return false;
                        }
                        allowed = true;
                    }
                }
                allowed
            })
    }

    pub fn require(&self, operation: Operation, resource: Resource) -> Result<(), Error> {
        let (kind, name, code) = resource.parts();
        match &self.0 {
            _ if self.is_kept_from(operation, resource) => Err(Error::new(
                code,
                format!("transactional ids that start with {BROKER_ID_PREFIX} are the brokers' own"),
            )),
            Standing::ByRules(login, _) if !self.allows(operation, resource) => {
                let (user, operation) = (&login.name, operation_name(operation));
                let what = match resource {
                    Resource::Cluster => "the cluster".into(),
                    _ => format!("{} {name:?}", kind_name(kind)),
                };
                Err(Error::new(code, format!("user {user:?} lacks the right {operation} on {what}"))
                    .with_help("an administrator can grant it with `raftline acl allow`"))
            }
            _ => self.check_login(),
        }
    }

    /// No right of a user lets it fence the producers with which brokers write for others.
    fn is_kept_from(&self, operation: Operation, resource: Resource) -> bool {
        matches!(self.0, Standing::Administrator | Standing::ByRules(..))
            && operation == Operation::Write
            && matches!(resource, Resource::TransactionalId(name) if name.starts_with(BROKER_ID_PREFIX))
    }

    /// The right to create a topic may be on its name, or on the cluster.
    pub fn require_create(&self, topic: &str) -> Result<(), Error> {
        let on_cluster = self.require(Operation::Create, Resource::Cluster);
        on_cluster.or_else(|_| self.require(Operation::Create, Resource::Topic(topic)))
    }

    /// A producer id is for whoever may write to some topic.
    pub fn require_producer(&self) -> Result<(), Error> {
        self.require_some_topic(Operation::Write).or_else(|lack| {
            let on_cluster = self.require(Operation::IdempotentWrite, Resource::Cluster);
            on_cluster.map_err(|error| Error { message: lack.message, ..error })
        })
    }

    pub fn require_some_topic(&self, operation: Operation) -> Result<(), Error> {
        let Standing::ByRules(login, access) = &self.0 else { return self.check_login() };
        let acls = [&*login.name, ANY].into_iter().flat_map(|user| access.acls_of(user));
        let mut allowing =
            acls.filter(|acl| !acl.deny && applies(acl, login, ResourceKind::Topic, operation));
        // A prefix stands for longer names too, which a rule for that very name does not deny.
        let example = |acl: &Acl| format!("{}{}", acl.name, if acl.prefixed { ANY } else { "" });
        if allowing.any(|acl| self.allows(operation, Resource::Topic(&example(acl)))) {
            return Ok(());
        }
        let message =
            format!("user {:?} lacks the right {} on any topic", login.name, operation_name(operation));
        Err(Error::new(ErrorCode::TopicDenied, message))
    }

    pub fn sees_topic(&self, name: &str) -> bool {
        self.allows(Operation::Describe, Resource::Topic(name))
    }

    pub fn sees_group(&self, name: &str) -> bool {
        self.allows(Operation::Describe, Resource::Group(name))
    }

    /// Whether the history may show this change. An ACL names a topic, a group or a transactional id.
    pub fn sees_change(&self, record: &AccessRecord) -> bool {
        let (AccessRecord::AclAdded(acl) | AccessRecord::AclRemoved(acl)) = record else { return true };
        let resource = match acl.kind {
            _ if !acl.prefixed && *acl.name == *ANY => return true,
            ResourceKind::Topic => Resource::Topic(&acl.name),
            ResourceKind::Group => Resource::Group(&acl.name),
            ResourceKind::TransactionalId => Resource::TransactionalId(&acl.name),
            _ => Resource::Cluster,
        };
        self.allows(Operation::Describe, resource)
    }

    /// A topic's history tells its settings too.
    pub fn require_history(&self, topic: &str) -> Result<(), Error> {
        self.require(Operation::Describe, Resource::Topic(topic))?;
        self.require(Operation::DescribeConfigs, Resource::Topic(topic))
    }

    pub fn sees_history(&self, topic: &str) -> bool {
        self.sees_topic(topic) && self.allows(Operation::DescribeConfigs, Resource::Topic(topic))
    }

    /// For texts in which any topic may be named.
    pub fn require_every_topic(&self) -> Result<(), Error> {
        self.require(Operation::Describe, Resource::Topic(ANY))?;
        let Standing::ByRules(login, access) = &self.0 else { return Ok(()) };
        let acls = [&*login.name, ANY].into_iter().flat_map(|user| access.acls_of(user));
        match acls
            .filter(|acl| acl.deny)
            .any(|acl| applies(acl, login, ResourceKind::Topic, Operation::Describe))
        {
            true => Err(Error::new(
                ErrorCode::TopicDenied,
                format!("this may name any topic, and user {:?} may not describe them all", login.name),
            )),
            false => Ok(()),
        }
    }

    fn by_rules(&self, judge: impl FnOnce(&Login, &Access) -> bool) -> bool {
        match &self.0 {
            Standing::All | Standing::Administrator => true,
            Standing::ByRules(login, access) => judge(login, access),
            Standing::Ended => false,
        }
    }
}

fn applies(acl: &Acl, login: &Login, kind: ResourceKind, operation: Operation) -> bool {
    acl.kind == kind && acl.decides(operation) && acl.host.is_none_or(|host| host == login.host)
}

/// The rules for `name`, for each start of it, and for any name. Each step down the sorted names skips
/// all that cannot be a start of it, so the cost does not grow with the number of rules.
fn candidates<'a>(rules: &'a Rules, name: &'a str) -> impl Iterator<Item = &'a Acl> {
    let mut rest = name;
    let starts = std::iter::from_fn(move || {
        loop {
            let (key, acls) = rules.get_prev(rest).filter(|_| !rest.is_empty())?;
            let common = key.bytes().zip(rest.bytes()).take_while(|(a, b)| a == b).count();
            let is_start = common == key.len();
            rest = &rest[..rest.floor_char_boundary(common - usize::from(is_start))];
            if is_start {
                return Some(acls);
            }
        }
    });
    starts.chain(rules.get(ANY)).flatten()
}
