//! The task that carries out a member's calls. It outlives the consumer for long enough to leave the group.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::{FutureExt, StreamExt};
use raftline_proto::{Error, ErrorCode, TopicId, TopicPattern, v1};
use raftline_rpc::v1::topics_client::TopicsClient;
use raftline_rpc::with_limits;
use tokio::time::sleep;
use tokio_stream::StreamMap;

use super::Shared;
use super::calls::{Answer, Layout, Request};
use super::owned_partitions::Start;
use crate::cluster::Cluster;
use crate::task::sleep_until;
use crate::{Position, Reset, TopicPartition, offsets};

/// How long partitions wait for the start of another to be looked up. The fetcher takes it from there.
const LOOKUP_PATIENCE: Duration = Duration::from_secs(2);

pub(super) struct Driver(pub Arc<Shared>);

impl Driver {
    pub async fn run(self) {
        let shared = &*self.0;
        let out_of_time = async {
            shared.closing.notified().await;
            sleep(shared.config.consumer.timeout).await;
        };
        tokio::select! {
            () = drive(shared) => {}
            () = out_of_time => {}
        }
    }
}

async fn drive(shared: &Shared) {
    let mut calls = StreamMap::new();
    loop {
        let effects = {
            let mut state = shared.state.lock();
            let effects = state.member.poll(shared.clock.now().uptime);
            let cancelled: Vec<_> = calls.keys().copied().filter(|id| !state.member.awaits(*id)).collect();
            cancelled.iter().for_each(|id| _ = calls.remove(id));
            state.announce();
            if state.member.stopped().is_some() {
                return;
            }
            effects
        };
        for (id, request) in effects.calls {
            calls.insert(id, perform(shared, request).boxed().into_stream());
        }
        tokio::select! {
            Some((id, answer)) = calls.next() => {
                if let Err(error) = &answer {
                    tracing::debug!("group {:?}: {error}", shared.config.group);
                }
                shared.state.lock().member.on_answer(id, answer, shared.clock.now().uptime);
            }
            () = shared.work.notified() => {}
            () = sleep_until(&shared.clock, effects.wake_at) => {}
        }
    }
}

/// The runtime drops its tasks when it shuts down, and nobody may be left waiting then.
impl Drop for Driver {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.has_ended = true;
        state.announce();
        state.waiters.clear();
    }
}

async fn perform(shared: &Shared, request: Request) -> Result<Answer, Error> {
    let Shared { coordinator: to, pattern, .. } = shared;
    Ok(match request {
        Request::Join(join) => {
            Answer::Joined(to.attempt(|mut c| async move { c.join_group(join).await }).await?)
        }
        Request::Sync(sync) => {
            Answer::Synced(to.attempt(|mut c| async move { c.sync_group(sync).await }).await?.assignment)
        }
        Request::Leave(leave) => {
            to.attempt(|mut c| async move { c.leave_group(leave).await }).await.map(|_| Answer::Left)?
        }
        Request::Heartbeat(beat) => {
            to.attempt(|mut c| async move { c.group_heartbeat(beat).await }).await.map(|_| Answer::Alive)?
        }
        Request::Commit(commit) => {
            let answer = to.attempt(|mut c| async move { c.commit_group_offsets(commit).await }).await?;
            Answer::Committed(answer.failures)
        }
        Request::Assign(roster, assignor) => {
            let layout = layout(&to.cluster, roster.topics()).await?;
            let Some(assignor) = assignor else { return Ok(Answer::Assigned(layout, BTreeMap::new())) };
            let sizes = layout.iter().map(|(topic, (_, size))| (topic.as_str().into(), *size)).collect();
            let routes = layout.keys().filter_map(|topic| to.cluster.known_route(topic));
            let placement = routes.map(|route| (route.name.clone(), route.racks.clone())).collect();
            let assignments =
                tokio::task::spawn_blocking(move || roster.assign(&*assignor, &sizes, &placement)).await;
            let broken =
                |error| Error::new(ErrorCode::InvalidRequest, format!("the assignor failed: {error}"));
            Answer::Assigned(layout, assignments.map_err(broken)??)
        }
        Request::Load(partitions) => Answer::Loaded(load(shared, &partitions).await?),
        Request::Survey(topics) => {
            let (layout, matching) = survey(&to.cluster, pattern.as_ref(), topics).await?;
            Answer::Surveyed { layout, matching }
        }
    })
}

/// Looks up `topics` and those that match, and says which of them match.
pub(super) async fn survey(
    cluster: &Cluster,
    pattern: Option<&TopicPattern>,
    mut topics: BTreeSet<String>,
) -> Result<(Layout, BTreeSet<String>), Error> {
    let matches = |topic: &String| pattern.is_some_and(|one| one.matches(topic));
    if pattern.is_some() {
        let listed = cluster.ask_broker(|broker| async move {
            Ok(with_limits!(TopicsClient::new(broker))
                .list_topics(v1::ListTopicsRequest {})
                .await?
                .into_inner())
        });
        topics.extend(listed.await?.topics.into_iter().map(|topic| topic.name).filter(matches));
    }
    // The list may come from a broker that is behind. The routes never go back, so they decide.
    let layout = layout(cluster, topics).await?;
    let matching = layout.keys().filter(|topic| matches(topic)).cloned().collect();
    Ok((layout, matching))
}

async fn layout(cluster: &Cluster, topics: BTreeSet<String>) -> Result<Layout, Error> {
    let topics = Vec::from_iter(topics);
    cluster.refresh(&topics).await?;
    let routes = topics.iter().filter_map(|topic| cluster.known_route(topic));
    Ok(routes.map(|route| (route.name.to_string(), (route.id, route.partitions().end))).collect())
}

async fn load(shared: &Shared, partitions: &[TopicPartition]) -> Result<Vec<(TopicPartition, Start)>, Error> {
    let Shared { coordinator, config, .. } = shared;
    let cluster = &coordinator.cluster;
    let by_topic = || partitions.chunk_by(|a, b| a.topic == b.topic);
    let topics: Vec<_> = by_topic().map(|run| run[0].topic.to_string()).collect();
    let request =
        v1::FetchGroupOffsetsRequest { group: config.group.clone(), topics: topics.clone(), latest: true };
    let fetched = coordinator.attempt(|mut c| async move { c.fetch_group_offsets(request).await });
    let (fetched, ()) = tokio::try_join!(fetched, cluster.refresh(&topics))?;
    let is_unstable = |one: &TopicPartition| {
        fetched.unstable.iter().any(|it| *it.topic == *one.topic && it.partitions.contains(&one.partition))
    };
    // A deleted topic's offsets are unstable for as long as it can be restored, and must not hold the others up.
    let routes: BTreeMap<_, _> =
        topics.iter().filter_map(|name| Some((&**name, cluster.known_route(name)?))).collect();
    let mut existing = partitions.iter().filter(|one| routes.contains_key(&*one.topic));
    if let Some(TopicPartition { topic, partition, .. }) = existing.find(|one| is_unstable(one)) {
        let message =
            format!("a transaction that has not ended may yet commit an offset of {topic}/{partition}");
        return Err(Error::new(ErrorCode::UnstableOffsets, message));
    }
    let mut commits = BTreeMap::new();
    for commit in fetched.offsets {
        let topic_id = TopicId::from_optional_bytes(&commit.topic_id)?;
        commits.insert(TopicPartition::new(commit.topic, commit.partition), (topic_id, commit.offset));
    }
    let fallback = config.start.or(match config.consumer.reset {
        Reset::Start => Some(Position::Start),
        Reset::End => Some(Position::End),
        Reset::Fail => None,
    });
    let mut starts = Vec::new();
    for run in by_topic() {
        let Some(route) = routes.get(&*run[0].topic) else { continue };
        let mut fresh = Vec::new();
        let start = |position, is_committed| Start { topic_id: route.id, position, is_committed };
        for partition in run.iter().filter(|one| route.partitions().contains(&one.partition)) {
            match commits.get(partition).filter(|(id, _)| id.is_none_or(|id| id == route.id)) {
                Some(&(_, offset)) => {
                    starts.push((partition.clone(), start(Some(Position::Offset(offset)), true)))
                }
                None => fresh.push(partition.partition),
            }
        }
        // The end moves, so it is pinned down and then committed, or the next owner would skip records.
        let mut found = None;
        if let Some(position) = fallback.filter(|&position| position != Position::Start && !fresh.is_empty())
        {
            found = offsets::resolve(
                cluster,
                route.clone(),
                &fresh,
                position,
                config.consumer.read_uncommitted,
                LOOKUP_PATIENCE,
            )
            .await
            .ok();
        }
        for (index, partition) in fresh.into_iter().enumerate() {
            let position = found.as_ref().map(|found| Position::Offset(found[index])).or(fallback);
            starts.push((TopicPartition::new(route.name.clone(), partition), start(position, false)));
        }
    }
    Ok(starts)
}
