//! ConsumerGroupHeartbeat and ConsumerGroupDescribe.

use indexmap::IndexSet;
use kafka_protocol::messages::consumer_group_describe_response as described;
use kafka_protocol::messages::consumer_group_heartbeat_response as told;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;
use raftline_coordinator::group::{
    ConsumerAnswer, ConsumerBeat, Description, GroupType, Partitions, ServerAssignor, indexes_by_topic,
};
use raftline_metadata::access::{Operation, Resource};
use raftline_proto::limits::MAX_PARTITIONS_PER_REQUEST;
use raftline_proto::{Error, ErrorCode, PartitionId, TopicId};
use uuid::Uuid;

use super::admin::state_name;
use super::{MAX_GROUPS_PER_REQUEST, member, wrong_type};
use crate::errors::coordinator_code;
use crate::errors::{Refusal, bad_request, check_count};
use crate::{Client, millis, text};

pub async fn heartbeat(
    client: &mut Client,
    request: ConsumerGroupHeartbeatRequest,
) -> Result<ConsumerGroupHeartbeatResponse, Error> {
    let owned = request.topic_partitions.iter().flatten().map(|topic| topic.partitions.len());
    check_count(owned.sum(), MAX_PARTITIONS_PER_REQUEST, "partitions")?;
    let topics = request.subscribed_topic_names.as_ref().map_or(0, Vec::len);
    check_count(topics, MAX_PARTITIONS_PER_REQUEST, "topics")?;
    let response = ConsumerGroupHeartbeatResponse::default();
    Ok(match beat(client, request).await {
        Err(error) => response
            .with_error_code(coordinator_code(&error))
            .with_error_message(Refusal::from(error).message),
        Ok(answer) => response
            .with_member_id(Some(text(answer.member_id)))
            .with_member_epoch(answer.epoch)
            .with_heartbeat_interval_ms(answer.interval.as_millis() as i32)
            .with_assignment(answer.assignment.map(|partitions| {
                let topics = by_topic(&partitions).map(|(id, indexes)| {
                    told::TopicPartitions::default()
                        .with_topic_id(Uuid::from_bytes(id.0))
                        .with_partitions(indexes)
                });
                told::Assignment::default().with_topic_partitions(topics.collect())
            })),
    })
}

async fn beat(client: &Client, request: ConsumerGroupHeartbeatRequest) -> Result<ConsumerAnswer, Error> {
    if client.version >= 1 && request.member_id.is_empty() {
        return Err(bad_request("from version 1 a member makes up its own id"));
    }
    let owned = request.topic_partitions.map(|topics| {
        let each = topics.iter().flat_map(|topic| {
            let id = TopicId(topic.topic_id.into_bytes());
            topic.partitions.iter().map(move |&index| PartitionId::new(id, index as u32))
        });
        each.collect()
    });
    let beat = ConsumerBeat {
        group: request.group_id.to_string(),
        member: member(&request.member_id, &request.instance_id),
        epoch: request.member_epoch,
        client_id: client.id.to_string(),
        client_host: format!("/{}", client.caller.link.peer.ip()),
        session_timeout: client.node.config.consumer_session_timeout,
        rebalance_timeout: (request.rebalance_timeout_ms >= 0).then(|| millis(request.rebalance_timeout_ms)),
        rack: request.rack_id.as_ref().map(StrBytes::to_string),
        topics: request
            .subscribed_topic_names
            .map(|names| names.iter().map(|name| name.to_string()).collect()),
        pattern: request.subscribed_topic_regex.as_ref().map(StrBytes::to_string),
        matches: None,
        assignor: request.server_assignor.as_deref().map(ServerAssignor::named).transpose()?,
        owned,
    };
    client.node.groups.consumer_heartbeat(&client.caller, beat).await
}

pub fn by_topic(partitions: &Partitions) -> impl Iterator<Item = (TopicId, Vec<i32>)> + use<> {
    let signed = |indexes: Vec<u32>| indexes.into_iter().map(u32::cast_signed).collect();
    indexes_by_topic(partitions).into_iter().map(move |(id, indexes)| (id, signed(indexes)))
}

pub async fn describe(
    client: &mut Client,
    request: ConsumerGroupDescribeRequest,
) -> Result<ConsumerGroupDescribeResponse, Error> {
    check_count(request.group_ids.len(), MAX_GROUPS_PER_REQUEST, "groups")?;
    let mut response = ConsumerGroupDescribeResponse::default();
    for name in IndexSet::<_>::from_iter(request.group_ids) {
        let found = client.node.groups.describe(&client.rights, &name).await;
        let mut group = found.and_then(|group| describe_one(client, group)).unwrap_or_else(|error| {
            let failed = described::DescribedGroup::default().with_error_code(coordinator_code(&error));
            failed.with_error_message(Refusal::from(error).message)
        });
        if request.include_authorized_operations {
            group.authorized_operations = client.operations(Resource::Group(&name));
        }
        response.groups.push(group.with_group_id(name));
    }
    Ok(response)
}

fn describe_one(client: &Client, group: Description) -> Result<described::DescribedGroup, Error> {
    if group.summary.kind != GroupType::Consumer {
        return Err(wrong_type(&group));
    }
    let mut members = Vec::new();
    for one in group.members {
        let Some(consumer) = one.consumer else { continue };
        let member = described::Member::default()
            .with_member_id(text(one.member.id))
            .with_instance_id(one.member.instance.map(text))
            .with_rack_id(consumer.rack.map(text))
            .with_member_epoch(consumer.epoch)
            .with_client_id(text(one.client_id))
            .with_client_host(text(one.client_host))
            .with_subscribed_topic_names(consumer.topics.into_iter().map(|name| text(name).into()).collect())
            .with_subscribed_topic_regex(consumer.pattern.map(text))
            .with_assignment(assignment(client, &consumer.assigned)?)
            .with_target_assignment(assignment(client, &consumer.target)?);
        let is_upgraded = consumer.kind == GroupType::Consumer;
        members.push(if client.version >= 1 { member.with_member_type(is_upgraded.into()) } else { member });
    }
    Ok(described::DescribedGroup::default()
        .with_group_state(text(state_name(group.summary.state)))
        .with_group_epoch(group.generation)
        .with_assignment_epoch(group.generation)
        .with_assignor_name(text(group.protocol))
        .with_members(members))
}

fn assignment(client: &Client, partitions: &Partitions) -> Result<described::Assignment, Error> {
    let topics = describable(client, partitions)?.into_iter().map(|(id, name, indexes)| {
        described::TopicPartitions::default().with_topic_id(id).with_topic_name(name).with_partitions(indexes)
    });
    Ok(described::Assignment::default().with_topic_partitions(topics.collect()))
}

/// A member's partitions by topic, without the topics that were deleted.
pub fn describable(
    client: &Client,
    partitions: &Partitions,
) -> Result<Vec<(Uuid, TopicName, Vec<i32>)>, Error> {
    let mut topics = Vec::new();
    for (id, indexes) in by_topic(partitions) {
        let Some(topic) = client.image.topic(id) else { continue };
        if client.rights.require(Operation::Describe, Resource::Topic(&topic.name)).is_err() {
            return Err(Error::new(
                ErrorCode::TopicDenied,
                "the group reads a topic that this user may not describe",
            ));
        }
        topics.push((Uuid::from_bytes(id.0), text(&*topic.name).into(), indexes));
    }
    Ok(topics)
}
