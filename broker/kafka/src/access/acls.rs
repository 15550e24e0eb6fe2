//! DescribeAcls, CreateAcls and DeleteAcls.

use indexmap::IndexMap;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::create_acls_response::AclCreationResult;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::delete_acls_response::{DeleteAclsFilterResult, DeleteAclsMatchingAcl};
use kafka_protocol::messages::describe_acls_response::{AclDescription, DescribeAclsResource};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;
use raftline_metadata::access::{ANY, Acl, Filter, GROUP_PREFIX, MAX_ACLS_PER_CHANGE, Operation, Resource};
use raftline_proto::{Error, v1};

use crate::errors::{self, Refusal, check_count};
use crate::{Client, text};
use raftline_broker::blocking;

const PRINCIPAL: &str = "User:";
/// In a filter, for each of Kafka's enums.
const UNRESTRICTED: i8 = 1;
const MATCH: i8 = 2;
const LITERAL: i8 = 3;
const PREFIXED: i8 = 4;
const DENY: i8 = 2;
const ALLOW: i8 = 3;

fn invalid(message: String) -> Refusal {
    Refusal::new(ResponseError::InvalidRequest, message)
}

fn user(principal: &str) -> Result<String, Refusal> {
    let user = principal.strip_prefix(PRINCIPAL).filter(|name| !name.starts_with(GROUP_PREFIX));
    let name = user.or(principal.starts_with(GROUP_PREFIX).then_some(principal)).map(Into::into);
    name.ok_or_else(|| {
        invalid(format!("a principal is written {PRINCIPAL}NAME or {GROUP_PREFIX}NAME, not {principal:?}"))
    })
}

fn either(what: &str, code: i8, [no, yes]: [i8; 2]) -> Result<bool, Refusal> {
    [no, yes]
        .contains(&code)
        .then_some(code == yes)
        .ok_or_else(|| invalid(format!("{what} {code} is not supported here")))
}

fn rule(given: &AclCreation) -> Result<v1::Acl, Refusal> {
    let acl = v1::Acl {
        user: user(&given.principal)?,
        host: given.host.to_string(),
        kind: given.resource_type.into(),
        name: given.resource_name.to_string(),
        prefixed: either("pattern type", given.resource_pattern_type, [LITERAL, PREFIXED])?,
        operation: given.operation.into(),
        deny: either("permission type", given.permission_type, [ALLOW, DENY])?,
    };
    Ok(Acl::from_wire(&acl)?.to_wire())
}

fn filter(given: &DeleteAclsFilter) -> Result<(v1::AclFilter, Filter), Refusal> {
    let code = |what, code: i8| match code {
        UNRESTRICTED => Ok(0),
        ..UNRESTRICTED => Err(invalid(format!("the filter's {what} is unknown"))),
        code => Ok(i32::from(code)),
    };
    let pattern = Some(given.pattern_type_filter).filter(|pattern| ![UNRESTRICTED, MATCH].contains(pattern));
    let permission = Some(given.permission_type).filter(|permission| *permission != UNRESTRICTED);
    let wanted = v1::AclFilter {
        user: given.principal_filter.as_deref().map(user).transpose()?,
        host: given.host_filter.as_ref().map(StrBytes::to_string),
        kind: code("resource type", given.resource_type_filter)?,
        name: given.resource_name_filter.as_ref().map(StrBytes::to_string),
        prefixed: pattern.map(|code| either("pattern type", code, [LITERAL, PREFIXED])).transpose()?,
        operation: code("operation", given.operation)?,
        deny: permission.map(|code| either("permission type", code, [ALLOW, DENY])).transpose()?,
        covering: given.pattern_type_filter == MATCH,
    };
    Ok((wanted.clone(), Filter::new(wanted)?))
}

fn shown(acl: &Acl) -> DeleteAclsMatchingAcl {
    DeleteAclsMatchingAcl::default()
        .with_error_message(None)
        .with_resource_type(acl.kind as i8)
        .with_resource_name(text(&*acl.name))
        .with_pattern_type(if acl.prefixed { PREFIXED } else { LITERAL })
        .with_principal(text(format!(
            "{}{}",
            if acl.user.starts_with(GROUP_PREFIX) { "" } else { PRINCIPAL },
            acl.user
        )))
        .with_host(text(acl.host.map_or(ANY.into(), |host| host.to_string())))
        .with_operation(acl.operation as i8)
        .with_permission_type(if acl.deny { DENY } else { ALLOW })
}

pub async fn describe_acls(
    client: &mut Client,
    request: DescribeAclsRequest,
) -> Result<DescribeAclsResponse, Error> {
    let wanted = DeleteAclsFilter::default()
        .with_resource_type_filter(request.resource_type_filter)
        .with_resource_name_filter(request.resource_name_filter)
        .with_pattern_type_filter(request.pattern_type_filter)
        .with_principal_filter(request.principal_filter)
        .with_host_filter(request.host_filter)
        .with_operation(request.operation)
        .with_permission_type(request.permission_type);
    let allowed = client
        .node
        .gate
        .check_authenticates()
        .and(client.rights.require(Operation::Describe, Resource::Cluster));
    let wanted = allowed.map_err(Refusal::from).and_then(|()| filter(&wanted));
    let ((code, message), image) = (errors::fields(&wanted), client.image.clone());
    let resources = blocking(move || {
        let mut resources = IndexMap::<_, Vec<_>>::new();
        for acl in wanted.iter().flat_map(|(_, filter)| image.access().select(filter)).map(shown) {
            let entry = AclDescription::default().with_principal(acl.principal).with_host(acl.host);
            let entry = entry.with_operation(acl.operation).with_permission_type(acl.permission_type);
            resources
                .entry((acl.resource_type, acl.resource_name, acl.pattern_type))
                .or_default()
                .push(entry);
        }
        let resources = resources.into_iter().map(|((kind, name, pattern), acls)| {
            let resource = DescribeAclsResource::default().with_resource_type(kind).with_resource_name(name);
            resource.with_pattern_type(pattern).with_acls(acls)
        });
        resources.collect()
    });
    Ok(DescribeAclsResponse::default()
        .with_error_code(code)
        .with_error_message(message)
        .with_resources(resources.await))
}

pub async fn create_acls(
    client: &mut Client,
    request: CreateAclsRequest,
) -> Result<CreateAclsResponse, Error> {
    check_count(request.creations.len(), MAX_ACLS_PER_CHANGE, "ACLs")?;
    let rules: Vec<_> = request.creations.iter().map(rule).collect();
    let acls = rules.iter().flatten().cloned().collect();
    let created =
        client.node.admin.create_acls(&client.caller.identity, v1::CreateAclsRequest { acls }).await;
    let results = rules.into_iter().map(|rule| {
        let (code, message) = errors::fields(&created.clone().map_err(Refusal::from).and(rule));
        AclCreationResult::default().with_error_code(code).with_error_message(message)
    });
    Ok(CreateAclsResponse::default().with_results(results.collect()))
}

pub async fn delete_acls(
    client: &mut Client,
    request: DeleteAclsRequest,
) -> Result<DeleteAclsResponse, Error> {
    check_count(request.filters.len(), MAX_ACLS_PER_CHANGE, "filters")?;
    let wanted: Vec<_> = request.filters.iter().map(filter).collect();
    let filters = wanted.iter().flatten().map(|(wire, _)| wire.clone()).collect();
    let answer =
        client.node.admin.delete_acls(&client.caller.identity, v1::DeleteAclsRequest { filters }).await;
    let mut deleted: Vec<_> =
        answer.iter().flat_map(|it| &it.deleted).map(Acl::from_wire).collect::<Result<_, _>>()?;
    let answer = answer.map(drop).map_err(Refusal::from);
    let results = wanted.into_iter().map(|wanted| {
        let outcome = answer.clone().and(wanted);
        let (code, message) = errors::fields(&outcome);
        // A rule is listed under the first filter that selects it.
        let matching =
            deleted.extract_if(.., |acl| outcome.as_ref().is_ok_and(|(_, filter)| filter.matches(acl)));
        let matching = matching.map(|acl| shown(&acl)).collect();
        DeleteAclsFilterResult::default()
            .with_error_code(code)
            .with_error_message(message)
            .with_matching_acls(matching)
    });
    Ok(DeleteAclsResponse::default().with_filter_results(results.collect()))
}
