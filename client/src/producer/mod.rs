//! The producer. Callers append to the [`Sender`] under a lock, and one task carries its effects out.

mod config;
mod delivery;
mod driver;
mod partitioner;
mod payload;
mod queue;
mod sender;
#[cfg(test)]
mod tests;
mod transactional;

use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use raftline_proto::Clock;
use tokio::sync::Notify;

pub use config::{Acks, Compression, ProducerConfig};
pub use delivery::{Delivery, Receipt};
pub use partitioner::{
    DefaultPartitioner, Partitioner, Partitions, RoundRobinPartitioner, UniformStickyPartitioner,
};

pub use transactional::{TransactionConfig, TransactionalProducer};

use self::driver::Driver;
use self::sender::{Refusal, Sender};
use self::transactional::Within;
use crate::cluster::Cluster;
use crate::routes::Route;
use crate::{Error, ProducerRecord, Result};

/// Sends records in batches. Made by [`Client::producer`](crate::Client::producer).
///
/// Each record is stored once, and the records of a partition in the order of sending, through
/// retries and failovers. Clones share one buffer. When the last is dropped, buffered records are
/// still sent for as long as the runtime lives: [`flush`](Self::flush) before the program ends.
#[derive(Clone, Debug)]
pub struct Producer(Arc<Handle>);

/// Tells the task when the last clone is gone.
#[derive(Debug)]
struct Handle(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    cluster: Arc<Cluster>,
    clock: Clock,
    state: Mutex<State>,
    /// Wakes the task.
    work: Notify,
    /// Wakes the callers that found the buffer full.
    room: Notify,
}

#[derive(Debug)]
struct State {
    sender: Sender,
    routes_seen: u64,
    dropped: bool,
}

impl Producer {
    pub(crate) fn plain(cluster: Arc<Cluster>, config: ProducerConfig) -> Self {
        Self::start(cluster, config, None)
    }

    fn start(cluster: Arc<Cluster>, config: ProducerConfig, within: Option<Within>) -> Self {
        let (acks, compression) = (config.acks.to_wire(), config.compression.to_wire());
        let sender = Sender::new(config).with_producer_id(within.as_ref().map(|within| within.writer.id));
        let state = Mutex::new(State { sender, routes_seen: 0, dropped: false });
        let shared = Arc::new(Shared {
            cluster,
            clock: Clock::start(),
            state,
            work: Notify::new(),
            room: Notify::new(),
        });
        tokio::spawn(Driver::new(shared.clone(), acks, compression, within).run());
        Self(Arc::new(Handle(shared)))
    }

    /// Copies a record into the buffer, waiting while that is full. Await the [`Delivery`] to learn
    /// where the record was stored.
    ///
    /// If this fails or is cancelled, the record is not sent, and no other record is affected. It fails
    /// for an unknown topic or partition, and for a record above [`max_record_bytes`](Self::max_record_bytes).
    pub async fn send(&self, record: ProducerRecord<'_>) -> Result<Delivery> {
        // A loop of sends never waits while there is room, and must not starve the task that makes it.
        tokio::task::coop::consume_budget().await;
        let shared = self.shared();
        let (mut room, mut route_is_fresh) = (None, false);
        loop {
            match shared.update(|sender| sender.append(&record, shared.clock.now())) {
                Ok(delivery) => return Ok(delivery),
                // Listen first and then look again, so that room made in between is not missed.
                Err(Refusal::BufferFull) => match room.take() {
                    None => room = Some(shared.room.notified()),
                    Some(room) => room.await,
                },
                Err(Refusal::Stopped(error)) => return Err(error),
                Err(Refusal::DoesNotFit(error)) if route_is_fresh => return Err(error),
                Err(Refusal::DoesNotFit(error)) => {
                    shared.learn(record.topic).await.map_err(|_| error)?;
                    route_is_fresh = true;
                }
                Err(Refusal::NoRoute) => {
                    shared.learn(record.topic).await?;
                    route_is_fresh = true;
                }
            }
        }
    }

    /// Sends what is buffered without lingering, and waits for its outcome.
    ///
    /// If any record has failed since the last flush, the error is that of the first.
    pub async fn flush(&self) -> Result<()> {
        let shared = self.shared();
        let flush = shared.update(|sender| sender.start_flush(shared.clock.now().uptime));
        for delivery in flush.deliveries {
            // The sender keeps the first failure, which may be older than these.
            let _ = delivery.await;
        }
        shared.update(|sender| sender.finish_flush(flush.reported))
    }

    /// The most bytes that the key, value and headers of a record in `topic` may have together.
    pub async fn max_record_bytes(&self, topic: &str) -> Result<usize> {
        Ok(sender::max_record_bytes(&*self.shared().learn(topic).await?))
    }

    /// The number of partitions that a topic has, as far as this producer knows.
    pub async fn partition_count(&self, topic: &str) -> Result<u32> {
        Ok(self.shared().learn(topic).await?.leaders.len() as u32)
    }

    /// The number of records that have been acknowledged.
    pub fn acknowledged(&self) -> u64 {
        self.shared().state.lock().sender.acknowledged()
    }

    /// Fails what has not been acknowledged, and all that follows.
    fn stop(&self, error: &Error) {
        let shared = self.shared();
        shared.update(|sender| sender.abort(error, shared.clock.now().uptime));
    }

    fn shared(&self) -> &Shared {
        &self.0.0
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.dropped = true;
        state.sender.start_flush(self.0.clock.now().uptime);
        self.0.work.notify_one();
    }
}

impl Shared {
    /// Locks the state, with the sender brought up to the latest routes. Read the clock after this, so
    /// that the sender never sees it go back.
    fn lock(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock();
        if self.cluster.routes_changed(&mut state.routes_seen) {
            state.sender.on_routes(|topic| self.cluster.known_route(topic), self.clock.now().uptime);
            self.work.notify_one();
        }
        state
    }

    fn update<T>(&self, change: impl FnOnce(&mut Sender) -> T) -> T {
        let mut state = self.lock();
        let was_idle = !state.sender.needs_poll();
        let result = change(&mut state.sender);
        let wake = was_idle && state.sender.needs_poll();
        drop(state);
        if wake {
            self.work.notify_one();
        }
        result
    }

    async fn learn(&self, topic: &str) -> Result<Arc<Route>> {
        let route = self.cluster.route(topic).await.map_err(Error::from_wire)?;
        // Read again under the lock: a change after that is one that the sender will be told of.
        self.update(|sender| {
            self.cluster.known_route(topic).map(|route| sender.add_topic(route, fastrand::u32(..)))
        });
        Ok(route)
    }
}
