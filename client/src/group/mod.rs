//! The group consumer: a [`Consumer`] whose partitions a [`Member`] decides.
//!
//! The member's task never touches the consumer. It leaves notices, which the application's own calls
//! act on before they take any record. So records and changes of ownership reach it in one order.

mod calls;
mod committer;
mod config;
mod driver;
mod member;
mod owned_partitions;
mod plan;
mod reading;
mod transacting;

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use futures::Stream;
use parking_lot::Mutex;
use raftline_proto::units::format_duration;
use raftline_proto::{Clock, PartitionId, TopicPattern};
use tokio::sync::{Notify, oneshot};
use tokio::task::JoinHandle;

pub use committer::Committer;
pub use config::GroupConfig;

use self::driver::Driver;
use self::member::Member;
use self::owned_partitions::Ticket;
use crate::cluster::Cluster;
use crate::coordinator::Coordinator;
use crate::{Consumer, ConsumerRecord, Error, ErrorKind, Position, Result, TopicPartition, offsets};

/// A change to the partitions of a [`GroupConsumer`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Rebalance {
    /// These are new. None of their records has been given yet, so this is the time to seek.
    Assigned(Vec<TopicPartition>),
    /// These give no more records. Their offsets can be committed until the application reads again,
    /// and only then do they move.
    Revoked(Vec<TopicPartition>),
    /// These may have another owner already, and their offsets can no longer be committed.
    Lost(Vec<TopicPartition>),
}

/// What [`GroupConsumer::next_event`] gives.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum GroupEvent {
    /// At least one record.
    Records(Vec<ConsumerRecord>),
    /// The member's partitions have changed.
    Rebalance(Rebalance),
}

/// Reads its share of a group's topics. Made by [`Client::group_consumer`](crate::Client::group_consumer).
///
/// Take records with [`recv`](Self::recv), [`recv_many`](Self::recv_many), [`next_event`](Self::next_event)
/// or as a [`Stream`], all of which are cancel-safe. A record counts as handled, and is committed
/// automatically, once the application reads again or [closes](Self::close). So each is handled at least once.
///
/// Heartbeats run in the background, and a member that does not read keeps its partitions. It must read
/// within the [rebalance timeout](GroupConfig::rebalance_timeout) only when it has some to give up.
///
/// Errors do not end the stream, as with a [`Consumer`], unless the member [has failed](Self::has_failed).
/// Dropping it is like [`leave`](Self::leave) in the background.
#[derive(Debug)]
pub struct GroupConsumer {
    shared: Arc<Shared>,
    pub(crate) reader: Consumer,
    /// Where each partition ends, after `stop_at_end`.
    ends: Option<BTreeMap<PartitionId, u64>>,
    has_failed: bool,
    task: JoinHandle<()>,
}

#[derive(Debug)]
struct Shared {
    config: Arc<GroupConfig>,
    pattern: Option<TopicPattern>,
    coordinator: Coordinator,
    clock: Clock,
    /// Locked before the reader's state.
    state: Mutex<State>,
    /// Wakes the task.
    work: Notify,
    closing: Notify,
}

#[derive(Debug)]
struct State {
    member: Member,
    unsettled: transacting::Unsettled,
    waiters: BTreeMap<Ticket, oneshot::Sender<Result<()>>>,
    waker: Option<Waker>,
    /// The task is gone.
    has_ended: bool,
}

impl GroupConsumer {
    pub(crate) async fn start(cluster: Arc<Cluster>, mut config: GroupConfig) -> Result<Self> {
        config.rack.clone_from(&cluster.rack);
        let coordinator = Coordinator::new(cluster.clone(), &config.group)?;
        let pattern = config.check()?;
        let survey = driver::survey(&cluster, pattern.as_ref(), config.topics.clone()).await;
        let (layout, mut topics) = survey.map_err(Error::from_wire)?;
        for topic in config.topics.iter().filter(|topic| !layout.contains_key(*topic)) {
            cluster.route(topic).await.map_err(Error::from_wire)?;
        }
        topics.extend(config.topics.iter().cloned());
        let reader = Consumer::start(cluster, config.consumer.clone());
        let config = Arc::new(config);
        let member = Member::new(config.clone(), topics);
        let state = Mutex::new(State {
            member,
            unsettled: Default::default(),
            waiters: BTreeMap::new(),
            waker: None,
            has_ended: false,
        });
        let (clock, work, closing) = (Clock::start(), Notify::new(), Notify::new());
        let shared = Arc::new(Shared { config, pattern, coordinator, clock, state, work, closing });
        let task = tokio::spawn(Driver(shared.clone()).run());
        Ok(Self { shared, reader, ends: None, has_failed: false, task })
    }

    /// Waits for the next record. `None` means the end that [`stop_at_end`](Self::stop_at_end) set.
    pub async fn recv(&mut self) -> Result<Option<ConsumerRecord>> {
        poll_fn(|cx| self.poll_record(cx)).await
    }

    /// Waits for a record, and takes all that are ready, up to `max` or at least one. An empty list
    /// means the end that [`stop_at_end`](Self::stop_at_end) set.
    pub async fn recv_many(&mut self, max: usize) -> Result<Vec<ConsumerRecord>> {
        let mut records = Vec::new();
        poll_fn(|cx| self.poll_records(cx, max.max(1), |record| records.push(record))).await?;
        Ok(records)
    }

    /// Waits for up to `max` records, or for a change of partitions. `None` means the end that
    /// [`stop_at_end`](Self::stop_at_end) set.
    ///
    /// With a `max` of 0 it gives no records, so an application that has no room for any can still take
    /// part in rebalances.
    pub async fn next_event(&mut self, max: usize) -> Result<Option<GroupEvent>> {
        let mut records = Vec::new();
        let rebalance = poll_fn(|cx| self.poll_event(cx, max, |record| records.push(record))).await?;
        Ok(rebalance
            .map(GroupEvent::Rebalance)
            .or((!records.is_empty()).then_some(GroupEvent::Records(records))))
    }

    /// Ends the stream once the member has its share, and has read that up to its end as of now.
    pub async fn stop_at_end(&mut self) -> Result<()> {
        self.stop_before(Position::End).await
    }

    /// As [`stop_at_end`](Self::stop_at_end), and a partition ends at `position` if that comes sooner.
    pub async fn stop_before(&mut self, position: Position) -> Result<()> {
        let (cluster, config) = (&self.shared.coordinator.cluster, &self.shared.config.consumer);
        let topics = self.shared.state.lock().member.topics().clone();
        let mut ends = BTreeMap::new();
        for topic in topics {
            let route = cluster.route(&topic).await.map_err(Error::from_wire)?;
            let partitions: Vec<_> = route.partitions().collect();
            let found = offsets::resolve_stop(
                cluster,
                route,
                &partitions,
                position,
                config.read_uncommitted,
                config.timeout,
            );
            ends.extend(found.await?);
        }
        self.reader.stop_at(&ends);
        self.ends = Some(ends);
        Ok(())
    }

    /// Commits all that has been received from the partitions that the member holds, and waits until that
    /// is stored. Fails with [`ErrorKind::CommitRefused`] if it has lost some, and not been told yet.
    pub async fn commit(&mut self) -> Result<()> {
        self.note_positions(&mut self.shared.state.lock());
        self.committer().commit_received().await
    }

    /// A handle that commits explicit offsets.
    pub fn committer(&self) -> Committer {
        Committer(self.shared.clone())
    }

    /// The partitions that have been assigned, and not yet revoked or lost, by topic.
    pub fn assignment(&self) -> BTreeMap<String, Vec<u32>> {
        self.reader.assignment()
    }

    /// The member's id and the group's generation, while it is a member.
    pub fn membership(&self) -> Option<(String, i32)> {
        self.shared.state.lock().member.identity().map(|(id, generation)| (id.to_owned(), generation))
    }

    /// Whether the last error was final, such as [`ErrorKind::Fenced`]. Every read then gives it again,
    /// and the [`Stream`] ends.
    pub fn has_failed(&self) -> bool {
        self.has_failed
    }

    /// See [`Consumer::position`].
    pub fn position(&self, topic: &str, partition: u32) -> Option<u64> {
        self.reader.position(topic, partition)
    }

    /// Moves within an assigned partition. The next commit follows, even if that is backwards.
    pub async fn seek(&mut self, topic: &str, partition: u32, position: Position) -> Result<()> {
        let offset = self.reader.seek_exactly(topic, partition, position).await?;
        self.shared
            .state
            .lock()
            .member
            .owned_partitions
            .on_received(TopicPartition::new(topic, partition), offset);
        Ok(())
    }

    /// Gives no more records from a partition until it is resumed, or is revoked and assigned again.
    pub fn pause(&mut self, topic: &str, partition: u32) -> Result<()> {
        self.reader.pause(topic, partition)
    }

    /// See [`Consumer::resume`].
    pub fn resume(&mut self, topic: &str, partition: u32) -> Result<()> {
        self.reader.resume(topic, partition)
    }

    /// Counts all that was received as handled, revokes every partition, finishes the commits, and leaves
    /// the group. An error means that the last commit was refused, or was not confirmed in time.
    pub async fn close(mut self) -> Result<()> {
        self.revoke_all();
        self.leave().await
    }

    /// Like [`close`](Self::close), for an application that could not handle the last records that it
    /// received. They are not committed, and the callback is not called.
    pub async fn leave(mut self) -> Result<()> {
        self.shared.close();
        // A task that ends in any other way leaves its commits undone, which shows below.
        _ = (&mut self.task).await;
        let owned_partitions = &mut self.shared.state.lock().member.owned_partitions;
        if owned_partitions.has_due() {
            let waited = format_duration(self.shared.config.consumer.timeout);
            return Err(Error::new(
                ErrorKind::TimedOut,
                format!("the last commit was not confirmed within {waited}"),
            ));
        }
        owned_partitions
            .errors
            .drain(..)
            .find(|error| error.kind() == ErrorKind::CommitRefused)
            .map_or(Ok(()), Err)
    }
}

impl Stream for GroupConsumer {
    type Item = Result<ConsumerRecord>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if self.has_failed { Poll::Ready(None) } else { self.poll_record(cx).map(Result::transpose) }
    }
}

impl Drop for GroupConsumer {
    fn drop(&mut self) {
        self.shared.close();
    }
}

impl Shared {
    fn close(&self) {
        self.state.lock().member.close();
        self.work.notify_one();
        self.closing.notify_one();
    }
}

impl State {
    /// Passes the outcomes of commits on, and has the application look again.
    fn announce(&mut self) {
        for (ticket, outcome) in std::mem::take(&mut self.member.owned_partitions.outcomes) {
            if let Some(Err(Err(unheard))) = self.waiters.remove(&ticket).map(|waiter| waiter.send(outcome)) {
                self.member.owned_partitions.report(unheard);
            }
        }
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }
}
