//! The way in for batches, whichever protocol brought them.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering;
use std::time::Instant;

use bytes::Bytes;
use raftline_metadata::Image;
use raftline_metadata::access::{Operation, Resource, Rights};
use raftline_proto::batch::{Batch, Compression, Header, ProducerStamp, ValidBatch};
use raftline_proto::{Error, ErrorCode, LeaderEpoch, Now, Offset, PartitionId, ProducerId};
use raftline_replication::{Acks, Ticket, VerificationGuard, admit};
use raftline_storage::Read;
use tokio::sync::mpsc;

use super::coordinator::Claim;
use super::metrics::{Arrival, Metrics};
use super::{Node, State, blocking, permit};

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

impl State {
    /// The ticket under which the core will answer for a batch.
    pub(super) fn expect(
        &mut self,
        tag: u64,
        to: &mpsc::UnboundedSender<Outcome>,
        arrival: Arrival,
    ) -> Ticket {
        self.last_ticket += 1;
        self.replies.insert(Ticket(self.last_ticket), Reply { tag, to: to.clone(), arrival });
        Ticket(self.last_ticket)
    }
}

struct Checked {
    tag: u64,
    partition: PartitionId,
    producer: Option<ProducerStamp>,
    batch: Result<ValidBatch, Error>,
    guard: Option<VerificationGuard>,
    /// It repeats a stored batch, and was found to have the same records.
    is_true_repeat: bool,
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
        claim: Option<&Claim>,
        outcomes: &mpsc::UnboundedSender<Outcome>,
    ) -> i64 {
        let at = Instant::now();
        let turn = self.disk_turn.lock().await;
        self.wait_for_disk().await;
        drop(turn);
        let (image, unix_ms) = (self.image.borrow().clone(), self.clock.now().unix_ms);
        let allowed = claim.map(|claim| {
            rights.require(Operation::Write, Resource::TransactionalId(&claim.name)).map(|()| claim)
        });
        let mut checked = if is_quick_to_check(&batches, &image) {
            check(batches, &image, &rights, unix_ms)
        } else {
            blocking(move || check(batches, &image, &rights, unix_ms)).await
        };
        if let Some(claim) = allowed {
            Box::pin(self.clear(claim, acks, &mut checked)).await;
        }
        while !checked.is_empty() {
            let repeats = self.with_state(|state, now| {
                let mut repeats = Vec::new();
                for one in checked.drain(..) {
                    let unchecked = one.batch.as_ref().ok().filter(|_| !one.is_true_repeat);
                    match unchecked
                        .and_then(|batch| state.replicas.original_of(one.partition, batch.header()))
                    {
                        Some(original) => repeats.push((one, original)),
                        None => self.append(state, one, acks, at, outcomes, now),
                    }
                }
                repeats
            });
            for (repeat, (base_offset, original)) in repeats {
                checked.push(Box::pin(self.compare(repeat, base_offset, original)).await);
            }
        }
        unix_ms
    }

    fn append(
        &self,
        state: &mut State,
        one: Checked,
        acks: Acks,
        at: Instant,
        outcomes: &mpsc::UnboundedSender<Outcome>,
        now: Now,
    ) {
        let Checked { tag, partition, producer, batch, guard, .. } = one;
        let size = |header: &Header| (header.record_count.into(), header.len as u64);
        let (records, bytes) = batch.as_ref().map_or((0, 0), |batch| size(batch.header()));
        let arrival = Arrival { at, records, bytes };
        match batch {
            Ok(batch) => match (state.expect(tag, outcomes, arrival), guard) {
                (ticket, Some(guard)) => state.replicas.produce_within(partition, batch, guard, ticket, now),
                (ticket, None) => state.replicas.produce(partition, batch, acks, ticket, now),
            },
            Err(error) => {
                producer
                    .into_iter()
                    .for_each(|stamp| state.replicas.on_refused(partition, stamp, &error, now));
                Reply { tag, to: outcomes.clone(), arrival }.send(Err(error), &self.metrics)
            }
        }
    }

    /// Refuses a batch that has the sequence numbers of a stored one and other records: it would be acknowledged, and
    /// not stored. What has been deleted, or cannot be read, counts as the same.
    async fn compare(&self, mut repeat: Checked, base_offset: Offset, original: Read) -> Checked {
        let stored = match original {
            Read::Ready(batches) => batches,
            Read::Disk(read) => {
                self.read_disk(repeat.partition, move || read.run()).await.ok().flatten().unwrap_or_default()
            }
        };
        blocking(move || {
            let sent = repeat.batch.clone().map(|batch| batch.stamp(base_offset, LeaderEpoch(0)));
            if sent.is_ok_and(|sent| stored.first().is_some_and(|stored| !has_all_of(&sent, stored))) {
                let message =
                    "this producer has already stored other records under the same sequence numbers";
                repeat.batch = Err(Error::new(ErrorCode::OutOfOrderSequence, message));
            }
            Checked { is_true_repeat: true, ..repeat }
        })
        .await
    }

    /// Gives each transactional batch its verification guard, or the reason why its coordinator does not verify it.
    async fn clear(&self, claim: Result<&Claim, Error>, acks: Acks, batches: &mut [Checked]) {
        let writer_of = |one: &Checked| {
            let header = one.batch.as_ref().ok()?.header();
            Some(header.producer.filter(|_| header.transactional)?.writer())
        };
        let Some(writer) = batches.iter().find_map(writer_of) else { return };
        let invalid = |why| Err(Error::new(ErrorCode::InvalidRequest, why));
        let mut unknown = BTreeSet::new();
        self.read(|replicas| {
            for one in batches.iter_mut().filter(|one| writer_of(one).is_some()) {
                let cleared = match &claim {
                    Err(error) => Err(error.clone()),
                    _ if acks != Acks::All => {
                        invalid("a transaction needs the acknowledgement of all replicas")
                    }
                    _ if writer_of(one) != Some(writer) => {
                        invalid("a request has the batches of one transaction")
                    }
                    _ => replicas.verification_guard(one.partition, writer),
                };
                match cleared {
                    Ok((guard, must_ask)) => {
                        one.guard = Some(guard);
                        unknown.extend(must_ask.then_some(one.partition));
                    }
                    Err(error) => one.batch = Err(error),
                }
            }
        });
        let joins = claim.as_ref().is_ok_and(|claim| claim.joins);
        if let (Ok(claim), false) = (claim, unknown.is_empty())
            && let Err(error) = self.verify_transaction(claim, writer, &unknown).await
        {
            let error = if error.is_retriable() {
                Error { code: ErrorCode::TransactionBusy, ..error }
            } else {
                error
            };
            let refused =
                batches.iter_mut().filter(|one| one.guard.is_some() && unknown.contains(&one.partition));
            refused.for_each(|one| one.batch = Err(error.clone()));
        }
        // With an epoch for each transaction, no batch but the first can open one.
        let is_later =
            |batch: &ValidBatch| batch.header().producer.is_some_and(|stamp| stamp.base_sequence != 0);
        for one in batches.iter_mut().filter(|one| joins && unknown.contains(&one.partition)) {
            if one.guard.is_some() && one.batch.as_ref().is_ok_and(is_later) {
                let message = "a transaction's first batch has sequence number 0";
                one.batch = Err(Error::new(ErrorCode::OutOfOrderSequence, message));
            }
        }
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

/// Compaction may have taken records from `stored`. Times do not count, since a broker gives each attempt its own.
fn has_all_of(sent: &Batch, stored: &Batch) -> bool {
    let records = |batch: &Batch| batch.records().into_iter().flatten().map_while(Result::ok);
    let mut sent = records(sent);
    records(stored).all(|kept| {
        let again = sent.find(|record| record.offset == kept.offset);
        again.is_some_and(|again| {
            (again.key, again.value, again.headers) == (kept.key, kept.value, kept.headers)
        })
    })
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

fn check(batches: Vec<Incoming>, image: &Image, rights: &Rights, unix_ms: i64) -> Vec<Checked> {
    batches
        .into_iter()
        .map(|Incoming { tag, partition, batch }| {
            let permitted = permit(image, rights, Operation::Write, partition.topic);
            let batch = permitted.and_then(|()| admit(image, partition.topic, &batch, unix_ms));
            let producer = batch.as_ref().ok().and_then(|batch| batch.header().producer);
            Checked { tag, partition, producer, batch, guard: None, is_true_repeat: false }
        })
        .collect()
}
