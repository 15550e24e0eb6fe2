//! DescribeGroups, ListGroups and DeleteGroups.

use std::collections::BTreeMap;

use indexmap::IndexSet;
use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;
use raftline_coordinator::group::{Description, GroupState, GroupType};
use raftline_metadata::access::Resource;
use raftline_proto::{Error, ErrorCode};

use super::{MAX_GROUPS_PER_REQUEST, code_of, wrong_type};
use crate::errors::coordinator_code;
use crate::errors::{Refusal, check_count};
use crate::{Client, text};

pub fn state_name(state: GroupState) -> &'static str {
    match state {
        GroupState::Empty => "Empty",
        GroupState::PreparingRebalance => "PreparingRebalance",
        GroupState::CompletingRebalance => "CompletingRebalance",
        GroupState::Assigning => "Assigning",
        GroupState::Reconciling => "Reconciling",
        GroupState::Stable => "Stable",
    }
}

pub async fn describe_groups(
    client: &mut Client,
    request: DescribeGroupsRequest,
) -> Result<DescribeGroupsResponse, Error> {
    check_count(request.groups.len(), MAX_GROUPS_PER_REQUEST, "groups")?;
    let mut response = DescribeGroupsResponse::default();
    for name in IndexSet::<_>::from_iter(request.groups) {
        let mut group = DescribedGroup::default();
        match client.node.groups.describe(&client.rights, &name).await.and_then(describe) {
            Ok(described) => group = described,
            Err(error) => {
                let is_unknown = error.code == ErrorCode::UnknownGroup;
                group.group_state = text(if is_unknown { "Dead" } else { "" });
                // Before version 6 a group that does not exist is dead, and no error.
                if client.version >= 6 || !is_unknown {
                    group.error_code = coordinator_code(&error);
                }
                group.error_message = Refusal::from(error).message.filter(|_| client.version >= 6);
            }
        }
        if request.include_authorized_operations {
            group.authorized_operations = client.operations(Resource::Group(&name));
        }
        response.groups.push(group.with_group_id(name));
    }
    Ok(response)
}

fn describe(group: Description) -> Result<DescribedGroup, Error> {
    if group.summary.kind == GroupType::Share {
        return Err(wrong_type(&group));
    }
    let members = group.members.into_iter().map(|member| {
        DescribedGroupMember::default()
            .with_member_id(text(member.member.id))
            .with_group_instance_id(member.member.instance.map(text))
            .with_client_id(text(member.client_id))
            .with_client_host(text(member.client_host))
            .with_member_metadata(member.metadata)
            .with_member_assignment(member.assignment)
    });
    // Whoever asks this way about a group of the consumer protocol may know only the classic states.
    let state = match group.summary.state {
        GroupState::Assigning | GroupState::Reconciling => GroupState::PreparingRebalance,
        state => state,
    };
    Ok(DescribedGroup::default()
        .with_group_state(text(state_name(state)))
        .with_protocol_type(text(group.summary.protocol_type))
        .with_protocol_data(text(group.protocol))
        .with_members(members.collect()))
}

pub async fn list_groups(
    client: &mut Client,
    request: ListGroupsRequest,
) -> Result<ListGroupsResponse, Error> {
    // A filter may be long, so each name is looked up in it once.
    let passes = |filter: &[StrBytes], known: &mut BTreeMap<_, _>, name: &'static str| {
        let is_listed = || filter.iter().any(|one| one.trim().eq_ignore_ascii_case(name));
        filter.is_empty() || *known.entry(name).or_insert_with(is_listed)
    };
    let found = client.node.groups.list(&client.rights).await;
    let response = ListGroupsResponse::default().with_error_code(code_of(&found));
    let mut known = BTreeMap::new();
    let wanted = found.into_iter().flatten().filter(|group| {
        passes(&request.types_filter, &mut known, group.kind.name())
            && passes(&request.states_filter, &mut known, state_name(group.state))
    });
    let groups = wanted.map(|group| {
        ListedGroup::default()
            .with_group_id(text(group.name).into())
            .with_protocol_type(text(group.protocol_type))
            .with_group_state(text(state_name(group.state)))
            .with_group_type(text(group.kind.name()))
    });
    Ok(response.with_groups(groups.collect()))
}

pub async fn delete_groups(
    client: &mut Client,
    request: DeleteGroupsRequest,
) -> Result<DeleteGroupsResponse, Error> {
    check_count(request.groups_names.len(), MAX_GROUPS_PER_REQUEST, "groups")?;
    let mut response = DeleteGroupsResponse::default();
    for name in IndexSet::<_>::from_iter(request.groups_names) {
        let deleted = client.node.groups.delete(&client.rights, &name).await;
        let result = DeletableGroupResult::default().with_group_id(name).with_error_code(code_of(&deleted));
        let message = deleted.err().and_then(|error| Refusal::from(error).message);
        response.results.push(result.with_error_message(message));
    }
    Ok(response)
}
