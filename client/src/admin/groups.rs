//! Administration of consumer groups and queues. It needs their coordinators, and no quorum.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::future::{join_all, try_join_all};
use futures::{StreamExt, stream};
use raftline_proto::{self as proto, ErrorCode, v1};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::{Admin, Group, GroupMember, GroupPartition, GroupSummary, Lag, PATIENCE, present};
use crate::cluster::{Lane, UNREACHABLE};
use crate::coordinator::{self, Coordinator};
use crate::routes::Address;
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

    /// A group's commits: for each partition, the offset of the next record to read. A queue has none.
    pub async fn group_offsets(&self, group: &str) -> Result<BTreeMap<TopicPartition, u64>> {
        commits(&Coordinator::new(self.cluster.clone(), group)?).await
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
    ///
    /// A queue must have no members, and forgets a whole topic only. Its start offsets are returned.
    pub async fn delete_group_offsets(
        &self,
        group: &str,
        topic: &str,
        partitions: &[u32],
    ) -> Result<BTreeMap<TopicPartition, u64>> {
        let coordinator = Coordinator::new(self.cluster.clone(), group)?;
        let described = describe(&coordinator).await?;
        let route = self.cluster.route(topic).await.map_err(Error::from_wire)?;
        if is_queue(&described) {
            return self.delete_queue_topic(group, topic, partitions).await;
        }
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
        let is_queue = is_queue(&described);
        let members: Vec<_> = described.members.into_iter().map(GroupMember::from_wire).collect();
        let mut progress = BTreeMap::<_, (Option<u64>, Option<String>)>::new();
        let mut queue_partitions = Vec::new();
        if is_queue {
            queue_partitions = self.describe_queue(group).await?;
        } else {
            for (partition, offset) in commits(&coordinator).await? {
                progress.entry(partition).or_default().0 = Some(offset);
            }
            for member in &members {
                for partition in &member.partitions {
                    progress.entry(partition.clone()).or_default().1 = Some(member.id.clone());
                }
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
            queue_partitions,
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
            answer.map(|answer| answer.into_inner().groups).map_err(|error| error.context(&broker))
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
}

pub(super) fn is_queue(described: &v1::DescribeGroupResponse) -> bool {
    described.group.as_ref().is_some_and(|group| group.r#type() == v1::GroupType::Share)
}

pub(super) async fn describe(coordinator: &Coordinator) -> Result<v1::DescribeGroupResponse> {
    let request = &v1::DescribeGroupRequest { group: coordinator.group.clone() };
    let answer =
        coordinator.call(PATIENCE.total, |mut c| async move { c.describe_group(request.clone()).await });
    answer.await.map_err(Error::from_wire)
}

pub(super) async fn commits(coordinator: &Coordinator) -> Result<BTreeMap<TopicPartition, u64>> {
    let request = &v1::FetchGroupOffsetsRequest { group: coordinator.group.clone(), ..Default::default() };
    let answer =
        coordinator.call(PATIENCE.total, |mut c| async move { c.fetch_group_offsets(request.clone()).await });
    let offsets = answer.await.map_err(Error::from_wire)?.offsets.into_iter();
    Ok(offsets.map(|commit| (TopicPartition::new(commit.topic, commit.partition), commit.offset)).collect())
}
