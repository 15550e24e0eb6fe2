//! Users, ACLs and quotas, and the one authorizer that every protocol asks.
//!
//! The model is Kafka's. Nothing is allowed without a rule, a rule that denies beats any that allows,
//! and an administrator is asked no questions.

mod acl;
mod codec;
mod rights;
#[cfg(test)]
mod tests;
mod user;

use std::sync::Arc;

use bytes::Bytes;
use imbl::{OrdMap, OrdSet};
use raftline_proto::{Error, v1};

pub use self::acl::{Acl, CLUSTER_NAME, Filter, kind_name, operation_name, operations_on};
pub use self::user::ANY;
pub use raftline_proto::v1::{Mechanism, Operation, Quota, ResourceKind};
pub use rights::{BROKER_ID_PREFIX, Identity, Login, Resource, Rights};
pub use user::{MECHANISMS, Secret, User, Verifier, check_user_name, mechanism_name};

pub const MAX_USERS: usize = 100_000;
pub const MAX_ACLS: usize = 1_000_000;
/// Keeps the entry of one change near 1 MiB.
pub const MAX_ACLS_PER_CHANGE: usize = 10_000;

/// One user's rules, by the name or prefix that they are for.
type Rules = OrdMap<Arc<str>, OrdSet<Acl>>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Access {
    users: OrdMap<Arc<str>, Arc<User>>,
    /// `None` is the default.
    quotas: OrdMap<Option<Arc<str>>, Quota>,
    rules: OrdMap<Arc<str>, Rules>,
    acl_count: usize,
    decoy: Secret,
}

/// A record of the metadata log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AccessRecord {
    /// A user with no verifier who is no administrator is removed.
    UserSet(User),
    QuotaSet(Option<Arc<str>>, Quota),
    AclAdded(Acl),
    AclRemoved(Acl),
    /// Sets [`Access::decoy`].
    DecoySet(Secret),
}

impl Access {
    pub fn user(&self, name: &str) -> Option<&User> {
        self.users.get(name).map(Arc::as_ref)
    }

    /// In order of name.
    pub fn users(&self) -> impl ExactSizeIterator<Item = &User> {
        self.users.values().map(Arc::as_ref)
    }

    /// What was set for this user, or for the default.
    pub fn own_quota(&self, user: Option<&Arc<str>>) -> Quota {
        self.quotas.get(&user.cloned()).copied().unwrap_or_default()
    }

    /// What holds for this user.
    pub fn quota(&self, user: &Arc<str>) -> Quota {
        let (own, default) = (self.own_quota(Some(user)), self.own_quota(None));
        Quota { produce: own.produce.or(default.produce), fetch: own.fetch.or(default.fetch) }
    }

    /// The default comes first.
    pub fn quotas(&self) -> impl ExactSizeIterator<Item = (Option<&Arc<str>>, Quota)> {
        self.quotas.iter().map(|(user, quota)| (user.as_ref(), *quota))
    }

    pub fn acl_count(&self) -> usize {
        self.acl_count
    }

    /// In order of user, and then of the resource's name.
    pub fn acls(&self) -> impl Iterator<Item = &Acl> {
        self.rules.values().flat_map(Rules::values).flatten()
    }

    pub fn acls_of<'a>(&'a self, user: &str) -> impl Iterator<Item = &'a Acl> + use<'a> {
        self.rules.get(user).into_iter().flat_map(Rules::values).flatten()
    }

    pub fn select<'a>(&'a self, filter: &Filter) -> impl Iterator<Item = &'a Acl> {
        let of_one = filter.user().map(|user| self.acls_of(user));
        let of_all = of_one.is_none().then(|| self.acls());
        of_one.into_iter().flatten().chain(of_all.into_iter().flatten()).filter(|acl| filter.matches(acl))
    }

    pub fn has_acl(&self, acl: &Acl) -> bool {
        self.rules.get(&acl.user).and_then(|rules| rules.get(&acl.name)).is_some_and(|set| set.contains(acl))
    }

    /// The key from which the salts of unknown users are made up, so that every node gives the same
    /// and none can be told from a real one. Empty until the cluster first runs with authentication.
    pub fn decoy(&self) -> &Bytes {
        &self.decoy.0
    }

    /// Whoever has a password, is an administrator or has a quota.
    pub fn list_users(&self) -> v1::ListUsersResponse {
        let with_quota = self.quotas.keys().flatten();
        let names: std::collections::BTreeSet<_> = self.users.keys().chain(with_quota).collect();
        let users = names.into_iter().map(|name| v1::User {
            name: name.to_string(),
            admin: self.user(name).is_some_and(|user| user.admin),
            mechanisms: self
                .user(name)
                .iter()
                .flat_map(|it| &it.verifiers)
                .map(|it| it.mechanism.into())
                .collect(),
            quota: Some(self.own_quota(Some(name))),
        });
        v1::ListUsersResponse { users: users.collect(), default_quota: Some(self.own_quota(None)) }
    }

    pub fn list_acls(&self, request: v1::ListAclsRequest) -> Result<v1::ListAclsResponse, Error> {
        let filter = Filter::new(request.filter.unwrap_or_default())?;
        Ok(v1::ListAclsResponse { acls: self.select(&filter).map(Acl::to_wire).collect() })
    }

    pub(crate) fn apply(&mut self, record: &AccessRecord) {
        match record {
            AccessRecord::UserSet(user) if user.is_nobody() => drop(self.users.remove(&user.name)),
            AccessRecord::UserSet(user) => drop(self.users.insert(user.name.clone(), Arc::new(user.clone()))),
            AccessRecord::QuotaSet(user, quota) if *quota == Quota::default() => _ = self.quotas.remove(user),
            AccessRecord::QuotaSet(user, quota) => _ = self.quotas.insert(user.clone(), *quota),
            AccessRecord::AclAdded(acl) => {
                let set =
                    self.rules.entry(acl.user.clone()).or_default().entry(acl.name.clone()).or_default();
                self.acl_count += usize::from(set.insert(acl.clone()).is_none());
            }
            AccessRecord::AclRemoved(acl) => {
                let rules = self.rules.entry(acl.user.clone()).or_default();
                let set = rules.entry(acl.name.clone()).or_default();
                self.acl_count -= usize::from(set.remove(acl).is_some());
                if set.is_empty() {
                    rules.remove(&acl.name);
                }
                if rules.is_empty() {
                    self.rules.remove(&acl.user);
                }
            }
            AccessRecord::DecoySet(decoy) => self.decoy = decoy.clone(),
        }
    }

    /// The records that make this of `old`.
    pub(crate) fn changes_since<'a>(&'a self, old: &'a Access) -> impl Iterator<Item = AccessRecord> {
        let decoy = (self.decoy != old.decoy).then(|| AccessRecord::DecoySet(self.decoy.clone()));
        let gone = old.users().filter(|user| self.user(&user.name).is_none());
        let users = self.users().filter(|user| old.user(&user.name) != Some(user)).cloned();
        let lifted = old.quotas.keys().filter(|user| !self.quotas.contains_key(*user));
        let quotas = self.quotas.keys().filter(|user| old.quotas.get(*user) != self.quotas.get(*user));
        let quota = |user: &Option<_>| AccessRecord::QuotaSet(user.clone(), self.own_quota(user.as_ref()));
        decoy
            .into_iter()
            .chain(gone.map(|user| User::nobody(user.name.clone())).chain(users).map(AccessRecord::UserSet))
            .chain(lifted.chain(quotas).map(quota))
            .chain(old.acls().filter(|acl| !self.has_acl(acl)).cloned().map(AccessRecord::AclRemoved))
            .chain(self.acls().filter(|acl| !old.has_acl(acl)).cloned().map(AccessRecord::AclAdded))
    }

    /// The records that add the users, quotas and ACLs of `other`. The users and quotas that are here stay as they are.
    pub fn additions_from<'a>(&'a self, other: &'a Access) -> impl Iterator<Item = AccessRecord> {
        other.changes_since(self).filter(|record| match record {
            AccessRecord::UserSet(user) => self.user(&user.name).is_none(),
            AccessRecord::QuotaSet(user, _) => !self.quotas.contains_key(user),
            AccessRecord::AclAdded(_) => true,
            AccessRecord::AclRemoved(_) | AccessRecord::DecoySet(_) => false,
        })
    }

    /// A record in plain words, against the state before it. No verifier is ever part of them.
    pub(crate) fn describe(&self, record: &AccessRecord) -> String {
        match record {
            AccessRecord::UserSet(new) => {
                format!("user {:?}: {}", new.name, new.change_from(self.user(&new.name)))
            }
            AccessRecord::QuotaSet(user, Quota { produce, fetch }) => {
                let whose =
                    user.as_ref().map_or("default quota".into(), |user| format!("quota of user {user:?}"));
                let [produce, fetch] = [produce, fetch]
                    .map(|rate| rate.map_or("not set".into(), raftline_proto::units::format_rate));
                format!("{whose}: produce {produce}, fetch {fetch}")
            }
            AccessRecord::AclAdded(acl) => format!("ACL added: {acl}"),
            AccessRecord::AclRemoved(acl) => format!("ACL removed: {acl}"),
            AccessRecord::DecoySet(_) => "authentication is on".into(),
        }
    }
}
