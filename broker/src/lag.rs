//! The lag of the groups that this broker coordinates. Each partition's end is looked up once, however
//! many groups read it, and a leader that does not answer hides only its own partitions.
//!
//! Lag is counted up to the high watermark, as in Kafka, so it grows while an open transaction holds the readers. It is
//! unknown in a partition whose end is unknown, and in one that has records and no commit. A queue's lag is
//! the number of its unfinished records, which only the leaders know, so each queue costs a call to them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use raftline_client::Lag;
use raftline_coordinator::group::{Description, GroupState, GroupType, Summary, TopicOffsets};
use raftline_metadata::Image;
use raftline_metadata::access::Rights;
use raftline_proto::PartitionId;
use raftline_proto::consumer_protocol::{Assignment, PROTOCOL_TYPE};
use raftline_proto::internal::{GetGroupLagsResponse, GroupLag, QueueFigures};
use tokio::time::timeout;

use crate::api::Api;
use crate::blocking::blocking;
use crate::node::Node;
use crate::queue_figures;

pub const MAX_GROUPS: usize = 1000;
const MAX_QUEUES: usize = 500;
const MAX_TOPICS: usize = 20;
const PATIENCE: Duration = Duration::from_secs(2);
/// Longer than the description of a queue waits for a leader.
const QUEUE_PATIENCE: Duration = Duration::from_millis(3500);

/// By topic name, the partitions that have a commit or an owner, each with its commit.
type Progress = BTreeMap<String, BTreeMap<PartitionId, Option<u64>>>;

struct TopicLag {
    name: String,
    sum: u64,
    known_partitions: u64,
    unknown_partitions: u64,
    queue: Option<QueueFigures>,
}

pub async fn of_coordinated(api: &Api) -> GetGroupLagsResponse {
    let node = api.node.clone();
    let (groups, ids, queues) = blocking(move || {
        let image = node.metadata.image().unwrap_or_default();
        let (queues, groups): (Vec<_>, Vec<_>) =
            node.groups.loaded().into_iter().partition(|(group, _)| group.summary.kind == GroupType::Share);
        let groups = groups.into_iter();
        let groups =
            Vec::from_iter(groups.map(|(group, commits)| (progress(&group, commits, &image), group.summary)));
        let ids = groups.iter().flat_map(|(progress, _)| progress.values()).flat_map(BTreeMap::keys);
        let ids = BTreeSet::from_iter(ids.copied());
        (
            groups,
            Arc::<[_]>::from_iter(ids),
            Vec::from_iter(queues.into_iter().map(|(group, _)| group.summary)),
        )
    })
    .await;
    let (ends, queues) =
        tokio::join!(api.proxy.known_high_watermarks(&ids, PATIENCE), of_queues(&api.node, queues));
    blocking(move || {
        let groups = groups.into_iter().map(|(progress, group)| lag(group, of_commits(progress, &ends)));
        let mut groups = Vec::from_iter(groups.chain(queues));
        let total = groups.len() as u64;
        most_lag_first(&mut groups);
        groups.truncate(MAX_GROUPS);
        GetGroupLagsResponse { total, groups }
    })
    .await
}

/// A queue that is beyond the limit, or is not described in time, has an unknown lag.
async fn of_queues(node: &Node, mut queues: Vec<Summary>) -> Vec<GroupLag> {
    let unknown = |queue| GroupLag { unknown_partitions: 1, ..lag(queue, Vec::new()) };
    queues.sort_by_cached_key(|queue| (Reverse(queue.members), queue.name.clone()));
    let unmeasured = queues.split_off(MAX_QUEUES.min(queues.len()));
    let measured = queues.into_iter().map(|queue| async move {
        let described = timeout(QUEUE_PATIENCE, node.queue_admin.describe(&Rights::ALL, &queue.name)).await;
        let Ok(Ok(partitions)) = described else { return unknown(queue) };
        let topics = queue_figures::by_topic(partitions, node.clock.now().unix_ms).into_iter();
        lag(queue, topics.map(|(name, partitions)| of_queue_topic(name, partitions)).collect())
    });
    join_all(measured).await.into_iter().chain(unmeasured.into_iter().map(unknown)).collect()
}

fn of_queue_topic(name: String, partitions: Vec<QueueFigures>) -> TopicLag {
    let (count, figures) = (partitions.len() as u64, queue_figures::sum(partitions));
    TopicLag {
        name,
        sum: figures.waiting + figures.in_flight,
        known_partitions: count - figures.unknown_partitions,
        unknown_partitions: figures.unknown_partitions,
        queue: Some(figures),
    }
}

/// Leaves out the groups and the topics that the caller may not describe.
pub fn seen_with(rights: &Rights, mut lags: GetGroupLagsResponse) -> GetGroupLagsResponse {
    if !rights.are_all() {
        lags.groups.retain(|group| rights.sees_group(&group.name));
        lags.total = lags.groups.len() as u64;
        for group in &mut lags.groups {
            group.topics.retain(|topic, _| rights.sees_topic(topic));
            group.queues.retain(|topic, _| rights.sees_topic(topic));
            group.unlisted_queues = None;
            group.lag = group.topics.values().sum();
            let before: u64 = group.unknown_by_topic.values().sum();
            group.unknown_by_topic.retain(|topic, _| rights.sees_topic(topic));
            let hidden = before - group.unknown_by_topic.values().sum::<u64>();
            // The caller may see the unlisted topics, whose lag the new sum lacks.
            group.unknown_partitions =
                group.unknown_partitions.saturating_sub(hidden) + group.unlisted_partitions;
        }
    }
    lags
}

pub fn most_lag_first(groups: &mut [GroupLag]) {
    groups.sort_by_cached_key(|group| (Reverse((group.lag, group.unknown_partitions)), group.name.clone()));
}

/// What is known of a group's whole lag, by the rule of [`raftline_client::Group::lag`].
pub fn total(group: &GroupLag) -> Lag {
    let is_unplaced = group.topics.is_empty() && group.members > 0;
    Lag::new(group.lag, !is_unplaced && group.unknown_partitions == 0)
}

fn progress(group: &Description, commits: BTreeMap<String, TopicOffsets>, image: &Image) -> Progress {
    let mut progress = Progress::new();
    let consumers = group.members.iter().filter(|_| group.summary.protocol_type == PROTOCOL_TYPE);
    let assignments = consumers.filter_map(|member| Assignment::decode(&member.assignment).ok());
    for assigned in assignments.flat_map(|assignment| assignment.partitions) {
        let Some(topic) = image.topic_named(&assigned.topic) else { continue };
        for index in assigned.partitions {
            progress
                .entry(assigned.topic.clone())
                .or_default()
                .insert(PartitionId::new(topic.id, index), None);
        }
    }
    for (name, TopicOffsets { id, partitions }) in commits {
        // Kafka's clients commit a negative offset to say that they have none.
        let committed = partitions.into_iter().filter_map(|(index, committed)| {
            Some((PartitionId::new(id, index), Some(u64::try_from(committed.offset).ok()?)))
        });
        progress.entry(name).or_default().extend(committed);
    }
    progress.retain(|_, partitions| !partitions.is_empty());
    progress
}

fn of_commits(progress: Progress, ends: &BTreeMap<PartitionId, u64>) -> Vec<TopicLag> {
    let of_topic = |(name, partitions): (String, BTreeMap<PartitionId, Option<u64>>)| {
        let known = partitions.iter().filter_map(|(id, committed)| match ends.get(id)? {
            0 => Some(0),
            end => Some(end.saturating_sub((*committed)?)),
        });
        let (known_partitions, sum) = known.fold((0, 0), |(count, sum), lag| (count + 1, sum + lag));
        TopicLag {
            name,
            sum,
            known_partitions,
            unknown_partitions: partitions.len() as u64 - known_partitions,
            queue: None,
        }
    };
    progress.into_iter().map(of_topic).collect()
}

fn lag(group: Summary, mut topics: Vec<TopicLag>) -> GroupLag {
    topics.sort_by_key(|topic| Reverse((topic.sum, topic.unknown_partitions)));
    let (listed, unlisted) = topics.split_at(MAX_TOPICS.min(topics.len()));
    let doubtful = listed.iter().filter(|topic| topic.unknown_partitions > 0);
    let state = match group.state {
        GroupState::Empty => "empty",
        GroupState::PreparingRebalance
        | GroupState::CompletingRebalance
        | GroupState::Assigning
        | GroupState::Reconciling => "rebalancing",
        GroupState::Stable => "stable",
    };
    GroupLag {
        name: group.name,
        state: state.into(),
        r#type: group.kind.name().into(),
        members: group.members as u64,
        classic_members: group.classic_members as u64,
        reconciling_members: group.reconciling_members as u64,
        lag: topics.iter().map(|topic| topic.sum).sum(),
        unknown_partitions: topics.iter().map(|topic| topic.unknown_partitions).sum(),
        topics: listed.iter().map(|topic| (topic.name.clone(), topic.sum)).collect(),
        unknown_by_topic: doubtful.map(|topic| (topic.name.clone(), topic.unknown_partitions)).collect(),
        unlisted_partitions: unlisted.iter().map(|topic| topic.known_partitions).sum(),
        queues: listed.iter().filter_map(|topic| Some((topic.name.clone(), topic.queue?))).collect(),
        unlisted_queues: unlisted
            .iter()
            .filter_map(|topic| topic.queue)
            .reduce(|a, b| queue_figures::sum([a, b])),
    }
}
