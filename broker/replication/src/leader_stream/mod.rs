//! One shard's side of the streams from its followers.
//!
//! The follower says once where each partition's log ends. From there the leader pushes batches as
//! they are appended, before its own sync, for as long as the follower gives it credit.
//!
//! Closing a stream visits no partition. A link names its stream, and is dropped when the partition is next looked at.

mod follow;
mod send;
mod stream;

use std::collections::BTreeMap;

use raftline_proto::internal::Follow;
use raftline_proto::internal::update::Ending;
use raftline_proto::limits::MAX_PARTITIONS_PER_CLUSTER;
use raftline_proto::{BrokerEpoch, BrokerId, Error, ErrorCode, PartitionId};

pub(crate) use self::send::Polled;
pub use self::send::{LeaderOutput, LeaderRead, LeaderReadDone};
use self::stream::LeaderStream;
pub(crate) use self::stream::Origin;
use crate::effect::Effect;
use crate::host::Host;
use crate::leader::{FollowerProgress, Leader};
use crate::stream_id::LeaderStreamId;

#[derive(Default)]
pub(crate) struct LeaderStreams {
    streams: BTreeMap<LeaderStreamId, LeaderStream>,
    closed_count: u64,
    /// Follows from followers whose metadata is ahead of ours.
    parked: BTreeMap<(PartitionId, LeaderStreamId), Follow>,
}

fn replaced() -> Error {
    Error::new(ErrorCode::Unavailable, "a newer stream has replaced this one")
}

impl LeaderStreams {
    /// A follower's streams must all be of one registration and one count. Otherwise a late message on an old stream
    /// could undo what the follower has said on a new one.
    pub fn open(&mut self, host: &mut Host, id: LeaderStreamId, origin: Origin) -> Result<(), Error> {
        if host.image.broker(id.follower).is_some_and(|broker| broker.epoch > origin.broker_epoch) {
            let message = format!("broker {} has registered again", id.follower);
            return Err(Error::new(ErrorCode::StaleBrokerEpoch, message));
        }
        let generation = |origin: Origin| -> (BrokerEpoch, u32) { (origin.broker_epoch, origin.last_index) };
        let is_rival = |other: &&LeaderStream| {
            other.origin.index == origin.index || generation(other.origin) != generation(origin)
        };
        let rivals: Vec<_> =
            self.of(id.follower).filter(is_rival).map(|it| (generation(it.origin), it.id)).collect();
        if rivals.iter().any(|rival| *rival > (generation(origin), id)) {
            return Err(replaced());
        }
        rivals.into_iter().for_each(|(_, rival)| self.close(host, rival));
        self.streams.insert(id, LeaderStream::new(id, origin));
        Ok(())
    }

    pub fn is_open(&self, follower: BrokerId) -> bool {
        self.of(follower).next().is_some()
    }

    pub fn closed_count(&self) -> u64 {
        self.closed_count
    }

    pub fn close(&mut self, host: &mut Host, id: LeaderStreamId) {
        if self.streams.remove(&id).is_some() {
            self.closed_count += 1;
            self.parked.retain(|(_, stream), _| *stream != id);
            host.effects.push(Effect::LeaderStreamReady(id));
        }
    }

    /// Fails if the stream must take no more messages.
    pub fn check(&self, id: LeaderStreamId) -> Result<(), Error> {
        if self.parked.len() + self.streams.get(&id).ok_or_else(replaced)?.outbox.len()
            > MAX_PARTITIONS_PER_CLUSTER
        {
            return Err(Error::new(
                ErrorCode::LimitExceeded,
                "the follower names more partitions than a cluster has",
            ));
        }
        Ok(())
    }

    pub fn drop_closed_links(&self, leader: &mut Leader) {
        if std::mem::replace(&mut leader.links_checked_at, self.closed_count) != self.closed_count {
            for follower in &mut leader.followers {
                follower.link.take_if(|link| !self.streams.contains_key(&link.stream));
            }
        }
    }

    /// The follows that have waited for newer metadata on this partition.
    pub fn take_parked(&mut self, id: PartitionId) -> Vec<(LeaderStreamId, Follow)> {
        let range = (id, LeaderStreamId::FIRST)..=(id, LeaderStreamId::LAST);
        self.parked.extract_if(range, |_, _| true).map(|((_, stream), follow)| (stream, follow)).collect()
    }

    pub fn parked_ids(&self) -> impl Iterator<Item = PartitionId> {
        self.parked.keys().map(|(id, _)| *id)
    }

    pub fn drop_follower(&mut self, host: &mut Host, id: PartitionId, follower: FollowerProgress) {
        if let Some(link) = follower.link
            && let Some(stream) = self.streams.get_mut(&link.stream)
        {
            stream.end_follow(id, link.token, host.logs.get(id), Ending::Dropped(true), None);
            host.effects.push(Effect::LeaderStreamReady(stream.id));
        }
    }

    fn of(&self, follower: BrokerId) -> impl Iterator<Item = &LeaderStream> {
        let [first, last] =
            [LeaderStreamId::FIRST, LeaderStreamId::LAST].map(|id| LeaderStreamId { follower, ..id });
        self.streams.range(first..=last).map(|(_, stream)| stream)
    }
}
