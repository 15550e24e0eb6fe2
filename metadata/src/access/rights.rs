//! What a caller may do.
//!
//! The methods that start with `require` tell the audit trail of a refusal. Those that return a `bool` are for leaving
//! things out of an answer, and tell nobody.

use std::fmt;
use std::sync::Arc;

use raftline_proto::{Error, ErrorCode, v1};

use super::{
    ANY, Access, AccessRecord, Acl, CLUSTER_NAME, Deed, DeedKind, Identity, Login, Operation, Outcome, Proof,
    ResourceKind, Rules, User, Witness, kind_name, operation_name,
};
use crate::name::AUDIT_TOPIC;

/// Starts the transactional ids that brokers use themselves.
pub const BROKER_ID_PREFIX: &str = "__broker-";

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

impl fmt::Display for Resource<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.parts() {
            (ResourceKind::Cluster, ..) => f.write_str("the cluster"),
            (kind, name, _) => write!(f, "{} {name:?}", kind_name(kind)),
        }
    }
}

/// What one caller may do at one offset of the metadata.
#[derive(Clone, Debug)]
pub struct Rights {
    standing: Standing,
    witness: Option<Arc<dyn Witness>>,
}

#[derive(Clone, Debug)]
enum Standing {
    /// A node, or anybody where there is no authentication.
    All,
    Administrator(Arc<Login>),
    ByRules(Ruled),
    Ended,
    Expired,
}

#[derive(Clone, Debug)]
struct Ruled {
    login: Arc<Login>,
    user: Option<Arc<User>>,
    access: Arc<Access>,
}

/// Tells the witness of a change when it is dropped, since a change may take effect after its caller has gone.
struct Underway<'a>(&'a Rights, Option<Deed>);

impl Drop for Underway<'_> {
    fn drop(&mut self) {
        self.1.take().into_iter().for_each(|deed| self.0.tell(deed));
    }
}

impl Rights {
    pub const ALL: Rights = Rights { standing: Standing::All, witness: None };
    /// Those of a login whose token has expired.
    pub const EXPIRED: Rights = Rights { standing: Standing::Expired, witness: None };

    pub fn new(access: &Arc<Access>, identity: &Identity) -> Rights {
        let standing = match identity {
            Identity::Stranger => Standing::Ended,
            Identity::Unchecked => Standing::All,
            Identity::User(login) => match (&login.proof, access.users.get(&login.name)) {
                (Proof::Password(used), user) if user.is_none_or(|it| !it.verifiers.contains(used)) => {
                    Standing::Ended
                }
                (Proof::Token { .. }, Some(user)) if !user.allows_tokens => Standing::Ended,
                (Proof::MappedCertificate, Some(user)) if !user.verifiers.is_empty() => Standing::Ended,
                (_, Some(user)) if user.admin => Standing::Administrator(login.clone()),
                (_, user) => Standing::ByRules(Ruled {
                    login: login.clone(),
                    user: user.cloned(),
                    access: access.clone(),
                }),
            },
        };
        Rights { standing, witness: None }
    }

    #[must_use]
    pub fn before(self, witness: Arc<dyn Witness>) -> Rights {
        Rights { witness: Some(witness), ..self }
    }

    /// For checks whose failure is no refusal.
    #[must_use]
    pub fn unwitnessed(&self) -> Rights {
        Rights { standing: self.standing.clone(), witness: None }
    }

    pub fn are_all(&self) -> bool {
        matches!(self.standing, Standing::All | Standing::Administrator(_))
    }

    /// Fails once the user has been deleted or has another password, or its token has expired.
    pub fn check_login(&self) -> Result<(), Error> {
        match self.standing {
            Standing::Ended => Err(Error::new(
                ErrorCode::Unauthenticated,
                "this login has ended: its user was deleted, has a new password, or does not take this kind of login",
            )),
            Standing::Expired => {
                Err(Error::new(ErrorCode::TokenExpired, "this login has ended: its token has expired"))
            }
            _ => Ok(()),
        }
    }

    pub fn allows(&self, operation: Operation, resource: Resource) -> bool {
        self.reservation(operation, resource).is_none()
            && match &self.standing {
                Standing::ByRules(ruled) => ruled.decisive(operation, resource).is_some_and(|acl| !acl.deny),
                _ => self.are_all(),
            }
    }

    pub fn require(&self, operation: Operation, resource: Resource) -> Result<(), Error> {
        if self.allows(operation, resource) {
            return Ok(());
        }
        self.check_login()?;
        let (verb, code) = (operation_name(operation), resource.parts().2);
        let error = match self.reservation(operation, resource) {
            Some(why) => Error::new(code, why),
            None => Error::new(code, format!("user {:?} lacks the right {verb} on {resource}", self.name()))
                .with_help("an administrator can grant it with `raftline acl allow`"),
        };
        Err(self.refuse(format!("{verb} {resource}"), error))
    }

    /// `to` is what no ACL allows.
    pub fn require_administrator(&self, to: &str) -> Result<(), Error> {
        if self.are_all() {
            return Ok(());
        }
        self.check_login()?;
        Err(self.refuse(
            to.into(),
            Error::new(ErrorCode::ClusterDenied, format!("only an administrator may {to}")),
        ))
    }

    /// Tells the audit trail that the caller is refused with this error.
    pub fn refuse(&self, action: String, error: Error) -> Error {
        self.tell(Deed { kind: DeedKind::Refusal, action, outcome: Outcome::Refused, cause: None });
        error
    }

    /// Makes a change that the caller has the right to, and tells the audit trail. `None` is a dry run.
    pub async fn change<T>(
        &self,
        action: impl Into<Option<String>>,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        self.witness_of(DeedKind::Change, action.into(), work).await
    }

    /// As [`change`](Self::change), for a commit from outside a group.
    pub async fn reset<T>(
        &self,
        action: impl FnOnce() -> Option<String>,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        self.witness_of(DeedKind::Reset, self.witness.as_ref().and_then(|_| action()), work).await
    }

    async fn witness_of<T>(
        &self,
        kind: DeedKind,
        action: Option<String>,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let mut underway = Underway(
            self,
            action.map(|action| Deed { kind, action, outcome: Outcome::Unknown, cause: None }),
        );
        let result = work.await;
        if let Some(deed) = &mut underway.1 {
            (deed.outcome, deed.cause) = match &result {
                Ok(_) => (Outcome::Done, None),
                Err(error) if error.is_retriable() => (Outcome::Unknown, Some(error.message.clone())),
                Err(error) => (Outcome::Failed, Some(error.message.clone())),
            };
        }
        result
    }

    fn tell(&self, deed: Deed) {
        if let Some(witness) = &self.witness {
            witness.saw(self.login().map(|login| (&login.name, login.host)), deed);
        }
    }

    fn login(&self) -> Option<&Login> {
        match &self.standing {
            Standing::Administrator(login) | Standing::ByRules(Ruled { login, .. }) => Some(login),
            Standing::All | Standing::Ended | Standing::Expired => None,
        }
    }

    fn name(&self) -> &str {
        self.login().map_or("", |login| &login.name)
    }

    /// Why no user may do this: fence the producers with which brokers write for others, or touch the audit trail.
    fn reservation(&self, operation: Operation, resource: Resource) -> Option<String> {
        use Operation::{Describe, DescribeConfigs, Read, Write};
        self.login()?;
        match resource {
            Resource::TransactionalId(name) if operation == Write && name.starts_with(BROKER_ID_PREFIX) => {
                Some(format!("transactional ids that start with {BROKER_ID_PREFIX} are the brokers' own"))
            }
            Resource::Topic(AUDIT_TOPIC) if !matches!(operation, Read | Describe | DescribeConfigs) => {
                Some("only the nodes change the audit trail".into())
            }
            _ => None,
        }
    }

    /// Whether it is allowed, and by which rule.
    pub(super) fn explain(&self, operation: Operation, resource: Resource) -> v1::CheckAccessResponse {
        let (reason, acl) = match (self.reservation(operation, resource), &self.standing) {
            (Some(why), _) => (why, None),
            (None, Standing::ByRules(ruled)) => match ruled.decisive(operation, resource) {
                Some(acl) => (format!("by the rule: {acl}"), Some(acl.to_wire())),
                None => ("no rule allows it".into(), None),
            },
            (None, _) => (format!("user {:?} is an administrator", self.name()), None),
        };
        v1::CheckAccessResponse { allowed: self.allows(operation, resource), reason, acl }
    }

    /// The right to create a topic may be on its name, or on the cluster.
    pub fn require_create(&self, topic: &str) -> Result<(), Error> {
        match self.allows(Operation::Create, Resource::Cluster) {
            true => Ok(()),
            false => self.require(Operation::Create, Resource::Topic(topic)),
        }
    }

    /// A producer id is for whoever may write to some topic.
    pub fn require_producer(&self) -> Result<(), Error> {
        if self.allows(Operation::IdempotentWrite, Resource::Cluster) {
            return Ok(());
        }
        self.require_some_topic(Operation::Write).map_err(|lack| match lack.code {
            ErrorCode::TopicDenied => Error { code: ErrorCode::ClusterDenied, ..lack }
                .with_help("an administrator can grant it with `raftline acl allow`"),
            _ => lack,
        })
    }

    pub fn require_some_topic(&self, operation: Operation) -> Result<(), Error> {
        let Standing::ByRules(ruled) = &self.standing else { return self.check_login() };
        let mut allowing = ruled.on_topics(operation).filter(|acl| !acl.deny);
        // A prefix stands for longer names too, which a rule for that very name does not deny.
        let example = |acl: &Acl| format!("{}{}", acl.name, if acl.prefixed { ANY } else { "" });
        if allowing.any(|acl| self.allows(operation, Resource::Topic(&example(acl)))) {
            return Ok(());
        }
        let verb = operation_name(operation);
        let message = format!("user {:?} lacks the right {verb} on any topic", self.name());
        Err(self.refuse(format!("{verb} any topic"), Error::new(ErrorCode::TopicDenied, message)))
    }

    pub fn sees_topic(&self, name: &str) -> bool {
        self.allows(Operation::Describe, Resource::Topic(name))
    }

    pub fn sees_group(&self, name: &str) -> bool {
        self.allows(Operation::Describe, Resource::Group(name))
    }

    pub fn sees_group_settings(&self, name: &str) -> bool {
        self.allows(Operation::DescribeConfigs, Resource::Group(name))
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
        match &self.standing {
            Standing::ByRules(ruled) if ruled.on_topics(Operation::Describe).any(|acl| acl.deny) => {
                let message =
                    format!("this may name any topic, and user {:?} may not describe them all", self.name());
                Err(self.refuse("describe every topic".into(), Error::new(ErrorCode::TopicDenied, message)))
            }
            _ => Ok(()),
        }
    }
}

impl Ruled {
    /// The names under which rules apply to it.
    fn principals(&self) -> impl Iterator<Item = &str> {
        let groups = self.login.groups.iter().chain(self.user.iter().flat_map(|user| &user.groups));
        [&*self.login.name, ANY].into_iter().chain(groups.map(|group| &**group))
    }

    fn applies(&self, acl: &Acl, kind: ResourceKind, operation: Operation) -> bool {
        acl.kind == kind
            && acl.decides(operation)
            && acl.host.is_none_or(|hosts| hosts.contains(self.login.host))
    }

    fn on_topics(&self, operation: Operation) -> impl Iterator<Item = &Acl> {
        let acls = self.principals().flat_map(|principal| self.access.acls_of(principal));
        acls.filter(move |acl| self.applies(acl, ResourceKind::Topic, operation))
    }

    /// A rule that denies it, or else one that allows it. Only a rule with its very name opens the audit trail.
    fn decisive<'a>(&'a self, operation: Operation, resource: Resource<'a>) -> Option<&'a Acl> {
        let ((kind, name, _), mut allowing) = (resource.parts(), None);
        let is_trail = matches!(resource, Resource::Topic(AUDIT_TOPIC));
        let rules = self.principals().filter_map(|principal| self.access.rules.get(principal));
        for acl in rules.flat_map(|rules| candidates(rules, name)) {
            if self.applies(acl, kind, operation) && acl.covers(name) {
                if acl.deny {
                    return Some(acl);
                } else if !is_trail || *acl.name == *name {
                    allowing = allowing.or(Some(acl));
                }
            }
        }
        allowing
    }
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
