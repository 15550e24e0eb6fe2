//! ShareGroupHeartbeat and ShareGroupDescribe.

use indexmap::IndexSet;
use kafka_protocol::messages::share_group_describe_response as described;
use kafka_protocol::messages::share_group_heartbeat_response as told;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;
use raftline_coordinator::group::{ConsumerAnswer, Description, GroupType, ShareBeat};
use raftline_metadata::access::Resource;
use raftline_proto::Error;
use raftline_proto::limits::MAX_PARTITIONS_PER_REQUEST;
use uuid::Uuid;

use super::check_member_id;
use crate::errors::{Refusal, check_count, coordinator_code};
use crate::groups::admin::state_name;
use crate::groups::consumer::{by_topic, describable};
use crate::groups::{MAX_GROUPS_PER_REQUEST, wrong_type};
use crate::{Client, text};

pub async fn heartbeat(
    client: &mut Client,
    request: ShareGroupHeartbeatRequest,
) -> Result<ShareGroupHeartbeatResponse, Error> {
    let topics = request.subscribed_topic_names.as_ref().map_or(0, Vec::len);
    check_count(topics, MAX_PARTITIONS_PER_REQUEST, "topics")?;
    let response = ShareGroupHeartbeatResponse::default();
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

async fn beat(client: &Client, request: ShareGroupHeartbeatRequest) -> Result<ConsumerAnswer, Error> {
    check_member_id(&request.member_id)?;
    let beat = ShareBeat {
        group: request.group_id.to_string(),
        member: request.member_id.to_string(),
        epoch: request.member_epoch,
        client_id: client.id.to_string(),
        client_host: format!("/{}", client.caller.link.peer.ip()),
        rack: request.rack_id.as_ref().map(StrBytes::to_string),
        topics: request
            .subscribed_topic_names
            .map(|names| names.iter().map(|name| name.to_string()).collect()),
        prefers_start: false,
    };
    client.node.groups.share_heartbeat(&client.rights, beat).await
}

pub async fn describe(
    client: &mut Client,
    request: ShareGroupDescribeRequest,
) -> Result<ShareGroupDescribeResponse, Error> {
    check_count(request.group_ids.len(), MAX_GROUPS_PER_REQUEST, "groups")?;
    let mut response = ShareGroupDescribeResponse::default();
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
    if group.summary.kind != GroupType::Share {
        return Err(wrong_type(&group));
    }
    let mut members = Vec::new();
    for one in group.members {
        let Some(worker) = one.consumer else { continue };
        let topics = describable(client, &worker.assigned)?.into_iter().map(|(id, name, indexes)| {
            described::TopicPartitions::default()
                .with_topic_id(id)
                .with_topic_name(name)
                .with_partitions(indexes)
        });
        let member = described::Member::default()
            .with_member_id(text(one.member.id))
            .with_rack_id(worker.rack.map(text))
            .with_member_epoch(worker.epoch)
            .with_client_id(text(one.client_id))
            .with_client_host(text(one.client_host))
            .with_subscribed_topic_names(worker.topics.into_iter().map(|name| text(name).into()).collect())
            .with_assignment(described::Assignment::default().with_topic_partitions(topics.collect()));
        members.push(member);
    }
    Ok(described::DescribedGroup::default()
        .with_group_state(text(state_name(group.summary.state)))
        .with_group_epoch(group.generation)
        .with_assignment_epoch(group.generation)
        .with_assignor_name(text(group.protocol))
        .with_members(members))
}
