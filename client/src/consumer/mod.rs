//! The consumer. The [`Fetcher`] reads whichever partitions it is given, and one task carries its effects
//! out. This file decides what it is given: what the application assigns, and what whole topics gain.

mod config;
mod cursors;
mod driver;
mod fetcher;
mod grouped;
mod last;
mod source;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use futures::Stream;
use parking_lot::{Mutex, MutexGuard};
use raftline_proto::{Clock, PartitionId, TopicId};
use tokio::sync::Notify;
use tokio::task::{JoinHandle, coop};

pub use config::{Allowance, ConsumerConfig, Reset};

use self::driver::Driver;
use self::fetcher::Fetcher;
use crate::cluster::Cluster;
use crate::routes::Route;
use crate::{ConsumerRecord, Error, ErrorKind, Position, Result, offsets};

/// Reads the committed records of assigned partitions, each partition in order. Made by
/// [`Client::consumer`](crate::Client::consumer).
///
/// Take records with [`recv`](Self::recv) or [`recv_many`](Self::recv_many), or as a [`Stream`]. Every
/// method is cancel-safe: a future that is dropped has taken no record and changed nothing.
///
/// An error does not end the stream, and other partitions go on. After one that
/// [is retriable](Error::is_retriable), its partition keeps trying. After any other, it waits for
/// [`seek`](Self::seek) or [`resume`](Self::resume). A topic that is deleted is unassigned.
#[derive(Debug)]
pub struct Consumer {
    shared: Arc<Shared>,
    timeout: Duration,
    task: JoinHandle<()>,
}

#[derive(Debug)]
struct Shared {
    cluster: Arc<Cluster>,
    config: ConsumerConfig,
    clock: Clock,
    state: Mutex<State>,
    /// Wakes the task.
    work: Notify,
}

#[derive(Debug)]
struct State {
    fetcher: Fetcher,
    /// Topics whose new partitions are wanted, each with the number of partitions seen so far.
    whole_topics: BTreeMap<Arc<str>, u32>,
    routes_seen: u64,
    waker: Option<Waker>,
    closed: bool,
}

impl Consumer {
    pub(crate) fn start(cluster: Arc<Cluster>, config: ConsumerConfig) -> Self {
        let timeout = config.timeout;
        let state = Mutex::new(State {
            fetcher: Fetcher::new(config.clone()),
            whole_topics: BTreeMap::new(),
            routes_seen: 0,
            waker: None,
            closed: false,
        });
        let shared = Arc::new(Shared { cluster, config, clock: Clock::start(), state, work: Notify::new() });
        Self { task: tokio::spawn(Driver(shared.clone()).run()), shared, timeout }
    }

    /// Reads every partition of a topic from `position`, and any that it gains later from their start.
    pub async fn assign_topic(&mut self, topic: &str, position: Position) -> Result<()> {
        let route = self.shared.cluster.route(topic).await.map_err(Error::from_wire)?;
        let partitions: Vec<_> = route.partitions().collect();
        self.add(&route, &partitions, position).await?;
        self.shared.update(|state| {
            state.whole_topics.insert(route.name.clone(), route.partitions().end);
            state.add_new_partitions();
        });
        Ok(())
    }

    /// Reads one partition from `position`. If it is assigned already, it starts afresh.
    pub async fn assign(&mut self, topic: &str, partition: u32, position: Position) -> Result<()> {
        let in_use = self.shared.lock().fetcher.route(topic).cloned();
        let route = match in_use.filter(|route| route.partitions().contains(&partition)) {
            Some(route) => route,
            None => self.shared.cluster.route(topic).await.map_err(Error::from_wire)?,
        };
        if !route.partitions().contains(&partition) {
            return Err(Error::no_such_partition(topic, partition, route.leaders.len()));
        }
        self.add(&route, &[partition], position).await
    }

    /// Stops reading a partition.
    pub fn unassign(&mut self, topic: &str, partition: u32) -> Result<()> {
        self.change(topic, partition, Fetcher::unassign)?;
        self.shared.update(State::add_new_partitions);
        Ok(())
    }

    /// The assigned partitions, by topic.
    pub fn assignment(&self) -> BTreeMap<String, Vec<u32>> {
        let assignment = self.shared.lock().fetcher.assignment();
        assignment.into_iter().map(|(route, partitions)| (route.name.to_string(), partitions)).collect()
    }

    /// Ends the stream once every partition that is assigned now has been read up to its end as of now.
    ///
    /// New partitions are no longer picked up. Call it again to move the end.
    pub async fn stop_at_end(&mut self) -> Result<()> {
        self.stop_before(Position::End).await
    }

    /// As [`stop_at_end`](Self::stop_at_end), and a partition ends at `position` if that comes sooner.
    pub async fn stop_before(&mut self, position: Position) -> Result<()> {
        self.stop_at(&self.find_stops(position).await?);
        Ok(())
    }

    /// Waits for the next record. `None` means the end that [`stop_at_end`](Self::stop_at_end) set.
    pub async fn recv(&mut self) -> Result<Option<ConsumerRecord>> {
        poll_fn(|cx| self.poll_record(cx)).await
    }

    /// Waits for a record, and takes all that are ready, up to `max` or at least one. An empty list
    /// means the end that [`stop_at_end`](Self::stop_at_end) set.
    pub async fn recv_many(&mut self, max: usize) -> Result<Vec<ConsumerRecord>> {
        let mut records = Vec::new();
        poll_fn(|cx| self.poll_take(cx, max.max(1), |record| records.push(record))).await?;
        Ok(records)
    }

    /// The offset to read a partition from so as to go on after the records received so far.
    ///
    /// `None` if it is not assigned, or its [`Position::Start`] has not been looked up yet.
    pub fn position(&self, topic: &str, partition: u32) -> Option<u64> {
        let state = self.shared.lock();
        state.fetcher.position(state.fetcher.find(topic, partition)?)
    }

    /// Moves within an assigned partition. The next record from it is the one at `position`.
    pub async fn seek(&mut self, topic: &str, partition: u32, position: Position) -> Result<()> {
        let route = self.route_of(topic, partition)?;
        let position = self.pin(&route, &[partition], position).await?[0];
        self.change(topic, partition, |fetcher, id| fetcher.seek(id, position))
    }

    /// Gives no more records from a partition until it is resumed.
    pub fn pause(&mut self, topic: &str, partition: u32) -> Result<()> {
        self.change(topic, partition, |fetcher, id| fetcher.set_paused(id, true))
    }

    /// Goes on with a partition that was paused or has failed, from its position.
    pub fn resume(&mut self, topic: &str, partition: u32) -> Result<()> {
        self.change(topic, partition, |fetcher, id| fetcher.set_paused(id, false))
    }

    fn route_of(&self, topic: &str, partition: u32) -> Result<Arc<Route>> {
        let route = self.change(topic, partition, |fetcher, _| fetcher.route(topic).cloned())?;
        Ok(route.expect("an assigned partition has a route"))
    }

    async fn add(&self, route: &Arc<Route>, partitions: &[u32], position: Position) -> Result<()> {
        let positions = self.pin(route, partitions, position).await?;
        self.shared.update(|state| {
            let latest = self
                .shared
                .latest_route(state, &route.name, route.id)
                .ok_or_else(|| Error::topic_deleted(&route.name))?;
            for (&partition, position) in partitions.iter().zip(positions) {
                state.fetcher.assign(&latest, partition, position);
            }
            Ok(())
        })
    }

    /// Fixes a position that would mean something else later. The start is left to the fetcher, so
    /// that a partition which is offline does not hold the others up.
    async fn pin(&self, route: &Arc<Route>, partitions: &[u32], position: Position) -> Result<Vec<Position>> {
        if position == Position::Start {
            return Ok(vec![position; partitions.len()]);
        }
        Ok(self.resolve(route, partitions, position).await?.into_iter().map(Position::Offset).collect())
    }

    async fn find_stops(&self, position: Position) -> Result<BTreeMap<PartitionId, u64>> {
        let (Shared { cluster, config, .. }, mut stops) = (&*self.shared, BTreeMap::new());
        let assignment = self.shared.lock().fetcher.assignment();
        for (route, partitions) in assignment {
            let found = offsets::resolve_stop(
                cluster,
                route,
                &partitions,
                position,
                config.read_uncommitted,
                self.timeout,
            );
            stops.extend(found.await?);
        }
        Ok(stops)
    }

    async fn resolve(&self, route: &Arc<Route>, partitions: &[u32], position: Position) -> Result<Vec<u64>> {
        offsets::resolve(
            &self.shared.cluster,
            route.clone(),
            partitions,
            position,
            self.shared.config.read_uncommitted,
            self.timeout,
        )
        .await
    }

    fn change<T>(
        &self,
        topic: &str,
        partition: u32,
        change: impl FnOnce(&mut Fetcher, PartitionId) -> T,
    ) -> Result<T> {
        let outcome = self
            .shared
            .update(|State { fetcher, .. }| fetcher.find(topic, partition).map(|id| change(fetcher, id)));
        outcome.ok_or_else(|| {
            let message = format!("partition {partition} of {topic:?} is not assigned to this consumer");
            Error::new(ErrorKind::UnknownPartition, message)
        })
    }

    fn poll_record(&self, cx: &mut Context<'_>) -> Poll<Result<Option<ConsumerRecord>>> {
        let mut next = None;
        self.poll_take(cx, 1, |record| next = Some(record)).map_ok(|()| next)
    }

    /// Ready with nothing given means the end.
    pub(crate) fn poll_take(
        &self,
        cx: &mut Context<'_>,
        max: usize,
        give: impl FnMut(ConsumerRecord),
    ) -> Poll<Result<()>> {
        // A loop of reads never waits while records are ready, and must not starve the task that fetches.
        let budget = ready!(coop::poll_proceed(cx));
        let mut state = self.shared.lock();
        let had_room = state.fetcher.has_room();
        let taken = state.fetcher.take(max, give);
        if !had_room && state.fetcher.has_room() {
            self.shared.work.notify_one();
        }
        if taken == Ok(0) && !state.fetcher.is_at_end() {
            if state.closed {
                return Poll::Ready(Err(Error::closed()));
            }
            state.waker = Some(cx.waker().clone());
            return Poll::Pending;
        }
        budget.made_progress();
        Poll::Ready(taken.map(|_| ()))
    }
}

impl Stream for Consumer {
    type Item = Result<ConsumerRecord>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.poll_record(cx).map(Result::transpose)
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Shared {
    /// Locks the state, with the fetcher brought up to the latest routes.
    fn lock(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock();
        if self.cluster.routes_changed(&mut state.routes_seen) {
            state.fetcher.on_routes(|topic| self.cluster.known_route(topic));
            state.add_new_partitions();
            self.work.notify_one();
        }
        state
    }

    /// The route with which to assign a partition, unless the topic has been deleted.
    fn latest_route(&self, state: &State, topic: &str, id: TopicId) -> Option<Arc<Route>> {
        let latest = state.fetcher.route(topic).cloned().or_else(|| self.cluster.known_route(topic));
        latest.filter(|latest| latest.id == id)
    }

    fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.lock());
        self.work.notify_one();
        result
    }
}

impl State {
    /// Also forgets the topics that have no partition left.
    fn add_new_partitions(&mut self) {
        self.whole_topics.retain(|topic, seen| {
            let Some(route) = self.fetcher.route(topic).cloned() else { return false };
            for partition in *seen..route.partitions().end {
                if self.fetcher.find(topic, partition).is_none() {
                    self.fetcher.assign(&route, partition, Position::Start);
                }
            }
            *seen = route.partitions().end;
            true
        });
    }

    fn wake(&mut self) {
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }
}
