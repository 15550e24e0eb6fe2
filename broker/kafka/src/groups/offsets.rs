//! OffsetCommit, TxnOffsetCommit, OffsetFetch and OffsetDelete.
//!
//! The newest versions of the first three name topics by id. The coordinator and the ACLs go by name, so
//! an id is resolved here, and is checked again at the coordinator in case the topic has been recreated.

use std::collections::{HashMap, HashSet};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::offset_delete_response::{
    OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};
use kafka_protocol::messages::offset_fetch_response::*;
use kafka_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use kafka_protocol::messages::*;
use raftline_coordinator::group::{Commit, Committed, MemberRef, OffsetCommit, PartitionResults};
use raftline_metadata::Image;
use raftline_metadata::access::{Operation, Resource};
use raftline_proto::limits::MAX_PARTITIONS_PER_REQUEST;
use raftline_proto::{Error, ErrorCode, LeaderEpoch, TopicId};
use uuid::Uuid;

use super::{MAX_GROUPS_PER_REQUEST, code_of, codes, member};
use crate::errors::check_count;
use crate::transactions::writer;
use crate::{Client, TopicRef, text, topic_name};
use raftline_broker::Claim;

/// A topic as the coordinator takes it.
struct Resolved {
    name: String,
    /// Present if the request names the topic by id.
    id: Option<TopicId>,
}

/// `None` for an id that no topic has.
fn resolve(topic: &TopicRef, image: &Image) -> Option<Resolved> {
    match topic {
        TopicRef::Name(name) => Some(Resolved { name: topic_name(name), id: None }),
        TopicRef::Id(_) => {
            topic.find(image).ok().map(|found| Resolved { name: found.name.to_string(), id: Some(found.id) })
        }
    }
}

/// For each partition of a commit, its offset, or `None` if its topic id is unknown. The two kinds of
/// commit have the same fields, in types of their own.
macro_rules! offsets {
    ($client:expr, $request:expr, $by_id:expr) => {{
        let count = $request.topics.iter().map(|topic| topic.partitions.len()).sum();
        check_count(count, MAX_PARTITIONS_PER_REQUEST, "partitions")?;
        let all = $request.topics.iter().flat_map(|topic| {
            let found = resolve(&TopicRef::new($by_id, topic.name.clone(), topic.topic_id), &$client.image);
            topic.partitions.iter().map(move |partition| {
                found.as_ref().map(|found| OffsetCommit {
                    topic: found.name.clone(),
                    topic_id: found.id,
                    partition: partition.partition_index as u32,
                    offset: partition.committed_offset,
                    leader_epoch: u32::try_from(partition.committed_leader_epoch).ok().map(LeaderEpoch),
                    metadata: partition.committed_metadata.as_deref().unwrap_or_default().to_owned(),
                })
            })
        });
        Selection::of(all, $by_id)
    }};
}

/// Which partitions of a commit go to the coordinator: all but those with an unknown topic id.
struct Selection {
    is_sent: Vec<bool>,
    by_id: bool,
}

impl Selection {
    fn of(all: impl Iterator<Item = Option<OffsetCommit>>, by_id: bool) -> (Self, Vec<OffsetCommit>) {
        let mut is_sent = Vec::new();
        let sent = all.inspect(|offset| is_sent.push(offset.is_some())).flatten().collect();
        (Self { is_sent, by_id }, sent)
    }

    /// The code of each partition in the request, given the coordinator's answer about those that it got.
    fn codes(self, answer: Result<PartitionResults, Error>) -> impl Iterator<Item = i16> {
        let for_all = answer.is_err().then(|| code_of(&answer));
        let mut verdicts = answer.into_iter().flatten();
        self.is_sent.into_iter().map(move |is_sent| {
            for_all.unwrap_or_else(|| match is_sent.then(|| verdicts.next()).flatten() {
                None => ResponseError::UnknownTopicId.code(),
                Some(Err(error)) if self.by_id && error.code == ErrorCode::UnknownTopic => {
                    ResponseError::UnknownTopicId.code()
                }
                Some(verdict) => code_of(&verdict),
            })
        })
    }
}

macro_rules! verdicts {
    ($request:expr, $codes:expr, $topic:ty, $partition:ty) => {{
        let topics = $request.topics.into_iter().map(|topic| {
            let partitions = topic.partitions.iter().zip(&mut $codes).map(|(partition, code)| {
                <$partition>::default().with_partition_index(partition.partition_index).with_error_code(code)
            });
            <$topic>::default()
                .with_partitions(partitions.collect())
                .with_name(topic.name)
                .with_topic_id(topic.topic_id)
        });
        topics.collect()
    }};
}

pub async fn offset_commit(
    client: &mut Client,
    request: OffsetCommitRequest,
) -> Result<OffsetCommitResponse, Error> {
    let (selection, offsets) = offsets!(client, request, client.version >= 10);
    let commit = Commit {
        group: request.group_id.to_string(),
        member: member(&request.member_id, &request.group_instance_id),
        generation: Some(request.generation_id_or_member_epoch).filter(|&generation| generation >= 0),
        offsets,
        within: None,
    };
    let verdicts = client.node.groups.commit_offsets(&client.rights, &commit).await;
    // To Kafka's clients, whoever commits from outside a group with members is an unknown member.
    let mut codes = selection.codes(verdicts.map_err(|error| match error.code {
        ErrorCode::GroupNotEmpty => Error { code: ErrorCode::UnknownMember, ..error },
        _ => error,
    }));
    let topics = verdicts!(request, codes, OffsetCommitResponseTopic, OffsetCommitResponsePartition);
    Ok(OffsetCommitResponse::default().with_topics(topics))
}

pub async fn txn_offset_commit(
    client: &mut Client,
    request: TxnOffsetCommitRequest,
) -> Result<TxnOffsetCommitResponse, Error> {
    let (selection, offsets) = offsets!(client, request, client.version >= 6);
    let commit = Commit {
        group: request.group_id.to_string(),
        member: member(&request.member_id, &request.group_instance_id),
        generation: Some(request.generation_id_or_member_epoch).filter(|&generation| generation >= 0),
        offsets,
        within: None,
    };
    let claim = Claim { name: request.transactional_id.to_string(), joins: client.version >= 5 };
    let writer = writer(request.producer_id, request.producer_epoch);
    let verdicts =
        match client.node.groups.commit_offsets_within(&client.rights, commit, &claim, writer).await {
            Ok(verdicts) => Ok(verdicts),
            Err(error) => {
                Err(Error { code: code_for_producer(client, &request.group_id, &error).await, ..error })
            }
        };
    let mut codes = selection.codes(verdicts);
    let topics = verdicts!(request, codes, TxnOffsetCommitResponseTopic, TxnOffsetCommitResponsePartition);
    Ok(TxnOffsetCommitResponse::default().with_topics(topics))
}

/// Producers know fewer codes than consumers do, and take the others for fatal. From version 6 they can
/// tell a stale member epoch and a missing group from a wrong generation (KIP-1319).
async fn code_for_producer(client: &Client, group: &str, error: &Error) -> ErrorCode {
    use ErrorCode::*;
    match error.code {
        ProducerFenced => StaleProducerEpoch,
        StaleMemberEpoch if client.version >= 6 => StaleMemberEpoch,
        StaleMemberEpoch | FencedMemberEpoch => IllegalGeneration,
        // The coordinator gives this code for a missing group too.
        IllegalGeneration if client.version >= 6 => {
            match client.node.groups.describe(&client.rights, group).await {
                Err(error) if error.code == UnknownGroup => UnknownGroup,
                _ => IllegalGeneration,
            }
        }
        code if error.is_retriable() && code != CoordinatorLoading => CoordinatorNotAvailable,
        code => code,
    }
}

/// A partition's commit if it has one, or an error code.
type Lookup = Result<Option<Committed>, i16>;
/// For each topic, its partitions by index.
type Offsets = Vec<(TopicRef, Vec<(i32, Lookup)>)>;

/// An error code, and the offsets of the wanted partitions or else of all.
async fn look_up(
    client: &Client,
    group: &str,
    reader: Option<(MemberRef, i32)>,
    wanted: Option<Vec<(TopicRef, Vec<i32>)>>,
    only_stable: bool,
) -> Result<(i16, Offsets), Error> {
    check_count(
        wanted.iter().flatten().map(|(_, indexes)| indexes.len()).sum(),
        MAX_PARTITIONS_PER_REQUEST,
        "partitions",
    )?;
    let names: Option<Vec<_>> = wanted.as_ref().map(|wanted| {
        wanted.iter().filter_map(|(topic, _)| Some(resolve(topic, &client.image)?.name)).collect()
    });
    let found = async {
        if let Some((who, epoch)) = &reader {
            client.node.groups.check_reader(&client.rights, group, who, *epoch).await?;
        }
        let unstable = if only_stable {
            client.node.groups.unstable_offsets(&client.rights, group).await?
        } else {
            Default::default()
        };
        Ok((
            unstable,
            client.node.groups.fetch_offsets(&client.rights, group, names.as_deref(), false).await?,
        ))
    };
    let found = match found.await {
        // As in Kafka, a share group has no committed offsets.
        Err(Error { code: ErrorCode::WrongGroupType, .. }) => Ok(Default::default()),
        found => found,
    };
    let (code, (unstable, (mut found, withheld))) = (code_of(&found), found.unwrap_or_default());
    let if_stable = |topic: &str, index: u32, committed| -> Lookup {
        let is_unstable = unstable.get(topic).is_some_and(|all| all.contains(&index));
        if is_unstable { Err(ResponseError::UnstableOffsetCommit.code()) } else { Ok(committed) }
    };
    let Some(wanted) = wanted else {
        let topics = found.into_iter().map(|(name, topic)| {
            let partitions = topic
                .partitions
                .into_iter()
                .map(|(index, committed)| (index as i32, if_stable(&name, index, Some(committed))))
                .collect();
            (TopicRef::new(client.version >= 10, text(name).into(), Uuid::from_bytes(topic.id.0)), partitions)
        });
        return Ok((code, topics.collect()));
    };
    // A partition that is named twice is answered once, or its metadata could be asked for without end.
    let mut seen = HashMap::<_, HashSet<_>>::new();
    let topics = wanted.into_iter().map(|(topic, mut indexes)| {
        let seen = seen.entry(topic.clone()).or_default();
        indexes.retain(|&index| seen.insert(index));
        let readable = match resolve(&topic, &client.image) {
            _ if code != 0 => Err(code),
            None => Err(ResponseError::UnknownTopicId.code()),
            Some(resolved)
                if client.rights.require(Operation::Describe, Resource::Topic(&resolved.name)).is_ok() =>
            {
                Ok(resolved)
            }
            Some(_) => Err(ResponseError::TopicAuthorizationFailed.code()),
        };
        let mut take = |index: u32| {
            let Resolved { name, id } = readable.as_ref().map_err(|code| *code)?;
            // Consumers that ask for stable offsets retry the first, and some treat the second as fatal.
            match (withheld.contains(name, index), only_stable) {
                (true, true) => return Err(ResponseError::UnstableOffsetCommit.code()),
                (true, false) => return Err(ResponseError::UnknownTopicOrPartition.code()),
                (false, _) => {}
            }
            let offsets = found.get_mut(name).filter(|offsets| id.is_none_or(|id| id == offsets.id));
            if_stable(name, index, offsets.and_then(|offsets| offsets.partitions.remove(&index)))
        };
        (topic, indexes.into_iter().map(|index| (index, take(index as u32))).collect())
    });
    Ok((code, topics.collect()))
}

/// Version 8 put groups around the topics, in types that are otherwise the same.
macro_rules! partitions {
    ($lookups:expr, $partition:ty) => {{
        let partitions = $lookups.into_iter().map(|(index, found)| {
            let (code, committed) = found.map_or_else(|code| (code, None), |found| (0, found));
            let epoch = committed.as_ref().and_then(|committed| committed.leader_epoch);
            <$partition>::default()
                .with_partition_index(index)
                .with_error_code(code)
                .with_committed_offset(committed.as_ref().map_or(-1, |committed| committed.offset))
                .with_committed_leader_epoch(epoch.map_or(-1, |epoch| epoch.0 as i32))
                .with_metadata(Some(text(committed.map(|committed| committed.metadata).unwrap_or_default())))
        });
        partitions.collect()
    }};
}

pub async fn offset_fetch(
    client: &mut Client,
    request: OffsetFetchRequest,
) -> Result<OffsetFetchResponse, Error> {
    let mut response = OffsetFetchResponse::default();
    if client.version < 8 {
        let wanted = request.topics.map(|topics| {
            topics.into_iter().map(|topic| (TopicRef::Name(topic.name), topic.partition_indexes)).collect()
        });
        let (code, offsets) =
            look_up(client, &request.group_id, None, wanted, request.require_stable).await?;
        let topics = offsets.into_iter().map(|(topic, lookups)| {
            OffsetFetchResponseTopic::default()
                .with_name(topic.fields().0)
                .with_partitions(partitions!(lookups, OffsetFetchResponsePartition))
        });
        return Ok(response.with_error_code(code).with_topics(topics.collect()));
    }
    check_count(request.groups.len(), MAX_GROUPS_PER_REQUEST, "groups")?;
    let (by_id, mut seen) = (client.version >= 10, HashSet::new());
    for group in request.groups.into_iter().filter(|group| seen.insert(group.group_id.clone())) {
        let wanted = group.topics.map(|topics| {
            let topics = topics.into_iter();
            topics.map(|one| (TopicRef::new(by_id, one.name, one.topic_id), one.partition_indexes)).collect()
        });
        // Only a member of the consumer protocol gives an epoch.
        let who = member(&group.member_id.unwrap_or_default(), &None);
        let reader = (group.member_epoch >= 0).then_some((who, group.member_epoch));
        let (code, offsets) =
            look_up(client, &group.group_id, reader, wanted, request.require_stable).await?;
        let topics = offsets.into_iter().map(|(topic, lookups)| {
            let (name, id) = topic.fields();
            OffsetFetchResponseTopics::default()
                .with_name(name)
                .with_topic_id(id)
                .with_partitions(partitions!(lookups, OffsetFetchResponsePartitions))
        });
        response.groups.push(
            OffsetFetchResponseGroup::default()
                .with_group_id(group.group_id)
                .with_error_code(code)
                .with_topics(topics.collect()),
        );
    }
    Ok(response)
}

pub async fn offset_delete(
    client: &mut Client,
    request: OffsetDeleteRequest,
) -> Result<OffsetDeleteResponse, Error> {
    check_count(
        request.topics.iter().map(|topic| topic.partitions.len()).sum(),
        MAX_PARTITIONS_PER_REQUEST,
        "partitions",
    )?;
    let mut wanted = Vec::new();
    for topic in &request.topics {
        wanted.extend(
            topic
                .partitions
                .iter()
                .map(|partition| (topic_name(&topic.name), partition.partition_index as u32)),
        );
    }
    let deleted = client.node.groups.delete_offsets(&client.rights, &request.group_id, &wanted).await;
    let response = OffsetDeleteResponse::default().with_error_code(code_of(&deleted));
    let mut codes = codes(deleted);
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut codes).map(|(partition, code)| {
            OffsetDeleteResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(code)
        });
        OffsetDeleteResponseTopic::default().with_partitions(partitions.collect()).with_name(topic.name)
    });
    Ok(response.with_topics(topics.collect()))
}
