//! FindCoordinator, JoinGroup, SyncGroup, Heartbeat and LeaveGroup.

use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;
use raftline_coordinator::group::limits::MAX_MEMBERS;
use raftline_coordinator::group::{Heartbeat, Join, JoinOutcome, Protocol, SyncRequest};
use raftline_proto::{Error, ErrorCode};

use super::{MAX_GROUPS_PER_REQUEST, code_of, code_replacing, codes, member};
use crate::errors::coordinator_code;
use crate::errors::{self, Refusal, check_count};
use crate::{Client, Endpoint, millis, text};

const GROUP_KEY: i8 = 0;
const TRANSACTION_KEY: i8 = 1;

pub async fn find_coordinator(
    client: &mut Client,
    request: FindCoordinatorRequest,
) -> Result<FindCoordinatorResponse, Error> {
    let keys = if client.version >= 4 { request.coordinator_keys } else { vec![request.key] };
    check_count(keys.len(), MAX_GROUPS_PER_REQUEST, "groups")?;
    let mut coordinators = Vec::new();
    for key in keys {
        // After an error code librdkafka would ask here again, for as long as it has the connection.
        if request.key_type == GROUP_KEY && client.node.groups.coordinates_cut_off(&key) {
            return Err(Error::new(ErrorCode::Unavailable, "this broker hears no other node"));
        }
        let found = locate(client, request.key_type, &key).await;
        let (code, message) = errors::fields(&found);
        let coordinator =
            Coordinator::default().with_key(key).with_error_code(code).with_error_message(message);
        coordinators.push(match found {
            Ok(at) => coordinator.with_node_id(at.id).with_host(at.host).with_port(at.port),
            Err(_) => coordinator.with_node_id((-1).into()).with_port(-1),
        });
    }
    let response = FindCoordinatorResponse::default();
    Ok(match coordinators.pop_if(|_| client.version < 4) {
        Some(only) => {
            let response = response.with_error_code(only.error_code).with_error_message(only.error_message);
            response.with_node_id(only.node_id).with_host(only.host).with_port(only.port)
        }
        None => response.with_coordinators(coordinators),
    })
}

async fn locate(client: &Client, key_type: i8, key: &str) -> Result<Endpoint, Refusal> {
    let found = match key_type {
        GROUP_KEY => client.node.groups.find_coordinator(&client.rights, key).await,
        TRANSACTION_KEY => client.node.transactions.find_coordinator(&client.rights, key).await,
        // Type 2 is for Kafka's own brokers. Share consumers ask for their group's coordinator.
        _ => {
            let why =
                format!("only groups and transactions have coordinators, and the key's type is {key_type}");
            return Err(Refusal::new(ResponseError::InvalidRequest, why));
        }
    };
    let unavailable = |why| Refusal::new(ResponseError::CoordinatorNotAvailable, why);
    let broker = found
        .map_err(|error| if error.is_retriable() { unavailable(error.message) } else { error.into() })?;
    client.endpoint(&broker).ok_or_else(|| unavailable(format!("broker {} lacks this listener", broker.id)))
}

pub async fn join_group(client: &mut Client, request: JoinGroupRequest) -> Result<JoinGroupResponse, Error> {
    let protocols = request
        .protocols
        .iter()
        .map(|one| Protocol { name: one.name.to_string(), metadata: kept(&one.metadata) });
    let join = Join {
        group: request.group_id.to_string(),
        member: member(&request.member_id, &request.group_instance_id),
        client_id: client.id.to_string(),
        client_host: format!("/{}", client.caller.link.peer.ip()),
        session_timeout: millis(request.session_timeout_ms),
        rebalance_timeout: (request.rebalance_timeout_ms >= 0).then(|| millis(request.rebalance_timeout_ms)),
        protocol_type: request.protocol_type.to_string(),
        protocols: protocols.collect(),
        can_join_again: client.version >= 4,
        can_skip_assignment: client.version >= 9,
    };
    let response =
        JoinGroupResponse::default().with_protocol_name((client.version < 7).then(StrBytes::default));
    Ok(match client.node.groups.join(&client.rights, join).await {
        Err(error) if error.code == ErrorCode::UnknownMember => {
            response.with_error_code(coordinator_code(&error))
        }
        Err(error) => response.with_error_code(coordinator_code(&error)).with_member_id(request.member_id),
        Ok(JoinOutcome::MemberIdRequired(id)) => {
            response.with_error_code(ResponseError::MemberIdRequired.code()).with_member_id(text(id))
        }
        Ok(JoinOutcome::Joined(joined)) => {
            let members = joined.members.into_iter().map(|(who, metadata)| {
                let member = JoinGroupResponseMember::default().with_member_id(text(who.id));
                member.with_group_instance_id(who.instance.map(text)).with_metadata(metadata)
            });
            response
                .with_generation_id(joined.generation)
                .with_protocol_type(Some(text(joined.protocol_type)))
                .with_protocol_name(Some(text(joined.protocol)))
                .with_leader(text(joined.leader))
                .with_skip_assignment(joined.skip_assignment)
                .with_member_id(text(joined.member_id))
                .with_members(members.collect())
        }
    })
}

/// A copy for the group, which would otherwise keep the connection's whole buffer.
fn kept(bytes: &Bytes) -> Bytes {
    Bytes::copy_from_slice(bytes)
}

pub async fn sync_group(client: &mut Client, request: SyncGroupRequest) -> Result<SyncGroupResponse, Error> {
    let sync = SyncRequest {
        group: request.group_id.to_string(),
        member: member(&request.member_id, &request.group_instance_id),
        generation: request.generation_id,
        protocol_type: request.protocol_type.as_ref().map(StrBytes::to_string),
        protocol: request.protocol_name.as_ref().map(StrBytes::to_string),
        assignments: request
            .assignments
            .iter()
            .map(|one| (one.member_id.to_string(), kept(&one.assignment)))
            .collect(),
    };
    Ok(match client.node.groups.sync(&client.rights, sync).await {
        // The member joins again, and that request does wait for the load.
        failed @ Err(_) => SyncGroupResponse::default().with_error_code(code_replacing(
            &failed,
            ErrorCode::CoordinatorLoading,
            Some(ResponseError::RebalanceInProgress),
        )),
        Ok(synced) => SyncGroupResponse::default()
            .with_protocol_type(Some(text(synced.protocol_type)))
            .with_protocol_name(Some(text(synced.protocol)))
            .with_assignment(synced.assignment),
    })
}

pub async fn heartbeat(client: &mut Client, request: HeartbeatRequest) -> Result<HeartbeatResponse, Error> {
    let beat = Heartbeat {
        group: request.group_id.to_string(),
        member: member(&request.member_id, &request.group_instance_id),
        generation: request.generation_id,
        max_wait: Duration::ZERO,
    };
    // No rebalance can start while the coordinator loads, so the member may carry on.
    let code = code_replacing(
        &client.node.groups.heartbeat(&client.rights, &beat).await,
        ErrorCode::CoordinatorLoading,
        None,
    );
    Ok(HeartbeatResponse::default().with_error_code(code))
}

pub async fn leave_group(
    client: &mut Client,
    request: LeaveGroupRequest,
) -> Result<LeaveGroupResponse, Error> {
    if client.version < 3 {
        let left = client
            .node
            .groups
            .leave(&client.rights, &request.group_id, &[member(&request.member_id, &None)])
            .await;
        return Ok(LeaveGroupResponse::default().with_error_code(codes(left).next().unwrap_or_default()));
    }
    check_count(request.members.len(), MAX_MEMBERS, "members")?;
    let leaving: Vec<_> =
        request.members.iter().map(|one| member(&one.member_id, &one.group_instance_id)).collect();
    let left = client.node.groups.leave(&client.rights, &request.group_id, &leaving).await;
    let response = LeaveGroupResponse::default().with_error_code(code_of(&left));
    let members = request.members.into_iter().zip(left.into_iter().flatten()).map(|(one, verdict)| {
        let member = MemberResponse::default()
            .with_member_id(one.member_id)
            .with_group_instance_id(one.group_instance_id);
        member.with_error_code(code_of(&verdict))
    });
    Ok(response.with_members(members.collect()))
}
