//! Users, ACLs and quotas, and the one authorizer that every protocol asks.
//!
//! The model is Kafka's. Nothing is allowed without a rule, a rule that denies beats any that allows,
//! and an administrator is asked no questions.

mod acl;
mod codec;
mod login;
mod quota;
mod rights;
#[cfg(test)]
mod tests;
mod user;
mod witness;

use std::net::Ipv6Addr;
use std::sync::Arc;

use bytes::Bytes;
use imbl::{OrdMap, OrdSet};
use raftline_proto::{Error, ErrorCode, v1};

pub use self::acl::{Acl, CLUSTER_NAME, Filter, Hosts, kind_name, operation_name, operations_on};
pub use self::login::{Identity, Login, Proof};
pub use self::quota::{MAX_CLIENT_ID_BYTES, Rate, Tenant, describe_quota};
pub use self::user::{ANY, GROUP_PREFIX, check_login_name, group};
pub use self::witness::{Deed, DeedKind, Outcome, Witness};
pub use raftline_proto::v1::{Mechanism, Operation, Quota, ResourceKind};
pub use rights::{BROKER_ID_PREFIX, Resource, Rights};
pub use user::{MECHANISMS, Secret, User, Verifier, check_user_name, mechanism_name};

pub const MAX_USERS: usize = 100_000;
/// Of one user here, and again in one token.
pub const MAX_GROUPS: usize = 1000;
pub const MAX_ACLS: usize = 1_000_000;
/// Keeps the entry of one change near 1 MiB.
pub const MAX_ACLS_PER_CHANGE: usize = 10_000;

/// One user's rules, by the name or prefix that they are for.
type Rules = OrdMap<Arc<str>, OrdSet<Acl>>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Access {
    users: OrdMap<Arc<str>, Arc<User>>,
    quotas: OrdMap<Tenant, Quota>,
    rules: OrdMap<Arc<str>, Rules>,
    acl_count: usize,
    decoy: Secret,
}

/// A record of the metadata log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AccessRecord {
    /// A user who [is nobody](User::is_nobody) is removed.
    UserSet(User),
    QuotaSet(Tenant, Quota),
    AclAdded(Acl),
    AclRemoved(Acl),
    /// Sets [`Access::decoy`].
    DecoySet(Secret),
}

impl AccessRecord {
    /// Whether it needs [`Feature::Tenants`](crate::Feature::Tenants). An ACL for a group is stored like a user's, so it
    /// is refused where it is made.
    pub fn is_for_tenants(&self) -> bool {
        match self {
            AccessRecord::UserSet(user) => user.allows_tokens || !user.groups.is_empty(),
            AccessRecord::QuotaSet(tenant, quota) => tenant.as_user().is_none() || quota.changes.is_some(),
            AccessRecord::AclAdded(acl) | AccessRecord::AclRemoved(acl) => {
                acl.host.is_some_and(Hosts::is_range)
            }
            AccessRecord::DecoySet(_) => false,
        }
    }
}

impl Access {
    pub fn user(&self, name: &str) -> Option<&User> {
        self.users.get(name).map(Arc::as_ref)
    }

    /// In order of name.
    pub fn users(&self) -> impl ExactSizeIterator<Item = &User> {
        self.users.values().map(Arc::as_ref)
    }

    /// What was set for this very tenant.
    pub fn own_quota(&self, tenant: &Tenant) -> Quota {
        self.quotas.get(tenant).copied().unwrap_or_default()
    }

    /// The rate that holds for a caller, and the part of the caller that shares it.
    pub fn quota(&self, caller: &Tenant, rate: Rate) -> Option<(u64, Tenant)> {
        caller.candidates().find_map(|(named, sharers)| Some((rate.of(self.own_quota(&named))?, sharers)))
    }

    pub fn quotas(&self) -> impl ExactSizeIterator<Item = (&Tenant, Quota)> {
        self.quotas.iter().map(|(tenant, quota)| (tenant, *quota))
    }

    pub fn has_quotas(&self) -> bool {
        !self.quotas.is_empty()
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

    /// The users, and whoever else has a quota of its own.
    pub fn list_users(&self) -> v1::ListUsersResponse {
        let with_quota = self.quotas.keys().filter_map(Tenant::as_user).filter(|name| *name != ANY);
        let names =
            std::collections::BTreeSet::from_iter(self.users.keys().map(|name| &**name).chain(with_quota));
        let users = names.into_iter().map(|name| {
            let user = self.user(name).cloned().unwrap_or_else(|| User::nobody(name.into()));
            v1::User {
                name: name.into(),
                admin: user.admin,
                mechanisms: user.verifiers.iter().map(|it| it.mechanism.into()).collect(),
                quota: Some(self.own_quota(&Tenant::user(Some(name)))),
                groups: user.group_names(),
                allows_tokens: user.allows_tokens,
            }
        });
        v1::ListUsersResponse {
            users: users.collect(),
            default_quota: Some(self.own_quota(&Tenant::user(None))),
        }
    }

    pub fn list_quotas(&self) -> v1::ListQuotasResponse {
        let listed = |(tenant, quota): (&Tenant, _)| v1::TenantQuota {
            tenant: Some(tenant.to_wire()),
            quota: Some(quota),
        };
        v1::ListQuotasResponse { quotas: self.quotas().map(listed).collect() }
    }

    pub fn check(
        self: &Arc<Self>,
        request: v1::CheckAccessRequest,
    ) -> Result<v1::CheckAccessResponse, Error> {
        let invalid = |message: String| Error::new(ErrorCode::InvalidRequest, message);
        let (operation, name) = (request.operation(), request.name.as_str());
        let resource = match request.kind() {
            ResourceKind::Topic => Resource::Topic(name),
            ResourceKind::Group => Resource::Group(name),
            ResourceKind::TransactionalId => Resource::TransactionalId(name),
            ResourceKind::Cluster => Resource::Cluster,
            ResourceKind::Unspecified => return Err(invalid("the request names no kind of resource".into())),
        };
        if !operations_on(resource.kind()).contains(&operation) {
            return Err(invalid(format!(
                "a {} has no operation {}",
                kind_name(resource.kind()),
                operation_name(operation)
            )));
        } else if request.groups.len() > MAX_GROUPS {
            return Err(invalid(format!("a token names at most {MAX_GROUPS} groups")));
        }
        check_user_name(&request.user)?;
        // No connection comes from a multicast address, so no rule is written for one.
        let host = match request.host.as_str() {
            "" => Ipv6Addr::from_bits(u128::MAX).into(),
            text => text
                .parse::<std::net::IpAddr>()
                .map_err(|_| invalid(format!("{text:?} is not an IP address")))?,
        };
        let groups = request.groups.iter().map(|name| group(name)).collect::<Result<_, _>>()?;
        let login = Login {
            name: request.user.as_str().into(),
            host: host.to_canonical(),
            proof: Proof::Certificate,
            groups,
        };
        let rights = Rights::new(self, &Identity::User(Arc::new(login)));
        let on_cluster =
            (operation == Operation::Create).then(|| rights.explain(operation, Resource::Cluster));
        Ok(on_cluster.filter(|answer| answer.allowed).unwrap_or_else(|| rights.explain(operation, resource)))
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
        let quota = |tenant: &Tenant| AccessRecord::QuotaSet(tenant.clone(), self.own_quota(tenant));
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
            AccessRecord::QuotaSet(tenant, quota) if tenant.as_user() == Some(ANY) => {
                format!("default quota: {}", describe_quota(*quota))
            }
            AccessRecord::QuotaSet(tenant, quota) => format!("quota of {tenant}: {}", describe_quota(*quota)),
            AccessRecord::AclAdded(acl) => format!("ACL added: {acl}"),
            AccessRecord::AclRemoved(acl) => format!("ACL removed: {acl}"),
            AccessRecord::DecoySet(_) => "authentication is on".into(),
        }
    }
}
