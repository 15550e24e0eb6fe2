//! The way in for batches, whichever protocol brought them.

use std::sync::Arc;

use bytes::Bytes;
use raftline_metadata::Image;
use raftline_metadata::access::{Operation, Resource, Rights};
use raftline_proto::batch::{Compression, Header, ProducerStamp};
use raftline_proto::{Now, Offset, PartitionId};
use raftline_replication::{Acks, CheckedBatch, Replicas, Ticket, Verification, admit};
use raftline_storage::Read;
use tokio::sync::Mutex;

use crate::blocking::blocking;
use crate::clock::Clock;
use crate::coordinator::{Claim, RemoteTransactions};
use crate::fetch::Reads;
use crate::metadata::{Metadata, permit};
use crate::metrics::Arrival;
pub use crate::replicas::{Outcome, Outcomes};
use crate::replicas::{Shard, SharedReplicas};

/// Checking more than this, or anything that may expand much further, is kept off the runtime.
const INLINE_BYTES: usize = 4 << 20;
const INLINE_COMPRESSED_BYTES: usize = 32 << 10;

pub struct Incoming {
    pub tag: u64,
    pub partition: PartitionId,
    pub batch: Bytes,
}

struct Pending {
    tag: u64,
    producer: Option<ProducerStamp>,
    checked: CheckedBatch,
    /// It repeats a stored batch, and has been compared with that.
    is_compared: bool,
}

pub struct Writes {
    replicas: Arc<SharedReplicas>,
    metadata: Arc<Metadata>,
    reads: Arc<Reads>,
    transactions: Arc<RemoteTransactions>,
    clock: Clock,
    /// Producers wait for the disk in turn, so that fast ones cannot starve the others.
    disk_turn: Mutex<()>,
}

impl Writes {
    pub(crate) fn new(
        replicas: &Arc<SharedReplicas>,
        metadata: &Arc<Metadata>,
        reads: &Arc<Reads>,
        transactions: &Arc<RemoteTransactions>,
        clock: &Clock,
    ) -> Self {
        Self {
            replicas: replicas.clone(),
            metadata: metadata.clone(),
            reads: reads.clone(),
            transactions: transactions.clone(),
            clock: clock.clone(),
            disk_turn: Mutex::default(),
        }
    }

    /// Appends the batches in order, and returns without waiting for them to commit. Each gets one
    /// outcome; the caller bounds how many it lets pile up. This waits while the disk is behind.
    ///
    /// Returns the time that records get in a topic with `LogAppendTime`.
    pub async fn produce(
        &self,
        rights: Rights,
        batches: Vec<Incoming>,
        acks: Acks,
        claim: Option<&Claim>,
        outcomes: &Outcomes,
    ) -> i64 {
        let at = self.clock.own().uptime;
        let turn = self.disk_turn.lock().await;
        self.replicas.wait_for_disk().await;
        drop(turn);
        let (image, unix_ms) = (self.metadata.latest(), self.clock.now().unix_ms);
        let claim = claim
            .map(|claim| (claim, rights.require(Operation::Write, Resource::TransactionalId(&claim.name))));
        let mut pending = if is_quick_to_check(&batches, &image) {
            check(batches, &image, &rights, unix_ms)
        } else {
            blocking(move || check(batches, &image, &rights, unix_ms)).await
        };
        let guard_of =
            |id, writer| self.replicas.read(id, |replicas| replicas.verification_guard(id, writer));
        if let Some((claim, allowed)) = claim
            && let Some(verification) = Verification::begin(guard_of, allowed, acks, checked(&mut pending))
        {
            let answer =
                Box::pin(self.transactions.verify(claim, verification.writer, &verification.partitions))
                    .await;
            verification.finish(answer, claim.joins, checked(&mut pending));
        }
        outcomes.expect(pending.len());
        while !pending.is_empty() {
            let mut repeats = Vec::new();
            let enter = |Shard { replicas, replies, .. }: &mut Shard, one: Pending, now| {
                let header = one.checked.batch.as_ref().ok().map(|batch| batch.header());
                let uncompared = header.filter(|_| !one.is_compared);
                if let Some(original) =
                    uncompared.and_then(|it| replicas.original_of(one.checked.partition, it))
                {
                    return repeats.push((one, original));
                }
                let (records, bytes) = header.map_or((0, 0), |it| (it.record_count.into(), it.len as u64));
                let ticket = replies.ticket(
                    one.tag,
                    outcomes,
                    Arrival { at, topic: one.checked.partition.topic, records, bytes },
                );
                append(replicas, one, acks, ticket, now);
            };
            self.replicas.for_each(pending.drain(..), |one| one.checked.partition, enter);
            for (repeat, (base_offset, original)) in repeats {
                pending.push(Box::pin(self.compare(repeat, base_offset, original)).await);
            }
        }
        unix_ms
    }

    /// An original that has been deleted, or cannot be read, counts as the same.
    async fn compare(&self, mut repeat: Pending, base_offset: Offset, original: Read) -> Pending {
        let stored = match original {
            Read::Ready(batches) => batches,
            Read::Disk(read) => {
                let found = self.reads.read_disk(repeat.checked.partition, move || read.run()).await;
                found.ok().flatten().unwrap_or_default()
            }
        };
        blocking(move || {
            stored
                .iter()
                .take(1)
                .for_each(|stored| repeat.checked.compare_with_original(base_offset, stored));
            Pending { is_compared: true, ..repeat }
        })
        .await
    }
}

fn checked(pending: &mut [Pending]) -> impl Iterator<Item = &mut CheckedBatch> {
    pending.iter_mut().map(|one| &mut one.checked)
}

fn append(replicas: &mut Replicas, one: Pending, acks: Acks, ticket: Ticket, now: Now) {
    let CheckedBatch { partition, batch, guard } = one.checked;
    match (batch, guard) {
        (Ok(batch), Some(guard)) => replicas.produce_within(partition, batch, guard, ticket, now),
        (Ok(batch), None) => replicas.produce(partition, batch, acks, ticket, now),
        (Err(error), _) => replicas.refuse(partition, one.producer, error, ticket, now),
    }
}

fn is_quick_to_check(batches: &[Incoming], image: &Image) -> bool {
    let (mut bytes, mut compressed_bytes) = (0, 0);
    for Incoming { partition, batch, .. } in batches {
        let codec = Header::parse(batch).map_or(Compression::None, |header| header.compression);
        if image.topic(partition.topic).is_some_and(|topic| topic.settings.conversion(codec).is_some()) {
            return false;
        }
        bytes += batch.len();
        compressed_bytes += if codec == Compression::None { 0 } else { batch.len() };
    }
    bytes <= INLINE_BYTES && compressed_bytes <= INLINE_COMPRESSED_BYTES
}

fn check(batches: Vec<Incoming>, image: &Image, rights: &Rights, unix_ms: i64) -> Vec<Pending> {
    batches
        .into_iter()
        .map(|Incoming { tag, partition, batch }| {
            let permitted = permit(image, rights, Operation::Write, partition.topic);
            let batch = permitted.and_then(|()| admit(image, partition.topic, &batch, unix_ms));
            let producer = batch.as_ref().ok().and_then(|batch| batch.header().producer);
            Pending {
                tag,
                producer,
                checked: CheckedBatch { partition, batch, guard: None },
                is_compared: false,
            }
        })
        .collect()
}
