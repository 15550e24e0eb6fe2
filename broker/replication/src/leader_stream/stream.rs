//! What one shard has to send on one stream.

use std::collections::{BTreeSet, VecDeque};

use raftline_proto::batch::Batch;
use raftline_proto::internal::update::Ending;
use raftline_proto::internal::{Restart, Update};
use raftline_proto::{BrokerEpoch, Offset, PartitionId};
use raftline_storage::Log;

use crate::common::TopicBytes;
use crate::leader::{Link, Marks};
use crate::stream_id::LeaderStreamId;

/// What the follower says of a stream as it opens it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Origin {
    pub broker_epoch: BrokerEpoch,
    pub index: u32,
    pub last_index: u32,
}

pub(super) struct LeaderStream {
    pub id: LeaderStreamId,
    pub origin: Origin,
    /// During a poll, the whole stream's credit. Between polls, zero less what reads from the disk have sent.
    pub credit: i64,
    /// The last poll left no credit.
    pub is_starved: bool,
    /// Partitions with something to send; then those that wait for credit; then those that wait for
    /// the disk, which so never hold up fresh batches.
    pub ready: VecDeque<PartitionId>,
    pub starved: VecDeque<PartitionId>,
    pub cold: VecDeque<PartitionId>,
    /// The partitions that wait for the replication throttle. The first is served first, so that moves end one by
    /// one.
    pub held: BTreeSet<PartitionId>,
    pub disk_reads: usize,
    pub outbox: VecDeque<Update>,
    topic_bytes: TopicBytes,
}

impl LeaderStream {
    pub fn new(id: LeaderStreamId, origin: Origin) -> LeaderStream {
        let (ready, starved, cold, held, outbox, topic_bytes) = Default::default();
        LeaderStream {
            id,
            origin,
            credit: 0,
            is_starved: true,
            ready,
            starved,
            cold,
            held,
            disk_reads: 0,
            outbox,
            topic_bytes,
        }
    }

    pub fn send(&mut self, id: PartitionId, link: &mut Link, log: &Log, marks: Marks, batches: Vec<Batch>) {
        link.told = marks;
        let mut update = self.update(id, link);
        link.next = batches.last().map_or(link.next, |batch| batch.header().end_offset());
        self.credit -= bytes_in(&batches);
        link.busy = link.next < log.end();
        if link.busy {
            self.ready.push_back(id);
        }
        (update.batches, update.forgot_producers) =
            (batches.into_iter().map(Batch::into_bytes).collect(), true);
        self.outbox.push_back(update);
    }

    /// An update with no batches.
    pub fn update(&mut self, id: PartitionId, link: &Link) -> Update {
        Update {
            from: link.next.0,
            high_watermark: link.told.high_watermark.0,
            log_start: link.told.start.0,
            held_by_all: link.told.held_by_all.0,
            probe: link.told.probe,
            tombstones_removed_until: link.tombstones_removed_until.0,
            ..self.blank(id, link.token)
        }
    }

    /// A follower that is to start afresh does so at `from`, or else at the log's local start.
    pub fn end_follow(
        &mut self,
        id: PartitionId,
        token: u64,
        log: &Log,
        mut ending: Ending,
        from: Option<Offset>,
    ) {
        let from = from.unwrap_or(log.local_start());
        if let Ending::Restart(restart) = &mut ending {
            restart.evicted_from = Some(log.start().0).filter(|start| *start < from.0);
        }
        let update = Update { ending: Some(ending), log_start: from.0, ..self.blank(id, token) };
        self.outbox.push_back(update);
    }

    fn blank(&mut self, id: PartitionId, token: u64) -> Update {
        Update { topic_id: self.topic_bytes.of(id.topic), partition: id.index, token, ..Default::default() }
    }
}

pub(super) fn bytes_in(batches: &[Batch]) -> i64 {
    batches.iter().map(|batch| batch.header().len as i64).sum()
}

impl Link {
    /// Whether the log no longer has all that the follower needs next: records, or a tombstone for
    /// a record that the follower holds.
    pub(super) fn has_missed_records(&self, log: &Log) -> bool {
        self.next < log.local_start()
            || self.next.max(self.tombstones_removed_until) < log.tombstones_removed_until()
    }
}

pub(super) fn restart(log: &Log, disowns: bool) -> Ending {
    Ending::Restart(Restart { producers: log.producer_snapshot(), disowns, evicted_from: None })
}
