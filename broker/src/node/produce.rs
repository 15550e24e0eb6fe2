//! The way in for batches, whichever protocol brought them.

use std::sync::atomic::Ordering;
use std::time::Instant;

use bytes::Bytes;
use raftline_metadata::Image;
use raftline_metadata::access::{Operation, Rights};
use raftline_proto::batch::{Compression, Header, ValidBatch};
use raftline_proto::{Error, ErrorCode, Offset, PartitionId, ProducerId};
use tokio::sync::mpsc;

use super::metrics::{Arrival, Metrics};
use super::{Node, blocking, permit};
use crate::replica::{Acks, Ticket, admit};

/// Checking more than this, or anything that may expand much further, is kept off the runtime.
const INLINE_BYTES: usize = 4 << 20;
const INLINE_COMPRESSED_BYTES: usize = 32 << 10;

/// The caller's tag for a batch, and the offset of its first record.
pub type Outcome = (u64, Result<Offset, Error>);

pub struct Incoming {
    pub tag: u64,
    pub partition: PartitionId,
    pub batch: Bytes,
}

pub(super) struct Reply {
    tag: u64,
    to: mpsc::UnboundedSender<Outcome>,
    arrival: Arrival,
}

impl Reply {
    pub fn send(self, result: Result<Offset, Error>, metrics: &Metrics) {
        metrics.on_produced(self.arrival, &result);
        // The producer may have gone. Its batch stands all the same.
        _ = self.to.send((self.tag, result));
    }
}

impl Node {
    /// Appends the batches in order, and returns without waiting for them to commit. Each gets one
    /// outcome; the caller bounds how many it lets pile up. This waits while the disk is behind.
    ///
    /// Returns the time that records get in a topic with `LogAppendTime`.
    pub async fn produce(
        &self,
        rights: Rights,
        batches: Vec<Incoming>,
        acks: Acks,
        outcomes: &mpsc::UnboundedSender<Outcome>,
    ) -> i64 {
        let at = Instant::now();
        let turn = self.disk_turn.lock().await;
        self.wait_for_disk().await;
        drop(turn);
        let (image, unix_ms) = (self.image.borrow().clone(), self.clock.now().unix_ms);
        let checked = if is_quick_to_check(&batches) {
            check(batches, &image, &rights, unix_ms)
        } else {
            blocking(move || check(batches, &image, &rights, unix_ms)).await
        };
        self.with_state(|state, now| {
            for (tag, partition, batch) in checked {
                let size = |header: &Header| (header.record_count.into(), header.len as u64);
                let (records, bytes) = batch.as_ref().map_or((0, 0), |batch| size(batch.header()));
                let reply = Reply { tag, to: outcomes.clone(), arrival: Arrival { at, records, bytes } };
                match batch {
                    Ok(batch) => {
                        state.last_ticket += 1;
                        state.replies.insert(Ticket(state.last_ticket), reply);
                        state.replicas.produce(partition, batch, acks, Ticket(state.last_ticket), now);
                    }
                    Err(error) => reply.send(Err(error), &self.metrics),
                }
            }
        });
        unix_ms
    }

    pub(super) async fn wait_for_disk(&self) {
        loop {
            let room = self.disk_room.notified();
            if !self.read(|replicas| replicas.logs().is_backlogged()) {
                return;
            }
            room.await;
        }
    }

    /// The broker epoch is unique in the cluster, so this needs no quorum.
    pub fn new_producer_id(&self) -> Result<ProducerId, Error> {
        let epoch = self.registration()?.epoch;
        match (i32::try_from(epoch.0), u32::try_from(self.producer_ids.fetch_add(1, Ordering::Relaxed))) {
            (Ok(epoch), Ok(count)) => Ok(ProducerId(i64::from(epoch) << 32 | i64::from(count))),
            _ => Err(Error::new(
                ErrorCode::LimitExceeded,
                "this run of the broker has given out all its producer ids",
            )
            .with_help("restart the broker")),
        }
    }
}

fn is_quick_to_check(batches: &[Incoming]) -> bool {
    let sizes = || batches.iter().map(|incoming| &incoming.batch);
    let is_compressed =
        |batch: &&Bytes| Header::parse(batch).is_ok_and(|header| header.compression != Compression::None);
    sizes().map(Bytes::len).sum::<usize>() <= INLINE_BYTES
        && sizes().filter(is_compressed).map(Bytes::len).sum::<usize>() <= INLINE_COMPRESSED_BYTES
}

fn check(
    batches: Vec<Incoming>,
    image: &Image,
    rights: &Rights,
    unix_ms: i64,
) -> Vec<(u64, PartitionId, Result<ValidBatch, Error>)> {
    batches
        .into_iter()
        .map(|Incoming { tag, partition, batch }| {
            let permitted = permit(image, rights, Operation::Write, partition.topic);
            (tag, partition, permitted.and_then(|()| admit(image, partition.topic, &batch, unix_ms)))
        })
        .collect()
}
