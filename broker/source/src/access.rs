//! The source's ACLs, quotas and users.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_acls_response::{AclDescription, DescribeAclsResource};
use kafka_protocol::messages::describe_client_quotas_response::EntryData;
use kafka_protocol::messages::{
    DescribeAclsRequest, DescribeClientQuotasRequest, DescribeUserScramCredentialsRequest,
};
use raftline_metadata::access::{Acl, GROUP_PREFIX, Quota, check_user_name};
use raftline_proto::internal::QuotaSet;
use raftline_proto::{Error, ids, v1};

use crate::errors::{check, quote};
use crate::source::Source;

const ANY: i8 = 1;
const PREFIXED: i8 = 4;
const ALLOW: i8 = 3;

/// The rules of one kind that can be copied, and a line for each that cannot.
#[derive(Debug)]
pub struct Access<T> {
    pub rules: Vec<T>,
    pub left_out: Vec<String>,
}

impl Source {
    pub async fn acls(&self) -> Result<Access<v1::Acl>, Error> {
        let request = DescribeAclsRequest::default()
            .with_resource_type_filter(ANY)
            .with_resource_name_filter(None)
            .with_pattern_type_filter(ANY)
            .with_principal_filter(None)
            .with_host_filter(None)
            .with_operation(ANY)
            .with_permission_type(ANY);
        let (answer, mut found) =
            (self.call_any(&request).await?, Access { rules: Vec::new(), left_out: Vec::new() });
        if answer.error_code != ResponseError::SecurityDisabled.code() {
            check(answer.error_code, "Describe on the cluster")?;
        }
        for (resource, one) in
            answer.resources.iter().flat_map(|resource| resource.acls.iter().map(move |it| (resource, it)))
        {
            match acl(resource, one) {
                Ok(acl) => found.rules.push(acl),
                Err(why) => {
                    let verb = if one.permission_type == ALLOW { "allows" } else { "denies" };
                    let (whom, name) = (quote(&one.principal), quote(&resource.resource_name));
                    found.left_out.push(format!(
                        "an ACL that {verb} {whom} something on {name:?} is not copied: {why}"
                    ));
                }
            }
        }
        Ok(found)
    }

    pub async fn quotas(&self) -> Result<Access<QuotaSet>, Error> {
        let answer = self.call_any(&DescribeClientQuotasRequest::default()).await?;
        check(answer.error_code, "DescribeConfigs on the cluster")?;
        let mut found = Access { rules: Vec::new(), left_out: Vec::new() };
        for entry in answer.entries.iter().flatten() {
            let quota = quota(entry);
            let kept =
                quota.iter().flat_map(|it| it.quota).flat_map(|it| [it.produce, it.fetch]).flatten().count();
            if kept < entry.values.len() {
                let whose = entry.entity.iter().map(|it| {
                    format!(
                        "{} {}",
                        it.entity_type.as_str(),
                        it.entity_name.as_deref().unwrap_or("(default)")
                    )
                });
                let whose = quote(&ids::list(whose));
                found.left_out.push(format!(
                    "a quota of {whose} is not copied: a mirror copies only the quotas of users, on bytes"
                ));
            }
            found.rules.extend(quota);
        }
        Ok(found)
    }

    pub async fn scram_user_count(&self) -> Result<usize, Error> {
        let answer = self.call_any(&DescribeUserScramCredentialsRequest::default().with_users(None)).await?;
        check(answer.error_code, "Describe on the cluster").map(|()| answer.results.len())
    }
}

/// A user whose name would be taken for a group's is left out.
fn principal(text: &str) -> Option<&str> {
    let user = text.strip_prefix("User:").filter(|name| !name.starts_with(GROUP_PREFIX));
    user.or(text.starts_with(GROUP_PREFIX).then_some(text))
}

pub(crate) fn acl(resource: &DescribeAclsResource, one: &AclDescription) -> Result<v1::Acl, String> {
    let acl = v1::Acl {
        user: principal(&one.principal).ok_or("ACLs name only users and groups here")?.into(),
        host: one.host.to_string(),
        kind: resource.resource_type.into(),
        name: resource.resource_name.to_string(),
        prefixed: resource.pattern_type == PREFIXED,
        operation: one.operation.into(),
        deny: one.permission_type != ALLOW,
    };
    Acl::from_wire(&acl).map(|acl| acl.to_wire()).map_err(|error| quote(&error.message))
}

pub(crate) fn quota(entry: &EntryData) -> Option<QuotaSet> {
    let [entity] = &entry.entity[..] else { return None };
    let user = entity.entity_name.as_deref().map(str::to_owned);
    let rate = |key: &str| Some((entry.values.iter().find(|it| it.key.as_str() == key)?.value as u64).max(1));
    let quota =
        Quota { produce: rate("producer_byte_rate"), fetch: rate("consumer_byte_rate"), ..Quota::default() };
    let is_user = entity.entity_type.as_str() == "user"
        && user.as_deref().is_none_or(|name| check_user_name(name).is_ok());
    (is_user && quota != Quota::default()).then_some(QuotaSet { user, quota: Some(quota), tenant: None })
}
