//! The records of users, ACLs and quotas in their stored form.

use raftline_proto::internal as wire;
use raftline_proto::internal::record::Kind;

use super::{ANY, AccessRecord, GROUP_PREFIX, Secret, User, Verifier};

impl AccessRecord {
    pub(crate) fn to_wire(&self) -> Kind {
        match self {
            AccessRecord::UserSet(user) => {
                let verifiers = user.verifiers.iter().cloned().map(|verifier| wire::Verifier {
                    mechanism: verifier.mechanism.into(),
                    iterations: verifier.iterations,
                    salt: verifier.salt.0,
                    stored_key: verifier.stored_key.0,
                    server_key: verifier.server_key.0,
                });
                let (name, admin) = (user.name.to_string(), user.admin);
                let (groups, allows_tokens) = (user.group_names(), user.allows_tokens);
                Kind::UserSet(wire::UserSet {
                    name,
                    admin,
                    verifiers: verifiers.collect(),
                    groups,
                    allows_tokens,
                })
            }
            AccessRecord::QuotaSet(tenant, quota) => Kind::QuotaSet(wire::QuotaSet {
                user: tenant.as_user().filter(|user| *user != ANY).map(Into::into),
                quota: Some(*quota),
                tenant: tenant.as_user().is_none().then(|| tenant.to_wire()),
            }),
            AccessRecord::AclAdded(acl) => Kind::AclAdded(acl.to_wire()),
            AccessRecord::AclRemoved(acl) => Kind::AclRemoved(acl.to_wire()),
            AccessRecord::DecoySet(decoy) => Kind::DecoySet(decoy.0.clone()),
        }
    }
}

/// Copies the keys, which would otherwise keep a whole snapshot in memory.
impl From<wire::UserSet> for User {
    fn from(user: wire::UserSet) -> User {
        let verifiers = user.verifiers.iter().map(|verifier| Verifier {
            mechanism: verifier.mechanism(),
            iterations: verifier.iterations,
            salt: Secret::from(&*verifier.salt),
            stored_key: Secret::from(&*verifier.stored_key),
            server_key: Secret::from(&*verifier.server_key),
        });
        User {
            verifiers: verifiers.collect(),
            groups: user.groups.iter().map(|name| format!("{GROUP_PREFIX}{name}").into()).collect(),
            name: user.name.into(),
            admin: user.admin,
            allows_tokens: user.allows_tokens,
        }
    }
}
