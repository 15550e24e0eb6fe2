//! A worker of a queue, which is a share group (KIP-932).
//!
//! It calls the `Queues` service of one broker, which finds the leaders and keeps up the worker's membership. Nothing is
//! fetched ahead, because a record's lock runs from the moment that it is acquired.
//!
//! Each poll runs as a task, so cancelling a receive never cancels a call whose answer may hold locked records. The next
//! receive takes the poll over. Polls are short, so that few records go to a consumer that has stopped asking.

mod config;
mod record;
mod worker;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use raftline_proto::v1;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout};

pub use self::config::QueueConfig;
pub use self::record::{Acknowledger, Outcome, QueueRecord};
pub use self::worker::Refusal;
use self::worker::Worker;
use crate::cluster::{Cluster, UNREACHABLE};
use crate::pacing::FOREVER;
use crate::{ConsumerRecord, Error, ErrorKind, Result, coordinator};

const LONGEST_POLL: Duration = Duration::from_secs(1);

/// Takes single records from a queue, each under a lock. Made by [`Client::queue_consumer`](crate::Client::queue_consumer).
///
/// Every receive is cancel-safe. Records that arrive for a cancelled receive are kept for the next, which gives them if
/// they have half of their lock left, and otherwise returns them. If its broker fails, the consumer goes on at another.
/// After an error that [is retriable](Error::is_retriable), receive again.
///
/// Dropping it is like [`close`](Self::close) in the background, for as long as the runtime lives.
///
/// ```no_run
/// # async fn example(client: raftline_client::Client) -> raftline_client::Result<()> {
/// use raftline_client::QueueConfig;
///
/// let mut queue = client.queue_consumer(QueueConfig::new("cooks").topics(["orders"])).await?;
/// let order = queue.recv().await?;
/// println!("{:?}", order.record.value);
/// order.accept().await?;
/// queue.close().await
/// # }
/// ```
#[derive(Debug)]
pub struct QueueConsumer {
    worker: Arc<Worker>,
    runtime: Handle,
    poll: Option<JoinHandle<Result<Received>>>,
    /// What is left of the last poll. There is no poll while this has records.
    kept: Received,
    must_leave: bool,
}

#[derive(Debug)]
struct Received {
    records: VecDeque<QueueRecord>,
    fresh_until: Instant,
}

impl QueueConsumer {
    pub(crate) async fn start(cluster: Arc<Cluster>, config: QueueConfig) -> Result<Self> {
        coordinator::check_name(&config.group)?;
        if config.topics.is_empty() {
            return Err(Error::new(ErrorKind::InvalidInput, "a queue consumer needs at least one topic"));
        }
        let mut leaders = Vec::new();
        for topic in &config.topics {
            let route = cluster.route(topic).await.map_err(Error::from_wire)?;
            leaders.extend(route.leaders.iter().flatten().cloned());
        }
        // A leader serves its own partitions without a further hop.
        let worker = Arc::new(Worker::new(cluster, config, fastrand::choice(leaders)));
        let kept = Received { records: VecDeque::new(), fresh_until: Instant::now() };
        Ok(Self { worker, runtime: Handle::current(), poll: None, kept, must_leave: false })
    }

    /// Its id among the group's members. It joins with its first receive.
    pub fn member_id(&self) -> &str {
        &self.worker.id
    }

    /// Waits for a record.
    pub async fn recv(&mut self) -> Result<QueueRecord> {
        loop {
            if let Some(record) = self.recv_many(1).await?.pop() {
                return Ok(record);
            }
        }
    }

    /// Waits for a record, and takes up to `max` of those that are ready, or 10,000 if that is less. Their locks all
    /// start now, so ask for no more than can be handled within one lock.
    pub async fn recv_many(&mut self, max: usize) -> Result<Vec<QueueRecord>> {
        self.recv_within(max, FOREVER).await
    }

    /// As [`recv_many`](Self::recv_many), but gives no records if the broker has had none for about `wait`.
    pub async fn recv_within(&mut self, max: usize, wait: Duration) -> Result<Vec<QueueRecord>> {
        if max == 0 {
            return Err(Error::new(ErrorKind::InvalidInput, "a receive must ask for at least one record"));
        }
        let deadline = Instant::now() + wait.min(FOREVER);
        let mut has_asked = false;
        loop {
            let Received { records, fresh_until } = &mut self.kept;
            let now = Instant::now();
            if !records.is_empty() && now < *fresh_until {
                return Ok(records.drain(..max.min(records.len())).collect());
            } else if has_asked && now >= deadline {
                return Ok(Vec::new());
            }
            let running = self.poll.get_or_insert_with(|| {
                (has_asked, self.must_leave) = (true, true);
                let wait = deadline.saturating_duration_since(now).min(LONGEST_POLL);
                self.runtime.spawn(poll(self.worker.clone(), std::mem::take(records), max, wait))
            });
            let outcome = running.await;
            self.poll = None;
            self.kept = outcome.map_err(|_| Error::closed())??;
        }
    }

    /// For acknowledging many records in one call.
    pub fn acknowledger(&self) -> Acknowledger {
        Acknowledger(self.worker.clone())
    }

    /// Releases the records that have not been acknowledged, and leaves the group.
    pub async fn close(mut self) -> Result<()> {
        let Some(leaving) = self.leave() else { return Ok(()) };
        leaving.await.map_err(|_| Error::closed())?
    }

    fn leave(&mut self) -> Option<JoinHandle<Result<()>>> {
        let (worker, poll) = (self.worker.clone(), self.poll.take());
        let mut unseen = std::mem::take(&mut self.kept.records);
        let leave = async move {
            // A poll that reached the broker after the worker had left would make it a member again.
            if let Some(mut poll) = poll {
                match timeout(LONGEST_POLL + UNREACHABLE, &mut poll).await {
                    Ok(received) => unseen.extend(received.into_iter().flatten().flat_map(|it| it.records)),
                    Err(_) => poll.abort(),
                }
            }
            give_back(&worker, unseen).await?;
            worker.leave().await
        };
        std::mem::take(&mut self.must_leave).then(|| self.runtime.spawn(leave))
    }
}

impl Drop for QueueConsumer {
    fn drop(&mut self) {
        self.leave();
    }
}

/// For records that the application has never seen.
async fn give_back(worker: &Worker, records: VecDeque<QueueRecord>) -> Result<()> {
    // A refusal means that the lock has ended, which has freed the record too.
    worker.acknowledge(records.iter().map(|record| record.to_wire(Outcome::Return)).collect()).await.map(drop)
}

/// Returns the `stale` records first, so that the return cannot hit a new delivery of the same records.
async fn poll(
    worker: Arc<Worker>,
    stale: VecDeque<QueueRecord>,
    max: usize,
    wait: Duration,
) -> Result<Received> {
    give_back(&worker, stale).await?;
    let v1::ReceiveResponse { deliveries, lock_ms } = worker.receive(max, wait).await?;
    let lock = Duration::from_millis(lock_ms.into());
    let records = deliveries.into_iter().filter_map(|v1::Delivery { record, delivery_count }| {
        let record = record?;
        let record = ConsumerRecord::from_wire(record.topic.as_str().into(), record);
        Some(QueueRecord { record, delivery_count, lock, worker: worker.clone() })
    });
    Ok(Received { records: records.collect(), fresh_until: Instant::now() + lock / 2 })
}
