//! The lag of the groups that this broker coordinates. Each partition's end is looked up once, however
//! many groups read it, and a leader that does not answer hides only its own partitions.
//!
//! Lag is counted up to the high watermark, as in Kafka, so it grows while an open transaction holds the readers. It is
//! unknown in a partition whose end is unknown, and in one that has records and no commit.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use raftline_client::Lag;
use raftline_coordinator::group::{Description, GroupState, Summary, TopicOffsets};
use raftline_metadata::Image;
use raftline_metadata::access::Rights;
use raftline_proto::PartitionId;
use raftline_proto::consumer_protocol::{Assignment, PROTOCOL_TYPE};
use raftline_proto::internal::{GetGroupLagsResponse, GroupLag};

use crate::api::Api;
use crate::blocking::blocking;

pub const MAX_GROUPS: usize = 1000;
const MAX_TOPICS: usize = 20;
const PATIENCE: Duration = Duration::from_secs(2);

/// By topic name, the partitions that have a commit or an owner, each with its commit.
type Progress = BTreeMap<String, BTreeMap<PartitionId, Option<u64>>>;

struct TopicLag {
    name: String,
    sum: u64,
    known_partitions: u64,
    unknown_partitions: u64,
}

pub async fn of_coordinated(api: &Api) -> GetGroupLagsResponse {
    let node = api.node.clone();
    let (groups, ids) = blocking(move || {
        let image = node.metadata.image().unwrap_or_default();
        let groups = node.groups.loaded().into_iter();
        let groups =
            Vec::from_iter(groups.map(|(group, commits)| (progress(&group, commits, &image), group.summary)));
        let ids = groups.iter().flat_map(|(progress, _)| progress.values()).flat_map(BTreeMap::keys);
        let ids = BTreeSet::from_iter(ids.copied());
        (groups, Arc::<[_]>::from_iter(ids))
    })
    .await;
    let ends = api.proxy.known_high_watermarks(&ids, PATIENCE).await;
    blocking(move || {
        let total = groups.len() as u64;
        let mut groups: Vec<_> =
            groups.into_iter().map(|(progress, group)| lag(group, progress, &ends)).collect();
        most_lag_first(&mut groups);
        groups.truncate(MAX_GROUPS);
        GetGroupLagsResponse { total, groups }
    })
    .await
}

/// Leaves out the groups and the topics that the caller may not describe.
pub fn seen_with(rights: &Rights, mut lags: GetGroupLagsResponse) -> GetGroupLagsResponse {
    if !rights.are_all() {
        lags.groups.retain(|group| rights.sees_group(&group.name));
        lags.total = lags.groups.len() as u64;
        for group in &mut lags.groups {
            group.topics.retain(|topic, _| rights.sees_topic(topic));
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

fn lag(group: Summary, progress: Progress, ends: &BTreeMap<PartitionId, u64>) -> GroupLag {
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
        }
    };
    let mut topics: Vec<_> = progress.into_iter().map(of_topic).collect();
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
    }
}
