//! Passes work on to whichever broker the metadata names for it, this one included.
//!
//! A call is given up as soon as the metadata names another broker, so a frozen leader costs no
//! more than its failover. Whatever is sent here must be harmless to repeat.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use parking_lot::Mutex;
use raftline_metadata::Image;
use raftline_proto::units::format_duration;
use raftline_proto::{BrokerId, Error, ErrorCode, PartitionId};
use raftline_replication::missing_topic;
use raftline_rpc::{Channel, Dialer};
use tokio::time::{Instant, sleep, timeout_at};

use crate::metadata::Metadata;

/// How long a call keeps trying: several failovers' worth.
pub const PATIENCE: Duration = Duration::from_secs(30);
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// A connection to each broker that has been needed, with the address that it leads to.
pub struct Peers {
    metadata: Arc<Metadata>,
    dialer: Dialer,
    channels: Mutex<BTreeMap<BrokerId, (String, Channel)>>,
}

impl Peers {
    pub(crate) fn new(metadata: &Arc<Metadata>, dialer: &Dialer) -> Self {
        Self { metadata: metadata.clone(), dialer: dialer.clone(), channels: Mutex::default() }
    }

    /// Sends each item to its `target`, until all have a final result or `patience` is over. `send`
    /// gets the items of one broker in their order, and gives a result for each.
    pub async fn scatter<I: Clone, T, F>(
        &self,
        items: &[I],
        patience: Duration,
        target: impl Fn(&Image, &I) -> Result<BrokerId, Error>,
        send: impl Fn(Channel, Vec<I>) -> F,
    ) -> Result<Vec<Result<T, Error>>, Error>
    where
        F: Future<Output = Result<Vec<Result<T, Error>>, Error>>,
    {
        let started = Instant::now();
        let deadline = started + patience;
        let is_open = |result: &Result<T, Error>| result.as_ref().is_err_and(Error::is_retriable);
        let mut results: Vec<_> = items.iter().map(|_| Err(Error::new(ErrorCode::Unavailable, ""))).collect();
        loop {
            let image = self.metadata.image()?;
            let mut shares = BTreeMap::<BrokerId, Vec<usize>>::new();
            for (index, result) in results.iter_mut().enumerate().filter(|(_, result)| is_open(result)) {
                match target(&image, &items[index]) {
                    Ok(broker) => shares.entry(broker).or_default().push(index),
                    Err(error) => *result = Err(error),
                }
            }
            let (image, target, send) = (&image, &target, &send);
            let calls = shares.into_iter().map(|(broker, share)| async move {
                let call = async {
                    let theirs = share.iter().map(|&index| items[index].clone()).collect();
                    send(self.channel(image, broker)?, theirs)
                        .await
                        .map_err(|error| error.of_peer(format!("broker {broker}")))
                };
                let has_moved =
                    |image: &Image| share.iter().any(|&at| target(image, &items[at]) != Ok(broker));
                let silent =
                    || Err(Error::new(ErrorCode::Unavailable, format!("broker {broker} did not answer")));
                let answers = tokio::select! {
                    biased;
                    answers = timeout_at(deadline, call) => answers.unwrap_or_else(|_| silent()),
                    _ = self.metadata.image_when(has_moved) => silent(),
                };
                (share, answers)
            });
            for (share, answers) in join_all(calls).await {
                match answers {
                    Ok(answers) => {
                        share.into_iter().zip(answers).for_each(|(at, answer)| results[at] = answer)
                    }
                    Err(error) => share.into_iter().for_each(|at| results[at] = Err(error.clone())),
                }
            }
            if !results.iter().any(is_open) {
                return Ok(results);
            }
            let pause = (started.elapsed() / 8).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
            // A last attempt with no time left would hide the cause behind a timeout.
            if Instant::now() + pause + LONGEST_PAUSE >= deadline {
                let errors = results.iter_mut().filter_map(|result| result.as_mut().err());
                for error in errors.filter(|error| error.is_retriable()) {
                    error.message = format!("gave up after {}: {error}", format_duration(patience));
                }
                return Ok(results);
            }
            sleep(pause).await;
        }
    }

    /// [`scatter`](Self::scatter) for a single call.
    pub async fn call<T, F: Future<Output = Result<T, Error>>>(
        &self,
        patience: Duration,
        target: impl Fn(&Image) -> Result<BrokerId, Error>,
        send: impl Fn(Channel) -> F,
    ) -> Result<T, Error> {
        let send = |channel, _| {
            let call = send(channel);
            async { Ok(vec![call.await]) }
        };
        self.scatter(&[()], patience, |image, ()| target(image), send).await?.remove(0)
    }

    pub fn channel(&self, image: &Image, id: BrokerId) -> Result<Channel, Error> {
        let unknown = || Error::new(ErrorCode::Unavailable, format!("broker {id} is not registered"));
        let address = &image.broker(id).ok_or_else(unknown)?.address;
        let mut channels = self.channels.lock();
        if let Some((_, channel)) = channels.get(&id).filter(|(known, _)| known == address) {
            return Ok(channel.clone());
        }
        let channel = self.dialer.channel(address)?;
        channels.retain(|id, _| image.broker(*id).is_some());
        channels.insert(id, (address.clone(), channel.clone()));
        Ok(channel)
    }
}

/// The broker that coordinates what is kept in partition `index` of an internal topic.
pub(crate) fn coordinator_in(image: &Image, topic: &str, index: u32) -> Result<BrokerId, Error> {
    let unborn = || Error::new(ErrorCode::Unavailable, format!("this broker has not heard of {topic}"));
    leader(image, PartitionId::new(image.topic_named(topic).ok_or_else(unborn)?.id, index))
}

/// The leader to which a client's request goes.
pub fn leader(image: &Image, id: PartitionId) -> Result<BrokerId, Error> {
    if image.is_restorable(id.topic) { Err(missing_topic(image, id.topic)) } else { stored_leader(image, id) }
}

/// The same, and also in a soft-deleted topic.
pub(crate) fn stored_leader(image: &Image, id: PartitionId) -> Result<BrokerId, Error> {
    if image.was_purged(id.topic) {
        return Err(missing_topic(image, id.topic));
    }
    image.partition(id).and_then(|(_, partition)| partition.leader).ok_or_else(|| {
        Error::new(ErrorCode::Unavailable, format!("partition {} has no leader", image.partition_name(id)))
    })
}
