//! Administration of consumer groups. It needs their coordinators, and no quorum.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::future::{join_all, try_join_all};
use futures::{StreamExt, stream};
use raftline_proto::{self as proto, ErrorCode, v1};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::group_types::Target;
use super::{
    Admin, Group, GroupMember, GroupPartition, GroupSummary, Lag, OffsetChange, OffsetReset, PATIENCE,
    present,
};
use crate::cluster::{Lane, UNREACHABLE};
use crate::coordinator::{self, Coordinator};
use crate::routes::{Address, Route, at_broker};
use crate::{Error, ErrorKind, Position, Result, TopicPartition, offsets, pacing};

/// The leaders of its partitions are the coordinators.
const OFFSETS_TOPIC: &str = "__consumer_offsets";

/// The limits on finding the lag of every group.
const GROUPS_AT_ONCE: usize = 32;
const LAG_PATIENCE_EACH: Duration = Duration::from_secs(5);
const LAG_PATIENCE: Duration = Duration::from_secs(30);

impl Admin {
    /// Lists the groups that have members or offsets, in order of name. Rather than leave some out, it
    /// fails if a coordinator stays unavailable.
    pub async fn list_groups(&self) -> Result<Vec<GroupSummary>> {
        let started = Instant::now();
        loop {
            match self.ask_coordinators().await {
                Err(error) if error.is_retriable() && started.elapsed() < PATIENCE.total => {
                    sleep(pacing::pause(started.elapsed())).await;
                }
                outcome => {
                    return outcome.map_err(|error| Error::from_wire(error).during("cannot list the groups"));
                }
            }
        }
    }

    /// Describes a group's members, commits and lag, or fails with [`UnknownGroup`](crate::ErrorKind::UnknownGroup).
    pub async fn describe_group(&self, group: &str) -> Result<Group> {
        let mut group = self.describe_without_ends(group).await?;
        self.find_ends(vec![&mut group]).await?;
        Ok(group)
    }

    /// As [`list_groups`](Self::list_groups), with each group's lag. It spends 5 s at most on one group and 30 s on
    /// all, and the lag that it has not found by then is unknown.
    pub async fn list_groups_with_lag(&self) -> Result<Vec<(GroupSummary, Lag)>> {
        let listed = self.list_groups().await?;
        let deadline = Instant::now() + LAG_PATIENCE;
        let describe = |name: String| async move {
            let until = deadline.min(Instant::now() + LAG_PATIENCE_EACH);
            timeout_at(until, self.describe_without_ends(&name)).await.ok()?.ok()
        };
        let names: Vec<_> = listed.iter().map(|group| group.name.clone()).collect();
        let mut described: Vec<_> =
            stream::iter(names).map(describe).buffered(GROUPS_AT_ONCE).collect().await;
        self.find_ends(described.iter_mut().flatten().collect()).await?;
        let lags = described.iter().map(|group| group.as_ref().map_or(Lag::Unknown, Group::lag));
        Ok(listed.into_iter().zip(lags).collect())
    }

    /// A group's commits: for each partition, the offset of the next record to read.
    pub async fn group_offsets(&self, group: &str) -> Result<BTreeMap<TopicPartition, u64>> {
        commits(&Coordinator::new(self.cluster.clone(), group)?).await
    }

    /// Moves a group's commits. If it has members, this fails with [`GroupNotEmpty`](crate::ErrorKind::GroupNotEmpty), naming them.
    pub async fn reset_group(&self, group: &str, reset: OffsetReset) -> Result<Vec<OffsetChange>> {
        let coordinator = Coordinator::new(self.cluster.clone(), group)?;
        let before = commits(&coordinator).await?;
        let (are_named, mut topics) = (!reset.topics.is_empty(), BTreeSet::from_iter(reset.topics));
        if topics.is_empty() {
            let members = describe(&coordinator).await?.members.into_iter().map(GroupMember::from_wire);
            let used = members.flat_map(|member| member.partitions).chain(before.keys().cloned());
            topics.extend(used.map(|partition| (partition.topic.to_string(), None)));
        }
        let mut targets = BTreeMap::new();
        for (topic, partition) in topics {
            let route = self.cluster.route(&topic).await.map_err(Error::from_wire)?;
            if let Some(partition) = partition.filter(|partition| !route.partitions().contains(partition)) {
                return Err(Error::no_such_partition(&topic, partition, route.leaders.len()));
            }
            let mut partitions = partition.map_or_else(|| route.partitions().collect(), |one| vec![one]);
            let commit_in =
                |partition: u32| before.get(&TopicPartition::new(route.name.clone(), partition)).copied();
            let offsets = match reset.to {
                Target::Position(Position::Offset(offset)) => {
                    self.nearest(&route, &partitions, |_| offset).await?
                }
                Target::Position(position) => self.find(&route, &partitions, position).await?,
                Target::Shift(by) => {
                    partitions.retain(|partition| commit_in(*partition).is_some());
                    if partitions.is_empty() && are_named {
                        let message = format!(
                            "cannot shift group {group:?} in topic {topic:?}: it has no commit there"
                        );
                        return Err(Error::from_wire(proto::Error::new(ErrorCode::Refused, message)));
                    }
                    let shifted =
                        |partition| commit_in(partition).unwrap_or_default().saturating_add_signed(by);
                    self.nearest(&route, &partitions, shifted).await?
                }
            };
            for (&partition, offset) in partitions.iter().zip(offsets) {
                targets.insert(TopicPartition::new(route.name.clone(), partition), (route.id, offset));
            }
        }
        if !reset.dry_run {
            let offsets = targets.iter().map(|(at, &(topic_id, offset))| {
                let (topic, topic_id) = (at.topic.to_string(), topic_id.to_bytes());
                v1::GroupOffset { topic, topic_id, partition: at.partition, offset, ..Default::default() }
            });
            let request = &v1::CommitGroupOffsetsRequest {
                group: group.into(),
                offsets: offsets.collect(),
                ..Default::default()
            };
            let answer = coordinator
                .call(PATIENCE.total, |mut c| async move { c.commit_group_offsets(request.clone()).await });
            if let Some(failure) = answer.await.map_err(Error::from_wire)?.failures.pop() {
                let error = Error::from_wire(present(failure.error)?);
                return Err(
                    error.during(format_args!("cannot reset {}/{}", failure.topic, failure.partition))
                );
            }
        }
        let change =
            |(partition, (_, to))| OffsetChange { from: before.get(&partition).copied(), partition, to };
        Ok(targets.into_iter().map(change).collect())
    }

    /// Deletes a group and its commits. If it has members, this fails with [`GroupNotEmpty`](crate::ErrorKind::GroupNotEmpty),
    /// naming them.
    pub async fn delete_group(&self, group: &str) -> Result<()> {
        let coordinator = Coordinator::new(self.cluster.clone(), group)?;
        // Once the group is known to have been there, its absence means that an earlier attempt worked.
        describe(&coordinator).await?;
        let request = &v1::DeleteGroupRequest { group: group.into() };
        match coordinator
            .call(PATIENCE.total, |mut c| async move { c.delete_group(request.clone()).await })
            .await
        {
            Err(error) if error.code != ErrorCode::UnknownGroup => Err(Error::from_wire(error)),
            _ => Ok(()),
        }
    }

    /// Deletes a group's commits in these partitions of a topic, or with none named in all, and returns them.
    ///
    /// The group may have members, but this fails with [`GroupNotEmpty`](crate::ErrorKind::GroupNotEmpty) if one
    /// subscribes to the topic. It fails with [`Refused`](crate::ErrorKind::Refused) if there is no such commit.
    pub async fn delete_group_offsets(
        &self,
        group: &str,
        topic: &str,
        partitions: &[u32],
    ) -> Result<BTreeMap<TopicPartition, u64>> {
        let coordinator = Coordinator::new(self.cluster.clone(), group)?;
        describe(&coordinator).await?;
        let route = self.cluster.route(topic).await.map_err(Error::from_wire)?;
        let named = BTreeSet::from_iter(partitions.iter().copied());
        if let Some(&partition) = named.last().filter(|partition| !route.partitions().contains(partition)) {
            return Err(Error::no_such_partition(topic, partition, route.leaders.len()));
        }
        let mut doomed = commits(&coordinator).await?;
        doomed.retain(|at, _| *at.topic == *topic && (named.is_empty() || named.contains(&at.partition)));
        let what = format!("cannot delete the offsets of group {group:?} in topic {topic:?}");
        if doomed.is_empty() {
            return Err(Error::new(ErrorKind::Refused, "it has no commit there").during(what));
        }
        let partitions = doomed.keys().map(|at| at.partition).collect();
        let request = &v1::DeleteGroupOffsetsRequest {
            group: group.into(),
            topics: vec![v1::GroupPartitions { topic: topic.into(), partitions }],
        };
        let answer = coordinator
            .call(PATIENCE.total, |mut c| async move { c.delete_group_offsets(request.clone()).await });
        match answer.await.map(|mut answer| answer.failures.pop()) {
            Ok(Some(failure)) => Err(Error::from_wire(present(failure.error)?).during(what)),
            // A group ends with its last commit, so its absence means that an earlier attempt worked.
            Err(error) if error.code != ErrorCode::UnknownGroup => Err(Error::from_wire(error).during(what)),
            _ => Ok(doomed),
        }
    }

    async fn describe_without_ends(&self, group: &str) -> Result<Group> {
        let coordinator = Coordinator::new(self.cluster.clone(), group)?;
        let described = describe(&coordinator).await?;
        let members: Vec<_> = described.members.into_iter().map(GroupMember::from_wire).collect();
        let mut progress = BTreeMap::<_, (Option<u64>, Option<String>)>::new();
        for (partition, offset) in commits(&coordinator).await? {
            progress.entry(partition).or_default().0 = Some(offset);
        }
        for member in &members {
            for partition in &member.partitions {
                progress.entry(partition.clone()).or_default().1 = Some(member.id.clone());
            }
        }
        let partitions = progress.into_iter().map(|(partition, (committed, member))| GroupPartition {
            partition,
            member,
            committed,
            end: None,
            held_at: None,
        });
        let GroupSummary { name, kind, state, .. } = GroupSummary::from_wire(present(described.group)?);
        Ok(Group {
            name,
            kind,
            state,
            coordinator: coordinator.broker_id(),
            generation: described.generation,
            assignor: Some(described.protocol).filter(|name| !name.is_empty()),
            partitions: partitions.collect(),
            members,
        })
    }

    async fn ask_coordinators(&self) -> Result<Vec<GroupSummary>, proto::Error> {
        let route = match self.cluster.route(OFFSETS_TOPIC).await {
            Err(error) if error.code == ErrorCode::UnknownTopic => return Ok(Vec::new()),
            route => route?,
        };
        let unavailable = |message| proto::Error::new(ErrorCode::CoordinatorNotAvailable, message);
        let brokers: Option<BTreeSet<Address>> = route.leaders.iter().cloned().collect();
        let brokers = brokers.ok_or_else(|| unavailable("some of them have no coordinator"))?;
        let ask = |broker: Address| async move {
            let mut stub = coordinator::stub(self.cluster.channel(&broker, Lane::Group)?);
            let answer = match timeout(UNREACHABLE, stub.list_groups(v1::ListGroupsRequest {})).await {
                Ok(answer) => answer.map_err(proto::Error::from),
                Err(_) => Err(unavailable("no answer")),
            };
            answer.map(|answer| answer.into_inner().groups).map_err(|error| at_broker(&broker, error))
        };
        let groups = try_join_all(brokers.into_iter().map(ask)).await?.into_iter().flatten();
        if self.cluster.route(OFFSETS_TOPIC).await? != route {
            return Err(unavailable("their coordinators are changing"));
        }
        let groups: BTreeMap<_, _> = groups.map(|group| (group.name.clone(), group)).collect();
        Ok(groups.into_values().map(GroupSummary::from_wire).collect())
    }

    /// Fills in where the groups' partitions end. Each is looked up once, however many groups read it.
    async fn find_ends(&self, groups: Vec<&mut Group>) -> Result<()> {
        let read = groups.iter().flat_map(|group| &group.partitions);
        let read = BTreeSet::from_iter(read.map(|one| one.partition.clone()));
        let topics = Vec::from_iter(BTreeSet::from_iter(read.iter().map(|at| at.topic.to_string())));
        self.cluster.refresh(&topics).await.map_err(Error::from_wire)?;
        let ends = self.ask_ends(read, true).await;
        // In this order, records that arrive between the two questions cannot look like an open transaction.
        let stable = self.ask_ends(ends.keys().cloned().collect(), false).await;
        for one in groups.into_iter().flat_map(|group| &mut group.partitions) {
            one.end = ends.get(&one.partition).copied();
            one.held_at = stable.get(&one.partition).copied().filter(|stable| Some(*stable) < one.end);
        }
        Ok(())
    }

    /// Asks each leader once, so that an outage, which is when lag matters most, hides only its own partitions.
    async fn ask_ends(
        &self,
        partitions: BTreeSet<TopicPartition>,
        read_uncommitted: bool,
    ) -> BTreeMap<TopicPartition, u64> {
        let mut by_leader = BTreeMap::<Address, (Vec<_>, Vec<_>)>::new();
        for at in partitions {
            let Some(route) = self.cluster.known_route(&at.topic) else { continue };
            let Some(leader) = route.leader(at.partition) else { continue };
            let (names, queries) = by_leader.entry(leader.clone()).or_default();
            queries.push((proto::PartitionId::new(route.id, at.partition), Position::End));
            names.push(at);
        }
        let ask = |(leader, (names, queries)): (Address, (Vec<_>, Vec<_>))| async move {
            let answers =
                timeout(UNREACHABLE, offsets::ask(&self.cluster, &leader, &queries, read_uncommitted));
            names.into_iter().zip(answers.await.unwrap_or_default())
        };
        let answers = join_all(by_leader.into_iter().map(ask)).await.into_iter().flatten();
        answers.filter_map(|(partition, end)| Some((partition, end.ok()?))).collect()
    }

    async fn find(&self, route: &Arc<Route>, partitions: &[u32], position: Position) -> Result<Vec<u64>> {
        offsets::resolve(&self.cluster, route.clone(), partitions, position, false, PATIENCE.total).await
    }

    /// For each partition, the offset that it has which is nearest to the one that is `wanted` there.
    async fn nearest(
        &self,
        route: &Arc<Route>,
        partitions: &[u32],
        wanted: impl Fn(u32) -> u64,
    ) -> Result<Vec<u64>> {
        let (starts, ends) = tokio::try_join!(
            self.find(route, partitions, Position::Start),
            self.find(route, partitions, Position::End)
        )?;
        let bounds = partitions.iter().zip(starts).zip(ends);
        Ok(bounds.map(|((&partition, start), end)| wanted(partition).min(end).max(start)).collect())
    }
}

async fn describe(coordinator: &Coordinator) -> Result<v1::DescribeGroupResponse> {
    let request = &v1::DescribeGroupRequest { group: coordinator.group.clone() };
    let answer =
        coordinator.call(PATIENCE.total, |mut c| async move { c.describe_group(request.clone()).await });
    answer.await.map_err(Error::from_wire)
}

async fn commits(coordinator: &Coordinator) -> Result<BTreeMap<TopicPartition, u64>> {
    let request = &v1::FetchGroupOffsetsRequest { group: coordinator.group.clone(), ..Default::default() };
    let answer =
        coordinator.call(PATIENCE.total, |mut c| async move { c.fetch_group_offsets(request.clone()).await });
    let offsets = answer.await.map_err(Error::from_wire)?.offsets.into_iter();
    Ok(offsets.map(|commit| (TopicPartition::new(commit.topic, commit.partition), commit.offset)).collect())
}
