//! The ACLs and quotas that mirrors have copied. A mirror removes only its own copies, when the source drops them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use raftline_proto::internal::SourceAccess;
use raftline_proto::{Error, MirrorId};

use crate::access::{AccessRecord, Acl, Quota, Tenant, check_user_name};
use crate::mirrored::Rule;
use crate::{Image, Record};

impl Image {
    pub(crate) fn copied_rules(&self, mirror: MirrorId) -> impl Iterator<Item = &Rule> {
        self.copied_rules.get(&mirror).into_iter().flatten()
    }

    /// The changes that make the mirror's copies equal to the source's rules, each with the record that notes whose
    /// it is. Those that take rights away come first, so that no part of the list grants more than the whole.
    pub fn rules_to_copy(&self, id: MirrorId, source: &SourceAccess) -> Result<Vec<[Record; 2]>, Error> {
        let (spec, access) = (&self.require_mirror(id)?.spec, self.access());
        let acls: BTreeSet<_> = source.acls.iter().map(Acl::from_wire).collect::<Result<_, _>>()?;
        let mut quotas = BTreeMap::new();
        for one in &source.quotas {
            one.user.as_deref().map(check_user_name).transpose()?;
            quotas.insert(one.user.as_deref().map(Arc::from), one.quota.unwrap_or_default());
        }
        let copied: BTreeSet<_> = self.copied_rules(id).collect();
        let mut changes = Vec::new();
        let mut change = |grants: bool, record, rule, is_copy| {
            changes
                .push((grants, [Record::Access(record), Record::RuleCopied { mirror: id, rule, is_copy }]));
        };
        // Only the rates on bytes are the mirror's.
        let copy = |tenant: Tenant, quota: Quota| {
            let changes = access.own_quota(&tenant).changes;
            AccessRecord::QuotaSet(tenant, Quota { changes, ..quota })
        };
        for &rule in &copied {
            match rule {
                Rule::Acl(acl) if spec.acls && !acls.contains(acl) => {
                    change(acl.deny, AccessRecord::AclRemoved(acl.clone()), rule.clone(), false);
                }
                Rule::Quota(user) if spec.quotas && !quotas.contains_key(user) => {
                    change(true, copy(Tenant::user(user.as_deref()), Quota::default()), rule.clone(), false);
                }
                _ => {}
            }
        }
        for acl in acls.into_iter().filter(|acl| spec.acls && !access.has_acl(acl)) {
            change(!acl.deny, AccessRecord::AclAdded(acl.clone()), Rule::Acl(acl), true);
        }
        for (user, quota) in quotas.into_iter().filter(|_| spec.quotas) {
            let (tenant, rule) = (Tenant::user(user.as_deref()), Rule::Quota(user));
            let own = Quota { changes: None, ..access.own_quota(&tenant) };
            if own != quota && (own == Quota::default() || copied.contains(&rule)) {
                change(false, copy(tenant, quota), rule, true);
            }
        }
        changes.sort_by_key(|(grants, _)| *grants);
        Ok(changes.into_iter().map(|(_, records)| records).collect())
    }
}
