//! Changes to users, ACLs and quotas.

use std::collections::BTreeSet;
use std::sync::Arc;

use raftline_metadata::access::{
    Access, AccessRecord, Acl, Filter, GROUP_PREFIX, MAX_ACLS, MAX_ACLS_PER_CHANGE, MAX_GROUPS, MAX_USERS,
    Mechanism, Quota, Rate, Secret, Tenant, User, Verifier, check_login_name, check_user_name,
    mechanism_name,
};
use raftline_metadata::{ApplyError, Feature, Record};
use raftline_proto::{Error, ErrorCode};

use super::draft::Draft;
use super::round::{CommandOutcome, Failure, Reply, refuse};

/// What a controller that authenticates gives to a cluster that has none yet.
#[derive(Clone, Debug)]
pub struct FirstAccess {
    /// Empty while the cluster is being secured: it would stop the nodes that have no logins yet.
    pub decoy: Secret,
    pub admin: Option<User>,
}

#[derive(Clone, Debug)]
pub enum AccessChange {
    SetUser(SetUser),
    DeleteUser(Arc<str>),
    /// An absent rate stays, and zero removes it.
    SetQuota(Tenant, Quota),
    CreateAcls(Vec<Acl>),
    DeleteAcls(Vec<Filter>),
}

#[derive(Clone, Debug, Default)]
pub struct SetUser {
    pub name: Arc<str>,
    pub admin: Option<bool>,
    /// Whether the user must exist already, or must not.
    pub exists: Option<bool>,
    pub set: Vec<Verifier>,
    pub remove: Vec<Mechanism>,
    pub join: Vec<Arc<str>>,
    pub leave: Vec<Arc<str>>,
    pub allows_tokens: Option<bool>,
}

pub(super) fn start(draft: &mut Draft, first: &FirstAccess) -> Result<(), ApplyError> {
    if draft.image().access().decoy().is_empty() && !first.decoy.0.is_empty() {
        let record = Record::Access(AccessRecord::DecoySet(first.decoy.clone()));
        draft.push("authentication was turned on".into(), vec![record])?;
    }
    if let Some(admin) =
        first.admin.as_ref().filter(|_| !draft.image().access().users().any(|user| user.admin))
    {
        let cause = format!("user {:?} became the first administrator", admin.name);
        draft.push(cause, vec![Record::Access(AccessRecord::UserSet(admin.clone()))])?;
    }
    Ok(())
}

pub(super) fn change(draft: &mut Draft, change: &AccessChange) -> Result<CommandOutcome, Failure> {
    let access = draft.image().access();
    let (cause, records) = match change {
        AccessChange::SetUser(wanted) => {
            let verb = if access.user(&wanted.name).is_some() { "changed" } else { "created" };
            (format!("user {:?} was {verb}", wanted.name), set_user(access, wanted)?)
        }
        AccessChange::DeleteUser(name) => (format!("user {name:?} was deleted"), delete_user(access, name)?),
        AccessChange::SetQuota(user, quota) => {
            ("a quota was changed".into(), set_quota(access, user, *quota)?)
        }
        AccessChange::CreateAcls(acls) => {
            let new: BTreeSet<_> = acls.iter().filter(|acl| !access.has_acl(acl)).cloned().collect();
            check_count(access.acl_count() + new.len(), MAX_ACLS, "ACLs in a cluster")?;
            ("ACLs were added".into(), new.into_iter().map(AccessRecord::AclAdded).collect())
        }
        AccessChange::DeleteAcls(filters) => {
            let found: BTreeSet<_> = filters.iter().flat_map(|filter| access.select(filter)).collect();
            ("ACLs were removed".into(), found.into_iter().cloned().map(AccessRecord::AclRemoved).collect())
        }
    };
    check_count(records.len(), MAX_ACLS_PER_CHANGE, "ACLs in one change")?;
    let is_for_group =
        |record: &_| matches!(record, AccessRecord::AclAdded(acl) if acl.user.starts_with(GROUP_PREFIX));
    if records.iter().any(|record| record.is_for_tenants() || is_for_group(record)) {
        draft.image().require(Feature::Tenants)?;
    }
    if !records.is_empty() {
        draft.push(cause, records.iter().cloned().map(Record::Access).collect())?;
    }
    Ok(CommandOutcome::Done(Reply::Access(records)))
}

fn check_count(count: usize, limit: usize, what: &str) -> Result<(), Error> {
    if count <= limit {
        return Ok(());
    }
    Err(Error::new(
        ErrorCode::LimitExceeded,
        format!("that would make {count} {what}, and the limit is {limit}"),
    ))
}

fn set_user(access: &Access, wanted: &SetUser) -> Result<Vec<AccessRecord>, Error> {
    let (name, old) = (&wanted.name, access.user(&wanted.name));
    check_user_name(name)?;
    match (wanted.exists, old) {
        (Some(true), None) => {
            let message = format!("user {name:?} does not exist");
            return refuse(ErrorCode::UnknownUser, message, "see the users with `raftline user list`");
        }
        (Some(false), Some(_)) => {
            let message = format!("user {name:?} exists already");
            return refuse(ErrorCode::UserExists, message, "change it with `raftline user alter`");
        }
        (_, None) => check_login_name(name).and(check_count(access.users().len() + 1, MAX_USERS, "users"))?,
        _ => {}
    }
    let mut new = old.cloned().unwrap_or_else(|| User::nobody(name.clone()));
    if let Some(lacking) = wanted.remove.iter().find(|mechanism| new.verifier(**mechanism).is_none()) {
        let message = format!("user {name:?} has no password for {}", mechanism_name(*lacking));
        return Err(Error::new(ErrorCode::UnknownUser, message));
    }
    new.admin = wanted.admin.unwrap_or(new.admin);
    new.allows_tokens = wanted.allows_tokens.unwrap_or(new.allows_tokens);
    if let Some(group) = wanted.leave.iter().find(|group| !new.groups.contains(*group)) {
        return Err(Error::new(ErrorCode::InvalidRequest, format!("user {name:?} is not in {group:?}")));
    }
    wanted.leave.iter().for_each(|group| _ = new.groups.remove(group));
    new.groups.extend(wanted.join.iter().cloned());
    check_count(new.groups.len(), MAX_GROUPS, "groups of one user")?;
    new.verifiers.retain(|verifier| !wanted.remove.contains(&verifier.mechanism));
    for verifier in &wanted.set {
        new.verifiers.retain(|old| old.mechanism != verifier.mechanism);
        new.verifiers.push(verifier.clone());
    }
    new.verifiers.sort_by_key(|verifier| verifier.mechanism);
    replace_user(access, new)
}

fn replace_user(access: &Access, new: User) -> Result<Vec<AccessRecord>, Error> {
    let old = access.user(&new.name);
    let locks_out =
        |old: &User| old.admin && (!new.admin || (new.verifiers.is_empty() && !old.verifiers.is_empty()));
    if old.is_some_and(locks_out) && !access.users().any(|other| other.admin && other.name != new.name) {
        let message = format!("user {:?} is the only administrator", new.name);
        return refuse(
            ErrorCode::Refused,
            message,
            "make another first, with `raftline user create --admin`",
        );
    }
    let is_same = old.map_or(new.is_nobody(), |old| *old == new);
    Ok(Vec::from_iter((!is_same).then_some(AccessRecord::UserSet(new))))
}

/// Rules that deny stay: the user may still have a certificate, and they may be what keeps it out.
fn delete_user(access: &Access, name: &Arc<str>) -> Result<Vec<AccessRecord>, Error> {
    check_user_name(name)?;
    let mut records = replace_user(access, User::nobody(name.clone()))?;
    let own = access.quotas().filter(|(tenant, _)| tenant.user.as_ref() == Some(name));
    records.extend(own.map(|(tenant, _)| AccessRecord::QuotaSet(tenant.clone(), Quota::default())));
    records.extend(access.acls_of(name).filter(|acl| !acl.deny).cloned().map(AccessRecord::AclRemoved));
    Ok(records)
}

fn set_quota(access: &Access, tenant: &Tenant, wanted: Quota) -> Result<Vec<AccessRecord>, Error> {
    tenant.check_rates(wanted)?;
    let (old, mut new) = (access.own_quota(tenant), Quota::default());
    for rate in Rate::ALL {
        *rate.within(&mut new) = rate.of(wanted).or(rate.of(old)).filter(|value| *value > 0);
    }
    if old == Quota::default() && new != old {
        check_count(access.quotas().len() + 1, MAX_USERS, "quotas")?;
    }
    Ok(Vec::from_iter((new != old).then(|| AccessRecord::QuotaSet(tenant.clone(), new))))
}
