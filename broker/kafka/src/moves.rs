//! ElectLeaders, AlterPartitionReassignments and ListPartitionReassignments, and the broker settings
//! with which Kafka's tools throttle a reassignment.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexMap;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_partition_reassignments_response::{
    ReassignablePartitionResponse, ReassignableTopicResponse,
};
use kafka_protocol::messages::elect_leaders_response::{PartitionResult, ReplicaElectionResult};
use kafka_protocol::messages::list_partition_reassignments_response::{
    OngoingPartitionReassignment, OngoingTopicReassignment,
};
use kafka_protocol::messages::*;
use raftline_metadata::access::{Operation, Resource};
use raftline_proto::limits::MAX_PARTITIONS_PER_REQUEST;
use raftline_proto::v1::start_moves_request::Goal;
use raftline_proto::{Error, ErrorCode, v1};

use super::errors::{self, Refusal, check_count};
use super::{Client, node_ids, text, topic_name};

/// Either sets the one throttle of the cluster.
pub const THROTTLE_SETTINGS: [&str; 2] =
    ["follower.replication.throttled.rate", "leader.replication.throttled.rate"];

const PREFERRED_ELECTION: i8 = 0;
const UNCLEAN_ELECTION: i8 = 1;

/// `rates` are the values that one request gives to [`THROTTLE_SETTINGS`]. With none, it resets them.
pub async fn set_throttle(client: &Client, rates: &[String], validate_only: bool) -> Result<(), Refusal> {
    let parse = |rate: &String| {
        let why = format!("{rate:?} is not a rate: give a number of bytes per second, from 1");
        rate.trim()
            .parse()
            .ok()
            .filter(|rate| *rate > 0)
            .ok_or(Refusal::new(ResponseError::InvalidConfig, why))
    };
    let bytes_per_second = rates.iter().map(parse).collect::<Result<Vec<u64>, _>>()?.into_iter().min();
    if !validate_only {
        client
            .node
            .admin
            .set_throttle(&client.caller.identity, v1::SetThrottleRequest { bytes_per_second })
            .await?;
    }
    Ok(())
}

pub async fn elect_leaders(
    client: &mut Client,
    request: ElectLeadersRequest,
) -> Result<ElectLeadersResponse, Error> {
    if ![PREFERRED_ELECTION, UNCLEAN_ELECTION].contains(&request.election_type) && client.version > 0 {
        return Ok(ElectLeadersResponse::default().with_error_code(ResponseError::InvalidRequest.code()));
    }
    let force = request.election_type == UNCLEAN_ELECTION;
    let named = request.topic_partitions.iter().flatten();
    let named: Vec<_> =
        named.flat_map(|it| it.partitions.iter().map(|index| (it.topic.as_str(), *index))).collect();
    check_count(named.len(), MAX_PARTITIONS_PER_REQUEST, "partitions")?;
    let mut results = BTreeMap::<String, BTreeMap<i32, Result<(), Refusal>>>::new();
    let mut partitions = Vec::new();
    let allowed = client.rights.require(Operation::Alter, Resource::Cluster);
    for (topic, index) in named {
        let topic = &*topic_name(topic);
        let found = allowed.clone().and_then(|()| client.image.find_partition(topic, index as u32));
        partitions.extend(
            found.is_ok().then(|| v1::Selector { topic: topic.into(), partition: Some(index as u32) }),
        );
        results.entry(topic.into()).or_default().insert(index, found.map(drop).map_err(Refusal::from));
    }
    let mut response = ElectLeadersResponse::default();
    // To the controller, an empty list would mean every partition.
    if request.topic_partitions.is_none() || !partitions.is_empty() {
        match client
            .node
            .admin
            .elect_leaders(
                &client.caller.identity,
                v1::ElectLeadersRequest { partitions, force, dry_run: false },
            )
            .await
        {
            Ok(answer) => {
                for v1::Election { topic, partition, error, .. } in answer.elections {
                    let result = error.map_or(Ok(()), |error| Err(election_refusal(error.into(), force)));
                    results.entry(topic).or_default().insert(partition as i32, result);
                }
            }
            Err(error) => {
                let refusal = Refusal::from(error);
                // The first version has no error of its own.
                response.error_code = if client.version > 0 { refusal.code.code() } else { 0 };
                let asked =
                    results.values_mut().flat_map(BTreeMap::values_mut).filter(|result| result.is_ok());
                asked.for_each(|result| *result = Err(refusal.clone()));
            }
        }
    }
    let topics = results.into_iter().map(|(topic, results)| {
        let results = results.into_iter().map(|(index, result)| {
            let (code, message) = errors::fields(&result);
            PartitionResult::default()
                .with_partition_id(index)
                .with_error_code(code)
                .with_error_message(message)
        });
        ReplicaElectionResult::default()
            .with_topic(TopicName(text(topic)))
            .with_partition_result(results.collect())
    });
    Ok(response.with_replica_election_results(topics.collect()))
}

fn election_refusal(error: Error, force: bool) -> Refusal {
    match error.code {
        ErrorCode::NoCandidate if !force => {
            Refusal::new(ResponseError::PreferredLeaderNotAvailable, error.message)
        }
        _ => error.into(),
    }
}

pub async fn alter_partition_reassignments(
    client: &mut Client,
    request: AlterPartitionReassignmentsRequest,
) -> Result<AlterPartitionReassignmentsResponse, Error> {
    let wanted =
        || request.topics.iter().flat_map(|topic| topic.partitions.iter().map(move |it| (&topic.name, it)));
    check_count(wanted().count(), MAX_PARTITIONS_PER_REQUEST, "partitions")?;
    let (mut partitions, mut refused) = (Vec::new(), BTreeMap::new());
    // The controller refuses the others, whatever they ask for.
    let is_allowed = client.rights.allows(Operation::Alter, Resource::Cluster);
    for (name, it) in wanted().filter(|_| is_allowed) {
        let (topic, partition) = (topic_name(name), it.partition_index as u32);
        // Null cancels a move here, and an empty list does so for the controller.
        if it.replicas.as_ref().is_some_and(Vec::is_empty) {
            let refusal =
                Refusal::new(ResponseError::InvalidReplicaAssignment, "a partition needs a replica");
            refused.insert((topic, partition), refusal);
        } else {
            let replicas = it.replicas.iter().flatten().map(|id| id.0 as u32).collect();
            partitions.push(v1::Assignment { topic, partition, replicas });
        }
    }
    let keep_replica_count = !request.allow_replication_factor_change;
    let goal = Some(Goal::Assignments(v1::Assignments { partitions, keep_replica_count }));
    let answer = client
        .node
        .admin
        .start_moves(&client.caller.identity, v1::StartMovesRequest { goal, ..Default::default() })
        .await;
    let answer = answer.map_err(Refusal::from);
    let (code, message) = errors::fields(&answer);
    let response = AlterPartitionReassignmentsResponse::default()
        .with_allow_replication_factor_change(request.allow_replication_factor_change)
        .with_error_code(code)
        .with_error_message(message);
    let Ok(answer) = answer else { return Ok(response) };
    for v1::RefusedAssignment { topic, partition, error } in answer.refused {
        refused.insert((topic, partition), Error::from(error.unwrap_or_default()).into());
    }
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|it| {
            let refusal = refused.get(&(topic_name(&topic.name), it.partition_index as u32));
            let (code, message) = errors::fields(&refusal.cloned().map_or(Ok(()), Err));
            ReassignablePartitionResponse::default()
                .with_partition_index(it.partition_index)
                .with_error_code(code)
                .with_error_message(message)
        });
        ReassignableTopicResponse::default()
            .with_name(topic.name.clone())
            .with_partitions(partitions.collect())
    });
    Ok(response.with_responses(topics.collect()))
}

/// A partition that is unknown, or is not moving, is left out.
pub async fn list_partition_reassignments(
    client: &mut Client,
    request: ListPartitionReassignmentsRequest,
) -> Result<ListPartitionReassignmentsResponse, Error> {
    let (code, message) =
        errors::fields(&client.rights.require(Operation::Describe, Resource::Cluster).map_err(Refusal::from));
    let response =
        ListPartitionReassignmentsResponse::default().with_error_code(code).with_error_message(message);
    if code != 0 {
        return Ok(response);
    }
    let image = &client.image;
    let named = request.topics.as_ref().map(|topics| {
        let named =
            topics.iter().flat_map(|it| it.partition_indexes.iter().map(|index| (&it.name, *index as u32)));
        named.filter_map(|(name, index)| image.find_partition(name, index).ok()).collect::<BTreeSet<_>>()
    });
    let mut topics = IndexMap::<&str, Vec<_>>::new();
    for id in image.moving().filter(|id| named.as_ref().is_none_or(|named| named.contains(id))) {
        let Some((topic, state)) =
            image.partition(id).filter(|(topic, _)| client.rights.sees_topic(&topic.name))
        else {
            continue;
        };
        topics.entry(&topic.name).or_default().push(
            OngoingPartitionReassignment::default()
                .with_partition_index(id.index as i32)
                .with_replicas(node_ids(&state.replicas))
                .with_adding_replicas(node_ids(state.target().iter().filter(|id| state.is_adding(**id))))
                .with_removing_replicas(node_ids(
                    state.replicas.iter().filter(|id| !state.target().contains(id)),
                )),
        );
    }
    let topics = topics.into_iter().map(|(name, partitions)| {
        OngoingTopicReassignment::default().with_name(TopicName(text(name))).with_partitions(partitions)
    });
    Ok(response.with_topics(topics.collect()))
}
