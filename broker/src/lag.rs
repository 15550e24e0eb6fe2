//! The lag of the groups that this broker coordinates. Each partition's end is looked up once, however
//! many groups read it, and a leader that does not answer hides only its own partitions.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use raftline_coordinator::group::{GroupState, Summary, TopicOffsets};
use raftline_metadata::access::Rights;
use raftline_proto::PartitionId;
use raftline_proto::internal::{GetGroupLagsResponse, GroupLag};
use raftline_proto::v1::offset_query::Position;

use crate::api::Api;
use crate::blocking::blocking;

pub const MAX_GROUPS: usize = 1000;
const MAX_TOPICS: usize = 20;
const PATIENCE: Duration = Duration::from_secs(2);

type Commits = BTreeMap<String, TopicOffsets>;

pub async fn of_coordinated(api: &Api) -> GetGroupLagsResponse {
    let node = api.node.clone();
    let (groups, ids) = blocking(move || {
        let groups = node.groups.loaded();
        let topics = groups.iter().flat_map(|(_, commits)| commits.values());
        let ids =
            topics.flat_map(|topic| topic.partitions.keys().map(|index| PartitionId::new(topic.id, *index)));
        let ids = BTreeSet::from_iter(ids);
        (groups, Arc::<[_]>::from_iter(ids))
    })
    .await;
    let ends = api.proxy.known_offsets(&ids, Position::End(true), PATIENCE).await;
    blocking(move || {
        let total = groups.len() as u64;
        let mut groups: Vec<_> =
            groups.into_iter().map(|(group, commits)| lag(group, commits, &ends)).collect();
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
        }
    }
    lags
}

pub fn most_lag_first(groups: &mut [GroupLag]) {
    groups.sort_by(|a, b| (Reverse(a.lag), &a.name).cmp(&(Reverse(b.lag), &b.name)));
}

fn lag(group: Summary, commits: Commits, ends: &BTreeMap<PartitionId, u64>) -> GroupLag {
    let mut unknown_partitions = 0;
    let mut topics = Vec::new();
    for (name, TopicOffsets { id, partitions }) in commits {
        let mut lag = 0;
        for (index, committed) in partitions {
            // Kafka's clients commit a negative offset to say that they have none.
            match (ends.get(&PartitionId::new(id, index)), u64::try_from(committed.offset)) {
                (Some(end), Ok(committed)) => lag += end.saturating_sub(committed),
                (Some(_), Err(_)) => {}
                (None, _) => unknown_partitions += 1,
            }
        }
        topics.push((name, lag));
    }
    topics.sort_by_key(|(_, lag)| Reverse(*lag));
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
        lag: topics.iter().map(|(_, lag)| lag).sum(),
        unknown_partitions,
        topics: topics.into_iter().take(MAX_TOPICS).collect(),
    }
}
