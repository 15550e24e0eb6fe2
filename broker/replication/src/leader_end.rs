//! The leader's end of one stream. Any shard may have partitions on it, and they all draw on one credit.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use raftline_proto::internal::{FollowerMessage, Hello};
use raftline_proto::shards::{MAX_SHARDS, by_shard};
use raftline_proto::{BrokerEpoch, BrokerId, Error, ErrorCode, Now, PartitionId, ShardSet};

use crate::common::{Common, PARTITIONS_PER_TURN};
use crate::leader_stream::{LeaderOutput, Origin};
use crate::replicas::Replicas;
use crate::shards::Shards;
use crate::stream_id::LeaderStreamId;

/// Bounds what a follower can grant at once, so that no sum overflows.
const MAX_GRANT_BYTES: u64 = 1 << 30;

pub struct LeaderSender {
    id: LeaderStreamId,
    /// Below zero after a batch that was larger than what was left.
    credit: Arc<AtomicI64>,
    pending: ShardSet,
    starved: ShardSet,
    last_served: usize,
}

pub struct LeaderReceiver {
    id: LeaderStreamId,
    credit: Arc<AtomicI64>,
    common: Arc<Common>,
}

impl LeaderSender {
    /// Starts a stream, in place of any that it supersedes. When either half ends, the caller must
    /// [close](Replicas::close_leader_stream) it in every shard.
    pub fn open(
        shards: &mut impl Shards,
        follower: BrokerId,
        broker_epoch: BrokerEpoch,
        &Hello { index, last_index, .. }: &Hello,
    ) -> Result<(LeaderSender, LeaderReceiver), Error> {
        if index > last_index || last_index as usize >= MAX_SHARDS {
            let message = format!(
                "a follower has at most {MAX_SHARDS} streams, and this is {index} of 0 to {last_index}"
            );
            return Err(Error::new(ErrorCode::InvalidRequest, message));
        }
        let common = shards.enter(0, |replicas, _| replicas.common().clone());
        let (id, origin) = (
            LeaderStreamId { follower, number: common.next_stream() },
            Origin { broker_epoch, index, last_index },
        );
        for shard in 0..shards.count() {
            if let Err(error) = shards.enter(shard, |replicas, _| replicas.open_leader_stream(id, origin)) {
                (0..shard)
                    .for_each(|shard| shards.enter(shard, |replicas, _| replicas.close_leader_stream(id)));
                return Err(error);
            }
        }
        let (credit, pending) = (Arc::<AtomicI64>::default(), ShardSet::all(shards.count()));
        let sender = LeaderSender {
            id,
            credit: credit.clone(),
            pending,
            starved: ShardSet::default(),
            last_served: 0,
        };
        Ok((sender, LeaderReceiver { id, credit, common }))
    }

    pub fn id(&self) -> LeaderStreamId {
        self.id
    }

    /// The next message. `ready` are the shards that have asked for a poll since the last. Call it until there are no
    /// updates; an error ends the stream.
    pub fn poll(&mut self, shards: &mut impl Shards, ready: ShardSet) -> Result<LeaderOutput, Error> {
        let mut output = LeaderOutput::default();
        self.pending.add(ready);
        while !output.is_full() {
            let credit = self.credit.load(Ordering::Acquire);
            if credit > 0 {
                self.pending.add(std::mem::take(&mut self.starved));
            }
            let Some(shard) = self.pending.take_after(self.last_served) else { break };
            output.make_room();
            let polled = shards
                .enter(shard, |replicas, _| replicas.poll_leader_stream(self.id, credit, &mut output))?;
            self.credit.fetch_sub(credit - polled.credit_left, Ordering::AcqRel);
            // A shard that got no credit has not had its turn.
            if credit > 0 {
                self.last_served = shard;
            }
            self.pending.add(polled.has_more.then_some(shard).into_iter().collect());
            self.starved.add(polled.waits_for_credit.then_some(shard).into_iter().collect());
        }
        Ok(output)
    }
}

impl LeaderReceiver {
    /// Returns whether the sender must be polled, because it may have waited for this credit. After an error the
    /// stream must be closed.
    pub fn receive(
        &self,
        shards: &mut impl Shards,
        message: FollowerMessage,
        now: Now,
    ) -> Result<bool, Error> {
        self.common.note_sign_of_life(self.id.follower, now);
        let granted = message.credit.min(MAX_GRANT_BYTES) as i64;
        let had_none = self.credit.fetch_add(granted, Ordering::AcqRel) <= 0;
        let follows = message
            .follows
            .into_iter()
            .map(|it| Ok((PartitionId::from_wire(&it.topic_id, it.partition)?, it)));
        self.deliver(shards, follows.collect::<Result<_, Error>>()?, Replicas::on_follow)?;
        let progress =
            message.progress.iter().map(|it| Ok((PartitionId::from_wire(&it.topic_id, it.partition)?, it)));
        self.deliver(shards, progress.collect::<Result<_, Error>>()?, Replicas::on_progress)?;
        Ok(had_none && granted > 0)
    }

    fn deliver<T>(
        &self,
        shards: &mut impl Shards,
        items: Vec<(PartitionId, T)>,
        take: impl Fn(&mut Replicas, LeaderStreamId, PartitionId, T, Now),
    ) -> Result<(), Error> {
        for (shard, items) in by_shard(shards.count(), items, |(id, _)| *id) {
            let mut items = items.into_iter();
            while items.len() > 0 {
                shards.enter(shard, |replicas, now| {
                    replicas.check_leader_stream(self.id).map(|()| {
                        let turn = items.by_ref().take(PARTITIONS_PER_TURN);
                        turn.for_each(|(id, item)| take(replicas, self.id, id, item, now));
                    })
                })?;
            }
        }
        Ok(())
    }
}
