//! The latest batches of each idempotent producer, by which a retry is recognised.
//!
//! A producer keeps its uncommitted batches and its last few committed ones. So a truncation rolls
//! the state back without reading the log, and the state outlives the data that it describes. Its markers
//! are kept likewise, but only the last committed one.

use std::collections::{BTreeMap, VecDeque};
use std::path::Path;

use raftline_proto::batch::{Batch, Header, Marker, ProducerStamp, Writer};
use raftline_proto::limits::MAX_BATCHES_IN_FLIGHT;
use raftline_proto::{LeaderEpoch, Offset, ProducerId};

use super::stored_producers::{StoredBatch, StoredMarker, StoredProducer, StoredProducers};
use super::transactions::Transactions;
use crate::Error;
use crate::logs::versioned;

/// Bounds a producer whose batches do not commit. A truncation past them all forgets the producer.
const MAX_BATCHES: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sequence {
    New,
    Duplicate {
        base_offset: Offset,
        end: Offset,
    },
    OutOfOrder {
        expected: i32,
    },
    /// It is not its producer's first, and the log knows of no other. The earlier ones may be lost or on their way,
    /// or forgotten, or in an earlier topic of the same name.
    Unknown,
    StaleEpoch {
        current: i16,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProducerSummary {
    pub id: ProducerId,
    pub epoch: i16,
    /// The sequence number of its last record.
    pub last_sequence: i32,
    /// When this replica last appended a batch of it, or `i64::MAX` if the time was in doubt.
    pub last_unix_ms: i64,
}

#[derive(Clone, Copy, Debug)]
struct Sent {
    stamp: ProducerStamp,
    span: u32,
    base_offset: Offset,
    /// The time that the leader gave its records, or -1.
    append_ms: i64,
}

impl Sent {
    fn end(&self) -> Offset {
        self.base_offset + u64::from(self.span)
    }
}

#[derive(Clone, Debug, Default)]
struct Producer {
    /// Oldest first, as are its markers, each with its end. One of the two is not empty.
    batches: VecDeque<Sent>,
    markers: Vec<(Marker, Offset)>,
    last_seen_ms: i64,
}

impl Producer {
    fn count_until(&self, end: Offset) -> usize {
        self.batches.partition_point(|sent| sent.end() <= end)
    }

    fn trim(&mut self, committed: Offset) {
        let surplus = self.count_until(committed).saturating_sub(MAX_BATCHES_IN_FLIGHT);
        let surplus = surplus.max(self.batches.len().saturating_sub(MAX_BATCHES));
        self.batches.drain(..surplus);
        let surplus = self.markers_until(committed).len().saturating_sub(1);
        self.markers.drain(..surplus.max(self.markers.len().saturating_sub(MAX_BATCHES)));
    }

    fn markers_until(&self, end: Offset) -> &[(Marker, Offset)] {
        &self.markers[..self.markers.partition_point(|(_, own)| *own <= end)]
    }

    fn end(&self) -> Option<Offset> {
        self.batches.back().map(Sent::end).max(self.markers.last().map(|(_, end)| *end))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Producers {
    by_id: BTreeMap<ProducerId, Producer>,
    /// A leader's snapshot has accounted for the batches that end by this offset, up to this epoch.
    covered: (Offset, LeaderEpoch),
    /// `None` in a log that has never had one.
    pub transactions: Option<Box<Transactions>>,
}

impl Producers {
    pub fn check(&self, header: &Header, log_end: Offset) -> Sequence {
        let Some(stamp) = header.producer else { return Sequence::New };
        let expect = |expected| match stamp.base_sequence == expected {
            true => Sequence::New,
            false => Sequence::OutOfOrder { expected },
        };
        if let Some((marker, _)) =
            self.last_marker(stamp.id, log_end).filter(|(marker, _)| stamp.epoch < marker.writer.epoch)
        {
            return Sequence::StaleEpoch { current: marker.writer.epoch };
        } else if stamp.base_sequence < 0 {
            // A broker writes it for the producer, and never twice.
            return Sequence::New;
        }
        let producer = self.by_id.get(&stamp.id);
        // A snapshot may know of batches that this log does not hold yet.
        let latest = producer.into_iter().flat_map(|p| p.batches.range(..p.count_until(log_end)).rev());
        let Some(last) = latest.clone().next() else {
            return if stamp.base_sequence == 0 { Sequence::New } else { Sequence::Unknown };
        };
        if stamp.epoch < last.stamp.epoch {
            return Sequence::StaleEpoch { current: last.stamp.epoch };
        }
        if stamp.epoch > last.stamp.epoch {
            return expect(0);
        }
        match latest
            .take(MAX_BATCHES_IN_FLIGHT)
            .find(|sent| sent.stamp == stamp && sent.span == header.span())
        {
            Some(sent) => Sequence::Duplicate { base_offset: sent.base_offset, end: sent.end() },
            None => expect(last.stamp.next_sequence(last.span)),
        }
    }

    pub fn last_marker(&self, id: ProducerId, log_end: Offset) -> Option<(Marker, Offset)> {
        self.by_id.get(&id)?.markers_until(log_end).last().copied()
    }

    pub fn append_time(&self, id: ProducerId, base_offset: Offset) -> Option<i64> {
        let sent = self.by_id.get(&id)?.batches.iter().rfind(|sent| sent.base_offset == base_offset)?;
        Some(sent.append_ms).filter(|unix_ms| *unix_ms >= 0)
    }

    pub fn end_of(&self, id: ProducerId) -> Option<Offset> {
        self.by_id.get(&id)?.end()
    }

    pub fn record(&mut self, batch: &Batch, committed: Offset, unix_ms: i64) {
        let header = batch.header();
        if header.base_offset < self.covered.0 && header.leader_epoch > self.covered.1 {
            // Only a forced election writes something else where the snapshot saw committed batches.
            self.truncate(header.base_offset);
        }
        let marker = batch.marker();
        let Some(stamp) = header.producer.filter(|_| header.control == marker.is_some()) else { return };
        if header.transactional {
            let transactions = self.transactions.get_or_insert_default();
            transactions.trim(committed);
            match marker {
                Some(marker) => transactions.on_marker(marker, header.base_offset),
                None => transactions.on_batch(stamp.writer(), header),
            }
        }
        if header.end_offset() <= self.covered.0 {
            return;
        }
        let producer = self.by_id.entry(stamp.id).or_default();
        match marker {
            Some(marker) => producer.markers.push((marker, header.end_offset())),
            None => producer.batches.push_back(Sent {
                stamp,
                span: header.span(),
                base_offset: header.base_offset,
                append_ms: if header.log_append_time { header.max_timestamp } else { -1 },
            }),
        }
        producer.last_seen_ms = unix_ms;
        producer.trim(committed);
    }

    pub fn truncate(&mut self, end: Offset) {
        self.covered.0 = self.covered.0.min(end);
        self.by_id.retain(|_, producer| {
            producer.batches.truncate(producer.count_until(end));
            producer.markers.truncate(producer.markers_until(end).len());
            producer.end().is_some()
        });
        self.transactions.iter_mut().for_each(|transactions| transactions.truncate(end));
    }

    /// A producer whose last batch has a later time than `unix_ms` counts as seen now. Says whether there was any.
    pub fn settle_times(&mut self, unix_ms: i64) -> bool {
        let later = self.by_id.values_mut().filter(|producer| producer.last_seen_ms > unix_ms);
        later.map(|producer| producer.last_seen_ms = unix_ms).count() > 0
    }

    /// Forgets the producers that were last seen at or before `unix_ms`, and says whether there were any.
    pub fn expire(&mut self, unix_ms: i64) -> bool {
        let before = self.by_id.len();
        self.by_id.retain(|_, producer| producer.last_seen_ms > unix_ms);
        self.by_id.len() < before
    }

    /// Above `limit`, forgets the longest silent: an eighth more than it must, so that it runs rarely.
    pub fn limit(&mut self, limit: usize) {
        if self.by_id.len() > limit {
            let last_offset = Producer::end;
            let mut order: Vec<_> = self.by_id.values().map(last_offset).collect();
            let newest_to_go = *order.select_nth_unstable(self.by_id.len() - limit + limit / 8 - 1).1;
            self.by_id.retain(|_, producer| last_offset(producer) > newest_to_go);
        }
    }

    pub fn summaries(&self) -> impl Iterator<Item = ProducerSummary> {
        self.by_id.values().filter_map(|producer| {
            let Sent { stamp, span, .. } = producer.batches.back()?;
            let last_sequence = stamp.next_sequence(span.saturating_sub(1));
            Some(ProducerSummary {
                id: stamp.id,
                epoch: stamp.epoch,
                last_sequence,
                last_unix_ms: producer.last_seen_ms,
            })
        })
    }

    pub fn base_offsets(&self) -> impl Iterator<Item = Offset> {
        let markers = self
            .by_id
            .values()
            .flat_map(|producer| &producer.markers)
            .map(|(_, end)| Offset(end.0.saturating_sub(1)));
        self.by_id.values().flat_map(|producer| &producer.batches).map(|sent| sent.base_offset).chain(markers)
    }

    /// If some producer was seen while the time was in doubt, its [time](raftline_proto::Now::birth_ms) comes first.
    pub fn longest_silent_ms(&self) -> Option<i64> {
        let times = || self.by_id.values().map(|producer| producer.last_seen_ms);
        times().find(|unix_ms| *unix_ms == i64::MAX).or_else(|| times().min())
    }

    pub fn trim(&mut self, committed: Offset) {
        self.by_id.values_mut().for_each(|producer| producer.trim(committed));
        self.transactions.iter_mut().for_each(|transactions| transactions.trim(committed));
    }

    /// The state as it was at `committed`, for a replica that will not see the batches before it.
    pub fn snapshot(&self, committed: Offset, epoch: LeaderEpoch) -> StoredProducers {
        let mut snapshot = self.clone();
        // Which of them this log remembers depends on its own compaction. A copy learns them from its batches.
        snapshot.transactions = None;
        snapshot.truncate(committed);
        snapshot.trim(committed);
        snapshot.covered = (committed, epoch);
        snapshot.store()
    }

    pub fn store(&self) -> StoredProducers {
        let batch = |sent: &Sent| StoredBatch {
            epoch: sent.stamp.epoch.into(),
            base_sequence: sent.stamp.base_sequence,
            span: sent.span,
            base_offset: sent.base_offset.0,
            append_ms: Some(sent.append_ms).filter(|unix_ms| *unix_ms >= 0),
        };
        let marker = |&(Marker { writer, commits, serial }, end): &(Marker, Offset)| StoredMarker {
            epoch: writer.epoch.into(),
            commits,
            serial,
            end: end.0,
        };
        let producers = self.by_id.iter().map(|(id, producer)| StoredProducer {
            markers: producer.markers.iter().map(marker).collect(),
            id: id.0,
            batches: producer.batches.iter().map(batch).collect(),
            last_seen_ms: producer.last_seen_ms,
        });
        StoredProducers {
            producers: producers.collect(),
            forgot_some: true,
            covered_until: self.covered.0.0,
            covered_epoch: self.covered.1.0,
            transactions: self.transactions.as_ref().map_or(Vec::new(), |all| all.store()),
        }
    }

    /// Reads what [`Log::producer_snapshot`] made. No bytes mean no producers.
    pub fn from_snapshot(bytes: &[u8]) -> Result<Producers, Error> {
        if bytes.is_empty() {
            return Ok(Producers::default());
        }
        versioned::decode(bytes, Path::new("the leader's producer snapshot")).map(Producers::load)
    }

    pub fn load(stored: StoredProducers) -> Producers {
        let producers =
            stored.producers.into_iter().filter(|p| p.batches.len() + p.markers.len() > 0).map(|producer| {
                let id = ProducerId(producer.id);
                let batches = producer.batches.iter().map(|batch| Sent {
                    stamp: ProducerStamp {
                        id,
                        epoch: batch.epoch as i16,
                        base_sequence: batch.base_sequence,
                    },
                    span: batch.span,
                    base_offset: Offset(batch.base_offset.min(i64::MAX as u64)),
                    append_ms: batch.append_ms.unwrap_or(-1),
                });
                let last_seen_ms = producer.last_seen_ms;
                let markers = producer.markers.iter().map(|&StoredMarker { epoch, commits, serial, end }| {
                    (Marker { writer: Writer { id, epoch: epoch as i16 }, commits, serial }, Offset(end))
                });
                (id, Producer { batches: batches.collect(), markers: markers.collect(), last_seen_ms })
            });
        Producers {
            by_id: producers.collect(),
            transactions: (!stored.transactions.is_empty())
                .then(|| Box::new(Transactions::load(stored.transactions))),
            covered: (Offset(stored.covered_until), LeaderEpoch(stored.covered_epoch)),
        }
    }
}
